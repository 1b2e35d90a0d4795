"""Learning while a game in another process steps, and what is said of where the time goes."""

import logging
import shlex
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from agents import DQNAgent
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor
from brains.envs.base import DECIDES, TERMINATED, Env, Rows, Tick
from trainer import Trainer
from trainer.bottleneck import Shares, Times, advice
from trainer.config import load_config
from trainer.training import stopwatch

SPEC = BrainSpec("Runner", (Sensor("state", (2,)),), ActionSpec((2,)))
AGENTS = 8


class Remote(Env):
    """As in Unity, an ending between two decisions has a message of its own. `work` is called before each message."""

    external = runs_on = True

    def __init__(self, work=lambda only_endings: None):
        self.specs, self.work, self.rng, self.ticks = {"Runner": SPEC}, work, np.random.default_rng(0), 0

    def _tick(self, ids, status, rewards):
        self.work(status != DECIDES)
        sensors = (self.rng.random((len(ids), 2), np.float32),)
        return Tick({"Runner": Rows(ids, [status] * len(ids), sensors, rewards)})

    def reset(self, train_mode=True):
        return self._tick(list(range(AGENTS)), DECIDES, [0.0] * AGENTS)

    def step(self, actions):
        if not actions:
            return self._tick(list(range(AGENTS)), DECIDES, self.rewards)
        self.rewards, self.ticks = actions["Runner"][:, 0].astype(float).tolist(), self.ticks + 1
        return self._tick([self.ticks % AGENTS], TERMINATED, [1.0])


def brains_of():
    agent = DQNAgent(SPEC, seed=0, hidden_units=8, batch_size=4, steps_per_update=2, buffer_init_steps=16)
    return agent, BrainSet([Brain("Runner", [agent])])


def test_a_seeded_run_is_the_same_whenever_the_games_messages_come():
    weights = []
    for pause in (0, 0.006):
        agent, brain_set = brains_of()
        with Trainer(Remote(lambda _, pause=pause: time.sleep(pause)), progress=False) as trainer:
            trainer.train(brain_set, steps=300)
            assert agent.limiter.steps == trainer.session.run.steps and agent.num_updates > 100
            assert trainer.session.run.lookout.watchers["Runner"].steps == agent.limiter.steps
        weights.append(agent.get_weights())
    np.testing.assert_equal(*weights)


def test_endings_are_answered_before_the_updates_are_done():
    """The game sends its endings during the first of several updates, which lasts until they are in."""
    (agent, brain_set), updating, left = brains_of(), threading.Event(), []

    def work(only_endings):
        if only_endings and agent.num_updates:
            updating.clear()
            updating.wait(0.1)
        elif agent.num_updates:
            left.append(agent.limiter.pending)

    def learn(*batch, learn=agent.learn):
        updating.set()
        time.sleep(0.004)
        return learn(*batch)

    agent.learn = learn
    with Trainer(Remote(work), progress=False) as trainer:
        trainer.train(brain_set, steps=150)
    assert max(left) >= 1


def test_a_slow_game_is_named_in_the_metrics_the_progress_line_and_one_piece_of_advice(monkeypatch, caplog, capsys):
    monkeypatch.setattr(stopwatch, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(stopwatch, "JUDGED_SECONDS", 0)
    monkeypatch.setattr("trainer.display.progress.LINE_SECONDS", 0)
    caplog.set_level(logging.INFO)
    logged, agent = [], DQNAgent(SPEC, hidden_units=8, buffer_init_steps=1000)
    with Trainer(Remote(lambda _: time.sleep(0.02))) as trainer:
        brain_set = BrainSet([Brain("Runner", [agent])])
        trainer.train(brain_set, steps=140, on_summary=lambda *summary: logged.append(summary[2]))
    shares = Shares.from_metrics(logged[-1])
    assert shares.learning < shares.game < 1 and shares.held < 1 - shares.learning
    assert caplog.text.count("The game sets the speed") == 1
    assert "/s | game " in capsys.readouterr().err


def test_shares_are_of_the_time_between_two_readings():
    shares = Times(14.0, 3.0, 6.0, 8.0).since(Times(4.0, 1.0, 1.0, 2.0))
    assert shares == pytest.approx((0.2, 0.5, 0.4)) and shares.blocking == pytest.approx(0.1)
    assert Shares.from_metrics(shares.metrics()) == shares and Shares.from_metrics({}) is None


def config_of(env_path, **sections):
    behaviors = {"Runner": {"hyperparameters": {"steps_per_update": 4.0}}}
    return {"env_settings": {"env_path": env_path, "num_envs": 2}, "behaviors": behaviors} | sections


SLOW_GAME, SLOW_LEARNING = Shares(0.8, 0.15, 0.05), Shares(0.0, 0.9, 0.8)


@pytest.mark.parametrize(
    ("shares", "config", "ending"),
    [
        (SLOW_GAME, config_of("Game.x86_64"), "--num-envs 8"),
        (SLOW_GAME, config_of("editor"), "--env BUILD --num-envs 4"),
        (Shares(0.6, 0.3, 0.4), config_of("gym:Hopper-v5"), "--actors 2"),
        (Shares(0.6, 0.3), config_of("Game.x86_64", run_settings={"actors": 3}), "--actors 6"),
        (SLOW_LEARNING, config_of("Game.x86_64"), "--set hyperparameters.steps_per_update=8"),
        (Shares(0.0, 0.9), config_of("Game.x86_64", run_settings={"actors": 3}), "steps_per_update=8"),
    ],
)
def test_the_advice_fits_the_kind_of_game(shares, config, ending):
    assert advice(shares, config).endswith(ending)
    assert "GPU" not in advice(shares, config)


def test_learning_that_the_game_does_not_wait_for_gets_no_advice():
    assert advice(Shares(0.05, 0.9, 0.05), config_of("Game.x86_64"), gpu_would_help=True) is None


def test_a_gpu_is_advised_only_against_learning():
    assert "GPU" in advice(SLOW_LEARNING, config_of("editor"), gpu_would_help=True)
    assert "GPU" not in advice(SLOW_GAME, config_of("editor"), gpu_would_help=True)


def test_the_advised_flags_halve_each_behaviours_updates():
    behaviors = {
        "Red Team": {"trainer_type": "dqn", "hyperparameters": {"steps_per_update": 0.5}},
        "Blue": {"trainer_type": "apex", "hyperparameters": {"samples_per_insert": 8}},
    }
    flags = shlex.split(advice(SLOW_LEARNING, {"behaviors": behaviors}).rpartition(": ")[2])
    config = load_config(base={"behaviors": behaviors}, sets=flags[1::2])
    assert config.behavior("Red Team").agent.hyperparameters.steps_per_update == 1
    assert config.behavior("Blue").agent.hyperparameters.samples_per_insert == 4


@pytest.mark.parametrize(("system", "quote"), [("nt", '"'), ("posix", "'")])
def test_advice_quotes_a_name_with_a_space_as_the_systems_shell_does(system, quote, monkeypatch):
    monkeypatch.setattr("brains.errors.os", SimpleNamespace(name=system))
    config = {"behaviors": {name: {"hyperparameters": {"steps_per_update": 4}} for name in ("Fish", "My Frog")}}
    assert advice(Shares(0, 0.9), config).endswith(f"--set {quote}My Frog.hyperparameters.steps_per_update=8{quote}")
