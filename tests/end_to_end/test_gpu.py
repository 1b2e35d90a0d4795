"""Whole runs on a GPU."""

from pathlib import Path

import pytest

from tests.agents.test_gpu import needs_gpu
from tests.support.player import make_build
from tests.support.running import QUICK, latest, plain, run

pytestmark = needs_gpu


@pytest.mark.parametrize(
    ("scene", "agent"),
    [
        ("builtin:pond", "dqn"),
        ("builtin:reach", "sac"),
        ("builtin:duel", "dqn"),
        ("builtin:memory", "r2d2"),
        ("camera", "apex"),
        ("camera", "r2d2"),
        ("camera", "sac"),
    ],
)
def test_a_run_moves_between_the_gpu_and_the_cpu(scene, agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = scene if ":" in scene else make_build(tmp_path, scene)
    start, weights = f"{QUICK} --agent {agent} --set hyperparameters.save_replay_buffer=true", []
    for steps, device, flags in [(600, "cuda", start), (1200, "cpu", "--resume"), (1800, "cuda", "--resume")]:
        said = run(f"train --run-id moved --steps {steps} --device {device} {flags} --env", env).stderr
        assert f" on {device}" in said and "CUDA graph" not in said
        weights.append(plain(latest("results/moved")["brains"][0]["agents"][0]["state"]["weights"]))
    assert weights[0] != weights[1] != weights[2] and list(Path("results/moved").glob("*.onnx"))
    for device in ("cuda", "cpu"):
        assert "95% interval" in run(f"evaluate --checkpoint results/moved --episodes 2 --device {device}").stdout
