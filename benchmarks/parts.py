"""Replay and the R2D2 update on their own, each taking turns with its peer in one process."""

import statistics
import time
from functools import partial

import numpy as np
import torch

from agents import R2D2Agent
from agents.dqn import DQNAgent
from brains import ActionSpec, BrainSpec, Sensor

SPEC = BrainSpec("Banana", (Sensor("rays", (37,)),), ActionSpec((4,)))


def in_turns(functions: dict, calls: int, rounds: int = 15) -> dict:
    """Each function's median CPU microseconds for a call."""
    times: dict = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            start = time.process_time()
            for _ in range(calls):
                function()
            times[name].append((time.process_time() - start) / calls * 1e6)
    return {name: statistics.median(values) for name, values in times.items()}


def fill(agent: DQNAgent, rng: np.random.Generator, life: int = 1000) -> None:
    agent.bounds.see(np.ones(1))
    while agent.replay.written < agent.replay.capacity:
        frames, items = np.zeros(life, agent.layout.dtype), np.arange(1, life, agent.windows.period)
        frames["sensor0"], frames["reward"] = rng.random((life, 37)), rng.random(life)
        frames["action"] = rng.integers(4, size=(life, 1))
        agent.replay.add(0, True, frames, items, rng.random(len(items)))


def replay() -> dict:
    """Draw one batch of 64 one-step transitions with their weights, and update their priorities.

    In training we draw four batches at once, so that is timed too.
    """
    import cpprb

    rng = np.random.default_rng(0)
    priorities = rng.random(4 * 64)

    def ours(rows: int, counts: tuple[int, ...]) -> list:
        agent = DQNAgent(SPEC, buffer_size=rows, n_step=1)
        fill(agent, rng)

        def draw(count: int) -> None:
            agent.replay.update_priorities(agent.sampler.sample(count)[0], priorities[:count], agent.replay.written)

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


def r2d2(hidden: int, width: int, batch: int, trace: int, burn_in: int, calls: int) -> dict:
    """Our whole update, sampling and priorities included, against plain torch on a ready batch.

    The peer runs what any R2D2 must: burn-in and unroll of both networks, one backward pass and fused Adam.
    """
    shape = {"hidden_units": hidden, "memory_size": 2 * width, "sequence_length": trace}
    agent = R2D2Agent(SPEC, **shape, batch_size=batch, burn_in=burn_in, buffer_size=20_000)
    fill(agent, np.random.default_rng(0))

    class Bare(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            linear = torch.nn.Linear
            norm = torch.nn.LayerNorm(hidden, elementwise_affine=False)
            self.embed, self.lstm = torch.nn.Sequential(linear(37, hidden), norm), torch.nn.LSTM(hidden + 4, width)
            self.head = torch.nn.Sequential(linear(hidden + width, hidden), norm, torch.nn.ReLU(), linear(hidden, 5))

        def forward(self, observations, actions, state):
            with torch.no_grad():
                inputs = torch.cat([self.embed(observations[:burn_in]).relu(), actions[:burn_in]], 2)
                _, state = self.lstm(inputs, state)
            embedded = self.embed(observations[burn_in:]).relu()
            outputs, _ = self.lstm(torch.cat([embedded, actions[burn_in:]], 2), state)
            return self.head(torch.cat([outputs, embedded], 2))

    online, target, frames = Bare(), Bare(), burn_in + trace + agent.hyperparameters.n_step
    optimizer = torch.optim.Adam(online.parameters(), fused=True)
    ready = torch.rand(frames, batch, 37), torch.rand(frames, batch, 4), tuple(torch.zeros(2, 1, batch, width))

    def peer() -> None:
        with torch.no_grad():
            goals = target(*ready)
        optimizer.zero_grad()
        (online(*ready) - goals).square().mean().backward()
        optimizer.step()

    return in_turns({"ours": lambda: agent.learn_from_replay(1), "torch": peer}, calls, rounds=7)
