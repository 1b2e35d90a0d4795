"""What the tests share: their verdict, a batch of steps, and a little statistics and wording."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from brains.steps import Experience

HUGE = 1e12

Verdict = list[str] | None  # a message for each mistake that a test found. None while the steps cannot tell


class Steps(NamedTuple):
    """N steps of one behaviour, in the order of play."""

    slots: np.ndarray  # [N]
    ages: np.ndarray  # [N]
    rewards: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    actions: np.ndarray  # [N, width]
    chosen: np.ndarray  # [N, width] by the brain, before any random action took its place. NaN in random play

    @classmethod
    def of(cls, experiences: Sequence[Experience]) -> "Steps":
        done = np.concatenate([each.done for each in experiences])
        return cls(
            np.fromiter(chain.from_iterable(each.state.slots for each in experiences), int),
            np.fromiter(chain.from_iterable(each.state.ages for each in experiences), int),
            tamed(np.concatenate([each.reward for each in experiences])),
            done & ~np.concatenate([each.truncated for each in experiences]),
            np.concatenate([each.action for each in experiences]),
            np.concatenate([_chosen(each) for each in experiences]),
        )

    def by_episode(self) -> tuple[np.ndarray, np.ndarray]:
        """The order [N] that puts each episode's steps together, and where in it each episode starts."""
        order = np.argsort(self.slots, kind="stable")
        return order, np.flatnonzero((np.diff(self.slots[order], prepend=-1) != 0) | (self.ages[order] == 0))


def _chosen(experience: Experience) -> np.ndarray:
    chosen = (experience.extras or {}).get("chosen")
    is_known = isinstance(chosen, np.ndarray) and chosen.shape == experience.action.shape
    return np.asarray(chosen) if is_known else np.full(experience.action.shape, np.nan)


def tamed(values: np.ndarray) -> np.ndarray:
    """The values without NaN, and small enough to square and sum. Games write float.MaxValue for "nothing in sight"."""
    return values if abs(values).max(initial=0) <= HUGE else np.nan_to_num(values).clip(-HUGE, HUGE)


def critical(level: float, tests: int) -> float:
    """The size that any of so many standard normal scores passes with a chance of at most `level` (Bonferroni)."""
    return -NormalDist().inv_cdf(level / 2 / max(tests, 1))


def standardised(values: np.ndarray) -> np.ndarray:
    """The columns of [N, D] that vary, with a mean of 0 and a deviation of 1."""
    values = values[:, (values != values[0]).any(axis=0)].astype(np.float32)
    values -= values.mean(axis=0)
    return values / (np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)) + 1e-20)


def numbered(singular: str, plural: str, numbers: Iterable[int]) -> str:
    """Such as "entry 3" or "entries 0, 1 and 4 to 9"."""
    numbers = sorted(map(int, numbers))
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    parts = parts if len(parts) <= 12 else [*parts[:11], "more"]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"{singular if len(numbers) == 1 else plural} {listed}"
