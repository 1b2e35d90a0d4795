"""Neither the scale of a game's rewards nor the rarity of a reading may decide whether it is learned."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from agents import DQNAgent, R2D2Agent
from agents.learning.temperature import fitting_temperature
from agents.losses import Loss
from agents.networks.mlp import GAIN_PACE
from agents.networks.normalizer import Normalizer
from brains.specs import ActionSpec, BrainSpec, Sensor
from brains.steps import Experience, States
from trainer import Trainer

SPEC = BrainSpec("Brain", (Sensor("view", (2,)),), ActionSpec((3,)))
SMALL = {"hidden_units": 32, "buffer_init_steps": 100}


class Walk(gym.Env):
    """Walk across a yard of 5 x 5 to a parcel, for `scale`, at a cost of a hundredth of that for each step."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(4)

    def __init__(self, scale):
        self.scale = scale

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age, (self.at, self.goal) = 0, np.transpose(divmod(self.np_random.choice(25, 2, replace=False), 5))
        return np.float32((self.goal - self.at) / 4), {}

    def step(self, action):
        self.age, self.at = self.age + 1, np.clip(self.at + [(0, 1), (0, -1), (1, 0), (-1, 0)][action], 0, 4)
        there = bool((self.at == self.goal).all())
        return np.float32((self.goal - self.at) / 4), self.scale * (1 if there else -0.01), there, self.age == 20, {}


def walked(scale, algorithm="dqn", steps=3000, **hyperparameters):
    """The score over `scale`, and the agent."""
    hyperparameters |= {"steps_per_update": 8} if algorithm == "r2d2" else {}  # as the run is short
    config = {"default_settings": {"trainer_type": algorithm, "hyperparameters": hyperparameters}}
    with Trainer(lambda: Walk(scale), config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=steps, n_episodes=None)
        return trainer.evaluate(trainer.brain_set, n_episodes=40)[1] / scale, *trainer.brain_set.agents()


@pytest.mark.parametrize(("algorithm", "scale"), [("dqn", 1e-4), ("dqn", 1e4), ("apex", 1e4), ("r2d2", 1e-4)])
def test_a_game_is_learned_at_any_scale_of_its_rewards(algorithm, scale):
    score, agent = walked(scale, algorithm)
    assert score > 0.85
    assert agent.unit == pytest.approx(scale, rel=0.01) or algorithm == "r2d2"  # which learns h(Q)


def test_tiny_rewards_are_lost_without_the_scaling():
    assert walked(1e-4, scale_rewards=False)[0] < 0.6


def test_sacs_first_updates_are_the_same_at_any_scale():
    small, large = (walked(scale, "sac", 1040)[1].get_weights() for scale in (2**-10, 2**10))
    for name in small:
        shift = np.log(2**20) / GAIN_PACE * name.endswith(("gain.logarithm", "temperatures"))
        assert small[name] + shift == pytest.approx(large[name], abs=2e-3), name


def test_so_are_dqns():
    small, large = (walked(scale, steps=560, prioritized=False)[1] for scale in (2**-10, 2**10))
    states = np.float32([[0.25, 0], [-1, 0.5]])
    assert small.num_updates > 5
    assert small.q_values(states) * 2**20 == pytest.approx(large.q_values(states), rel=0.01, abs=1)


def test_a_larger_reward_changes_no_value_and_its_unit_is_stored():
    _, agent = walked(0.01, steps=800)
    states, head = np.float32([[0.25, 0], [-1, 0.5]]), agent.network.head
    before, size = agent.q_values(states), head.size
    agent.learner.follow_rewards(0.015, is_pretrained=False)
    assert agent.unit == pytest.approx(0.01)
    agent.learner.follow_rewards(5.0, is_pretrained=False)
    assert agent.q_values(states) == pytest.approx(before, rel=1e-4)
    assert (agent.unit, head.size) == (5, pytest.approx(min(500 * size, 5), rel=1e-4))
    (twin := DQNAgent(agent.spec)).load_state_dict(agent.state_dict())
    assert twin.unit == 5


def test_pretrained_weights_keep_their_values_at_the_first_reward():
    agent, states = DQNAgent(SPEC, **SMALL), np.ones((1, 2), np.float32)
    before = agent.q_values(states)
    agent.learner.follow_rewards(0.001, is_pretrained=True)
    assert agent.q_values(states) == pytest.approx(before)


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
@pytest.mark.parametrize("take", ["state", "weights"])
def test_what_was_learned_without_the_scaling_keeps_its_meaning(algorithm, take):
    old = walked(100, algorithm, 1100, scale_rewards=False)[1]
    new = type(old)(old.spec)
    new.load_state_dict(old.state_dict()) if take == "state" else new.set_weights(old.get_weights())
    new.buffer.bounds.see(np.float32([100]))
    new.insertion.follow_rewards()
    states = States.of(old.spec, np.float32([[0.25, 0], [-1, 0.5]]))
    assert new.unit == 100
    if algorithm == "dqn":
        assert new.q_values(states) == pytest.approx(old.q_values(states), rel=1e-4)
    else:
        assert torch.equal(new.policy.network.actor.log_alpha, old.policy.network.actor.log_alpha)


def test_a_users_loss_keeps_the_games_own_scale_unless_it_says_otherwise():
    class Own(DQNAgent):
        def loss(self, online, target, batch):
            return Loss(*super().loss(online, target, batch)[:2])

    class Knowing(DQNAgent):
        knows_unit, loss = True, Own.loss

    class Plain(DQNAgent):
        pass

    assert [kind(SPEC).hyperparameters.scale_rewards for kind in (Own, Knowing, Plain)] == [False, True, True]
    assert not DQNAgent(SPEC, layer_norm=False).hyperparameters.scale_rewards


def test_rare_readings_stay_apart():
    """One in 600 steps each, they lie 6.495, 13.056 and 19.617 deviations out."""
    readings = np.zeros((600, 1), np.float32)
    readings[:3, 0] = 1, 2, 3
    squashing, clipping = Normalizer((1,), squashes=True), Normalizer((1,))
    squashing.update(readings), clipping.update(readings)
    assert squashing(torch.tensor(readings[:3]))[:, 0].tolist() == pytest.approx([4.01, 6.32, 8.07], abs=0.01)
    assert clipping(torch.tensor(readings[:3]))[:, 0].tolist() == [5, 5, 5]


def test_weights_that_were_trained_with_a_clip_keep_it():
    agent, far = DQNAgent(SPEC, **SMALL), np.float32([[6, 0], [9, 0]])
    assert np.ptp(agent.q_values(far), axis=0).max() > 1e-4
    agent.set_weights({name: each for name, each in agent.get_weights().items() if "squashes" not in name})
    assert np.ptp(agent.q_values(far), axis=0).max() < 1e-6  # some BLAS round the rows of a batch differently


def test_the_draw_temperature_by_worked_values():
    q, errors = torch.tensor([[1.0, 0.0, -20.0]] * 3), np.array([1.0, 2.0, 9.0])
    assert fitting_temperature(0.2, errors, q, None) == pytest.approx(0.4)
    assert fitting_temperature(0.2, errors, q, q > -20) == pytest.approx(0.2 * 0.5)  # a forbidden choice is no rival


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
@pytest.mark.parametrize("reward", [0.0, 1e-4])
def test_ties_are_broken_at_random_until_a_reward_tells_the_actions_apart(cls, reward):
    spec, chosen = BrainSpec("One", (Sensor("x", (1,)),), ActionSpec((4,))), []
    never = {"exploration_schedule": "constant", "exploration_initial_eps": 0.0, "exploration_final_eps": 0.0}
    agent = cls(spec, seed=0, **SMALL, **never)
    state, after = (States.of(spec, np.float32([1]), age=age) for age in (0, 1))
    for step in range(1000):
        chosen.append(int(agent.get_action(state).value.item()))
        played = step % 4 if step < 400 else chosen[-1]
        agent.step(Experience(state, played, reward * (played == 2), after, True))
    shares = np.bincount(chosen[600:], minlength=4) / 400
    assert shares == pytest.approx([0, 0, 1, 0] if reward else [0.25] * 4, abs=0.1)
    assert reward or np.mean(np.diff(chosen[600:]) != 0) == pytest.approx(0.75, abs=0.1)  # noise would drift slowly
