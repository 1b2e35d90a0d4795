"""The process that Ray starts for an actor, and how the user's own code gets there."""

import logging
import os
import pickle
import random
import sys
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from agents.compile import eager_mode
from trainer.actors.messages import Job
from trainer.actors.worker import Worker
from trainer.training.evaluation import Weights

PACKAGES = ("agents", "brains", "trainer")


class Home(NamedTuple):
    """Where the trainer runs."""

    folder: str
    import_path: list[str]
    modules: dict[str, bytes]  # by relative path, those imported from the working folder or from beside the script

    @classmethod
    def here(cls) -> "Home":
        roots, modules = {Path.cwd(), Path(sys.path[0]).absolute()}, {}
        for name, module in list(sys.modules.items()):
            file, stem = getattr(module, "__dict__", {}).get("__file__"), name.replace(".", "/")
            if isinstance(file, str) and name.partition(".")[0] not in PACKAGES:
                for relative in (f"{stem}.py", f"{stem}/__init__.py"):
                    if any(root / relative == Path(file) for root in roots):
                        with suppress(FileNotFoundError):
                            modules[relative] = Path(file).read_bytes()
        return cls(str(Path.cwd()), [str(Path(entry).absolute()) for entry in sys.path], modules)

    def enter(self, scratch: Path) -> None:
        """The copied modules come last, so they serve only on a machine that lacks the originals."""
        with suppress(OSError):
            os.chdir(self.folder)
        for relative, source in self.modules.items():
            (scratch / relative).parent.mkdir(parents=True, exist_ok=True)
            (scratch / relative).write_bytes(source)
        sys.path += [entry for entry in [*self.import_path, str(scratch)] if entry not in sys.path]


class Host:
    """Messages are pickled by hand: Ray would read them before `Home.enter`, and hand out read-only arrays."""

    def __init__(self, home: Home) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="trainer-actor-")
        home.enter(Path(self._scratch.name))
        torch.set_num_threads(1)
        threadpool_limits(1)
        self._notes: SimpleQueue[logging.LogRecord] = SimpleQueue()
        for name in PACKAGES:
            logging.getLogger(name).addHandler(QueueHandler(self._notes))

    def call(self, method: str, message: bytes, weights: Weights | None = None) -> bytes:
        """The pickled report of one of the worker's methods. The first call is "open", with the job."""
        arguments = pickle.loads(message)
        if method == "open":
            self._is_eager = arguments[0].eager
            self._worker, arguments = self._employ(*arguments), ()
        with eager_mode() if self._is_eager else nullcontext():
            report = getattr(self._worker, method)(*arguments, *([weights] if weights else []))
        while not self._notes.empty():
            note = self._notes.get()
            report.notes.append((note.levelno, note.getMessage()))
        if method == "close":
            self._scratch.cleanup()
        return pickle.dumps(report)

    def _employ(self, job: Job) -> Worker:
        options = job.env_factory.options
        for seeder in (random.seed, np.random.seed, torch.manual_seed):  # for the user's wrappers and callbacks
            seeder(options.seed + options.copy)
        if options.log_dir and not options.log_dir.parent.is_dir():  # the run's folder is on another machine
            job = job._replace(env_factory=replace(job.env_factory, options=replace(options, log_dir=None)))
        return Worker(job)
