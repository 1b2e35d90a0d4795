"""A knight learns to die for its team, and without team credit does not. benchmarks/ has five seeds of larger games."""

from functools import partial

import numpy as np
import pytest

from tests.support.team_games import Sacrifice
from trainer import Trainer


def wins(agent, steps, section=(), **game):
    """The share of greedy matches that are won after training."""
    memory = {"memory": {"sequence_length": 8, "memory_size": 16}} if agent in ("r2d2", "recurrent_sac") else {}
    network = {"hidden_units": 32} | memory
    settings = {"trainer_type": agent, "network_settings": network, "reward_signals": {"extrinsic": {"gamma": 0.9}}}
    config, field = {"default_settings": settings | dict(section)}, Sacrifice(**game)
    with Trainer(partial(Sacrifice, **game), config=config, progress=False) as trainer:
        brain_set = trainer.train(trainer.brain_set, steps=steps)[0]
    with Trainer(lambda: field, progress=False) as trainer:
        trainer.evaluate(brain_set, 2)
    return np.mean(field.wins)


@pytest.mark.parametrize(
    ("agent", "game"),
    [("dqn", {}), ("r2d2", {}), ("sac", {"continuous": True}), ("recurrent_sac", {"continuous": True})],
)
def test_the_sacrifice_is_learned_only_with_team_credit(agent, game):
    assert wins(agent, 3000, **game) == 1
    assert wins(agent, 3000, {"team_credit": False}, **game) == 0


@pytest.mark.parametrize("game", [{"periods": (2, 2), "offsets": (0, 1)}, {"periods": (4, 1)}, {"periods": (1, 4)}])
def test_it_is_learned_by_members_that_decide_on_different_ticks(game):
    assert wins("dqn", 4000, **game) == 1
