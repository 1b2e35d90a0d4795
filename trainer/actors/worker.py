"""An actor's side: the acting loop on its own environment instances. It knows nothing of Ray."""

import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace

from agents.base import SendsChunks
from brains.brain import BrainSet
from brains.errors import EnvError
from brains.loop.acting import Step
from brains.loop.runner import Runner
from brains.specs import BrainSpec
from trainer.actors.messages import Delivery, Job, Key, Orders, Report, agents_of, policies_of
from trainer.findings import Lookout
from trainer.training.evaluation import Allowance, Weights
from trainer.training.sources import LocalPlay

# A report goes out at whichever comes first.
REPORT_STEPS = 200
REPORT_SECONDS = 0.5


class _NewBehaviour(Exception):
    """Abandons the running episodes, which could not be scored without the new behaviour's brain."""


class Worker:
    """Each call returns soon, unless the environment hangs. That is how the learner notices a hang."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._brain_set = BrainSet(factory=self._meet if job.asks_for_brains else None)
        self._lookout = Lookout(self._brain_set)
        self._senders: dict[Key, SendsChunks] = {}
        self._unclaimed: set[str] = set()
        self._new_spec: BrainSpec | None = None
        self._orders = Orders({}, {}, {}, 0)
        self._runner: Runner | None = None
        self._steps: Generator[Step, None, None] | None = None
        self._evaluating: Future[None] | None = None
        self._moved = threading.Event()  # the evaluation has made a step
        self._closed = False

    def open(self) -> Report:
        with self._reporting() as report:
            self._runner = Runner(self._job.env_factory)
            self._play = LocalPlay(self._runner, self._brain_set, None, self._job.plan)
        return report

    def play(self, orders: Orders, weights: Weights | None = None) -> Report:
        """Explore for a while. The running episodes go on from one call to the next."""
        with self._reporting() as report:
            self._obey(orders, weights)
            steps = self._steps or self._play.steps(on_stop=lambda: None)
            self._steps = None  # until it is known to be alive, as an exception finishes the generator
            end, count = time.monotonic() + REPORT_SECONDS, 0
            for step in steps:
                if not self._job.env_factory.options.copy:
                    self._lookout.add(step)
                self._deliver(step, report)
                count += sum(step.counts.values())
                if count >= REPORT_STEPS or time.monotonic() > end:
                    break
            self._steps, report.running = steps, self._play.running()
            report.findings = self._lookout.look()
        self._deliver(Step({}, {}, 0, [], [], []), report)  # the ends of episodes that were cut
        return report

    def evaluate(self, orders: Orders, allowance: Allowance, weights: Weights | None = None) -> Report:
        """Start greedy play in the background. `listen` gets the result, if this call does not."""
        with self._reporting() as report:
            self._obey(orders, weights)
            pool = ThreadPoolExecutor(1, "evaluate")
            self._evaluating = pool.submit(self._play.start_evaluation, allowance, self._note_step)
            pool.shutdown(wait=False)
            return self.listen()
        return report

    def listen(self) -> Report:
        """Wait for the evaluation's result, or else for a sign that it goes on."""
        assert self._evaluating
        self._moved.clear()
        with self._reporting() as report:
            while not wait([self._evaluating], REPORT_SECONDS).done:
                if self._moved.is_set():
                    return report
            self._evaluating.result()
            report.evaluation = self._play.take_evaluation()
        return report

    def close(self) -> Report:
        self._closed = True
        if self._runner:
            self._runner.close()
        return Report()

    @contextmanager
    def _reporting(self) -> Iterator[Report]:
        report = Report()
        try:
            yield report
        except _NewBehaviour:
            report.new_spec = self._new_spec
        except EnvError as error:
            report.failure = str(error)
            self.close()

    def _obey(self, orders: Orders, weights: Weights | None) -> None:
        if self._closed:
            raise EnvError("The environment is closed.")
        if orders.new_brains and self._steps:  # the loop takes on brains when it starts
            self._steps.close()
            self._steps = None
        for name, brain in orders.new_brains.items():
            if brain:
                self._brain_set.add(brain)
            else:
                self._unclaimed.add(name)
        agents, policies = agents_of(self._brain_set), policies_of(self._brain_set)
        self._senders = {key: agent for key, agent in agents.items() if isinstance(agent, SendsChunks)}
        for key, arrays in (weights or {}).items():
            policies[key].set_weights(arrays)
        for name, brain in self._brain_set:
            brain.learning = orders.learning[name]
            for agent in brain.agents:
                agent.set_mode("train" if brain.learning else "eval")
        if orders.parameters != self._orders.parameters:
            self._play.set_parameters(orders.parameters)
        if orders.restarts != self._orders.restarts:
            self._play.restart()
        self._orders = orders
        if self._new_spec and self._new_spec.name not in {*self._brain_set.names(), *self._unclaimed}:
            raise _NewBehaviour  # these orders left before the learner heard of it

    def _meet(self, spec: BrainSpec) -> None:
        if spec.name not in self._unclaimed:
            self._new_spec = spec
            raise _NewBehaviour

    def _deliver(self, step: Step, report: Report) -> None:
        chunks = [(key, *taken) for key, agent in self._senders.items() if any(taken := agent.take_chunks())]
        if chunks or step.counts or step.episodes or step.finished or step.results or step.stats:
            report.deliveries.append(Delivery(replace(step, experiences={}, infos={}), chunks))

    def _note_step(self) -> None:
        if self._closed:
            raise EnvError("The environment is closed.")
        self._moved.set()
