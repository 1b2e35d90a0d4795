"""Runs that release 1.1 stored still evaluate, resume, export and report as they did.

Its rules changed the discount, n, the batch and the target's period while the settings showed the old values. Each
run's JSON has the values that they had arrived at, and the run must go on with those.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import agents
from tests.release_1.probes import command, evaluation, greedy, load, logged, only_agent
from tests.release_1.test_runs import assert_holds
from tests.release_1_1 import probes
from tests.release_1_1.probes import MORE_STEPS, RECORD, STORED
from trainer import Trainer

PLAYED = ["dqn", "gated", "doubled", "fitted", "apex", "r2d2", "r2d2_mirrored", "sac", "sac_six", "sac_hastened"]
PLAYED += ["teams", "board", "self_play", "curiosity", "buffer", "camera", "recordings"]
RUNS = [*PLAYED, "clone"]
RESUMED_TWICE = ("doubled", "fitted", "sac_six")
CLONES_GAME = "python:tests.release_1.worlds:Mixed"
KEPT = ("learning_rate", "buffer_size", "steps_per_update", "tau", "weight_decay", "max_grad_norm", "prioritized")


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / RECORD, RECORD)


def facts(run):
    return json.loads((STORED / f"{run}.json").read_text(encoding="utf-8"))


def unpack(run):
    """Copies the run into `results`. Returns release 1.1's answers, and the observations that it was asked about."""
    shutil.copytree(STORED / run, Path("results", run))
    with np.load(STORED / f"{run}.npz") as arrays, np.load(STORED / f"{run}.seen.npz") as seen:
        return facts(run) | dict(arrays), dict(seen)


def test_the_rules_were_at_work_in_the_stored_runs():
    assert facts("gated")["arrived_at"] == {"batch_size": 64, "n_step": 3, "target_period": 50}
    assert facts("doubled")["arrived_at"] == {"batch_size": 128, "n_step": 3, "target_period": 25}
    assert (facts("fitted")["standing"]["gamma"], facts("fitted")["arrived_at"]["n_step"]) == (1 - 1 / 22, 2)
    assert (facts("sac_six")["standing"]["gamma"], facts("sac_six")["arrived_at"]["n_step"]) == (1 - 1 / 125, 3)
    assert 0 < facts("sac_hastened")["standing"]["updates"] < 2500 < facts("sac_six")["standing"]["updates"]
    assert facts("sac_hastened")["arrived_at"]["n_step"] == 1


@pytest.mark.parametrize("run", RUNS)
def test_it_opens_with_the_same_schedules_and_actions(run):
    then, seen = unpack(run)
    with load(run, **{"env": CLONES_GAME} if run == "clone" else {}) as trainer:
        agent = only_agent(trainer)
        assert_holds(probes.standing(agent), then["standing"])
        actions, q_values = greedy(agent, seen)
    np.testing.assert_allclose(q_values, then["q_values"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(actions, then["actions"], atol=1e-5)


@pytest.mark.parametrize("run", RUNS)
def test_it_evaluates_to_the_same_scores(run):
    then, _ = unpack(run)
    assert_holds(evaluation(run, *["--env", CLONES_GAME] * (run == "clone")), then["evaluation"])
    if run in ("gated", "r2d2", "sac"):
        assert_holds(evaluation(run, "--best"), then["best"])


@pytest.mark.parametrize("run", RUNS)
def test_it_exports_a_model_that_plays_the_same(run):
    then, seen = unpack(run)
    command("export", "--checkpoint", f"results/{run}", "--output", "models")
    actions = probes.exported_actions(Path("models", f"{then['brain']}.onnx"), seen)
    np.testing.assert_allclose(actions, then["model_actions"], atol=1e-5)


@pytest.mark.parametrize("run", PLAYED)
def test_it_learns_on_with_the_batch_the_n_and_the_target_period_that_it_had_arrived_at(run):
    then, _ = unpack(run)
    kind, period = getattr(agents, then["agent"]), then["arrived_at"]["target_period"]
    assert probes.in_force(run, kind, then["brain"], period) == then["arrived_at"]


@pytest.mark.parametrize("run", PLAYED)
def test_its_replay_target_and_optimiser_teach_the_same(run):
    then, seen = unpack(run)
    loss, change = probes.rehearsal(run, getattr(agents, then["agent"]), then["brain"], seen)
    # Other draws from the same replay move the loss by up to 4%, and the change by 1%, or 5% on the board.
    # Another n moves the loss by 17% or more.
    slack = 0.1 if run == "board" else 0.03
    assert loss == pytest.approx(then["loss"], rel=0.1)
    assert np.linalg.norm(change - then["change"]) < slack * np.linalg.norm(then["change"])


@pytest.mark.parametrize("run", PLAYED)
def test_it_resumes_and_so_does_what_that_saves(run):
    then, _ = unpack(run)
    rows, settings, updates = logged(run), probes.configuration(run), then["standing"]["updates"]
    for number, metrics in enumerate(then["resumed"][: 2 if run in RESUMED_TWICE else 1], 1):
        steps = then["steps"] + number * MORE_STEPS
        now = probes.resume(run, steps)
        assert now["updates"] > updates
        updates = now["updates"]
        # New episodes are played, so these may differ a little. Hastened updates need not go on at their pace.
        for name in ("gamma", "learning_rate", "replay_size", *["updates"] * (run != "sac_hastened")):
            assert now[name] == pytest.approx(metrics[name], rel=1e-6 if name == "gamma" else 0.05), name
        assert now["epsilon"] == pytest.approx(metrics["epsilon"], abs=0.05)
        assert logged(run)[: len(rows)] == rows
        assert logged(run)[-1]["total_steps"] == pytest.approx(steps, abs=32)
    kept = {key: settings[key] for key in ("trainer_type", "team_credit")}
    kept["hyperparameters"] = {key: value for key in KEPT if (value := settings["hyperparameters"][key])}
    if run == "apex":  # which always has priorities
        del kept["hyperparameters"]["prioritized"]
    assert_holds(probes.configuration(run), kept)


@pytest.mark.parametrize(
    ("run", "tag", "slack", "flags"),
    [
        ("dqn", "Environment/Lesson Number/bonus", 0, []),
        ("self_play", "Self-play/ELO", 10, ["--set", "self_play.initial_elo=0"]),
    ],
)
def test_lessons_and_ratings_carry_on(run, tag, slack, flags):
    then, _ = unpack(run)
    rows = logged(run)
    probes.resume(run, then["steps"] + 200, *flags)
    last = [row["values"][tag] for row in rows if tag in row["values"]][-1]
    first = next(row["values"][tag] for row in logged(run)[len(rows) :] if tag in row["values"])
    assert last > 0
    assert first == pytest.approx(last, abs=slack)


def test_a_resumed_pupil_still_imitates():
    then, _ = unpack("recordings")
    imitation = agents.DQNAgent.imitation_loss
    with mock.patch.object(agents.DQNAgent, "imitation_loss", autospec=True, side_effect=imitation) as watched:
        probes.resume("recordings", then["steps"] + MORE_STEPS)
    assert watched.called


def test_a_clone_resumes_and_starts_a_run_in_the_game():
    then, seen = unpack("clone")
    rows = logged("clone")
    config = {"default_settings": {"trainer_type": "dqn", "network_settings": {"hidden_units": 8}}}
    with Trainer(CLONES_GAME, config=config, initialize_from="clone", progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, n_episodes=1)
        np.testing.assert_allclose(greedy(only_agent(trainer), seen)[0], then["actions"], atol=1e-5)
    command("train", "--run-id", "clone", "--resume", "--demo", RECORD, "--steps", then["steps"] + MORE_STEPS)
    assert logged("clone")[: len(rows)] == rows
    assert logged("clone")[-1]["total_steps"] > then["steps"]


def test_a_record_holds_the_same():
    [now], [then] = (
        json.loads(command("inspect", "--demo", RECORD, "--json"))["recordings"],
        facts("teacher")["recordings"],
    )
    assert_holds(now, {key: then[key] for key in ("lives", "terminated", "steps", "mean_score", "choices")})


def test_they_report():
    for run in RUNS:
        unpack(run)
    command("report", *(f"results/{run}" for run in RUNS), "--output", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert [name for name in (*RUNS, "Body", "Player") if name not in page] == []
