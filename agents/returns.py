"""The maths of targets, as stateless functions. Time is the first axis."""

from functools import lru_cache

import numpy as np


def n_step(
    rewards: np.ndarray, lengths: np.ndarray, terminal: np.ndarray, gamma: float, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the first T steps t of B windows, with k = min(n, length - t):

        return = sum_{i < k} gamma^i r_{t+i}
        discount = gamma^k, or 0 if frame t + k ends a life for good
        end = t + k, the frame to bootstrap from

    rewards [T + n - 1, B] must be 0 past each window's length [B]. terminal [B] is that of its last frame.
    The results are [T, B], and mean nothing where t >= length.
    """
    band, powers, t, full_ends = _discounts(len(rewards), gamma, n)
    ends = np.minimum(full_ends, lengths)
    discounts = powers.take(ends - t, mode="clip")
    discounts[terminal & (ends == lengths)] = 0
    return band.dot(rewards), discounts, ends


@lru_cache(maxsize=256)
def _discounts(rewards: int, gamma: float, n: int) -> tuple[np.ndarray, ...]:
    t = np.arange(rewards - n + 1)[:, None]  # [T, 1]
    lag = np.arange(rewards) - t  # [T, T + n - 1]
    powers = (gamma ** np.arange(n + 1)).astype(np.float32)  # [n + 1]
    return np.where((lag >= 0) & (lag < n), powers.take(lag, mode="clip"), np.float32(0)), powers, t, t + n


def rescale(x: np.ndarray, epsilon: float = 1e-3) -> np.ndarray:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x, with the difference moved into a denominator."""
    return x / (np.sqrt(np.abs(x) + 1) + 1) + epsilon * x


def unscale(y: np.ndarray, epsilon: float = 1e-3) -> np.ndarray:
    """The inverse of h. With s = sqrt(|x| + 1) - 1, |y| = epsilon s^2 + (1 + 2 epsilon) s, and |x| = s (s + 2).

    The root of that quadratic stands in the denominator, where it loses no float32 digits.
    """
    slope = 1 + 2 * epsilon
    signed_s = 2 * y / (slope + np.sqrt(slope**2 + 4 * epsilon * np.abs(y)))
    return signed_s * (np.abs(signed_s) + 2)


def sequence_priorities(errors: np.ndarray, lengths: np.ndarray | None, max_weight: float) -> np.ndarray:
    """eta max|TD| + (1 - eta) mean|TD| over each sequence's real steps. errors [T, B] is 0 past lengths [B]."""
    if lengths is None or len(errors) == 1:
        return errors[0]
    return max_weight * errors.max(axis=0) + (1 - max_weight) * errors.sum(axis=0) / np.minimum(lengths, len(errors))
