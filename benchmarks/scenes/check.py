"""Holds the rebuilt scenes to Unity's own trained models, and times the scenes alone."""

import re
import struct
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.scenes import SCENES, make
from benchmarks.scenes.env import SceneEnv
from benchmarks.scenes.grid_world import GridWorld
from benchmarks.scenes.scoring import ARENAS, Policy, model_play, play, random_play, unity_file
from benchmarks.scenes.wire import Encoder
from brains.envs.base import DECIDES
from brains.steps import States

MODELS = {
    "3DBall": ("3DBall", "3DBall.nn"),
    "PushBlock": ("PushBlock", "PushBlock.nn"),
    "Hallway": ("Hallway", "Hallway.onnx"),
    "GridWorld": ("GridWorld", "GridWorldColab.onnx"),
    "Sorter": ("Sorter", "Sorter.onnx"),
    "3DBallHard": ("3DBall", "3DBallHard.onnx"),
    "Soccer": ("Soccer", "SoccerTwos.onnx"),
}


def unity_model(scene: str) -> Path:
    folder, name = MODELS[scene]
    return unity_file("examples", folder, "TFModels", name)


class Barracuda:
    """A .nn file of two hidden layers. Its named entries give a shape, and a place among the floats at its end."""

    def __init__(self, path: Path) -> None:
        data, entries = path.read_bytes(), {}
        for match in re.finditer(rb"([\w/:]+)\x04\0\0\0(.{16})(.{8})\x04\0\0\0(.{4})", data, re.DOTALL):
            shape, (start, size) = struct.unpack("4i", match[2]), struct.unpack("qi", match[3] + match[4])
            if np.prod(shape) == size > 0:
                entries[match[1].decode()] = shape, slice(start, start + size)
        floats = np.frombuffer(data[-4 * max(span.stop for _, span in entries.values()) :], "f4")
        self._weights = {name: floats[span].reshape(shape).squeeze() for name, (shape, span) in entries.items()}
        self._rng = np.random.default_rng(0)

    def __call__(self, states: States) -> np.ndarray:
        weights, x = self._weights, np.asarray(states)
        if "running_mean" in weights:
            spread = np.sqrt(weights["running_variance"] / (weights["normalization_steps"] + 1))
            x = ((x - weights["running_mean"]) / spread).clip(-5, 5)
        for layer in "policy/main_graph_0/hidden_0/", "policy/main_graph_0/hidden_1/":
            x = x @ weights[layer + "kernel"] + weights[layer + "bias"]
            x = x / (1 + np.exp(-x.clip(-50)))
        if states.spec.actions.branches:
            logits = x @ weights["policy/dense/kernel"]  # of the one branch
            return (logits + self._rng.gumbel(size=logits.shape)).argmax(axis=1, keepdims=True)
        mean = x @ weights["policy/mu/kernel"] + weights["policy/mu/bias"]
        return self._rng.normal(mean, np.exp(weights["policy/log_std"])).clip(-3, 3) / 3


class PlusOnly(GridWorld):
    """Unity's model of GridWorld has no goal signal, and seeks the plus."""

    def begin(self, arena: int) -> None:
        super().begin(arena)
        self.goals[arena] = 0


def unity_policy(scene: str) -> Policy:
    path, (spec,) = unity_model(scene), make(scene, 0, 1).specs.values()
    seen = replace(spec, sensors=spec.sensors[:1]) if scene == "GridWorld" else spec
    return Barracuda(path) if path.suffix == ".nn" else model_play(path, seen)


def check(scene: str, arenas: int = ARENAS, episodes: int = 3) -> dict:
    """The scores of Unity's model and of random play."""
    kind = PlusOnly if scene == "GridWorld" else SCENES[scene]
    return {
        "unity": play(SceneEnv(kind(0, arenas)), unity_policy(scene), episodes),
        "random": play(SceneEnv(kind(0, arenas)), random_play(1)),
    }


def speed(scene: str, steps: int = 20_000) -> dict:
    """Agent steps in a CPU second under random play: of the scene alone, and with its messages encoded."""
    env, rng = make(scene, 0), np.random.default_rng(0)
    ((name, spec),) = env.specs.items()
    encoder, count = Encoder(env.scene), env.scene.agents
    env.reset()
    env.step({name: spec.actions.random(rng, count)})  # numba compiles, or loads its cache
    made, playing, encoding = 0, 0.0, 0.0
    while made < steps:
        actions = {name: spec.actions.random(rng, count)}
        started = time.process_time()
        rows = env.step(actions).rows[name]
        played = time.process_time()
        encoder.message(rows).SerializeToString()
        playing, encoding = playing + played - started, encoding + time.process_time() - played
        made += rows.status.count(DECIDES)
    return {"alone": round(made / playing), "encoded": round(made / (playing + encoding))}
