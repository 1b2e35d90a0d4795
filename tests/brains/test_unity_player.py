"""Finding, starting, losing and ending a Unity player."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from brains.envs.base import EnvOptions
from brains.envs.unity import builds, open_unity
from brains.envs.unity.builds import find_program
from brains.envs.unity.server import Server, has_ipv6
from brains.errors import EnvError, UserError
from tests.support.player import make_build, read_tally

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or file modes")
ACTIONS = {"Slider": np.zeros((8, 2), np.float32)}
ELF, EXE, MACH_O = b"\x7fELF", b"MZ\x90\0", b"\xcf\xfa\xed\xfe"


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def opened(build, **options):
    return contextlib.closing(open_unity(build, EnvOptions(**options)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write(path, content, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return path


@pytest.mark.parametrize(
    ("system", "magic", "files", "typed"),
    [
        ("Linux", ELF, ["my.apps/run[1]/G.x86_64"], ["my.apps/run[1]/G.x86_64", "my.apps/run[1]/G", "my.apps/run[1]"]),
        ("Linux", ELF, ["b/v1.2.x86_64", "b/v1.2.x86", "b/v1.2.exe", "b/UnityPlayer.so"], ["b", "b/v1.2"]),
        ("Linux", ELF, ["b/G", "b/G_Data/level0"], ["b", "b/G"]),
        ("Windows", EXE, ["b/G.exe", "b/UnityCrashHandler64.exe"], ["b", "b/G", "b/G.exe"]),
        ("macOS", MACH_O, ["b/G.app/Contents/MacOS/My Game"], ["b", "b/G", "b/G.app"]),
    ],
)
def test_a_build_is_found_by_file_stem_or_folder(tmp_path, monkeypatch, system, magic, files, typed):
    monkeypatch.setattr(builds, "SYSTEM", system)
    programs = [write(tmp_path / file, magic) for file in files]
    assert {find_program(tmp_path / path) for path in typed} == {programs[0]}


@posix
@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("two/Socer", r"no Unity build at .*Did you mean 'Soccer'.*gym:ID"),
        ("just unziped", "Did you mean 'just unzipped'"),
        ("nowhere/at/all", r"no Unity build at .*builtin:NAME"),
        ("notes", "no Unity build in"),
        ("two", r"several builds.*Soccer.x86_64.*Tennis.x86_64"),
        ("notes/config.yaml", "is not a program"),
        ("windows", "a build for Windows, and this is Linux"),
        ("mac/G.app", "a build for macOS, and this is Linux"),
        ("just unzipped", r"chmod \+x '.*just unzipped/G.x86_64'"),
        ("two/Soccer", "The system cannot start .*Soccer.x86_64: Exec format error"),
    ],
)
def test_a_bad_build_gets_its_cure(tmp_path, monkeypatch, typed, message):
    monkeypatch.setattr(builds, "SYSTEM", "Linux")
    write(tmp_path / "two/Soccer.x86_64", ELF)
    write(tmp_path / "two/Tennis.x86_64", ELF)
    write(tmp_path / "notes/config.yaml", b"behaviors:")
    write(tmp_path / "windows/G.exe", EXE)
    write(tmp_path / "mac/G.app/Contents/MacOS/G", MACH_O)
    write(tmp_path / "just unzipped/G.x86_64", ELF, 0o644)
    (tmp_path / "just unzipped/G_Data").mkdir()
    with pytest.raises(UserError, match=message):
        open_unity(tmp_path / typed, EnvOptions())


def test_instances_started_at_once_get_their_own_ports_and_outlive_their_threads(tmp_path):
    build = make_build(tmp_path / "my.apps [1]", "continuous")
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(4) as pool:
            place = build if sys.platform == "win32" else build.parent  # a folder is not searched for a .bat
            starts = pool.map(lambda copy: opened(place, copy=copy, seed=copy), range(4))
            envs = [stack.enter_context(start) for start in starts]
        for steps, env in enumerate(envs):
            for _ in range(steps):
                env.step(ACTIONS)
    launches = read_tally(build)
    assert len({launch.port for launch in launches}) == 4
    assert {launch.seed: launch.steps for launch in launches} == {0: 0, 1: 1, 2: 2, 3: 3}
    assert all(is_gone(launch.pid) for launch in launches)


def test_a_base_port_is_offset_by_the_instance_refused_while_busy_and_free_after(tmp_path):
    build, port = make_build(tmp_path, "continuous"), free_port()
    with opened(build, base_port=port - 2, copy=2), pytest.raises(UserError, match=f"Port {port} is busy"):
        opened(build, base_port=port)
    with opened(build, base_port=port):
        assert [launch.port for launch in read_tally(build)] == [port, port]
    with pytest.raises(UserError, match="no port 65536"):
        opened(build, base_port=65535, copy=1)


def test_the_server_listens_on_loopback_only():
    server = Server(None)
    owner = psutil if sys.platform == "win32" else psutil.Process()  # Wine does not say whose a socket is
    sockets = [item for item in owner.net_connections() if item.laddr.port == server.port]
    server.stop()
    hosts = {item.laddr.ip.removeprefix("::ffff:") for item in sockets if item.status == psutil.CONN_LISTEN}
    assert hosts == ({"127.0.0.1", "::1"} if has_ipv6() else {"127.0.0.1"})


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6")
def test_a_port_that_is_busy_on_ipv6_alone_is_busy():
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as other, pytest.raises(UserError, match="busy"):
        Server(other.getsockname()[1])


def test_the_editor_is_waited_for_and_may_leave(tmp_path, caplog):
    build, port = make_build(tmp_path, "continuous", quit_after=1), free_port()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(opened, None, base_port=port)
        eventually(lambda: f"port {port}. Press Play" in caplog.text)
        with subprocess.Popen([build, "--mlagents-port", str(port)]), waiting.result() as env:
            assert list(env.specs) == ["Slider"]
            with pytest.raises(EnvError, match="left Play mode"):
                env.step(ACTIONS)
    with pytest.raises(EnvError, match=f"Editor never connected to port {port}"):
        opened(None, base_port=port, timeout_wait=0.1)
    with pytest.raises(UserError, match="Editor runs only one instance"):
        opened(None, copy=1)


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"crash_after": 0}, "exited with code 3.*NullReferenceException"),
        ({"crash_after": 2}, "exited with code 3.*NullReferenceException"),
        ({"crash_after": 2, "version": "API-4"}, "exited with code 3.*NullReferenceException"),
        ({"quit_after": 2}, "exited with code 0.*Application.Quit"),
    ],
)
def test_an_exit_is_noticed_without_waiting_for_the_timeout(tmp_path, knobs, message):
    build = make_build(tmp_path, "continuous", **knobs)
    with pytest.raises(EnvError, match=f"(?s){message}"), opened(build, timeout_wait=1e6) as env:
        env.reset()
        for _ in range(2):
            env.step(ACTIONS)


@posix
def test_what_a_player_prints_is_part_of_the_tail(tmp_path):
    build = write(tmp_path / "G.x86_64", b"#!/bin/sh\necho 'libGL.so: cannot open \xff' >&2\nkill -TERM $$\n")
    with pytest.raises(EnvError, match=r"(?s)exited with code -15 \(Terminated.*libGL.so: cannot open"):
        opened(build)


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"never_connect": True}, "never connected.*a click in the menu"),
        ({"hang_after": 1}, "stopped answering.*Stuck"),
    ],
)
def test_a_silent_player_is_reported_and_killed(tmp_path, knobs, message):
    build = make_build(tmp_path, "continuous", **knobs)
    with pytest.raises(EnvError, match=f"(?s){message}"), opened(build, timeout_wait=4) as env:
        env.step(ACTIONS)
    assert is_gone(read_tally(build)[0].pid)


def test_a_crash_leaves_its_log_and_the_next_launch_works(tmp_path):
    build = make_build(tmp_path, "continuous", crash_after=1, once=True)
    with opened(build, log_dir=tmp_path) as env:
        for _ in range(2):
            with pytest.raises(EnvError, match="code 3"):
                env.step(ACTIONS)
    with opened(build, log_dir=tmp_path) as env:
        env.step(ACTIONS)
    assert "NullReference" in (tmp_path / "Player-0-prev.log").read_text()
    assert "NullReference" not in (tmp_path / "Player-0.log").read_text()


def test_a_users_own_log_file_is_used(tmp_path):
    build = make_build(tmp_path, "continuous", crash_after=0)
    with pytest.raises(EnvError, match="NullReference"):
        opened(build, env_args=("-logFile", str(tmp_path / "mine.log")))
    assert read_tally(build)[0].arguments.count("-logFile") == 1


def test_close_wakes_a_waiting_step_and_may_be_repeated(tmp_path):
    build = make_build(tmp_path, "continuous", hang_after=1)
    with opened(build, timeout_wait=1e6, log_dir=tmp_path) as env, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(env.step, ACTIONS)
        eventually(lambda: "Stuck" in (tmp_path / "Player-0.log").read_text())
        env.close()
        with pytest.raises(EnvError, match="was closed"):
            waiting.result()
    assert is_gone(read_tally(build)[0].pid)


@posix
def test_ctrl_c_interrupts_a_step_and_a_reset_recovers(tmp_path):
    with opened(make_build(tmp_path, "pair", sleep=0.6, late=0)) as env:
        actions = {"Walker": np.zeros((4, 1), int)}
        env.step(actions)
        env.step(actions)
        assert "Lifter" not in env.specs  # its spec comes with the answer that Ctrl-C cuts off
        threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            env.step(actions)
            time.sleep(20)  # a late signal must not reach pytest itself
        rows = env.reset().rows["Walker"]
        assert (rows.ids, rows.rewards) == ([-7, -5, -3, -1], [0] * 4)
        assert "Lifter" in env.specs


TRAINER = """
import os, sys, time, numpy, pathlib
from brains.envs.base import EnvOptions
from brains.envs.unity import open_unity
env = open_unity(pathlib.Path(sys.argv[1]), EnvOptions(log_dir=pathlib.Path(sys.argv[1]).parent))
step = lambda: env.step({"Slider": numpy.zeros((8, 2))})
"""


@contextlib.contextmanager
def trainer(build, code):
    command = [sys.executable, "-c", TRAINER + code, build]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("victims", ["trainer", "trainer and watchdog", "watchdog"])
def test_a_hung_player_does_not_survive_a_kill(tmp_path, victims):
    if victims != "trainer" and sys.platform != "linux":
        pytest.skip("only Linux ties a process to its parent")
    build, log = make_build(tmp_path, "continuous", hang_after=1), tmp_path / "Player-0.log"
    with trainer(build, "step()") as process:
        eventually(lambda: log.exists() and "Stuck" in log.read_text())
        player = psutil.Process(read_tally(build)[0].pid)
        watchdog = player.parent()
        if victims == "trainer and watchdog":
            watchdog.suspend()
        if "trainer" in victims:
            process.kill()
        if "watchdog" in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                watchdog.kill()
        eventually(lambda: is_gone(player.pid) and is_gone(watchdog.pid))
        assert process.wait(20) != 0


@posix
def test_a_player_behind_a_launch_script_does_not_survive_either(tmp_path):
    build, log = make_build(tmp_path, "continuous", hang_after=1), tmp_path / "Player-0.log"
    script = write(tmp_path / "launch.sh", f'#!/bin/sh\n"{build}" "$@" &\nwait\n'.encode())
    with trainer(script, "step()") as process:
        eventually(lambda: log.exists() and "Stuck" in log.read_text())
        process.kill()
        eventually(lambda: is_gone(read_tally(build)[0].pid))


def test_a_script_that_never_closes_still_ends_with_its_player(tmp_path):
    build = make_build(tmp_path, "continuous")
    with trainer(build, "step(); raise SystemExit(7)") as process:
        assert process.wait(30) == 7
    eventually(lambda: is_gone(read_tally(build)[0].pid))


@posix
def test_the_terminals_ctrl_c_leaves_the_player_to_the_trainer(tmp_path):
    build = make_build(tmp_path, "continuous")
    # In naps, as the trainer waits: a signal that lands just before a sleep begins is not seen until it ends.
    code = (
        "try:\n print(flush=True)\n while True: time.sleep(0.1)\n"
        "except KeyboardInterrupt:\n time.sleep(0.2); step(); env.close()"
    )
    with trainer(build, code) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 0
    launch = read_tally(build)[0]
    assert (launch.steps, launch.told_to_quit) == (1, True)
