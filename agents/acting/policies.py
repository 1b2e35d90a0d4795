"""The policy of a Q-network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agents.acting.blending import Blend
from agents.networks.base import Network
from agents.networks.grid import ActionGrid
from agents.policy import Decision, Policy, one_hot_of_best
from brains.specs import BrainSpec
from brains.steps import Action, Extras, States


class QPolicy(Policy):
    """Plays the highest allowed value of each branch. Its network gives values [N, A] for the columns of `grid`."""

    captures = True

    def __init__(self, spec: BrainSpec, network: Network, grid: ActionGrid, blend: Blend | None = None) -> None:
        self.grid, self.blend = grid, blend
        super().__init__(spec, network)

    def act(self, states: States, rng: np.random.Generator | None = None) -> Action:
        q = self.values(states, explores=rng is not None)
        chosen = self.grid.best(q)
        action, branches = chosen.copy(), len(self.spec.actions.branches)
        if self.blend and rng is None:  # training plays the grid's own values, as only those are learned
            action[:, branches:] = self.blend.of_values(q, self.grid, branches)
        return Action(action, {"chosen": chosen, "values": q})

    def play(self, states: States, rng: np.random.Generator) -> Action:
        best, temperature = self.act(states), self.temperature
        if self.deterministic or not (temperature and best.extras):
            return best
        scores, choices = best.extras["values"].astype(float), sum(self.spec.actions.branches)
        scores[:, :choices] += temperature * rng.gumbel(size=(len(scores), choices))
        branches = len(self.spec.actions.branches)
        best.value[:, :branches] = self.grid.best(scores)[:, :branches]
        return best

    def values(self, states: States, explores: bool = False) -> np.ndarray:
        """[N, A], minus infinity where forbidden."""
        return self.grid.forbid(self._run(states.sensors, explores=explores)[0], states.masks)

    def decide(self, sensors: Sequence[Tensor], masks: Tensor | None, memory: Tensor | None) -> Decision:
        return self._decision(self.network(sensors))

    def _decision(self, q: Tensor) -> Decision:
        branches = self.spec.actions.branches
        levels = [
            self.blend.action(q[:, span], self.grid.values[span])
            if self.blend
            else one_hot_of_best(q[:, span], span.stop - span.start) @ torch.tensor(self.grid.values[span, None])
            for span in self.grid.spans[len(branches) :]
        ]
        return Decision(q[:, : sum(branches)] if branches else None, torch.cat(levels, dim=1) if levels else None)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        return self.grid.columns(actions)

    def encode_masks(self, masks: np.ndarray | None) -> np.ndarray | None:
        return self.grid.widen(masks)

    def random_actions(self, states: States, rng: np.random.Generator) -> np.ndarray:
        return self.grid.best(self.grid.forbid(rng.random((len(states), self.grid.width)), states.masks))

    def estimates(self, extras: Extras, actions: np.ndarray) -> np.ndarray:
        return self.grid.value_of(extras["values"], actions)
