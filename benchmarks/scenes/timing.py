"""Times a stretch of any trainer's run from the outside, by the player's own tally. It needs Linux."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT
from benchmarks.scenes.player import PLAYABLE, write_build
from benchmarks.scenes.race import Training
from brains.loop.runner import QUIET_TICKS

PACE = 500  # steps a second: about the most that a real game gives
POLL = 0.05  # seconds


def read_tally(path: Path) -> np.ndarray:
    """[answers, (steps, time, seconds waited)] since the last reset, which leaves out a trainer's random play."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    tally = np.array([line.split() for line in lines], float).reshape(-1, 3)
    resets = np.flatnonzero(np.diff(tally[:, 0]) < 0)
    return tally[resets[-1] + 1 :] if len(resets) else tally


def newest_steps(path: Path) -> int:
    """From the end of the tally alone, so that watching it costs the run nothing."""
    if not path.exists():
        return 0
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 200, 0))
        lines = file.read().split(b"\n")[1:-1]
    return int(lines[-1].split()[0]) if lines else 0


def stretch(
    command: Sequence[object],
    scene: str,
    skip: int,
    steps: int,
    pace: float | None = None,
    cores: int = 2,
    tree: Path = ROOT,
) -> dict:
    """Start `command` in `tree` on the scene's player, let it make `skip` steps, and time so many more `steps`.

    `first_step` and `start` are the seconds from the command to that step and to the end of the skipped ones. `wall`
    and `cpu` are seconds for a step, the latter the trainer's alone. `waits` is the share of the time in which the
    player waited for an answer.
    """
    kind = PLAYABLE[scene]
    end = max(skip + steps, (QUIET_TICKS + 2) * kind.arenas * len(kind.teams))  # past release 1.1's random play
    with tempfile.TemporaryDirectory() as name:
        folder, samples = Path(name), []  # (time, the trainer's CPU seconds)
        tally, output = folder / "tally.txt", folder / "output.txt"
        flags = ["--env", write_build(folder, scene, pace, tally=tally), "--results-dir", folder, "--run-id", "timed"]
        started, training = time.time(), Training([str(word) for word in [*command, *flags]], output, cores, tree)
        try:
            while True:
                done, clocks = newest_steps(tally) >= end, training.clocks()
                samples.append((time.time(), clocks["cpu"] - clocks["player_cpu"]))
                if done:
                    break
                if training.root.poll() is not None:
                    raise SystemExit(f"The trainer ended early.\n{output.read_text(encoding='utf-8')[-3000:]}")
                time.sleep(POLL)
        finally:
            training.kill()
        rows = read_tally(tally)
    first, last = rows[np.searchsorted(rows[:, 0], [skip, end])]
    made, seconds, waited = last - first
    cpu = np.diff(np.interp([first[1], last[1]], *zip(*samples, strict=True))).item()
    timed = {"first_step": rows[0, 1] - started, "start": first[1] - started}
    timed |= {"wall": seconds / made, "cpu": cpu / made, "waits": waited / seconds}
    return {"skipped": int(first[0])} | {key: float(f"{value:.4g}") for key, value in timed.items()}
