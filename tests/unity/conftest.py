"""The kits that run Unity's own C#. They are built beforehand, into the folder that UNITY_KITS names."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.unity.runner.scripts import RUNNERS, Playthrough


def kit(name, needed):
    if not os.environ.get("UNITY_KITS"):
        pytest.skip("UNITY_KITS is not set")
    folder = Path(os.environ["UNITY_KITS"]).resolve() / name
    for file in needed:
        if not (folder / file).is_file():
            pytest.fail(f"UNITY_KITS lacks {folder / file}. See tests/unity/README.md.", pytrace=False)
    return folder


@pytest.fixture
def game(tmp_path, monkeypatch):
    """`game(scene)` gives the path for --env, and a function that reads the tally of each launch, oldest first."""
    folder = kit("runtime", ["game.sh", "game.dll", "relay.py"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("TALLY", str(tmp_path / "tally"))

    def tallies():
        paths = sorted(tmp_path.glob("tally-*.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        return [[json.loads(line) for line in path.read_text().splitlines()] for path in paths]

    def game(scene):
        monkeypatch.setenv("SCENE", scene)
        return folder / "game.sh", tallies

    return game


@pytest.fixture
def engines_kit():
    from tests.unity.engines.check import ENGINES

    return kit("engines", ["dotnet", *(f"{engine}/engine.dll" for engine in ENGINES)])


@pytest.fixture
def check_engines(engines_kit):
    """`check_engines(model, engines=ENGINES)` gives, for each engine in which an ONNX file fails, the reason."""
    from tests.unity.engines.check import ENGINES, check

    def check_engines(model, engines=ENGINES):
        return {engine: reason for engine, reason in check(engines_kit, Path(model), engines).items() if reason}

    return check_engines


@pytest.fixture(params=RUNNERS)
def play(request):
    """`play(script, model=None)` gives a `Playthrough`, in each version of ML-Agents in turn."""
    return partial(Playthrough, kit("runners", ["dotnet", f"{request.param}/runner.dll"]), request.param)
