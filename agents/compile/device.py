"""Chooses the device for the networks."""

import logging
from functools import cache

import torch

from brains.errors import UserError

log = logging.getLogger(__name__)

# Multiply-adds of one pass over a batch. A CPU does a smaller update in about the time that a GPU needs to be called.
WORTH_A_GPU = 4e6


def is_worth_a_gpu(work: float) -> bool:
    return work >= WORTH_A_GPU


def choose_device(name: str | torch.device, work: float = 0) -> torch.device:
    """`auto` is CUDA where there is a GPU that works and enough `work` for it, and else the CPU."""
    if name == "auto":
        return _automatic() if is_worth_a_gpu(work) else torch.device("cpu")
    if fault := _fault_of(name):
        raise UserError(
            f"Device {name!r} cannot be used ({fault}). Use auto or cpu, or install a torch that supports it."
        )
    return torch.device(name)


@cache
def _automatic() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if fault := _fault_of("cuda"):
        log.warning("The GPU cannot be used (%s), so the networks run on the CPU.", fault)
    return torch.device("cpu" if fault else "cuda")


def _fault_of(name: str | torch.device) -> str | None:
    """A GPU that torch lists may still be too old or too new for its kernels, or full."""
    try:
        ones = torch.ones(2, 2, device=torch.device(name))
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
    return None
