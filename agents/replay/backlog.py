"""Steps that wait to be stored, so that the game gets its answer first."""

from collections import deque
from collections.abc import Callable, Iterator

from agents.replay.writer import Chunk

Delivery = tuple[list[Chunk], int]  # an actor's chunks, and the steps that it made since its last delivery


class Backlog:
    def __init__(self) -> None:
        self.is_open = False  # deliveries are postponed, and so are their updates
        self._waiting: deque[Delivery] = deque()

    def postpone(self, delivery: Delivery) -> bool:
        """Keep the delivery for later if the backlog is open. Returns whether it was kept."""
        if self.is_open:
            self._waiting.append(delivery)
        return self.is_open

    def take(self, interrupted: Callable[[], bool]) -> Iterator[Delivery]:
        """The deliveries in their order. Those that are left once it is `interrupted` go on waiting."""
        while self._waiting and not interrupted():
            yield self._waiting.popleft()
