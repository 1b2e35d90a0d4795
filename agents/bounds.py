"""The values that the rewards seen so far allow."""

import logging
import math

import numpy as np

log = logging.getLogger(__name__)


class ValueBounds:
    """No return exceeds r_on / (1 - gamma) + r_end, for the largest rewards of steps that go on and of those that end.

    Both count as 0 at least, and the same holds for the smallest.
    """

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self.rewards = [0.0] * 4  # the smallest and largest that go on, and that end
        self.borrowed = False  # the agent's weights come from elsewhere
        self.rewarded_steps = 0
        self._told = False

    def see(self, rewards: np.ndarray, ends: bool = False) -> None:
        """With `ends`, the last of rewards [K] ended a life for good."""
        going, seen = rewards[: len(rewards) - ends].tolist(), self.rewards
        last = rewards[len(going) :].tolist()
        self.rewards = [min([seen[0], *going]), max([seen[1], *going]), min([seen[2], *last]), max([seen[3], *last])]

    @property
    def limits(self) -> tuple[float, float]:
        gamma = self.gamma
        (low, high, last_low, last_high), horizon = self.rewards, 1 / (1 - gamma) if gamma < 1 else math.inf
        return (low and low * horizon) + last_low, (high and high * horizon) + last_high

    def check(self, value: float, brain: str, clipped: bool) -> None:
        """Say once that a batch's mean value is far outside. The slack is for an untrained network's noise."""
        low, high = self.limits
        slack = (high - low) / 2 + 1
        if not (low - slack <= value <= high + slack or self._told):
            self._told = True
            cure = "a lower learning_rate, or `normalize: true`" if clipped else "`clip_targets: true`"
            log.warning(
                "The values of %r are running away: they average %.3g, and its rewards allow %.3g to %.3g. "
                "Stop the run, and start or resume it with %s.",
                *(brain, value, low, high, cure),
            )
