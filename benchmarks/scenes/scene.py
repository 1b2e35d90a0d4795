"""What a scene tells the runtime around it, and the race."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

DT = 0.02  # seconds in a physics tick
GRIP = 2 * 0.6  # Unity's default friction, which PhysX applies at each of two anchors between boxes


class Sense(NamedTuple):
    """A sensor. A frame of three dimensions is an image of bytes, channels first, and one of two is a buffer."""

    name: str
    frame: tuple[int, ...]
    stack: int = 1
    goal: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.stack * self.frame[0], *self.frame[1:])


class Scene(ABC):
    """Identical arenas of one behaviour. An agent's number is its seat * arenas + its arena."""

    behaviour: str
    arenas: int
    teams: tuple[int, ...] = (0,)  # by seat, ascending. With several seats, a team is a group and shares all rewards
    period: int  # ticks from one decision to the next; the action is held in between
    max_ticks: int
    sensors: tuple[Sense, ...]  # in Unity's order, which is by name
    branches: tuple[int, ...] = ()
    continuous: int = 0
    mirror: Mapping[str, Any] | None = None  # its true symmetry, as a config's `mirror` section
    restarts_on_reset = True

    mark: float  # the score that ends a race
    interval: int  # steps between two of our checkpoints in a race
    config: str  # the name of Unity's config
    needs: Mapping[str, Any] = {}  # the settings that a race without that config still gives the behaviour

    def __init__(self, seed: int | None = None, arenas: int | None = None) -> None:
        self.rng = np.random.default_rng(seed)
        self.arenas = arenas or self.arenas
        self.agents = self.arenas * len(self.teams)
        self.ages = np.zeros(self.arenas, int)  # ticks of the episode, which the runtime counts before `tick`
        self.parameters: dict[str, float] = {}  # as in Unity, a scene ignores those that it does not read
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the arrays that hold the arenas' state."""

    @abstractmethod
    def begin(self, arena: int) -> None:
        """Lay out a new episode."""

    @abstractmethod
    def tick(self, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Play `actions` [agents, width], and change the unreported `rewards` [agents]. Returns who ended [arenas]."""

    @abstractmethod
    def sense(self, arenas: np.ndarray) -> list[np.ndarray]:
        """A new frame of each sensor, with a row for each agent of these arenas."""

    def allowed(self) -> np.ndarray:
        """bool [agents, sum(branches)]."""
        return np.ones((self.agents, sum(self.branches)), bool)

    def sensor_names(self, agent: int) -> list[str]:
        return [sensor.name for sensor in self.sensors]
