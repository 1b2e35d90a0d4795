"""An environment that plays a script, and an agent that notes all it is told."""

import numpy as np

from agents import Action, Agent
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor
from brains.envs import DECIDES, Env, Rows, Tick


def spec_of(name):
    return BrainSpec(name, (Sensor("mark", (1,)),), ActionSpec((1000,)))


class Scripted(Env):
    """After each reset it plays `script`: for each tick, {behaviour: [(id, status, mark, reward), ...]}.

    An agent observes its row's mark. After the last tick the environment is over.
    """

    def __init__(self, script, late=False):
        self.script, self.late_specs = script, late
        self.specs = {} if late else {name: spec_of(name) for tick in script for name in tick}
        self.played = []  # (behaviour, mark, action)
        self.resets = []

    def reset(self, train_mode=True):
        self.resets.append(train_mode)
        self.at = 0
        return self._tick()

    def step(self, actions):
        for name, rows in self.script[self.at].items():
            marks = [mark for _, status, mark, _ in rows if status == DECIDES]
            chosen = actions[name][:, 0].tolist() if marks else []
            self.played += [(name, mark, action) for mark, action in zip(marks, chosen, strict=True)]
        self.at += 1
        return self._tick()

    def _tick(self):
        parts = {}
        for name, rows in self.script[self.at].items():
            self.specs.setdefault(name, spec_of(name))
            if rows:
                ids, status, marks, rewards = map(list, zip(*rows, strict=True))
                parts[name] = Rows(ids, status, (np.array(marks, np.float32)[:, None],), rewards)
        return Tick(parts, over=self.at == len(self.script) - 1)


def lockstep(ticks=12, **lengths):
    """By behaviour, the length of each agent's episodes. Agent b earns b + 1 a step, and sees 10 x the tick + b."""
    script = []
    for tick in range(ticks + 1):
        script.append({name: [] for name in lengths})
        for name, bodies in lengths.items():
            for body, length in enumerate(bodies):
                mark, reward = 10 * tick + body, float(body + 1) * bool(tick)
                if tick and tick % length == 0:
                    script[-1][name] += [(body, 1, mark + 5, reward), (body, DECIDES, mark, 0.0)]
                else:
                    script[-1][name] += [(body, DECIDES, mark, reward)]
    return script


class Echo(Agent):
    """Plays the mark that it sees."""

    def __init__(self):
        super().__init__()
        self.batches, self.experiences, self.watched, self.cut, self.episodes = [], [], [], [], []

    def get_action(self, state):
        self.batches.append(state)
        return Action(state["mark"].astype(int))

    def step(self, experience):
        self.experiences.append(experience)

    def watch(self, experience):
        self.watched.append(experience)

    def end_lives(self, slots):
        self.cut += slots

    def step_episode(self, episode):
        self.episodes.append(episode)

    def steps(self):
        """(slot, mark, action, reward, next mark, done, truncated) for all that it was taught."""
        columns = (
            (e.state.slots, e.state[:, 0], e.action[:, 0], e.reward, e.next_state[:, 0], e.done, e.truncated)
            for e in self.experiences
        )
        return [row for parts in columns for row in zip(*(np.asarray(part).tolist() for part in parts), strict=True)]


def echoes(*names):
    return BrainSet([Brain(name, [Echo()]) for name in names])
