"""Where the networks live."""

import torch

from brains.errors import UserError


def choose_device(name: str | torch.device) -> torch.device:
    """`auto` is CUDA where there is one, and else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise UserError(
            f"Device {name!r} cannot be used ({reason}). Use auto or cpu, or install a torch that supports it."
        ) from error
    return device
