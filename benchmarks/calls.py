"""python -m benchmarks.calls: all else that a user calls, at the usual size and at ten times that, beside release 1.1.

Each call is a process of its own, imports included. Its CPU seconds include those of a player. It needs Linux.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import TRAINER, need, versions
from benchmarks.ours import sets
from benchmarks.scenes.player import write_build
from benchmarks.scenes.timing import PACE, read_tally

SCALES = (1, 10)
SIZES = {
    "first step": f"10 agents, at {PACE} steps a second",
    "inspect": f"10 agents, at {PACE} steps a second",
    "evaluate": "10 episodes of the pond",
    "--record": "10 episodes of the pond",
    "cloning": "1,000 updates for each of two brains, from those episodes",
    "export": "A network of 128 x 128",
    "report": "50 summaries",
    "resume": "That network, and 30,000 stored steps of 158 floats",
    "load_policy": "That network, and 1,000 actions",
}
ACT = """
import sys, numpy, trainer
policy = trainer.load_policy(sys.argv[1])
seen = tuple(numpy.zeros(sensor.shape, "float32") for sensor in policy.spec.sensors)
for _ in range(1000):
    policy.act(seen)
"""


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def call(tree: Path, *words: object, program: list[str] = TRAINER) -> dict:
    wall, cpu = time.perf_counter(), cpu_of_children()
    done = subprocess.run([*program, *map(str, words)], cwd=tree, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed in {tree}:\n{done.stderr}")
    return {"wall": round(time.perf_counter() - wall, 2), "cpu": round(cpu_of_children() - cpu, 2)}


def time_calls(tree: Path, folder: Path, scale: int) -> dict:
    """Each version reads the runs and recordings that it wrote itself."""

    def train(run: str, *flags: object) -> dict:
        return call(tree, "train", "--results-dir", folder, "--run-id", run, *flags)

    tally, recording, rows = folder / "tally.txt", folder / "pond.npz", {}
    game, started = write_build(folder / "paced", "Crawler", PACE, arenas=10 * scale, tally=tally), time.time()
    rows["first step"] = train("first", "--env", game, "--steps", 1)  # its CPU seconds go on to the end of the run
    rows["first step"]["wall"] = round(read_tally(tally)[0, 1].item() - started, 2)
    rows["inspect"] = call(tree, "inspect", "--env", game)

    train("pond", "--env", "builtin:pond", "--steps", 100)
    evaluate = "evaluate", "--checkpoint", folder / "pond", "--episodes", 10 * scale
    rows["evaluate"], rows["--record"] = call(tree, *evaluate), call(tree, *evaluate, "--record", recording)
    rows["cloning"] = train("clone", "--demo", recording, "--steps", 1000)

    steps, run = 30_000 * scale, folder / "long"
    settings = {"summary_freq": 600, "checkpoint_interval": steps, "hyperparameters.steps_per_update": 1000}
    settings |= {"hyperparameters.buffer_size": steps, "network_settings.hidden_units": 128 if scale == 1 else 512}
    train(run.name, "--env", write_build(folder, "Crawler", arenas=100), "--steps", steps, *sets(settings))
    rows["export"] = call(tree, "export", "--checkpoint", run, "--output", folder / "models")
    rows["report"] = call(tree, "report", run)
    rows["resume"] = train(run.name, "--resume", "--steps", steps + 300)
    rows["load_policy"] = call(tree, "-c", ACT, run, program=[sys.executable])
    return rows


def both(scale: int) -> dict:
    rows = {}
    with versions() as trees:
        for name, tree in trees.items():
            with tempfile.TemporaryDirectory() as folder:
                rows[name] = time_calls(tree, Path(folder), scale)
    return rows


def main() -> None:
    rows = [need("calls", "calls:both", scale=scale) for scale in SCALES]
    for clock in ("wall", "cpu"):
        print(f"\n| Call | Usual size | Seconds, {clock} | Ratio to 1.1 | At ten times | Ratio to 1.1 |\n{'|---' * 6}|")
        for name, size in SIZES.items():
            pairs = [(row["now"][name][clock], row["1.1"][name][clock]) for row in rows]
            print(f"| {name} | {size} |" + "".join(f" {now:.1f} | {now / old:.2f} |" for now, old in pairs))


if __name__ == "__main__":
    main()
