"""How many CPU threads the networks get."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from agents.base import policy_of

LARGE = 400_000  # multiply-adds for an observation; below that, waking a second thread costs more than it brings


@contextmanager
def fitting_threads(agents: Sequence[Any], threads: int | None, games: int = 0) -> Iterator[None]:
    """Torch gets the cores, less one for each of the `games` that run beside it, but at least half.

    Torch's threads spin while they wait for work, so they would take a core from a game even between two updates. Numpy
    only does small work, and two pools that spin at once slow each other.
    """
    before = torch.get_num_threads()
    policies = [policy for agent in agents if (policy := policy_of(agent))]
    large = any(policy.network.work > LARGE for policy in policies)
    spare = max(before - games, before // 2, 1)
    torch.set_num_threads(threads or (spare if large or not policies else 1))
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
