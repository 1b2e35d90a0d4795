"""Measures a run from outside, beside the probes for release 1. Release 1.1's answers are stored."""

import functools
import math
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnxruntime
import torch
import yaml

from agents import Experience
from tests.release_1.probes import command, fixed_states, greedy, load, model_actions, only_agent

STORED = Path(__file__).parent / "stored"
RECORD = "teacher.npz"
MORE_STEPS = 80  # for each resume
REHEARSED = 4  # updates


class Update(NamedTuple):
    """What the loss was given, and what it made of that."""

    batch_size: int
    smallest_discount: float  # of the steps that go on
    target: torch.Tensor  # [weights]
    loss: float


class EnoughUpdates(Exception):
    pass


@contextmanager
def watching(kind, count):
    """Lists the first `count` updates of the agents of this class that are made inside. The next one ends the block."""
    updates, loss = [], kind.loss

    @functools.wraps(loss)
    def watched(agent, online, target, batch):
        if not torch.is_grad_enabled():  # it is only tried out
            return loss(agent, online, target, batch)
        if len(updates) == count:
            raise EnoughUpdates
        result, discounts = loss(agent, online, target, batch), batch.discount_t
        weights = torch.cat([each.detach().flatten() for each in target.parameters()])
        smallest = discounts.where(discounts > 0, 1).min().item()
        updates.append(Update(batch.r_t.shape[-1], smallest, weights, result.losses.mean().item()))
        return result

    with mock.patch.multiple(kind, create=True, loss=watched, captures=False), suppress(EnoughUpdates):
        yield updates
    assert len(updates) == count


def configuration(run):
    """The behaviour's settings, as the run's folder records them."""
    [settings] = yaml.safe_load(Path("results", run, "configuration.yaml").read_text("utf-8"))["behaviors"].values()
    return settings


def standing(agent):
    """Where its schedules and counters stand."""
    metrics = agent.metrics()
    tags = {"epsilon": "Policy/Epsilon", "learning_rate": "Policy/Learning Rate", "replay_size": "Replay/Frames"}
    tags |= {"entropy_coefficient": "Policy/Entropy Coeff"}
    figures = {name: metrics[tag] for name, tag in tags.items() if tag in metrics}
    return figures | {"gamma": agent.gamma, "updates": agent.num_updates}


def in_force(run, kind, name, period):
    """The batch size, n and target period with which it goes on learning, whatever its settings say."""
    config = {"behaviors": {name: {"behavioral_cloning": {"demo_path": RECORD}}}} if run == "recordings" else None
    with watching(kind, 2 * period + 4) as updates, load(run, config=config) as trainer:
        gamma = only_agent(trainer).gamma
        trainer.train(trainer.brain_set, n_episodes=None, steps=2000)
    targets = torch.stack([each.target for each in updates])  # [updates, weights]
    moves = np.flatnonzero(targets.diff(dim=0).any(dim=1))
    [batch_size], [target_period] = {each.batch_size for each in updates}, set(np.diff(moves).tolist())
    n_step = math.log(min(each.smallest_discount for each in updates), gamma)
    return {"batch_size": batch_size, "n_step": round(n_step, 2), "target_period": target_period}


def rehearsal(run, kind, name, seen, batch_size=4096, **changes):
    """The mean loss of a few updates from the stored replay, and the change [N] that they make to what it plays.

    That is its Q-values, or SAC's continuous actions. Each batch is many times the replay, so that the result hardly
    depends on what is drawn. Importance weights are off, as one rare draw would sway them, and so are target copies.
    """
    stored = configuration(run)
    wanted = {"batch_size": batch_size, "steps_per_update": 0.1, "target_update_period": 10**6, "burn_in": 0}
    wanted |= {"importance_exponent": 0, "importance_schedule": "constant"}
    wanted = {key: value for key, value in wanted.items() if key in stored["hyperparameters"]}
    wanted |= {"leftover_memory": 0} if stored["trainer_type"] == "r2d2" else {}
    section = {"trainer_type": stored["trainer_type"], "hyperparameters": wanted | changes}
    if run == "recordings":  # chance decides which batches are of recordings. Without them, 1.1 would fit the discount.
        section |= {"behavioral_cloning": None, "reward_signals": {"extrinsic": {"gamma": 0.99}}}
    with watching(kind, REHEARSED) as updates, load(run, config={"behaviors": {name: section}}) as trainer:
        agent = only_agent(trainer)
        before = outputs(agent, seen)
        first, second = (states.take([0]) for states in fixed_states(agent.spec, seen)[:2])
        agent.set_mode("eval")
        action = agent.get_action(first).value
        agent.set_mode("train")
        agent.step(Experience(first, action, [0.01], second, [True], [True]))
    return float(np.mean([each.loss for each in updates])), outputs(agent, seen) - before


def outputs(agent, seen):
    actions, values = greedy(agent, seen)
    return values[np.isfinite(values)] if values.size else actions[..., len(agent.spec.actions.branches) :].ravel()


def resume(run, steps, *flags):
    """A checkpoint names its recordings where they lay, so a run that has moved is given them again."""
    recordings = ["--demo", RECORD] if run in ("recordings", "clone") else []
    command("train", "--run-id", run, "--resume", "--steps", steps, *recordings, *flags)
    with load(run) as trainer:
        return standing(only_agent(trainer))


def exported_actions(path, seen):
    """What an exported model plays, [steps, bodies, width]. The probe for release 1 knows only models with branches."""
    session = onnxruntime.InferenceSession(str(path))
    if [each.name for each in session.get_inputs()] != ["obs_0"]:
        return model_actions(path, seen)
    return np.array([session.run(["continuous_actions"], {"obs_0": step})[0] for step in seen["obs_0"]])
