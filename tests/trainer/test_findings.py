import json
import logging
from dataclasses import replace

import numpy as np
import pytest

from agents import DQNAgent, R2D2Agent
from agents.base import RandomAgent
from brains import ActionSpec, Brain, BrainSpec, Sensor
from brains.envs import EnvOptions
from brains.envs.pool import EnvPool
from brains.envs.scenes import CueRecall, Duel, Pond, Reach, Sparse
from brains.envs.wrappers.builtin import wrap
from brains.loop.acting import Loop
from brains.loop.rules import Rules, default_step_agents_fn
from brains.loop.runner import EnvFactory
from brains.steps import Experience, States
from tests.support.mistakes import Endless, Hurried, Rover, Stuck, Unhandled, Unrewarded
from tests.support.running import run
from tests.support.scripted import Scripted, lockstep
from trainer import Trainer, commands
from trainer.actors.messages import Job, Orders
from trainer.actors.worker import Worker
from trainer.findings import check_game
from trainer.findings.actions import Contrast, Effects, contrasts
from trainer.findings.common import Steps, numbered
from trainer.findings.lookout import FIRST_LOOK, _may_remember
from trainer.findings.memory import _association
from trainer.findings.sample import Sample
from trainer.findings.watcher import Watcher
from trainer.report import write_report
from trainer.training.sources import Plan

RAYS = "StackingSensor_size2_RayPerceptionSensor"
STEPS = 2000


def checked(env, *wrappers, steps=4000):
    return check_game(Loop(EnvPool(lambda copy, launch: wrap(env, wrappers))), float("inf"), steps)


@pytest.mark.parametrize(
    "env",
    [Pond(), Duel(), Reach(), Sparse(), Rover(), Rover(shove=0.002), Rover(delay=6), Rover(length=200)],
    ids=["masks", "teams", "continuous", "walls", "rover", "faint", "delayed", "long"],
)
def test_a_sound_game_has_no_finding(env):
    assert checked(env).findings == []


@pytest.mark.parametrize(
    ("env", "wrappers", "kind", "words"),
    [
        (Duel(), [Stuck(0, 4, 0.5)], "constant_observation", "'court', entry 4 stayed at 0.5"),
        (Reach(), [Stuck(1)], "constant_observation", "'hand' gave the same values"),
        (Duel(), [Unhandled(0, 2)], "dead_action", "branch 0, choices 0 and 2 could not be told apart"),
        (Rover(shove=0), [], "dead_action", "Continuous action 2 showed no effect"),
        (Reach(), [Unrewarded()], "no_reward", "AddReward"),
        (Reach(arenas=2), [Endless()], "never_ends", "2,000 decisions"),
        (Hurried(Reach(), 4), [], "short_decision_period", "every 4 decisions"),
        (Rover(speed=0.005), [], "short_decision_period", "Next to nothing changes"),
        (CueRecall(), [], "needs_memory", "of the sensor 'lamps' earlier"),
    ],
)
def test_a_mistake_is_named_and_nothing_else(env, wrappers, kind, words):
    [finding] = checked(env, *wrappers).findings
    assert finding.kind == kind and words in finding.message


def test_too_little_play_is_no_finding_and_no_clean_bill():
    checkup = checked(Rover(length=10**6), Unrewarded())
    assert not checkup.findings and {"no_reward", "never_ends"} <= set(checkup.undecided["Rover"])
    assert "this play could not tell whether rewards come" in "\n".join(checkup.lines())


def test_the_check_counts_rewards_and_episodes_and_keeps_to_its_time():
    played = checked(Reach(), steps=1600).played["Hand"]
    assert played["rewards"]["share"] == 1 and played["steps"] == 1600
    assert played["episodes"].items() >= {"ended": 80, "at_time_limit": 80, "shortest": 20, "longest": 20}.items()
    with Trainer("builtin:reach") as trainer:
        assert trainer.check(seconds=0).played == {"Hand": {"steps": 0}}


def watched(sensors, values, ages=None, actions=None, rewards=None, done=None):
    """One agent's steps, judged. Each of `values` has a row for each step, and one more."""
    count, spec = len(values[0]) - 1, BrainSpec("A", tuple(sensors), ActionSpec((2,)))
    rng, ages = np.random.default_rng(0), np.arange(count) % 50 if ages is None else ages
    state, after = (States.of(spec, tuple(each[rows] for each in values)) for rows in (slice(-1), slice(1, None)))
    state = replace(state, slots=[0] * count, ages=ages.tolist())
    actions = rng.integers(2, size=(count, 1)) if actions is None else actions
    rewards, done = 1.0 * actions[:, 0] if rewards is None else rewards, ages == 49 if done is None else done
    watcher = Watcher(spec)
    experience = Experience(state, actions, rewards, after, done, np.zeros(count, bool))
    for rows in np.array_split(np.arange(count), 7):  # so that episodes span batches
        watcher.add(experience.take(rows))
        watcher.to_dict()
    return watcher.judge(patient=False)


def rays(outcomes):
    """Two frames of five rays and two tags, in which each ray meets tag 0, tag 1, nothing (2) or no tag (3)."""
    rng = np.random.default_rng(0)
    met = np.array([rng.choice(own, STEPS + 1) for own in outcomes]).T
    frames = np.dstack([np.eye(4)[met][..., :3], np.where(met == 2, 1, rng.random(met.shape))]).reshape(STEPS + 1, -1)
    return np.hstack([np.roll(frames, 1, axis=0) * (np.arange(STEPS + 1) % 50 > 0)[:, None], frames])


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        ([[0, 1, 2, 3]] * 5, None),
        ([[0, 1, 2]] + [[0, 2]] * 4, None),
        ([[0, 2]] * 5, None),
        ([[2]] * 5, "never hit anything in 2,000 steps, so"),
        ([[0, 1, 2]] * 3 + [[2]] * 2, "rays 3 and 4 of 5 (entries 12 to 19) never hit"),
        ([[0, 2, 3]] * 5, "never saw element 1 of their Detectable Tags"),
    ],
)
@pytest.mark.parametrize("name", [RAYS, "StackingSensor_size2_Eyes"])
def test_rays_are_read_as_unity_lays_them_out(name, outcomes, words):
    messages = watched([Sensor(name, (40,))], [rays(outcomes)])["constant_observation"]
    assert [words in message for message in messages] == [True] * bool(words)


def test_what_is_constant_by_design_is_let_be():
    rng = np.random.default_rng(0)
    moving = rng.random((STEPS + 1, 3))
    sensors = {
        Sensor("code", (6,)): np.eye(6)[rng.integers(3, size=STEPS + 1)],
        Sensor("goal", (2,), goal=True): np.eye(2)[[0] * (STEPS + 1)],
        Sensor("padded", (2, 3), "buffer"): np.stack([moving, 0 * moving], axis=1),
        Sensor("body", (10,)): np.hstack([np.eye(7)[[6] * (STEPS + 1)], moving]),
        Sensor("camera", (1, 2, 3), "camera"): np.stack([moving > 0.5, moving > 2], axis=1)[:, None] * 255,
        Sensor("far", (3,)): np.where(moving > 0.9, 3e38, np.where(moving > 0.8, np.nan, moving)),
        Sensor("empty", (0,)): moving[:, :0],
    }
    assert not any(watched(sensors, list(sensors.values())).values())


def test_a_blank_camera_and_an_empty_buffer_are_named():
    sensors = Sensor("eye", (3, 4, 4), "camera", blind=True), Sensor("things", (2, 3), "buffer")
    camera, buffer = watched(sensors, [np.zeros((STEPS + 1, *each.shape)) for each in sensors])["constant_observation"]
    assert "--no-graphics" in camera and "AppendObservation" in buffer


@pytest.mark.parametrize(
    ("shown", "rule", "needs_it"),
    [
        ([1], np.equal, True),
        ([1, 4], np.equal, False),  # the cue is there at the choice
        ([1], lambda cue, choice: cue, False),  # it foretells the reward, but no choice depends on it
        ([1], np.logical_and, False),  # the same choice is never worse
    ],
)
def test_a_memory_is_needed_only_where_a_cue_that_is_gone_decides_the_choice(shown, rule, needs_it):
    rng, ages = np.random.default_rng(0), np.arange(STEPS + 1) % 5
    cues, actions = np.repeat(rng.integers(2, size=STEPS), 5)[: STEPS + 1], rng.integers(2, size=(STEPS, 1))
    values = np.column_stack([rng.random(STEPS + 1), (2 * cues - 1) * np.isin(ages, shown), ages])
    done = ages[:-1] == 4
    rewards = 1.0 * done * rule(cues[:-1], actions[:, 0])
    verdicts = watched([Sensor("s", (3,))], [values], ages[:-1], actions, rewards, done)
    assert ["entry 1 of the sensor 's'" in each for each in verdicts["needs_memory"] or ()] == [True] * needs_it


@pytest.mark.parametrize("matters", [True, False])
def test_a_choice_that_only_counts_towards_the_final_reward_is_not_dead(matters):
    rng, ages = np.random.default_rng(0), np.arange(STEPS) % 5
    lamps, actions = rng.integers(2, size=(STEPS + 1, 1)), rng.integers(2, size=(STEPS, 1))
    hits = (lamps[:-1] == actions * matters).reshape(-1, 5)[:, :4].sum(axis=1)
    rewards = np.repeat(hits, 5) * (ages == 4.0)
    verdicts = watched([Sensor("lamp", (1,))], [lamps], ages, actions, rewards, ages == 4)
    assert bool(verdicts["dead_action"]) != matters


def test_a_dead_choice_is_named_though_the_brain_takes_it_in_situations_of_its_own():
    rng, spec = np.random.default_rng(0), BrainSpec("A", (Sensor("x", (1,)),), ActionSpec((3,)))
    before = rng.normal(size=(8000, 1))
    chosen = np.select([abs(before) > 1.3, abs(before) < 0.3], [0, 1], 2)
    actions = np.where(rng.random((8000, 1)) < 0.5, rng.integers(3, size=(8000, 1)), chosen)
    after = before + (actions == 2) + abs(before) + rng.normal(size=(8000, 1))  # choices 0 and 1 are alike
    zeros = np.zeros(8000, int)

    def dead(known):
        steps = Steps(np.arange(8000), zeros, zeros + 1.0, zeros > 0, actions, known)
        sample = Sample(spec.actions, [(steps, np.ones((8000, 3), bool), before, after)])
        return Effects(sample).sort(contrasts(spec.actions))[0]

    assert dead(chosen) == [Contrast(0, (0, 1))] and not dead(chosen * np.nan)


def test_inspect_plays_few_ticks_of_a_crowded_game(monkeypatch):
    game = Scripted(lockstep(A=[5] * 100), late=True)
    monkeypatch.setattr(EnvFactory, "open", lambda *_: game)
    assert list(commands.inspect({}).specs) == ["A"]
    assert 1000 < len(game.played) <= commands.INSPECTED_STEPS


def test_choices_that_were_seldom_tried_are_not_judged():
    spec, rng = BrainSpec("A", (Sensor("s", (1,)),), ActionSpec((500,))), np.random.default_rng(0)
    states, watcher = States.of(spec, rng.random((STEPS, 1))), Watcher(spec)
    watcher.add(Experience(states, spec.actions.random(rng, STEPS), np.ones(STEPS), states, False, False))
    assert watcher.judge(patient=False)["dead_action"] is None


def test_the_association_is_the_signed_root_of_g():
    option, is_good = np.repeat([[1.0, 1, 0, 0], [1, 0, 1, 0]], [30, 10, 5, 15], axis=1)
    counts, expected = np.array([30, 10, 5, 15]), np.array([40 * 35, 40 * 25, 20 * 35, 20 * 25]) / 60
    root = np.sqrt(2 * counts @ np.log(counts / expected))
    scores = _association(np.ones((60, 1)), np.column_stack([option, 1 - option]), is_good > 0)
    assert scores[0] == pytest.approx([root, -root])


def test_numbers_are_listed_as_runs():
    assert numbered("entry", "entries", [9, 0, 1, 4, 5, 6]) == "entries 0, 1, 4 to 6 and 9"


def test_only_a_brain_without_a_memory_is_told_to_get_one():
    spec = CueRecall().specs["Recaller"]
    assert [_may_remember(Brain("Recaller", [kind(spec)])) for kind in (DQNAgent, R2D2Agent)] == [False, True]


def test_inspect_prints_the_findings_as_text_and_json():
    found = json.loads(run("inspect --env builtin:memory --check --json").stdout)
    [finding] = found["findings"]
    assert (finding["behaviour"], finding["kind"]) == ("Recaller", "needs_memory") and "Recaller" in found["brains"]
    text = run("inspect --env builtin:memory --check").stdout
    assert finding["message"] in text and "entry 2: 0 to 1" in text and "they took 10 to 10 decisions" in text


class Late(Stuck):
    """The entry starts to change late in the run."""

    steps = 0

    def observations(self, sensors):
        self.steps += len(sensors[0])
        return sensors if self.steps > 22_000 else super().observations(sensors)


def test_training_says_a_finding_once_and_the_report_has_those_that_stand(tmp_path, caplog):
    config = {
        "default_settings": {"trainer_type": "random"},
        "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "run"},
    }
    env = wrap(Duel(arenas=32), [Unhandled(0, 2), Late(0, 4, 0.5)])
    with caplog.at_level(logging.WARNING, "trainer.findings"), Trainer(env, config=config) as trainer:
        trainer.train(trainer.brain_set, steps=26_000)
    assert caplog.text.count("choices 0 and 2") == caplog.text.count("entry 4 stayed at 0.5") == 1
    page = write_report([tmp_path / "run"], tmp_path / "report.html").read_text(encoding="utf-8")
    assert "choices 0 and 2" in page and "entry 4" not in page


@pytest.mark.parametrize(("instance", "kinds"), [(0, ["needs_memory"]), (1, [])])
def test_the_first_remote_actor_looks_for_the_learner(instance, kinds):
    plan = Plan(Rules(), default_step_agents_fn, None, 1)
    worker = Worker(Job(EnvFactory("builtin:memory", EnvOptions(copy=instance)), plan, False, False))
    worker.open()
    brains, found = {"Recaller": Brain("Recaller", [RandomAgent(CueRecall().specs["Recaller"], seed=0)])}, {}
    steps = 0
    while steps < FIRST_LOOK:
        report = worker.play(Orders({} if steps else brains, {"Recaller": True}, {}, 0))
        steps += sum(each.step.counts.get("Recaller", 0) for each in report.deliveries)
        found |= report.findings.get("Recaller", {})
    assert [kind for kind, messages in found.items() if messages] == kinds
