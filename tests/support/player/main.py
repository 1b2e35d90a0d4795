"""The player's process: its arguments, log, tally, channel and faults."""

import itertools
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from . import api4, current
from .knobs import Knobs
from .scenes import SCENES


def main(script):
    game = Game(Path(script).parent, sys.argv[1:])
    (api4 if game.old else current).serve(game)


class Game:
    def __init__(self, data, arguments):
        self.data = data
        self.knobs = Knobs(**json.loads((data / "knobs.json").read_text()))
        self.old = self.knobs.version in [f"API-{number}" for number in range(4, 11)]
        values = dict(itertools.pairwise(arguments))
        self.port = int(values["--port" if self.old else "--mlagents-port"])
        self.log_path = values.get("-logFile")
        self.tally = (data / "tally" / f"{time.time_ns()}-{os.getpid()}.jsonl").open("w", buffering=1)
        self.note("launch", os.getpid(), arguments, self.port)
        self.log("Stand-in player started")

        files = descriptor_pb2.FileDescriptorSet.FromString((data / "messages.pb").read_bytes()).file
        self.classes = message_factory.GetMessages(files, descriptor_pool.DescriptorPool())
        self.seed = None
        self.steps = 0  # answers with actions
        self.age = self.tick = 0  # engine ticks since launch, and since the last reset
        self.bodies, self.stats, self.parameters = [], [], {}
        self.new_id = itertools.count(-7).__next__  # every process uses the same ids, and some are negative

    def note(self, *event):
        self.tally.write(json.dumps(event) + "\n")

    def log(self, line):
        if self.log_path in (None, "-"):
            print(line, flush=True)
        else:
            with Path(self.log_path).open("a") as file:
                print(line, file=file)

    def connect(self, service, message_class):
        if self.faulty and self.knobs.never_connect:
            self.hang("Waiting for a click in the menu")
        self.fail_if_due()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(f"{self.knobs.host}:{self.port}", options)
        self.Message = message_class
        method = f"/communicator_objects.{service}/Exchange"
        self.call = self.channel.unary_unary(method, message_class.SerializeToString, message_class.FromString)

    def exchange(self, message):
        """Like Unity, it quits on a closed channel, on any status but 200, and on an answer without input."""
        message.header.status = 200
        try:
            answer = self.call(message)
        except grpc.RpcError as error:
            self.exit(0, f"The channel closed: {error.code()}")
        if answer.header.status != 200 or not answer.HasField("unity_input"):
            self.note("told_to_quit", True)
            self.exit(0, "Told to quit")
        return answer.unity_input

    def preview(self):
        """Agents to describe before the seed is known."""
        self.num_areas, self.rng = 1, random.Random(0)
        bodies = SCENES[self.knobs.scene](self)
        for body in bodies:
            body.restart()
        return bodies

    def start(self, seed, num_areas):
        self.seed, self.num_areas, self.rng = seed, num_areas, random.Random(seed)
        self.note("seed", seed)
        self.note("num_areas", num_areas)

    def reset(self):
        self.note_cut_lives()
        self.note("reset")
        self.tick = 0
        self.bodies = self.bodies or SCENES[self.knobs.scene](self)
        for body in self.bodies:
            if self.old or body.id is None:
                body.restart()
            else:
                body.reset()
                body.disturbed = True

    def play_unasked(self, body):
        """The empty action after a reset. What it earns comes with the agent's next row."""
        if not body.done:
            self.play(body, [0] * len(body.branches), [0.0] * body.continuous, masked=False)

    def parameter(self, name, default):
        return self.parameters[name]() if name in self.parameters else default

    def play(self, body, discrete, continuous, masked=True):
        if masked and (forbidden := body.forbidden()):
            starts = itertools.accumulate(body.branches, initial=0)
            if any(forbidden[start + choice] for start, choice in zip(starts, discrete, strict=False)):
                self.note("masked_actions")
        assert all(0 <= choice < size for choice, size in zip(discrete, body.branches, strict=True)), discrete
        assert len(continuous) == body.continuous, continuous
        body.steps += 1
        body.act(discrete, continuous)
        if not body.done and body.steps == body.limit:
            body.done = body.interrupted = True

    def collect(self, body):
        """The own and the group reward since the agent's last row. An episode is tallied as its ending is sent."""
        rewards = body.reward, body.group_reward
        body.total += sum(rewards)
        body.reward = body.group_reward = 0.0
        body.open = not body.done
        if body.done:
            self.note("life", body.name, body.index, body.total)
            if not body.disturbed:
                self.note("ordinary", body.name, body.total)
        return (float("nan"), 0.0) if self.nan_in("reward") else rewards

    def note_cut_lives(self):
        for body in self.bodies:
            if body.open:
                self.note("cut", body.name, body.index, body.total)

    @property
    def faulty(self):
        return self.knobs.only_seed in (None, self.seed) and self.knobs.only_port in (None, self.port)

    def nan_in(self, place):
        after = self.knobs.nan_after
        return after is not None and self.steps >= after and self.knobs.nan_in == place and self.faulty

    def end_step(self):
        self.steps += 1
        if self.knobs.sleep and self.faulty:
            time.sleep(self.knobs.sleep)
        self.fail_if_due()

    def fail_if_due(self):
        knobs = self.knobs
        if self.steps not in (knobs.crash_after, knobs.quit_after, knobs.hang_after) or not self.faulty:
            return
        try:
            (self.data / "failed").touch(exist_ok=not knobs.once)
        except FileExistsError:
            return
        if self.steps == knobs.hang_after:
            self.hang("Stuck in an endless loop")
        if self.steps == knobs.crash_after:
            self.exit(3, "NullReferenceException: the stand-in crashed on purpose")
        self.call(self.Message(header={"status": 400}))
        self.exit(0, "Application.Quit")

    def hang(self, line):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        self.log(line)
        time.sleep(600)  # longer than any test, yet a broken one leaves nothing behind for good
        os._exit(4)

    def exit(self, code, line):
        self.note_cut_lives()
        self.note("steps", self.steps)
        self.log(line)
        os._exit(code)
