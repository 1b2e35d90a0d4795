"""Whole runs against the stand-in Unity player."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.player import make_build, read_tally
from tests.support.running import SMALL, board, curve, latest, refused, run
from trainer import Trainer

RARELY = "--set hyperparameters.steps_per_update=100"  # where what is learned does not matter


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("agent", ["dqn", "apex"])  # the second is evaluated greedily as it trains
def test_scored_episodes_are_ordinary_ones_of_the_tally_and_nothing_resets(agent, tmp_path):
    build, episodes = make_build(tmp_path, "continuous"), []
    config = {"default_settings": SMALL | {"trainer_type": agent}}
    with Trainer(build, config=config, progress=False) as trainer:
        brain_set = trainer.brain_set
        resets = len(read_tally(build)[0].episodes)
        trainer.train(
            brain_set, n_episodes=40, episode_reward_accumulation_fn=lambda s: episodes.extend(s["Slider"]) or 0.0
        )
        _, mean = trainer.evaluate(brain_set, 3)
        evaluated = trainer.evaluation.scores["Slider"]
    (launch,) = read_tally(build)
    tally = np.array(launch.ordinary["Slider"])
    assert len(episodes) >= 8 * 40 and all(np.abs(tally - score).min() < 1e-6 for score in episodes)
    assert evaluated == pytest.approx(tally[-24:], abs=1e-6) and mean == pytest.approx(np.mean(evaluated))
    assert len(launch.episodes) == resets + 2  # as `train` and `evaluate` start
    assert [value for setting, value in launch.engine if setting == "time_scale"] == [20, 1]


def test_behaviours_with_their_own_periods_score_an_episode_for_each_agent_and_play_no_masked_action(tmp_path):
    build = make_build(tmp_path)
    with Trainer(build, config={"default_settings": SMALL}, progress=False) as trainer:
        trainer.train(trainer.brain_set, n_episodes=4)
        trainer.evaluate(trainer.brain_set, 3)
    (launch,) = read_tally(build)
    for name, bodies in {"Walker": 8, "Lifter": 6}.items():
        scores, tally = trainer.evaluation.scores[name], np.array(launch.ordinary[name])
        assert len(scores) == 3 * bodies and all(np.abs(tally - score).min() < 1e-6 for score in scores)
    assert (launch.masked_actions, launch.missing_actions) == (0, 0)


def test_a_flag_brings_back_a_reset_for_each_episode_and_is_stored_with_the_run(tmp_path):
    build = make_build(tmp_path, "continuous")
    run("train --episodes 5 --reset-each-episode --env", build)
    run("evaluate --checkpoint results/Game --episodes 3")
    for launch, episodes in zip(read_tally(build), (5, 3), strict=True):
        assert [len(lives["Slider"][0]) for lives in launch.episodes[-episodes:]] == [1] * episodes


def test_a_curriculum_leaves_out_the_groups_reward_and_both_are_logged(tmp_path):
    criteria = {"behavior": "Lifter", "threshold": 0.1, "min_lesson_length": 12}
    lessons = {"distance": {"curriculum": [{"value": 1, "completion_criteria": criteria}, {"value": 2}]}}
    Path("lessons.yaml").write_text(yaml.safe_dump({"environment_parameters": lessons}))
    run("train lessons.yaml --agent random --steps 2000 --env", make_build(tmp_path, late=0))
    tags = "Cumulative Reward", "Group Cumulative Reward", "Own Cumulative Reward", "Lesson Number/distance"
    score, group, own, lesson = ([v for _, v in curve("results/Game", "Lifter", f"Environment/{tag}")] for tag in tags)
    assert group == score and min(score) > 0.1
    assert set(own) == set(lesson) == {0}
    assert not curve("results/Game", "Walker", "Environment/Group Cumulative Reward")


def test_flags_reach_every_instance_and_the_games_stats_reach_tensorboard(tmp_path):
    build = make_build(tmp_path)
    flags = "--num-envs 2 --num-areas 2 --width 320 --height 200 --quality-level 1 --time-scale 7 --no-graphics"
    run(
        f"train --steps 1500 --seed 3 {flags} {RARELY} --env",
        build,
        "--env-args",
        "--level",
        "two words",
        "--steps",
    )
    first, second = launches = read_tally(build)
    assert first.port != second.port
    assert first.seed == 3 != second.seed
    for launch in launches:
        assert launch.arguments[-3:] == ["--level", "two words", "--steps"]
        assert "-nographics" in launch.arguments
        assert dict(launch.engine).items() >= {"quality_level": 1, "time_scale": 7}.items()
        assert (launch.num_areas, dict(launch.engine)["resolution"], launch.told_to_quit) == (2, [320, 200], True)
    stats = board("results/Game", "Walker")
    assert all(4 <= value <= 20 for _, value in stats["Walker/Steps"])  # a mean
    assert all(value in range(5) for _, value in stats["Walker/X"])  # the last
    assert sum(value for _, value in stats["Walker/Goals"]) > len(stats["Walker/Goals"])  # a sum

    found = json.loads(run("evaluate --checkpoint results/Game --episodes 2 --json").stdout)
    (watched,) = read_tally(build)[2:]
    assert found["brains"]["Walker"]["lives"] == 2 * 16
    assert "-nographics" not in watched.arguments
    assert watched.arguments[-2] == "two words"
    assert dict(watched.engine)["time_scale"] == 1


LESSONS = """
environment_parameters:
  mass: {sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 3}}
  distance:
    curriculum:
      - {value: 1, completion_criteria: {behavior: Walker, threshold: 0.1, min_lesson_length: 24, require_reset: true}}
      - {value: 2, completion_criteria: {behavior: Walker, measure: progress, threshold: 0.6}}
      - {value: 4}
"""


def test_lessons_and_samplers_reach_the_player_are_logged_and_resume(tmp_path):
    build = make_build(tmp_path, late=0)
    Path("lessons.yaml").write_text(LESSONS)
    run(f"train lessons.yaml --steps 2000 {RARELY} --env", build)
    run("train --resume --steps 2100")
    first, resumed = read_tally(build)
    assert list(dict.fromkeys(value for name, value in first.parameters if name == "distance")) == [1, 2, 4]
    assert dict(first.parameters)["mass"][::2] == ["uniform", [1, 3]]
    assert dict(resumed.parameters)["distance"] == 4
    lessons = [value for _, value in board("results/Game", "Walker")["Environment/Lesson Number/distance"]]
    assert lessons == sorted(lessons)
    assert lessons[-1] == 2 > lessons[0]
    assert {value for _, value in curve("results/Game", "Lifter", "Environment/Parameter/mass")} == {2}
    assert not curve("results/Game", "Lifter", "Environment/Lesson Number/mass")


def test_a_lesson_for_no_behaviour_is_an_error():
    Path("lessons.yaml").write_text(LESSONS)
    assert re.search(
        r"lessons.yaml, line 6.*'Walker'.*Known: Fish, Frog", refused("train lessons.yaml --env builtin:pond")
    )


@pytest.mark.parametrize("fault", ["crash_after", "hang_after"])
def test_a_failed_player_is_restarted_and_no_episode_spans_the_gap(fault, tmp_path):
    build = make_build(tmp_path, "continuous", once=True, **{fault: 111})
    result = run(f"train --steps 1000 --timeout-wait {3 if fault == 'hang_after' else 60} --env", build)
    assert "Starting it again (1 of at most 10)" in result.stderr
    first, second = read_tally(build)
    assert first.seed != second.seed
    replay = latest("results/Game")["brains"][0]["agents"][0]["state"]["replay"]
    starts = np.flatnonzero(replay["previous"] == np.arange(len(replay["previous"])))
    lengths = np.diff([*starts, len(replay["previous"])]) - 1
    assert lengths.max() == 5  # as every whole episode has
    assert (lengths[:-8] < 4).sum() == 8  # an episode after a reset has 4


def test_past_the_restart_limit_the_run_saves_and_fails(tmp_path):
    build = make_build(tmp_path, "continuous", crash_after=120)
    assert "Gave up after 2 restarts" in refused(f"train --max-lifetime-restarts 2 {RARELY} --env", build)
    assert len(read_tally(build)) == 3
    assert latest("results/Game")["run"]["steps"] > 2 * 8 * 100


def test_a_nan_ends_the_run_with_a_clean_checkpoint(tmp_path):
    build = make_build(tmp_path, "continuous", nan_after=200, nan_in="reward")
    line = f"train --set hyperparameters.buffer_init_steps=500 {RARELY} --env"
    assert "sent NaN in its reward" in refused(line, build)
    with Trainer.load("results/Game") as trainer:
        (agent,) = trainer.brain_set.agents()
    assert agent.num_updates > 0
    assert np.isfinite(agent.replay.frames["reward"]).all()
    assert all(np.isfinite(weights).all() for weights in agent.get_weights().values())


def test_every_recording_trains_and_evaluates(data_dir, tmp_path):
    demos = sorted((data_dir / "demos").glob("*.demo"))
    assert demos
    for demo in demos:
        build = make_build(tmp_path, "demo", name=demo.stem, demo=demo)
        small = "--set", "hyperparameters={buffer_init_steps: 40, buffer_size: 200, batch_size: 4}"
        run("train --steps 120 --max-t 30 --env", build, *small)
        (brain,) = latest(f"results/{demo.stem}")["brains"]
        assert curve(f"results/{demo.stem}", brain["name"], "Replay/Updates")[-1][1] > 0
        found = json.loads(run(f"evaluate --checkpoint results/{demo.stem} --episodes 1 --json").stdout)
        assert found["brains"][brain["name"]]["lives"] == 1
        assert not any(launch.masked_actions for launch in read_tally(build))


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("3DBall_randomize", {"3DBall": "Walker"}),
        ("Hallway_sac", {"Hallway": "Walker"}),
        ("PyramidsRND", {"Pyramids": "Walker"}),
        ("StrikersVsGoalie", {"Striker": "Walker", "Goalie": "Lifter"}),
        ("WallJump_curriculum", {"BigWallJump": "Walker", "SmallWallJump": "Lifter"}),
    ],
)
def test_unitys_own_configs_train_with_or_without_an_agent_flag(file, names, data_dir, tmp_path):
    """Only the behaviours' names are changed, to those of the stand-in."""
    text = (data_dir / "configs" / f"{file}.yaml").read_text()
    for theirs, ours in names.items():
        text = text.replace(theirs, ours)
    Path("unity.yaml").write_text(text)
    build, written = make_build(tmp_path), yaml.safe_load(text)
    chosen = "r2d2" if "memory" in written["behaviors"]["Walker"]["network_settings"] else "dqn"
    chosen = "recurrent_sac" if written["behaviors"]["Walker"]["trainer_type"] == "sac" else chosen
    assert f"Walker: {chosen}" in run("train unity.yaml --run-id auto --steps 50 --env", build).stderr
    result = run("train unity.yaml --agent dqn --steps 300 --env", build)
    assert result.stderr.count("Left out of unity.yaml") == 1
    used = yaml.safe_load(Path("results/Game/configuration.yaml").read_text())["behaviors"]["Walker"]
    theirs = written["behaviors"]["Walker"]
    width = 128 if theirs["trainer_type"] in ("ppo", "poca") else theirs["network_settings"]["hidden_units"]
    assert used["network_settings"]["hidden_units"] == width
    assert dict(read_tally(build)[0].parameters).keys() == written.get("environment_parameters", {}).keys()
    assert "Resuming" in run("train unity.yaml --run-id Game --resume --steps 350").stderr
