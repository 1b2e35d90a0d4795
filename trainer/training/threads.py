"""How many CPU threads the networks get."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from agents import DQNAgent

LARGE = 500_000  # parameters; below that, waking a second thread costs more than it brings


@contextmanager
def fitting_threads(agents: Sequence[Any], threads: int | None) -> Iterator[None]:
    """Torch and numpy each have a pool, and two that spin at once slow each other, so only one gets the cores."""
    before = torch.get_num_threads()
    networks = [agent.network for agent in agents if isinstance(agent, DQNAgent)]
    pictures = any(sensor.kind == "camera" and sensor.size > 2000 for net in networks for sensor in net.encoder.sensors)
    large = [net for net in networks if len(net.flat) > LARGE]
    in_torch = pictures or any(net.layout.recurrent or not net.encoder.passes_through for net in large or networks)
    threads = threads or (before if pictures or large or not networks else 1)
    torch.set_num_threads(threads if in_torch or not networks else 1)
    try:
        with threadpool_limits(1 if in_torch else threads, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
