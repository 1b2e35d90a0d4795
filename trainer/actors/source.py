"""The learner's side: it hands out weights, learns from what comes back, and replaces actors that fail."""

import logging
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from agents.base import FollowsSource, ReceivesChunks, actor_of
from agents.compile import is_eager
from brains.brain import Brain
from brains.envs.base import Sampler
from brains.envs.opening import env_path
from brains.envs.restarts import RestartQuota
from brains.errors import UserError
from brains.loop.acting import Step
from brains.loop.episode import Running
from brains.loop.runner import Runner
from brains.specs import BrainSpec
from trainer.actors.cluster import import_ray, running_ray
from trainer.actors.host import Home
from trainer.actors.messages import Job, Key, Orders, Report, policies_of
from trainer.actors.remote import Remote, dismiss, pack, poll
from trainer.bottleneck import Times
from trainer.config import RunConfig
from trainer.training.evaluation import Allowance, Evaluation, Weights
from trainer.training.sources import Plan
from trainer.training.state import RunState

log = logging.getLogger(__name__)

# An actor plays one stretch while the learner takes in the one before. Then it waits, which bounds every queue.
CALLS_IN_FLIGHT = 2


def agent_seed(seed: int, actor: int, brain: str, number: int) -> int:
    """The seed for an actor's copy of the brain's agent `number`."""
    return int(np.random.SeedSequence([seed, actor, zlib.crc32(brain.encode()), number]).generate_state(1)[0])


class Actors:
    """N exploring actors and one greedy evaluator, each with its own environment instances."""

    evaluates_greedily = True

    def __init__(self, runner: Runner, run: RunState, config: RunConfig, plan: Plan) -> None:
        """Returns once all have opened their environments, so that a run that cannot start overwrites nothing."""
        self._runner, self._run, self._plan = runner, run, plan
        self._count = config.run_settings.actors
        self.games = 0 if config.run_settings.ray_address else self._count
        self._learners: dict[Key, ReceivesChunks] = {}
        self._failures = 0
        self._quota = RestartQuota(runner.env_factory.max_restarts, runner.env_factory.restart_rate)
        self._waited = self._learning = 0.0  # seconds
        self._notes: set[str] = set()
        self._parameters: dict[str, float | Sampler] = {}
        self._lesson = self._restarts = 0  # how often the parameters have changed, and a reset was asked for
        self._weights: Any = None  # Ray's reference to those that the actors get
        self._reports = 0
        self._running: dict[int, Running] = {}  # by actor, as of its last report
        self._wanted: Allowance | None = None  # of an evaluation that has no result yet
        self._under_way: Weights | None = None  # those that the evaluator plays
        self._result: Evaluation | None = None
        self._check: Callable[[], None] = lambda: None
        self._remotes: list[Remote] = []  # the evaluator is the last

        if runner.env_factory.source == "editor":
            raise UserError("The Editor plays only one instance of a game. Leave out --actors, or make a build.")
        actors = [self._acting_copy(brain, 0, 0) for brain in run.brain_set.brains()]
        self._ray = import_ray()
        pack(self._job(0, 0), actors)
        self._home = Home.here()
        runner.loop.stop()
        if not runner.env_factory.is_object:  # which could not be opened again
            runner.pool.rest()
        with ExitStack() as stack:
            stack.enter_context(running_ray(config.run_settings.ray_address, self._count + 1))
            stack.callback(dismiss, self._remotes)
            stack.callback(self._release_agents)
            for number in range(self._count + 1):
                self._remotes.append(self._launch(number))
            while any(remote.calls for remote in self._remotes):
                for remote, report, _ in poll(self._remotes):
                    self._attend(remote, report)
            self._resources = stack.pop_all()

    def _release_agents(self) -> None:
        for agent in self._run.brain_set.agents():
            if isinstance(agent, FollowsSource):
                agent.forget_actors()

    def _seed(self, launch: int) -> int:
        """Neither a restart nor a second `train` plays the same episodes again."""
        return (self._runner.env_factory.options.seed + (self._run.steps + 1_000_003 * launch)) % 2**31

    def _job(self, number: int, launch: int) -> Job:
        env_factory = self._runner.env_factory
        logs = env_factory.options.log_dir and env_factory.options.log_dir.absolute()
        first = number * env_factory.count
        options = replace(env_factory.options, seed=self._seed(launch), copy=first, log_dir=logs, render=False)
        source = env_path(env_factory.source) or env_factory.source
        # Restarts are left to the learner, which counts them for each actor.
        env_factory = replace(env_factory, source=source, options=options, max_restarts=0)
        return Job(env_factory, self._plan, self._run.brain_set.factory is not None, is_eager())

    def _launch(self, number: int) -> Remote:
        name = f"Actor {number}" if number < self._count else "The evaluator"
        return Remote(name, number, self._failures, self._home, self._job(number, self._failures))

    def _acting_copy(self, brain: Brain, number: int, launch: int) -> Brain:
        rung, agents = (min(number, self._count - 1), self._count), []
        for index, agent in enumerate(brain.agents):
            seed = agent_seed(self._seed(launch), number, brain.name, index)
            if not (actor := actor_of(agent, seed, rung)):
                raise UserError(
                    f"Brain {brain.name!r} has a {type(agent).__name__}, which cannot act on --actors. "
                    "Choose another algorithm, as with --agent apex, or use --num-envs in place of --actors."
                )
            if isinstance(agent, ReceivesChunks):
                self._learners[brain.name, index] = agent
            agents.append(actor)
        return Brain(brain.name, agents)

    def _orders(self, remote: Remote) -> Orders:
        brain_set = self._run.brain_set
        new = {
            name: self._acting_copy(brain_set[name], remote.number, remote.launch) if name in brain_set else None
            for name in [*brain_set.names(), *self._runner.loop.specs]
            if name not in remote.known
        }
        remote.known.update(new)
        return Orders(new, {name: brain.learning for name, brain in brain_set}, self._parameters, self._restarts)

    def _snapshot(self) -> Weights:
        return {key: policy.get_weights() for key, policy in policies_of(self._run.brain_set).items()}

    def steps(self, on_stop: Callable[[], None]) -> Generator[Step, None, None]:
        while True:
            for remote in self._remotes[:-1]:
                self._keep_busy(remote)
            # The evaluator comes first, as the consumer may stop at any step and ask for its evaluation.
            start, cpu = time.perf_counter(), time.thread_time()
            reports = poll([self._remotes[-1], *self._remotes[:-1]])
            self._waited += max(time.perf_counter() - start - (time.thread_time() - cpu), 0.0)  # less the unpacking
            for remote, report, lesson in reports:
                yield from self._learn(remote, report, lesson)
                self._attend(remote, report)
                if remote.number < self._count:
                    self._keep_busy(self._remotes[remote.number])
            if not any(report.deliveries for _, report, _ in reports):
                yield Step({}, {}, 0, [], [], [])  # the consumer's chance to see to Ctrl-C

    def _keep_busy(self, remote: Remote) -> None:
        while len(remote.calls) < CALLS_IN_FLIGHT:
            if self._weights is None or self._reports >= self._count:  # once for a round of all actors
                self._weights, self._reports = self._ray.put(self._snapshot()), 0
            remote.send("play", self._orders(remote), weights=self._weights, lesson=self._lesson)

    def _learn(self, remote: Remote, report: Report, lesson: int) -> Iterator[Step]:
        self._reports += bool(report.deliveries)
        for step, delivered in report.deliveries:
            for (name, number), chunks, steps in delivered:
                if self._run.brain_set[name].learning and (learner := self._learners.get((name, number))):
                    start = time.perf_counter()
                    learner.receive(chunks, steps, (remote.number, remote.launch, name))
                    self._learning += time.perf_counter() - start
            outdated = lesson != self._lesson  # an easier lesson's scores must not complete this one
            step.finished = [
                episode._replace(slot=self._slot(remote.number, episode.slot), outdated=episode.outdated or outdated)
                for episode in step.finished
            ]
            yield step
        if report.running is not None:
            self._running[remote.number] = report.running

    def _slot(self, actor: int, slot: int) -> int:
        """An actor's slot, told from those of the others."""
        return slot * self._count + actor

    def running(self) -> Running:
        running: Running = {}
        for actor, by_brain in self._running.items():
            for name, lengths in by_brain.items():
                running.setdefault(name, {}).update({self._slot(actor, slot): n for slot, n in lengths.items()})
        return running

    def _attend(self, remote: Remote, report: Report) -> None:
        """Handle all of a report except its steps."""
        for level, note in report.notes:
            if note not in self._notes:  # most would come from every actor
                self._notes.add(note)
                log.log(level, "%s: %s", remote.name, note)
        self._run.lookout.announce(report.findings)
        if report.new_spec:
            self._add_behaviour(report.new_spec)
        if report.failure:
            self._replace(remote, report.failure)
        if remote.number == self._count:
            self._follow_evaluation(report)

    def _add_behaviour(self, spec: BrainSpec) -> None:
        if spec.name not in self._runner.loop.specs:
            self._run.brain_set.claim(spec)
            self._runner.loop.meet({spec.name: spec})

    def _replace(self, remote: Remote, failure: str) -> None:
        remote.kill()
        log.warning("%s", self._quota.spend(remote.number, f"{remote.name} failed. {failure}"))
        self._failures += 1
        self._remotes[remote.number] = self._launch(remote.number)

    def is_waiting(self) -> bool:
        """Ray's waits turn any signal into Ctrl-C. They are short, so a signal can wait for their end."""
        return False

    def times(self) -> Times:
        return Times(time.perf_counter(), self._waited, self._learning, None)

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        self._parameters = self._parameters | dict(parameters)
        self._lesson += 1
        self._runner.pool.set_parameters(parameters)  # for an evaluation after training

    def restart(self) -> None:
        self._restarts += 1

    def start_evaluation(self, allowance: Allowance, check: Callable[[], None]) -> None:
        self._wanted, self._check = allowance, check
        self._follow_evaluation(Report())

    def _follow_evaluation(self, report: Report) -> None:
        """An evaluation that a crash or a new behaviour cuts short begins again, with the newest weights."""
        evaluator = self._remotes[-1]
        if self._under_way is not None and report.evaluation:
            self._result, self._wanted = replace(report.evaluation, weights=self._under_way), None
        if report.evaluation or report.new_spec or report.failure:
            self._under_way = None
        if evaluator.calls:
            return
        if self._under_way is not None:
            evaluator.send("listen")
        elif self._wanted:
            self._under_way = self._snapshot()
            evaluator.send("evaluate", self._orders(evaluator), self._wanted, weights=self._under_way)

    def take_evaluation(self, wait: bool = False) -> Evaluation | None:
        while wait and self._wanted:
            self._check()
            for remote, report, _ in poll(self._remotes[-1:]):
                self._attend(remote, report)
        evaluation, self._result = self._result, None
        return evaluation

    def close(self) -> None:
        self._resources.close()
