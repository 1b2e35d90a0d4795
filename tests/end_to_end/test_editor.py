"""A day in the Editor: Play, pause, Stop, and Play again. The stand-in player dials in, as the Editor does."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from brains.envs.base import EnvOptions
from brains.errors import EditorStopped
from brains.loop.runner import EnvFactory
from tests.brains.test_unity_player import ACTIONS, eventually, free_port
from tests.support.player import make_build, read_tally
from trainer.storage.checkpoint import Checkpoint


def play(build, port):
    return subprocess.Popen([build, "--mlagents-port", str(port)])


def stop_twice_then_interrupt(folder, press_play_and_stop, *more):
    """The exit code, the output, and after each Stop the checkpoint's steps and the models' bytes."""
    port, output, seen = free_port(), folder / "output.txt", []
    flags = ["--env", "editor", "--base-port", str(port), "--run-id", "day", "--results-dir", str(folder)]
    flags += ["--set", "hyperparameters.buffer_init_steps=50", *more]
    with output.open("w") as file:
        trainer = subprocess.Popen([sys.executable, "-m", "cli", "train", *flags], stdout=file, stderr=file)
    try:
        for plays in range(3):
            while output.read_text().count("Press Play") <= plays:
                assert trainer.poll() is None, output.read_text()
                time.sleep(0.05)
            if plays:
                models = [path.read_bytes() for path in (folder / "day").glob("*.onnx")]
                seen.append((Checkpoint(folder / "day").steps, models))
            if plays < 2:
                press_play_and_stop(port)
        trainer.send_signal(signal.SIGINT)
        return trainer.wait(40), output.read_text(), seen
    finally:
        trainer.kill(), trainer.wait()


def check_the_day(code, output, seen):
    (first_steps, first_models), (steps, models) = seen
    assert 50 < first_steps < steps and first_models and first_models != models
    assert output.count("left Play mode") == output.count("Saved and exported") == 2
    assert code == 130 and "Starting it again" not in output and "Traceback" not in output


@pytest.mark.skipif(sys.platform == "win32", reason="it sends Ctrl-C as a signal")
def test_stop_saves_and_exports_and_the_next_play_carries_on_in_an_edited_game(tmp_path):
    builds = (make_build(tmp_path, "continuous", edited=edited, quit_after=500) for edited in (False, True))
    code, output, seen = stop_twice_then_interrupt(tmp_path, lambda port: play(next(builds), port).wait(60))
    check_the_day(code, output, seen)
    assert "sensor 'clock': new" in output and "continuous action 2: new" in output
    assert len(Checkpoint(tmp_path / "day").specs["Slider"].actions.ranges) == 3


@pytest.mark.parametrize(("launch", "limit"), [(0, None), (1, 0.1)], ids=["first", "later"])
def test_play_and_a_pause_may_take_any_time_and_a_crash_is_a_stop(launch, limit, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("brains.envs.base.TIMEOUT", 0.1)
    build, port = make_build(tmp_path, "continuous", sleep=0.05), free_port()
    factory = EnvFactory("editor", EnvOptions(base_port=port, timeout_wait=limit))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(factory.open, 0, launch)
        eventually(lambda: "Still waiting for Play" in caplog.text)
        editor = play(build, port)
        try:
            with closing(waiting.result()) as env:
                game = psutil.Process(read_tally(build)[0].pid)  # on Windows, `editor` is only the shell around it
                game.suspend()
                stepping = pool.submit(env.step, ACTIONS)
                eventually(lambda: "is paused" in caplog.text)
                game.resume()
                assert stepping.result().rows

                game.kill(), editor.wait()
                stepping, editor = pool.submit(env.step, ACTIONS), play(build, port)
                with pytest.raises(EditorStopped):
                    stepping.result()
        finally:
            editor.kill(), editor.wait()
