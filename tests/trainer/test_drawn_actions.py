"""A trained Q-network draws among choices that are as good as tied, and does so alike wherever it plays."""

import json

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Box, Discrete

import cli
from agents import DQNAgent
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor, States
from tests.trainer.test_export import Unity, exported
from trainer import Trainer, load_policy

SPEC = BrainSpec("A", (Sensor("body", (1,)),), ActionSpec((3, 2), masked=True))


def valuing(spec, values, temperature):
    """An agent that gives each state these values."""
    agent = DQNAgent(spec, seed=0, dueling=False, layer_norm=False, hidden_units=4, num_layers=1)
    weights = agent.get_weights()
    weights["head.weights.1"][:], weights["head.biases.1"][:] = 0, values
    agent.set_weights(weights | {"draw_temperature": temperature})
    agent.set_mode("eval")
    return agent


def test_the_agent_and_its_model_draw_from_the_softmax_of_the_allowed_values(tmp_path):
    agent = valuing(SPEC, [0, 0.5 * np.log(3), 9, 0.5 * np.log(4), 0], 0.5)
    states = States.of(SPEC, np.zeros((4000, 1)), masks=np.tile([True, True, False, True, True], (4000, 1)))
    unity = Unity(exported(agent, tmp_path))
    for actions in (agent.get_action(states).value, unity.act(states)):
        assert actions[:, 0].max() == 1
        assert actions.mean(axis=0) == pytest.approx([3 / 4, 1 / 5], abs=0.035)
    assert (unity.act(states, "deterministic_") == [1, 0]).all()


def test_the_temperature_follows_the_errors_and_is_zero_if_that_is_set():
    for factor in (0.001, 0):  # so small that the bound is far
        with Trainer("gym:CartPole-v1", progress=False) as trainer:
            agent = DQNAgent(trainer.specs["CartPole-v1"], draw_temperature=factor, hidden_units=8)
            trainer.train(BrainSet([Brain("CartPole-v1", [agent])]), steps=700)
        error = np.median(agent.learner.outcomes[0].errors)
        assert agent.policy.temperature == pytest.approx(factor * error, rel=0.6, abs=0)


class Door(gymnasium.Env):
    """Action 1 opens it, and action 0 does nothing."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        return np.zeros(1, np.float32), float(action), bool(action), self.age == 40, {}


def test_a_chance_ranking_is_a_loop_only_in_deterministic_play(tmp_path):
    with Trainer(f"python:{__name__}:Door", progress=False) as trainer:
        [(name, spec)] = trainer.specs.items()
        brains = BrainSet([Brain(name, [valuing(spec, [0.001, 0], 0.01)])])
        assert [trainer.evaluate(brains, deterministic=fixed)[1] for fixed in (False, True, False)] == [1, 0, 1]
        file = trainer.save(tmp_path / "door.ckpt", brains)
    for fixed in (False, True):
        policy = load_policy(file, deterministic=fixed)
        assert {int(policy.act([0.0])) for _ in range(40)} == ({0} if fixed else {0, 1})
        flags = ["evaluate", "--checkpoint", str(file), "--json", "--trust", *["--deterministic"] * fixed]
        assert json.loads(CliRunner().invoke(cli.main, flags, catch_exceptions=False).stdout)["mean"] == (not fixed)


def test_a_clone_plays_its_best_as_imitation_tells_nothing_of_td_errors(tmp_path):
    with Trainer(Door, config={"default_settings": {"trainer_type": "random"}}, progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 30, record=tmp_path / "steps.npz")
        [spec] = trainer.specs.values()
    agent = DQNAgent(spec, hidden_units=8, behavioral_cloning={"demo_path": str(tmp_path / "steps.npz")})
    passes = agent.clone()
    while agent.num_updates < 10:
        next(passes)
    assert agent.policy.temperature == 0


class Lottery(Door):
    """Action 1 earns 0.5 more, beside a lottery whose deviation is 2."""

    def step(self, action):
        return np.zeros(1, np.float32), 0.5 * action + self.np_random.normal(0, 2), True, False, {}


def test_chance_in_the_game_does_not_make_it_draw_a_choice_that_it_knows_to_be_worse():
    with Trainer(Lottery, progress=False) as trainer:
        trainer.train(trainer.brain_set, n_episodes=None, steps=4000)
        [agent] = trainer.brain_set.agents()
    agent.set_mode("eval")
    assert agent.policy.temperature > 0
    assert agent.get_action(np.zeros((1000, 1), np.float32)).value.mean() > 0.97
