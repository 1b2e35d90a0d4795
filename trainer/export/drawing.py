"""How an exported model draws its actions at a temperature T.

At 0 it plays its best. At 1 it draws as the brain does, by the brain's own softmax temperature, which is small or 0.
Above 1, each further unit adds randomness that is measured by the decision itself, so rewards need no known scale:

    a branch:             softmax(scores / (own + (T - 1) std(the allowed scores of that decision)))
    a continuous action:  clip(best + (T - 1) NOISE half_its_range N(0, 1))
"""

import numbers

import numpy as np
import torch
from torch import Tensor

from agents.policy import allowed_only
from brains.errors import UserError
from brains.specs import ActionSpec

HIGHEST = 100  # at which play is as good as random
NOISE = 0.5
TINY = 1e-15


def check_temperature(temperature: float) -> None:
    if not isinstance(temperature, numbers.Real) or not 0 <= temperature <= HIGHEST:
        raise UserError(
            f"The temperature must be a number from 0 to {HIGHEST}, not {temperature!r}. "
            "0 is the best play, 1 is the brain as it was trained, and 2 or 3 make an easier opponent."
        )


class Drawing:
    """`own` is the policy's softmax temperature. `kinds` are the kinds of action that are drawn at all."""

    def __init__(self, actions: ActionSpec, own: float, temperature: float) -> None:
        check_temperature(temperature)
        self._actions = actions
        self._own, self._extra = own * min(float(temperature), 1), max(float(temperature) - 1, 0)
        self.kinds = ["continuous"] if actions.ranges and self._extra else []
        self.kinds += ["discrete"] if actions.branches and (self._extra or self._own > TINY) else []

    def choices(self, scores: Tensor, masks: Tensor) -> list[Tensor]:
        """[N, 1] for each branch, from scores and masks [N, A]."""
        if self._extra:
            centred = (scores - self._branch_means(scores * masks, masks)) * masks
            spread = self._branch_means(centred * centred, masks).sqrt()
            logits = centred / (spread * self._extra + (self._own + TINY))
        else:
            logits = scores * (1 / self._own)
        logits = allowed_only(logits, masks)
        return [logits[:, span].softmax(1).multinomial(1) for span in self._actions.spans]

    def _branch_means(self, values: Tensor, masks: Tensor) -> Tensor:
        """[N, A]: in each column, the mean over its branch's allowed ones. `values` are 0 in the others."""
        branches = self._actions.branches
        members = np.repeat(np.eye(len(branches), dtype=np.float32), branches, axis=0)  # [A, branches]
        means = (values @ torch.tensor(members)) / (masks @ torch.tensor(members) + TINY)
        return means @ torch.tensor(members.T.copy())

    def continuous(self, best: Tensor) -> Tensor:  # [N, ranges]
        if not self._extra:
            return best
        lows, highs = np.array(self._actions.ranges, np.float32).T[:, None]  # [1, ranges] each
        centres, radii = (highs + lows) / 2, (highs - lows) / 2
        scaled = (best - torch.tensor(centres)) * torch.tensor(1 / np.maximum(radii, TINY))
        drawn = (scaled + torch.randn_like(best) * (NOISE * self._extra)).clamp(-1, 1)
        return drawn * torch.tensor(radii) + torch.tensor(centres)
