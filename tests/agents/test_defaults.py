"""What makes one set of defaults hold on any task: bounded values, and schedules that know no budget."""

import numpy as np
import pytest
import torch

from agents import ApexAgent, DQNAgent, R2D2Agent, SACAgent
from agents.networks import mlp
from agents.networks.base import get_weights
from agents.replay import writer
from agents.replay.bounds import ValueBounds
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Experience, Sensor, UserError
from tests.support.feeding import PLAIN, RICH, SMALL, feed, measure, random_states, sample, unsettle
from trainer import Trainer

ALL = pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent, SACAgent])
TINY = {"hidden_units": 16, "batch_size": 8, "buffer_size": 2000, "seed": 0}


@pytest.mark.parametrize(("then", "now"), [(1, 1), (0.5, 100), (1, -2), (1, 0), (0, 3)])
def test_bounds_follow_a_strength_that_changes_on_resume(then, now):
    stored, resumed, twin = (DQNAgent(PLAIN, **SMALL, strength=strength) for strength in (then, now, now))
    for agent in (stored, twin):
        feed(agent, [(0, 30, bool(then))] * 2)
    resumed.load_state_dict(stored.state_dict())
    assert resumed.buffer.bounds.limits == pytest.approx(twin.buffer.bounds.limits)


def test_bounds_by_worked_values():
    bounds = ValueBounds(0.9)
    bounds.see(np.array([0, 0, 1.0]), ends=True)
    assert bounds.limits == (0, 1)
    bounds.see(np.array([-0.5, 0.2, -3]), ends=True)
    assert bounds.limits == pytest.approx((-8, 3))
    undiscounted = ValueBounds(1.0)
    undiscounted.see(np.array([-1, 5.0]), ends=True)
    assert undiscounted.limits == (-np.inf, 5)


@ALL
@pytest.mark.parametrize("clip", [True, False])
def test_values_that_ran_away_are_reported_at_once_and_clipped_targets_bring_them_back(cls, clip, caplog):
    """The target network stands still, with values of 30 where the rewards allow about 6."""
    plain = {"value_rescaling": False} if cls is R2D2Agent else {}
    agent = cls(
        PLAIN, **TINY, **plain, n_step=1, gamma=0.5, clip_targets=clip, tau=1e-9, learning_rate=0.04, max_grad_norm=1e9
    )
    feed(agent, [(0, 100, False)])
    assert not caplog.text
    weights = agent.get_weights()
    for name in [name for name in weights if name.startswith(("head.b", "critics")) and "biases" in name]:
        weights[name] += 30 / mlp.FIRST_GAIN * (len(weights[name]) < 16)
    agent.set_weights(weights)
    agent.learn_from_replay(alone=True)
    assert "running away" in caplog.text and ("clip_targets" in caplog.text) != clip
    for _ in range(200):
        values = agent.learn_from_replay(alone=True).values
    assert (abs(values.mean()) < 8) == clip
    assert len(caplog.records) == 1


def taught_a_large_reward(gain, monkeypatch):
    agent = DQNAgent(PLAIN, **SMALL, learning_rate=0.01, scale_rewards=False)
    if not gain:
        monkeypatch.setattr(mlp, "GAIN_PACE", 0.0)
    episodes = feed(agent, [(0, 1, True)] * 30)
    agent.replay.frames["reward"] = 5000
    for _ in range(600):
        agent.learn_from_replay()
    return agent, episodes


@pytest.mark.parametrize("gain", [True, False])
def test_normalised_layers_reach_large_values_only_by_their_gain(gain, monkeypatch):
    agent, _ = taught_a_large_reward(gain, monkeypatch)
    value = agent.q_values(np.zeros(3, np.float32)).mean()  # of a state that it has not seen
    assert 3000 < value < 7000 if gain else value < 100


@ALL
def test_it_plays_and_stores_a_running_mean_of_its_weights(cls):
    agent = cls(PLAIN, **TINY, averaged_updates=3)
    feed(agent, [(0, 60, False)])
    means = get_weights(agent.network)
    for earlier in range(60):
        agent.learn_from_replay(alone=True)
        online, share = get_weights(agent.network), max(20 / (20 + earlier), 1 / 3)
        means = {name: mean + share * (online[name] - mean) for name, mean in means.items()}
    twin = cls(PLAIN, **TINY, averaged_updates=3)
    twin.load_state_dict(agent.state_dict())
    means["draw_temperature"] = online["draw_temperature"]  # a statistic, which is not averaged again
    for name, played in twin.acting_policy().get_weights().items():
        assert played == pytest.approx(means[name], abs=1e-5)
        assert np.array_equal(get_weights(twin.network)[name], online[name])
    assert max(abs(means[name] - online[name]).max() for name in means) > 1e-4


def test_matrices_that_have_a_gradient_decay_and_the_rest_stays():
    agent = DQNAgent(PLAIN, **SMALL, weight_decay=0.5)
    before, optimizer = get_weights(agent.network), agent.learner.optimizers[0]
    optimizer.weights.gradient.fill_(1e-30)  # too small for a step
    optimizer.weights.gradients[0].zero_()
    for _ in range(32):
        optimizer.adam.step(0.01, 0.0)
    for name, now in get_weights(agent.network).items():
        decays = name in ("head.weights.1", "head.weights.2")
        assert now == pytest.approx(before[name] * (0.8521 if decays else 1), rel=1e-4)  # exp(-0.16)


def test_a_clipped_target_by_a_worked_value():
    agent = DQNAgent(PLAIN, **SMALL, dueling=False, gamma=0.99)
    feed(agent, [(0, 9, False)])
    agent.learner.optimizers[0].weights.values.zero_()
    agent.learner.target.network.head.biases[-1].detach().fill_(1e6)
    agent.buffer.bounds.rewards = [0, 0.03, 0, 2]  # so at most 0.03 / (1 - 0.99) + 2
    batch = sample(agent, 4)[2]
    assert measure(agent, batch).errors == pytest.approx(abs(batch.r_t + batch.discount_t * 5), rel=1e-5)


@pytest.mark.parametrize(("terminal", "expected"), [(True, (1.75 + 1.5 + 1) / 3), (False, 2)])
def test_the_realised_return_owes_nothing_to_the_network(terminal, expected):
    agent, rng = DQNAgent(PLAIN, **SMALL, gamma=0.5), np.random.default_rng(0)
    agent.network.head.biases[-1].detach().fill_(1e7)
    states = [random_states(PLAIN, rng, [0], [age]) for age in range(4)]
    for age in range(3):
        ends = age == 2
        agent.step(Experience(states[age], agent.get_action(states[age]), 1, states[age + 1], ends, ends > terminal))
    metrics = agent.metrics()
    assert metrics["Policy/Realised Return"] == pytest.approx(expected) and metrics["Policy/Q Value"] > 1e6


@ALL
def test_early_learning_is_the_same_whatever_the_budget(cls):
    def weights(budget, **settings):
        agent = cls(PLAIN, **TINY, max_steps=budget, buffer_init_steps=8, **settings)
        for part in range(3):
            agent.set_progress(30 * part / (budget or 500_000))
            feed(agent, [(0, 30, True)], learn=True)
        return agent.learner.optimizers[0].weights.values

    assert torch.equal(weights(200), weights(20_000_000)) and torch.equal(weights(200), weights(None))
    assert not torch.equal(*(weights(budget, learning_rate_schedule="linear") for budget in (200, None)))


def test_ten_calls_follow_the_schedules_of_one_and_a_longer_budget_throws_nothing_back():
    def schedules(calls):
        with Trainer("builtin:sides", 0, progress=False) as trainer:
            agent = DQNAgent(trainer.specs["Forager"], buffer_init_steps=10**6)
            brain_set, seen = BrainSet([Brain("Forager", [agent])]), {}

            def note(*_):
                seen[agent.limiter.steps] = (
                    agent.updates.learning_rate,
                    agent.limiter.epsilon([]),
                    1 - agent.updates.importance_exponent,
                )

            for _ in range(calls):
                trainer.train(brain_set, max_t=5, step_episode_agents_fn=note, steps=1600 // calls)
        return seen

    one, ten = schedules(1), schedules(10)
    assert len(shared := one.keys() & ten.keys()) > 5 and all(one[played] == ten[played] for played in shared)
    assert (np.diff(list(ten.values()), axis=0) <= 0).all()


def test_the_latest_weights_explore_and_the_average_plays():
    agent = DQNAgent(PLAIN, **SMALL, dueling=False, exploration_schedule="constant", exploration_initial_eps=0)
    agent.network.head.biases[-1].detach()[0] = agent.policy.network.head.biases[-1].detach()[1] = 100

    def choice(mode):
        agent.set_mode(mode)
        return agent.get_action(np.zeros(3, np.float32)).value.item()

    assert (choice("train"), choice("eval")) == (0, 1)


@pytest.mark.parametrize(("persistence", "long"), [(1, 0), (100, 0.35)])
def test_held_actions_stay_legal_and_take_the_share_epsilon(persistence, long):
    constant = {"exploration_schedule": "constant", "exploration_initial_eps": 0.3}
    agent, rng = DQNAgent(RICH, **SMALL, **constant, exploration_persistence=persistence), np.random.default_rng(0)
    unsettle(agent)
    state, strays = random_states(RICH, rng, range(50), [1] * 50), []
    state.masks[:] = True
    for _ in range(800):
        action = agent.get_action(state)
        strays.append((action.value != action.extras["chosen"]).any(axis=1))
    assert np.mean(strays) == pytest.approx(0.3 * 17 / 18, abs=0.03)
    runs = np.array([len(run) for run in "".join(map(str, np.int8(strays).T.ravel())).split("0")])
    assert runs[runs >= 15].sum() / runs.sum() == pytest.approx(long, abs=0.1)
    for _ in range(20):
        state = random_states(RICH, rng, range(50), [1] * 50)
        assert state.masks[np.arange(50), agent.get_action(state).value[:, 0].astype(int)].all()


@pytest.mark.parametrize("joints", [1, 6, 39])
def test_a_random_action_is_held_as_long_whatever_the_actions(joints):
    spec, longest = BrainSpec("Body", PLAIN.sensors, ActionSpec(ranges=((-1, 1),) * joints)), 16
    agent = SACAgent(spec, hidden_units=8, buffer_size=16, seed=0)
    agent.get_action(random_states(spec, np.random.default_rng(0), range(4000), [1] * 4000))
    assert 0.9 * longest < 1 + max(agent.state_dict()["holds"].values(), default=0) <= longest


def crowd(agent, bodies, ticks):
    state = random_states(agent.spec, np.random.default_rng(0), range(bodies), [0] * bodies)
    for age in range(ticks):
        state.ages, none = [age] * bodies, np.zeros(bodies, bool)
        agent.step(Experience(state, agent.get_action(state), np.zeros(bodies), state, none, none))
        yield age + 1


@pytest.mark.parametrize(("cls", "window"), [(DQNAgent, 3), (SACAgent, 3), (ApexAgent, 4), (R2D2Agent, 4 + 5)])
def test_a_crowd_of_long_episodes_learns_after_its_first_steps_and_one_window(cls, window):
    memory = {"sequence_length": 4, "memory_size": 8} if cls is R2D2Agent else {}
    agent = cls(PLAIN, **TINY, **memory, buffer_init_steps=300, steps_per_update=100)
    assert next(ticks for ticks in crowd(agent, 300, 40) if agent.num_updates) <= 1 + window


def test_a_crowd_does_not_wait_for_the_whole_of_a_long_window_and_a_few_agents_do():
    agent = R2D2Agent(PLAIN, **TINY, steps_per_update=100)
    assert next(ticks for ticks in crowd(agent, 100, 133) if agent.num_updates) < 60
    agent = R2D2Agent(PLAIN, **TINY, buffer_init_steps=10**6)
    assert min(ticks + 1 - agent.replay.written for ticks in crowd(agent, 1, 300) if ticks > 133) == 128 + 5


def test_held_frames_are_bounded_and_counted(monkeypatch):
    spec = BrainSpec("Eye", (Sensor("camera", (1, 10, 10), "camera"),), ActionSpec((2,)))
    monkeypatch.setattr(writer, "HELD_BYTES", 100 * 112)
    agent = DQNAgent(spec, **TINY, buffer_init_steps=10**6)
    assert max(50 * (ticks + 1) - agent.replay.written for ticks in crowd(agent, 50, 60)) <= 100 + 50
    agent = R2D2Agent(spec, **TINY)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2**20}))
    with pytest.raises(UserError, match=r"running episodes of \d+ agents would take"):
        list(crowd(agent, 50, 1))


@pytest.mark.parametrize("on", [True, False])
def test_weights_bring_their_layer_normalisation_with_them(on):
    settings = SMALL | {"buffer_init_steps": 4, "advantage_limit": 1e30}  # only the taker has a unit to limit it by
    giver, taker = (DQNAgent(PLAIN, **settings, layer_norm=flag) for flag in (on, not on))
    state = feed(taker, [(0, 30, True)], learn=True)[0].states[0]
    feed(giver, [(0, 30, True)])
    taker.set_weights(giver.get_weights())
    batch = sample(giver, 8)[2]
    assert taker.q_values(state) == pytest.approx(giver.q_values(state))
    assert measure(taker, batch, np.ones(8, np.float32)).total == pytest.approx(measure(giver, batch).total)
    assert taker.config_section()["network_settings"]["layer_norm"] == on


def test_borrowed_values_are_not_clipped_before_rewards_are_seen(caplog):
    agent = DQNAgent(PLAIN, **SMALL, dueling=False, buffer_init_steps=8, steps_per_update=2)
    weights = agent.get_weights()
    agent.set_weights(weights | {"head.biases.2": weights["head.biases.2"] + 5 / mlp.FIRST_GAIN})
    list(crowd(agent, 30, 12))
    assert agent.num_updates > 40 and agent.q_values(np.zeros(3)).mean() > 4.5 and not caplog.text
