"""Several instances of one environment: they step side by side, and a crashed one is started again."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np

from brains.changes import check_play
from brains.envs.base import Env, Sampler, Tick
from brains.envs.restarts import NO_RATE_LIMIT, RateLimit, RestartQuota
from brains.errors import EditorStopped, EnvError, UserError
from brains.specs import BrainSpec

log = logging.getLogger(__name__)

Request = Mapping[str, np.ndarray] | bool  # actions, or the train_mode of a reset
NAP = 0.25  # seconds of one wait, as Windows delivers no Ctrl-C during it
SENDING = 0.0005  # seconds that it takes to get a request on its way


class EnvPool:
    """`open_instance(instance, launch)` starts an instance; `launch` is 0 at first, and new for each restart.

    Instances in other processes answer when they are ready, so that a slow one holds up no other. Those in this process
    step in turn on the caller's thread: they may share global generators, or hold what belongs to one thread.
    """

    def __init__(
        self,
        open_instance: Callable[[int, int], Env],
        count: int = 1,
        max_restarts: float = 0,
        rate: RateLimit = NO_RATE_LIMIT,
    ) -> None:
        self.count = count
        self.restarts = 0
        self.exchanging = False  # while true, no agent is in the middle of an update
        # Work for the time in which the instances step on their threads. It can ask whether one has answered.
        self.meanwhile: Callable[[Callable[[], bool]], None] | None = None
        self.waited = 0.0  # seconds in which the caller did nothing but wait for the game
        self.between_plays = 0.0  # seconds in which the Editor was out of Play mode
        self._stepping = [0.0] * count  # seconds in which each instance's game was at work
        self._decoding = [0.0] * count  # CPU seconds that each instance's last answer cost this process
        self.on_stop: Callable[[], None] | None = None  # called before the wait for the Editor's next Play
        self.envs: list[Env] = []
        self._plays = 0  # of the Editor, after its first
        self._awaits_play = False
        self._open_instance = open_instance
        self._max_restarts = max_restarts
        self._quota = RestartQuota(max_restarts, rate)
        self._parameters: dict[str, float | Sampler] = {}
        self._stale: set[int] = set()  # instances that have yet to hear of new parameters
        self._resting: set[int] = set()  # closed until their next request
        self._specs: dict[str, BrainSpec] = {}  # as each behaviour was first seen
        self._checked: dict[int, tuple[Env, int]] = {}  # by instance, the env last checked and its behaviours' count
        self._threads = ThreadPoolExecutor(count, "env")
        self._running: dict[Future[Tick | None], int] = {}
        self._lock = threading.Lock()
        self._closed = False
        try:
            self._open_all()
        except BaseException:
            self.close()
            raise
        self._specs |= self.envs[0].specs
        self.external = self.envs[0].external

    def _open_all(self) -> None:
        self.envs.append(self._open_instance(0, 0))
        if not self.envs[0].external:
            self.envs += [self._open_instance(instance, 0) for instance in range(1, self.count)]
            return
        starts = [self._threads.submit(self._open_instance, instance, 0) for instance in range(1, self.count)]
        try:
            while wait(starts, NAP).not_done:
                pass
        except BaseException:  # Ctrl-C must leave no player behind, however late it comes up
            for start in starts:
                start.add_done_callback(_close_if_open)
            raise
        self.envs += [start.result() for start in starts if not start.exception()]
        for start in starts:
            start.result()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def stepping(self) -> float:
        """The seconds in which an instance's game was at work, on average."""
        return sum(self._stepping) / self.count

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        """Each instance gets the parameters before its next step or reset."""
        self._parameters.update(parameters)
        self._stale = set(range(self.count))

    def expect(self, specs: Sequence[BrainSpec]) -> None:
        """These behaviours have changed, and their brains with them."""
        self._specs |= {spec.name: spec for spec in specs}

    def rest(self) -> None:
        """End the instances that run in other processes. The next request to each, a reset, starts it again."""
        if self.busy:
            self.exchange({}, everyone=True)
        if self.external:
            self._resting = set(range(self.count))
            for env in self.envs:
                env.close()

    def exchange(self, requests: Mapping[int, Request], everyone: bool = False) -> list[tuple[int, Tick | None]]:
        """Send the requests, and return (instance, answer) for those that are ready. None stands for a restart."""
        if self._awaits_play and requests:
            self._await_play()
        if self.external:
            self._running |= {self._threads.submit(self._relay, *asked): asked[0] for asked in requests.items()}
            if self.meanwhile:
                # The threads need the interpreter to send, and would wait long for it once the work has begun.
                wait(self._running, SENDING * len(requests), FIRST_COMPLETED)
                self.meanwhile(self._has_answer)
        self.exchanging = True
        try:
            return self._collect(everyone) if self.external else self._in_turn(requests)
        finally:
            self.exchanging = False

    def _has_answer(self) -> bool:
        return any(future.done() for future in self._running)

    def _await_play(self) -> None:
        """On the caller's thread, so that Ctrl-C ends the wait."""
        if self.on_stop:
            self.on_stop()
        self.exchanging, start = True, time.perf_counter()
        try:
            while self._awaits_play:
                self._plays += 1
                with suppress(EditorStopped):  # again, before its first step
                    self._reopen(0, self._plays)
                    self._awaits_play = False
        finally:
            self.exchanging = False
            self.between_plays += time.perf_counter() - start

    def _in_turn(self, requests: Mapping[int, Request]) -> list[tuple[int, Tick | None]]:
        start = time.perf_counter()
        answers = [(instance, self._serve(instance, request)) for instance, request in requests.items()]
        seconds = time.perf_counter() - start
        self.waited += seconds
        self._stepping[0] += seconds * self.count  # in turns, they are as one game
        return answers

    def _relay(self, instance: int, request: Request) -> Tick | None:
        """On the instance's thread. The CPU time spent here is not the game's, but that of encoding and decoding."""
        start, cpu = time.perf_counter(), time.thread_time()
        tick = self._serve(instance, request)
        self._decoding[instance] = time.thread_time() - cpu
        self._stepping[instance] += time.perf_counter() - start - self._decoding[instance]
        return tick

    def _collect(self, everyone: bool) -> list[tuple[int, Tick | None]]:
        start = time.perf_counter()
        goal = ALL_COMPLETED if everyone else FIRST_COMPLETED
        while True:
            done, late = wait(self._running, NAP, goal)
            if not late or (done and goal == FIRST_COMPLETED):
                break
        if late:  # a moment's grace lets instances of one speed share a forward pass
            done, _ = wait(self._running, (time.perf_counter() - start) / 10)
        ready = sorted((self._running.pop(future), future) for future in done)
        self.waited += max(time.perf_counter() - start - sum(self._decoding[instance] for instance, _ in ready), 0.0)
        return [(instance, future.result()) for instance, future in ready]

    def _serve(self, instance: int, request: Request) -> Tick | None:
        try:
            if instance in self._resting and not self._closed:
                self._reopen(instance, self.restarts)
                if self._closed:
                    return None
            env = self.envs[instance]
            if instance in self._stale and self._parameters:
                self._stale.discard(instance)
                env.set_parameters(dict(self._parameters))
            tick = env.reset(request) if isinstance(request, bool) else env.step(request)
        except EnvError as error:
            if isinstance(error, EditorStopped) and self._max_restarts:
                log.warning("%s", error)
                self.envs[instance].close()
                self._awaits_play = True
            else:
                self._restart(instance, error)
            return None
        if self._checked.get(instance) != (env, len(env.specs)):
            self._check_specs(instance, env)
        return tick

    def _check_specs(self, instance: int, env: Env) -> None:
        """A build may be replaced during a run, and a restart then brings another game."""
        if self._plays:
            check_play(self._specs, env.specs)
        for name, spec in env.specs.items():
            if not spec.fits(first := self._specs.setdefault(name, spec)):
                raise UserError(
                    f"Behaviour {name!r} had {first}, but environment instance {instance} now has {spec}. "
                    "If the game was rebuilt during the run, --resume goes on with all that still fits."
                )
            if [sensor.blind for sensor in spec.sensors] != [sensor.blind for sensor in first.sensors]:
                raise UserError(
                    f"Behaviour {name!r} has a camera, which under --no-graphics-monitor sees nothing in any "
                    "environment instance but the first. Leave the flag out."
                )
        self._checked[instance] = env, len(env.specs)

    def _restart(self, instance: int, error: EnvError) -> None:
        while True:
            self._resting.discard(instance)
            with suppress(EnvError):
                self.envs[instance].close()
            with self._lock:
                if self._closed or not self._max_restarts:
                    raise error
                note = self._quota.spend(instance, error)
                launch = self.restarts = self.restarts + 1
            log.warning("%s", note)
            try:
                return self._reopen(instance, launch)
            except EnvError as again:
                error = again

    def _reopen(self, instance: int, launch: int) -> None:
        self.envs[instance] = self._open_instance(instance, launch)
        self._resting.discard(instance)
        self._stale.add(instance)
        if self._closed:  # while it started
            self.envs[instance].close()

    def close(self) -> None:
        self._closed = True
        for env in self.envs:
            env.close()
        self._threads.shutdown(wait=False, cancel_futures=True)


def _close_if_open(start: Future[Env]) -> None:
    if not (start.cancelled() or start.exception()):
        start.result().close()
