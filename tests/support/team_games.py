"""Games for teams, which report as Unity's groups do."""

from dataclasses import dataclass, field

import numpy as np

from brains import ActionSpec, BrainSpec, Sensor
from brains.envs.base import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Tick


@dataclass(eq=False)
class Body:
    id: int
    group: int
    x: float = 0.0
    own: float = 0.0  # these two since its last row
    shared: float = 0.0
    seen: list = field(default_factory=list)  # (observation, mask) of each row
    actions: list = field(default_factory=list)


class Groups(Env):
    """A subclass plays each tick in `advance`, and calls `report`. Ticks with no rows are passed over."""

    runs_on = True

    def reset(self, train_mode=True):
        self.rows, self.deciding, self.ids = [], [], 0
        self.groups = {group: [] for group in range(1, self.arenas + 1)}
        return self.step({})

    def step(self, actions):
        (name,) = self.specs
        for body, action in zip(self.deciding, actions.get(name, ()), strict=True):
            body.actions.append(action)
        while not self.rows:
            for group, bodies in self.groups.items():
                self.advance(group, bodies)
        rows, self.rows = sorted(self.rows, key=lambda row: row[1] == DECIDES), []
        bodies, status, seen, masks, own, shared = map(list, zip(*rows, strict=True))
        self.deciding = [body for body, state in zip(bodies, status, strict=True) if state == DECIDES]
        ids, groups = [body.id for body in bodies], [body.group for body in bodies]
        about = ids, status, (np.array(seen, np.float32),), np.add(own, shared).tolist()
        masks = np.array(masks) if self.specs[name].actions.masked else None
        return Tick({name: Rows(*about, masks, [self.team(each) for each in groups], None, groups, shared)})

    def team(self, group):
        return 0

    def spawn(self, group, x=0.0):
        self.ids += 1
        self.groups[group].append(body := Body(self.ids, group, x))
        return body

    def pay(self, group, reward):
        for body in self.groups[group]:
            body.shared += reward

    def report(self, body, status, observation, mask=None):
        self.rows.append((body, status, observation, mask, body.own, body.shared))
        body.own = body.shared = 0.0
        body.seen.append((np.array(observation, np.float32), mask))
        if status != DECIDES:
            self.groups[body.group].remove(body)


class Sacrifice(Groups):
    """Of two knights, the one with the sword must walk to the dragon and die, for nothing. Then the other can walk to
    the door, which pays the group 1. If instead the first walks to the other end, it finds a coin worth 0.2 and leaves.

    Knight i decides on every `periods[i]`th tick from tick `offsets[i]` on, and moves once for each decision.
    """

    def __init__(self, periods=(1, 1), offsets=(0, 0), continuous=False, arenas=4, sides=1):
        actions = ActionSpec(ranges=((-1.0, 1.0),)) if continuous else ActionSpec((2,))
        self.specs = {"Knight": BrainSpec("Knight", (Sensor("view", (3,)),), actions, grouped=True)}
        self.periods, self.offsets, self.arenas, self.sides = periods, offsets, arenas, sides
        self.matches, self.wins = {}, []

    def team(self, group):
        return group % self.sides

    def advance(self, group, bodies):
        if not bodies:
            self.matches[group] = {"tick": 0, "open": False, "knights": [self.spawn(group) for _ in range(2)]}
        match = self.matches[group]
        (hero, other), tick = match["knights"], match["tick"]
        match["tick"] += 1

        def report(body, status):
            self.report(body, status, [body.x / 2, body is hero, match["open"]])

        for body in bodies:
            if body.actions:
                body.x = min(max(body.x + (1 if body.actions.pop()[0] > 0 else -1), -2), 2)
        if hero in bodies and abs(hero.x) == 2:
            match["open"], hero.own = hero.x < 0, 0.2 * (hero.x > 0)
            report(hero, TERMINATED)
        won = match["open"] and other.x == 2
        if won or tick == 8 * max(self.periods):
            self.pay(group, float(won))
            self.wins.append(won)
            for body in list(bodies):
                report(body, TERMINATED if won else TRUNCATED)
        for body, period, offset in zip(match["knights"], self.periods, self.offsets, strict=True):
            if body in bodies and tick % period == offset:
                report(body, DECIDES)


class Crowd(Groups):
    """Agents join, decide, die and time out at random. It keeps its own record of each group's episodes in `matches`.

    That has an entry for each tick on which a member decided, and for the end: what the team earned since the last,
    how many steps were completed, and each member with the number of its latest row.
    """

    def __init__(self, seed=0, arenas=2):
        self.specs = {"Crowd": BrainSpec("Crowd", (Sensor("x", (3,)),), ActionSpec((3, 2), masked=True), grouped=True)}
        self.rng, self.arenas, self.matches, self.open = np.random.default_rng(seed), arenas, [], {}

    def reset(self, train_mode=True):
        self.open = {}
        return super().reset()

    def advance(self, group, bodies):
        rng, founding, before = self.rng, not bodies, len(self.rows)
        if founding:
            self.open[group] = {"entries": [], "reward": 0.0, "steps": 0}
            self.matches.append(self.open[group]["entries"])
        match, everyone, timed_out = self.open[group], rng.random() < 0.4, []
        if everyone and bodies:
            self.pay(group, reward := rng.normal())
            match["reward"] += reward
        ends = everyone and rng.random() < 0.15
        for body in list(bodies):
            if everyone or rng.random() < 0.4:
                body.own = rng.normal()
                match["reward"], match["steps"] = match["reward"] + body.own, match["steps"] + 1
                dies = ends or rng.random() < 0.06
                self._report(body, status := int(rng.choice([TERMINATED, TRUNCATED])) if dies else DECIDES)
                timed_out += [body] * (status == TRUNCATED)
        for _ in range(3 if founding else int(bool(bodies) and everyone and rng.random() < 0.3)):
            self._report(self.spawn(group), DECIDES)
        if not bodies or any(row[1] == DECIDES for row in self.rows[before:]):
            members = [(body, len(body.seen) - 1) for body in bodies or timed_out]
            match["entries"].append((match["reward"], match["steps"], members))
            match["reward"], match["steps"] = 0.0, 0

    def _report(self, body, status):
        mask = self.rng.random(5) < 0.7
        mask[[self.rng.integers(3), 3 + self.rng.integers(2)]] = True
        self.report(body, status, self.rng.normal(size=3), mask)
