"""Refuses what cannot fit in the computer's memory, before any of it is filled."""

import psutil

from brains.errors import UserError


def free_bytes() -> int:
    """Within the limit that `ulimit -v` or a batch system has set, on the systems that tell it."""
    free = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
    return free


def check_memory(needed: int, what: str, cure: str = "Lower hyperparameters.buffer_size.", here: bool = True) -> None:
    """What is not needed `here` is for other processes, each of which has a limit of its own."""
    if needed > (free := free_bytes() if here else psutil.virtual_memory().available):
        raise UserError(
            f"{what} would take {needed / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. {cure}"
        )


def check_network(weights: int) -> None:
    """Training keeps six floats for each weight: itself, its gradient, two moments, the target and the average."""
    cure = "Lower network_settings.hidden_units or num_layers, or use smaller sensors."
    check_memory(6 * 4 * weights, f"Training a network of {weights:,} weights", cure)


def check_batch(observations: int, floats: int) -> None:
    """An update takes in so many observations, and computes about `floats` numbers from each."""
    check_memory(
        4 * observations * floats, f"A batch of {observations:,} observations", "Lower hyperparameters.batch_size."
    )
