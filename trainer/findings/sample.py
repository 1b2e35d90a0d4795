"""The first steps of a behaviour, kept whole for the tests that compare one step with the next."""

import numpy as np

from brains.specs import ActionSpec
from trainer.findings.common import Steps

# The steps, their masks [N, sum(branches)], and the features [N, D] before and after them.
Part = tuple[Steps, np.ndarray, np.ndarray, np.ndarray]


class Sample:
    """N steps, with each episode's together and in order."""

    def __init__(self, spec: ActionSpec, parts: list[Part]) -> None:
        self.spec = spec
        batches, *arrays = zip(*parts, strict=True)
        steps = Steps(*map(np.concatenate, zip(*batches, strict=True)))
        order, starts = steps.by_episode()
        self.steps = Steps(*(column[order] for column in steps))
        self.masks, self.before, after = (np.concatenate(each)[order] for each in arrays)
        self.change = after - self.before  # [N, D]
        self.rows, lengths = np.arange(len(order)), np.diff(starts, append=len(order))
        self.first = np.repeat(starts, lengths)  # [N] the row at which the step's episode starts
        self.last = np.repeat(starts + lengths - 1, lengths)

    def earlier(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Each row of [N, D] as it was `lag` steps before, or zeros if that is before its episode."""
        return values[self.rows - lag] * (self.rows - lag >= self.first)[:, None]

    @property
    def is_noise(self) -> bool:
        """Whether no reward came and each observation says little of the next, so that no effect could show."""
        return not self.steps.rewards.any() and bool(((self.change**2).mean(axis=0) > self.before.var(axis=0)).all())

    @property
    def past(self) -> np.ndarray:
        """[N, D] for each entry, whether the episode has shown it mostly above 0 (1), below (-1), or never (0)."""
        signs = np.sign(self.before)
        sums = np.cumsum(signs, axis=0)
        return np.sign(sums - (sums - signs)[self.first])
