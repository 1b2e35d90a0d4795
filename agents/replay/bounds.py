"""The values that the rewards seen so far allow."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

log = logging.getLogger(__name__)

REWARDS_TO_KNOW = 100
LARGE_REWARDS_TO_AWAIT = 5  # so many would have come, at their earlier rate, before changed rewards count as known
USUAL_STEPS = 5000  # the latest, which tell what the policy earns
STEPS_TO_AWAIT = 500, 20_000  # the least and most


class ValueBounds:
    """No return exceeds r_on / (1 - gamma) + r_end, for the largest rewards of steps that go on and of those that end.

    Both count as 0 at least, and the same holds for the smallest. The rewards are those that are learned from: the
    game's, times `strength`. With `clips`, batches carry the bounds.
    """

    def __init__(self, gamma: float, strength: float = 1.0, clips: bool = True) -> None:
        self.rewards = [0.0] * 4  # the smallest and largest that go on, and that end
        self._gamma, self._strength, self._clips = gamma, strength, clips
        self._rewarded_steps = 0
        self.is_pretrained = False
        self.is_renewed = False  # the game's rewards have changed since the run began
        self._awaited_steps = 0
        self._earlier_value = 0.0  # the usual one before that change, until it has been compared with the new
        self._has_warned = False

    def see(self, rewards: np.ndarray, ends: bool = False) -> None:
        """Widen the bounds to hold rewards [K]. With `ends`, the last one terminated an episode."""
        going, seen = rewards[: len(rewards) - ends].tolist(), self.rewards
        last = rewards[len(going) :].tolist()
        self.rewards = [min([seen[0], *going]), max([seen[1], *going]), min([seen[2], *last]), max([seen[3], *last])]

    def count(self, rewarded_steps: int, steps: int = 0) -> None:
        self._rewarded_steps += rewarded_steps
        self._awaited_steps = max(self._awaited_steps - steps, 0)

    def renew(self, rewards: np.ndarray, ends: np.ndarray) -> None:
        """Forget the bounds, as the game has changed.

        The old rewards [N] tell how long it may take to see a large one.
        """
        value = self._usual_value(rewards, ends)
        self._earlier_value = self._earlier_value or math.copysign(max(abs(value), self.largest_reward), value)
        sizes = np.abs(rewards)
        rate = np.mean(2 * sizes >= sizes.max()) if len(sizes) else 1 / STEPS_TO_AWAIT[0]
        self._awaited_steps = int(np.clip(LARGE_REWARDS_TO_AWAIT / rate, *STEPS_TO_AWAIT))
        self.rewards, self.is_renewed = [0.0] * 4, True
        self._has_warned = True  # values that are still those of the earlier rewards are not running away

    def _usual_value(self, rewards: np.ndarray, ends: np.ndarray) -> float:
        """The return that the latest rewards' mean gives, if episodes terminate as often as they lately did."""
        if not len(rewards):
            return 0.0
        stopping = 1 - self._gamma * (1 - ends[-USUAL_STEPS:].mean())  # the chance in each step, discount included
        return float(rewards[-USUAL_STEPS:].mean() / max(stopping, 1 / USUAL_STEPS))

    @property
    def can_compare(self) -> bool:
        """Whether enough is known of changed rewards for `compare`, which has not been called yet."""
        return bool(self._earlier_value and self.are_known and self.largest_reward)

    def compare(self, rewards: np.ndarray, ends: np.ndarray) -> tuple[float, float]:
        """The size of the usual value before the change, and how much of it the rewards [N] since then support."""
        earlier, self._earlier_value = self._earlier_value, 0.0
        return abs(earlier), max(self._usual_value(rewards, ends) * math.copysign(1, earlier), self.largest_reward)

    def expect_pretrained(self) -> None:
        """Weights from elsewhere have learned from rewards that may not have been seen here yet."""
        self.is_pretrained = True

    @property
    def are_known(self) -> bool:
        return not self._awaited_steps and (not self.is_pretrained or self._rewarded_steps >= REWARDS_TO_KNOW)

    @property
    def largest_reward(self) -> float:
        return max(map(abs, self.rewards))

    @property
    def limits(self) -> tuple[float, float]:
        low, high, last_low, last_high = self.rewards
        horizon = 1 / (1 - self._gamma) if self._gamma < 1 else math.inf
        return (low and low * horizon) + last_low, (high and high * horizon) + last_high

    def for_batch(self, count: int) -> Any:
        """The limits as two arrays [count], or None if targets are not to be clipped."""
        if self._clips and self.are_known:
            return tuple([np.full(count, limit, np.float32) for limit in self.limits])

    def check(self, value: float, brain: str) -> None:
        """Say once that a batch's mean value is far outside. The slack is for an untrained network's noise."""
        low, high = self.limits
        slack = (high - low) / 2 + max(self.largest_reward, 1)
        if self.are_known and not (low - slack <= value <= high + slack or self._has_warned):
            self._has_warned = True
            cure = "a lower learning_rate" if self._clips else "`clip_targets: true`"
            log.warning(
                "The values of %r are running away: they average %.3g, and its rewards allow %.3g to %.3g. "
                "Stop the run, and start or resume it with %s.",
                *(brain, value, low, high, cure),
            )

    def state_dict(self) -> dict[str, Any]:
        seen = {"rewards": self.rewards, "strength": self._strength, "rewarded_steps": self._rewarded_steps}
        renewal = {"is_renewed": self.is_renewed, "awaited_steps": self._awaited_steps}
        return seen | renewal | {"earlier_value": self._earlier_value, "is_pretrained": self.is_pretrained}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The stored rewards are rescaled if the reward `strength` has changed since."""
        self.is_pretrained, self._rewarded_steps = state["is_pretrained"], state["rewarded_steps"]
        self.is_renewed, self._awaited_steps = state["is_renewed"], state["awaited_steps"]
        factor = self._strength / state["strength"] if state["strength"] else 1
        self._earlier_value = state["earlier_value"] * factor
        scaled = [reward * factor for reward in state["rewards"]]
        self.rewards = sorted(scaled[:2]) + sorted(scaled[2:])
