"""How many CPU threads the networks get."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits

LARGE = 500_000  # parameters; below that, waking a second thread costs more than it brings


@contextmanager
def fitting_threads(agents: Sequence[Any], threads: int | None) -> Iterator[None]:
    """Torch gets the cores. Numpy only does small work, and two pools that spin at once slow each other."""
    before = torch.get_num_threads()
    policies = [policy for agent in agents if (policy := agent.acting_policy())]
    pictures = any(sensor.kind == "camera" and sensor.size > 2000 for each in policies for sensor in each.spec.sensors)
    large = any(sum(weights.numel() for weights in each.network.parameters()) > LARGE for each in policies)
    torch.set_num_threads(threads or (before if pictures or large or not policies else 1))
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
