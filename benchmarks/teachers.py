"""`--initialize-from` with a model that teaches, on the rebuilt scenes, each beside the same run without a teacher.

Scores are those of exported models. TRAINER_TEST_DATA names Unity's files. HALF_TRAINED names a 3DBallHard-STEPS.onnx
of mlagents-learn, as `python -m benchmarks.scenes race 3DBallHard --trainer mlagents-learn --keep FOLDER` leaves.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import need
from benchmarks.ours import command, sets
from benchmarks.scenes import SCENES
from benchmarks.scenes.check import unity_model
from benchmarks.scenes.scoring import ARENAS, score
from trainer.commands import export
from trainer.storage.metrics import read_rows

SEED = 101
WIDE = {"network_settings.hidden_units": 256}  # as Unity's model of PushBlock is


def _train(
    folder: Path, scene: str, seed: int, marks: list[int], settings: dict, source: Path | None, episodes: int = 100
) -> dict:
    """A run in `folder` until the last of the `marks`, which are steps and multiples of the first."""
    flags = ["--env", "python:benchmarks.scenes:make", "--env-args", f"scene={scene}", f"seed={seed}"]
    flags = [*(["--initialize-from", source] if source else []), "--steps", marks[-1], "--seed", seed, *flags]
    saving = {"checkpoint_interval": marks[0], "keep_checkpoints": 0, "hyperparameters.save_replay_buffer": False}
    cpu = time.process_time()
    command("train", "--results-dir", folder.parent, "--run-id", folder.name, *sets(settings | saving), *flags)
    cpu = time.process_time() - cpu
    checkpoints = {int(path.stem[5:]): path for path in folder.glob("checkpoints/step-*.ckpt")}
    scores, errors = {}, {}
    for mark in marks:
        [model] = export(checkpoints[min(step for step in checkpoints if step >= mark)], folder.parent / "models")
        scored = score(scene, model, episodes // ARENAS, seed)
        scores[mark], errors[mark] = scored["score"], scored["error"]
    rows = [row for row in read_rows(folder / "metrics.jsonl") if "Teaching/Imitation" in row["values"]]
    imitation = [[row["step"], row["values"]["Teaching/Imitation"]] for row in rows]
    return {"scores": scores, "errors": errors, "bytes": model.stat().st_size, "cpu": round(cpu, 1), "curve": imitation}


def _described(scene: str, model: Path, seed: int) -> dict:
    return {"teacher_score": score(scene, model, seed=seed)["score"], "teacher_bytes": model.stat().st_size}


def from_model(scene: str, teacher: str | None, marks: list[int], settings: dict, seed: int) -> dict:
    """`teacher` is "unity" for the model of Unity's example, the file name of HALF_TRAINED, or None for a control."""
    model = teacher and (unity_model(scene) if teacher == "unity" else Path(os.environ["HALF_TRAINED"]))
    with tempfile.TemporaryDirectory() as folder:
        row = _train(Path(folder) / "pupil", scene, seed, marks, settings, model)
    return row | (_described(scene, model, seed) if model else {})


def from_run(scene: str, steps: int, settings: dict, pupils: dict, seed: int, episodes: int = 100) -> dict:
    """A run with these `settings` teaches `pupils`, each of which is its marks and its settings."""
    with tempfile.TemporaryDirectory() as temporary:
        run = Path(temporary) / "teacher"
        teacher = _train(run, scene, seed, [steps], settings, None, episodes)
        rows = {name: _train(run.with_name(name), scene, seed + 1, *own, run, episodes) for name, own in pupils.items()}
    scored = {"teacher_score": teacher["scores"][steps], "teacher_error": teacher["errors"][steps]}
    return scored | {"teacher_bytes": teacher["bytes"], "taught": rows}


def shrinking() -> dict:
    """Two shapes of a tenth of the size. PushBlock's scores are near 5 or -1, so they need many episodes."""
    marks = [20_000, 40_000]
    pupils = {
        "two layers": (marks, {"network_settings.hidden_units": 32}),
        "three layers": (marks[:1], {"network_settings.hidden_units": 32, "network_settings.num_layers": 3}),
    }
    teacher = {"scene": "PushBlock", "steps": 50_000, "settings": WIDE}
    return need("teachers", "teachers:from_run", **teacher, pupils=pupils, seed=SEED, episodes=1000)


def main() -> None:
    measure = partial(need, "teachers", "teachers:from_model", seed=SEED)
    pupils = {
        "small": ([20_000, 40_000], {"network_settings.hidden_units": 32}),
        "r2d2": ([15_000], {"trainer_type": "r2d2"}),
    }
    shrinking()
    need("teachers", "teachers:from_run", scene="PushBlock", steps=50_000, settings=WIDE, pupils=pupils, seed=SEED)
    for marks, settings in pupils.values():
        measure(scene="PushBlock", teacher=None, marks=marks, settings=settings, seed=SEED + 1)
    if "TRAINER_TEST_DATA" in os.environ:
        for scene, marks, settings in [
            ("Hallway", [5000, 10_000, 15_000, 30_000], dict(SCENES["Hallway"].needs)),
            ("Sorter", [5000, 10_000, 15_000], {}),
            ("3DBallHard", [5000], {"network_settings": {"hidden_units": 12, "num_layers": 1}}),
        ]:
            measure(scene=scene, teacher="unity", marks=marks, settings=settings)
            measure(scene=scene, teacher=None, marks=marks[:3], settings=settings)
    if "HALF_TRAINED" in os.environ:
        for teacher in Path(os.environ["HALF_TRAINED"]).name, None:
            measure(scene="3DBallHard", teacher=teacher, marks=[5000, 10_000, 15_000], settings={})
