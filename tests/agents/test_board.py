"""The network for boards: against a twin that walks the cells, and what it carries from one place to another."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from agents import DQNAgent, Experience, R2D2Agent, SACAgent
from agents.networks.board import BoardNetwork
from brains import ActionSpec, BrainSpec, Sensor, States, UserError


def board(moves, height=5, width=6):
    return BrainSpec("A", (Sensor("board", (2, height, width), "camera", 1),), ActionSpec((moves,)), takes_turns=True)


def slow_values(network, planes, moves):
    (_, height, width), patterns = planes.shape, network.encoder.parts[0][0]
    padded = torch.nn.functional.pad(torch.cat([planes, 1 - planes.sum(0, keepdim=True)]), (3, 3, 3, 3))
    places = [[] for _ in range(moves)]
    for y, x in np.ndindex(height, width):
        around = padded[:, y : y + 7, x : x + 7]
        views = around, around[[1, 0, 2]], around.flip(2), around[[1, 0, 2]].flip(2)
        fits = [(patterns.kernels * view).sum((1, 2, 3)) + patterns.biases for view in views]
        places[(y * width + x) % moves].append(2 * torch.cat(fits).relu())
    here = torch.stack([torch.stack(cells).amax(0) for cells in places])
    return [network.head(torch.cat([each, here.amax(0)])[None]).item() for each in here]


@pytest.mark.parametrize("moves", [6, 30], ids=["columns", "cells"])
def test_values_match_a_cell_by_cell_version(moves):
    agent = DQNAgent(board(moves), buffer_size=16, seed=0)
    for cells in np.random.default_rng(0).integers(3, size=(3, 5, 6)):
        planes = np.uint8([cells == 1, cells == 2])
        expected = slow_values(agent.network, torch.tensor(planes).float(), moves)
        assert agent.q_values(planes)[0] == pytest.approx(expected, abs=1e-5) and np.ptp(expected) > 0.005


@pytest.mark.parametrize("is_board", [True, False])
def test_what_is_rewarded_on_the_left_is_found_on_the_right(is_board):
    """Only the column with the player's own disc pays. It is taught the left half; the usual network is the control."""
    spec, rng = board(10, width=10), np.random.default_rng(0)
    agent = DQNAgent(spec, board=is_board, seed=0, batch_size=16, buffer_init_steps=50, buffer_size=2500)

    def position(columns):
        planes, (own, other) = np.zeros((2, 5, 10), np.uint8), rng.choice(columns, 2, replace=False)
        planes[0, rng.integers(5), own] = planes[1, rng.integers(5), other] = 1
        return States.of(spec, planes), own

    for _ in range(1200):
        state, own = position(range(5))
        action = agent.get_action(state)
        agent.step(Experience(state, action, float(action.value.item() == own), state, True))
    found = np.mean([agent.q_values(state).argmax() == own for state, own in map(position, [range(5, 10)] * 50)])
    assert found > 0.9 if is_board else found < 0.3


def test_it_is_the_default_only_where_turns_are_taken_on_a_board_and_the_choice_is_stored():
    def has_it(spec, **settings):
        agent = DQNAgent(spec, buffer_size=16, **settings)
        assert agent.config_section()["network_settings"]["board"] == isinstance(agent.network, BoardNetwork)
        return isinstance(agent.network, BoardNetwork)

    at_once = replace(board(6), takes_turns=False)
    assert has_it(board(6)) and has_it(BrainSpec.from_dict(board(30).to_dict())) and has_it(at_once, board=True)
    assert not (has_it(at_once) or has_it(board(7)) or has_it(board(6), board=False))
    assert not has_it(board(6), encoder=torch.nn.Flatten())


@pytest.mark.parametrize(
    ("cls", "moves", "message"),
    [(DQNAgent, 7, "each cell or column"), (R2D2Agent, 6, "no network for boards"), (SACAgent, 6, "no network for")],
)
def test_where_it_cannot_work_it_is_refused(cls, moves, message):
    with pytest.raises(UserError, match=message):
        cls(board(moves), board=True, buffer_size=16)
