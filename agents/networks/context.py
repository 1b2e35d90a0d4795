"""Conditioning layers, through which one input modulates the features of another."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from agents.networks.axes import Entries, Reads


class Context(nn.ModuleDict):
    """Optional layers. When a network loads weights that were trained without one of them, it drops that layer."""

    captures = True


class GoalGate(Context):
    """A goal signal scales each unit of a hidden layer, so that one observation can mean opposite things for two goals.

    `goals` are their columns among that layer's inputs. With none, it changes nothing.
    """

    captures = True

    def __init__(self, goals: Sequence[slice], width: int) -> None:
        super().__init__()
        self._goals = goals
        if goals:
            self["scale"] = nn.Linear(sum(span.stop - span.start for span in goals), width, bias=False)

    def reads(self, inputs: Entries) -> Iterator[Reads]:
        if "scale" in self:
            yield Reads(self.get_parameter("scale.weight"), 1, [each for span in self._goals for each in inputs[span]])

    def forward(self, hidden: Tensor, inputs: Tensor) -> Tensor:  # [N, width], [N, ...] -> [N, width]
        if "scale" not in self:
            return hidden
        goals = [inputs[:, span] for span in self._goals]
        return hidden * (self["scale"](torch.cat(goals, dim=1) if len(goals) > 1 else goals[0]) + 1)
