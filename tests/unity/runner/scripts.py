"""Plays scripted observations through Unity's `Agent` and `ModelRunner`. Program.cs defines what is sent."""

import base64
import json
import os
import subprocess
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from brains import States
from brains.envs.unity.behaviour import Behaviour, read_spec
from brains.envs.unity.library import messages
from tests.unity.engines.check import DOTNET_ENV, TIMEOUT_SECONDS

# The version of ML-Agents, and the engine that it was compiled against.
RUNNERS = ("2.0.1-barracuda-2.0.0", "3.0.0-sentis-2.1.0", "3.0.0-inference-2.4.0")


@dataclass(frozen=True)
class SensorPlan:
    Kind: str  # vector, buffer, camera, tags (Unity's one-hot grid) or counts (a grid of a game's own)
    Name: str  # a script's sensors must be in the order of their names
    Shape: tuple[int, ...]  # of one frame, channels first
    Png: bool = False
    Stacks: int = 1

    def random(self, rng):
        if self.Kind == "camera":  # a colour for each pixel, also in a grey one
            return rng.random((*self.Shape[1:], 3)) * rng.random(3)
        if self.Kind == "buffer":
            return rng.normal(size=self.Shape) * (rng.random((self.Shape[0], 1)) < 0.7)
        if self.Kind == "vector":
            return rng.normal(3, 4, self.Shape)
        return rng.integers(1, 2 if self.Kind == "tags" else 6, self.Shape) * (rng.random(self.Shape) < 0.3)


def step(values, forbidden=()):
    return {"Values": [np.ravel(each).tolist() for each in values], "Forbidden": list(map(bool, forbidden))}


def script(sensors, agents, branches=(), continuous=0, period=1):
    """`agents` is [agent][episode][step]."""
    actions = {"Branches": branches, "Continuous": continuous}
    return {"Sensors": list(map(asdict, sensors)), **actions, "DecisionPeriod": period, "Agents": agents}


def random_script(sensors, branches=(), continuous=0):
    """Four agents whose episodes differ in length, so that the size of Unity's batch keeps changing."""
    rng = np.random.default_rng(0)

    def random_step():
        forbidden = [flag for size in branches for flag in np.arange(size) == rng.integers(2 * size)]
        return step([sensor.random(rng) for sensor in sensors], forbidden)

    agents = [[[random_step() for _ in range(rng.integers(2, 7))] for _ in range(5)] for _ in range(4)]
    return script(sensors, agents, branches, continuous)


class Playthrough:
    """What a script gave: the behaviour as a trainer would have met it, and what the model played."""

    def __init__(self, folder, runner, script, model=None):
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "reply.json")
            process = subprocess.run(
                [folder / "dotnet", "exec", folder / runner / "runner.dll", file, *([model] if model else [])],
                input=json.dumps(script),
                env={**os.environ, **DOTNET_ENV},
                cwd=scratch,
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
            )
            assert process.returncode == 0, process.stderr
            reply = json.loads(file.read_text())
        assert not reply["Errors"], reply["Errors"][0]
        self.failed_checks = reply["FailedChecks"]
        self._episodes = [episode for agent in reply["Decisions"] for episode in agent]
        assert list(map(len, self._episodes)) == [len(episode) for agent in script["Agents"] for episode in agent]
        self._package = reply["Package"]
        self._parameters = _parse(messages("brain_parameters").BrainParametersProto, reply["BrainParameters"])

    def spec(self, legacy_images=False):
        first = _message(self._episodes[0][0])
        return replace(read_spec("A", self._parameters, first, legacy_images), ml_agents=self._package)

    def actions(self):
        """For each episode, [steps, width]."""
        return [np.array([decision["Action"] for decision in episode]) for episode in self._episodes]

    def agreement(self, agent, legacy_images=False):
        """For each decision, whether `agent` chooses the same from the message that a trainer would have been sent."""
        spec, same = self.spec(legacy_images), []
        behaviour = Behaviour(spec, self._package, legacy_images)
        for episode in self._episodes:
            for age, decision in enumerate(episode):
                rows = behaviour.rows([_message(decision)], [0])
                chosen = agent.get_action(replace(States.of(spec, rows.sensors, masks=rows.masks), ages=[age])).value
                same.append(np.allclose(chosen[0], decision["Action"], rtol=0, atol=2e-3))
        return np.array(same)


def _parse(kind, text):
    return kind.FromString(base64.b64decode(text))


def _message(decision):
    return _parse(messages("agent_info").AgentInfoProto, decision["Message"])
