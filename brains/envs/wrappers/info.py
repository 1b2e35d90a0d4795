"""The wrapper that logs what an environment says in its `info`."""

import logging
from collections.abc import Sequence

from brains.envs.base import DECIDES, Env, Tick
from brains.envs.info import numeric_entries
from brains.envs.wrappers.base import Wrapped, Wrapper
from brains.errors import UserError, suggest

log = logging.getLogger(__name__)


class LogInfo(Wrapper):
    """Logs the single numbers of `info` that `keys` names, or else all: their mean, and that at episodes' ends."""

    key = "log_info"

    def __init__(self, keys: Sequence[str] | str | None = None, brains: Sequence[str] | None = None) -> None:
        super().__init__(brains)
        if not isinstance(keys, list | tuple | str | None):
            raise UserError(f"keys must be a list of the names in `info`, not {keys!r}.")
        self.keys = None if keys is None else {keys} if isinstance(keys, str) else set(map(str, keys))

    def _around(self, env: Env) -> Env:
        return InfoLogged(env, self, self.keys)


class InfoLogged(Wrapped):
    """Adds them to the game's own stats, which reach the log from remote actors too."""

    def __init__(self, env: Env, wrapper: Wrapper, keys: set[str] | None) -> None:
        super().__init__(env, wrapper)
        self.keys = keys
        self.seen: set[str] = set()
        self.met_ending = False

    def outward(self, tick: Tick) -> Tick:
        tick, stats = super().outward(tick), []
        for name in tick.rows.keys() & self.hooks.keys():
            rows, owner = tick.rows[name], f"{name}/" if len(self.specs) > 1 else ""  # all brains log all stats
            self.met_ending |= tick.over or any(rows.status)
            for info, status in zip(rows.infos or (), rows.status, strict=False):
                numbers = {key: value.item() for key, value in numeric_entries(info).items() if value.size == 1}
                self.seen.update(numbers)
                groups = ["Info"] if status == DECIDES else ["Info", "Final Info"]
                for key in numbers if self.keys is None else self.keys & numbers.keys():
                    stats += [(f"{group}/{owner}{key}", numbers[key], "mean") for group in groups]
        return Tick(tick.rows, tick.over, (tick.stats or []) + stats)

    def close(self) -> None:
        if self.met_ending:  # some entries come only then
            for key in sorted((self.keys or set()) - self.seen):
                log.warning("log_info: no `info` had a single number %r. %s", key, suggest(key, self.seen))
            if self.keys is None and not self.seen:
                log.warning("log_info: no `info` had a number. Only Gymnasium and PettingZoo return one.")
            self.met_ending = False
        super().close()
