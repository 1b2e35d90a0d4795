"""Keeps a learner's values in the scale of the game's rewards, also when an edit of the game changes that scale."""

import numpy as np

from agents.learning.learner import Learner
from agents.learning.limiter import Limiter
from agents.replay.buffer import Buffer

STILL_EARNED = 1 / 4  # of the old return. If a change of rewards leaves less, the schedules restart


def follow_rewards(buffer: Buffer, learner: Learner, limiter: Limiter, has_learned: bool = False) -> None:
    """Give the learner its unit. `has_learned` says that its values already stand for rewards.

    Once changed rewards are known, the values are rescaled to them. If the policy now earns far less, scale aside,
    the schedules restart.
    """
    bounds, rescale = buffer.bounds, buffer.sampler.windows.rescale
    rescaled, one = rescale(np.array([bounds.largest_reward, 1.0]))
    largest = float(rescaled / one)
    learner.follow_rewards(largest, has_learned or bounds.is_pretrained)
    if bounds.can_compare:
        earlier, now = rescale(np.array(bounds.compare(*buffer.stored_rewards()))).tolist()
        earlier_unit = learner.unit
        learner.shrink(largest, now / earlier)
        if now / learner.unit < STILL_EARNED * earlier / earlier_unit:
            limiter.rewind()
