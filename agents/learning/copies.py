"""The networks that follow the online network: the target network and the averaged weights."""

import copy
from collections.abc import Sequence

from agents.compile.adam import Flat
from agents.networks.base import Network

AVERAGED_SHARE = 0.05  # of the updates so far, so that a young policy does not lag


class NetworkCopy:
    """`sync` moves it towards the online network: the `tracked` weights by a share, and the buffers at once."""

    def __init__(self, online: Network, tracked: Sequence[Flat]) -> None:
        shared = online.normalizers, online.draw_temperature  # statistics, which are no better for lagging
        self.network = copy.deepcopy(online, {id(each): each for each in shared})
        twins = dict(zip(online.parameters(), self.network.parameters(), strict=True))
        self.weights = [Flat(twins[each] for each in flat.parameters) for flat in tracked]
        self._pairs = list(zip(self.weights, tracked, strict=True))
        self._buffers = list(zip(self.network.layer_buffers(), online.layer_buffers(), strict=True))

    def sync(self, share: float = 1.0) -> None:
        for own, followed in self._pairs:
            own.values.lerp_(followed.values, share)
        for own_buffer, buffer in self._buffers:
            own_buffer.copy_(buffer)


def averaging_share(updates: int, most: int) -> float:
    """The newest weights' share in a mean over the last twentieth of the updates, and about `most` at the most."""
    return 1 / min(1 + AVERAGED_SHARE * (updates - 1), most)
