"""Replay and the R2D2 update on their own, each taking turns with its peer in one process."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from agents import R2D2Agent
from agents.dqn import DQNAgent
from benchmarks.large import nature_encoder
from brains import ActionSpec, BrainSpec, Sensor

SPEC = BrainSpec("Banana", (Sensor("rays", (37,)),), ActionSpec((4,)))
ATARI = BrainSpec("Atari", (Sensor("screen", (4, 84, 84), "camera", stack=4),), ActionSpec((4,)))


def gpu_time() -> float:
    """The wall clock, once the GPU has done all that it was given."""
    torch.cuda.synchronize()
    return time.perf_counter()


def in_turns(functions: dict, calls: int, rounds: int = 15, clock: Callable = time.process_time) -> dict:
    """Each function's median microseconds for a call."""
    times: dict = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            start = clock()
            for _ in range(calls):
                function()
            times[name].append((clock() - start) / calls * 1e6)
    return {name: statistics.median(values) for name, values in times.items()}


def fill(agent: DQNAgent, rng: np.random.Generator, episode: int = 1000) -> None:
    agent.buffer.bounds.see(np.ones(1))
    while agent.replay.written < agent.replay.capacity:
        frames, items = np.zeros(episode, agent.layout.dtype), np.arange(1, episode, agent.windows.period)
        [sensor] = agent.spec.sensors
        shape, frames["reward"] = (episode, *sensor.shape), rng.random(episode)
        frames["sensor0"] = (
            rng.integers(256, size=shape, dtype=np.uint8) if sensor.kind == "camera" else rng.random(shape)
        )
        frames["action"] = rng.integers(4, size=(episode, 1))
        agent.replay.add(0, True, frames, items, rng.random(len(items)))


def replay() -> dict:
    """Draw one batch of 64 one-step transitions with their weights, and update their priorities.

    In training we draw four batches at once, so that is timed too.
    """
    import cpprb

    rng = np.random.default_rng(0)
    priorities = rng.random(4 * 64)

    def ours(rows: int, counts: tuple[int, ...]) -> list:
        agent = DQNAgent(SPEC, buffer_size=rows, n_step=1, device="cpu")
        fill(agent, rng)

        def draw(count: int) -> None:
            agent.replay.update_priorities(
                agent.buffer.sampler.sample(count).items, priorities[:count], agent.replay.written
            )

        return [partial(draw, count) for count in counts]

    fields = {"obs": {"shape": 37}, "act": {}, "rew": {}, "next_obs": {"shape": 37}, "done": {}}
    theirs = cpprb.PrioritizedReplayBuffer(1_000_000, fields)
    for _ in range(100):
        observations, column = rng.random((10_000, 37)), rng.random(10_000)
        theirs.add(obs=observations, act=column, rew=column, next_obs=observations, done=column, priorities=column)

    def peer() -> None:
        theirs.update_priorities(theirs.sample(64, beta=0.4)["indexes"], priorities[:64])

    (one, four), [small] = ours(1_000_000, (64, 4 * 64)), ours(100_000, (64,))
    return in_turns({"ours": one, "ours_four_at_once": four, "ours_100k": small, "cpprb": peer}, calls=300)


class Bare(torch.nn.Module):
    """R2D2's network in plain torch."""

    def __init__(self, hidden: int, width: int, burn_in: int, camera: bool) -> None:
        super().__init__()
        linear, norm = torch.nn.Linear, torch.nn.LayerNorm(hidden, elementwise_affine=False)
        self.encoder, self.burn_in = nature_encoder() if camera else None, burn_in
        self.embedding = torch.nn.Sequential(linear(64 * 7 * 7 if camera else 37, hidden), norm, torch.nn.ReLU())
        self.lstm = torch.nn.LSTM(hidden + 4, width)
        self.head = torch.nn.Sequential(linear(hidden + width, hidden), norm, torch.nn.ReLU(), linear(hidden, 5))

    def embed(self, observations):
        if self.encoder:
            images = observations.flatten(0, 1).contiguous(memory_format=torch.channels_last) / 255
            observations = self.encoder(images).flatten(1).unflatten(0, observations.shape[:2])
        return self.embedding(observations)

    def forward(self, observations, actions, state):
        with torch.no_grad():
            inputs = torch.cat([self.embed(observations[: self.burn_in]), actions[: self.burn_in]], 2)
            _, state = self.lstm(inputs, state)
        embedded = self.embed(observations[self.burn_in :])
        outputs, _ = self.lstm(torch.cat([embedded, actions[self.burn_in :]], 2), state)
        return self.head(torch.cat([outputs, embedded], 2))


def r2d2(
    hidden: int, width: int, batch: int, trace: int, burn_in: int, calls: int, device: str, camera: bool = False
) -> dict:
    """Our whole update, sampling and priorities included, against plain torch on a ready batch.

    The peer runs what any R2D2 must: burn-in and unroll of both networks, one backward pass and fused Adam. On the
    GPU that is one CUDA graph, which never waits for the host.
    """
    settings = {"hidden_units": hidden, "memory_size": 2 * width, "sequence_length": trace, "burn_in": burn_in}
    settings |= {"encoder": nature_encoder()} if camera else {}
    agent = R2D2Agent(ATARI if camera else SPEC, **settings, batch_size=batch, buffer_size=20_000, device=device)
    fill(agent, np.random.default_rng(0))

    frames = burn_in + trace + agent.hyperparameters.n_step
    with torch.device(device):
        online, target = (Bare(hidden, width, burn_in, camera).to(device) for _ in range(2))
        seen = torch.randint(256, (frames, batch, 4, 84, 84)).byte() if camera else torch.rand(frames, batch, 37)
        ready = seen, torch.rand(frames, batch, 4), tuple(torch.zeros(2, 1, batch, width))
    optimizer = torch.optim.Adam(online.parameters(), fused=True, capturable=True)

    def peer() -> None:
        with torch.no_grad():
            goals = target(*ready)
        optimizer.zero_grad()
        (online(*ready) - goals).square().mean().backward()
        optimizer.step()

    sides = {"ours": agent.learn_from_replay, "torch": peer}
    peer()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        peer()
    return in_turns(sides | {"torch": graph.replay}, calls, 7, gpu_time)
