"""Shows how a run goes: a bar on a terminal, and plain lines elsewhere. All of it on stderr."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from trainer.bottleneck import Shares
from trainer.callbacks import default_end_of_episode_score_display_fn
from trainer.scores import Scores, format_score
from trainer.training.scoreboard import Standing

LINE_SECONDS = 10


class _ForgivingStream:
    """Stands for stdout or stderr, and drops what cannot be written, as to a pipe whose reader has left."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt("write", text)
        return len(text)

    def flush(self) -> None:
        self._attempt("flush")

    def isatty(self) -> bool:
        return bool(self._attempt("isatty"))

    def _attempt(self, method: str, *arguments: str) -> Any:
        try:
            return self._stream and getattr(self._stream, method)(*arguments)  # pythonw has no streams
        except OSError:
            # What is left in the buffer would fail again when Python exits.
            with suppress(OSError, ValueError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        except ValueError:  # it is closed, or cannot encode the text
            return None


@contextmanager
def forgiving_terminal() -> Iterator[None]:
    """Inside this no print fails, whether it is ours, the environment's or a callback's."""
    out, err = (s if isinstance(s, _ForgivingStream) else _ForgivingStream(s) for s in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):  # type: ignore[type-var]
        yield


class ProgressBar:
    """The time and the speed that it shows go by `clock`, which may stand still while the game does."""

    def __init__(self, shown: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._shown, self._clock = shown, clock
        self._bar = None
        if shown and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar:14}| {elapsed}<{remaining}  {desc}"
            self._bar = tqdm(total=1.0, bar_format=layout, dynamic_ncols=True, smoothing=0)
        self._started, self._last = clock(), time.monotonic()
        self._first: tuple[float, int] | None = None  # the share and steps that a resumed run starts with
        self._status = ""

    def show(self, display: Callable[..., str | None], episode: int, score: float, scores: Scores) -> None:
        """The default display's line joins the bar, and a user's own lines scroll above it."""
        line = display(episode, score, scores)
        if display is default_end_of_episode_score_display_fn:
            self._status = line or ""
        elif line:
            tqdm.write(str(line), file=sys.stderr)

    @property
    def is_due(self) -> bool:
        return self._first is None or time.monotonic() - self._last > (LINE_SECONDS if self._bar is None else 0.2)

    def update(
        self,
        share: float,
        steps: int,
        standings: Mapping[str, Standing],
        lessons: Sequence[str] = (),
        time_shares: Shares | None = None,
    ) -> None:
        seconds, self._last = self._clock() - self._started, time.monotonic()
        if self._first is None:
            self._first = share, steps
        if not self._shown or steps == self._first[1]:
            return
        rate = (steps - self._first[1]) / max(seconds, 1e-9)
        parts = [printable(part) for part in [*map(_standing, standings, standings.values()), *lessons]]
        text = " | ".join(
            filter(None, [*parts, f"{steps:,} steps, {rate:,.0f}/s", str(time_shares or ""), self._status])
        )
        if self._bar is None:
            tqdm.write(f"{min(share, 1):4.0%} {tqdm.format_interval(seconds)} | {text}", file=sys.stderr)
        else:
            self._bar.initial, self._bar.n = self._first[0], min(share, 1)
            self._bar.last_print_t = now = time.time()  # tqdm ends its line only if this is past the start
            self._bar.start_t = now - seconds
            self._bar.set_description_str(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _standing(name: str, standing: Standing) -> str:
    score, unfinished = standing
    if score is None:
        return f"{name} has no score yet" + f" ({unfinished:,} still playing)" * bool(unfinished)
    return f"{name} {format_score(score)}" + f" ({unfinished:,} still in long episodes)" * bool(unfinished)


class NoteHandler(logging.Handler):
    """Writes the packages' notes above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + "\n".join(map(printable, self.format(record).splitlines())), file=sys.stderr)


def printable(name: str) -> str:
    """A name from a build or config, with nothing in it that a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)
