"""SoccerTwos: two against two, with rays ahead and behind. Only a goal gives a reward, and the team shares it.

Agents and the ball are spheres that keep their height, so they are circles here. Unlike Unity's, the ball has no spin
and no friction. Seen from above, x runs from blue's goal to purple's, and a heading is clockwise from z.
"""

import numpy as np
from numba import njit

from benchmarks.scenes.boxes import RAY_RADIUS, SKIN, fan, ray_mirror, sweep
from benchmarks.scenes.scene import DT, Scene, Sense

# Bodies 0 and 1 are blue, 2 and 3 purple.
BALL, BODIES = 4, 5
RADII, MASSES, DRAGS = np.array([(0.5, 50.0, 3.0)] * 4 + [(0.624, 3.0, 1.0)]).T.copy()
FRICTION, BOUNCE, SLOWEST_BOUNCE = 0.6, 0.8, 2.0
AHEAD, ASIDE, TURN = 2.0, 0.6, np.radians(100) * DT  # gained in a tick
KICK = 2000 * DT / MASSES[BALL]  # the speed that an agent who runs ahead adds to the ball as they meet
SUBSTEPS = 4  # of a tick, so that a fast ball passes through nothing
SIGN = np.array([0, 1, -1])

# The tags as blue sees them. Purple's sensors exchange the two goals, and the two teams.
BALL_TAG, BLUE_GOAL, PURPLE_GOAL, WALL, BLUE, PURPLE, TAGS = range(7)
AS_SEEN = np.array([range(TAGS + 1), (BALL_TAG, PURPLE_GOAL, BLUE_GOAL, WALL, PURPLE, BLUE, TAGS)])  # [team, tag]
BODY_TAGS = np.array([BLUE, BLUE, PURPLE, PURPLE, BALL_TAG])
# Each is (x, z, half length, half thickness, the x and z of its length's direction, tag).
WALLS = np.array(
    [(0, z * 7.738, 15.5, 0.23, 1, 0, WALL) for z in (1, -1)]
    + [(x * 14.46, z * 6.41, 2.4, 0.23, x * 0.5, -z * 0.75**0.5, WALL) for x in (1, -1) for z in (1, -1)]
    + [(x * 16.5, z * 4.2, 1, 0.05, 1, 0, tag) for x, tag in ((-1, BLUE_GOAL), (1, PURPLE_GOAL)) for z in (1, -1)]
    + [(x * 17.87, 0, 4.25, 0.5, 0, 1, tag) for x, tag in ((-1, BLUE_GOAL), (1, PURPLE_GOAL))]
)
GOAL_LINE = 15.5 - (RADII[BALL] ** 2 - 0.5**2) ** 0.5  # the ball's centre, as it touches the goal's floor

RAY_LENGTH, RAY_RISE = 20.0, 0.5  # rays run so far above the centres of the bodies
RAY_REACHES = np.sqrt((RADII + RAY_RADIUS) ** 2 - RAY_RISE**2)  # [BODIES] how near to its centre a ray hits a body
FRONT, BACK = fan(5, 60), np.pi + fan(1, 45)


@njit(cache=True)
def local(x, z, wall):
    """A vector along the wall's length, and across it."""
    return x * wall[4] + z * wall[5], z * wall[4] - x * wall[5]


@njit(cache=True)
def impulse(vx, vz, nx, nz, with_ball):
    """The change of a relative velocity at a contact whose normal is (nx, nz)."""
    closing = max(0.0, -(vx * nx + vz * nz))
    if with_ball:
        push = closing * (1 + BOUNCE * (closing > SLOWEST_BOUNCE))
        return push * nx, push * nz
    rub = min(max(vx * nz - vz * nx, -FRICTION * closing), FRICTION * closing)
    return closing * nx - rub * nz, closing * nz + rub * nx


@njit(cache=True)
def meet_bodies(bodies, touching, kicking):
    for a in range(BALL):
        for b in range(a + 1, BODIES):
            x, z = bodies[b, 0] - bodies[a, 0], bodies[b, 1] - bodies[a, 1]
            distance = np.sqrt(x * x + z * z) + 1e-12
            depth, nx, nz = RADII[a] + RADII[b] - distance, x / distance, z / distance
            if depth > 0:
                vx, vz = impulse(bodies[b, 2] - bodies[a, 2], bodies[b, 3] - bodies[a, 3], nx, nz, b == BALL)
                share = MASSES[a] / (MASSES[a] + MASSES[b])
                for column, change in enumerate((depth * nx, depth * nz, vx, vz)):
                    bodies[a, column] -= (1 - share) * change
                    bodies[b, column] += share * change
            if b == BALL:
                if depth > 0 and kicking[a] and not touching[a]:
                    bodies[b, 2] += KICK * nx
                    bodies[b, 3] += KICK * nz
                touching[a] = depth > (-SKIN if touching[a] else 0.0)


@njit(cache=True)
def meet_walls(bodies):
    for body in range(BODIES):
        if abs(bodies[body, 0]) < 12.5 and abs(bodies[body, 1]) < 6.8:  # far from every wall
            continue
        for wall in WALLS:
            along, across = local(bodies[body, 0] - wall[0], bodies[body, 1] - wall[1], wall)
            along -= min(max(along, -wall[2]), wall[2])
            across -= min(max(across, -wall[3]), wall[3])
            distance = np.sqrt(along * along + across * across)
            if 0 < distance < RADII[body]:
                nx, nz = (
                    (along * wall[4] - across * wall[5]) / distance,
                    (along * wall[5] + across * wall[4]) / distance,
                )
                vx, vz = impulse(bodies[body, 2], bodies[body, 3], nx, nz, body == BALL)
                depth = RADII[body] - distance
                for column, change in enumerate((depth * nx, depth * nz, vx, vz)):
                    bodies[body, column] += change


@njit(cache=True)
def advance(fields, headings, touching, actions):
    """One tick of `actions` [seats, arenas, 3]. Returns for each arena 1 if blue scored, -1 if purple did, or 0."""
    goals, kicking = np.zeros(len(fields), np.int64), np.zeros(BALL, np.bool_)
    for i, bodies in enumerate(fields):
        for seat in range(BALL):
            ahead, aside = AHEAD * SIGN[int(actions[seat, i, 0])], ASIDE * SIGN[int(actions[seat, i, 1])]
            kicking[seat] = ahead > 0
            if aside:  # a sidestep overrides a step ahead, but not its kick
                ahead = 0.0
            sin, cos = np.sin(headings[i, seat]), np.cos(headings[i, seat])
            bodies[seat, 2] += ahead * sin + aside * cos
            bodies[seat, 3] += ahead * cos - aside * sin
            headings[i, seat] -= TURN * SIGN[int(actions[seat, i, 2])]
        for body in range(BODIES):
            for axis in range(2):
                bodies[body, 2 + axis] *= 1 - DRAGS[body] * DT
        for _ in range(SUBSTEPS):
            for body in range(BODIES):
                for axis in range(2):
                    bodies[body, axis] += bodies[body, 2 + axis] * DT / SUBSTEPS
            meet_bodies(bodies, touching[i], kicking)
            meet_walls(bodies)
            if abs(bodies[BALL, 0]) > GOAL_LINE:
                goals[i] = 1 if bodies[BALL, 0] > 0 else -1
                break
    return goals


@njit(cache=True)
def cast(fields, headings, turns):
    """Unity's ray sensor, [seats * arenas, rays * (TAGS + 2)]. An agent that leans on a wall still sees it."""
    out = np.zeros((BALL, len(fields), len(turns), TAGS + 2), np.float32)
    for i, bodies in enumerate(fields):
        for seat in range(BALL):
            for ray, turn in enumerate(turns):
                dx, dz = np.sin(headings[i, seat] + turn), np.cos(headings[i, seat] + turn)
                nearest, found = RAY_LENGTH, TAGS
                for wall in WALLS:
                    x, z = local(bodies[seat, 0] - wall[0], bodies[seat, 1] - wall[1], wall)
                    along, across = local(dx, dz, wall)
                    distance = sweep(x, z, along, across, wall[2], wall[3], RAY_RADIUS - 1e-3)
                    if distance < nearest:
                        nearest, found = max(distance, 0.0), int(wall[6])
                for body in range(BODIES):
                    x, z = bodies[body, 0] - bodies[seat, 0], bodies[body, 1] - bodies[seat, 1]
                    along = x * dx + z * dz
                    square = along * along - x * x - z * z + RAY_REACHES[body] ** 2
                    if square >= 0 and 0 < along - np.sqrt(square) < nearest:  # not what it overlaps at its start
                        nearest, found = along - np.sqrt(square), BODY_TAGS[body]
                out[seat, i, ray, AS_SEEN[seat // 2, found]], out[seat, i, ray, -1] = 1, nearest / RAY_LENGTH
    return out.reshape(BALL * len(fields), -1)


class Soccer(Scene):
    behaviour, arenas, teams, period, max_ticks = "SoccerTwos", 8, (0, 0, 1, 1), 5, 5000
    sensors = (
        Sense("StackingSensor_size3_BlueRayPerceptionSensor", (88,), 3),
        Sense("StackingSensor_size3_BlueRayPerceptionSensorReverse", (24,), 3),
    )
    branches = (3, 3, 3)
    mirror = {  # noqa: RUF012
        "observations": {0: ray_mirror(len(FRONT), TAGS, 3), 1: ray_mirror(len(BACK), TAGS, 3)},
        "discrete_actions": {1: {"swap": [[1, 2]]}, 2: {"swap": [[1, 2]]}},
    }
    restarts_on_reset = False  # the field's controller owns the match
    mark, interval, config = 0.9, 20_000, "poca_SoccerTwos.yaml"

    def build(self) -> None:
        self.fields = np.zeros((self.arenas, BODIES, 4))  # x, z, and their speeds
        self.headings = np.zeros((self.arenas, BALL))
        self.touching = np.zeros((self.arenas, BALL), bool)  # the ball

    def sensor_names(self, agent: int) -> list[str]:
        colour = ("Blue", "Purple")[self.teams[agent // self.arenas]]
        return [name.replace("Blue", colour) for name in super().sensor_names(agent)]

    def begin(self, arena: int) -> None:
        forward, bodies = np.array([1, 1, -1, -1]), self.fields[arena]
        bodies[:], self.touching[arena] = 0, False
        bodies[:BALL, 0], bodies[:BALL, 1] = -8.19 * forward + self.rng.uniform(-5, 5, BALL), (1.2, -1.2, 1.2, -1.2)
        bodies[BALL, :2] = self.rng.uniform(-2.5, 2.5, 2)
        self.headings[arena] = forward * np.radians(self.rng.uniform(80, 100, BALL))

    def tick(self, actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        goals = advance(self.fields, self.headings, self.touching, actions.reshape(BALL, self.arenas, 3))
        if goals.any():
            outcomes = np.outer([1, 1, -1, -1], goals)  # [seats, arenas]
            rewards += np.where(outcomes > 0, 1 - self.ages / self.max_ticks, outcomes).ravel()
        return goals != 0

    def sense(self, arenas: np.ndarray) -> list[np.ndarray]:
        return [cast(self.fields[arenas], self.headings[arenas], turns) for turns in (FRONT, BACK)]
