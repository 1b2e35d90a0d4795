"""builtin:pond: a fish that hunts drifting prey, and a frog that hops after a fly.

The pond is the unit disc. Places and headings are complex numbers, so its mirror image is their conjugate.
"""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.pond_painting import paint
from brains.envs.scenes.scene import Scene, View, endings
from brains.specs import ActionSpec, BrainSpec, Sensor

EPISODE_STEPS = 100  # ticks

PREY, STINGERS = 5, 3
WORTH = np.array([1.0] * PREY + [-1.0] * STINGERS)  # [drifters]
TURNS = np.array([0, 1, -1])  # by action: straight on, left, right
FISH_SPEED, TURN_RATE, MOUTH, SIGHT = 0.06, 0.5, 0.11, 1.2
LEFT_EYE = np.radians(np.linspace(140, -10, 6))  # where each position looks, from left to right
GAZES = np.exp(1j * np.stack([LEFT_EYE, -LEFT_EYE[::-1]], axis=1))  # [positions, eyes]
BLUR = np.cos(np.radians(35))  # a position sees what lies within this angle of its gaze

FROG_PERIOD = 2  # ticks a decision
HOPS = np.array([0, 1, 1j, -1, -1j])  # by action: sit, east, north, west, south
PADS = np.array([complex(x, y) for x in range(-2, 3) for y in range(-2, 3) if abs(x * y) != 4 and (x or y)])
AIMS = PADS[:, None, None] + HOPS[:, None] == PADS  # [pads, hops, pads]
CAN_HOP, LANDING = AIMS.any(axis=2), AIMS.argmax(axis=2)  # [pads, hops]


class Pond(Scene):
    """Fish: 1 for each prey, -1 for each stinger. Frog: 1 for each fly, and hops into the water are masked."""

    tunable = {"drift": (0, 0.2)}  # noqa: RUF012

    def __init__(self, seed: int = 0, arenas: int = 16, drift: float = 0.012) -> None:
        self.drift = drift  # how far prey and stingers move in a tick
        super().__init__(seed, arenas)
        # eyes: [positions, (prey, stingers, bank), (left, right)]. body: spin, distance from the middle.
        fish = BrainSpec("Fish", (Sensor("eyes", (len(GAZES), 3, 2)), Sensor("body", (2,))), ActionSpec((3,)))
        # fly: its offset from the frog.
        frog_sensors = (Sensor("fly", (2,)), Sensor("pad", (len(PADS),), "one_hot"))
        self.specs = {"Fish": fish, "Frog": BrainSpec("Frog", frog_sensors, ActionSpec((5,), masked=True))}
        self.mirrors = {
            "Fish": {
                "observations": {"eyes": {"flip_axes": [0, 2]}, "body": {"negate": [0]}},
                "discrete_actions": {0: {"swap": [[1, 2]]}},
            },
            "Frog": {
                "observations": {"fly": {"negate": [0]}, "pad": {"swap": _facing_pads()}},
                "discrete_actions": {0: {"swap": [[1, 3]]}},
            },
        }
        self.budgets = {"Fish": 150_000, "Frog": 150_000 // FROG_PERIOD}

        self.fish, self.headings = np.zeros((2, self.arenas), complex)
        self.spins = np.zeros(self.arenas)  # from -1 to 1, positive to the left
        self.drifters, self.courses = np.zeros((2, self.arenas, len(WORTH)), complex)
        self.frogs, self.takeoffs, self.flies = np.zeros((3, self.arenas), int)  # pads

    def restart(self, arenas: np.ndarray) -> None:
        count = len(arenas)
        self.fish[arenas], self.headings[arenas] = 0.5 * self.scatter(count), self.directions(count)
        self.spins[arenas] = 0
        self.drifters[arenas] = self.scatter((count, len(WORTH)))
        self.courses[arenas] = self.directions((count, len(WORTH)))
        self.frogs[arenas] = self.takeoffs[arenas] = self.rng.integers(len(PADS), size=count)
        self._release_flies(arenas)

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rewards = {"Fish": self._swim(actions["Fish"][:, 0])}
        # All episodes have one length, so the first arena's age is everyone's.
        if (self.ages[0] - 1) % FROG_PERIOD == 0:
            self.takeoffs, hops = self.frogs, actions["Frog"][:, 0]
            self.frogs = np.where(CAN_HOP[self.frogs, hops], LANDING[self.frogs, hops], self.frogs)
        if self.ages[0] % FROG_PERIOD == 0:
            caught = self.frogs == self.flies
            self._release_flies(np.flatnonzero(caught))
            rewards["Frog"] = 1.0 * caught
        return rewards, endings(False, self.ages >= EPISODE_STEPS)

    def observe(self, name: str) -> View:
        if name == "Fish":
            return (self._eyes(), np.stack([self.spins, abs(self.fish)], axis=1, dtype=np.float32)), None
        offsets = (PADS[self.flies] - PADS[self.frogs]) / 2
        pad = (self.frogs[:, None] == np.arange(len(PADS))).astype(np.float32)
        return (np.stack([offsets.real, offsets.imag], axis=1, dtype=np.float32), pad), CAN_HOP[self.frogs]

    def render(self) -> np.ndarray:
        in_the_air = self.ages[0] % FROG_PERIOD != 0
        landing, takeoff = PADS[self.frogs[0]], PADS[self.takeoffs[0]]
        return paint(
            tick=self.ages[0],
            fish=(self.fish[0], self.headings[0], self.spins[0]),
            prey=zip(self.drifters[0, :PREY], self.courses[0, :PREY], strict=True),
            stingers=self.drifters[0, PREY:],
            pads=PADS,
            frog=((landing + takeoff) / 2 if in_the_air else landing, landing - takeoff or 1j),
            fly=PADS[self.flies[0]],
        )

    def directions(self, shape: int | tuple[int, ...]) -> np.ndarray:
        return np.exp(2j * np.pi * self.rng.random(shape))

    def scatter(self, shape: int | tuple[int, ...]) -> np.ndarray:
        """Places spread evenly over the pond."""
        return 0.9 * np.sqrt(self.rng.random(shape)) * self.directions(shape)

    def _swim(self, turns: np.ndarray) -> np.ndarray:
        self.spins = 0.3 * self.spins + 0.7 * TURNS[turns]
        self.headings = self.headings * np.exp(1j * TURN_RATE * self.spins)
        self.fish = self.fish + FISH_SPEED * self.headings
        self.fish /= np.maximum(abs(self.fish) / 0.95, 1)  # it slides along the bank

        self.drifters += self.drift * self.courses
        leaving = (abs(self.drifters) > 0.9) & ((self.drifters * self.courses.conj()).real > 0)
        self.courses[leaving] *= -1
        met = abs(self.drifters - self.fish[:, None]) < MOUTH  # [arenas, drifters]
        if count := int(met.sum()):
            self.drifters[met], self.courses[met] = self.scatter(count), self.directions(count)
        return met @ WORTH

    def _eyes(self) -> np.ndarray:
        gazes = (self.headings[:, None] * GAZES.ravel()).conj()  # [arenas, gazes]
        offsets = (self.drifters - self.fish[:, None]).T  # [drifters, arenas]
        distances = np.maximum(abs(offsets), 1e-9)
        aim = ((offsets / distances)[:, :, None] * gazes).real  # [drifters, arenas, gazes] cosines
        seen = np.maximum(aim - BLUR, 0) * (np.maximum(1 - distances / SIGHT, 0) ** 2 / (1 - BLUR))[:, :, None]
        outward = (self.fish[:, None] * gazes).real
        to_bank = np.sqrt(outward**2 + 1 - abs(self.fish[:, None]) ** 2) - outward
        channels = [seen[:PREY].max(axis=0), seen[PREY:].max(axis=0), np.maximum(1 - to_bank / SIGHT, 0) ** 2]
        return np.stack([channel.reshape(-1, *GAZES.shape) for channel in channels], axis=2, dtype=np.float32)

    def _release_flies(self, arenas: np.ndarray) -> None:
        """Put each fly on any pad but its frog's."""
        self.flies[arenas] = (self.frogs[arenas] + self.rng.integers(1, len(PADS), len(arenas))) % len(PADS)


def _facing_pads() -> list[list[int]]:
    """The pairs of pads that trade places when east and west do."""
    return [[west, east] for west, east in np.argwhere(-PADS[:, None].conj() == PADS).tolist() if west < east]
