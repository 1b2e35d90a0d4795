"""A card's memory. What is there only for speed gives way when the work itself needs it."""

import gc
import logging
import re
from collections.abc import Callable
from typing import Protocol, TypeVar
from weakref import WeakSet

import torch

from brains.errors import UserError

log = logging.getLogger(__name__)

SHORTAGE = re.compile("out of memory|ALLOC(ATION)?_FAILED")  # cuBLAS and cuDNN have no error class for it
T = TypeVar("T")


class Guest(Protocol):
    def give_way(self) -> None:
        """Let go of the card's memory, and carry on without it."""


guests: WeakSet[Guest] = WeakSet()


def with_room(work: Callable[[], T], last_try: bool = False) -> T:
    """What `work` returns. It must be harmless to begin it again."""
    try:
        return work()
    except RuntimeError as error:
        if not SHORTAGE.search(str(error)):
            raise
        if last_try:
            raise UserError(
                "The graphics card is out of memory. Close other programs that use it, "
                "lower hyperparameters.batch_size, or use --device cpu."
            ) from error
    log.warning("The graphics card is short of memory, so less is kept there and learning may be slower.")
    while guests:
        guests.pop().give_way()
    gc.collect()  # the failed try's tensors
    torch.cuda.empty_cache()
    return with_room(work, last_try=True)
