"""Makes Ctrl-C and SIGTERM wait for a moment at which the run can be saved."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


class Terminated(KeyboardInterrupt):
    """Another signal than Ctrl-C's asked for the end."""

    def __init__(self, number: int) -> None:
        self.signal = number


class Interrupts:
    """Inside the `with`, a signal raises at once only if `is_safe()`, or if it is the second. Else `check` does."""

    def __init__(self, is_safe: Callable[[], bool]) -> None:
        self.is_safe = is_safe
        self.saving = False  # then even a second one waits
        self._pending: KeyboardInterrupt | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
                number = getattr(signal, name, None)
                # A signal that nohup ignores stays ignored.
                if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if kind is None:
            self.check()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        again, self._pending = self._pending, KeyboardInterrupt() if number == signal.SIGINT else Terminated(number)
        if not self.saving and (again or self.is_safe()):
            self.check()

    def check(self) -> None:
        if self._pending:
            raise self._pending
