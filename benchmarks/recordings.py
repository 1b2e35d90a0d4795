"""Learning from recordings, each claim beside its control. TRAINER_TEST_DATA names the files that Unity wrote."""

import json
import os
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import need
from benchmarks.ours import command, learn, sets
from brains import Brain, BrainSet
from brains.recordings import read_recordings
from tests.support.records import arrays_of
from tests.support.teaching import record, way_forward
from trainer import Trainer, load_policy

CHECK, STREAK = 250, 4  # steps between two greedy episodes in the corridor, and how many in a row must arrive
KEYPOINTS = "agents.networks.keypoints:Keypoints"
FLIP = {"observations": {"obs_0": {"flip_axes": [2]}}, "discrete_actions": {"0": {"swap": [[3, 4]]}}}


def cloned(file: str, fold: int, folds: int, settings: dict, late: bool = False, repeat: int = 0) -> dict:
    """Agreement on every `folds`th episode, which the trainer never gets. `late` pairs each with the next action."""
    [recording] = read_recordings(Path(os.environ["TRAINER_TEST_DATA"]) / "demos" / file)
    episodes = recording.episodes
    if late:
        episodes = [
            episode.part(0, len(episode.rewards) - 1)._replace(actions=episode.actions[1:]) for episode in episodes
        ]
    given, unseen = [episode for index, episode in enumerate(episodes) if index % folds != fold], episodes[fold::folds]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "given.npz", **arrays_of(recording.spec, given))
        command("train", "--demo", path, "--results-dir", folder, "--seed", fold + repeat * folds, *sets(settings))
        policy, names = load_policy(Path(folder) / "given"), [sensor.name for sensor in recording.spec.sensors]
    chosen = [
        policy.act(dict(zip(names, seen, strict=True)), mask=mask)
        for episode in unseen
        for mask, *seen in zip(episode.masks[:-1], *episode.sensors, strict=False)
    ]
    taught, played = (
        np.concatenate([episode.actions[:, 0] for episode in part]).astype(int) for part in (given, unseen)
    )
    matches = {"agrees": np.ravel(chosen) == played, "commonest": np.bincount(taught).argmax() == played}
    return {"steps": len(played)} | {name: int(each.sum()) for name, each in matches.items()}


def corridor(seed: int, ways: dict) -> dict:
    """By way of learning, the steps after which greedy play first arrives STREAK times in a row. None if never."""
    with tempfile.TemporaryDirectory() as folder, Trainer("builtin:sparse", progress=False) as trial:
        record(path := Path(folder) / "five.npz", "builtin:sparse", way_forward, 5, 0.2, seed, env_args=["arenas=1"])
        return {"solved": {way: _solve(trial, seed, settings, path) for way, settings in ways.items()}}


def _solve(trial: Trainer, seed: int, settings: dict, path: Path) -> int | None:
    arrivals: list[int] = []

    def check(brain: str, step: int, metrics: dict) -> bool:
        actor = BrainSet([Brain(brain, [trainer.brain_set[brain].agents[0].make_actor(seed)])])
        arrivals[:] = [*arrivals, step] if trial.evaluate(actor, 1)[1] >= 1 else []
        return len(arrivals) >= STREAK

    settings = settings | ({"behavioral_cloning": {"demo_path": path}} if "trainer_type" in settings else {})
    config = {"default_settings": settings | {"summary_freq": CHECK}}
    with Trainer("builtin:sparse", seed, config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=50_000, on_summary=check)
    return arrivals[0] if len(arrivals) >= STREAK else None


def pupil(seed: int, agent: str, steps: int) -> dict:
    """The teacher pushes CartPole's cart to where the pole leans, which overshoots. Its clone is the control."""
    game = ["--env", "gym:CartPole-v1"]
    with tempfile.TemporaryDirectory() as folder:
        teacher = record(path := Path(folder) / "poor.npz", game[1], lambda seen: seen[:, 2] > 0, 20, seed=seed)
        flags = ["--demo", path, "--agent", agent]
        command("train", *flags, "--results-dir", folder, "--seed", seed)
        clone = json.loads(command("evaluate", "--checkpoint", Path(folder) / "poor", *game, "--json"))["mean"]
        return {
            "teacher": teacher,
            "clone": clone,
            "pupil": learn([*game, *flags, "--steps", steps], seed, 10)["score"],
        }


def main() -> None:
    taught = {agent: {"trainer_type": agent} for agent in ("dqn", "r2d2", "sac")}
    for seed in range(5):
        need("recordings", "recordings:corridor", seed=seed, ways=taught | {"rnd": {"reward_signals": {"rnd": {}}}})
    need("recordings", "recordings:pupil", seed=0, agent="dqn", steps=40_000)
    if "TRAINER_TEST_DATA" in os.environ:
        clone = partial(need, "recordings", "recordings:cloned")
        for fold in range(5):
            clone(file="ExpertHallway.demo", fold=fold, folds=5, settings={})
        clone(file="ExpertHallway.demo", fold=0, folds=5, settings={}, late=True)
        mirrored = {"hyperparameters.batch_size": 16, "mirror": FLIP}
        keypoints = mirrored | {"network_settings.encoders": {"obs_0": KEYPOINTS}}
        for settings, repeats in (keypoints, 5), (mirrored, 1):  # so few steps make one seed a poor guide
            for repeat, fold in product(range(repeats), range(3)):
                clone(file="ExpertGridWorld.demo", fold=fold, folds=3, settings=settings, repeat=repeat)
