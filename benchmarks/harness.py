"""Runs one trial in a fresh, single-threaded process, and keeps the results."""

import hashlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
MEASURED = [".", ":!docs", ":!*.md", ":!benchmarks/results"]  # the files that can change a measurement
# mlagents-learn listens on every interface, so it runs in a network namespace with no way out.
OFFLINE = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
PEER = [*OFFLINE, os.environ.get("MLAGENTS_LEARN", "mlagents-learn")]
RELEASE = "a9bc906"  # 1.1
TRAINER = [sys.executable, "-m", "cli"]  # that of the folder in which it is run


def commit() -> str:
    """The last commit that changed the code. After a plus comes a digest of the changes since, if there are any."""

    def git(*words: str) -> bytes:
        return subprocess.run(["git", *words, "--", *MEASURED], cwd=ROOT, capture_output=True, check=True).stdout

    last, changes = git("log", "-1", "--format=%H").decode()[:10], git("diff", "--binary", "HEAD")
    for name in git("ls-files", "-z", "--others", "--exclude-standard").split(b"\0"):
        if name.endswith((b".py", b".yaml")):
            changes += name + (ROOT / os.fsdecode(name)).read_bytes()
    return f"{last}+{hashlib.sha256(changes).hexdigest()[:8]}" if changes else last


def trial(function: str, **arguments: object) -> dict:
    """The commit, the arguments, and what `benchmarks.<function>` returns for them."""
    row = {"trial": function, "commit": commit(), **arguments}
    command = [sys.executable, "-m", "benchmarks.harness", function, json.dumps(arguments)]
    variables = os.environ | ONE_THREAD | {"PYTHON": sys.executable}  # the kit of Unity's runtime relays through it
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{function} {arguments} failed:\n{done.stderr}")
    row |= json.loads(done.stdout.splitlines()[-1])
    print({key: value for key, value in row.items() if key != "curve"}, flush=True)
    return row


@contextmanager
def versions() -> Iterator[dict[str, Path]]:
    """The folders of today's code and of release 1.1, both compiled, as an installed package is."""
    with tempfile.TemporaryDirectory() as folder:
        packages = ["agents", "brains", "trainer", "cli.py"]
        archive = subprocess.run(["git", "archive", RELEASE, *packages], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for tree in (ROOT, folder):
            subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], cwd=tree, check=True)
        yield {"now": ROOT, "1.1": Path(folder)}


def save(name: str, rows: list[dict]) -> None:
    """Rows that name no commit were measured just now."""
    now = commit()
    write(name, [row if "commit" in row else row | {"commit": now} for row in rows])


def write(name: str, rows: list[dict]) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def load(name: str) -> list[dict]:
    path = RESULTS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def need(results: str, function: str, **arguments: object) -> dict:
    """A long trial's row, measured on today's code. It takes the place of a row from other code.

    A row from this very code is not measured again, so that a benchmark can be stopped and started again.
    """
    wanted = json.loads(json.dumps({"trial": function, **arguments}))  # as stored, with lists for tuples

    def place(rows: list[dict]) -> int:
        return next((index for index, row in enumerate(rows) if row.items() >= wanted.items()), len(rows))

    rows = load(results)
    if (index := place(rows)) < len(rows) and rows[index].get("commit") == commit():
        return rows[index]
    row = trial(function, **arguments)
    with FileLock(Path(tempfile.gettempdir(), "benchmark-results.lock")):  # benchmarks may run side by side
        rows = load(results)
        index = place(rows)
        write(results, [*rows[:index], row, *rows[index + 1 :]])
    return row


if __name__ == "__main__":
    print(json.dumps(pkgutil.resolve_name(f"benchmarks.{sys.argv[1]}")(**json.loads(sys.argv[2]))))
