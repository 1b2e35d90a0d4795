"""A replay buffer that caches its observations on a GPU, so that a batch of images need not be uploaded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.compile.gpu_memory import caches, evicting_if_needed
from agents.replay.ring import Replay

SHARE = 0.5  # of the GPU's free memory, which leaves the rest to the updates
UPLOAD_BYTES = 2**25  # at a time, as they pass through memory that cannot be paged out


class GPUReplay(Replay):
    """The frames in main memory are the originals, and are saved. Each is uploaded once, if all fit on the GPU."""

    def __init__(self, device: torch.device, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._device = device
        self._fits: bool | None = None  # asked by the first update, so that playing takes no memory
        self._copies: dict[str, Tensor] = {}  # [capacity, ...] by field
        self._copied: dict[str, int] = {}  # by field, what `written` was when its copy was brought up to date

    def read_for_update(self, name: str, rows: np.ndarray) -> Any:
        return evicting_if_needed(lambda: self._read_for_update(name, rows))

    def _read_for_update(self, name: str, rows: np.ndarray) -> Any:
        if self._fits is None:
            self._fits = self.nbytes <= SHARE * torch.cuda.mem_get_info(self._device)[0]
        if not self._fits:
            return self.read(name, rows)
        caches.add(self)
        sources = self._send(self._sources(name, rows).ravel())
        return self._copy_of(name).index_select(0, sources).view(rows.shape + self.whole_frame[name].shape)

    def evict(self) -> None:
        self._fits, self._copies, self._copied = False, {}, {}

    def _copy_of(self, name: str) -> Tensor:
        field = self.frames[name]
        if name not in self._copies:
            self._copies[name] = self._send(field[:0]).new_empty(field.shape)
        serial = max(self._copied.get(name, 0), self.written - self.capacity)
        while serial < self.written:
            row = serial % self.capacity
            part = field[row : row + min(self.written - serial, UPLOAD_BYTES // self.frames.itemsize + 1)]
            self._copies[name][row : row + len(part)] = self._send(part)
            serial += len(part)
        self._copied[name] = self.written
        return self._copies[name]

    def _send(self, array: np.ndarray) -> Tensor:
        """From pinned memory, a copy joins the GPU's queue. From any other, the host waits for that to empty."""
        staged = torch.empty(
            array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=self._device.type == "cuda"
        )
        staged.numpy()[...] = array
        return staged.to(self._device, non_blocking=True)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._copied = {}
        super().load_state_dict(state)
