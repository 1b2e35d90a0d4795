"""Replay insertion: what happens to steps between an actor and the first update on them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from agents.learning.curiosity import Curiosity
from agents.learning.learner import Learner
from agents.learning.limiter import Limiter
from agents.learning.reward_scale import follow_rewards
from agents.learning.stats import Stats
from agents.replay.buffer import Buffer
from agents.replay.writer import Chunk
from agents.settings import Hyperparameters
from brains.recordings import Trajectory


@dataclass(frozen=True, eq=False)
class Insertion:
    """Shows new steps to each part that keeps track of them. It has no state of its own."""

    settings: Hyperparameters
    buffer: Buffer
    learner: Learner
    limiter: Limiter
    stats: Stats
    curiosity: Curiosity | None

    def store(self, chunks: Sequence[Chunk], source: Hashable) -> int:
        """Store the chunks of one actor. Returns the number of new items."""
        if not chunks:
            return 0
        inserted = self.buffer.add(chunks, source)
        self.follow_rewards()
        self.stats.add_chunks(chunks, source, self.buffer.of_teams)
        self.observe([self.buffer.sampler.layout.sensors(chunk.frames) for chunk in chunks if chunk.members is None])
        return inserted

    def count(self, steps: int, inserted: int) -> bool:
        """Count `steps` and the items that they gave towards updates. Returns whether enough is stored to learn."""
        may_learn = self.buffer.items > 0 and self.buffer.replay.collected >= self.settings.buffer_init_steps
        self.limiter.count(steps, inserted, may_learn)
        if may_learn:
            self.stats.add_inserted(inserted)
        return may_learn

    def see_recordings(self, episodes: Sequence[Trajectory]) -> None:
        if not self.learner.updates:  # else it has seen them, or its weights count on the statistics that it has
            for episode in episodes:
                self.observe([episode.sensors])
        self.follow_rewards()

    def observe(self, parts: Sequence[tuple[np.ndarray, ...]]) -> None:
        """Show some observations to the normalisers. Each part has an array [K, *shape] for each sensor."""
        network, reflection = self.learner.network, self.buffer.sampler.reflection
        if parts and (self.curiosity or network.normalizers):
            sensors = tuple(map(np.concatenate, zip(*parts, strict=True)))
            if self.curiosity:
                self.curiosity.observe(sensors)
            # Without the mirrored ones, the statistics would know one side only.
            network.observe(reflection.with_mirrored(sensors) if reflection else sensors)

    def follow_rewards(self, has_learned: bool = False) -> None:
        if self.settings.scale_rewards:
            follow_rewards(self.buffer, self.learner, self.limiter, has_learned)
