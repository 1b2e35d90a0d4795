import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import yaml

from agents.replay.mirror import Reflection
from agents.settings import Mirror
from brains.envs import EnvOptions, FrameStack, open_env
from brains.envs.scenes import Duel, Pond
from brains.envs.scenes.reach import Reach
from brains.envs.wrappers.builtin import wrap
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor
from tests.support.mirror_games import Drift, Rays, Slide, Specks, wrong_mirrors
from tests.support.running import refused, run
from trainer.symmetry.check import MirrorTests, check_mirror, find_mirror
from trainer.symmetry.play import _shifts, play_at_random
from trainer.symmetry.statistics import Moments, _sequential_test
from trainer.symmetry.variables import SHIFTS, Permutation, Variables


@cache
def scene(name, steps=8000, *arguments):
    """By brain, the tests on its play and its declared mirror."""
    env = open_env(f"builtin:{name}", EnvOptions(env_args=arguments))
    plays = play_at_random(env, env.specs, steps, 0)
    return {brain: (MirrorTests(play), env.mirrors.get(brain)) for brain, play in plays.items()}


def played(game, steps):
    env = open_env(game)
    [play] = play_at_random(env, env.specs, steps, 0).values()
    return MirrorTests(play)


def changed(mirror, observations=(), **sections):
    return Mirror(**mirror | sections | {"observations": mirror["observations"] | dict(observations)})


def is_refuted(tests, mirror):
    """As `check` finds, but without its slow search for the cure where the first test is enough."""
    return tests.judge(tests.moves(mirror))[0].refutes or tests.check(mirror).verdict == "refuted"


def assert_found(tests, mirror):
    verdict = tests.find()
    assert verdict.ok, verdict
    assert not tests.moves(Mirror(**verdict.mirror)).differs(tests.moves(Mirror(**mirror))).any(), verdict
    return verdict


@pytest.mark.parametrize(
    "arguments", [("pond",), ("memory",), ("reach",), ("duel", 80_000), ("sides", 8000, "side=both")]
)
def test_a_scenes_mirror_is_confirmed_and_found(arguments):
    for tests, mirror in scene(*arguments).values():
        assert tests.check(Mirror(**mirror)).verdict == "confirmed"
        assert_found(tests, mirror)


@pytest.mark.parametrize("brain", ["Fish", "Frog"])
def test_each_mistake_in_the_ponds_mirror_is_refuted(brain):
    tests, mirror = scene("pond")[brain]
    wrong = wrong_mirrors(mirror, tests.variables.spec)
    assert len(wrong) > 5
    assert [name for name, mistake in wrong.items() if not is_refuted(tests, mistake)] == []


@pytest.mark.parametrize(
    ("mistake", "culprit", "advice"),
    [
        ({"observations": {"body": {}}}, "body[0]", "observations.body {negate: [0]}"),
        ({"observations": {"body": {"negate": [0, 1]}}}, "body[1]", "observations.body {negate: [0]}"),
        ({"observations": {"eyes": {"flip_axes": [0]}}}, "eyes", "observations.eyes {flip_axes: [0, 2]}"),
        ({"discrete_actions": {}}, "action branch 0", "discrete_actions.0 {swap: [[1, 2]]}"),
    ],
)
def test_a_mistake_is_named_with_its_cure(mistake, culprit, advice):
    tests, mirror = scene("pond")["Fish"]
    verdict = tests.check(changed(mirror, **mistake))
    assert (verdict.suspects, verdict.advice) == ((culprit,), f"make {advice}")
    assert culprit in str(verdict)


def test_rays_and_shuffled_entries_are_found_and_their_mistakes_refuted():
    tests = played(game := Rays(alternating=False, stacks=2, shuffle=3), 10_000)
    assert assert_found(tests, game.mirror).mirror["observations"]["rays"]["block_size"] == 4
    wrong = wrong_mirrors(game.mirror, tests.variables.spec)
    assert [name for name, mistake in wrong.items() if "rays" in name and not is_refuted(tests, mistake)] == []


def test_a_mistake_that_makes_the_start_look_lopsided_is_not_excused():
    tests = played(game := Rays(alternating=False, joined=True, shuffle=2), 10_000)
    mistake = wrong_mirrors(game.mirror, tests.variables.spec)["observations.0.swap [0, 24]"]
    evidence, coverage = tests.judge(tests.moves(mistake))
    assert coverage is not None and not evidence.refutes
    assert tests.check(mistake).suspects == ("observation[0]", "observation[24]")


def test_a_wide_noisy_eye_must_be_flipped():
    tests = played(Specks(), 8000)
    assert is_refuted(tests, Mirror(discrete_actions={0: {"swap": [[1, 2]]}}))
    verdict = tests.check(changed(Specks.mirror, {0: {"flip_axes": [0, 1, 2]}}))  # its outer channels are alike
    assert verdict.verdict == "not contradicted"
    assert verdict.parts["observations.0.flip_axes: [0]"]
    assert verdict.parts["discrete_actions.0.swap: [[1, 2]]"]
    assert not verdict.parts["observations.0.flip_axes: [1]"]


def test_an_episode_without_end_raises_no_false_alarm():
    assert played(Drift(), 4000).check(Mirror(**Drift.mirror)).verdict == "confirmed"


def test_food_on_one_side_leaves_the_mirror_untested():
    tests, mirror = scene("sides")["Forager"]
    verdict = tests.check(Mirror(**mirror))
    assert (verdict.verdict, verdict.coverage) == ("not contradicted", 0)
    assert "Check by hand eyes[0], eyes[1]" in str(verdict)
    assert "action branch 0" in tests.check(changed(mirror, discrete_actions={})).suspects


@pytest.mark.parametrize(
    ("world", "negated_actions", "suspect"),
    [
        ({"start": -0.45}, [0], None),
        ({"start": -0.3, "wind": 0.05}, [0], "observation[0]"),
        ({}, [], "continuous action 0"),
        ({"wind": 0.05}, [0], "observation[0]"),
        ({"goal": 0.3}, [0], "reward"),
        ({"camera": True, "start": -0.3}, [0], None),
        ({"camera": True}, [], "continuous action 0"),
    ],
)
def test_a_lopsided_start_is_told_from_lopsided_rules(world, negated_actions, suspect):
    tests = played(game := Slide(**world), 3000)
    verdict = tests.check(changed(game.mirror, continuous_actions={"negate": negated_actions}))
    assert verdict.ok if suspect is None else suspect in verdict.suspects
    if "wind" in world or "goal" in world:
        assert "no mirror found" in str(tests.find())


def test_stacked_frames_are_checked():
    env = wrap(Duel(), [FrameStack(2)])
    tests, mirror = MirrorTests(play_at_random(env, ["Player"], 4000, 0)["Player"]), env.mirrors["Player"]
    assert tests.check(Mirror(**mirror)).ok
    assert not tests.check(changed(mirror, {"court": {"negate": [0, 1, 2, 3, 4]}})).ok


def test_a_buffers_entities_share_their_parts():
    class Crowd(Reach):
        def observe(self, name):
            return (np.stack(super().observe(name)[0], axis=1),), None

    env = Crowd()
    env.specs = {"Hand": replace(env.specs["Hand"], sensors=(Sensor("points", (2, 2), "buffer"),))}
    [found] = find_mirror(env, ["Hand"], steps=3000)
    assert found.parts == {"observations.points.negate: [0, 2]": True, "continuous_actions.negate: [0]": True}


def test_what_cannot_be_checked_is_not_passed():
    [short] = check_mirror(Pond(), {"Fish": Mirror(**Pond().mirrors["Fish"])}, steps=300)
    assert not short.ok
    assert "too little data" in str(short)
    assert "changes nothing that arose" in str(
        scene("sides")["Forager"][0].check(Mirror(observations={0: {"negate": [1]}}))
    )
    with pytest.raises(UserError, match="changes nothing"):
        check_mirror(Duel(), {"Player": Mirror()})
    with pytest.raises(UserError, match="Did you mean 'Fish'"):
        check_mirror(Pond(), {"fish": Mirror()})
    late = Pond()
    late.late_specs = True
    [absent] = check_mirror(late, {"Heron": Mirror()}, steps=100)
    assert not absent.ok
    assert "never appeared" in str(absent)


@pytest.mark.parametrize("repeats", [1, 4])
def test_sigmas_are_standard_for_heavy_tails_and_agents_that_share_an_arena(repeats):
    rng, axes = np.random.default_rng(0), [np.arange(1), np.arange(1), np.arange(1, 201)]
    negate = Permutation(np.arange(201), np.r_[1, -np.ones(200)].astype(np.float32))
    plays = rng.standard_cauchy((200, 96 // repeats, 1, 1, 200)).repeat(repeats, axis=1)
    sigmas = [_sequential_test(Moments(axes, batches), negate).sigmas for batches in plays]
    assert abs(np.mean(sigmas)) < 0.25
    assert 0.8 < np.std(sigmas) < 1.2
    assert _sequential_test(Moments(axes, rng.normal(np.arange(200) == 7, 1, (96, 1, 1, 200))), negate).refutes


def test_shifts_equal_a_naive_sum():
    rng = np.random.default_rng(0)
    actions, (lines, after) = rng.normal(size=(5, 2)), rng.normal(size=(2, 5, 3, 44))
    lag = (np.arange(44) - np.arange(44)[:, None]) / 2  # [from, to], in bands of two positions
    bands = np.maximum(1 - abs(lag[..., None] - np.arange(-22, 23)), 0)
    naive = np.einsum(
        "na,nip,njq,pqs->aijs", actions, lines - lines.mean(0), after - lines.mean(0), bands, optimize=True
    )
    assert _shifts(actions, lines, after) == pytest.approx(naive.reshape(2, 9 * SHIFTS), abs=1e-3)


@pytest.mark.parametrize(
    ("sensor", "rule"),
    [
        (Sensor("eye", (50, 3, 2)), {"flip_axes": [0, 2]}),
        (Sensor("eye", (3, 41, 60), "camera"), {"flip_axes": [2]}),
        (Sensor("eye", (3, 41, 60), "camera"), {"flip_axes": [1], "block_size": 41 * 60, "swap": [[0, 2]]}),
        (Sensor("eye", (2, 3), "buffer"), {"negate": [0, 3]}),
    ],
)
def test_mirroring_the_summary_equals_summarising_the_mirrored_frames(sensor, rule):
    spec, mirror = BrainSpec("Any", (sensor,), ActionSpec((1,))), Mirror(observations={0: rule})
    variables = Variables(spec)
    [view] = variables.views

    def summary(frames):
        lines = [view.lines(frames, axis) for axis in view.profiles]
        shifts = [_shifts(np.ones((3, 1)), each[:-1], each[1:])[0] for each in lines]
        return np.concatenate([np.zeros(4), view.pool(frames, view.patches)[0].ravel(), *shifts])

    frames = np.random.default_rng(0).integers(9, size=(4, *sensor.shape)).astype(sensor.dtype)
    assert variables.permutation(mirror)(summary(frames)) == pytest.approx(
        summary(*Reflection(mirror, spec).sensors([frames])), abs=0.02
    )


def test_the_found_config_passes_the_check_and_trains(tmp_path):
    found = run("inspect --env builtin:sides --find-mirror --mirror-steps 4000 --env-args side=both")
    assert "  supported    observations.body.negate: [0]" in found.stderr.splitlines()
    assert yaml.safe_load(found.stdout)["behaviors"]["Forager"]["mirror"]["discrete_actions"] == {0: {"swap": [[1, 2]]}}
    (config := tmp_path / "found.yaml").write_text(found.stdout)
    verdict = json.loads(run("inspect --json --mirror-steps 2000 --check-mirror", config).stdout)["mirrors"]["Forager"]
    assert (verdict["ok"], verdict["verdict"], verdict["steps"]) == (True, "confirmed", 2048)
    assert verdict.keys() >= {"brain", "suspects", "advice", "coverage", "unseen", "undecided"}
    assert "mirrored" in run("train --steps 50 --results-dir", tmp_path, config).stderr
    config.write_text(found.stdout.replace("[[1, 2]]", "[]"))
    assert "WRONG" in run("inspect --mirror-steps 2000 --check-mirror", config, code=1).stdout


def test_the_command_says_where_there_is_no_mirror():
    result = run("inspect --env gym:MountainCar-v0 --find-mirror --mirror-steps 3000", code=1)
    assert result.stdout == ""
    assert "no mirror found" in result.stderr
    assert "one at a time" in refused("inspect --find-mirror --check-mirror any.yaml")
    assert "--find-mirror" in refused("inspect --mirror-steps 2000")
