"""Remote actors.

Ray asks cloud metadata addresses when it starts, so real Ray runs only in subprocesses without a network. Starting it
is dear, so the bookkeeping is tested on a stand-in that makes the same calls in this process.
"""

import logging
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest

from agents import ApexAgent, RandomAgent
from agents.acting.exploration import Ladder
from brains import ActionSpec, Brain, BrainSet, BrainSpec, EnvError, Sensor, UserError
from brains.envs.base import DECIDES, TERMINATED, Env, EnvOptions, Rows, Tick
from brains.envs.wrappers.base import Wrapper
from brains.loop.rules import default_step_agents_fn
from brains.loop.runner import EnvFactory
from tests.support.feeding import whole_frames
from tests.support.player import BEST, make_build, read_tally
from tests.support.running import run as command
from trainer import Trainer
from trainer.actors import cluster, host, source, worker
from trainer.config import load_config
from trainer.restore import fill
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.metrics import read_rows

pytest.importorskip("ray")

ROOT = Path(__file__).parents[2]
APEX = {"default_settings": {"trainer_type": "apex"}}
IDLE = {  # it stores, and neither its weights nor its normalisers ever move
    "trainer_type": "apex",
    "hyperparameters": {"buffer_init_steps": 10**9},
    "network_settings": {"normalize": False},
}


class Counter(gymnasium.Env):
    """Shows its process, its first seed and its age. An episode lasts 150 steps."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (3,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=lambda steps: None):
        self.fault, self.steps, self.seed = fault, 0, None

    def look(self):
        return np.array([os.getpid(), self.seed, self.age], np.float32)

    def reset(self, seed=None, options=None):
        self.age, self.seed = 0, seed if self.seed is None else self.seed
        return self.look(), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        self.fault(self.steps)
        return self.look(), 1.0, self.age == 150, False, {}


def the_agent(trainer):
    return trainer.brain_set.agents()[0]


def steps_in(replay):
    """The frames before and after each step that can be sampled."""
    rows, _ = replay.window(np.flatnonzero(replay._is_item), 1)
    return whole_frames(replay, rows)


def figures(run_dir, brain, tag):
    rows = read_rows(Path(run_dir) / "metrics.jsonl")
    return [row["values"][tag] for row in rows if row["brain"] == brain and tag in row["values"]]


# What is refused, and how Ray is found.


@pytest.fixture
def no_start(monkeypatch):
    import ray

    monkeypatch.setattr(ray, "init", lambda *args, **kwargs: pytest.fail("Ray was started"))


class Own(RandomAgent):
    pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actors": 2, "config": {"default_settings": {"trainer_type": f"{__name__}:Own"}}}, "has a Own.*--num-envs"),
        ({"actors": 4096, "config": APEX}, "Lower --actors"),
        ({"actors": 2, "config": APEX, "ray_address": "ray://127.0.0.1:10001"}, "HOST:PORT"),
    ],
)
def test_a_refusal_names_the_cure_and_keeps_the_old_run(tmp_path, no_start, monkeypatch, settings, message):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8 * 2**30))
    old = tmp_path / "run" / "checkpoints" / "latest.ckpt"
    with Trainer("builtin:pond", results_dir=str(tmp_path), run_id="run") as earlier:
        before = earlier.save().read_bytes()
    with (
        Trainer("builtin:pond", results_dir=str(tmp_path), run_id="run", force=True, **settings) as trainer,
        pytest.raises(UserError, match=message),
    ):
        trainer.train(trainer.brain_set)
    assert old.read_bytes() == before


def test_the_editor_is_refused():
    editor = SimpleNamespace(env_factory=EnvFactory("editor", EnvOptions()))
    with pytest.raises(UserError, match="Leave out --actors"):
        source.Actors(editor, None, load_config(), None)


def test_a_callback_that_cannot_travel_is_refused(no_start):
    lock = threading.Lock()
    with Trainer("builtin:pond", config=APEX, actors=1) as trainer, pytest.raises(UserError, match="must travel"):
        trainer.train(trainer.brain_set, end_episode_criteria=lambda flags: lock.locked())


def test_without_ray_the_message_has_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with (
        Trainer("builtin:pond", config=APEX, actors=1) as trainer,
        pytest.raises(UserError, match="pip install ray"),
    ):
        trainer.train(trainer.brain_set)


@pytest.mark.parametrize("listens", [False, True])
def test_an_address_without_ray_fails_before_ray_retries(no_start, monkeypatch, listens):
    monkeypatch.setattr(cluster, "PROBE_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        with (
            pytest.raises(UserError, match="no Ray answers"),
            cluster.running_ray(f"127.0.0.1:{ours.getsockname()[1]}", 2),
        ):
            pass


def test_a_local_ray_starts_on_loopback_and_leaves_the_settings_as_they_were(monkeypatch):
    from ray._private import ray_constants

    def settings():
        return ray_constants.ENABLE_RAY_CLUSTER, os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]

    def init(*arguments, **options):
        raise RuntimeError(settings())

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    before = dict(os.environ)
    with pytest.raises(EnvError, match="False, '0'"):
        cluster._start(SimpleNamespace(init=init), 1)
    assert settings() == (True, "1") and dict(os.environ) == before


def test_modules_of_the_working_folder_reach_a_machine_that_lacks_them(tmp_path, monkeypatch):
    home, away = tmp_path / "home", tmp_path / "away"
    (home / "my_game").mkdir(parents=True)
    (home / "my_game" / "__init__.py").write_text("from my_game.rules import PAY")
    (home / "my_game" / "rules.py").write_text("PAY = 7")
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home)
    __import__("my_game")
    packed = host.Home.here()
    del sys.modules["my_game"], sys.modules["my_game.rules"]
    monkeypatch.chdir(tmp_path)
    home.rename(tmp_path / "gone")
    packed.enter(away)
    assert __import__("my_game").PAY == 7
    del sys.modules["my_game"], sys.modules["my_game.rules"]


# The bookkeeping, on a stand-in for Ray.


@pytest.fixture
def stand_in(monkeypatch):
    """Runs each call as it is sent. `most_in_flight` is the longest that any actor's queue got."""
    import ray

    class Call:
        def __init__(self, actor, *arguments):
            self.actor, self.value = actor, actor.call(*arguments)
            actor.in_flight += 1
            fake.most_in_flight = max(fake.most_in_flight, actor.in_flight)

    def launch(home):
        actor = host.Host(home)
        actor.in_flight = 0
        return SimpleNamespace(actor=actor, call=SimpleNamespace(remote=lambda *arguments: Call(actor, *arguments)))

    def get(call):
        call.actor.in_flight -= 1
        return call.value

    fake = SimpleNamespace(
        most_in_flight=0,
        cloudpickle=ray.cloudpickle,
        exceptions=ray.exceptions,
        is_initialized=lambda: True,
        remote=lambda **options: lambda cls: SimpleNamespace(remote=launch),
        put=lambda value: value,
        get=get,
        wait=lambda calls, **options: (calls, []),
        kill=lambda handle: handle.actor.call("close", pickle.dumps(())),
    )
    for module in ("cluster", "remote", "source"):
        monkeypatch.setattr(f"trainer.actors.{module}.import_ray", lambda: fake)
    monkeypatch.setattr("trainer.training.evaluator.EVALUATIONS", 4)  # or the evaluator plays more than the actors
    monkeypatch.setattr(host, "PACKAGES", ())  # their notes are in our log already
    monkeypatch.setattr(host, "threadpool_limits", lambda threads: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return fake


def test_the_ratio_and_the_ladder_are_held_and_logged(stand_in, tmp_path):
    hyperparameters = {"samples_per_insert": 4, "batch_size": 16, "buffer_init_steps": 0}
    config = {"default_settings": {"trainer_type": "apex", "hyperparameters": hyperparameters, "summary_freq": 1000}}
    with Trainer(Counter, config=config, actors=3, run_id="run", results_dir=str(tmp_path), progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=3000)
        agent, (name,) = the_agent(trainer), trainer.brain_set.names()
    assert agent.limiter.steps == 3000
    assert agent.num_updates == agent.replay.items // 4
    assert figures(trainer.run_dir, name, "Replay/Samples Per Insert")[:3] == pytest.approx([4] * 3, rel=0.02)
    assert figures(trainer.run_dir, name, "Policy/Epsilon")[0] == pytest.approx((0.4 + 0.4**4.5 + 0.4**8) / 3)
    assert stand_in.most_in_flight <= source.CALLS_IN_FLIGHT + 1  # the last is the call to close
    assert set(agent.replay.frames["sensor0"][: len(agent.replay), 1]) == {0, 1009, 2018}  # none of the evaluator's


def test_each_actor_explores_on_its_own_rung(stand_in):
    unheld = IDLE | {"hyperparameters": IDLE["hyperparameters"] | {"exploration_persistence": 1}}  # for a steady count
    with Trainer(Counter, config={"default_settings": unheld}, actors=2, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=4000)
    before, after = steps_in(the_agent(trainer).replay)
    strayed = the_agent(trainer).q_values(before["sensor0"]).argmax(axis=1) != after["action"][:, 0]
    first = before["sensor0"][:, 1] == 0
    assert strayed[first].mean() == pytest.approx(0.4 / 2, abs=0.03)
    assert strayed[~first].mean() < 0.005


def test_a_behaviour_that_first_appears_on_an_actor_gets_a_brain(stand_in, tmp_path, caplog):
    build = make_build(tmp_path, "pair", late=150, bodies=2)
    with Trainer(build, config={"default_settings": IDLE}, actors=1, progress=False) as trainer:
        assert trainer.brain_set.names() == ["Walker"]
        trainer.train(trainer.brain_set, max_t=20, steps=1200)
        assert read_tally(build)[0].told_to_quit  # the trainer's own player made way
        assert trainer.brain_set["Lifter"].agents[0].replay.items > 50
        trainer.evaluate(trainer.brain_set, 1, max_t=20)
        assert trainer.evaluation.scores["Walker"]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_late_brain_that_cannot_act_remotely_is_refused_when_it_appears(stand_in, tmp_path):
    build = make_build(tmp_path, "pair", late=150, bodies=1)
    config = {"default_settings": {"trainer_type": f"{__name__}:Own"}, "behaviors": {"Walker": IDLE}}
    with (
        Trainer(build, config=config, actors=1, progress=False) as trainer,
        pytest.raises(UserError, match="'Lifter' has a Own"),
    ):
        trainer.train(trainer.brain_set, max_t=20, steps=2000)


class Paid(Env):
    """Episodes of one step, which give the parameter `pay`."""

    def __init__(self):
        self.specs = {"Paid": BrainSpec("Paid", (Sensor("zero", (1,)),), ActionSpec(branches=(2,)))}
        self.pay = 0.0

    def tick(self, status):
        return Tick({"Paid": Rows([0], [status], (np.zeros((1, 1), np.float32),), [self.pay])})

    def reset(self, train_mode=True):
        return self.tick(DECIDES)

    def step(self, actions):
        return self.tick(TERMINATED)

    def set_parameters(self, parameters):
        self.pay = parameters["pay"]


def test_a_lesson_reaches_the_actors_and_scores_in_flight_do_not_pass_it(stand_in):
    criteria = {"behavior": "Paid", "measure": "reward", "threshold": 0.5, "min_lesson_length": 10}
    lessons = [{"name": str(pay), "value": pay, "completion_criteria": criteria} for pay in (1, 0)]
    parameters = {"pay": {"curriculum": [*lessons, {"name": "out of reach", "value": 2}]}}
    config = {"default_settings": IDLE, "environment_parameters": parameters}
    with Trainer(Paid, config=config, actors=2, progress=False) as trainer:
        scores = trainer.train(trainer.brain_set, steps=1600).scores.scores
        assert (scores[0], scores[-1], max(scores)) == (1, 0, 1)
        assert trainer.evaluate(trainer.brain_set, 1)[1] == 0


def test_random_spent_and_per_slot_agents(stand_in, tmp_path):
    build = make_build(tmp_path, "pair", late=0, bodies=2)
    with Trainer(build, actors=1, progress=False) as trainer:
        walkers = [ApexAgent(trainer.specs["Walker"], seed=seed, buffer_init_steps=10**9) for seed in (0, 1)]
        trainer.train(BrainSet([Brain("Walker", walkers), Brain("Lifter", [RandomAgent()])]), steps=500)
        assert min(agent.replay.items for agent in walkers) > 80

        spent = ApexAgent(trainer.specs["Lifter"], seed=0, max_steps=40, buffer_init_steps=0)
        trainer.train(BrainSet([Brain("Walker", walkers), Brain("Lifter", [spent])]), steps=600)
        assert 40 <= spent.limiter.steps <= 42
        assert spent.num_updates <= 10


def test_best_holds_the_weights_that_were_evaluated(stand_in, tmp_path, monkeypatch):
    evaluated, evaluate = [], worker.Worker.evaluate

    def noting(self, orders, steps, weights):
        evaluated.append(weights)
        report = evaluate(self, orders, steps, weights)
        while not report.evaluation:
            report = self.listen()
        report.evaluation.episodes.scores = [-abs(len(evaluated) - 2)]  # the second is the best
        return report

    monkeypatch.setattr(worker.Worker, "evaluate", noting)
    with Trainer(Counter, config=APEX, actors=1, run_id="run", results_dir=str(tmp_path), progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=2000)
        agent = the_agent(trainer)
        (second,), (last,), final = evaluated[1].values(), evaluated[-1].values(), agent.get_weights()
        fill(Checkpoint(trainer.run_dir, best=True), trainer.brain_set)
    np.testing.assert_equal(agent.get_weights(), second)
    np.testing.assert_equal(last, final)
    assert any((second[key] != final[key]).any() for key in final)


def test_an_actors_crashes_have_a_limit_and_the_run_is_saved(stand_in, tmp_path):
    build = make_build(tmp_path, "camera", crash_after=120, bodies=1)
    place = {"run_id": "run", "results_dir": str(tmp_path), "progress": False}
    with (
        Trainer(build, config={"default_settings": IDLE}, actors=2, max_lifetime_restarts=1, **place) as trainer,
        pytest.raises(EnvError, match=r"(?s)Gave up after 1 restart .*exited with code 3"),
    ):
        trainer.train(trainer.brain_set, steps=10**6)
    seeds = [launch.seed for launch in read_tally(build)[1:] if launch.seed is not None]
    assert 4 <= len(set(seeds)) == len(seeds) <= 6  # two actors and the evaluator, each restarted at most once
    assert Checkpoint(trainer.run_dir).steps > 100


# Real Ray.


@cache
def without_network():
    """The start of a command line that runs the rest with nothing but loopback."""
    for flags in (["-n"], ["-r", "-n"]):
        prefix = ["unshare", *flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        with suppress(OSError):
            if not subprocess.run([*prefix, "true"], capture_output=True).returncode:
                return prefix
    pytest.skip("Ray runs only in a network namespace, and `unshare -n` with `ip` cannot make one here")


@contextmanager
def started(folder, *arguments):
    """Python in `folder`. On leaving, it checks that nothing that this started is left."""
    # Ray keeps a token in the home folder.
    environment = os.environ | {"HOME": str(folder), "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    environment = {key: value for key, value in environment.items() if not key.startswith("RAY_")}
    with (folder / "output").open("w") as output:
        command = [*without_network(), sys.executable, *map(str, arguments)]
        process = psutil.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )

    def left():
        found = psutil.process_iter(["cwd", "status", "cmdline"])
        return [other for other in found if other.info["cwd"] == str(folder) and other.info["status"] != "zombie"]

    try:
        yield process
        until(lambda: not left(), 30, lambda: [other.info["cmdline"] for other in left()])
    finally:
        for other in left():
            with suppress(psutil.Error):
                other.kill()


def until(condition, seconds, explain):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, explain()
        time.sleep(0.2)


def test_sigterm_saves_and_after_a_resume_sigkill_leaves_nothing(tmp_path):
    build, run_dir = make_build(tmp_path, "pair", sleep=0.02, late=0), tmp_path / "results" / "run"
    first = ["--env", build, "--agent", "apex", "--actors", 1, "--set", "summary_freq=100"]
    steps = 0

    def has_moved():
        assert run.poll() is None, (tmp_path / "output").read_text()
        return any(row["total_steps"] > steps for row in read_rows(run_dir / "metrics.jsonl"))

    for flags, ending in ((first, signal.SIGTERM), (["--resume"], signal.SIGKILL)):
        with started(tmp_path, "-m", "cli", "train", "--run-id", "run", *flags) as run:
            until(has_moved, 240, (tmp_path / "output").read_text)
            family = [run, *run.children(recursive=True)]
            assert "raylet" in {member.name() for member in family}
            sockets = [link for member in family for link in member.net_connections() if link.status == "LISTEN"]
            assert {link.laddr.ip for link in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
            run.send_signal(ending)
            assert run.wait() == (128 + ending if ending == signal.SIGTERM else -ending)
        noise = [line for line in (tmp_path / "output").read_text().lower().splitlines() if re.search("ray|grpc", line)]
        assert all("token" in line for line in noise)  # Ray says once where it has put one
        steps = Checkpoint(run_dir).steps
        assert steps >= 100


class Doubled(Wrapper):
    def rewards(self, rewards):
        return rewards * 2


def an_actors_frames_and_priorities_equal_a_local_runs():
    """Pond with a mirrored R2D2, an Ape-X, a wrapper and callbacks, on one actor and then without it."""

    def with_gaps(brain_set, transitions, t):
        default_step_agents_fn(brain_set, transitions if t % 20 < 15 else {}, t)

    config = {
        "default_settings": IDLE,
        "behaviors": {"Fish": {"trainer_type": "r2d2"}},
        "run_settings": {"mirror": True},
        "torch_settings": {"device": "cpu"},  # where actors play
    }
    replays = []
    for actors, seed in ((1, 5), (0, 5), (0, 6)):
        with Trainer("builtin:pond", 5, config=config, wrappers=[Doubled()], actors=actors, progress=False) as trainer:
            for name, brain in trainer.brain_set if not actors else ():
                (agent,) = brain.agents
                agent.exploration.rate = Ladder((0, 1))
                agent.actor._generator = np.random.default_rng(source.agent_seed(seed, 0, name, 0))
                agent.explores_forever = False  # no evaluation between its episodes
            trainer.train(trainer.brain_set, max_t=50, step_agents_fn=with_gaps, steps=900)
            replays.append([agent.replay for agent in trainer.brain_set.agents()])

    def agree(ours, theirs):
        count = len(ours)  # a local run goes on to store the ends of its open episodes
        fields = [
            np.array_equal(ours.frames[key][:count], theirs.frames[key][:count]) for key in ours.frames.dtype.names
        ]
        return all(fields) and np.array_equal(ours._tree.weights[:count], theirs._tree.weights[:count])

    remote, local, control = replays
    assert min(len(replay) for replay in remote) > 100
    assert list(map(agree, remote, local)) == [True, True]
    assert list(map(agree, remote, control)) == [False, False]


def a_killed_actor_is_restarted_and_a_hung_one_past_the_limit_ends_the_run():
    """One actor on an environment from the working folder, which fails in the middle of its third episode."""
    Path("flaky.py").write_text(
        """
import os, time
from pathlib import Path
from tests.trainer.test_actors import Counter

def fault(steps):
    if steps == 410 and env.seed % 1_000_003 < 1009:  # not in the evaluator
        first = not Path("killed").exists()
        Path("killed").touch()
        os.kill(os.getpid(), 9) if first else time.sleep(1000)

def make():
    global env
    return (env := Counter(fault))
"""
    )
    config = {"default_settings": IDLE | {"reward_signals": {"rnd": {}}}}
    settings = {"actors": 1, "max_lifetime_restarts": 1, "timeout_wait": 1, "run_id": "flaky", "progress": False}
    with Trainer("python:flaky:make", config=config, **settings) as trainer, pytest.raises(EnvError) as error:
        trainer.train(trainer.brain_set, steps=10**6)
    replay = the_agent(trainer).replay
    before, after = steps_in(replay)["sensor0"]
    assert "Gave up after 1 restart " in str(error.value) and "has not answered" in str(error.value), error.value
    assert len(set(before[:, 0])) == 2  # processes
    assert (after - before == [0, 0, 1]).all()  # no episodes were joined
    # The episodes that were open count as cut short.
    assert set(replay.frames["sensor0"][replay.frames["terminal"], 2].tolist()) == {150}
    assert Checkpoint(trainer.run_dir).steps > 400


def two_actors_solve_the_two_behaviour_scene():
    build = make_build(Path.cwd(), "pair")
    flags = "--agent apex --actors 2 --steps 60000 --solved-score 0.94 --set run_settings.sliding_window_size=20"
    assert "Solved after" in command(f"train --env {build.name} --run-id run {flags}").stdout
    _, *launches = read_tally(build)
    assert sorted(launch.seed for launch in launches) == [0, 1009, 2018]
    assert all(launch.told_to_quit and not launch.masked_actions for launch in launches)
    (evaluator,) = (launch for launch in launches if launch.seed == 2018)
    for name, best in BEST["pair"].items():  # by the player's own tally, with the run's first episodes as the control
        episodes = 20 * len(evaluator.episodes[-1][name])  # as many as 20 rounds score
        assert np.convolve(evaluator.ordinary[name], np.ones(episodes) / episodes, "valid").max() > best - 0.03
        assert figures("results/run", name, "Environment/Cumulative Reward")[0] < best - 0.1


def in_the_users_ray():
    import ray

    with cluster.running_ray(None, 1):  # as a script's own, with fewer CPUs than the actors and the evaluator
        an_actors_frames_and_priorities_equal_a_local_runs()
        a_killed_actor_is_restarted_and_a_hung_one_past_the_limit_ends_the_run()
        two_actors_solve_the_two_behaviour_scene()
        assert ray.is_initialized()


@pytest.mark.timeout(1200)  # three tests' time
def test_actors_in_the_users_ray(tmp_path):
    """One test, so that Ray starts once, also where the tests are dealt out to several processes."""
    with started(tmp_path, "-c", "from tests.trainer.test_actors import *; in_the_users_ray()") as script:
        assert script.wait() == 0, (tmp_path / "output").read_text()
