"""Steps a second with more copies and more actors on a player that takes 10 ms a step, and what the learner can take.

It needs Linux. Ray asks cloud metadata addresses, so it gets a network of its own.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing

from benchmarks import harness
from brains.envs.base import EnvOptions
from brains.envs.opening import open_env
from brains.loop.rules import Rules, default_step_agents_fn
from brains.loop.runner import EnvFactory
from tests.support.player import make_build
from trainer import Trainer
from trainer.actors.messages import Job, Orders, agents_of
from trainer.actors.worker import Worker
from trainer.callbacks import Goal
from trainer.training.sources import Plan

SLOW_PLAYER = {"scene": "continuous", "bodies": 1, "sleep": 0.01}


def isolated(module: str) -> bool:
    """Whether this process has a network of its own. If not, it runs `module` again in one."""
    if sys.argv[1:] == ["--isolated"]:
        return True
    unshare = ["unshare", "-n", *(["-r"] if os.geteuid() else [])]
    command = [sys.executable, "-m", module, "--isolated"]
    subprocess.run([*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command], check=True)
    return False


def copies(count: int, agent: str = "dqn", slow: bool = False, bodies: int = 1, steps: int = 600) -> dict:
    """An agent on `count` copies. With `slow`, the last takes ten times as long."""
    made: Counter[int] = Counter()

    def teach(brain_set, transitions, t):
        made.update(slot % count for rows in transitions.values() for slot in rows["states"].slots)
        default_step_agents_fn(brain_set, transitions, t)

    with tempfile.TemporaryDirectory() as folder:
        builds = [make_build(folder, **SLOW_PLAYER | {"bodies": bodies})] * count
        if slow:
            builds[-1] = make_build(folder, name="Slow", **SLOW_PLAYER | {"sleep": 0.1})
        settings = {"config": {"default_settings": {"trainer_type": agent}}, "num_envs": count, "progress": False}
        with Trainer(lambda: open_env(builds.pop(0), EnvOptions()), **settings) as trainer:
            brain_set = trainer.brain_set
            seconds = trainer.train(
                brain_set, n_episodes=None, step_agents_fn=teach, steps=steps * count * bodies
            ).seconds
    each = sorted(round(total / seconds, 1) for total in made.values())
    return {"steps_per_second": made.total() / seconds, "each_copy": each}


def actors(count: int, steps: int = 700) -> dict:
    """Ape-X, timed between episodes from the first quarter of the run to its end. That leaves out Ray's start."""
    marks = []  # (steps, seconds, the learner's CPU seconds)

    def mark(brain_set, episode):
        marks.append((brain_set.agents()[0].limiter.steps, time.perf_counter(), time.process_time()))

    config = {"default_settings": {"trainer_type": "apex"}}
    with (
        tempfile.TemporaryDirectory() as folder,
        Trainer(make_build(folder, **SLOW_PLAYER), config=config, actors=count, progress=False) as trainer,
    ):
        trainer.train(trainer.brain_set, n_episodes=None, step_episode_agents_fn=mark, steps=steps * count)
    made, seconds, busy = (last - first for first, last in zip(marks[len(marks) // 4], marks[-1], strict=True))
    return {"steps_per_second": made / seconds, "learner_cpu_microseconds_per_step": busy / made * 1e6}


def learner(agent: str, reports: int = 40) -> dict:
    """What a frame of the pond costs the learner at default settings: unpickling, storing, and the updates it earns."""
    with Trainer("builtin:pond", config={"default_settings": {"trainer_type": agent}}, progress=False) as trainer:
        brain_set = trainer.brain_set
    agents = agents_of(brain_set)
    brains = {name: type(brain)(name, [brain.agents[0].make_actor(0, (0, 1))]) for name, brain in brain_set}
    learning = dict.fromkeys(brains, True)
    job = Job(EnvFactory("builtin:pond", EnvOptions()), Plan(Rules(), default_step_agents_fn, Goal(), 1), False)
    with closing(Worker(job)) as worker:
        worker.open()
        orders = [Orders({} if number else brains, learning, {}, 0) for number in range(2 * reports)]
        messages = [pickle.dumps(worker.play(each)) for each in orders]
    for half in (messages[:reports], messages[reports:]):  # the first fills replay
        start, frames = time.process_time(), 0
        for message in half:
            for _, delivered in pickle.loads(message).deliveries:
                for key, chunks, steps in delivered:
                    agents[key].receive(chunks, steps)
                    frames += steps
    cost = (time.process_time() - start) / frames
    return {"microseconds_per_frame": cost * 1e6, "actors_at_100_steps_a_second": 1 / (100 * cost)}


def main() -> None:
    if isolated("benchmarks.scaling"):
        rows = [harness.trial("scaling:copies", count=count) for count in (1, 4) * 3]
        for agent in ("dqn", "sac"):
            rows += [harness.trial("scaling:copies", count=count, agent=agent, bodies=8, steps=300) for count in (1, 4)]
        rows += [harness.trial("scaling:copies", count=4, slow=True)]
        rows += [harness.trial("scaling:actors", count=count) for count in (1, 2, 4, 8)]
        rows += [harness.trial("scaling:learner", agent=agent) for agent in ("apex", "r2d2")]
        harness.save("scaling", rows)


if __name__ == "__main__":
    main()
