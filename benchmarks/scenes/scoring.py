"""The score of an exported model: its drawn outputs play, as they do in Unity, through each agent's first episodes."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.scenes import make
from benchmarks.scenes.env import SceneEnv
from brains.envs.base import DECIDES
from brains.specs import BrainSpec
from brains.steps import States
from trainer.models import Model, ModelAgent

ARENAS = 100
Policy = Callable[[States], np.ndarray]  # [N, width]. An agent's slot is its number


def unity_file(*parts: str) -> Path:
    """One of Unity's own configs or models, which are no part of the project."""
    if "TRAINER_TEST_DATA" not in os.environ:
        raise SystemExit(f"This needs Unity's {Path(*parts)}. Set TRAINER_TEST_DATA to the folder that holds it.")
    return Path(os.environ["TRAINER_TEST_DATA"], *parts).absolute()


def random_play(seed: int = 0) -> Policy:
    rng = np.random.default_rng(seed)
    return lambda states: states.spec.actions.random(rng, len(states), states.masks)


def model_play(path: Path, spec: BrainSpec, seed: int = 0) -> Policy:
    agent = ModelAgent(Model(path), spec, seed=seed)
    return lambda states: agent.get_action(states).value


def returns(env: SceneEnv, sides: list[tuple[Policy, np.ndarray]], episodes: int) -> np.ndarray:
    """[agents, episodes], of each agent's first episodes. A side is a policy, and which agents it plays [agents].

    A mean over whichever episodes end first would favour the short ones. As in both trainers, a return leaves out
    what was earned before the episode's first decision.
    """
    ((name, spec),) = env.specs.items()
    count = env.scene.agents
    found = np.zeros((count, episodes))
    totals, ages, finished = np.zeros(count), np.zeros(count, int), np.zeros(count, int)
    rows = env.reset().rows[name]
    while True:
        endings = len(rows.ids) - rows.status.count(DECIDES)  # they come first, and then all agents decide or none
        for agent, reward in zip(rows.ids[:endings], rows.rewards, strict=False):
            if finished[agent] < episodes:
                found[agent, finished[agent]] = totals[agent] + reward
            totals[agent], ages[agent], finished[agent] = 0, 0, finished[agent] + 1
        if finished.min() >= episodes:
            return found
        actions = np.zeros((count, spec.actions.width))
        if endings < len(rows.ids):
            totals += np.where(ages, rows.rewards[endings:], 0)
            for policy, plays in sides:
                if len(agents := np.flatnonzero(plays & (finished < episodes))):
                    sensors = tuple(values[endings + agents] for values in rows.sensors)
                    masks = None if rows.masks is None else rows.masks[endings + agents]
                    zeros = [0] * len(agents)
                    states = States(spec, sensors, masks, agents.tolist(), ages[agents].tolist(), zeros, zeros)
                    actions[agents] = policy(states)
            ages += 1
        rows = env.step({name: actions}).rows[name]


def play(env: SceneEnv, policy: Policy, episodes: int = 1, opponent: Policy | None = None) -> dict:
    """The mean return and its standard error or, between teams, the share of decided matches that `policy` wins.

    It plays each team in half of the arenas, by default against random play.
    """
    scene = env.scene
    if len(scene.teams) == 1:
        scores = returns(env, [(policy, np.ones(scene.agents, bool))], episodes)
        error = scores.std() / scores.size**0.5
        return {"score": round(float(scores.mean()), 3), "error": round(float(error), 3), "episodes": scores.size}
    ours = (np.array(scene.teams)[:, None] == np.arange(scene.arenas) % 2).ravel()  # [agents]
    scores = returns(env, [(policy, ours), (opponent or random_play(), ~ours)], episodes)
    size = len(scene.teams) // 2
    won, lost = (int((scores[side] < 0).sum()) // size for side in (~ours, ours))  # a last-tick goal earns 0
    drawn = scene.arenas * episodes - won - lost
    return {"score": round(won / max(won + lost, 1), 3), "won": won, "lost": lost, "drawn": drawn}


def score(scene: str, model: Path, episodes: int = 1, seed: int = 0, opponent: Path | None = None) -> dict:
    """That of an ONNX file, in so many episodes of each of `ARENAS` arenas."""
    env = make(scene, 2**31 + seed, ARENAS)  # no training has this seed
    (spec,) = env.specs.values()
    other = model_play(opponent, spec, seed + 1) if opponent else random_play(seed)
    return play(env, model_play(model, spec, seed), episodes, other)
