"""Which batches the learner gets, in which order, and at which learning rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.learning import schedules
from agents.learning.imitation import Imitation
from agents.learning.learner import Learner
from agents.learning.limiter import Limiter
from agents.learning.optimizer import Outcome
from agents.learning.stats import Stats
from agents.policy import Policy
from agents.replay.buffer import Buffer
from agents.settings import Hyperparameters

WATCH_PERIOD = 32  # updates between two looks at the values

# An algorithm's update on a batch with importance weights [B]. It ends in `Updates.step`.
Learn = Callable[[Any, np.ndarray | None], Outcome]


@dataclass(frozen=True, eq=False)
class Updates:
    """Takes batches from the replay buffer, and between them from recordings or advice. It has no state of its own."""

    settings: Hyperparameters
    buffer: Buffer
    learner: Learner
    limiter: Limiter
    stats: Stats
    imitation: Imitation
    policy: Policy

    @property
    def learning_rate(self) -> float:
        return schedules.learning_rate(self.settings, self.limiter.progress)

    @property
    def importance_exponent(self) -> float:
        return schedules.importance_exponent(self.settings, self.limiter.progress)

    def make_pending(self, learn: Learn, interrupted: Callable[[], bool]) -> None:
        while self.buffer.items and not interrupted() and self.limiter.take():
            self.from_replay(learn)
            # A recorded episode tells nothing of its team's return, or of rewards that have changed since.
            rewards_count = not (self.buffer.of_teams or self.buffer.bounds.is_renewed)
            for view in self.imitation.rehearsal(self.policy, self.limiter.steps, rewards_count, self.buffer.coin):
                learn(view, None)

    def from_replay(self, learn: Learn, alone: bool = False) -> Outcome:
        """Learn from the buffer's next batch: with a mirror, from both its views, in random order."""
        weights, views = self.buffer.next_batch(self.importance_exponent, alone)
        if len(views) == 1:
            outcome = learn(views[0], weights)
            self.buffer.prioritize(outcome.errors)
        else:
            outcomes = {view: learn(views[view], weights) for view in self.buffer.coin.permutation(2).tolist()}
            outcome = outcomes[0]
            self.buffer.prioritize(np.maximum(outcome.errors, outcomes[1].errors))
        self.stats.add_loss(outcome.total, len(outcome.errors))
        if outcome.values is not None and (self.learner.updates - 1) % WATCH_PERIOD < len(views):
            self.stats.add_value(value := float(outcome.values.mean()))
            self.buffer.bounds.check(value, self.policy.spec.name)
        return outcome

    def step(self, batch: Any, weights: np.ndarray | None) -> Outcome:
        """One gradient step at the scheduled learning rate."""
        return self.learner.update(batch, weights, self.learning_rate, self._draw_ahead)

    def _draw_ahead(self) -> None:
        self.buffer.draw_ahead(self.importance_exponent)
