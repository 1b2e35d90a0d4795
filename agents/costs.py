"""Tells rewards that say something about the game from the mere cost of time and effort."""

import numpy as np

ENOUGH = 100  # steps, as fewer could fit by chance
UNEXPLAINED = 1e-9  # the share of the rewards' squares that rounding may leave


class Costs:
    """Counts the first steps, for as long as their rewards are c + sum_i (u_i |a_i| + v_i a_i^2), and never above 0.

    From those a policy learns only to stand still, so exploration should not decay during them.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.are_all = True  # no other reward has come, and no life has ended for good
        self._moments: np.ndarray | int = 0  # [F + 1, F + 1] sums of products, of the F features and the reward

    def see(self, actions: np.ndarray, rewards: np.ndarray, ends: bool) -> None:
        """The continuous actions [K, C] of some steps, and their rewards [K]."""
        rows = np.column_stack([np.ones(len(rewards)), np.abs(actions), np.square(actions, dtype=float), rewards])
        self._moments = moments = self._moments + rows.T @ rows
        explained = np.linalg.lstsq(moments[:-1, :-1], moments[:-1, -1], rcond=None)[0] @ moments[:-1, -1]
        if ends or (rewards > 0).any() or explained < (1 - UNEXPLAINED) * moments[-1, -1]:
            self.are_all = False
        elif moments[0, 0] >= ENOUGH:
            self.steps += int(np.count_nonzero(rewards))
