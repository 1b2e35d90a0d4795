"""The learner's handle on one launch of an actor: its calls in flight, and whether it still answers."""

import pickle
import textwrap
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from brains.errors import UserError
from trainer.actors.cluster import import_ray
from trainer.actors.host import Home, Host
from trainer.actors.messages import Job, Report

NAP = 0.1  # seconds in one wait, after which the caller can see to Ctrl-C
START_SECONDS = 120  # for Ray to start a process, and for that to import torch
CLOSE_SECONDS = 5
# Actors mostly wait for a player, so many may share a core. Asking for some still spares nodes that offer none.
CPU_SHARE = 0.01


def pack(*arguments: Any) -> bytes:
    try:
        return import_ray().cloudpickle.dumps(arguments)
    except Exception as error:
        raise UserError(
            f"The environment, wrappers, callbacks and agents must travel to the actors, and one cannot ({error}). "
            "Pass a function that makes the environment, and keep open files, locks and the Trainer out of callbacks."
        ) from error


class Remote:
    """Calls are answered in order."""

    def __init__(self, name: str, number: int, launch: int, home: Home, job: Job) -> None:
        self.name = name
        self.number = number
        self.launch = launch
        self.known: set[str] = set()  # the behaviours that it has been told about
        self.weights: Any = None  # Ray's reference to those that it was sent last
        self.calls: deque[tuple[Any, int]] = deque()  # each with the lesson that it was sent in
        self._ray = import_ray()
        # Longer than its own wait for a player, which explains itself better.
        self._patience = 2 * job.env_factory.options.timeout + 5
        self._started = False
        self._silence, self._looked = 0.0, time.monotonic()
        self._host = self._ray.remote(num_cpus=CPU_SHARE, scheduling_strategy="SPREAD")(Host).remote(home)
        self.send("open", job)

    def send(self, method: str, *arguments: Any, weights: Any = None, lesson: int = 0) -> None:
        news, self.weights = None if weights is self.weights else weights, weights
        self.calls.append((self._host.call.remote(method, pack(*arguments), news), lesson))

    def _take(self) -> tuple[Report, int]:
        call, lesson = self.calls.popleft()
        self._started, self._silence, self._looked = True, 0.0, time.monotonic()
        try:
            return pickle.loads(self._ray.get(call)), lesson
        except self._ray.exceptions.RayTaskError as error:  # a mistake in code or config, which no restart cures
            if isinstance(error.cause, UserError):
                raise UserError(f"{self.name}: {error.cause}") from error
            raise
        except self._ray.exceptions.RayError as error:
            reason = textwrap.shorten(str(error).strip().splitlines()[-1], 160)
            return Report(failure=f"Its process or its machine is gone. Ray says: {reason}"), lesson

    def _is_overdue(self) -> bool:
        now = time.monotonic()
        # A long gap is the learner's own: it was saving, or the machine slept.
        self._silence, self._looked = self._silence + min(now - self._looked, 1), now
        return self._silence > self._patience + (0 if self._started else START_SECONDS)

    def kill(self) -> None:
        """Its players end with it."""
        self._ray.kill(self._host)


def poll(remotes: Sequence[Remote]) -> list[tuple[Remote, Report, int]]:
    """The next report of each that has one, with its lesson, so that none is favoured. A silent one gets a failure."""
    ray, heads = import_ray(), {remote.calls[0][0]: remote for remote in remotes if remote.calls}
    ray.wait(list(heads), timeout=NAP)
    ready = set(ray.wait(list(heads), num_returns=len(heads), timeout=0)[0])
    reports = []
    for call, remote in heads.items():
        if call in ready:
            reports.append((remote, *remote._take()))
        elif remote._is_overdue():
            failure = f"It has not answered for {remote._silence:.0f} s. --timeout-wait allows more time."
            reports.append((remote, Report(failure=failure), 0))
    return reports


def dismiss(remotes: Sequence[Remote]) -> None:
    """Let them close their environments, if they can do so soon."""
    try:
        for remote in remotes:
            remote.send("close")
        if calls := [remote.calls[-1][0] for remote in remotes]:
            import_ray().wait(calls, num_returns=len(calls), timeout=CLOSE_SECONDS)
    finally:
        for remote in remotes:
            remote.kill()
