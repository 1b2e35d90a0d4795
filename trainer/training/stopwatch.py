"""Follows where the time of one call of `train` goes, and says once what would make it quicker."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from trainer.bottleneck import Shares, Times, advice
from trainer.training.state import RunState

log = logging.getLogger(__name__)

SETTLING_SECONDS = 10  # the first of a run, in which the replay buffer fills and the updates are traced
JUDGED_SECONDS = 20  # behind a piece of advice


class Stopwatch:
    def __init__(self, run: RunState, times: Callable[[], Times]) -> None:
        self._run = run
        self._times = times
        self._start = times()
        self._summarized: dict[str, Times] = {}  # by brain
        self._judged: Times | None = None

    def shares(self) -> Shares:
        """The shares of time since training began."""
        return self._times().since(self._start)

    def metrics(self, brain: str) -> dict[str, float]:
        """The shares since the brain's last summary."""
        last, self._summarized[brain] = self._summarized.get(brain, self._start), self._times()
        return self._summarized[brain].since(last).metrics()

    def advise(self) -> None:
        """Judge one stretch of time after another, until there is something to say."""
        if self._run.was_advised:
            return
        now, last = self._times(), self._judged
        if now.clock - (last or self._start).clock < (JUDGED_SECONDS if last else SETTLING_SECONDS):
            return
        self._judged = now
        agents = self._run.brain_set.agents()
        gpu_would_help = sys.platform != "darwin" and any(agent.gpu_would_help for agent in agents)  # no Mac has CUDA
        if last and (text := advice(now.since(last), self._config(), gpu_would_help)):
            self._run.was_advised = True
            log.info("%s", text)

    def _config(self) -> dict[str, Any]:
        """The run's config, with the settings that the agents learn by."""
        config = self._run.config.to_dict()
        config["behaviors"] = {
            stats.brain.name: stats.brain.agents[0].config_section() | {"self_play": stats.settings.self_play}
            for stats in self._run.all_stats()
        }
        return config
