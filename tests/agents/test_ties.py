"""In training, DQN roams among the actions whose values are nearly the best."""

import numpy as np
import pytest

from agents import DQNAgent
from brains import ActionSpec, BrainSpec, Sensor, States

SPEC = BrainSpec("A", (Sensor("body", (1,)),), ActionSpec((4, 2), masked=True))
SLOTS, STEPS = 40, 100


def played(values, allowed=(True,) * 6, mode="train", **settings):
    """The actions [STEPS, SLOTS, 2] of an agent that gives each state these values, and has no epsilon."""
    no_epsilon = {"exploration_schedule": "constant", "exploration_initial_eps": 0}
    agent = DQNAgent(SPEC, seed=0, dueling=False, hidden_units=4, num_layers=1, **no_epsilon, **settings)
    agent.policy.values = agent.actor.explorer.values = lambda states, explores=False: agent.grid.forbid(
        np.tile(np.float32(values), (SLOTS, 1)), states.masks
    )
    agent.set_mode(mode)
    masks = np.tile(allowed, (SLOTS, 1))
    states = (States.of(SPEC, np.zeros((SLOTS, 1)), masks=masks, age=age) for age in range(STEPS))
    return np.array([agent.get_action(each).value for each in states])


def shares(actions, size):
    return np.bincount(actions.astype(int).ravel(), minlength=size) / actions.size


@pytest.mark.parametrize(
    "values",
    [
        [0.009, 0, -0.002, -1, 0, 0.011],  # a hundredth of the unit, which is 1
        [100, 99.1, 98.9, 0, -101.1, -100],  # or of the best value, if that is larger
    ],
)
def test_only_choices_within_the_tolerance_take_turns_with_the_best(values):
    actions = played(values)
    assert shares(actions[..., 0], 4)[:2] == pytest.approx([3 / 4, 1 / 4], abs=0.08)
    assert actions[..., 0].max() == 1
    assert (actions[..., 1] == 1).all()


def test_a_forbidden_choice_is_never_tied():
    actions = played([0] * 6, allowed=[False, True, True, False, True, False])
    assert set(actions[..., 0].ravel()) == {1, 2}
    assert (actions[..., 1] == 0).all()


def test_a_tied_choice_is_held_as_a_random_one_is():
    def repeats(actions):
        return (actions[1:, :, 0] == actions[:-1, :, 0]).mean()

    lengths = np.arange(1, 101)
    renewals = (lengths**-2.0).sum() / (1 / lengths).sum()  # in a step, on average
    assert repeats(played([0] * 6)) == pytest.approx(1 - renewals * 3 / 4, abs=0.06)
    assert repeats(played([0] * 6, exploration_persistence=1)) == pytest.approx(1 / 4, abs=0.03)


@pytest.mark.parametrize("off", [{"tie_tolerance": 0}, {"scale_rewards": False}, {"preset": "paper"}, {"mode": "eval"}])
def test_the_best_is_played_where_roaming_is_off(off):
    assert (played([0.001, 0, 0, 0, 0, 0.001], **off) == [0, 1]).all()
