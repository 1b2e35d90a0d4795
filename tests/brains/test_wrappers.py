from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.replay.mirror import Reflection
from agents.settings import Mirror
from brains.envs import DECIDES, TERMINATED, TRUNCATED, Env, Grey, Resize, Rows, SelectSensors, Tick, open_env
from brains.envs.wrappers.builtin import (
    ActionRepeat,
    FrameStack,
    RewardClip,
    RewardScale,
    TimeLimit,
    Wrapper,
    make_wrappers,
    wrap,
)
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor

SEEDS = st.integers(0, 10**6)


class Crowd(Env):
    """Agents that decide on random ticks, with ids that change or stay, and a late behaviour.

    An agent sees (its episode's number, its age). `log` has each episode's actions and rewards.
    """

    late_specs = external = True

    def __init__(self, seed=0, masked=False):
        self.rng, self.masked = np.random.default_rng(seed), masked
        self.specs, self.log, self.time = {}, [], 0

    def reset(self, train_mode=True):
        self.bodies, self.waiting = {}, {}
        return self.step({})

    def step(self, actions):
        assert {name: len(rows) for name, rows in actions.items()} == {n: len(w) for n, w in self.waiting.items()}
        for name, waiting in self.waiting.items():
            for (episode, mask), (action,) in zip(waiting, actions[name], strict=True):
                assert mask[action]
                self.log[episode]["actions"].append(int(action))
        self.time, self.waiting, rows = self.time + 1, {}, {}
        for name in ["early", "late"][: 1 + (self.time > 3)]:
            self.specs.setdefault(name, BrainSpec(name, (Sensor("self", (2,)),), ActionSpec((3,), masked=self.masked)))
            if reports := [report for seat in range(3) if self.rng.random() < 0.6 for report in self.visit(name, seat)]:
                ids, status, views, rewards, masks = map(list, zip(*reports, strict=True))
                rows[name] = Rows(ids, status, (np.float32(views),), rewards, np.array(masks), [1] * len(ids))
        return Tick(rows, stats=[("ticks", 1, "sum")])

    def visit(self, name, seat):
        mask = np.arange(3) != (self.rng.integers(3) if self.masked else -1)
        body, episode = self.bodies.get((name, seat), (seat, None))
        reward = 0.0
        if episode is not None:
            reward = float(self.rng.integers(-2, 3))
            self.log[episode]["rewards"].append(reward)
            if self.rng.random() < 0.15:
                yield body, TERMINATED, (episode, len(self.log[episode]["rewards"])), reward, mask
                body, episode, reward = body + 3 * int(self.rng.integers(2)), None, 0.0
        if episode is None:
            episode = len(self.log)
            self.log.append({"actions": [], "rewards": []})
        self.bodies[name, seat] = body, episode
        self.waiting.setdefault(name, []).append((episode, mask))
        yield body, DECIDES, (episode, len(self.log[episode]["rewards"])), reward, mask


def play(env, ticks=60):
    """Each episode as the brain saw it, and the sum of the stats."""
    rng, episodes, living, stats = np.random.default_rng(1), [], {}, 0
    tick = env.reset()
    for remaining in reversed(range(ticks)):
        actions = {}
        stats += len(tick.stats or [])
        for name, rows in tick.rows.items():
            for row, body in enumerate(rows.ids):
                if (name, body) not in living:
                    episodes.append(living.setdefault((name, body), defaultdict(list, brain=name)))
                episode = living[name, body]
                episode["views"].append(rows.sensors[0][row])
                episode["rewards"].append(rows.rewards[row])
                episode["raw"].append((rows.raw_rewards or rows.rewards)[row])
                episode["status"] = rows.status[row]
                if rows.status[row] == DECIDES:
                    [action] = env.specs[name].actions.random(rng, 1, None if rows.masks is None else rows.masks[[row]])
                    actions.setdefault(name, []).append(action)
                    episode["actions"].append(action[0])
                else:
                    del living[name, body]
        if tick.over:
            living.clear()
        if remaining:
            tick = env.reset() if tick.over else env.step({name: np.array(rows) for name, rows in actions.items()})
    return episodes, stats


def test_clipped_cartpole_learns_from_half_its_length():
    episodes = [
        episode for episode in play(wrap(open_env("gym:CartPole-v1"), [RewardClip()]), 100)[0] if episode["status"]
    ]
    assert len(episodes) > 1
    for episode in episodes:
        assert sum(episode["raw"]) == len(episode["actions"]) == 2 * sum(episode["rewards"])


def test_reward_wrappers_apply_in_order_and_to_their_brains_only():
    world = Crowd()
    episodes, _ = play(wrap(world, [RewardScale(10, brains=["late"]), RewardClip(-5, 15)]))
    assert {episode["brain"] for episode in episodes} == {"early", "late"}
    for episode in episodes:
        assert episode["raw"][1:] == world.log[int(episode["views"][0][0])]["rewards"]
        assert (
            episode["rewards"]
            == np.clip(np.multiply(episode["raw"], 10 if episode["brain"] == "late" else 1), -5, 15).tolist()
        )


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 4))
def test_a_stack_holds_the_last_frames_of_its_own_episode(seed, frames):
    env = wrap(Crowd(seed), [FrameStack(frames)])
    for episode in play(env, 25)[0] + play(env, 25)[0]:
        number = episode["views"][0][-1, 0]
        for age, view in enumerate(episode["views"]):
            assert view.tolist() == [[number, max(age - back, 0)] for back in reversed(range(frames))]


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 4), st.booleans())
def test_a_repeated_action_is_played_and_rewarded_in_full(seed, times, masked):
    world = Crowd(seed, masked)
    episodes, stats = play(wrap(world, [RewardScale(2), ActionRepeat(times)]))
    assert stats == world.time
    for episode in episodes:
        log, ages = world.log[int(episode["views"][0][0])], [int(view[1]) for view in episode["views"]]
        for index, (start, end) in enumerate(zip(ages, ages[1:], strict=False)):  # noqa: RUF007
            assert log["actions"][start:end] == [episode["actions"][index]] * (end - start)
            assert episode["rewards"][index + 1] == 2 * episode["raw"][index + 1] == 2 * sum(log["rewards"][start:end])
            may_stop_early = masked or (episode["status"] and end == ages[-1])
            assert end - start == times or (may_stop_early and end - start < times)


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 5))
def test_a_time_limit_splits_episodes_and_loses_no_reward(seed, limit):
    world = Crowd(seed)
    episodes, _ = play(wrap(world, [RewardScale(2), TimeLimit(limit)]))
    paid = defaultdict(list)
    for episode in episodes:
        assert episode["rewards"][0] == episode["raw"][0] == 0
        assert len(episode["actions"]) == limit if episode["status"] == TRUNCATED else len(episode["actions"]) <= limit
        paid[int(episode["views"][0][0])] += episode["raw"][1:]
    assert dict(paid) == {number: log["rewards"] for number, log in enumerate(world.log)}


def test_a_time_limit_restarts_a_gym_environment():
    episodes, _ = play(wrap(open_env("gym:CartPole-v1"), [ActionRepeat(2), TimeLimit(3)]), 12)
    assert [(episode["status"], sum(episode["raw"])) for episode in episodes] == [(TRUNCATED, 6)] * 3
    assert all(abs(episode["views"][0]).max() <= 0.05 for episode in episodes)


class Gallery(Env):
    def __init__(self):
        sensors = (
            Sensor("eye", (2, 2, 3), "camera"),
            Sensor("foes", (2, 2), "buffer"),
            Sensor("cell", (3,), "one_hot"),
            Sensor("rays", (6,)),
        )
        self.specs = {"Guard": BrainSpec("Guard", sensors, ActionSpec((2,)))}
        self.mirrors = {
            "Guard": {"observations": {"eye": {"flip_axes": [2]}, 1: {"negate": [0, 2]}, "cell": {"swap": [[0, 2]]}}}
        }
        self.mirrors["Guard"]["observations"]["rays"] = {"block_size": 2, "swap": [[1, 2]]}
        self.rng = np.random.default_rng(0)

    def reset(self, train_mode=True):
        views = tuple(self.rng.integers(255, size=(1, *s.shape)).astype(s.dtype) for s in self.specs["Guard"].sensors)
        return Tick({"Guard": Rows([0], [DECIDES], views, [0.0])})

    def step(self, actions):
        return self.reset()


class Reflect(Wrapper):
    def __init__(self, reflection):
        super().__init__([reflection.spec.name])
        self.reflection = reflection

    def observations(self, sensors):
        return self.reflection.sensors(sensors)


@pytest.mark.parametrize(("source", "name"), [(Gallery, "Guard"), ("builtin:pond", "Fish"), ("builtin:pond", "Frog")])
def test_the_mirror_of_a_stack_is_the_stack_of_mirrored_frames(source, name):
    def reflection(env):
        return Reflection(Mirror(**env.mirrors[name]), env.specs[name])

    world = open_env(source)
    stacked, twin = wrap(open_env(source), [FrameStack(3)]), wrap(world, [Reflect(reflection(world)), FrameStack(3)])
    assert name not in twin.mirrors
    ticks = stacked.reset(), twin.reset()
    for _ in range(6):
        actions = {brain: np.ones((len(rows.ids), 1), int) for brain, rows in ticks[0].rows.items()}
        ticks = stacked.step(actions), twin.step(actions)
    np.testing.assert_equal(reflection(stacked).sensors(ticks[0].rows[name].sensors), ticks[1].rows[name].sensors)


def test_stacked_shapes():
    sensors = wrap(Gallery(), [FrameStack(3)]).specs["Guard"].sensors
    assert sensors == (
        Sensor("eye", (6, 2, 3), "camera"),
        Sensor("foes", (2, 2), "buffer"),
        Sensor("cell", (3, 3)),
        Sensor("rays", (3, 6)),
    )


class Blinkers(Wrapper):
    """Shows the first `keep` entries and the number of ticks seen, and offers one choice: the last."""

    def __init__(self, keep):
        self.keep, self.ticks = keep, 0

    def spec(self, spec):
        return replace(spec, sensors=(Sensor("few", (self.keep + 1,)),), actions=ActionSpec((1,)))

    def observations(self, sensors):
        self.ticks += 1
        return (np.column_stack([sensors[0][:, : self.keep], np.full(len(sensors[0]), self.ticks)]),)

    def actions(self, actions):
        actions += 1
        return actions


def test_a_users_wrapper_has_its_own_state_in_each_instance():
    [wrapper] = make_wrappers(yaml.safe_load(f"- {__name__}:Blinkers: {{keep: 2}}"))
    for _ in range(2):
        env, chosen = wrap(open_env("gym:CartPole-v1"), [wrapper]), np.zeros((1, 1), int)
        env.reset()
        [view] = env.step({"CartPole-v1": chosen}).rows["CartPole-v1"].sensors
        assert (view.dtype, view[0, 2], chosen[0, 0], wrapper.ticks) == (np.float32, 2, 0, 0)
        assert view[0, 1] > 0.1  # pushed to the right
    with pytest.raises(UserError, match="Blinkers gave 'CartPole-v1' observations of shape"):
        wrap(open_env("gym:CartPole-v1"), [Blinkers(7)]).reset()


def test_everything_else_is_forwarded(caplog):
    pond = open_env("builtin:pond")
    assert wrap(pond, []) is pond
    env = wrap(pond, [RewardClip(), ActionRepeat(2), TimeLimit(9)])
    env.set_parameters({"drift": 0.05})
    env.reset()
    assert (pond.drift, env.mirrors, env.specs, env.external) == (0.05, pond.mirrors, pond.specs, False)
    np.testing.assert_array_equal(env.render(), pond.render())

    with pytest.raises(UserError, match="Did you mean 'Fish'"):
        wrap(pond, [RewardClip(brains=["fish"])])
    env = wrap(Crowd(), [RewardClip(brains=["lat"])])
    assert (env.external, env.late_specs) == (True, True)
    play(env, 9)
    env.close()
    assert "Did you mean 'late'" in caplog.text


def test_entries_make_the_same_wrappers_again():
    wrappers = [RewardClip(-1, brains=("Fish",)), FrameStack(), RewardScale(np.float32(2)), Blinkers(2)]
    entries = [wrapper.entry() for wrapper in wrappers]
    assert entries == [
        {"reward_clip": {"min_r": -1, "brains": ["Fish"]}},
        {"frame_stack": {}},
        {"reward_scale": {"scale": 2}},
        {f"{__name__}:Blinkers": {"keep": 2}},
    ]
    assert [wrapper.entry() for wrapper in make_wrappers(entries)] == entries
    assert [type(wrapper) for wrapper in make_wrappers(["reward_clip", {"frame_stack": None}])] == [
        RewardClip,
        FrameStack,
    ]
    with pytest.raises(UserError, match="cannot be saved"):
        Blinkers(print).entry()


def test_unity_notes():
    assert RewardClip().unity_note("Fish") is TimeLimit(5).unity_note("Fish") is None
    assert FrameStack(brains=["Frog"]).unity_note("Fish") is None
    assert "stacks the last 4 observations of 'Fish'" in FrameStack().unity_note("Fish")
    assert "holds for 3 decisions" in ActionRepeat(3).unity_note("Fish")
    assert "observations and actions" in Blinkers(1).unity_note("Fish")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reward_clip: {}", "must be a list"),
        ("[reward_clip, rewardclip]", r"env_wrappers\[1\].*Did you mean 'reward_clip'"),
        ("- reward_clip:\n  min_r: -1", "one wrapper with its settings under it"),
        ("- reward_clip: {min: -1}", r"^env_wrappers\[0\].reward_clip: unknown setting 'min'. Did you mean 'min_r'"),
        ("- reward_clip: {min_r: 1}", r"env_wrappers\[0\].reward_clip: min_r \(1\) must not be above"),
        ("- reward_scale", "reward_scale: missing.*'scale'"),
        ("- reward_scale: {scale: .nan}", "must be a number"),
        ("- frame_stack: 4", "NAME: VALUE"),
        ("- frame_stack: {frames: 2.5}", "whole number"),
        ("- frame_stack: {brains: 3}", "list of brain names"),
        ("- nowhere:Thing", r"env_wrappers\[0\]: cannot import"),
        ("- json:JSONDecoder", "subclass of this trainer's"),
    ],
)
def test_mistakes_name_the_config_key(text, message):
    with pytest.raises(UserError, match=message):
        make_wrappers(yaml.safe_load(text))


@pytest.mark.parametrize("settings", [{"keep": ["body"]}, {"keep": 1}, {"drop": "eyes"}])
def test_selected_sensors_keep_their_values_and_their_mirror(settings):
    plain, env = open_env("builtin:sides"), wrap(open_env("builtin:sides"), [SelectSensors(**settings)])
    assert env.specs["Forager"].sensors == (Sensor("body", (1,)),)
    assert env.mirrors["Forager"] == {**plain.mirrors["Forager"], "observations": {"body": {"negate": [0]}}}
    env.reset()
    np.testing.assert_array_equal(env.step({"Forager": np.ones((16, 1), int)}).rows["Forager"].sensors, [[[-1]] * 16])


class Still(Env):
    """Shows a number and one image."""

    def __init__(self, picture, white=255):
        self.sensors = np.float32([[7]]), np.uint8([picture])
        sensors = Sensor("number", (1,)), Sensor("view", np.shape(picture), "camera", white)
        self.specs = {"Eye": BrainSpec("Eye", sensors, ActionSpec((2,)))}

    def reset(self, train_mode=True):
        return Tick({"Eye": Rows([0], [DECIDES], self.sensors, [0.0])})

    step = reset


@pytest.mark.parametrize(
    ("wrapper", "picture", "white", "expected"),
    [
        (Resize(1, 2), [[[0, 10, 100, 100], [20, 30, 200, 200]]], 255, [[[15, 150]]]),
        (Resize(1, 1), [[[9, 9, 9], [9, 2, 9], [9, 9, 9]]], 1, [[[2]]]),
        (Grey(), [[[255, 0, 0, 255]], [[0, 255, 0, 255]], [[0, 0, 255, 255]]], 255, [[[76, 150, 29, 255]]]),
        (Grey("view"), [[[10]]] * 3 + [[[90]]] * 3, 255, [[[10]], [[90]]]),
    ],
)
def test_cameras_are_resized_and_made_grey(wrapper, picture, white, expected):
    env = wrap(Still(picture, white), make_wrappers([wrapper.entry()]))
    assert env.specs["Eye"].sensors == (Sensor("number", (1,)), Sensor("view", np.shape(expected), "camera", white))
    assert [array[0].tolist() for array in env.reset().rows["Eye"].sensors] == [[7], expected]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("select_sensors", "either keep or drop"),
        ({"select_sensors": {"keep": ["veiw"]}}, "Did you mean 'view'"),
        ({"select_sensors": {"drop": [0, 1]}}, "no sensor"),
        ({"resize": {"sensors": ["number"]}}, "resize does not suit 'Eye'"),
        ({"resize": {"height": 0}}, "height must be a whole number"),
        ("grey", "grey needs colours"),
    ],
)
def test_a_sensor_wrapper_that_does_not_fit_is_explained(entry, message):
    with pytest.raises(UserError, match=message):
        wrap(Still([[[0]]]), make_wrappers([entry]))


def test_gymnasiums_wrappers_are_named_in_a_config():
    entries = [
        {"TimeLimit": {"max_episode_steps": 2}},
        {"gymnasium.wrappers:ReshapeObservation": {"shape": [2, 2]}},
        {"frame_stack": {"frames": 3}},
    ]
    wrappers = make_wrappers(entries)
    assert [wrapper.entry() for wrapper in wrappers] == entries
    env, plain = wrap(open_env("gym:CartPole-v1"), wrappers), open_env("gym:CartPole-v1")
    first = env.reset().rows["CartPole-v1"].sensors[0]
    np.testing.assert_array_equal(first, [[plain.reset().rows["CartPole-v1"].sensors[0].reshape(2, 2)] * 3])
    assert [env.step({"CartPole-v1": np.array([[0]])}).over for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("source", "entries", "message"),
    [
        ("builtin:sides", ["FlattenObservation"], "needs a Gymnasium environment"),
        ("gym:CartPole-v1", ["frame_stack", "FlattenObservation"], "must come before"),
        ("gym:CartPole-v1", [{"TimeLimit": {"max_episode_step": 2}}], "Did you mean 'max_episode_steps'"),
        ("gym:CartPole-v1", ["GrayscaleObservation"], "GrayscaleObservation cannot wrap CartPole-v1"),
        ("gym:CartPole-v1", ["RecordVideo"], "there is no wrapper"),
    ],
)
def test_a_gymnasium_wrapper_that_does_not_fit_is_explained(source, entries, message):
    with pytest.raises(UserError, match=message):
        wrap(open_env(source), make_wrappers(entries))
