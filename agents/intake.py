"""Puts an actor's chunks into an off-policy agent's replay, and tells all else that follows the game's frames."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from agents.replay.writer import Chunk
from agents.sampler import SHORTEST_STEP

if TYPE_CHECKING:
    from agents.off_policy import OffPolicyAgent


def store(agent: "OffPolicyAgent", chunks: Sequence[Chunk], source: Hashable) -> int:
    """Returns the number of new items: steps of bodies, or with team credit those of teams."""
    inserted, bodies = 0, [chunk for chunk in chunks if chunk.members is None]
    for chunk in chunks:
        stream, rewards = (source, chunk.slot), agent.windows.rewards(chunk.frames["reward"])
        if is_body := chunk.members is None:
            # An actor knows no bonus, so its priorities would hide just the frames that are new.
            priorities = None if agent.curiosity else chunk.priorities
            agent.replay.add(stream, chunk.position == 0, chunk.frames, chunk.items, priorities)
            agent.stats.add_actions(chunk)
            agent.bounds.rewarded_steps += len(rewards) if agent.curiosity else int(np.count_nonzero(rewards))
        if agent.team_sampler:
            agent.team_sampler.replay.take_in(source, chunk)
        if not (agent.team_sampler and is_body):
            agent.stats.add_returns(stream, chunk, rewards)
            rates = rewards if is_body else rewards / chunk.frames["duration"].clip(min=SHORTEST_STEP)
            agent.bounds.see(rates, bool(chunk.frames["terminal"][-1]))
            inserted += len(chunk.items)
    if bodies:
        observe(agent, (agent.layout.sensors(chunk.frames) for chunk in bodies))
    return inserted


def observe(agent: "OffPolicyAgent", parts: Iterable[tuple[np.ndarray, ...]]) -> None:
    """Show the sensors of some frames to the normalisers."""
    if agent.curiosity or agent.network.normalizers:
        sensors = tuple(map(np.concatenate, zip(*parts, strict=True)))
        if agent.curiosity:
            agent.curiosity.observe(sensors)
        if agent.reflection:  # or the statistics would know one side only
            sensors = tuple(map(np.concatenate, zip(sensors, agent.reflection.sensors(sensors), strict=True)))
        agent.network.observe(sensors)
