"""The classic mistakes, as wrappers to put around a sound game, and a game with faint actions."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from brains.envs.base import DECIDES, Env, Rows, Tick
from brains.envs.scenes.scene import Scene, endings
from brains.envs.wrappers.base import Wrapper
from brains.specs import ActionSpec, BrainSpec, Sensor


class Rover(Scene):
    """Drives on a plane, and earns its distance to the east. A third action shoves it a little, `delay` steps later."""

    def __init__(self, seed=0, speed=0.2, shove=0.1, delay=0, length=50):
        super().__init__(seed, arenas=16)
        self.speed, self.shove, self.length = speed, shove, length
        self.specs = {"Rover": BrainSpec("Rover", (Sensor("place", (2,)),), ActionSpec(ranges=((-1.0, 1.0),) * 3))}
        self.places, self.shoves = np.zeros((16, 2)), deque(np.zeros((delay, 16)))

    def restart(self, arenas):
        self.places[arenas] = self.rng.uniform(-1, 1, (len(arenas), 2))

    def advance(self, actions):
        self.shoves.append(actions["Rover"][:, 2])
        self.places += self.speed * (actions["Rover"][:, :2] + self.shove * self.shoves.popleft()[:, None])
        return {"Rover": self.places[:, 0].copy()}, endings(False, self.ages >= self.length)

    def observe(self, name):
        return (self.places.astype(np.float32),), None


class Stuck(Wrapper):
    """Entries of a sensor, in each frame of `size` entries, keep to `values`. Without `entries`, all of them do."""

    def __init__(self, sensor=0, entries=slice(None), values=0, size=None):
        self.sensor, self.entries, self.values, self.size = sensor, entries, values, size

    def observations(self, sensors):
        changed = sensors[self.sensor].copy()
        changed.reshape(-1, self.size or changed[0].size)[:, self.entries] = self.values
        return (*sensors[: self.sensor], changed, *sensors[self.sensor + 1 :])


def missing_rays(sensor, tags):
    return Stuck(sensor, values=[0] * tags + [1, 1], size=tags + 2)


class Unhandled(Wrapper):
    """The game takes one choice of an action's column for 0, or without a `choice` all of them."""

    def __init__(self, column=0, choice=None):
        self.column, self.choice = column, choice

    def actions(self, actions):
        actions[slice(None) if self.choice is None else actions[:, self.column] == self.choice, self.column] = 0
        return actions


class Unrewarded(Wrapper):
    def rewards(self, rewards):
        return 0 * rewards


class Endless(Wrapper):
    """The agents are put back at the start, and nobody calls EndEpisode. For games that restart their own agents."""

    def rows(self, rows):
        kept = [row for row, status in enumerate(rows.status) if status == DECIDES]
        earned = defaultdict(float)
        for agent, reward in zip(rows.ids, rows.rewards, strict=True):
            earned[agent] += reward
        ids = [rows.ids[row] for row in kept]
        sensors, masks = tuple(each[kept] for each in rows.sensors), None if rows.masks is None else rows.masks[kept]
        return Rows(ids, [DECIDES] * len(ids), sensors, [earned[agent] for agent in ids], masks)


class Hurried(Env):
    """Asks for `period` decisions for each step of a game with one behaviour, and plays the last."""

    def __init__(self, env, period):
        self.env, self.period, self.specs, self.runs_on = env, period, env.specs, env.runs_on
        self.waits = deque()

    def reset(self, train_mode=True):
        return self._note(self.env.reset(train_mode))

    def step(self, actions):
        return self.waits.pop() if self.waits else self._note(self.env.step(actions))

    def _note(self, tick):
        [(name, rows)] = tick.rows.items()
        waiting = Endless().rows(rows)
        again = Tick({name: replace(waiting, rewards=[0.0] * len(waiting.ids))})
        self.waits = deque([again] * (self.period - 1) * bool(waiting.ids))
        return tick


class Glimpsed(Wrapper):
    """A sensor shows its values at an episode's first decision only."""

    def __init__(self, sensor):
        self.sensor, self.running = sensor, set()

    def reset(self):
        self.running = set()

    def rows(self, rows):
        is_first = []
        for agent, status in zip(rows.ids, rows.status, strict=True):
            is_first.append(agent not in self.running)
            self.running = self.running | {agent} if status == DECIDES else self.running - {agent}
        shown = (rows.sensors[self.sensor].T * np.array(is_first)).T
        return replace(rows, sensors=(*rows.sensors[: self.sensor], shown, *rows.sensors[self.sensor + 1 :]))
