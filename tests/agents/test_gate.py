"""The gate by which small vectors multiply DQN's first hidden layer."""

import numpy as np
import pytest
import torch

from agents import ApexAgent, DQNAgent, R2D2Agent, SACAgent
from agents.migrations import defaults_of
from brains import ActionSpec, BrainSpec, Sensor
from brains.errors import UserError
from tests.support.feeding import PLAIN, SMALL, feed

GATE = "head.gate.weights"


def test_by_a_worked_value():
    spec = BrainSpec("A", (Sensor("x", (2,)),), ActionSpec((2,)))
    agent = DQNAgent(spec, hidden_units=2, num_layers=1, dueling=False, normalize=False, buffer_size=16)
    zeros = {name: np.zeros_like(array) for name, array in agent.get_weights().items()}
    layers = {"head.weights.0": np.eye(2), "head.weights.1": np.array([[1.0, -2], [7, 7]])}
    agent.set_weights(zeros | layers | {GATE: np.array([[0.5, 9], [2, 9]])})
    # (3, 1) is normalised to (1, -1), and the ReLU makes (1, 0). The first gate is 1 + 16 (3 x 0.5 + 1 x 2) / 2.
    np.testing.assert_allclose(agent.q_values([3.0, 1.0]), [[29, -58]], rtol=1e-4)


@pytest.mark.parametrize(
    ("cls", "sensors", "settings", "has_one"),
    [
        (DQNAgent, [Sensor("x", (10,)), Sensor("k", (6,), "one_hot")], {}, True),
        (ApexAgent, [Sensor("x", (3,))], {}, True),
        (DQNAgent, [Sensor("x", (17,))], {}, False),
        (DQNAgent, [Sensor("x", (3,))], {"gate": False}, False),
        (DQNAgent, [Sensor("x", (3,))], {"encoder": torch.nn.Flatten()}, False),
        (DQNAgent, [Sensor("eye", (1, 3, 3), "camera")], {}, False),
        (R2D2Agent, [Sensor("x", (3,))], {}, False),
        (SACAgent, [Sensor("x", (3,))], {}, False),
    ],
)
def test_only_vectors_of_few_entries_get_one(cls, sensors, settings, has_one):
    agent = cls(BrainSpec("A", tuple(sensors), ActionSpec((3,))), buffer_size=16, **settings)
    assert any("gate" in name for name in agent.get_weights()) == has_one


def test_a_run_of_release_1_has_none():
    with defaults_of("1.0"):
        assert GATE not in DQNAgent(PLAIN, **SMALL).get_weights()


def trained(**settings):
    agent = DQNAgent(PLAIN, **SMALL, buffer_init_steps=4, **settings)
    return agent, feed(agent, [(0, 40, True)], learn=True)[0].states[0]


@pytest.mark.parametrize("way", ["weights", "state"])
def test_what_was_learned_without_one_plays_the_same_with_it_and_learns_on(way):
    (giver, state), (taker, _) = trained(gate=False), trained()
    assert taker.get_weights()[GATE].any()
    taker.set_weights(giver.get_weights()) if way == "weights" else taker.load_state_dict(giver.state_dict())
    np.testing.assert_allclose(taker.q_values(state), giver.q_values(state), atol=1e-6)
    if way == "state":
        theirs, ours = (each.learner.optimizer.state_dict()["moments"] for each in (giver, taker))
        np.testing.assert_array_equal(ours, np.hstack([theirs, np.zeros((2, 3 * 16))]))
    feed(taker, [(0, 40, True)], learn=True)
    assert taker.get_weights()[GATE].any()


def test_weights_with_one_are_refused_by_a_network_without():
    with pytest.raises(UserError, match="gate"):
        trained(gate=False)[0].set_weights(trained()[0].get_weights())
