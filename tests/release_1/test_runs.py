"""Runs that release 1 stored still evaluate, resume, export and report as they did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from agents import DQNAgent
from brains import Brain, BrainSet
from brains.trees import stated, without
from tests.release_1 import probes
from tests.release_1.probes import MORE_STEPS, STORED, command
from trainer import Trainer

Q_RUNS = ["defaults", "subclass", "dqn", "apex", "r2d2", "camera", "grid", "self_play"]
RUNS = [*Q_RUNS, "hook"]
NEVER_USED_BY_APEX = [
    "prioritized",
    *(f"exploration_{key}" for key in ("schedule", "initial_eps", "final_eps", "steps")),
]


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpack(run):
    """Copies the run into `results`. Returns release 1's answers, and the observations that it was asked about."""
    shutil.copytree(STORED / run, Path("results", run))
    with np.load(STORED / f"{run}.npz") as arrays, np.load(STORED / f"{run}.seen.npz") as seen:
        return json.loads((STORED / f"{run}.json").read_text(encoding="utf-8")) | dict(arrays), dict(seen)


def assert_holds(now, then, place=""):
    """All that was there then is the same now. There may be more."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}.{key}"
            assert_holds(now[key], value, f"{place}.{key}")
    else:
        assert now == (pytest.approx(then, rel=1e-5, abs=1e-7) if isinstance(then, float) else then), place


def in_effect(loaded, run):
    """Without the settings that were unset, and those that Ape-X stored and never used."""
    settings = stated(loaded["settings"])
    if run == "apex":
        settings = without(settings, {"hyperparameters": dict.fromkeys(NEVER_USED_BY_APEX)})
    return loaded | {"settings": settings}


@pytest.mark.parametrize("run", RUNS)
def test_it_opens_with_the_same_settings_schedules_and_actions(run):
    then, seen = unpack(run)
    with probes.load(run) as trainer:
        agent = probes.only_agent(trainer)
        assert_holds(probes.standing(agent), in_effect(then["loaded"], run))
        actions, q_values = probes.greedy(agent, seen)
        np.testing.assert_allclose(q_values, then["q_values"], rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(actions, then["actions"], atol=1e-6)
        np.testing.assert_allclose(probes.first_sight(trainer), then["first_sight"], atol=1e-6)


@pytest.mark.parametrize("run", RUNS)
def test_it_evaluates_to_the_same_scores(run):
    then, _ = unpack(run)
    assert_holds(probes.evaluation(run), then["evaluation"])
    if run in ("apex", "r2d2", "hook"):
        assert_holds(probes.evaluation(run, "--best"), then["best"])


@pytest.mark.parametrize("run", Q_RUNS)
def test_it_exports_a_model_that_plays_the_same(run):
    then, seen = unpack(run)
    command("export", "--checkpoint", f"results/{run}", "--output", "models")
    actions = probes.model_actions(Path("models", f"{then['brain']}.onnx"), seen)
    np.testing.assert_allclose(actions, then["model_actions"], atol=1e-5)


@pytest.mark.parametrize("run", Q_RUNS)
def test_its_replay_target_and_optimiser_teach_the_same(run):
    then, seen = unpack(run)
    loss, change = probes.rehearsal(run, then["brain"], seen)
    # Other draws from the same replay move the loss by up to 7%, and the change by up to 9%, or 21% for sequences.
    slack = 0.25 if run == "r2d2" else 0.1
    assert loss == pytest.approx(then["loss"], rel=0.1)
    assert np.linalg.norm(change - then["change"]) < slack * np.linalg.norm(then["change"])


def test_a_wrapped_replay_gives_the_same_steps():
    then, _ = unpack("apex")
    with probes.load("apex") as trainer:
        rows = probes.sampled_steps(probes.only_agent(trainer), 100)
    nearest = np.abs(rows[:, None, :6] - then["replay"][:, :6]).sum(axis=2).argmin(axis=1)  # by state
    np.testing.assert_allclose(rows, then["replay"][nearest], rtol=1e-4, atol=1e-4)
    assert len(set(nearest)) > 0.9 * len(set(then["replay"][:, 0]))


@pytest.mark.parametrize("run", RUNS)
def test_it_resumes_and_so_does_what_that_saves(run):
    then, _ = unpack(run)
    rows, updates = probes.logged(run), then["loaded"]["figures"]["updates"]
    for number, metrics in enumerate(then["resumed"], 1):
        steps = then["steps"] + number * MORE_STEPS
        now = probes.resume(run, steps)
        assert_holds(now["settings"], in_effect(then["loaded"], run)["settings"])
        assert now["figures"]["updates"] > updates
        updates = now["figures"]["updates"]
        for name in metrics.keys() - {"counts"}:  # new episodes are played, so their number may differ a little
            assert now["figures"][name] == pytest.approx(metrics[name], rel=0.05), name
        assert probes.logged(run)[: len(rows)] == rows
        assert probes.logged(run)[-1]["total_steps"] == pytest.approx(steps, abs=32)
    with probes.load(run) as trainer:  # the grid is still a dark image
        assert run != "grid" or np.allclose(probes.first_sight(trainer), then["first_sight"])


def test_a_script_that_makes_its_own_agent_resumes_with_the_same_network_and_so_does_what_that_saves():
    then, seen = unpack("defaults")
    for first in (True, False):
        with Trainer("builtin:sides", run_id="defaults", resume=True, progress=False) as trainer:
            agent = DQNAgent(trainer.specs["Forager"], hidden_units=8, buffer_size=100_000)
            trainer.evaluate(brain_set := BrainSet([Brain("Forager", [agent])]), n_episodes=1)
            if first:
                np.testing.assert_allclose(probes.greedy(agent, seen)[1], then["q_values"], rtol=1e-4, atol=1e-5)
            trainer.train(brain_set, steps=16)
            assert agent.num_updates > then["loaded"]["figures"]["updates"]
            assert not agent.settings.network_settings.layer_norm


@pytest.mark.parametrize(
    ("run", "tag", "slack", "flags"),
    [
        ("dqn", "Environment/Lesson Number/bonus", 0, []),
        ("self_play", "Self-play/ELO", 10, ["--set", "self_play.initial_elo=0"]),
    ],
)
def test_lessons_and_ratings_carry_on(run, tag, slack, flags):
    then, _ = unpack(run)
    rows = probes.logged(run)
    command("train", "--run-id", run, "--resume", "--steps", then["steps"] + 200, *flags)
    last = [row["values"][tag] for row in rows if tag in row["values"]][-1]
    first = next(row["values"][tag] for row in probes.logged(run)[len(rows) :] if tag in row["values"])
    assert last > 0
    assert first == pytest.approx(last, abs=slack)


def test_they_report():
    for run in RUNS:
        unpack(run)
    command("report", *(f"results/{run}" for run in RUNS), "--output", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert [name for name in (*RUNS, "Forager", "Body", "Player") if name not in page] == []
