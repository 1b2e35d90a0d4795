"""Feeds agents made-up episodes, with no environment."""

from dataclasses import dataclass, field

import numpy as np
import torch

from brains import ActionSpec, BrainSpec, Experience, Sensor, States

PLAIN = BrainSpec("Plain", (Sensor("x", (3,)),), ActionSpec((3,)))
RICH = BrainSpec(
    "Rich",
    (Sensor("eyes", (4, 2, 2)), Sensor("body", (3,))),
    ActionSpec((3, 2), ((-1.0, 1.0),), masked=True),
)
RICH_MIRROR = {
    "observations": {"eyes": {"flip_axes": [0, 2]}, "body": {"negate": [0], "swap": [[1, 2]]}},
    "discrete_actions": {0: {"swap": [[1, 2]]}},
    "continuous_actions": {"negate": [0]},
}
SMALL = {"hidden_units": 16, "batch_size": 8, "buffer_size": 2000, "action_bins": 3, "normalize": False, "seed": 0}


def random_states(spec, rng, slots, ages, rewards=None):
    count = len(slots)
    sensors = tuple(
        rng.integers(256, size=(count, *sensor.shape), dtype=np.uint8)
        if sensor.kind == "camera"
        else rng.normal(size=(count, *sensor.shape)).astype(np.float32)
        for sensor in spec.sensors
    )
    masks = None
    if spec.actions.masked:
        masks = rng.random((count, sum(spec.actions.branches))) < 0.6
        for span in spec.actions.spans:
            masks[np.arange(count), rng.integers(span.start, span.stop, count)] = True
    return States(spec, sensors, masks, list(slots), list(ages), [0] * count, list(rewards or [0.0] * count))


@dataclass(eq=False)
class Episode:
    states: list  # one more than the actions
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    greedy: list = field(default_factory=list)
    terminal: bool = False


def live(agent, rng, length, terminal, slot=0, episode=None):
    """A generator that makes one step of a random episode for each `next`, so that episodes can be interleaved."""
    episode = episode or Episode([])
    episode.states.append(random_states(agent.spec, rng, [slot], [0]))
    for age in range(1, length + 1):
        state, reward, last = episode.states[-1], float(np.float32(rng.normal())), age == length
        action = agent.get_action(state).value
        episode.states.append(random_states(agent.spec, rng, [slot], [age], [reward]))
        episode.actions.append(action[0])
        if hasattr(agent, "q_values"):
            episode.greedy.append(np.array_equal(agent.grid.best(agent.q_values(state)), action))
        episode.rewards.append(reward)
        episode.terminal = last and terminal
        agent.step(Experience(state, action, [reward], episode.states[-1], [last], [last and not terminal]))
        yield episode


def feed(agent, plan, seed=0, learn=False):
    """Play the episodes of `plan`, a list of (slot, length, terminal). Different slots take turns."""
    rng, episodes, queues = np.random.default_rng(seed), [], {}
    agent.set_warmup(not learn)
    for slot, length, terminal in plan:
        episodes.append(Episode([]))
        queues.setdefault(slot, []).append(live(agent, rng, length, terminal, slot, episodes[-1]))
    while queues:
        slot = list(queues)[rng.integers(len(queues))]
        if next(queues[slot][0], None) is None:
            queues[slot].pop(0)
            if not queues[slot]:
                del queues[slot]
    agent.set_warmup(False)
    return episodes


def find(episodes, observation):
    """The episode and age of a stored frame, known by its first sensor's random values."""
    return next(
        (episode, age)
        for episode in episodes
        for age, state in enumerate(episode.states)
        if np.array_equal(state.sensors[0][0], observation)
    )


def sample(agent, count):
    """Some items' rows, their importance weights, and their batch."""
    items, weights, views = agent.buffer.sampler.sample(count, agent.updates.importance_exponent)
    return items, weights, views[0]


def whole_frames(replay, rows):
    """Records in the shape of `rows`, with their stacks put together again."""
    frames = np.zeros(rows.shape, replay.whole_frame)
    for name in frames.dtype.names:
        frames[name] = replay.read(name, rows)
    return frames


def measure(agent, batch, weights=None):
    """The loss of a batch. Its gradient is left in `agent.learner.optimizers[0].weights.gradient`."""
    return agent.learner.measure(batch, weights)


def values_of(network, sensors):
    with torch.no_grad():
        return network([torch.tensor(array) for array in sensors]).numpy()


def unsettle(agent, seed=1):
    """Make the target network differ from the online one, and both from zero."""
    rng = np.random.default_rng(seed)
    for flat in (agent.learner.optimizers[0].weights, agent.learner.target.weights[0]):
        flat.values.numpy()[:] += rng.normal(0, 0.15, len(flat.values)).astype(np.float32)
    agent.learner.average.sync()
