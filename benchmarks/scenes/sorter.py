"""Sorter: touch the numbered tiles on a round room's wall, lowest first.

The parameter `num_tiles` is the most that an episode has: 2 unless it is set, as in the first lesson of Unity's
curriculum. A place is the complex number z + ix, so an agent with yaw `a` faces exp(ia), with i exp(ia) to its right.
"""

import numpy as np
from numba import njit

from benchmarks.scenes.boxes import drop
from benchmarks.scenes.scene import DT, GRIP, Scene, Sense

SLOTS = 20
OUTWARD = np.exp(2j * np.pi * np.arange(SLOTS) / SLOTS)
WALL, TILE_FACE, TILE_CENTRE, TILE_HALF_WIDTH = 19.99, 19.74, 20.5, 1.75
PUSH, TURN, DRAG, GRAVITY = 2.0, np.radians(200) * DT, 4.0, 2.5 * 9.81
DROP = drop(0.71, GRAVITY, DRAG)
RISE = np.array([0, *np.diff(DROP)[:-1] / DT, 0])  # the upward speed, tick by tick
SIGN = np.array([0, 1, -1])


@njit(cache=True)
def slowed(velocity, loss):
    """After friction has taken `loss` from the speed."""
    return velocity * max(0.0, 1 - loss / (abs(velocity) + 1e-9))


@njit(cache=True)
def collide(place, velocity, facing, ranks):
    """The unit cube's place and velocity inside the room, and the rank of the tile that it touches, or -1."""
    slot = round(np.angle(place) / (2 * np.pi) * SLOTS) % SLOTS
    askew = facing / OUTWARD[slot]
    reach = (abs(askew.real) + abs(askew.imag)) / 2
    rank = ranks[slot] if abs((place / OUTWARD[slot]).imag) < TILE_HALF_WIDTH + reach else -1
    normal, surface = (OUTWARD[slot], TILE_FACE) if rank >= 0 else (place / abs(place), WALL)
    depth = (place / normal).real + reach - surface
    if depth <= 0:
        return place, velocity, -1
    motion = velocity / normal
    if motion.real > 0:
        velocity = slowed(1j * motion.imag, GRIP * motion.real) * normal
    return place - depth * normal, velocity, rank


@njit(cache=True)
def advance(places, velocities, yaws, ranks, counts, visited, ages, actions, rewards):
    """One tick. Returns who touched the last tile, or a wrong one."""
    ended = np.zeros(len(places), np.bool_)
    for i in range(len(places)):
        ahead, aside, turn = SIGN[int(actions[i, 0])], SIGN[int(actions[i, 1])], SIGN[int(actions[i, 2])]
        push = PUSH * (1j * aside if aside else ahead + 0j)  # a sidestep overrides a step ahead
        brake = GRIP * GRAVITY * DT * (ages[i] >= len(DROP) - 1)
        velocities[i] = slowed((velocities[i] + push * np.exp(1j * yaws[i])) * (1 - DRAG * DT), brake)
        yaws[i] -= TURN * turn
        places[i] += velocities[i] * DT
        if abs(places[i]) > TILE_FACE - 0.71:
            places[i], velocities[i], rank = collide(places[i], velocities[i], np.exp(1j * yaws[i]), ranks[i])
            if rank >= visited[i]:
                right = rank == visited[i]
                visited[i] += right
                rewards[i] += 1 if right else -1
                ended[i] = not right or visited[i] == counts[i]
    return ended


class Sorter(Scene):
    behaviour, arenas, period, max_ticks = "Sorter", 8, 5, 5000
    sensors = (
        Sense("BufferSensor", (SLOTS, 23)),
        Sense("RBSensor", (10,)),
        Sense("StackingSensor_size2_VectorSensor_size4", (4,), 2),
    )
    branches = (3, 3, 3)
    mark, interval, config = 1.35, 5000, "ppo_Sorter_curriculum.yaml"

    def build(self) -> None:
        self.places, self.velocities = np.zeros((2, self.arenas), complex)
        self.yaws = np.full(self.arenas, np.pi)  # a new episode keeps it
        self.counts, self.visited = np.zeros((2, self.arenas), int)
        self.ranks = np.zeros((self.arenas, SLOTS), int)  # by slot: its tile's rank, or -1
        self.centres = np.zeros((self.arenas, SLOTS), complex)  # by rank
        self.tiles = np.zeros((self.arenas, SLOTS, 23), np.float32)  # by rank: the buffer, with only the numbers

    def begin(self, arena: int) -> None:
        count = self.rng.integers(int(self.parameters.get("num_tiles", 2))) + 1
        numbers, slots = np.sort(self.rng.permutation(20)[:count]) + 1, self.rng.permutation(SLOTS)[:count]
        self.counts[arena], self.visited[arena], self.ranks[arena], self.tiles[arena] = count, 0, -1, 0
        self.ranks[arena, slots] = np.arange(count)
        self.centres[arena, :count] = TILE_CENTRE * OUTWARD[slots]
        self.tiles[arena, :count, :20] = numbers[:, None] == np.arange(20)  # as in Unity, the 20 has no column
        self.places[arena] = self.velocities[arena] = 0

    def tick(self, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        rewards -= 1 / self.max_ticks
        state = self.places, self.velocities, self.yaws, self.ranks, self.counts, self.visited, self.ages
        return advance(*state, actions, rewards)

    def sense(self, arenas: np.ndarray) -> list[np.ndarray]:
        places, yaws, tiles, ranks = self.places[arenas], self.yaws[arenas], self.tiles[arenas], np.arange(SLOTS)
        away = (self.centres[arenas] - places[:, None]) / 20 * (ranks < self.counts[arenas, None])  # [N, SLOTS]
        tiles[..., 20], tiles[..., 21], tiles[..., 22] = away.imag, away.real, ranks < self.visited[arenas, None]
        # The rigid body is measured against itself, so only its velocity varies: place, quaternion, velocity.
        body, motion = np.zeros((len(arenas), 10)), self.velocities[arenas] * np.exp(-1j * yaws)
        body[:, 6], body[:, 7], body[:, 9] = 1, motion.imag, motion.real
        body[:, 8] = RISE.take(self.ages[arenas], mode="clip")
        return [tiles, body, np.array([places.imag / 20, places.real / 20, np.sin(yaws), np.cos(yaws)]).T]
