import numpy as np
import pytest
import torch

from agents import ApexAgent, DQNAgent, R2D2Agent
from agents.learning.curiosity import Curiosity
from agents.networks.base import get_weights
from agents.settings import RND
from brains import ActionSpec, BrainSpec, Sensor
from tests.support.feeding import PLAIN, SMALL, feed, find, random_states, sample

CAMERA = BrainSpec("Eye", (Sensor("camera", (3, 48, 48), "camera"),), ActionSpec((2,)))


@pytest.mark.parametrize("spec", [PLAIN, CAMERA])
def test_the_bonus_fades_for_what_was_seen_and_stays_for_what_is_new(spec):
    torch.manual_seed(0)
    curiosity, rng = Curiosity(spec, RND(), 0.99, torch.device("cpu")), np.random.default_rng(0)
    seen, new = (random_states(spec, rng, range(8), [0] * 8).sensors for _ in range(2))
    curiosity.observe(seen)
    frozen, first = get_weights(curiosity.random), curiosity.bonus(seen, learn=True)
    for _ in range(300):
        curiosity.bonus(seen, learn=True)
    assert curiosity.bonus(seen, learn=False).mean() < first.mean() / 20
    assert curiosity.bonus(new, learn=False).mean() > 10 * curiosity.bonus(seen, learn=False).mean()
    np.testing.assert_equal(get_weights(curiosity.random), frozen)


def test_the_bonus_by_its_formula():
    torch.manual_seed(0)
    curiosity = Curiosity(PLAIN, RND(strength=0.3), 0.8, torch.device("cpu"))
    seen = np.random.default_rng(0).normal(7, 3, (50, 3)).astype(np.float32)
    curiosity.observe([seen])
    asked = np.vstack([seen, [1e4, 0, 0]]).astype(np.float32)
    inputs = torch.tensor((asked - seen.mean(axis=0)) / seen.std(axis=0)).clamp(-5, 5)
    errors = (
        (curiosity.predictor.layers(inputs) - curiosity.random.layers(inputs)).square().mean(dim=1).detach().numpy()
    )
    assert curiosity.bonus([asked], learn=True) == pytest.approx(0.3 * 0.6 * errors / errors.std(), rel=1e-3)


@pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent])
def test_the_bonus_is_of_the_next_observation_and_never_stored(cls):
    greedy = {} if cls is ApexAgent else {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    agent = cls(PLAIN, **SMALL, **greedy, rnd={}, n_step=2, gamma=0.5, buffer_init_steps=0, steps_per_update=2)
    episodes = feed(agent, [(0, 9, True), (0, 20, False)], learn=True)
    _, _weights, batch = sample(agent, 8)
    for b in range(8):
        episode, age = find(episodes, batch.sensors[0][batch.start, b] if cls is R2D2Agent else batch.s_tm1[0][b])
        steps = zip(episode.rewards[age : age + 2], episode.states[age + 1 :], strict=False)
        paid = [reward + agent.curiosity.bonus(state.sensors, learn=False)[0] for reward, state in steps]
        assert batch.r_t.reshape(-1, 8)[0, b] == pytest.approx(
            sum(0.5**k * reward for k, reward in enumerate(paid)), rel=1e-4
        )
    assert agent.replay.frames["reward"][1:10].tolist() == episodes[0].rewards
    assert agent.metrics().keys() >= {"Losses/RND Loss", "Policy/RND Bonus"}
