from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import DQNAgent
from agents.replay.ring import Replay
from agents.replay.sum_tree import SumTree
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Experience, Sensor, UserError
from brains.envs import ActionRepeat, FrameStack, RewardClip, TimeLimit
from tests.support.feeding import PLAIN, SMALL, feed, find, random_states, sample, whole_frames
from trainer import Trainer, default_step_agents_fn

FRAME = np.dtype([("name", np.int64)])


class ListReplay:
    """The naive twin: every frame ever written, each with its episode."""

    def __init__(self, capacity):
        self.capacity, self.episodes, self.open, self.written, self.marked = capacity, [], {}, 0, set()

    def add(self, stream, starts, names, items):
        if starts or stream not in self.open:
            self.episodes.append([])
            self.open[stream] = self.episodes[-1]
        self.open[stream] += names
        self.marked |= {names[index] for index in items}
        self.written += len(names)

    def windows(self, steps, back):
        found = {}
        for episode in self.episodes:
            kept = [name for name in episode if name >= self.written - self.capacity]
            for index, name in enumerate(kept):
                if index and name in self.marked:
                    found[name] = kept[index - 1 : index + steps], kept[max(index - 1 - back, 0) : index - 1]
        return found


@settings(max_examples=150)
@given(
    capacity=st.integers(2, 40),
    chunks=st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.integers(1, 12)), min_size=1, max_size=25),
    period=st.integers(1, 3),
    steps=st.integers(1, 5),
    prioritized=st.booleans(),
)
def test_windows_match_a_list_of_episodes_through_wrap_around(capacity, chunks, period, steps, prioritized):
    replay, twin = Replay(FRAME, capacity, 0.6 if prioritized else None), ListReplay(capacity)
    for stream, starts, size in chunks:
        names, items = list(range(twin.written, twin.written + size)), np.arange(0, size, period)
        replay.add(stream, starts, np.array(names).view(FRAME), items)
        twin.add(stream, starts, names, items)
        assert replay.items == len(twin.windows(steps, 3))
    expected = twin.windows(steps, 3)
    if not expected:
        with pytest.raises(UserError, match="empty"):
            replay.sample(np.random.default_rng(0), 4)
        return
    items = np.unique(replay.sample(np.random.default_rng(0), 2000)[0])
    rows, real = replay.window(items, steps)
    before, known = replay.history(rows[0], 3)
    names, earlier = whole_frames(replay, rows)["name"], whole_frames(replay, before)["name"]
    found = {
        int(names[1, b]): (names[: 1 + real[:, b].sum(), b].tolist(), earlier[3 - known[b] :, b].tolist())
        for b in range(len(items))
    }
    assert found == expected


@settings(max_examples=40)
@given(
    plan=st.lists(st.tuples(st.integers(0, 2), st.integers(1, 45), st.booleans()), min_size=1, max_size=6),
    n=st.integers(1, 5),
    capacity=st.integers(16, 120),
    gamma=st.sampled_from([0.0, 0.5, 0.99, 1.0]),
    cut=st.booleans(),
)
def test_n_step_targets_match_a_loop_over_each_episode(plan, n, capacity, gamma, cut):
    keywords = SMALL | {"buffer_size": capacity, "exploration_initial_eps": 0.4}
    agent = DQNAgent(PLAIN, **keywords, n_step=n, gamma=gamma, cut_at_exploration=cut)
    episodes = feed(agent, plan)
    _, _weights, batch = sample(agent, 24)
    for b in range(24):
        episode, age = find(episodes, batch.s_tm1[0][b])
        rewards = episode.rewards[age : age + n]
        if cut and False in episode.greedy[age + 1 : age + n]:
            rewards = rewards[: episode.greedy.index(False, age + 1) - age]
        ends = age + len(rewards) == len(episode.rewards)
        assert find(episodes, batch.s_t[0][b]) == (episode, age + len(rewards))
        assert batch.a_tm1[b] == episode.actions[age]
        assert batch.r_t[b] == pytest.approx(sum(gamma**k * r for k, r in enumerate(rewards)), abs=1e-5)
        assert batch.discount_t[b] == pytest.approx(0 if ends and episode.terminal else gamma ** len(rewards))


def filled(priorities, exponent=0.5, capacity=None):
    replay = Replay(FRAME, capacity or len(priorities) + 1, exponent)
    items = np.arange(1, len(priorities) + 1)
    replay.add(0, True, np.arange(len(items) + 1).view(FRAME), items, np.array(priorities, float))
    return replay


def test_draws_follow_priority_to_the_alpha_and_weights_undo_that():
    rows, weights = filled([1, 4, 9, 16]).sample(np.random.default_rng(0), 50_000, beta=0.5)
    assert np.bincount(rows) / len(rows) == pytest.approx([0, 0.1, 0.2, 0.3, 0.4], abs=0.01)
    assert weights == pytest.approx(rows**-0.5, rel=1e-4)


@pytest.mark.parametrize("size", [1, 31, 33, 1025, 40_001, 1_100_000])
def test_the_tree_draws_only_filled_rows_at_any_size(size):
    rng, tree = np.random.default_rng(0), SumTree(size)
    rows = np.unique([0, size - 1, *rng.integers(size, size=6)])
    tree.set(rng.integers(size, size=50), 1e12)
    tree.set(np.flatnonzero(tree.weights), 0.0)  # huge weights that came and went leave no trace
    weights = rng.uniform(1e-7, 1e-6, len(rows))
    tree.set(rows, weights)
    drawn, counts = np.unique(tree.draw(rng, 40_000), return_counts=True)
    assert drawn.tolist() == rows.tolist()
    assert counts / counts.sum() == pytest.approx(weights / weights.sum(), abs=0.012)


def test_a_late_priority_changes_nothing_and_one_that_is_not_finite_counts_as_the_highest():
    replay = filled([1, 1, 1, 1, 1], exponent=1.0)
    rows, drawn_at = np.array([2, 3, 4, 5]), replay.written
    replay.add(0, False, np.arange(3).view(FRAME), np.arange(3), np.full(3, 2.0))  # overwrites rows 0 to 2
    replay.update_priorities(rows, np.array([50, 50, np.nan, 7]), drawn_at)
    assert replay._tree.weights == pytest.approx([2, 2, 2, 0, 2, 7], abs=1e-5)


def test_new_items_get_the_highest_priority_so_far():
    replay = filled([3, 8], exponent=1.0, capacity=10)
    replay.add(0, False, np.arange(2).view(FRAME), np.arange(2))
    replay.add(0, False, np.arange(1).view(FRAME), np.arange(1), np.array([np.inf]))
    assert replay._tree.weights[:6] == pytest.approx([0, 3, 8, 8, 8, 8], abs=1e-5)


def test_a_step_that_never_reached_the_agent_breaks_the_window():
    agent, rng = DQNAgent(PLAIN, **SMALL, n_step=3, gamma=1.0, cut_at_exploration=False), np.random.default_rng(0)
    states = [random_states(PLAIN, rng, [0], [age]) for age in range(5)]
    for age in (0, 1, 3):
        agent.step(Experience(states[age], [0], [10.0**age], states[age + 1], [age == 3]))
    assert set(sample(agent, 100)[2].r_t) == {11, 10, 1000}


def test_plain_arrays_are_linked_until_they_are_done():
    agent = DQNAgent(PLAIN, **SMALL, n_step=2, gamma=1.0, cut_at_exploration=False)
    for reward, done in [(1, False), (10, False), (100, True), (1000, True)]:
        observation = np.full(3, reward, np.float32)
        agent.step(Experience(observation, agent.get_action(observation), reward, observation, done))
    assert set(sample(agent, 100)[2].r_t) == {11, 110, 100, 1000}


def test_camera_frames_are_stored_once_as_bytes():
    spec = BrainSpec("Eye", (Sensor("camera", (3, 20, 20), "camera"),), ActionSpec((4,), masked=True))
    agent = DQNAgent(spec, **SMALL)
    feed(agent, [(0, 50, True)])
    assert len(agent.replay) == 51
    assert agent.replay.nbytes / agent.replay.capacity < 1.05 * 3 * 20 * 20


def test_a_replay_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(UserError, match=r"GiB of memory.*buffer_size"):
        DQNAgent(PLAIN, buffer_size=10**13)


class Flicker(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (40, 40, 2), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return (
            self.np_random.integers(256, size=(40, 40, 2), dtype=np.uint8),
            0.0,
            self.np_random.random() < 0.2,
            False,
            {},
        )


@pytest.mark.parametrize(
    ("outer", "stored"), [([], 1), ([RewardClip()], 1), ([ActionRepeat(2)], 4), ([TimeLimit(3)], 4)]
)
def test_a_stacked_image_is_stored_once_and_comes_back_whole(outer, stored):
    with Trainer(Flicker, 0, wrappers=[FrameStack(4), *outer], num_envs=2, progress=False) as trainer:
        [(name, spec)] = trainer.specs.items()
        plain = replace(spec, sensors=(replace(spec.sensors[0], stack=1),))
        agent, twin, loaded = (DQNAgent(each, **SMALL | {"buffer_size": 300}) for each in (spec, plain, spec))

        def teach_both(brain_set, transitions, t):
            for each in (agent, twin):
                default_step_agents_fn(BrainSet([Brain(name, [each])]), transitions, t)

        trainer.warmup(BrainSet([Brain(name, [agent])]), 12, step_agents_fn=teach_both)
    loaded.load_state_dict(twin.state_dict())
    rows = np.arange(len(twin.replay))
    assert len(rows) > 30 and agent.replay.nbytes / 300 == pytest.approx(stored * 40 * 40 * 2, rel=0.02)
    assert np.array_equal(whole_frames(agent.replay, rows), whole_frames(twin.replay, rows))
    assert np.array_equal(whole_frames(loaded.replay, rows), whole_frames(twin.replay, rows))


def test_a_negative_priority_counts_by_its_size():
    replay = filled([1, -4], exponent=0.5)
    replay.update_priorities(np.array([1]), np.array([-9.0]), replay.written)
    assert replay._tree.weights == pytest.approx([0, 3, 2], abs=1e-5)


@pytest.mark.parametrize(("recency", "newest_quarter"), [(0, 0.25), (1, 0.5), (3, 0.5**0.5)])
def test_recency_favours_the_newest_frames_wherever_the_ring_has_turned_to(recency, newest_quarter):
    replay = Replay(np.dtype([("serial", np.int32)]), 1000, recency=recency)
    for start in range(0, 1400, 100):
        replay.add(
            0, not start, np.arange(start, start + 100, dtype=np.int32).view(replay.frames.dtype), np.arange(100)
        )
    drawn = replay.frames["serial"][replay.sample(np.random.default_rng(0), 40_000)[0]]
    assert (drawn >= 1150).mean() == pytest.approx(newest_quarter, abs=0.01)
    assert (drawn.min(), drawn.max()) == (401, 1399)
