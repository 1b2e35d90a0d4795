import importlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from brains import Brain, BrainSet
from trainer import Trainer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return importlib.import_module


def test_q_learning_crosses_the_lake_and_does_not_without_a_step_size(example):
    learner, control = (example("q_learning").QLearning(env="gym:FrozenLake-v1", seed=0, alpha=a) for a in (0.1, 0))
    learner.train(800)
    control.train(50)  # more would change nothing
    assert np.mean(learner.test(50)) > 0.4 and np.mean(control.test(50)) < 0.1


def test_reinforce_balances_the_pole_and_does_not_with_shuffled_returns(example):
    reinforce = example("reinforce").Reinforce

    class Shuffled(reinforce):
        def compute_returns(self, rewards):
            return self.rng.permutation(super().compute_returns(rewards))

    def score(kind, seed):
        return np.mean(kind(env="gym:CartPole-v1", seed=seed).train(-1, max_steps=10_000)[-20:])

    assert any(score(reinforce, seed) > 120 for seed in range(2))  # about one run in ten collapses to one action
    assert score(Shuffled, 0) < 90  # its weights wander, so it scores from 9 to about 60


def test_two_brains_use_their_callbacks(example, capsys):
    result = example("two_brains").main(episodes=2)
    assert result.episodes == 2 and min(result.scores.scores) > 0  # stings are not counted
    assert all(agent.num_updates for agent in result.brain_set.agents())
    assert "Greedy play scores" in capsys.readouterr().out


def test_the_custom_wrapper_hides_the_velocities_from_python_and_by_name(example, capsys):
    example("custom_wrapper").main(steps=200)
    assert "observation (vector 2)" in capsys.readouterr().out
    seen = []
    for wrappers in ([], [{"custom_wrapper:Keep": {"entries": [0, 2]}}]):
        with Trainer("gym:CartPole-v1", 0, config={"env_wrappers": wrappers}) as trainer:
            trainer.reset_env()
            seen.append(np.asarray(trainer.get_next_states(trainer.brain_set)["CartPole-v1"]))
    np.testing.assert_array_equal(seen[0][:, [0, 2]], seen[1])


def test_the_custom_encoder_is_trained_exported_and_loaded_again(example):
    module = example("custom_encoder")
    untrained, trained = (module.main(steps).get_weights() for steps in (1, 2500))
    [name] = [name for name in trained if name.endswith("look.weight")]
    assert not np.array_equal(untrained[name], trained[name])
    assert name.encode() in Path("results/retina/Fish.onnx").read_bytes()
    with Trainer.load("results/retina") as trainer:
        np.testing.assert_equal(trainer.brain_set["Fish"].agents[0].get_weights(), trained)


class Fork(gymnasium.Env):
    """The first action pays 0.3 at once. The other pays nothing, and on the step after that 0 or 2, as a coin falls."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.has_waited = False
        return 0, {}

    def step(self, action):
        if self.has_waited:
            return 1, 2.0 * self.np_random.integers(2), True, False, {}
        self.has_waited = action == 1
        return int(action), 0.3 * (action == 0), action == 0, False, {}


@pytest.mark.parametrize("gamma", [0.9, 0.0])
def test_qr_dqn_learns_the_worked_values_and_waits_only_if_it_bootstraps(gamma, example):
    """benchmarks/ has it learn CartPole."""
    with Trainer(Fork, 0, progress=False) as trainer:
        small = {"n_step": 1, "hidden_units": 16, "batch_size": 32, "buffer_init_steps": 100, "prioritized": False}
        agent = example("qr_dqn").QRDQNAgent(trainer.specs["Fork"], gamma=gamma, **small)
        trainer.train(BrainSet([Brain("Fork", [agent])]), steps=2000)
    assert agent.q_values(np.eye(2)[:1])[0] == pytest.approx([0.3, gamma], abs=0.14)
