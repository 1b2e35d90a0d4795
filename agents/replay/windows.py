"""How steps are cut into the windows that are sampled. Both the actors and the learner need this."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from agents.compile.nests import Array


def unchanged(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Windows:
    gamma: float
    n_step: int
    reward_strength: float = 1.0
    cut_at_exploration: bool = False  # an n-step sum ends before an action that was not the policy's own
    max_abs_reward: float = math.inf
    with_next: bool = False  # batches also hold the observations one decision after their start
    # For sequences.
    trace: int = 1  # steps that are trained on
    period: int = 1  # steps between the starts of two windows
    burn_in: int = 0  # earlier frames that only refresh the recurrent state
    stored_state: bool = True  # they start from the actor's state, or else from zeros
    leftover_memory: float = 0.0  # the share of episodes that start from a memory that Unity might leave over
    priority_max_weight: float = 1.0
    rescale: Callable[[Array], Array] = unchanged  # h, where the network learns h(Q)
    unscale: Callable[[Array], Array] = unchanged

    def rewards(self, rewards: np.ndarray) -> np.ndarray:
        """The rewards that are learned from."""
        if self.max_abs_reward < math.inf:
            rewards = rewards.clip(-self.max_abs_reward, self.max_abs_reward)
        return rewards if self.reward_strength == 1 else rewards * np.float32(self.reward_strength)
