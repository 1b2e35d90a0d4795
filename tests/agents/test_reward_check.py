"""The test for changed rewards on made-up steps, and what a replay buffer and a learner do after a change."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import DQNAgent, SACAgent
from agents.replay.bounds import ValueBounds
from agents.replay.reward_check import Steps, compare, log_tail, read_steps
from agents.replay.writer import Chunk
from tests.support.feeding import PLAIN, RICH, SMALL, feed, find, sample, values_of

LEVEL = 0.001
OLD, NEW, LENGTH = 6000, 1000, 50
IS_NEW, EPISODES = np.arange(OLD + NEW) >= OLD, np.arange(OLD + NEW) // LENGTH
ENDS = np.arange(OLD + NEW) % LENGTH == LENGTH - 1


def verdict_of(game, seed=0, has_opponents=False, level=LEVEL):
    """`game` gets a generator and features [N, 3] in 0..1, which it may change, and returns the rewards [N]."""
    rng = np.random.default_rng(seed)
    x = rng.random((OLD + NEW, 3), np.float32)
    rewards = np.asarray(game(rng, x), np.float32)
    ages = np.arange(OLD + NEW) % LENGTH + 1
    return compare(Steps(x, rewards, 1 * ENDS, EPISODES, ages, IS_NEW), level, has_opponents)


def by_chance(rng, old, new):
    return rng.random(OLD + NEW) < np.where(IS_NEW, new, old)


def a_goal_for_each_episode(rng, x):
    """The goal tells the new episodes from the old, and must not be taken for the cause."""
    x[:, 1:] = rng.random((EPISODES[-1] + 1, 2))[EPISODES]
    return x[:, 0] * (1 + IS_NEW)


def a_new_region(rng, x):
    x[IS_NEW, 0] += 0.7
    return x[:, 0] + 5 * (x[:, 0] > 1.2)


def known_values_in_a_new_combination(rng, x):
    x[:, 1] = np.where(IS_NEW, 1 - x[:, 0], x[:, 0])
    return x[:, 0] - x[:, 1]


def only_the_best_region(rng, x):
    x[IS_NEW] = 0.9 + x[IS_NEW] / 10
    return x.prod(axis=1)


CHANGED = {
    "scale": lambda rng, x: x[:, 0] * (1 + IS_NEW),
    "tiny rewards": lambda rng, x: 1e-9 * x[:, 0] * (1 + IS_NEW),
    "rare rewards": lambda rng, x: ENDS * (1 + IS_NEW),
    "noisy rewards": lambda rng, x: x[:, 0] + rng.normal(0, 0.5, len(x)) - IS_NEW,
    "a penalty for speed": lambda rng, x: x[:, 0] - IS_NEW * (x[:, 0] > 0.9),
    "a penalty removed": lambda rng, x: x[:, 1] - ~IS_NEW * 3 * (x[:, 0] > 0.9),
    "a bonus that no sensor foretells": lambda rng, x: by_chance(rng, 0.05, 0),
    "two rewards swapped": lambda rng, x: (x[:, 0] > 0.5) ^ (x[:, 1] > 0.5) ^ IS_NEW,
    "a goal for each episode": a_goal_for_each_episode,
}
UNCHANGED = {
    "heavy tails": lambda rng, x: x[:, 0] + rng.standard_cauchy(len(x)),
    "a hidden factor for each episode": lambda rng, x: x[:, 0] * rng.lognormal(0, 1, len(x))[EPISODES],
    "hidden skill": lambda rng, x: np.where(by_chance(rng, 0.5, 1), 1, -1),
    "another rounding": lambda rng, x: np.where(IS_NEW, np.nextafter(np.float32(0.3), 1), np.float32(0.3)),
    "a new region": a_new_region,
    "a new combination": known_values_in_a_new_combination,
}


@pytest.mark.parametrize("name", CHANGED)
def test_a_change_is_found(name):
    assert verdict_of(CHANGED[name]).log_p < math.log(LEVEL)


@pytest.mark.parametrize("name", UNCHANGED)
def test_other_states_luck_and_skill_are_no_change(name):
    assert all(verdict_of(UNCHANGED[name], seed, level=0.05).log_p > math.log(0.05) for seed in range(3))


def test_play_in_a_corner_that_the_old_steps_hardly_met_is_seldom_taken_for_a_change():
    """That happens 3 times in 100, and every time if the trend within the leaves is overlooked."""
    assert sum(verdict_of(only_the_best_region, seed).log_p < math.log(LEVEL) for seed in range(12)) <= 2


def test_the_verdict_names_the_rewards_before_and_now():
    assert verdict_of(CHANGED["rare rewards"])[1:] == (1, 2)


def test_wins_that_stop_are_no_change_against_opponents_but_a_new_reward_is():
    def loses(rng, x):
        return np.where(by_chance(rng, 0.5, 0), 1, -1) * (x[:, 0] > 0.5)

    assert verdict_of(loses).log_p < math.log(LEVEL)
    assert verdict_of(loses, has_opponents=True).log_p == 0
    assert verdict_of(lambda rng, x: loses(rng, x) * (1 + IS_NEW), has_opponents=True).log_p < math.log(LEVEL)


@given(st.lists(st.tuples(st.integers(1, 8), st.floats(0.01, 0.99)), min_size=1, max_size=4))
@settings(max_examples=20)
def test_the_bound_is_never_below_the_true_tail_and_meets_it_at_the_end(binomials):
    masses = np.ones(1)
    for trials, chance in binomials:
        for _ in range(trials):
            masses = np.convolve(masses, [1 - chance, chance])
    tails = np.log(masses[::-1].cumsum()[::-1])
    bounds = np.array([log_tail(count, *map(np.array, zip(*binomials, strict=True))) for count in range(len(masses))])
    assert (bounds >= tails - 1e-9).all() and bounds[-1] == pytest.approx(tails[-1], abs=1e-3)


def test_steps_are_read_with_their_episodes_from_a_ring_that_has_turned():
    agent = DQNAgent(PLAIN, **SMALL | {"buffer_size": 150})
    old = feed(agent, [(0, 70, True), (1, 50, False), (1, 9, True)])
    start = agent.next_serial()
    new = feed(agent, [(0, 40, True), (1, 20, False)], seed=1)
    steps = read_steps(agent.replay, agent.layout, 0, start)
    assert steps.is_new.sum() == 60 and len(steps.rewards) == agent.replay.items
    for row, features in enumerate(steps.features):
        episode, age = find(old + new, features[5:8])
        assert (features[2:5] == episode.states[age - 1].sensors[0]).all() and features[1] == episode.actions[age - 1]
        assert steps.rewards[row] == episode.rewards[age - 1] and steps.is_new[row] == (episode in new)
        assert steps.endings[row] == (age == len(episode.rewards)) * (2 - episode.terminal)
        if episode in new:
            assert steps.ages[row] == age and (steps.episodes == steps.episodes[row]).sum() == len(episode.rewards)


@pytest.mark.parametrize(("prioritized", "buffer_size"), [(True, 2000), (False, 2000), (False, 80), (True, 80)])
def test_only_the_steps_since_are_learned_from_and_bound_the_values(prioritized, buffer_size):
    def make():
        return DQNAgent(PLAIN, **SMALL | {"prioritized": prioritized, "buffer_size": buffer_size})

    agent, twin, resumed = make(), make(), make()
    feed(agent, [(0, 60, True), (1, 40, False)])
    agent.buffer.bounds.see(np.array([-99.0, 99.0]))
    start, plan = agent.next_serial(), [(0, 9, True), (1, 7, False), (0, 4, True)]
    new = feed(agent, plan, seed=1)
    feed(twin, plan, seed=1)
    agent.forget_steps(start)
    resumed.load_state_dict(agent.state_dict())
    for each in (agent, resumed):
        assert each.replay.items == 20 and each.metrics()["Replay/Frames"] == 23
        assert len({find(new, observation) for observation in sample(each, 600)[2].s_tm1[0]}) == 20
        assert each.buffer.bounds.limits == twin.buffer.bounds.limits


@pytest.mark.parametrize(("kind", "spec"), [(DQNAgent, PLAIN), (SACAgent, RICH)])
def test_the_unit_and_the_values_shrink_with_the_rewards_and_learning_waits_for_new_steps(kind, spec):
    small = {key: value for key, value in SMALL.items() if key != "action_bins"}
    small["gamma"] = 0.9  # so that the chance mean of the rewards adds up to less than the largest one
    agent = kind(spec, **small | {"buffer_init_steps": 600})
    agent.buffer.bounds.see(np.array([1000.0]))
    feed(agent, [(0, 200, True)])
    agent.replay.frames["reward"] = 1000 * (-1) ** np.arange(agent.replay.capacity)
    agent.forget_steps(agent.next_serial())
    size, actions = agent.network.value_heads()[0].size, agent.get_weights()
    episodes = feed(agent, [(0, 400, True)], seed=1, learn=True)
    assert agent.unit == 1000 and not agent.buffer.bounds.are_known and not agent.num_updates
    episodes += feed(agent, [(0, 100, True)], seed=2, learn=True)
    assert agent.unit == pytest.approx(max(abs(reward) for episode in episodes for reward in episode.rewards), rel=0.5)
    assert agent.network.value_heads()[0].size == pytest.approx(size * agent.unit / 1000, rel=1e-4)
    if kind is DQNAgent:
        (before := kind(spec, **small)).set_weights(actions)
        sensors = episodes[0].states[0].sensors
        assert values_of(agent.network, sensors) == pytest.approx(
            values_of(before.network, sensors) * agent.unit / 1000, rel=1e-3
        )


@pytest.mark.parametrize(
    ("before", "now", "sizes"),
    [(1, 1, (10, 10)), (1, 0.2, (10, 2)), (1, -1, (10, 1)), (-1, -0.2, (10, 2)), (-1, -3, (10, 30))],
)
def test_values_keep_the_share_that_the_new_rewards_support(before, now, sizes):
    bounds, goes_on = ValueBounds(0.9), np.zeros(500, bool)
    bounds.renew(np.full(500, before), goes_on)
    bounds.see(np.full(500, now))
    bounds.count(500, 500)
    assert bounds.can_compare and bounds.compare(np.full(500, now), goes_on) == pytest.approx(sizes)
    assert not bounds.can_compare


@pytest.mark.parametrize(("now", "explores"), [(0.01, False), (-1, True)])
def test_exploration_starts_again_if_the_policy_earns_no_more_and_not_for_another_scale(now, explores):
    agent = DQNAgent(PLAIN, **SMALL)
    for reward in (1, now):
        agent.forget_steps(agent.next_serial())
        frames = np.zeros(600, agent.layout.dtype)
        frames["reward"], agent.limiter.steps = reward, 100_000
        agent.buffer.add([Chunk(0, 0, True, frames, np.arange(1, 600), None, None)], None)
        agent.insertion.follow_rewards()
    assert (agent.limiter.epsilon([]) > 0.5) == explores and agent.unit == pytest.approx(abs(now))


def test_bounds_wait_as_long_as_the_large_rewards_were_rare():
    bounds = ValueBounds(0.99)
    bounds.renew(np.where(np.arange(10_000) % 1000, -0.001, 1), np.zeros(10_000, bool))
    bounds.see(np.array([-0.001]))
    bounds.count(4999, 4999)
    assert bounds.for_batch(1) is None
    bounds.count(1, 1)
    assert bounds.for_batch(1) is not None
