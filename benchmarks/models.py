"""ONNX files as players: Unity's own through `trainer evaluate`, and ours at each temperature.

TRAINER_TEST_DATA names the folder with Unity's models, and UNITY_KITS the one with its engines.
"""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import need
from benchmarks.ours import command
from benchmarks.scenes import make
from benchmarks.scenes.check import unity_model
from benchmarks.scenes.env import SceneEnv
from brains import Brain, BrainSet
from tests.unity.engines.check import DOTNET_ENV, ENGINES, pack
from trainer import Trainer, commands
from trainer.models import Model, ModelAgent

TEMPERATURES = 0, 1, 1.5, 2, 3, 5, 10
ARENAS = 300  # each plays one episode
LEARNERS = {  # the game, its arguments, and the steps
    "dqn": ("builtin:sides", [], 4000),
    "r2d2": ("builtin:memory", ["delay=4"], 10_000),
    "sac": ("builtin:reach", [], 5000),
}


def scene_with(scene: str, tiles: int) -> SceneEnv:
    env = make(scene, 2**31, ARENAS)
    env.set_parameters({"num_tiles": tiles})
    return env


def summary(evaluation: dict) -> dict:
    (brain,) = evaluation["brains"].values()
    error = brain["std"] / brain["lives"] ** 0.5
    return {"score": round(brain["mean"], 3), "error": round(error, 3), "episodes": brain["lives"]}


def unitys(scene: str, tiles: int = 2) -> dict:
    """What Unity's model of a rebuilt scene scores."""
    game = "--env", f"python:{__name__}:scene_with", "--env-args", f"scene={scene}", f"tiles={tiles}"
    return summary(
        json.loads(command("evaluate", "--checkpoint", unity_model(scene), "--episodes", 1, "--json", *game))
    )


class InEngine(ModelAgent):
    """Its model is imported and run by one of Unity's engines, whose kit is `process`."""

    def __init__(self, path: Path, spec, engine: str, process: subprocess.Popen) -> None:
        super().__init__(Model(path), spec)
        self._engine, self._process = engine, process

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        wanted = self.model.outputs | ({"memory": "recurrent_out"} if self.model.memory_size else {})
        inputs = {name: pack(self._engine, values) for name, values in feed.items()}
        turn = {"Model": str(self.model.path), "Inputs": inputs, "Outputs": [*wanted.values()]}
        print(json.dumps(turn), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        if reply["Errors"]:
            raise RuntimeError(reply["Errors"])
        ((outputs,),), count = reply["Backends"].values(), len(feed["obs_0"])
        return {key: np.float32(outputs[name]["Values"]).reshape(count, -1) for key, name in wanted.items()}


def temperatures(agent: str, seed: int = 0) -> dict:
    """One brain's score at each temperature: by `trainer evaluate`, and by its exported files in each engine."""
    game, arguments, steps = LEARNERS[agent]
    wide, kit = [*arguments, f"arenas={ARENAS}"], Path(os.environ["UNITY_KITS"], "engines")
    with ExitStack() as stack:
        run = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run")
        flags = "--agent", agent, "--steps", steps, "--seed", seed, "--results-dir", run.parent, "--run-id", run.name
        command("train", "--env", game, *flags, *(["--env-args", *arguments] if arguments else []))
        flags = "--checkpoint", run, "--episodes", 1, "--json", "--seed", 1000 + seed, "--env-args", *wide
        scores = {"evaluate": [json.loads(command("evaluate", "--temperature", each, *flags)) for each in TEMPERATURES]}
        files = [commands.export(run, run.parent / str(each), temperature=each)[0] for each in TEMPERATURES]
        for engine in ENGINES:
            words, pipes = [kit / "dotnet", "exec", kit / engine / "engine.dll"], subprocess.PIPE
            with subprocess.Popen(words, stdin=pipes, stdout=pipes, text=True, env=os.environ | DOTNET_ENV) as process:
                scores[engine] = []
                for file in files:
                    with Trainer(game, 1000 + seed, env_args=wide, progress=False) as trainer:
                        ((name, spec),) = trainer.specs.items()
                        trainer.evaluate(BrainSet([Brain(name, [InEngine(file, spec, engine, process)])]), 1)
                        scores[engine].append(trainer.evaluation.to_dict())
    found = {player: [summary(each) for each in own] for player, own in scores.items()}
    return {
        "game": game,
        "steps": steps,
        "episodes": ARENAS,
        "temperatures": TEMPERATURES,
        "scores": {player: [each["score"] for each in own] for player, own in found.items()},
        "errors": [each["error"] for each in found["evaluate"]],
    }


def main() -> None:
    for scene, tiles in (("Hallway", 2), ("3DBallHard", 2), ("Sorter", 2), ("Sorter", 20)):
        need("models", "models:unitys", scene=scene, **({"tiles": tiles} if scene == "Sorter" else {}))
    for agent in LEARNERS:
        need("models", "models:temperatures", agent=agent)


if __name__ == "__main__":
    main()
