"""An actor's first priorities and value estimates for its steps, computed from the values that it acted on."""

from dataclasses import dataclass

import numpy as np

from agents.losses import n_step, sequence_priorities
from agents.policy import Policy
from agents.replay.windows import Windows
from brains.steps import Extras


@dataclass
class Assessor:
    policy: Policy
    windows: Windows
    prioritizes: bool  # gives steps their first priorities; else they get the highest so far

    @property
    def lookahead(self) -> int:
        """The frames that must follow a step before it can be assessed."""
        return self.windows.trace + self.windows.n_step if self.prioritizes else 1

    def __call__(
        self, frames: np.ndarray, extras: Extras, items: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The items' priorities [I] from their TD errors, and the returns [K] that were expected of the frames [K]."""
        windows, steps, taken = self.windows, len(frames), self.policy.estimates(extras, frames["action"])
        best = self.policy.estimates(extras, extras["chosen"]) if self.prioritizes and len(items) else None
        if best is None or taken is None:
            return None, taken
        n = windows.n_step
        rewards, discounts = np.zeros(steps + n - 1, np.float32), np.ones(steps + n - 1, np.float32)
        rewards[:steps], discounts[:steps] = windows.rewards(frames["reward"]), ~frames["terminal"] * windows.gamma
        returns, discounts = n_step(rewards, discounts, n)
        # No action was chosen on the last frame, so the value of the frame before it is used.
        bootstrap = best.take(np.arange(n, steps + n), mode="clip")
        with np.errstate(invalid="ignore"):  # a forbidden action gets the highest priority
            errors = np.abs(windows.rescale(returns + discounts * bootstrap) - windows.rescale(taken))
        errors = np.concatenate([errors, np.zeros(windows.trace, np.float32)])
        traces = errors[np.arange(windows.trace)[:, None] + items]  # [trace, I]
        return sequence_priorities(traces, steps - items, windows.priority_max_weight), taken
