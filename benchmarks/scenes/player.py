"""Plays a scene as a Unity build would: in its own process, over ML-Agents' gRPC protocol, on loopback."""

import argparse
import shlex
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import grpc
import numpy as np

from benchmarks.harness import ROOT
from benchmarks.scenes import SCENES
from benchmarks.scenes.env import SceneEnv
from benchmarks.scenes.stand_ins import STAND_INS
from benchmarks.scenes.wire import Encoder
from brains.envs.base import DECIDES
from brains.envs.unity.library import Message
from brains.envs.unity.protocols import CURRENT_METHOD, OK, RESET
from tests.support.player.current import read_side_channels

QUIT = 2  # an input's command
PLAYABLE = SCENES | STAND_INS


def write_build(folder: Path, scene: str, pace: float | None = None, **options: object) -> Path:
    """A file that `trainer` and `mlagents-learn` both launch as a build. It needs a POSIX shell."""
    flags = [f"--{name}={value}" for name, value in (options | {"pace": pace}).items() if value]
    words = [sys.executable, "-m", "benchmarks.scenes.player", scene, *flags]
    folder.mkdir(parents=True, exist_ok=True)
    build = folder.absolute() / f"{scene}.x86_64"
    build.write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {shlex.join(words)} "$@"\n', encoding="utf-8")
    build.chmod(0o755)
    return build


class Connection:
    """To a trainer. The player exits when the trainer leaves."""

    def __init__(self, port: int) -> None:
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)])
        grpc.channel_ready_future(self._channel).result(timeout=120)
        self._call = self._channel.unary_unary(CURRENT_METHOD)

    def exchange(self, message: Any) -> Any:
        message.header.status = OK
        try:
            reply = Message.FromString(self._call(message.SerializeToString()))
        except grpc.RpcError:
            sys.exit()
        if reply.header.status != OK or reply.unity_input.rl_input.command == QUIT:
            sys.exit()
        return reply.unity_input


def greeting() -> Any:
    message = Message()
    output = message.unity_output.rl_initialization_output
    output.name, output.communication_version, output.package_version = "Academy", "1.5.0", "3.0.0"
    for field in output.capabilities.DESCRIPTOR.fields:
        setattr(output.capabilities, field.name, True)
    return message


def play(scene: str, port: int, pace: float | None, arenas: int | None, tally: TextIO | None) -> None:
    """With a `pace`, each agent's step takes the game 1 / pace seconds. As in Unity, these start with the answer.

    For each answer, `tally` gets a line: the steps since the last reset, the time, and the seconds waited for answers.
    """
    trainer = Connection(port)
    env = SceneEnv(PLAYABLE[scene](abs(trainer.exchange(greeting()).rl_initialization_input.seed), arenas))
    name, encoder = env.scene.behaviour, Encoder(env.scene)
    channels = SimpleNamespace(parameters={}, note=lambda *event: None)
    unannounced = [encoder.parameters(team) for team in encoder.names]
    answer = trainer.exchange(Message()).rl_input
    steps, waited = 0, 0.0
    while True:
        answered = time.perf_counter()
        read_side_channels(channels, answer.side_channel)
        env.set_parameters({key: draw() for key, draw in channels.parameters.items()})
        if answer.command == RESET:
            rows, steps = env.reset().rows[name], 0
        else:
            chosen = [action for key in encoder.names.values() for action in answer.agent_actions[key].value]
            actions = np.array([action.discrete_actions[:] + action.continuous_actions[:] for action in chosen])
            rows = env.step({name: actions}).rows[name]
        message = encoder.message(rows)
        while unannounced:
            message.unity_output.rl_initialization_output.brain_parameters.append(unannounced.pop(0))
        if pace:
            time.sleep(max(0.0, answered + rows.status.count(DECIDES) / pace - time.perf_counter()))
        sent = time.perf_counter()
        answer = trainer.exchange(message).rl_input
        steps, waited = steps + rows.status.count(DECIDES), waited + time.perf_counter() - sent
        if tally and answer.command != RESET:
            print(steps, time.time(), waited, file=tally, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("scene", choices=PLAYABLE)
    parser.add_argument("--mlagents-port", dest="port", type=int, required=True)
    parser.add_argument("--pace", type=float, help="the most agent steps in a second")
    parser.add_argument("--arenas", type=int)
    parser.add_argument("--tally", type=lambda path: Path(path).open("w", encoding="utf-8"))  # noqa: SIM115
    play(**vars(parser.parse_known_args()[0]))  # the rest are for Unity's engine
