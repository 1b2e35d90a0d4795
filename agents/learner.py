"""The one learner: n-step Q-learning on single steps or sequences, with a target network."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from agents.batch import Batch
from agents.dense import to_numpy
from agents.flat import Adam, get_weights, set_weights
from agents.grid import ActionGrid, forbid
from agents.networks import QNetwork
from agents.settings import Hyperparameters

log = logging.getLogger(__name__)

Rescaling = tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]  # h and its inverse


class Loss(NamedTuple):
    total: float  # the importance-weighted mean over real steps
    steps: np.ndarray  # [T, B] each step's own, 0 in the padding
    errors: np.ndarray  # [T, B] |TD|, 0 in the padding
    q_tm1: np.ndarray  # [T x B, A]


class Learner:
    """The maths runs in numpy on the host, where priorities are needed anyway."""

    def __init__(
        self,
        online: QNetwork,
        grid: ActionGrid,
        settings: Hyperparameters,
        sync_samples: int,
        rescaling: Rescaling | None = None,
    ) -> None:
        self.online = online
        self.target = copy.deepcopy(online)
        self.target.normalizers = online.normalizers  # both see the same inputs
        self.target.flatten(online.device)
        self.optimizer = Adam(online, settings.adam_epsilon, settings.max_grad_norm)
        self.samples = 0  # windows trained on
        self._grid = grid
        self._settings = settings
        self._sync_samples = sync_samples
        self._rescaling = rescaling
        self._warned = False

    def loss(self, batch: Batch, learning_rate: float | None = None) -> Loss:
        """The loss of y - Q(s, a), with y = h(R + discount h^-1(Q'(s', a'))). With a learning rate, it also learns.

        a' is the best allowed action by the online network if `double`, else by the target network Q'.
        Branches share one target, the mean of their next values.
        """
        settings, layout, shape = self._settings, self.online.layout, batch.returns.shape
        prepared, train = self.online.prepare(batch), learning_rate is not None
        q_tm1, q_t, backpropagate = self.online.predict(batch, prepared, True, settings.double, train)
        # Values are fetched only now, so that a GPU makes all the passes without a pause.
        target_q_t = to_numpy(self.target.predict(batch, prepared, False, True).q_t)
        q_tm1, q_t = to_numpy(q_tm1), to_numpy(q_t) if settings.double else target_q_t
        assert backpropagate

        masks = layout.masks(batch.frames)
        if masks is not None:
            masks = masks[1] if batch.ends is None else masks[batch.ends, np.arange(shape[1])].reshape(q_tm1.shape)
        offsets = _row_offsets(q_tm1.shape)
        a_t = self._grid.best(forbid(q_t, masks))  # [N, D]
        v_t = _mean_of_branches(target_q_t.take(offsets + a_t)).reshape(shape)
        if self._rescaling:
            rescale, unscale = self._rescaling
            targets = rescale(batch.returns + batch.discounts * unscale(v_t))
        else:
            targets = batch.returns + batch.discounts * v_t

        a_tm1 = offsets + batch.frames["action"][1 : 1 + shape[0]].reshape(a_t.shape)
        real = None if batch.lengths is None else (np.arange(shape[0])[:, None] < batch.lengths).reshape(-1, 1)
        if real is not None:
            a_tm1 = np.where(real, a_tm1, offsets)
        td = q_tm1.take(a_tm1) - targets.reshape(-1, 1)  # [N, D]
        if real is not None:
            td = np.where(real, td, 0)
        bound = settings.huber_threshold
        slopes = np.minimum(np.maximum(td, -bound), bound) if settings.huber else td  # the loss's derivative
        losses = _mean_of_branches(slopes * (td - 0.5 * slopes)).reshape(shape)

        count = len(td) if real is None else int(real.sum())
        weighted = losses if batch.weights is None else losses * batch.weights
        total = float(np.add.reduce(weighted, axis=None)) / count
        if learning_rate is not None:
            if batch.weights is not None:
                slopes = slopes.reshape(*shape, -1) * batch.weights[:, None]
            gradient = np.zeros(q_tm1.shape, np.float32)
            gradient.put(a_tm1, slopes / (count * td.shape[1]))
            self._learn(total, backpropagate, gradient, learning_rate, shape[1])
        return Loss(total, losses, _mean_of_branches(np.abs(td)).reshape(shape), q_tm1)

    def _learn(self, loss: float, backpropagate: Callable, gradient: np.ndarray, rate: float, samples: int) -> None:
        if math.isfinite(loss):
            backpropagate(gradient)
        if not (math.isfinite(loss) and self.optimizer.step(rate)):
            if not self._warned:
                log.warning("An update was skipped, as its loss was not finite. Scale down rewards or observations.")
            self._warned = True
            return
        self.samples += samples
        if self._settings.tau is not None:
            self.sync_target(self._settings.tau)
        elif self.samples // self._sync_samples > (self.samples - samples) // self._sync_samples:
            self.sync_target()

    def sync_target(self, share: float = 1.0) -> None:
        self.target.flat.lerp_(self.online.flat, share)
        if self.online.encoder.has_custom:
            for theirs, ours in zip(_untrained(self.target), _untrained(self.online), strict=True):
                theirs.copy_(ours)

    def state_dict(self) -> dict[str, Any]:
        return {"target": get_weights(self.target), "optimizer": self.optimizer.state_dict(), "samples": self.samples}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        set_weights(self.target, state["target"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.samples = state["samples"]


def _untrained(network: QNetwork) -> list[Tensor]:
    """What a user's encoder holds outside the flat vector: batch statistics, frozen layers and the like."""
    return [*network.encoder.buffers(), *(each for each in network.encoder.parameters() if not each.requires_grad)]


@lru_cache(maxsize=8)
def _row_offsets(shape: tuple[int, int]) -> np.ndarray:
    """Where each row [N, 1] of an array of this shape starts, once flattened."""
    return np.arange(shape[0])[:, None] * shape[1]


def _mean_of_branches(values: np.ndarray) -> np.ndarray:  # [N, D] -> [N] or [N, 1]
    return values if values.shape[1] == 1 else values.mean(axis=1)
