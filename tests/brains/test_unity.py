"""Unity's protocols, through the stand-in player."""

import io
import logging
from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, EnvOptions, Sampler
from brains.envs.unity import api4, open_unity
from brains.envs.unity.behaviour import Behaviour, read_spec
from brains.envs.unity.images import PngDecoder
from brains.envs.unity.library import messages
from brains.envs.unity.protocols import Api4Message
from brains.errors import UserError
from brains.specs import ActionSpec, Sensor
from tests.support.player import BEST, make_build, read_tally

Agent = messages("agent_info").AgentInfoProto
Parameters = messages("brain_parameters").BrainParametersProto


@pytest.fixture
def start(tmp_path):
    """Opens a scene, and returns the environment and a function that closes it and reads the player's tally."""
    with ExitStack() as stack:

        def start(scene, options=None, **knobs):
            build = make_build(tmp_path, scene, **knobs)
            env = open_unity(build, EnvOptions(**{"timeout_wait": 30, **(options or {})}))
            stack.callback(env.close)
            return env, lambda: env.close() or read_tally(build)[-1]

        yield start


def walk(goal):
    return np.where(goal[:, :1] != 0, goal[:, :1] < 0, 2 + (goal[:, 1:2] < 0)).astype(int)


def pick(entities, panel):
    side = (entities[:, :, 1] * entities[:, :, 2]).sum(axis=1) > 0
    return np.stack([side, panel[:, :3].argmax(axis=1), panel[:, 3]], axis=1)


EXPERTS = {
    "Walker": lambda goal, position: walk(goal),
    "Lifter": lambda empty, lamps: lamps.argmax(axis=1)[:, None],
    "Looker": lambda camera: camera[:, 0].sum(axis=1).argmax(axis=1)[:, None] // 8,
    "Slider": lambda target: target,
    "Picker": pick,
    "GoalieBrain": walk,
    "StrikerBrain": lambda lamps: lamps.argmax(axis=1)[:, None],
}


def expert(spec, rows):
    return EXPERTS[spec.name](*rows.sensors)


def random_policy():
    rng = np.random.default_rng(0)
    return lambda spec, rows: spec.actions.random(rng, len(rows.ids), rows.masks)


def play(env, policy, steps):
    """The ticks from the last reset on, and by behaviour the returns of the finished episodes."""
    ticks, returns, living = [env.reset() if env._tick.over else env._tick], defaultdict(list), {}
    while True:
        for name, rows in ticks[-1].rows.items():
            for body, status, reward in zip(rows.ids, rows.status, rows.rewards, strict=True):
                if (name, body) in living:
                    living[name, body] += reward
                    if status != DECIDES:
                        returns[name].append(living.pop((name, body)))
                elif status == DECIDES:
                    living[name, body] = 0.0
        if len(ticks) > steps or ticks[-1].over:
            return ticks, returns
        actions = {
            name: policy(env.specs[name], rows)[np.array(rows.status) == DECIDES]
            for name, rows in ticks[-1].rows.items()
            if DECIDES in rows.status
        }
        ticks.append(env.step(actions))


def assert_tallied(returns, launch):
    assert returns.keys() == launch.episodes[-1].keys()
    for name, values in returns.items():
        assert sorted(values) == pytest.approx(sorted(launch.returns(name)), abs=1e-4)
    assert launch.missing_actions == 0


@pytest.mark.parametrize(
    ("scene", "version"),
    [
        *[(scene, version) for scene in ("pair", "continuous") for version in ("1.5.0", "1.0.0")],
        ("hybrid", "1.5.0"),
        *[(scene, "API-4") for scene in ("api4", "continuous", "camera")],
    ],
)
def test_an_expert_earns_the_best_return_in_every_episode(start, scene, version):
    env, tally = start(scene, version=version)
    _, returns = play(env, expert, 60)
    assert returns.keys() == BEST[scene].keys()
    for name, best in BEST[scene].items():
        assert returns[name] == pytest.approx([best] * len(returns[name]), abs=1e-5)
    assert_tallied(returns, tally())


def test_random_play_meets_every_quirk_and_matches_the_tally(start):
    env, tally = start("pair")
    assert list(env.specs) == ["Walker"]
    ticks, returns = play(env, random_policy(), 150)
    assert env.specs["Lifter"].sensors == (Sensor("empty", (0,)), Sensor("lamps", (3,)))
    assert env.specs["Walker"].actions.masked
    walkers, lifters = ([tick.rows[name] for tick in ticks if name in tick.rows] for name in ("Walker", "Lifter"))
    assert all(rows.status == sorted(rows.status, key=lambda status: status == DECIDES) for rows in walkers + lifters)
    assert {status for rows in walkers for status in rows.status} == {DECIDES, TERMINATED, TRUNCATED}
    assert len({body for rows in walkers for body in rows.ids}) == 8
    assert len({body for rows in lifters for body in rows.ids}) > 40
    assert sum(rows.status.count(TERMINATED) for rows in lifters) > len(returns["Lifter"])  # some never decided
    launch = tally()
    assert_tallied(returns, launch)
    assert launch.masked_actions == 0
    assert np.mean(returns["Walker"]) < 0.3 and 0.2 < np.mean(returns["Lifter"]) < 0.5


def test_a_group_and_its_share_of_the_reward_are_kept_apart(start):
    ticks, _ = play(start("pair", late=0)[0], expert, 20)
    walkers, lifters = ([tick.rows[name] for tick in ticks if name in tick.rows] for name in ("Walker", "Lifter"))
    assert all(rows.group_rewards is None and not any(rows.groups) for rows in walkers)
    assert all(rows.group_rewards == rows.rewards for rows in lifters if any(rows.rewards))
    assert {group for rows in lifters[3:] for group in rows.groups} == {1, 2, 3, 4, 5, 6}


def test_a_reset_plays_an_empty_action_and_keeps_stacked_frames(start):
    env, _ = start("stack")
    ticks, _ = play(env, lambda spec, rows: rows.sensors[0][:, 3:].argmax(axis=1)[:, None], 5)
    assert not ticks[0].rows["Stacker"].sensors[0][:, :3].any()
    assert not ticks[4].rows["Stacker"].sensors[0][2:, :3].any()  # nor after an ending
    assert env.reset().rows["Stacker"].sensors[0][:, :3].sum(axis=1).tolist() == [1, 1]
    ticks, _ = play(env, random_policy(), 3)
    assert ticks[3].rows["Stacker"].status[:2] == [TERMINATED] * 2  # the first of its four actions was not ours


def test_a_reset_does_not_restart_a_match(start):
    env, _ = start("duel")
    play(env, random_policy(), 2)
    env.reset()
    assert play(env, random_policy(), 2)[0][2].rows["Duelist"].status[:8] == [TERMINATED] * 8


def test_the_tally_counts_masked_actions(start):
    env, tally = start("pair")
    play(env, lambda spec, rows: np.zeros((len(rows.ids), 1), int), 20)
    assert tally().masked_actions > 0


def test_branches_masks_and_buffers_are_described(start):
    env, tally = start("hybrid")
    assert env.specs["Picker"].sensors == (Sensor("entities", (4, 3), "buffer"), Sensor("panel", (4,)))
    assert env.specs["Picker"].actions == ActionSpec((2, 3), ((-1, 1),))
    ticks, _ = play(env, random_policy(), 20)
    assert ticks[0].rows["Picker"].masks.sum(axis=1).tolist() == [4] * 8
    assert tally().masked_actions == 0


def test_teams_share_a_behaviour_and_get_their_own_actions(start):
    env, tally = start("duel")

    def team_one_aims(spec, rows):
        return (rows.sensors[0].argmax(axis=1) + 1 - np.array(rows.teams))[:, None] % 3

    ticks, _ = play(env, team_one_aims, 10)
    assert list(env.specs) == ["Duelist"]
    rows = ticks[5].rows["Duelist"]
    assert rows.status == [TERMINATED] * 8 + [DECIDES] * 8
    assert rows.teams == ([0] * 4 + [1] * 4) * 2
    assert rows.ids[:8] == rows.ids[8:]
    assert rows.rewards[:8] == [-1] * 4 + [1] * 4
    assert tally().episodes[-1]["Duelist"] == {body: [2 * (body % 2) - 1] * 2 for body in range(8)}


def test_teams_that_differ_cannot_share_a_brain(start):
    with pytest.raises(UserError, match=r"team 1 has .*discrete 4 .*discrete 3.*different Behavior Names"):
        start("duel", uneven=True)


def test_the_memory_scene_rewards_a_cue_nine_decisions_back(start):
    env, tally = start("memory")
    history = defaultdict(list)

    def recall(spec, rows):
        for body, status, signs in zip(rows.ids, rows.status, rows.sensors[0], strict=True):
            if status == DECIDES:
                history[body].append(int(signs[1]))
        return np.array([history[body][-10:][:1] for body in rows.ids])

    ticks, returns = play(env, recall, 70)
    assert set(returns["Recaller"]) == {BEST["memory"]["Recaller"]}
    assert len({len(tick.rows["Recaller"].ids) for tick in ticks}) > 2
    assert_tallied(returns, tally())


def test_a_seed_gives_one_game(start):
    def goals(seed):
        ticks, _ = play(start("pair", {"seed": seed})[0], random_policy(), 10)
        return [tick.rows["Walker"].sensors[0].tolist() for tick in ticks]

    assert goals(2**40 + 1) == goals(2**40 + 1) != goals(2)


def test_missing_actions_are_refused_and_lose_nothing(start):
    env, tally = start("continuous")
    env.reset()
    for actions in ({}, {"Slider": np.zeros((7, 2))}):
        with pytest.raises(UserError, match=r"'Slider' needs actions of shape \(8, 2\)"):
            env.step(actions)
    assert len(env.step({"Slider": np.zeros((8, 2))}).rows["Slider"].ids) == 8
    assert tally().steps == 1


@pytest.mark.parametrize(
    ("package", "png", "channels"),
    [
        *[(package, True, channels) for package in ("2.3.0-exp.3", "4.0.1") for channels in (1, 3, 4)],
        *[(package, False, 3) for package in ("2.3.0-exp.3", "3.0.0-exp.1", "4.0.0", "4.0.1")],
    ],
)
def test_cameras_arrive_as_the_same_bytes_in_every_form(start, caplog, package, png, channels):
    env, _ = start("camera", package=package, png=png, channels=channels)
    assert env.specs["Looker"].sensors == (Sensor("CameraSensor", (channels, 20, 24), "camera"),)
    ticks, returns = play(env, expert, 8)
    assert returns["Looker"] == [1.0] * 8
    frames = ticks[-1].rows["Looker"].sensors[0]
    assert frames.dtype == np.uint8
    for frame in frames:
        top, left = np.argwhere(frame[0] == 255)[0]
        expected = np.tile(np.arange(10, 10 + channels)[:, None, None], (1, 20, 24))
        expected[:, top : top + 5, left : left + 8] = 255 - 20 * np.arange(channels)[:, None, None]
        assert np.array_equal(frame, expected)
    image = frames[4][[0, 1, 2] if channels == 3 else [-1] * 3].transpose(1, 2, 0)
    assert np.array_equal(env.render(), image)
    assert caplog.text.count("declared channels-first") == (package == "4.0.0" and not png)


def test_a_message_may_exceed_four_mebibytes(start):
    env, _ = start("camera", png=False, size=(600, 600), bodies=1)
    assert env.specs["Looker"].sensors[0].size * 4 > 4 * 2**20


@given(st.integers(1, 3), st.integers(1, 4), st.randoms())
def test_png_planes_follow_their_mapping(images, channels, random):
    channels = min(channels, 3 * images)
    mapping = [*range(channels), *(random.randrange(-1, channels) for _ in range(3 * images - channels))]
    random.shuffle(mapping)
    pixels = np.frombuffer(random.randbytes(images * 18), np.uint8).reshape(images, 2, 3, 3)
    file = io.BytesIO()
    for image in pixels:
        Image.fromarray(image).save(file, "PNG")
    frame = PngDecoder(channels, is_camera=True).decode(file.getvalue(), mapping)
    for channel, y, x in np.ndindex(channels, 2, 3):
        values = [int(pixels[i // 3, y, x, i % 3]) for i, target in enumerate(mapping) if target == channel]
        assert abs(frame[channel, y, x] - sum(values) / len(values)) <= 0.5


def agent_with(*sizes, names=None):
    names = names or [""] * len(sizes)
    pairs = zip(sizes, names, strict=True)
    return Agent(observations=[{"name": name, "shape": [n], "float_data": {"data": range(n)}} for n, name in pairs])


@given(st.lists(st.sampled_from(["", "eye", "ear", "obs_0", "obs_1", "obs_3"]), max_size=5))
def test_sensor_names_are_unique_and_not_empty(names):
    spec = read_spec("B", Parameters(), agent_with(*[1] * len(names), names=names))
    assert len({sensor.name for sensor in spec.sensors} - {""}) == len(names)
    if names.count("eye") == 1:
        assert spec.sensors[names.index("eye")].name == "eye"


@pytest.mark.parametrize("sizes", [(40, 0, 5000), (3,)])
def test_agents_of_one_behaviour_must_have_the_same_sensors(sizes):
    agent = agent_with(*sizes)
    behaviour = Behaviour(read_spec("B", Parameters(), agent))
    assert [array.tolist() for array in behaviour.rows([agent] * 2, [0, 0]).sensors] == [
        [list(range(size))] * 2 for size in sizes
    ]
    for other in (agent_with(*sizes, 1), agent_with(*sizes[:-1], sizes[-1] + 1)):
        with pytest.raises(UserError, match="Agents of behaviour 'B' differ"):
            behaviour.rows([agent, other], [0, 0])


@pytest.mark.parametrize("place", ["sensor", "reward"])
def test_nan_is_passed_on_for_the_acting_loop_to_report(start, place):
    env, _ = start("continuous", nan_after=2, nan_in=place)
    ticks, _ = play(env, random_policy(), 2)
    values = [tick.rows["Slider"].rewards if place == "reward" else tick.rows["Slider"].sensors[0] for tick in ticks]
    assert [np.isnan(value).any() for value in values] == [False, False, True]


def test_nan_in_a_camera_names_behaviour_agent_and_sensor(start):
    env, _ = start("camera", png=False, nan_after=2)
    with pytest.raises(UserError, match=r"Behaviour 'Looker', agent -7, sent NaN .* sensor 'CameraSensor'"):
        play(env, expert, 2)


def test_the_engine_trains_fast_and_shows_the_game_at_normal_speed(start):
    env, tally = start("continuous")
    env.reset()
    env.reset(train_mode=False)
    assert env.render() is None
    launch = tally()
    names = ["resolution", "quality_level", "time_scale", "target_frame_rate", "capture_frame_rate"]
    values = [[84, 84], 5, 20, -1, 60, [1280, 720], 5, 1, 60, 0]
    assert launch.engine == list(zip(names * 2, values, strict=True))
    assert "-nographics" not in launch.arguments
    assert launch.told_to_quit


def test_options_reach_the_player(start, tmp_path):
    engine = {"time_scale": 3.0, "width": 200, "quality_level": 0, "target_frame_rate": 30, "capture_frame_rate": 25}
    launching = {"seed": 11, "copy": 2, "num_areas": 3, "no_graphics": True, "log_dir": tmp_path / "logs"}
    env, tally = start("continuous", {**engine, **launching, "env_args": ("--level", "two words")})
    assert len(env.reset(train_mode=False).rows["Slider"].ids) == 24
    launch = tally()
    assert [value for _, value in launch.engine[5:]] == [[200, 720], 0, 3, 30, 25]
    assert (launch.seed, launch.num_areas) == (11, 3)
    assert launch.arguments[:2] + launch.arguments[-2:] == ["-nographics", "-batchmode", "--level", "two words"]
    assert "started" in (tmp_path / "logs" / "Player-2.log").read_text()


def test_parameters_and_samplers_reach_the_game(start):
    env, tally = start("pair", {"copy": 1})
    env.set_parameters(
        {
            "distance": 1.0,
            "a": Sampler("uniform", (1, 2), 10),
            "b": Sampler("gaussian", (3, 0.5), 20),
            "c": Sampler("multirangeuniform", (1, 2, 5, 6), 30),
        }
    )
    env.reset()
    play(env, expert, 10)
    with pytest.raises(UserError, match="ASCII"):
        env.set_parameters({"höhe": 1.0})
    launch = tally()
    assert np.unique(launch.ordinary["Walker"]) == pytest.approx([0.975])
    assert launch.parameters == [
        ("distance", 1),
        ("a", ["uniform", 11, [1, 2]]),
        ("b", ["gaussian", 21, [3, 0.5]]),
        ("c", ["multirangeuniform", 31, [1, 2, 5, 6]]),
    ]


def test_stats_arrive_once_and_a_strange_channel_is_noted_once(start, caplog, capsys):
    env, _ = start("pair", own_channel=True)
    ticks, returns = play(env, expert, 20)
    stats = [stat for tick in ticks for stat in tick.stats or []]
    assert stats.count(("Walker/Steps", 4, "mean")) == stats.count(("Walker/Goals", 1, "sum")) == len(returns["Walker"])
    assert {how for name, _, how in stats if name == "Walker/X"} == {"last"}
    assert caplog.text.count("own side channel") == 1
    assert capsys.readouterr().out == ""


def test_a_2018_build_ends_episodes_and_rounds_its_own_way(start):
    env, tally = start("api4")
    assert not env.late_specs
    assert {name: (spec.sensors[0].shape, spec.actions.branches) for name, spec in env.specs.items()} == {
        "GoalieBrain": ((4,), (4,)),
        "StrikerBrain": ((3,), (3,)),
    }
    assert not env.specs["GoalieBrain"].actions.masked
    ticks, returns = play(env, random_policy(), 500)
    assert len(ticks) == 101
    rows = ticks[4].rows["StrikerBrain"]
    assert (rows.status, rows.ids[2:], rows.rewards[2:]) == ([TERMINATED] * 2 + [DECIDES] * 2, rows.ids[:2], [0, 0])
    assert ticks[-1].rows["GoalieBrain"].status == [TERMINATED] * 2
    assert not any(TRUNCATED in rows.status for tick in ticks for rows in tick.rows.values())
    with pytest.raises(UserError, match="needs a reset"):
        env.step({})
    assert_tallied(returns, tally())


def test_a_2018_build_takes_a_mode_and_its_own_parameters(start, caplog):
    with caplog.at_level(logging.WARNING):
        env, tally = start("api4", {"width": 100})
    assert "no effect: width" in caplog.text
    with pytest.raises(UserError, match="Did you mean 'distance'"):
        env.set_parameters({"distanse": 2.0})
    env.set_parameters({"distance": Sampler("uniform", (1, 3))})
    env.reset()
    env.reset(train_mode=False)
    launch = tally()
    assert launch.engine == [("is_training", True), ("is_training", False)]
    first, second = (value for _, value in launch.parameters)
    assert first != second and 1 <= first <= 3 and 1 <= second <= 3
    assert launch.told_to_quit


def test_a_2018_brain_with_numbered_states_sees_them_one_hot():
    brain = {"observation_size": 3, "stack_count": 2, "action_size": 2}
    output = Api4Message(
        unity_output={
            "rl_initialization_output": {"brains": [brain]},
            "rl_output": {"brains": [{"value": {"value": [{"floats": [2, 0]}]}}]},
        }
    ).unity_output
    (brain,), (entry,) = output.rl_initialization_output.brains, output.rl_output.brains
    assert api4.read_spec(brain).sensors[0].shape == (6,)
    assert api4.read_sensors(brain, entry.value.value)[0].tolist() == [[0, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize("version", ["API-5", "API-13", "0.15.0", "2.0.0"])
def test_another_protocol_names_both_sides(start, version):
    with pytest.raises(UserError, match=rf"'{version}'.* 1\.5\.0 .* API-4"):
        start("continuous", version=version)


@pytest.mark.parametrize(
    ("demo", "name", "description"),
    [
        ("ExpertBasic", "BasicLearning", "sensors obs_0 (vector 20); actions discrete 3"),
        ("ExpertGridWorld", "GridWorld", "sensors obs_0 (camera 3x64x84 of floats); actions discrete 5"),
        ("ExpertHallway", "Hallway", "sensors obs_0 (vector 105), obs_1 (vector 3); actions discrete 5"),
        ("test", "3DBall", "sensors obs_0 (vector 8); actions continuous 2"),
        (
            "testdcvis",
            "VisualFoodCollectorLearning",
            "sensors obs_0 (camera 3x84x84), obs_1 (vector 0); actions discrete 3x3x3x2",
        ),
    ],
)
def test_recordings_that_unity_wrote(start, data_dir, demo, name, description):
    env, tally = start("demo", demo=data_dir / "demos" / f"{demo}.demo")
    assert str(env.specs[name]) == description
    ticks, returns = play(env, random_policy(), 150)
    assert returns[name]
    assert ticks[1].rows[name].sensors[0].std() > 0
    launch = tally()
    assert_tallied(returns, launch)
    assert launch.masked_actions == 0
