"""Goal signals, and entities that mean something only beside the agent or each other."""

import numpy as np
import pytest
import torch

from agents import DQNAgent, R2D2Agent, RecurrentSACAgent, SACAgent
from brains import ActionSpec, BrainSpec, Sensor
from brains.envs import FrameStack
from tests.support.feeding import feed

ENTITIES = BrainSpec("A", (Sensor("others", (5, 2), "buffer"), Sensor("own", (1,))), ActionSpec((2,)))
GOAL = BrainSpec("A", (Sensor("view", (40,)), Sensor("goal", (8,), goal=True)), ActionSpec((2,)))


def without_context(agent):
    """As release 1.1 made it."""
    agent.set_weights(
        {
            name: each
            for name, each in agent.get_weights().items()
            if "context." not in name and "goal_gate." not in name
        }
    )
    return agent


def accuracy(agent, examples, updates):
    """On fresh examples, after its network has been taught their answers directly."""
    rng, optimizer = np.random.default_rng(0), torch.optim.Adam(agent.network.parameters(), 3e-3)
    for update in range(updates + 1):
        *sensors, answers = map(torch.as_tensor, examples(rng, 64 if update < updates else 2000))
        scores = agent.network([each.float() for each in sensors])
        optimizer.zero_grad(), torch.nn.functional.cross_entropy(scores * 4, answers).backward(), optimizer.step()
    return (scores.argmax(dim=1) == answers).float().mean()


def nearest(rng, count):
    """Each entity has a place and a side. What is the side of the one nearest to the agent?"""
    places, sides, own = (
        rng.uniform(-2, 2, (count, 5)),
        rng.integers(2, size=(count, 5)),
        rng.uniform(-2, 2, (count, 1)),
    )
    return np.stack([places, 2 * sides - 1], axis=2), own, sides[range(count), abs(places - own).argmin(axis=1)]


def named(rng, count):
    """The goal names five entries of the view. Is their sum positive?"""
    view, goals = rng.normal(size=(count, 8, 5)), rng.integers(8, size=count)
    return view.reshape(count, 40), 3 * np.eye(8)[goals], (view[range(count), goals].sum(axis=1) > 0).astype(int)


@pytest.mark.parametrize(("spec", "examples", "updates"), [(ENTITIES, nearest, 600), (GOAL, named, 200)])
def test_context_is_learned_sooner_than_without_its_layers(spec, examples, updates):
    errors = [
        sum(1 - accuracy(prepare(DQNAgent(spec, seed=seed)), examples, updates) for seed in range(2))
        for prepare in (lambda a: a, without_context)
    ]
    assert errors[0] < 0.85 * errors[1]


def test_neither_the_order_of_entities_nor_their_padding_matters():
    agent, own = DQNAgent(ENTITIES, seed=0), np.float32([[0.3]])
    entities = np.float32([[[1, 2], [-1, 0.5], [0, 0], [0, 0], [0, 0]]])
    values = agent.q_values((entities, own))
    assert agent.q_values((entities[:, [3, 1, 4, 2, 0]], own)) == pytest.approx(values, abs=1e-6)
    assert agent.q_values((entities[:, [0, 0, 2, 3, 4]], own)) != pytest.approx(values, abs=1e-6)


def test_an_entitys_features_depend_on_the_other_entities_only_with_context():
    """Without it, the mean's half of the features is a sum over the entities."""
    for agent, adds_up in ((DQNAgent(ENTITIES, seed=0), False), (without_context(DQNAgent(ENTITIES, seed=0)), True)):
        entities = torch.zeros(3, 5, 2)  # the first alone, the second alone, and both
        entities[[0, 2], 0], entities[[1, 2], 1] = torch.tensor([1.0, 2]), torch.tensor([-1, 0.5])
        first, second, both = agent.network.features([entities, torch.zeros(3, 1)])[:, 64:128]
        assert torch.allclose(first + second, both, atol=1e-5) == adds_up


@pytest.mark.parametrize("kind", [DQNAgent, R2D2Agent, SACAgent, RecurrentSACAgent])
def test_every_algorithm_trains_its_goal_gates(kind):
    agent = kind(GOAL, seed=0, hidden_units=8, batch_size=4, buffer_init_steps=4, steps_per_update=2)
    before = {name: each for name, each in agent.get_weights().items() if "goal_gate" in name}
    feed(agent, [(0, 12, True)] * 2, learn=True)
    assert before and all((agent.get_weights()[name] != each).any() for name, each in before.items())


def test_stacked_frames_of_a_goal_signal_are_one_too():
    assert [sensor.goal for sensor in FrameStack(2).spec(GOAL).sensors] == [False, True]
