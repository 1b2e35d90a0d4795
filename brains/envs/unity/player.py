"""A running build: its command line, its log and its end."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from brains.envs.base import EnvOptions
from brains.errors import EnvError, UserError

_TAIL_BYTES, _TAIL_LINES = 4000, 15


class Player:
    """Starts `program` under the watchdog script, and calls `on_exit` from another thread when it has ended."""

    def __init__(self, program: Path, port: int, options: EnvOptions, on_exit: Callable[[], None]) -> None:
        self._program = program
        self._scratch = tempfile.TemporaryDirectory(prefix="unity-player-", ignore_cleanup_errors=True)
        self._console = Path(self._scratch.name, "console.log")  # where a missing library is reported

        arguments = ["-nographics", "-batchmode"] if options.no_graphics else []
        arguments += ["--mlagents-port", str(port), "--port", str(port)]  # each protocol overlooks the other's flag
        lowered = [argument.lower() for argument in options.env_args[:-1]]
        if "-logfile" in lowered:
            self._log = Path(options.env_args[lowered.index("-logfile") + 1])
        else:
            self._log = _fresh_log(options.log_dir or Path(self._scratch.name), options.copy)
            arguments += ["-logFile", str(self._log)]

        # gRPC would send even a call to localhost through the user's proxy.
        no_proxy = ",".join(filter(None, ["localhost", os.environ.get("no_proxy")]))
        watchdog = [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))]
        # A session or process group of its own keeps the terminal's Ctrl-C from the player.
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        with self._console.open("wb") as console:
            self._watchdog = subprocess.Popen(
                [*watchdog, str(program), *arguments, *options.env_args],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=console,
                env={**os.environ, "no_proxy": no_proxy},
                start_new_session=True,
                creationflags=flags,
            )
        self._exit_status = ""
        self._ended = threading.Event()
        threading.Thread(target=self._watch, args=(on_exit,), daemon=True).start()

    def _watch(self, on_exit: Callable[[], None]) -> None:
        assert self._watchdog.stdout
        with self._watchdog.stdout as pipe:
            status = pipe.read().decode()
        if not status and sys.platform != "win32":  # the watchdog itself was killed
            with contextlib.suppress(OSError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
        code = self._watchdog.wait()
        self._exit_status = status or str(code)
        self._ended.set()
        on_exit()

    def has_ended(self, patience: float) -> bool:
        return self._ended.wait(patience)

    def exit_error(self) -> Exception:
        """The error that says how the player ended."""
        if not self._exit_status.lstrip("-").isdecimal():
            return UserError(
                f"The system cannot start {self._program}: {self._exit_status}. "
                "Check that the build is complete and made for this machine's processor."
            )
        code = int(self._exit_status)
        cause = f" ({signal.strsignal(-code)})" if code < 0 else ""
        return EnvError(f"The Unity player {self._program.name} exited with code {code}{cause}.{self.log_tail()}")

    def log_tail(self) -> str:
        """The last lines that it wrote, to append to a message."""
        lines = _last_lines(self._console) + _last_lines(self._log)
        return "\n  ".join(["\nThe end of its log:", *lines]) if lines else "\nIts log is empty."

    def stop(self, patience: float) -> None:
        """Give it `patience` seconds to quit, then kill it."""
        assert self._watchdog.stdin
        try:
            self._ended.wait(patience)
        finally:
            with contextlib.suppress(OSError), self._watchdog.stdin as pipe:
                pipe.write(b"\n")
        self._ended.wait(10)
        self._scratch.cleanup()


def _fresh_log(folder: Path, instance: int) -> Path:
    """The path of an instance's log. The previous one, which may tell of a crash, is moved aside."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder.absolute() / f"Player-{instance}.log"
    with contextlib.suppress(OSError):
        log.replace(log.with_stem(f"{log.stem}-prev"))
    return log


def _last_lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return [line for line in file.read().decode(errors="replace").splitlines() if line.strip()][-_TAIL_LINES:]
