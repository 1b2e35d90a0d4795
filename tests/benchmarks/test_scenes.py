import sys
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("numba")

from agents import Mirror
from benchmarks.headline import Entry, held_to, lead, middle
from benchmarks.scenes import SCENES, make, push_block
from benchmarks.scenes.check import PlusOnly, unity_policy
from benchmarks.scenes.env import SceneEnv
from benchmarks.scenes.player import write_build
from benchmarks.scenes.scene import Scene, Sense
from benchmarks.scenes.scoring import play, random_play, returns
from brains.envs.base import DECIDES, EnvOptions
from brains.envs.opening import open_env


@pytest.mark.skipif(sys.platform == "win32", reason="the build is a shell script")
@pytest.mark.parametrize(("scene", "ticks"), [("3DBall", 40), ("GridWorld", 15), ("Soccer", 2)])
def test_a_scene_in_process_is_what_the_adapter_shows(tmp_path, scene, ticks):
    local, rng, statuses = make(scene, 3), np.random.default_rng(0), set()
    ((name, spec),) = local.specs.items()
    with closing(open_env(write_build(tmp_path, scene), EnvOptions(seed=3))) as remote:
        assert remote.specs[name].to_dict() == spec.to_dict()
        local.reset()  # as the adapter did on opening
        ours, theirs = local.reset().rows[name], remote.reset().rows[name]
        for _ in range(ticks):
            for field in ("ids", "status", "sensors", "rewards", "masks", "teams", "groups", "group_rewards"):
                np.testing.assert_equal(getattr(ours, field), getattr(theirs, field), field)
            assert [values.dtype for values in ours.sensors] == [values.dtype for values in theirs.sensors]
            statuses |= set(ours.status)
            actions = {name: spec.actions.random(rng, ours.status.count(DECIDES))}
            ours, theirs = local.step(actions).rows[name], remote.step(actions).rows[name]
    assert len(statuses) > 1 or scene == "Soccer"


def reflect(scene):
    """Turn the state of fresh arenas into its mirror image."""
    if hasattr(scene, "tilts"):
        scene.tilts[:, 1:3] *= -1
        scene.balls[:, 0, 0] *= -1
    elif hasattr(scene, "poses"):
        scene.poses[:, ::2] *= -1
        scene.boxes[..., 0] *= -1
    else:
        scene.fields[..., 1] *= -1
        scene.headings[:] = np.pi - scene.headings


def apply(rule, values):
    """A rule of swaps and signs, on the last axis."""
    blocks = values.reshape(len(values), -1, rule.get("block_size", 1)).copy()
    for pair in rule.get("swap", []):
        blocks[:, pair] = blocks[:, pair[::-1]]
    values = blocks.reshape(values.shape)
    values[:, rule.get("negate", [])] *= -1
    return values


@pytest.mark.parametrize("scene", [name for name, scene in SCENES.items() if scene.mirror])
def test_a_mirrored_arena_answers_mirrored_actions_with_mirrored_observations(scene, monkeypatch):
    monkeypatch.setattr(push_block, "GRAZES", 1)  # each ray's draw would break the likeness
    plain, mirrored, rng = make(scene, 0, arenas=3), make(scene, 0, arenas=3), np.random.default_rng(0)
    ((name, spec),), mirror = plain.specs.items(), SCENES[scene].mirror
    Mirror(**mirror)
    reflect(mirrored.scene)
    for _ in range(8):
        actions = spec.actions.random(rng, plain.scene.agents)
        opposite = apply(mirror.get("continuous_actions", {}), actions)
        for branch, rule in mirror.get("discrete_actions", {}).items():
            opposite[:, branch] = apply(rule, np.eye(spec.actions.branches[branch])[actions[:, branch]]).argmax(axis=1)
        seen, reflected = plain.step({name: actions}).rows[name], mirrored.step({name: opposite}).rows[name]
        for index, values in enumerate(seen.sensors):
            expected = apply(mirror["observations"].get(index, {}), values)
            np.testing.assert_allclose(reflected.sensors[index], expected, atol=1e-4)
    assert not np.allclose(seen.sensors[0], reflected.sensors[0], atol=0.01)


class Uneven(Scene):
    """Each tick earns 1. An episode lasts 3 ticks in the first arena, and 20 in the second."""

    behaviour, arenas, period, max_ticks, sensors, branches = "Uneven", 2, 2, 20, (Sense("age", (1,)),), (2,)

    def build(self): ...

    def begin(self, arena): ...

    def tick(self, actions, rewards):
        rewards += 1
        return self.ages == (3, -1)

    def sense(self, arenas):
        return [self.ages[arenas, None]]


def test_each_agent_counts_with_its_first_episodes():
    """The first arena's second episode starts between two decisions, and its first tick's reward is left out."""
    found = returns(SceneEnv(Uneven()), [(random_play(), np.ones(2, bool))], episodes=2)
    assert found.tolist() == [[3, 2], [20, 20]]


@pytest.mark.parametrize(("scorer", "rewards"), [(1, [0.5, 0.5, -1, -1]), (-1, [-1, -1, 0.5, 0.5])])
def test_a_goal_at_half_time_gives_its_group_half_a_point(scorer, rewards):
    env = make("Soccer", 0, arenas=1)
    env.reset()
    env.scene.ages[0], env.scene.fields[0, -1] = 2499, (15 * scorer, 0, 20 * scorer, 0)
    rows = env.step({"SoccerTwos": np.zeros((4, 3))}).rows["SoccerTwos"]
    assert rows.rewards == rows.group_rewards == rewards
    assert (rows.teams, rows.groups) == ([0, 0, 1, 1], [1, 1, 2, 2]) and DECIDES not in rows.status


@pytest.mark.parametrize(
    ("scene", "arenas", "least"),
    [("PushBlock", 4, 4.5), ("Hallway", 6, 0.5), ("GridWorld", 20, 0.7), ("Sorter", 10, 0.9), ("Soccer", 10, 0.7)],
)
def test_unitys_own_model_plays_well(data_dir, scene, arenas, least):
    kind = PlusOnly if scene == "GridWorld" else SCENES[scene]
    assert play(SceneEnv(kind(0, arenas)), unity_policy(scene))["score"] >= least


def test_a_goal_signal_is_read_from_unitys_message_and_a_stored_spec_keeps_it():
    spec = make("GridWorld").specs["GridWorld"]
    assert [sensor.goal for sensor in spec.from_dict(spec.to_dict()).sensors] == [False, True]


def test_a_race_is_worked_out_from_its_stored_steps_and_a_timed_stretch():
    """The player takes 0.5 ms of each step at full speed, and 2 ms at 500 a second. Soccer has two teams."""
    timing = {"skipped": 1000, "first_step": 3.0, "start": 4.0, "wall": 0.001, "waits": 0.5}
    curve = [{"steps": steps, "score": score} for steps, score in [(250, 0.5), (5500, 0.9), (9000, 1.0)]]
    race = {"scene": "Soccer", "steps_to_mark": 5500, "curve": curve}
    np.testing.assert_allclose(Entry.worked_out(race, timing).curve, [(3.5, 0.5), (14, 0.9)])
    paced, capped = (Entry.worked_out(each, held_to(500, timing)) for each in (race, race | {"steps_to_mark": None}))
    assert (paced.seconds, str(capped)) == (pytest.approx(30.5), "Over 48*")
    assert lead([{"ours": paced, "mlagents-learn": capped}]) == "Over 1.6"
    assert lead([{"ours": capped, "mlagents-learn": paced}]) == "Unknown"


def test_a_race_that_missed_the_mark_counts_as_the_slowest():
    quick, slow, missed = Entry([(5, 1.0)], True), Entry([(90, 1.0)], True), Entry([(2, 0.0)], False)
    assert middle([slow, missed, quick]) is slow
    assert not middle([missed, quick, missed]).reached
