"""One race for both trainers: it trains on a scene's player, and scores the checkpoints as exported models.

The clocks run from the command. The trainer and the player are suspended while a checkpoint is scored, and that time
is left out. It needs Linux, and MLAGENTS_LEARN may name the peer's command.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.harness import ONE_THREAD, PEER, ROOT, TRAINER
from benchmarks.scenes import SCENES
from benchmarks.scenes.check import speed, unity_model
from benchmarks.scenes.player import write_build
from benchmarks.scenes.scene import Scene
from benchmarks.scenes.scoring import score, unity_file

CAP = 30.0  # CPU minutes of the trainer and the player together
GROWTH = 1.1  # a checkpoint is scored if it has so many times the steps of the last one that was
CONFIRMING = 3  # episodes in each arena that are played afresh when one episode in each has reached the mark
POLL = 0.1  # seconds


class Ours:
    def __init__(self, scene: type[Scene], folder: Path) -> None:
        from trainer.commands import export  # torch is imported before the clocks start

        self._export, self._folder = export, folder
        self.launcher = [*TRAINER, "train"]
        settings = f"checkpoint_interval={scene.interval}", "hyperparameters.save_replay_buffer=false"
        self.flags = [word for setting in settings for word in ("--set", setting)]
        self.flags += ["--set", "keep_checkpoints=1000"]
        self.settings: dict = {}

    def checkpoints(self) -> dict[int, Path]:
        return {int(path.stem[5:]): path for path in self._folder.glob("race/checkpoints/step-*.ckpt")}

    def model(self, checkpoint: Path) -> Path:
        return self._export(checkpoint, self._folder / "models" / checkpoint.stem)[0]


class Peer:
    """mlagents-learn. It exports each checkpoint and needs many more steps, so it writes a fifth as many."""

    def __init__(self, scene: type[Scene], folder: Path) -> None:
        self._folder = folder
        self.launcher, self.flags = PEER, []
        self.settings = {"checkpoint_interval": 5 * scene.interval, "keep_checkpoints": 1000}

    def checkpoints(self) -> dict[int, Path]:
        """Its log tells when a file is whole."""
        log = (self._folder / "output.txt").read_text(encoding="utf-8", errors="replace")
        return {int(steps): Path(path) for path, steps in re.findall(r"Exported (.*-(\d+)\.onnx)", log)}

    def model(self, checkpoint: Path) -> Path:
        return checkpoint


TRAINERS = {"ours": Ours, "mlagents-learn": Peer}


class Training:
    """A trainer's process with all that it starts, and their clocks."""

    def __init__(self, command: list[str], output: Path, cores: int | None, tree: Path = ROOT) -> None:
        variables = os.environ | {"PYTHONUNBUFFERED": "1"} | ONE_THREAD
        if cores:
            variables = {name: value for name, value in variables.items() if name not in ONE_THREAD}
            command = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:])), *command]
        self._started = time.perf_counter()
        with output.open("w", encoding="utf-8") as file:
            self.root = psutil.Popen(command, cwd=tree, env=variables, stdout=file, stderr=subprocess.STDOUT)
        self._spent: dict[psutil.Process, float] = {}
        self._players: set[psutil.Process] = set()
        self._searched = 0.0

    def _each(self, method: str, search: bool = True) -> dict[psutil.Process, object]:
        """What a method returns for each process that is still there."""
        if search:
            self._searched = time.perf_counter()
            with suppress(psutil.NoSuchProcess):
                for process in (self.root, *self.root.children(recursive=True)):
                    self._spent.setdefault(process, 0.0)
                    if "benchmarks.scenes.player" in process.cmdline():
                        self._players.add(process)
        results = {}
        for process in self._spent:
            with suppress(psutil.NoSuchProcess):
                results[process] = getattr(process, method)()
        return results

    def clocks(self) -> dict[str, float]:
        """In seconds. `cpu` includes the player's."""
        times = self._each("cpu_times", search=time.perf_counter() - self._searched > 1)
        self._spent |= {process: spent.user + spent.system for process, spent in times.items()}
        return {
            "cpu": sum(self._spent.values()),
            "player_cpu": sum(self._spent[player] for player in self._players),
            "wall": time.perf_counter() - self._started,
        }

    @contextmanager
    def suspended(self) -> Iterator[None]:
        since = time.perf_counter()
        self._each("suspend")
        yield
        self._each("resume")
        self._started += time.perf_counter() - since

    def kill(self) -> None:
        self._each("kill")
        self.root.wait()


@dataclass
class Checkpoint:
    steps: int
    path: Path
    clocks: dict[str, float]  # when it was written


def unity_behavior(scene: type[Scene]) -> dict:
    text = unity_file("configs", "examples", scene.config).read_text(encoding="utf-8")
    return yaml.safe_load(text)["behaviors"][scene.behaviour]


def write_config(path: Path, scene: type[Scene], unity: bool, settings: dict) -> list[Path]:
    """The config's file, if there is anything to put in it. A curriculum is left out, so Sorter keeps 2 tiles."""
    behavior = unity_behavior(scene) if unity else dict(scene.needs)
    if not behavior | settings:
        return []
    path.write_text(yaml.safe_dump({"behaviors": {scene.behaviour: behavior | settings}}), encoding="utf-8")
    return [path]


def follow(
    training: Training, trainer: Ours | Peer, scene: str, seed: int, cap: float, steps: int | None, stop: bool
) -> dict:
    """Score checkpoints until the mark, the cap, the `steps` or the trainer's own end."""
    mark, curve, newest, model = SCENES[scene].mark, [], None, None
    while True:
        running = training.root.poll() is None
        found, clocks = trainer.checkpoints(), training.clocks()
        if found and (newest is None or max(found) > newest.steps):
            newest = Checkpoint(max(found), found[max(found)], clocks)
        if not running and training.root.returncode:
            raise ChildProcessError(f"The trainer ended with code {training.root.returncode}.")
        ends = {"steps": steps and newest and newest.steps >= steps, "cap": clocks["cpu"] >= 60 * cap}
        end = next((reason for reason, holds in (ends | {"budget": not running}).items() if holds), None)
        scored = curve[-1]["steps"] if curve else 0
        if newest and newest.steps > scored and (end or newest.steps >= GROWTH * scored):
            with training.suspended():
                wall, cpu = time.perf_counter(), time.process_time()
                model = trainer.model(newest.path)
                exporting = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
                result = score(scene, model, seed=2 * seed)
                if result["score"] >= mark and all(point["score"] < mark for point in curve):
                    result = score(scene, model, CONFIRMING, 2 * seed + 1)
            seconds = {key: round(value + exporting.get(key, 0), 1) for key, value in newest.clocks.items()}
            curve.append({"steps": newest.steps, **seconds, **result})
            print(scene, json.dumps(curve[-1]), file=sys.stderr, flush=True)
            if stop and result["score"] >= mark:
                end = "mark"
        if end:
            break
        time.sleep(POLL)
    training.kill()
    reached = next((point for point in curve if point["score"] >= mark), {})
    row = {"mark": mark, "end": end, "score": curve[-1]["score"] if curve else None}
    row |= {f"{key}_to_mark": reached.get(key) for key in ("steps", "cpu", "wall")}
    if model and len(SCENES[scene].teams) > 1 and "TRAINER_TEST_DATA" in os.environ:
        row["against_unity"] = score(scene, model, CONFIRMING, seed, opponent=unity_model(scene))
    return row | {"curve": curve}


def race(
    scene: str,
    trainer: str = "ours",
    config: str = "unity",
    seed: int = 0,
    flags: Sequence[str] = (),
    mirror: bool = False,
    wire: bool = True,
    pace: float | None = None,
    cores: int | None = None,
    cap: float = CAP,
    steps: int | None = None,
    stop: bool = True,
    busy: bool = False,
    keep: Path | None = None,
) -> dict:
    """The curve, and what it took to reach the mark. `python -m benchmarks.scenes race --help` explains the rest."""
    kind = SCENES[scene]
    if trainer != "ours" and (mirror or not wire):
        raise SystemExit("mlagents-learn has no mirror, and plays only over the wire.")
    if pace and not wire:
        raise SystemExit("Only the player can be held to a pace, so leave out --in-process.")
    if mirror and not kind.mirror:
        raise SystemExit(f"{scene} declares no mirror.")
    speed(scene, steps=1)  # fills numba's cache, so that no trainer waits for the compiler
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=f"{scene}-seed{seed}-", dir=keep.absolute()))
        entrant = TRAINERS[trainer](kind, folder)
        settings = entrant.settings | ({"mirror": kind.mirror} if mirror else {})
        command = [*entrant.launcher, *write_config(folder / "config.yaml", kind, config == "unity", settings)]
        command += ["--seed", seed, "--results-dir", folder, "--run-id", "race", *entrant.flags, *flags]
        if wire:  # the timeout must outlast a suspension
            command += ["--timeout-wait", 86_400, "--env", write_build(folder, scene, pace)]
        else:
            command += ["--env", "python:benchmarks.scenes:make", "--env-args", f"scene={scene}", f"seed={seed}"]
        training = Training([str(word) for word in command], folder / "output.txt", cores)
        try:
            row = follow(training, entrant, scene, seed, cap, steps, stop)
        except ChildProcessError as error:
            raise SystemExit(f"{error}\n{(folder / 'output.txt').read_text(encoding='utf-8')[-3000:]}") from None
        finally:
            training.kill()
    if busy:
        row["wall_to_mark"] = None
        for point in row["curve"]:
            point["wall"] = None
    return row
