"""How often a crashed environment may be started again, by mlagents-learn's rules."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from brains.errors import EnvError


class RateLimit(NamedTuple):
    """At most `restarts` within any `seconds`."""

    restarts: float = math.inf
    seconds: float = 60.0


NO_RATE_LIMIT = RateLimit()


class RestartQuota:
    """Each environment instance, or each remote actor, has a quota of its own."""

    def __init__(self, lifetime: float, rate: RateLimit, clock: Callable[[], float] = time.monotonic) -> None:
        self._lifetime = lifetime
        self._rate = rate
        self._clock = clock
        self._times: defaultdict[int, list[float]] = defaultdict(list)  # by instance, when it was restarted

    def spend(self, instance: int, failure: object) -> str:
        """Count a restart after `failure`, and return what to tell the user. Raises if the quota is used up."""
        times, now = self._times[instance], self._clock()
        if len(times) >= self._lifetime:
            raise EnvError(f"Gave up after {_restarts(len(times))} (env_settings.max_lifetime_restarts). {failure}")
        recent = sum(now - then < self._rate.seconds for then in times)
        if recent >= self._rate.restarts:
            raise EnvError(
                f"Gave up after {_restarts(recent)} in {self._rate.seconds:g} s "
                f"(env_settings.restarts_rate_limit_n). {failure}"
            )
        times.append(now)
        limit = f" of at most {self._lifetime:g}" if math.isfinite(self._lifetime) else " so far"
        return f"{failure}\nStarting it again ({len(times)}{limit})."


def _restarts(count: int) -> str:
    return f"{count} restart{'s' * (count != 1)}"
