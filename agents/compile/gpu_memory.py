"""A GPU's memory. Caches are evicted when an update needs their memory."""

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


class Cache(Protocol):
    def evict(self) -> None:
        """Free its GPU memory, and carry on without it."""


caches: WeakSet[Cache] = WeakSet()


def evicting_if_needed(work: Callable[[], T], last_try: bool = False) -> T:
    """Call `work`. If the GPU runs out of memory, evict the caches and call it again, which must be harmless."""
    try:
        return work()
    except RuntimeError as error:
        if not SHORTAGE.search(str(error)):
            raise
        if last_try:
            raise UserError(
                "The GPU is out of memory. Close other programs that use it, "
                "lower hyperparameters.batch_size, or use --device cpu."
            ) from error
    log.warning("GPU memory is low, so cached observations and CUDA graphs were freed. Learning may be slower.")
    while caches:
        caches.pop().evict()
    gc.collect()  # the failed try's tensors
    torch.cuda.empty_cache()
    return evicting_if_needed(work, last_try=True)
