import gc
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from brains.envs import DECIDES, TERMINATED, TRUNCATED, EnvOptions, Sampler, open_env
from brains.envs.adapters import zoo
from brains.envs.adapters.space_interface import SpaceInterface
from brains.envs.opening import is_build, parse_keywords, scene_defaults
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor

TWO = spaces.Discrete(2)


class Probe(gymnasium.Env):
    """Shows one observation, and notes what it is sent."""

    def __init__(self, observation_space=TWO, action_space=TWO, observation=0, info=None, flags=(False, False)):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation, self.info, self.flags = observation, info or {}, flags
        self.seeds, self.winds, self.wind, self.closings = [], [], 0, 0

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.winds.append(self.wind)
        return self.observation, self.info

    def step(self, action):
        self.action = action
        return self.observation, np.array([2.0]), *self.flags, self.info

    def close(self):
        self.closings += 1


def first_rows(probe):
    env = open_env(probe)
    return env.specs[type(probe).__name__], env.reset().rows[type(probe).__name__]


def test_cartpole_is_played_as_gymnasium_plays_it():
    env, twin = open_env("gym:CartPole-v1", EnvOptions(seed=5)), gymnasium.make("CartPole-v1")
    assert not env.specs["CartPole-v1"].actions.masked
    for seed in (5, None):
        tick, observation, done = env.reset(), twin.reset(seed=seed)[0], False
        while not done:
            np.testing.assert_array_equal(tick.rows["CartPole-v1"].sensors[0], [observation])
            tick = env.step({"CartPole-v1": np.array([[1]])})
            observation, reward, done, _, _ = twin.step(1)
            assert (tick.over, tick.rows["CartPole-v1"].rewards) == (done, [reward])


@pytest.mark.parametrize(
    ("flags", "status"),
    [((False, False), DECIDES), ((True, False), TERMINATED), ((False, True), TRUNCATED), ((True, True), TERMINATED)],
)
def test_endings(flags, status):
    env = open_env(Probe(flags=flags))
    env.reset()
    tick = env.step({"Probe": np.array([[0]])})
    assert (tick.rows["Probe"].status, tick.rows["Probe"].rewards, tick.over) == ([status], [2.0], status != DECIDES)


def test_only_the_first_reset_is_seeded_and_only_the_first_close_counts():
    probe = Probe()
    env = open_env(lambda: probe, EnvOptions(seed=7))
    for _ in range(3):
        env.reset()
    env.close()
    env.close()
    assert (probe.seeds, probe.closings) == ([7, None, None], 1)


def test_parameters_reach_the_unwrapped_environment_before_the_first_episode():
    probe = Probe()
    env = open_env(gymnasium.wrappers.TimeLimit(probe, 5), EnvOptions(seed=7))
    for _ in range(4):
        env.set_parameters({"wind": Sampler("uniform", (1, 2))})
        env.reset()
    assert probe.seeds[1:] == [7, None, None, None]
    assert len(set(probe.winds[1:])) == 4
    assert all(1 <= wind <= 2 for wind in probe.winds[1:])
    with pytest.raises(UserError, match="Did you mean 'wind'"):
        env.set_parameters({"wnd": 1})


def test_nested_observations_become_sensors_that_are_copies():
    space = spaces.Dict(
        arm=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, ())]),
        dials=spaces.MultiDiscrete([2, 3], start=[1, 0]),
        place=spaces.Box(0, 9, (2,)),
    )
    place = np.array([1, 2], np.float32)
    spec, rows = first_rows(Probe(space, observation={"arm": (-1, 4.0), "dials": [2, 2], "place": place}))
    place[:] = 0
    assert spec.sensors == (
        Sensor("arm.0", (3,), "one_hot"),
        Sensor("arm.1", (1,)),
        Sensor("dials", (5,)),
        Sensor("place", (2,)),
    )
    assert [array.tolist() for array in rows.sensors] == [[[1, 0, 0]], [[4]], [[0, 1, 0, 0, 1]], [[1, 2]]]


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "lit", "camera", "pixel"),
    [
        ((10, 10, 4), bool, 1, (1, 2, 3), (4, 10, 10), (3, 1, 2)),
        ((10, 10, 10), bool, 1, (1, 2, 3), (10, 10, 10), (3, 1, 2)),
        ((6, 6, 12), np.uint8, 1, (1, 2, 3), (12, 6, 6), (3, 1, 2)),
        ((21, 16, 3), np.uint8, 255, (5, 4, 2), (3, 21, 16), (2, 5, 4)),
        ((3, 21, 16), np.uint8, 255, (2, 5, 4), (3, 21, 16), (2, 5, 4)),
        ((9, 12, 1), np.float32, 1, (5, 4, 0), (1, 9, 12), (0, 5, 4)),
        ((9, 12), np.uint8, 255, (5, 4), (1, 9, 12), (0, 5, 4)),
        ((4, 9, 12, 3), np.uint8, 255, (1, 5, 4, 2), (12, 9, 12), (5, 5, 4)),
    ],
)
def test_images_become_cameras(shape, dtype, high, lit, camera, pixel):
    image = np.zeros(shape, dtype)
    image[lit] = high
    spec, rows = first_rows(Probe(spaces.Box(0, high, shape, dtype), observation=image))
    assert spec.sensors == (Sensor("observation", camera, "camera"),)
    assert rows.sensors[0].dtype == np.uint8
    assert rows.sensors[0][0][pixel] == rows.sensors[0].sum() == 255


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (6, 3, 2)), spaces.Box(-1, 1, (9, 9, 3)), spaces.Box(0, 1, (9, 9))])
def test_other_boxes_stay_vectors(space):
    assert first_rows(Probe(space, observation=space.low))[0].sensors == (Sensor("observation", space.shape),)


def network_input(space, observation):
    spec, rows = first_rows(Probe(space, observation=observation))
    [sensor] = spec.sensors
    return sensor.kind, rows.sensors[0][0] / (sensor.white if sensor.kind == "camera" else 1)


@pytest.mark.parametrize(
    ("shape", "high", "largest", "kind", "divisor"),
    [
        ((7, 7, 1), 3, 3, "camera", 1),
        ((7, 7, 3), 255, 10, "camera", 1),  # as MiniGrid declares its codes
        ((6, 7, 2), 1, 1, "camera", 1),
        ((7, 7, 3), 255, 255, "camera", 255),
        ((40, 40, 3), 255, 10, "camera", 255),  # a dark photograph
        ((9, 9, 1), 100, 100, "camera", 100),
        ((9, 12), 255, 255, "camera", 255),
        ((3, 3, 2), 1, 1, "vector", 1),
        ((7, 7), 3, 3, "vector", 1),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.float32, np.float64])
def test_what_a_network_sees_does_not_depend_on_the_dtype(shape, high, largest, kind, divisor, dtype, caplog):
    numbers = np.random.default_rng(0).integers(largest + 1, size=shape)
    seen = network_input(spaces.Box(0, high, shape, dtype), numbers.astype(dtype))
    expected = np.atleast_3d(numbers).transpose(2, 0, 1) if kind == "camera" else numbers
    assert (seen[0], caplog.text) == (kind, "")
    np.testing.assert_allclose(seen[1], expected / divisor)


def test_a_stored_sensor_keeps_its_scale_and_fits_one_of_another():
    spec = BrainSpec("Board", (Sensor("cells", (1, 7, 7), "camera", white=1),), ActionSpec((2,)))
    stored = spec.to_dict()
    assert BrainSpec.from_dict(stored) == spec
    stored["sensors"][0]["white"] = 255
    assert BrainSpec.from_dict(stored) != spec
    assert BrainSpec.from_dict(stored).fits(spec)


def test_a_hybrid_action_row_is_decoded_into_its_space():
    space = spaces.Dict(
        a=spaces.Box(-2, 2, (2,)),
        b=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)]),
        c=spaces.Box(0, 0.1, (1,), np.float64),
        d=spaces.MultiDiscrete([2, 4], start=[0, 1]),
        e=spaces.Box(-1, 1, (1,), int),
    )
    probe = Probe(action_space=space)
    env = open_env(probe)
    assert env.specs["Probe"].actions == ActionSpec((3, 2, 2, 2, 4, 3), ((-2, 2), (-2, 2), (0, 0.1)))
    env.reset()
    env.step({"Probe": np.array([[2, 0, 1, 1, 3, 0, -1.5, 0.5, 0.1]], np.float32)})
    np.testing.assert_equal(probe.action, {"a": [-1.5, 0.5], "b": (7, [0, 1]), "c": [0.1], "d": [1, 4], "e": [-1]})
    assert probe.action in space


def test_unbounded_actions_get_a_range_and_a_note(caplog):
    space = spaces.Box(np.float32([-np.inf, 3, -np.inf, 0]), np.float32([np.inf, np.inf, 3, 9]))
    assert first_rows(Probe(action_space=space))[0].actions.ranges == ((-1, 1), (3, 5), (1, 3), (0, 9))
    assert "unbounded" in caplog.text


class MaskMethod(Probe):
    def action_masks(self):
        return [False, True]


@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        (Probe(info={"action_mask": np.int8([0, 1])}), [0, 1]),
        (Probe(spaces.Dict(x=TWO, action_mask=spaces.MultiBinary(2)), TWO, {"x": 0, "action_mask": [0, 1]}), [0, 1]),
        (MaskMethod(), [0, 1]),
        (Probe(TWO, spaces.MultiDiscrete([2, 3]), info={"action_mask": ([1, 0], [0, 0, 0])}), [1, 0, 1, 1, 1]),
    ],
)
def test_masks(probe, expected):
    spec, rows = first_rows(probe)
    assert (spec.actions.masked, len(spec.sensors), rows.masks.dtype) == (True, 1, bool)
    assert rows.masks.tolist() == [expected]


SORTED = spaces.Dict({"move": spaces.Discrete(3), "attack": TWO, "aim": spaces.Box(-1, 1, (1,))})  # by Gymnasium
BY_KEY = {"move": np.int8([1, 1, 0]), "attack": np.int8([0, 1])}


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (SORTED, BY_KEY, [0, 1, 1, 1, 0]),
        (SORTED, BY_KEY | {"aim": None}, [0, 1, 1, 1, 0]),
        (spaces.Dict(list(reversed(SORTED.spaces.items()))), dict(reversed(BY_KEY.items())), [1, 1, 0, 0, 1]),
        (spaces.Dict([("z", SORTED), ("a", TWO)]), {"a": [1, 0], "z": BY_KEY}, [0, 1, 1, 1, 0, 1, 0]),
        (spaces.Tuple([SORTED["aim"], SORTED, TWO]), (None, BY_KEY, [1, 0]), [0, 1, 1, 1, 0, 1, 0]),
        (spaces.Tuple([SORTED["aim"], SORTED, TWO]), (BY_KEY, [1, 0]), [0, 1, 1, 1, 0, 1, 0]),
        (SORTED, [0, 1, 1, 1, 0], [0, 1, 1, 1, 0]),
        (spaces.MultiDiscrete([3, 2]), BY_KEY, [1, 1, 0, 0, 1]),
    ],
)
def test_the_masks_of_a_dict_go_by_key_in_training_and_in_a_loaded_policy(space, mask, expected):
    env = open_env(Probe(TWO, space, info={"action_mask": mask}))
    assert env.reset().rows["Probe"].masks.tolist() == [expected]
    interface = SpaceInterface(env.specs["Probe"], env.describe_spaces("Probe"), by_dtype=False)
    assert interface.mask(mask, 0).tolist() == interface.mask(None, {"action_mask": mask}).tolist() == [expected]


def test_a_mask_with_a_key_that_the_actions_lack_is_refused():
    with pytest.raises(UserError, match=r"has the key 'moves'.*'aim', 'attack', 'move'"):
        open_env(Probe(TWO, SORTED, info={"action_mask": {"moves": [1, 1, 0], "attack": [0, 1]}}))


def test_a_mask_that_forbids_everything_is_named_once_unless_the_game_is_over(caplog):
    for flags, notes in (((True, False), 0), ((False, False), 1)):
        env = open_env(probe := Probe(info={"action_mask": [1, 0]}, flags=flags))
        env.reset()
        probe.info = {"action_mask": [0, 0]}
        for _ in range(2):
            env.step({"Probe": np.array([[0]])})
        assert caplog.text.count("'Probe' must act, but its mask forbids every choice of branch 0") == notes


@pytest.mark.parametrize(
    ("high", "dtype", "dark", "bright", "steps", "seen"),
    [
        (255, np.uint8, 0.1, 0.9, 1, "0.1 to 0.9"),  # divided by 255, and the space was not updated
        (255, np.float32, 0.1, 0.9, 1, "0.1 to 0.9"),
        (1, np.float32, 20.0, 200.0, 1, "20 to 200"),  # the division was forgotten
        (1, np.uint8, 0, 255, 1, "0 to 255"),
        (1, np.float32, -1.0, 1.0, 1, "-1 to 1"),
        (3, np.uint8, 0, 5, 1, "0 to 5"),
        (255, np.uint8, 0, 1, 1000, "0 to 1"),  # too large for a grid, and black throughout
        (255, np.uint8, 0, 40, 1000, None),
        (255, np.uint8, 0.5, 200.5, 1, None),
        (1, np.float32, 0.0, 1.0001, 1, None),
    ],
)
def test_values_that_disagree_with_their_space_are_reported_once(high, dtype, dark, bright, steps, seen, caplog):
    gc.collect()  # the cameras of earlier cases have spoken
    image = np.full((40, 40, 1), dark)
    image[:, :6] = bright
    copies = [open_env(Probe(spaces.Box(0, high, image.shape, dtype), observation=image)) for _ in range(2)]
    for env in copies * steps:
        env.step({"Probe": np.array([[0]])})
    expected = f"'observation' of 'Probe' is declared as 0 to {high} ({np.dtype(dtype)}), but shows {seen}."
    assert [expected in message for message in caplog.messages] == ([True] if seen else [])


def test_pixels_that_were_taken_for_codes_are_reported(caplog):
    env = open_env(probe := Probe(spaces.Box(0, 255, (8, 8, 1), np.uint8), observation=np.ones((8, 8, 1), np.uint8)))
    probe.observation = probe.observation * 200
    env.step({"Probe": np.array([[0]])})
    assert "shows 200 to 200. Its first frame looked like a grid" in caplog.text


@pytest.mark.parametrize(
    ("space", "sensor"),
    [
        (spaces.Box(0, 3, (7, 7, 1), np.uint8), Sensor("observation", (1, 7, 7), "camera")),
        (spaces.Box(0, 1, (3, 3, 2), bool), Sensor("observation", (2, 3, 3), "camera")),
        (spaces.Box(0, 1, (8, 8, 2)), Sensor("observation", (2, 8, 8), "camera")),
        (spaces.Box(0, 3, (7, 7, 1), np.int32), Sensor("observation", (7, 7, 1))),
        (spaces.Box(0, 1, (7, 7, 1)), Sensor("observation", (7, 7, 1))),
        (spaces.Box(0, 255, (9, 9)), Sensor("observation", (9, 9))),
        (spaces.MultiBinary([7, 7, 1]), Sensor("observation", (7, 7, 1))),
    ],
)
def test_the_rule_of_release_1_gives_its_sensors(space, sensor):
    env = open_env(Probe(space, observation=np.ones(space.shape, space.dtype)), EnvOptions(pictures_by_dtype=True))
    assert env.specs["Probe"].sensors == (sensor,)


def test_a_dm_env_opens_and_tells_a_time_limit_from_an_end():
    dm_env = pytest.importorskip("dm_env")
    from dm_env import specs

    class Walk(dm_env.Environment):
        pay = 0.0

        def observation_spec(self):
            return {"place": specs.Array((1,), np.float64), "map": specs.BoundedArray((5, 5, 1), np.int32, 0, 2)}

        def action_spec(self):
            return specs.DiscreteArray(3)

        def reset(self):
            return dm_env.restart({"place": [0.5], "map": np.ones((5, 5, 1), np.int32)})

        def step(self, action):
            return (dm_env.transition, dm_env.termination, dm_env.truncation)[action](self.pay, self.reset()[3])

    env = open_env(Walk)
    env.set_parameters({"pay": 2.0})
    sensors = Sensor("place", (1,)), Sensor("map", (1, 5, 5), "camera", white=1)
    assert env.specs == {"Walk": BrainSpec("Walk", sensors, ActionSpec((3,)))}
    for action, status in enumerate([DECIDES, TERMINATED, TRUNCATED]):
        env.reset()
        rows = env.step({"Walk": np.array([[action]])}).rows["Walk"]
        assert (rows.status, rows.rewards, rows.sensors[0].tolist()) == ([status], [2.0], [[0.5]])


def test_keywords_reach_the_environment():
    assert parse_keywords(["a=1e-4", "b=true", "c=[1, 2]", "d=x=y"]) == {"a": 1e-4, "b": True, "c": [1, 2], "d": "x=y"}
    lake = open_env("gym:FrozenLake-v1", EnvOptions(env_args=("map_name=8x8",)))
    assert lake.specs["FrozenLake-v1"].sensors == (Sensor("observation", (64,), "one_hot"),)
    assert open_env("python:brains.envs.scenes:CueRecall", EnvOptions(env_args=("delay=3",))).delay == 3
    assert list(scene_defaults("builtin:duel", ["opposed=true"])["behaviors"]) == ["West", "East"]
    assert scene_defaults("gym:CartPole-v1") == scene_defaults(Probe()) == {}


def test_minatar_opens_without_naming_its_module():
    pytest.importorskip("minatar")
    env = open_env("gym:MinAtar/Breakout-v1")
    assert env.specs["MinAtar/Breakout-v1"].sensors == (Sensor("observation", (4, 10, 10), "camera"),)


def test_minigrid_opens_without_naming_its_module_and_without_its_mission(caplog):
    pytest.importorskip("minigrid")
    [spec] = open_env("gym:MiniGrid-DoorKey-5x5-v0").specs.values()
    assert spec.sensors == (Sensor("direction", (4,), "one_hot"), Sensor("image", (3, 7, 7), "camera", white=1))
    assert "text in 'mission', which is left out" in caplog.text


@pytest.mark.parametrize(("env_id", "package"), [("ALE/Nothing-v5", "ale-py"), ("MiniGrid-Nothing-v0", "minigrid")])
def test_a_known_family_of_tasks_gives_its_install_line(env_id, package, monkeypatch):
    monkeypatch.setattr("brains.envs.adapters.gym.find_spec", lambda name: None)
    with pytest.raises(UserError, match=f"pip install {package}$"):
        open_env(f"gym:{env_id}")


@pytest.mark.parametrize("source", ["gym:gymnasium.envs:CartPole-v1", "pettingzoo:mpe2.simple_v3"])
def test_rendering_is_switched_on_when_asked_for(source):
    assert open_env(source).render() is None
    env = open_env(source, EnvOptions(render=True))
    env.reset()
    assert (env.render().dtype, env.render().shape[2]) == (np.uint8, 3)
    env.close()


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        ("biultin:pond", (), "Did you mean 'builtin:'"),
        ("builtin:pnod", (), "Did you mean 'pond'.*memory"),
        ("builtin:memory", ("dely=3",), "Did you mean 'delay'"),
        ("builtin:memory", ("delay=long",), "'delay' must be a number"),
        ("builtin:pond", ("arenas=1e9",), "from 1 to 4096"),
        ("builtin:sides", ("side=rigth",), "Did you mean 'right'"),
        ("builtin:pond", ("--fast",), "KEY=VALUE"),
        ("builtin:pond", ("arenas=[",), "not valid YAML"),
        ("gym:Cartpole-v1", (), "Did you mean 'CartPole-v1'"),
        ("gym:CartPole-v1", ("wind=1",), "--env-args.*wind"),
        ("gym:no_such_module:Thing-v0", (), "cannot import 'no_such_module'"),
        ("pettingzoo:json", (), "no parallel_env"),
        ("pettingzoo:mpe2.simple_v3", ("wind=1",), "--env-args.*wind"),
        ("python:math:pi", (), "not a function"),
        ("python:pathlib:Path.cwd", (), "Path is no environment"),
        ("pettingzoo:classic/tictactoo-v3", (), "Did you mean 'classic/tictactoe-v3'"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), (), "vector environment"),
        (Probe(spaces.Text(3)), (), "observes Text"),
        (Probe(TWO, spaces.Text(3)), (), "acts in Text"),
        (Probe(observation=-1), (), "outside its space"),
        (Probe(info={"action_mask": [1, 1, 1]}), (), "has 3 entries"),
        (Probe(spaces.Box(0, 1, (8, 8, 1)), observation=np.full((8, 8, 1), np.nan)), (), "NaN"),
    ],
)
def test_mistakes_are_explained(source, keywords, message):
    with pytest.raises(UserError, match=message):
        open_env(source, EnvOptions(env_args=keywords))


def test_a_missing_extra_gives_the_install_line(monkeypatch):
    monkeypatch.setattr(zoo, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install pettingzoo"):
        open_env("pettingzoo:mpe2.simple_v3")


def test_what_is_a_build():
    assert all(map(is_build, [r"C:\Games\Soccer.exe", "d:/Soccer", "builds/a:b", "Soccer.app", Path("editor")]))
    assert not any(map(is_build, ["editor", "builtin:pond", "gym:a:B-v0", "gmy:CartPole-v1", Probe()]))


def test_a_built_in_scene_imports_no_other_kind():
    code = "import sys, brains.envs as e; e.open_env('builtin:pond'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "brains.envs.scenes" in modules
    assert not {"gymnasium", "pettingzoo", "grpc", "torch"} & set(modules)


class Relay(ParallelEnv):
    """On step 1 runner_0 dies and runner_2 joins. On step 2 the judge vanishes, and on step 3 time is up."""

    possible_agents = ("runner_0", "runner_1", "runner_2", "runner_9", "judge")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2 if agent == "runner_9" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["runner_1", "judge", "runner_0"], 0
        return dict.fromkeys(self.agents, (0,)), {"judge": {"action_mask": [1, 0, 1]}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = {1: ["runner_1", "judge", "runner_2"], 2: ["runner_1", "runner_2"], 3: []}[self.time]
        shown = [agent for agent in [*actions, *self.agents] if (agent, self.time) != ("judge", 2)]
        terminated, truncated = {"runner_0": True}, dict.fromkeys(shown, self.time == 3)
        return dict.fromkeys(shown, (self.time,)), {"runner_2": 7, **actions}, terminated, truncated, {}


def test_pettingzoo_agents_die_and_join():
    def summary(tick):
        return {
            n: (rows.ids, rows.status, rows.rewards, rows.sensors[0][:, 0].tolist()) for n, rows in tick.rows.items()
        }

    env = open_env(Relay())
    assert list(env.specs) == ["runner", "runner_9", "judge"]
    assert env.specs["judge"].actions.masked
    assert env.reset().rows["judge"].masks.tolist() == [[True, False, True]]
    assert summary(env.step({"runner": np.array([[1], [2]]), "judge": np.array([[0]])})) == {
        "runner": ([1, 0, 2], [DECIDES, TERMINATED, DECIDES], [1, 2, 0], [1, 1, 1]),
        "judge": ([4], [DECIDES], [0], [1]),
    }
    tick = env.step({"runner": np.array([[0], [1]]), "judge": np.array([[2]])})
    assert not tick.over
    assert summary(tick) == {"runner": ([1, 2], [DECIDES] * 2, [0, 1], [2, 2]), "judge": ([4], [TERMINATED], [2], [1])}
    tick = env.step({"runner": np.array([[0], [0]])})
    assert (tick.over, tick.rows["runner"].status) == (True, [TRUNCATED] * 2)


@pytest.mark.parametrize("continuous", [False, True])
def test_mpe_is_played_as_pettingzoo_plays_it(continuous):
    from mpe2 import simple_adversary_v3

    options = EnvOptions(seed=2, env_args=("max_cycles=5", f"continuous_actions={continuous}"))
    env, rng = open_env("pettingzoo:mpe2.simple_adversary_v3", options), np.random.default_rng(0)
    twin = simple_adversary_v3.parallel_env(max_cycles=5, continuous_actions=continuous)
    tick, _ = env.reset(), twin.reset(seed=2)
    while twin.agents:
        assert not tick.over
        actions = {name: env.specs[name].actions.random(rng, len(rows.ids)) for name, rows in tick.rows.items()}
        tick = env.step(actions)
        chosen = {f"{n}_{i}": row if continuous else row[0] for n in actions for i, row in enumerate(actions[n])}
        observations, rewards, *_ = twin.step(chosen)
        for name, rows in tick.rows.items():
            agents = [f"{name}_{index}" for index in range(len(rows.ids))]
            np.testing.assert_array_equal(rows.sensors[0], [observations[agent] for agent in agents])
            assert rows.rewards == [rewards[agent] for agent in agents]
    assert tick.over
    assert {name: len(rows.ids) for name, rows in tick.rows.items()} == {"adversary": 1, "agent": 2}


@pytest.mark.parametrize("source", ["pettingzoo:cabinet.game", "gym:cabinet.game:Game-v0", "python:cabinet.game:make"])
def test_a_module_that_fails_to_import_is_refused_with_its_own_cause(source, tmp_path, monkeypatch):
    (tmp_path / "cabinet").mkdir()
    (tmp_path / "cabinet" / "game.py").write_text("import a_missing_engine")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="No module named 'a_missing_engine'"):
        open_env(source)
