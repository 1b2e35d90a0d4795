"""The change of continuous actions between two decisions: its measures, and `action_smoothing`."""

import numpy as np
import pytest
import torch

from agents import Agent
from agents.acting.blending import Blend
from agents.algorithms.recurrent import unroll
from agents.compile.nests import copied_to
from agents.learning.smoothing import ACTION_CHANGE, ACTOR_WEIGHT, actor_penalty, mean_over_pairs
from agents.replay.windows import unchanged
from brains import Action, Brain, BrainSet
from brains.envs.scenes.scene import Scene, endings
from brains.specs import ActionSpec, BrainSpec, Sensor
from trainer import Trainer
from trainer.export import export_brain
from trainer.models import Model, ModelAgent

LEVELS = np.linspace(-1, 3, 7, dtype=np.float32)


class Blinker(Scene):
    """A light is 1 and -1 in turn, for three decisions. An action in 0..4 is rewarded for following it."""

    def __init__(self, branches=()):
        super().__init__(0, 4)
        self.specs = {"A": BrainSpec("A", (Sensor("light", (1,)),), ActionSpec(branches, ((0.0, 4.0),)))}

    def restart(self, arenas):
        pass

    def advance(self, actions):
        misses = (actions["A"][:, -1] - 2) / 2 + 0.5 * (-1.0) ** self.ages
        return {"A": -(misses**2)}, endings(False, self.ages >= 3)

    def observe(self, name):
        return (((-1.0) ** self.ages[:, None]).astype(np.float32),), None


def trained(algorithm, smoothing, steps, **scene):
    hyper = {"action_smoothing": smoothing, "buffer_init_steps": 50, "batch_size": 16, "averaged_updates": 1}
    section = {"trainer_type": algorithm, "hyperparameters": hyper, "network_settings": {"hidden_units": 16}}
    trainer = Trainer(Blinker(**scene), config={"default_settings": section}, progress=False)
    trainer.train(trainer.brain_set, steps=steps)
    return trainer, trainer.brain_set["A"].agents[0]


def change_in_play(trainer, brain_set=None):
    trainer.evaluate(brain_set or trainer.brain_set, 2)
    return trainer.evaluation.action_changes.means()["A"]


def test_the_actors_penalty_by_hand():
    mean, following = torch.tensor([[0.0, 0.5]]).atanh(), torch.tensor([[0.3, 0.1]]).atanh()
    penalty = actor_penalty(mean, following, torch.tensor(0.2).log())
    assert penalty.item() == pytest.approx(ACTOR_WEIGHT * 0.2 * (0.09 + 0.16))
    # Two sequences of 3 steps and 1, so only the first has pairs.
    assert mean_over_pairs(torch.tensor([1.0, 50, 3, 70]), torch.tensor([3, 1])).item() == 2


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_a_blend_reaches_the_ends_and_does_not_jump_where_two_values_cross(scale):
    def action(values):
        return Blend(1, unchanged).action(torch.tensor(values[None] * scale, dtype=torch.float32), LEVELS).item()

    assert [action(LEVELS), action(-LEVELS), action(LEVELS * 0)] == pytest.approx([3, -1, 1], abs=1e-3)
    before, after = (action(-((LEVELS - peak) ** 2)) for peak in (1.33, 1.34))  # the best level goes from 1 to 1.67
    assert 0 < after - before < 0.02 and 1 < before < LEVELS[4]


def test_a_stronger_blend_moves_less():
    rising = torch.tensor(LEVELS[None])
    assert 1 < Blend(4, unchanged).action(rising, LEVELS) < Blend(2, unchanged).action(rising, LEVELS) < 2.5


def test_play_is_measured_within_episodes_and_in_units_of_the_range():
    class Follower(Agent):
        def get_action(self, state):
            return Action(2 + state["light"] * (1 + 0.5 * (np.array(state.ages)[:, None] == 2)))  # 3, 1, 3.5

        def step(self, experience):
            pass

    with Trainer(Blinker(), progress=False) as trainer:
        assert change_in_play(trainer, BrainSet([Brain("A", [Follower()])])) == pytest.approx((1 + 1.25) / 2)


def test_the_penalty_steadies_an_actor():
    plain, smoothed = (change_in_play(trained("sac", smoothing, 400)[0]) for smoothing in (0, 1))
    assert plain > 0.15 and smoothed < plain / 4


def test_with_a_memory_the_penalty_is_between_the_steps_of_each_sequence():
    plain, agent = (trained("recurrent_sac", smoothing, 24)[1] for smoothing in (0, 1))
    batch = copied_to(agent.device, agent.with_noise(agent._sampler.sample(4).views[0], np.random.default_rng(0)))
    network, lengths = agent.network, batch.lengths.tolist()
    added = agent.actor_loss(network, network, batch).losses - plain.actor_loss(network, network, batch).losses
    actions = network.actor(unroll(network, batch)[0]).mean.tanh().view(-1, len(lengths))
    squares = torch.cat([actions[:length, column].diff() ** 2 for column, length in enumerate(lengths)])
    expected = ACTOR_WEIGHT * network.actor.log_alpha[0].exp() * squares.mean() / agent.unit
    assert added.tolist() == pytest.approx([expected.item()] * 4, rel=0.02)


def test_the_logged_change_leaves_exploration_out():
    trainer, agent = trained("sac", 0, 200, branches=(2,))
    assert agent.metrics()[ACTION_CHANGE] == pytest.approx(change_in_play(trainer), rel=1e-3)


@pytest.mark.parametrize("algorithm", ["dqn", "r2d2"])
def test_the_exported_model_blends_too(algorithm, tmp_path):
    trainer, agent = trained(algorithm, 1, 100, branches=(2,))
    (path,) = export_brain(trainer.brain_set["A"], tmp_path)
    model = BrainSet([Brain("A", [ModelAgent(Model(path), agent.spec, deterministic=True)])])
    changes = []
    for brain_set in (trainer.brain_set, model):
        trainer.evaluate(brain_set, 1, deterministic=True)
        changes.append(trainer.evaluation.action_changes.means()["A"])
    assert changes[0] == pytest.approx(changes[1], abs=1e-4)
    assert abs(changes[0] * 6 - round(changes[0] * 6)) > 1e-3  # on the grid, it would be a multiple of 1 / 6
    assert np.isfinite(agent.metrics()[ACTION_CHANGE])
