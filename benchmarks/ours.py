"""Our side of the trials, run through the command line as a user would."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import cli


def command(*arguments: object) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        cli.main([str(argument) for argument in arguments], standalone_mode=False)
    return output.getvalue()


def sets(settings: dict) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def learn(flags: list, seed: int = 0, episodes: int = 0, evaluate: list | None = None, player: str = "") -> dict:
    """`trainer train FLAGS`, timed without the imports, then greedy play of its final checkpoint."""
    import onnx  # noqa: F401

    cli._import_packages()  # as the command does, which keeps them from the garbage collector

    with tempfile.TemporaryDirectory() as folder:
        if player:
            from tests.support.player import make_build

            flags = ["--env", make_build(folder, player), *flags]
        wall, cpu = time.perf_counter(), time.process_time()
        command("train", "--results-dir", folder, "--run-id", "run", "--seed", seed, *flags)
        result: dict = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "curve": {}}
        run = Path(folder) / "run"
        for row in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()[1:]):
            if (score := row["values"].get("Environment/Cumulative Reward")) is not None:
                result["curve"].setdefault(row["brain"], []).append([row["step"], round(score, 3)])
        if episodes:
            flags = ["--checkpoint", run, "--episodes", episodes, "--seed", 1000 + seed, "--json", *(evaluate or [])]
            scores = json.loads(command("evaluate", *flags))
            result |= {"score": scores["mean"], "brains": {name: b["mean"] for name, b in scores["brains"].items()}}
    return result
