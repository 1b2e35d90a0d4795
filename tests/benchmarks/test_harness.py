import shutil
import subprocess

import pytest

from benchmarks import harness


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A repository whose one benchmark reports a number in its code. Returns a way to run git there."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    (tmp_path / "benchmarks").mkdir()
    shutil.copy(harness.__file__, tmp_path / "benchmarks")
    (tmp_path / "benchmarks" / "__init__.py").touch()
    set_score(tmp_path, 1)
    monkeypatch.setattr(harness, "ROOT", tmp_path)
    monkeypatch.setattr(harness, "RESULTS", tmp_path / "benchmarks" / "results")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def git(*words):
        options = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *options, *words], cwd=tmp_path, check=True, capture_output=True).stdout.decode()

    git("init")
    git("add", "-A")
    git("commit", "-m", "Start")
    return git


def set_score(root, score):
    source = f"import os\ndef run(seed):\n    return {{'score': {score}, 'process': os.getpid()}}\n"
    (root / "benchmarks" / "toy.py").write_text(source)


def test_a_row_names_its_commit_and_outlasts_changes_to_docs_and_results(project, tmp_path):
    row = harness.need("toy", "toy:run", seed=0)
    assert row["commit"] == project("rev-parse", "HEAD")[:10]
    (tmp_path / "README.md").write_text("It scores 1.")
    project("add", "-A")
    project("commit", "-m", "Keep the figure")
    assert harness.need("toy", "toy:run", seed=0) == row


def test_a_change_of_the_code_is_measured_afresh(project, tmp_path):
    other = {"trial": "toy:run", "seed": 1, "score": 0}
    harness.write("toy", [other | {"seed": 0}, other])
    for score in (1, 2, 3):
        set_score(tmp_path, score)
        assert harness.need("toy", "toy:run", seed=0)["score"] == score
    newest, untouched = harness.load("toy")
    assert newest["score"] == 3 and "+" in newest["commit"]
    assert untouched == other
