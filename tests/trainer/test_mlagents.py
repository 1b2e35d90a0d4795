"""Coming from mlagents-learn: its results stay as they are, and its command lines get an answer."""

import shutil
from pathlib import Path

import onnx
import pytest

from tests.support.running import files, refused, run

SIDES = "--agent dqn --env builtin:sides --steps 20"


@pytest.fixture(autouse=True)
def their_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Forager.onnx", "Forager/checkpoint.pt", "run_logs/timers.json"):
        Path("results/old", name).parent.mkdir(parents=True, exist_ok=True)
        Path("results/old", name).write_text("theirs")
    Path("results/old/configuration.yaml").write_text(
        "behaviors:\n  Forager: {trainer_type: ppo}\n"
        "checkpoint_settings: {run_id: old, resume: true, force: true, train_model: false}\n"
    )
    before = files("results/old")
    yield
    assert files("results/old") == before
    assert not Path("results/old/.lock").exists()


def test_its_stored_flags_are_not_obeyed():
    line = f"train results/old/configuration.yaml {SIDES} --run-id new"
    run(line)
    assert "There is a run" in refused(line)
    run(line, "--resume")


@pytest.mark.parametrize("flag", ["", "--force", "--resume"])
@pytest.mark.parametrize("lacking", ["configuration.yaml", "run_logs"])
def test_its_folder_is_never_ours(flag, lacking):
    shutil.copytree("results/old", "results/copy", ignore=shutil.ignore_patterns(lacking))
    before = files("results/copy")
    assert "results of mlagents-learn" in refused(f"train {SIDES} --run-id copy {flag}")
    assert files("results/copy") == before


@pytest.mark.parametrize("name", ["Forager.onnx", "configuration.yaml", "metrics.jsonl", "checkpoints/best.ckpt"])
def test_force_replaces_no_file_of_anyone_else(name):
    path = Path("results/mine", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine: true")
    assert f"{path} was not written by this trainer" in refused(f"train {SIDES} --run-id mine --force")
    assert files("results/mine") == {path: b"mine: true"}


def test_a_model_is_replaced_only_if_it_is_ours():
    run(f"train {SIDES}")
    for _ in range(2):
        run("export --checkpoint results/sides --output models")
    # As mlagents-learn writes one: by torch, which names each node.
    node = onnx.helper.make_node("Identity", ["x"], ["deterministic_discrete_actions"], name="Identity_7")
    theirs = onnx.helper.make_model(onnx.helper.make_graph([node], "main_graph", [], []), producer_name="pytorch")
    paths = [Path("models/Forager.onnx"), Path("results/sides/Forager.onnx")]
    for path in paths:
        onnx.save(theirs, path)
    assert "was not written by this trainer" in refused("export --checkpoint results/sides --output models")
    assert "was not written by this trainer" in run("train --run-id sides --resume --steps 60").stderr
    run("train --run-id sides --force --env builtin:duel --steps 20")
    assert [onnx.load(path) for path in paths] == [theirs, theirs]


def test_unitys_own_models_are_not_taken_for_ours(data_dir):
    from trainer.storage.run_folder import is_ours

    models = list((data_dir / "models").glob("*.onnx"))
    assert models
    assert not any(map(is_ours, models))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("evaluate --checkpoint results/old", "Name one with --env"),
        ("evaluate --checkpoint results/old/Forager", "results of mlagents-learn"),
        ("evaluate --checkpoint results/old --env builtin:sides", "is no ONNX file"),
        ("export --output out --checkpoint results/old/Forager.onnx", "an exported model"),
        ("export --output out --checkpoint results/old/Forager/checkpoint.pt", "a PyTorch file"),
        ("train results/old", "configuration.yaml"),
        ("train results/old/Forager.onnx", "a trained model"),
        ("report results/old", "results of mlagents-learn"),
    ],
)
def test_its_files_are_named_for_what_they_are(line, words):
    assert words in refused(line)


@pytest.mark.parametrize(("flag", "words"), [("--slow", "--time-scale 1"), ("--save-freq=9", "checkpoint_interval")])
def test_a_flag_of_its_old_releases_names_ours(flag, words):
    assert words in run(f"train --run-id=x {flag}", code=2).stderr
