from dataclasses import replace

import numpy as np
import pytest

from agents import ApexAgent, DQNAgent, Mirror, R2D2Agent
from agents.replay.mirror import Reflection
from brains import ActionSpec, BrainSpec, Experience, Sensor, UserError
from tests.support.feeding import RICH, RICH_MIRROR, SMALL, feed

PLAN = [(0, 9, True), (1, 12, False)]


def test_the_fish_with_139_positions_and_21_actions():
    spec = BrainSpec("Fish", (Sensor("vision", (139, 3, 2)), Sensor("internal", (3,))), ActionSpec((21,), masked=True))
    turns = [[left, left + 1] for left in range(1, 21, 2)]
    mirror = Mirror(observations={"vision": {"flip_axes": [0, 2]}}, discrete_actions={0: {"swap": turns}})
    reflection, rng = Reflection(mirror, spec), np.random.default_rng(0)
    vision, internal = rng.random((5, 139, 3, 2)), rng.random((5, 3))
    mirrored = reflection.sensors([vision, internal])
    assert np.array_equal(mirrored[0], vision[:, ::-1, :, ::-1])
    assert np.array_equal(mirrored[1], internal)
    assert reflection.actions(np.array([[0], [1], [2], [20]])).ravel().tolist() == [0, 2, 1, 19]
    agent = R2D2Agent(spec, **SMALL, mirror=mirror, buffer_init_steps=0)
    feed(agent, PLAN * 2, learn=True)
    assert agent.num_updates > 0


def test_blocks_swap_whole_rays():
    spec = BrainSpec("Rays", (Sensor("rays", (15,)),), ActionSpec((2,)))
    mirror = Mirror(observations={"rays": {"block_size": 3, "swap": [[1, 2], [3, 4]]}})
    [rays] = Reflection(mirror, spec).sensors([np.arange(15)[None]])
    assert rays.reshape(5, 3).tolist() == np.arange(15).reshape(5, 3)[[0, 2, 1, 4, 3]].tolist()


def test_mirrored_frames_are_those_that_the_mirrored_episode_leaves():
    spec = replace(RICH, actions=ActionSpec((3, 2), ((-1.0, 1.0), (0.0, 2.0), (0.0, 2.0)), masked=True))
    mirror = RICH_MIRROR | {"continuous_actions": {"negate": [0], "swap": [[1, 2]]}}
    agent, twin = (DQNAgent(spec, **SMALL, mirror=mirror) for _ in range(2))
    [episode] = feed(agent, [(0, 20, True)])

    def other_side(state):
        eyes, body = state.sensors
        body = body[:, [0, 2, 1]] * np.float32([-1, 1, 1])
        return replace(state, sensors=(eyes[:, ::-1, :, ::-1], body), masks=state.masks[:, [0, 2, 1, 3, 4]])

    for age, (turn, jump, steer, left, right) in enumerate(episode.actions):
        action = [[0, 2, 1][int(turn)], jump, -steer, right, left]
        states = other_side(episode.states[age]), other_side(episode.states[age + 1])
        twin.step(Experience(states[0], action, episode.rewards[age], states[1], age == 19))
    rows = np.arange(21)
    for own, others in zip(agent.buffer.sampler.views, reversed(twin.buffer.sampler.views), strict=True):
        np.testing.assert_equal(*([view.sensors(rows), view.masks(rows), view.actions(rows)] for view in (own, others)))


@pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent])
def test_each_batch_gives_two_updates_in_random_order_and_the_larger_priority(cls, monkeypatch):
    agent = cls(RICH, **SMALL, mirror=RICH_MIRROR, priority_exponent=1.0)
    episodes = feed(agent, PLAN)
    real = {state.sensors[1].tobytes() for episode in episodes for state in episode.states}
    seen, learn = [], agent.learn

    def spy(batch, weights):
        loss = learn(batch, weights)
        seen.append(((batch.sensors[1][0] if cls is R2D2Agent else batch.s_tm1[1])[0].tobytes() in real, loss.errors))
        return loss

    monkeypatch.setattr(agent, "learn", spy)
    for _ in range(40):
        agent.learn_from_replay(alone=True)
        (first, errors), (second, others) = seen[-2:]
        assert first != second
        larger = dict(zip(agent.buffer._items, np.maximum(errors, others), strict=True))  # an item's last draw counts
        assert agent.replay._tree.weights[list(larger)] == pytest.approx(list(larger.values()), abs=1e-4)
    assert agent.num_updates == 80
    assert 10 < sum(plain for plain, _ in seen[::2]) < 30


def test_observation_statistics_see_both_sides():
    means = []
    for mirror in (RICH_MIRROR, None):
        agent = DQNAgent(RICH, **SMALL | {"normalize": True}, mirror=mirror)
        feed(agent, PLAN)
        means.append(agent.network.normalizers["1"].mean.numpy())
    plain = means[1]
    assert means[0] == pytest.approx([0, plain[1:].mean(), plain[1:].mean()], abs=1e-6)
    assert abs(plain[0]) > 0.01


@pytest.mark.parametrize(
    ("mirror", "message"),
    [
        ({"observations": {"eye": {}}}, "sensor 'eye'.*Did you mean 'eyes'"),
        ({"observations": {2: {}}}, "sensor 2"),
        ({"observations": {0: {}, "eyes": {}}}, "'eyes' twice"),
        ({"observations": {"eyes": {"flip_axes": [3]}}}, "'eyes'.*no axis 3"),
        ({"observations": {"body": {"negate": [3]}}}, "'body'.*no entry 3"),
        ({"observations": {"body": {"negate": [0], "swap": [[0, 1]]}}}, "'body'.*not its own inverse"),
        ({"observations": {"body": {"flip_axes": [0], "swap": [[0, 1]]}}}, "'body'.*not its own inverse"),
        ({"discrete_actions": {0: {"swap": [[0, 1], [1, 2]]}}}, "branch 0.*own inverse"),
        ({"discrete_actions": {1: {"swap": [[0, 2]]}}}, "branch 1.*no entry 2"),
        ({"discrete_actions": {2: {}}}, "branch 2"),
        ({"continuous_actions": {"negate": [1]}}, "continuous actions.*no entry 1"),
        ({"observations": {"body": {"block_size": 2}}}, "'body'.*blocks of 2"),
        ({}, "changes nothing"),
    ],
)
def test_a_mirror_that_does_not_fit_is_refused_with_its_place(mirror, message):
    with pytest.raises(UserError, match=message):
        DQNAgent(RICH, mirror=mirror)


def test_a_range_that_is_not_symmetric_cannot_be_negated():
    spec = replace(RICH, actions=ActionSpec((), ((0.0, 1.0),)))
    with pytest.raises(UserError, match="continuous action 0 out of its range"):
        DQNAgent(spec, mirror={"continuous_actions": {"negate": [0]}})
