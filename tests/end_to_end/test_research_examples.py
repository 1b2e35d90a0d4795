from pathlib import Path

import numpy as np
import pytest

from tests.end_to_end.test_examples import example  # noqa: F401

# ruff: noqa: F811


def test_the_fish_memory_is_plotted_and_the_readout_finds_only_what_is_there(example):
    module = example("fish_memory")
    curves = module.main(steps=100, episodes=1)
    assert Path("fish_memory.png").stat().st_size and curves["its eyes now"][0] > 0.99
    # Four interleaved episodes, in which the memory holds what the eyes saw three steps ago.
    eyes = np.random.default_rng(0).normal(size=(400, 4, 6, 3, 2))
    memory = np.roll(eyes, 3, axis=0).reshape(1600, -1)
    arrays = {"life": np.tile(range(4), 400), "observations/eyes": eyes.reshape(1600, 6, 3, 2), "memory": memory}
    np.savez("made.npz", **{f"Fish/{key}": array for key, array in arrays.items()})
    curve = module.plot("made.npz", "made.png")["its memory"]
    assert curve.pop(3) > 0.99 and max(curve) < 0.05


def test_mlflow_gets_each_brains_curve(example, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that the example's is undone
    mlflow = pytest.importorskip("mlflow")
    run = example("track_with_mlflow").main(steps=700)
    for brain, steps in (("Fish", [208, 400]), ("Frog", [208])):
        curve = mlflow.MlflowClient().get_metric_history(run, f"{brain}/Policy/Learning Rate")
        assert [point.step for point in curve][: len(steps)] == steps


def test_optuna_prunes_some_trials_and_finishes_others(example):
    optuna, module = pytest.importorskip("optuna"), example("search_with_optuna")
    study = module.main(trials=2, steps=600)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE"}
    study.pruner = optuna.pruners.ThresholdPruner(lower=501, n_warmup_steps=200)  # which every trial lags behind
    study.optimize(lambda trial: module.objective(trial, 600), n_trials=1)
    assert study.trials[-1].state.name == "PRUNED" and 200 <= study.trials[-1].last_step < 540
