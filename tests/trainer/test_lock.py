"""A run's folder on a file system without flock, as some clusters have."""

import errno
import subprocess
import sys

import pytest

from brains import UserError
from trainer.storage.run_folder import RunFolder, new_run_id

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")

HOLDER = """
import errno, fcntl, pathlib, sys
from trainer.storage.run_folder import RunFolder

def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

if sys.argv[2] == "False":
    fcntl.flock = flock
folder = RunFolder(pathlib.Path(sys.argv[1]), "run", resume=True, force=False)
print("open", flush=True)
sys.stdin.read()
"""


def lose_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)


def use(results):
    folder = RunFolder(results, "run", resume=True, force=False)
    folder.logs.mkdir(exist_ok=True)
    folder.close()


def test_a_run_that_ended_cleanly_opens_again(tmp_path, monkeypatch):
    lose_flock(monkeypatch)
    for _ in range(2):
        use(tmp_path)
        assert new_run_id(tmp_path, "run") == "run"  # it saved nothing
        assert not (tmp_path / "run" / ".lock").exists()


def test_so_does_one_with_the_empty_file_that_flock_and_earlier_releases_leave(tmp_path, monkeypatch):
    use(tmp_path)
    (tmp_path / "run" / ".lock").touch()
    lose_flock(monkeypatch)
    use(tmp_path)
    assert not (tmp_path / "run" / ".lock").exists()


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_second_trainer_is_refused_until_the_first_is_killed(tmp_path, monkeypatch, has_flock):
    if not has_flock:
        lose_flock(monkeypatch)
    command = [sys.executable, "-c", HOLDER, str(tmp_path), str(has_flock)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "open\n"
        assert new_run_id(tmp_path, "run") == "run-2"
        with pytest.raises(UserError, match="Another trainer is using"):
            use(tmp_path)
        holder.kill()
    use(tmp_path)
