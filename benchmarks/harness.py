"""Runs one trial in a fresh, single-threaded process, and keeps the results."""

import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def trial(function: str, **arguments: object) -> dict:
    """The arguments, and what `benchmarks.<function>` returns for them."""
    command = [sys.executable, "-m", "benchmarks.harness", function, json.dumps(arguments)]
    variables = os.environ | ONE_THREAD | {"PYTHON": sys.executable}  # the kit of Unity's runtime relays through it
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{function} {arguments} failed:\n{done.stderr}")
    row = {"trial": function, **arguments, **json.loads(done.stdout.splitlines()[-1])}
    print({key: value for key, value in row.items() if key != "curve"}, flush=True)
    return row


def keep_to_one_core() -> None:
    """This thread, and the threads and processes that it starts from now on. It needs Linux."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def save(name: str, rows: list[dict]) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def load(name: str) -> list[dict]:
    path = RESULTS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def need(results: str, function: str, **arguments: object) -> dict:
    """A long trial's row. It runs only if the results lack it, so that a benchmark can be stopped and started again."""
    for row in load(results):
        if row.items() >= {"trial": function, **arguments}.items():
            return row
    row = trial(function, **arguments)
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{results}.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")
    return row


if __name__ == "__main__":
    print(json.dumps(pkgutil.resolve_name(f"benchmarks.{sys.argv[1]}")(**json.loads(sys.argv[2]))))
