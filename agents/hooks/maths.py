"""Returns, TD errors and exploration for hook agents, as stateless functions. Time is the first axis."""

import math
from typing import Any

import numpy as np
import torch


def as_array(values: Any, dtype: Any = float) -> np.ndarray:
    """Numbers, arrays or tensors as a flat array."""
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values, dtype).reshape(-1)


def discounted_sums(terms: Any, dones: Any, factor: float) -> np.ndarray:
    """G_t = x_t + factor (1 - done_t) G_{t+1}, with 0 after the last."""
    sums, total = [], 0.0
    for term, done in zip(as_array(terms).tolist()[::-1], as_array(dones, bool).tolist()[::-1], strict=True):
        total = term if done else term + factor * total
        sums.append(total)
    return np.array(sums[::-1], float)


def td_zero(values: Any, next_values: Any, rewards: Any, dones: Any, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """target_t = r_t + gamma (1 - done_t) V(s_{t+1}), and delta_t = target_t - V(s_t)."""
    targets = as_array(rewards) + gamma * np.where(as_array(dones, bool), 0.0, as_array(next_values))
    return targets, targets - as_array(values)


def choose(values: np.ndarray, allowed: np.ndarray, explore: bool, rng: np.random.Generator | None) -> int:
    """Any allowed choice, or a best one. Ties fall at random, so that a table of zeros does not walk into one wall."""
    choices = allowed.nonzero()[0]
    if not len(choices):
        choices = np.arange(len(values))
    if not explore:
        if math.isnan(best := (values := values[choices]).max()):
            raise ValueError("epsilon_greedy got a NaN among its values. Learning has probably diverged.")
        choices = choices[values == best]
    return int(choices[rng.integers(len(choices)) if rng and len(choices) > 1 else 0])
