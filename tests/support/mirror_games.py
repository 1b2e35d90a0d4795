"""Games whose symmetry is known, for the mirror check and the finder."""

import contextlib
import copy

import gymnasium
import numpy as np
from gymnasium import spaces

from agents.replay.mirror import Reflection
from agents.settings import Mirror
from brains.errors import UserError


class Slide(gymnasium.Env):
    """A puck on a line, pushed by a continuous action and seen as a number or through a camera."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, camera=False, start=0.0, wind=0.0, goal=0.0):
        self.camera, self.start, self.wind, self.goal = camera, start, wind, goal
        self.observation_space = spaces.Box(0, 255, (40, 60, 3), np.uint8) if camera else spaces.Box(-9, 9, (1,))
        rule = {"flip_axes": [2]} if camera else {"negate": [0]}
        self.mirror = {"observations": {0: rule}, "continuous_actions": {"negate": [0]}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.start + self.np_random.uniform(-0.5, 0.5), 0
        return self.view(), {}

    def step(self, action):
        self.place = np.tanh(self.place + 0.3 * action[0] + self.wind + 0.05 * self.np_random.normal())
        self.age += 1
        return self.view(), -abs(self.place - self.goal), False, self.age == 6, {}

    def view(self):
        if not self.camera:
            return [self.place]
        glow = 255 * np.exp(-20 * (np.linspace(-1, 1, 60) - self.place) ** 2)
        return np.broadcast_to(glow[:, None].astype(np.uint8), (40, 60, 3))


class Drift(gymnasium.Env):
    """An episode without end, in a wind that is drawn once: symmetric, though no stretch of one episode is."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2)
    mirror = {"observations": {0: {"negate": [0, 1]}}, "discrete_actions": {0: {"swap": [[0, 1]]}}}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.wind = np.zeros(3), self.np_random.normal()
        return self.state, {}

    def step(self, action):
        place, speed, age = self.state
        self.state = np.array([place + speed, 0.95 * speed + 2 * action - 1 + self.wind, age + 1])
        return self.state, -abs(place), False, False, {}


class Specks(gymnasium.Env):
    """Two wide eyes that count photons from a ring of specks. Of seven actions, 1 and 2 turn by 20 pixels."""

    observation_space, action_space = spaces.Box(0, np.inf, (139, 3, 2)), spaces.Discrete(7)
    mirror = {"observations": {0: {"flip_axes": [0, 2]}}, "discrete_actions": {0: {"swap": [[1, 2]]}}}  # noqa: RUF012

    def __init__(self, life=1000):
        self.life = life

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.specks, self.age = self.np_random.random(360) < 0.02, 0
        return self.view(), {}

    def step(self, action):
        rng = self.np_random
        turned = np.roll(self.specks, (0, 20, -20, 0, 0, 0, 0)[action] + round(2 * rng.normal()))
        self.specks, self.age = np.where(rng.random(360) < 0.9, turned, rng.random(360) < 0.02), self.age + 1
        return self.view(), 0.0, False, self.age == self.life, {}

    def view(self):
        light = np.full((139, 3, 2), 4.0)
        light[:, 1] += 6 * self.specks[41:319].reshape(2, 139).T
        return self.np_random.poisson(light).astype(np.float32)


class Rays(gymnasium.Env):
    """A rover among food and rocks, with seven rays laid out as Unity's are, and other entries in a shuffled order.

    With `joined`, all are one vector. `limp` weakens the turn to the right, which breaks the symmetry.
    """

    action_space = spaces.MultiDiscrete([2, 3, 3])  # drive, turn, strafe

    def __init__(self, alternating=True, stacks=1, shuffle=0, joined=False, limp=0.0):
        self.stacks, self.joined, self.turns = stacks, joined, [0, 0.4, -0.4 * (1 - limp)]
        places = np.array([0, -1, 1, -2, 2, -3, 3]) if alternating else np.arange(-3, 4)
        self.gazes = np.exp(0.4j * places)
        self.order = np.random.default_rng(shuffle).permutation(8)
        pairs = [
            [ray + 7 * n, image + 7 * n]
            for n in range(stacks)
            for ray, image in np.argwhere(places[:, None] == -places).tolist()
            if ray < image
        ]
        at = (np.argsort(self.order) + 28 * stacks * joined).tolist()
        extras = {"swap": [sorted(at[3:5])], "negate": sorted(at[:3])}
        rules = {"extras": extras, "rays": {"block_size": 4, "swap": pairs}}
        boxes = {"extras": spaces.Box(-9, 9, (8,)), "rays": spaces.Box(0, 1, (28 * stacks,))}
        self.observation_space = spaces.Box(-9, 9, (28 * stacks + 8,)) if joined else spaces.Dict(boxes)
        if joined:
            extras["swap"] += [[4 * ray + n, 4 * image + n] for ray, image in pairs for n in range(4)]
        turns = {1: {"swap": [[1, 2]]}, 2: {"swap": [[1, 2]]}}
        self.mirror = {"observations": {0: extras} if joined else rules, "discrete_actions": turns}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.things = self.scatter(12)  # as the rover sees them: ahead is real, left is imaginary; six of food
        self.home, self.speed, self.spin, self.age = self.scatter(1)[0], 0j, 0.0, 0
        self.frames = [np.zeros(28)] * self.stacks
        return self.view(), {}

    def scatter(self, count):
        return 4 * np.sqrt(self.np_random.random(count)) * np.exp(2j * np.pi * self.np_random.random(count))

    def step(self, action):
        self.speed = 0.5 * self.speed + 0.15 * action[0] + (0, 0.1j, -0.1j)[action[2]]
        self.spin = 0.3 * self.spin + self.turns[action[1]]
        turn = np.exp(-1j * self.spin)
        self.things, self.home = (self.things - self.speed) * turn, (self.home - self.speed) * turn
        met = abs(self.things) < 0.4
        gone = met | (abs(self.things) > 4.5)
        self.things[gone] = self.scatter(gone.sum())
        self.age += 1
        return self.view(), float(met[:6].sum() - met[6:].sum()), False, self.age == 1000, {}

    def view(self):
        along = self.things / self.gazes[:, None]  # [rays, things]
        ranges = np.where((along.real > 0) & (abs(along.imag) < 0.35), along.real / 4.5, 1)
        hit, food = ranges.min(axis=1) < 1, ranges.argmin(axis=1) < 6
        self.frames = [*self.frames[1:], np.array([hit & food, hit & ~food, ~hit, ranges.min(axis=1)]).T.ravel()]
        wheels = self.speed.real - self.spin, self.speed.real + self.spin
        sideways = self.speed.imag, self.spin, np.tanh(self.home.imag)
        extras = np.array([*sideways, *wheels, np.tanh(self.home.real), self.age / 1000, self.np_random.normal()])
        rays, extras = np.concatenate(self.frames), extras[self.order]
        return np.r_[rays, extras] if self.joined else {"extras": extras, "rays": rays}


def wrong_mirrors(mirror, spec):
    """By description, the mirrors one mistake away: an axis, a sign or a swap left out, or one of them too many."""
    found = {}

    def toggle(section, name, key, item):
        changed = {key: copy.deepcopy(rules) for key, rules in mirror.items()}
        changed["observations"] = {key: copy.deepcopy(rule) for key, rule in mirror["observations"].items()}  # unshared
        rules = changed.setdefault(section, {})
        rule = rules if name is None else rules.setdefault(name, {})
        items = rule.setdefault(key, [])
        items.remove(item) if item in items else items.append(item)
        with contextlib.suppress(UserError):  # refused before any play
            Reflection(slip := Mirror(**changed), spec)
            found[f"{section}.{name}.{key} {item}"] = slip

    def toggle_entries(section, name, rule, size, signed):
        swaps = rule.get("swap", [])
        alone = [entry for entry in range(size // rule.get("block_size", 1)) if not np.isin(entry, swaps)]
        for pair in [*swaps, alone[-2:]] if len(alone) > 1 else swaps:
            toggle(section, name, "swap", pair)
        for entry in range(size if size <= 8 else 4) if signed else ():
            toggle(section, name, "negate", entry)

    for name, rule in mirror["observations"].items():
        sensor = spec.sensors[spec.sensor_index(name, "")]
        if len(sensor.shape) == 1 and "flip_axes" not in rule:
            toggle_entries("observations", name, rule, sensor.size, True)
        else:
            for axis in range(len(sensor.shape)):
                toggle("observations", name, "flip_axes", axis)
    for branch, size in enumerate(spec.actions.branches):
        toggle_entries("discrete_actions", branch, mirror.get("discrete_actions", {}).get(branch, {}), size, False)
    toggle_entries("continuous_actions", None, mirror.get("continuous_actions", {}), len(spec.actions.ranges), True)
    return found
