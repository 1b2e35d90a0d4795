"""The stand-in's games, in plain Python so that it starts fast."""

import sys
from collections import namedtuple

# By scene and behaviour, the best possible return of an episode.
BEST = {
    "pair": {"Walker": 0.9, "Lifter": 1.0},
    "camera": {"Looker": 1.0},
    "grid": {"Finder": 1.0},
    "continuous": {"Slider": 1.0},
    "hybrid": {"Picker": 1.0},
    "memory": {"Recaller": 1.0},
    "duel": {"Duelist": 1.0},
    "stack": {"Stacker": 1.0},
    "api4": {"GoalieBrain": 0.9, "StrikerBrain": 1.0},
}

Floats = namedtuple("Floats", "name values shape properties", defaults=(None, (1,)))
Pixels = namedtuple("Pixels", "name values")  # bytes in (height, width, channel) order
# Oldest first: floats in (row, column, tag) order, or None before the episode.
Cells = namedtuple("Cells", "name frames")


def one_hot(index, size):
    return [float(index == place) for place in range(size)]


class Body:
    """An agent. A scene's subclass has `begin`, `observe` (sensors in the order of their names) and `act`."""

    branches = ()
    continuous = 0
    team = 0
    group = 0
    new_id_each_life = False
    limit = None  # the decisions after which an episode is interrupted

    def __init__(self, game, index, period=1, name=None):
        self.game, self.rng, self.index = game, game.rng, index
        self.period, self.phase = period, index % period
        self.name = name or type(self).__name__
        self.id = None

    def restart(self):
        if self.id is None or self.new_id_each_life:
            self.id = self.game.new_id()
        self.reward = self.group_reward = self.total = 0.0
        self.steps = 0
        self.done = self.interrupted = self.open = self.disturbed = False
        self.begin()

    def reset(self):
        """The trainer resets the game."""
        self.restart()

    def exists(self):
        return True

    def forbidden(self):
        return []


class Walker(Body):
    """Walks to a goal on a 5x5 board whose edges mask moves. A step costs 0.025 and the goal pays 1.

    The goal is 4 steps away, or as many as the environment parameter `distance` says (1 to 4).
    """

    branches = (4,)
    limit = 20
    MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))
    CELLS = tuple((x, y) for x in range(5) for y in range(5))

    def begin(self):
        distance = min(4, max(1, round(self.game.parameter("distance", 4))))
        self.x, self.y = self.rng.choice(self.CELLS)
        self.goal = self.rng.choice([(x, y) for x, y in self.CELLS if abs(x - self.x) + abs(y - self.y) == distance])

    def observe(self):
        return [
            Floats("goal", [(self.goal[0] - self.x) / 2, (self.goal[1] - self.y) / 2]),
            Floats("position", [self.x / 2 - 1, self.y / 2 - 1]),
        ]

    def forbidden(self):
        return [self.x == 4, self.x == 0, self.y == 4, self.y == 0]

    def act(self, discrete, continuous):
        if not self.forbidden()[discrete[0]]:
            self.x, self.y = self.x + self.MOVES[discrete[0]][0], self.y + self.MOVES[discrete[0]][1]
        self.done = (self.x, self.y) == self.goal
        self.reward += self.done - 0.025
        if self.done:
            self.game.stats += [("Walker/Steps", self.steps, 0), ("Walker/X", self.x, 1), ("Walker/Goals", 1, 2)]


class Matcher(Body):
    """Names which of three lamps is lit, four times, for 0.25 each. Random play earns a third."""

    branches = (3,)

    def begin(self):
        self.lamp = self.rng.randrange(3)

    def observe(self):
        return [Floats("lamps", one_hot(self.lamp, 3))]

    def act(self, discrete, continuous):
        self.pay(0.25 * (discrete[0] == self.lamp))
        self.done = self.steps == 4
        self.begin()

    def pay(self, amount):
        self.reward += amount


class Lifter(Matcher):
    """A Matcher that earns only group reward, has a new id each episode and a sensor of length zero.

    It first appears `late` ticks after launch, and from then on 3 ticks after each reset.
    """

    new_id_each_life = True

    def exists(self):
        return self.game.age >= self.game.knobs.late and self.game.tick >= 3

    def begin(self):
        super().begin()
        if self.game.knobs.grouped:
            self.group = self.index + 1

    def observe(self):
        return [Floats("empty", []), *super().observe()]

    def pay(self, amount):
        self.group = self.index + 1
        self.group_reward += amount


class Looker(Matcher):
    """A Matcher that sees its lamp only by camera: a bright block in the left, middle or right third, at any height."""

    def begin(self):
        super().begin()
        self.top = self.rng.randrange(4) * self.game.knobs.size[0] // 4

    def observe(self):
        (height, width), channels = self.game.knobs.size, self.game.knobs.channels
        dark, bright = bytes(range(10, 10 + channels)), bytes(range(255, 255 - 20 * channels, -20))
        third = width // 3
        lit = dark * (third * self.lamp) + bright * third + dark * (width - third * (self.lamp + 1))
        rows = [lit if self.top <= y < self.top + height // 4 else dark * width for y in range(height)]
        if "-nographics" in sys.argv:
            rows = [bytes([205]) * channels * width] * height
        return [Pixels(self.game.knobs.sensor or "CameraSensor", b"".join(rows))]


class Finder(Matcher):
    """A Matcher that sees its lamp only in a grid sensor of 3x3 cells: as the column of an object of the last tag."""

    def restart(self):
        self.frames = [None] * self.game.knobs.stacks
        super().restart()

    def observe(self):
        knobs = self.game.knobs
        cells = [0.0] * 9 * knobs.tags
        cells[(self.lamp + 1) * knobs.tags - 1] = knobs.value
        self.frames = [*self.frames[1:], cells]
        prefix = f"StackingSensor_size{knobs.stacks}_" if knobs.stacks > 1 else ""
        return [Cells(prefix + (knobs.sensor or "GridSensor-OneHot"), self.frames)]


class Slider(Body):
    """Sets two sliders to a target, five times, for (1 - the squared distance) / 5. Random play earns about -0.1."""

    @property
    def continuous(self):
        return 2 + self.game.knobs.edited

    def begin(self):
        self.target = [self.rng.uniform(-0.8, 0.8) for _ in range(self.continuous)]

    def observe(self):
        return [Floats("clock", [self.steps])] * self.game.knobs.edited + [Floats("target", self.target)]

    def act(self, discrete, continuous):
        self.reward += (1 - sum((a - b) ** 2 for a, b in zip(continuous, self.target, strict=True))) / 5
        self.done = self.steps == 5
        self.begin()


class Picker(Body):
    """Three tasks at once, four times, each worth a third. Random play earns about 0.45.

    Branch 0 names the side of the marked one among 1 to 4 entities, branch 1 a lamp (a wrong one is masked), and the
    continuous action meets a target.
    """

    branches = (2, 3)
    continuous = 1

    def begin(self):
        self.lamp, self.target = self.rng.randrange(3), self.rng.uniform(-0.8, 0.8)
        self.sides = [self.rng.randrange(2) for _ in range(self.rng.randint(1, 4))]
        self.marked = self.rng.randrange(len(self.sides))
        self.blocked = (self.lamp + self.rng.randint(1, 2)) % 3

    def observe(self):
        rows = [value for i, side in enumerate(self.sides) for value in (1.0, float(i == self.marked), 2.0 * side - 1)]
        return [
            Floats("entities", rows + [0.0] * (12 - len(rows)), (4, 3), (4, 1)),
            Floats("panel", [*one_hot(self.lamp, 3), self.target]),
        ]

    def forbidden(self):
        return [False, False] + [choice == self.blocked for choice in range(3)]

    def act(self, discrete, continuous):
        hits = (discrete[0] == self.sides[self.marked]) + (discrete[1] == self.lamp)
        self.reward += (hits + 1 - (continuous[0] - self.target) ** 2) / 12
        self.done = self.steps == 4
        self.begin()


class Recaller(Body):
    """Sees one of two cues, then nothing for 8 steps, then must name the cue: +1 or -1. No memory earns 0."""

    branches = (2,)
    DELAY = 8

    def begin(self):
        self.cue = self.rng.randrange(2)

    def observe(self):
        cue = one_hot(self.cue if self.steps == 0 else None, 2)
        return [Floats("signs", [*cue, float(self.steps == self.DELAY + 1)])]

    def act(self, discrete, continuous):
        self.done = self.steps == self.DELAY + 2
        if self.done:
            self.reward += 1 if discrete[0] == self.cue else -1


class Duelist(Matcher):
    """Two Matchers on teams 0 and 1 play five rounds. The one with more hits gets +1, the other -1; a draw pays 0.

    The match is a controller's, which takes no note of a reset: the episodes after one are the rest of the match.
    """

    def reset(self):
        self.total = 0.0

    def restart(self):
        self.hits = 0
        super().restart()

    def act(self, discrete, continuous):
        self.hits += discrete[0] == self.lamp
        self.begin()
        if self.steps == self.rival.steps == 5:
            self.reward = float((self.hits > self.rival.hits) - (self.hits < self.rival.hits))
            self.rival.reward = -self.reward
            self.done = self.rival.done = True


class Stacker(Matcher):
    """A Matcher that sees its last two lamps, oldest first. The end of an episode clears them, and a reset does not."""

    before = None

    def restart(self):
        if self.id is not None and self.done:
            self.before = None
        super().restart()

    def observe(self):
        lamps, self.before = one_hot(self.before, 3) + one_hot(self.lamp, 3), self.lamp
        return [Floats("lamps", lamps)]


def several(game, kind, count, periods=(1,), name=None):
    count = (game.knobs.bodies or count) * game.num_areas
    return [kind(game, index, periods[index % len(periods)], name) for index in range(count)]


def duel(game):
    bodies = several(game, Duelist, 8)
    for first, second in zip(bodies[::2], bodies[1::2], strict=True):
        first.rival, second.rival, second.team = second, first, 1
        second.branches = (3 + game.knobs.uneven,)
    return bodies


def demo(game):
    from .recordings import Replayer

    return [Replayer(game)]


SCENES = {
    "pair": lambda game: several(game, Walker, 8, (2,)) + several(game, Lifter, 6, (3,)),
    "camera": lambda game: several(game, Looker, 4),
    "grid": lambda game: several(game, Finder, 4),
    "continuous": lambda game: several(game, Slider, 8),
    "hybrid": lambda game: several(game, Picker, 8),
    "memory": lambda game: several(game, Recaller, 8, (1, 2, 2, 3)),
    "duel": duel,
    "stack": lambda game: several(game, Stacker, 2),
    "api4": lambda game: several(game, Walker, 2, name="GoalieBrain") + several(game, Matcher, 2, name="StrikerBrain"),
    "demo": demo,
}
