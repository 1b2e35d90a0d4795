"""Games whose episodes take long or end at different times, which keep their own log."""

import numpy as np

from brains import ActionSpec, BrainSpec, Sensor
from brains.envs import DECIDES, TERMINATED, Env, Rows, Tick


def spec(name, **more):
    return BrainSpec(name, (Sensor("zero", (1,)),), ActionSpec((2,)), **more)


def rows_of(reports):
    """Each report is (id, status, reward), and may go on with a team, a group and the group's part of the reward."""
    ids, status, rewards, teams, groups, shares = map(
        list, zip(*[(*each, 0, 0, 0)[:6] for each in reports], strict=True)
    )
    sensors = (np.zeros((len(ids), 1), np.float32),)
    return Rows(ids, status, sensors, rewards, teams=teams, groups=groups, group_rewards=shares)


class Arenas(Env):
    """Agents of `A` that restart themselves. `draw(agent, tick)` gives an episode's length and its last reward."""

    def __init__(self, agents, draw, runs_on=True, teams=1, grouped=False):
        self.specs, self.runs_on = {"A": spec("A")}, runs_on
        self.agents, self.draw, self.teams, self.grouped = agents, draw, teams, grouped
        self.ticks = self.resets = 0
        self.log = []  # (tick, score) of each episode that ended

    def __deepcopy__(self, memo):
        twin = Arenas(self.agents, self.draw, self.runs_on, self.teams, self.grouped)
        self.twins = [*getattr(self, "twins", []), twin]
        return twin

    def everyone(self):
        return [self, *getattr(self, "twins", [])]

    def reset(self, train_mode=True):
        self.resets += 1
        self.plans = [list(self.draw(agent, self.ticks)) for agent in range(self.agents)]
        return self._tick([])

    def step(self, actions):
        self.ticks, endings = self.ticks + 1, []
        for agent, plan in enumerate(self.plans):
            plan[0] -= 1
            if not plan[0]:
                endings.append(self._report(agent, TERMINATED, float(plan[1])))
                self.log.append((self.ticks, plan[1]))
                plan[:] = self.draw(agent, self.ticks)
        return self._tick(endings)

    def _report(self, agent, status, reward):
        return agent, status, reward, agent % self.teams, (agent + 1) * self.grouped, reward * self.grouped

    def _tick(self, endings):
        return Tick({"A": rows_of(endings + [self._report(agent, DECIDES, 0.0) for agent in range(self.agents)])})


class Replayed(Env):
    """Plays `script` after each reset: for each tick, the reports of `A` as `rows_of` takes them."""

    def __init__(self, script, over=True, **more):
        self.specs, self.script, self.over = {"A": spec("A", **more)}, script, over

    def reset(self, train_mode=True):
        self.at = -1
        return self.step({})

    def step(self, actions):
        self.at += 1
        return Tick({"A": rows_of(self.script[self.at])}, over=self.over and self.at == len(self.script) - 1)
