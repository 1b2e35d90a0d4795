"""A temperature makes the drawn outputs more or less random, and leaves the best play alone."""

import math

import numpy as np
import pytest

from agents.registry import AGENTS
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor, States, UserError
from tests.trainer.test_drawn_actions import SPEC, Door, valuing
from tests.trainer.test_export import SPECS, lively, observe
from trainer import Trainer, load_policy
from trainer.export import as_exported, export_brain
from trainer.export.operators import SENTIS
from trainer.models import Model, ModelAgent

ROWS = 4000


def second_of_two(gap, temperature):
    return 1 / (1 + math.exp(-gap / temperature))


@pytest.mark.parametrize(
    ("scale", "own", "temperature", "expected"),
    [
        (1, 2, 0.5, [second_of_two(1, 1), second_of_two(-3, 1)]),
        (1, 2, 3, [second_of_two(1, 2 + 2 * 0.5), second_of_two(-3, 2 + 2 * 1.5)]),  # two scores deviate by half a gap
        (1e4, 0, 2, [second_of_two(1, 0.5), second_of_two(-3, 1.5)]),
        (1e-4, 0, 2, [second_of_two(1, 0.5), second_of_two(-3, 1.5)]),
    ],
)
def test_choices_are_drawn_by_the_spread_of_the_allowed_scores_in_any_scale(scale, own, temperature, expected):
    player = as_exported(valuing(SPEC, np.array([5, 6, 90, 3, 0]) * scale, own), "A", temperature, seed=0)
    states = States.of(SPEC, np.zeros((ROWS, 1)), masks=np.tile([True, True, False, True, True], (ROWS, 1)))
    actions = player.get_action(states).value
    assert actions[:, 0].max() == 1 and actions.mean(axis=0) == pytest.approx(expected, abs=0.025)
    player.deterministic = True
    assert (player.get_action(states).value == [1, 0]).all()


def test_continuous_actions_get_noise_by_their_range():
    spec = BrainSpec("A", (Sensor("body", (1,)),), ActionSpec(ranges=((-1, 1), (0, 10), (3, 3))))
    agent, states = AGENTS["sac"](spec, seed=0, hidden_units=4, buffer_size=99), States.of(spec, np.zeros((ROWS, 1)))
    actions = as_exported(agent, "A", 1.2, seed=0).get_action(states).value
    assert actions.std(axis=0) == pytest.approx([0.1, 0.5, 0], rel=0.05)
    assert actions.mean(axis=0) == pytest.approx(agent.policy.act(states).value[0], abs=0.03)


@pytest.mark.parametrize("kind", ["r2d2", "recurrent_sac"])
def test_each_kind_of_output_has_the_memory_of_its_own_play(kind, tmp_path):
    spec = BrainSpec("A", SPECS["discrete"].sensors, SPECS["hybrid"].actions)
    agent, rng = lively(AGENTS[kind], spec), np.random.default_rng(0)
    model = Model(*export_brain(Brain("A", [agent]), tmp_path, temperature=3))
    assert {node.op_type for node in model.graph._model.graph.node} <= SENTIS
    player, best, led = ModelAgent(model, spec, seed=0), agent.policy.copy(), agent.policy.copy()
    size = best.exported_memory_size
    for age in range(5):
        states = observe(spec, rng, [age] * 8)
        drawn = player.get_action(states)
        for half, policy in enumerate((best, led)):
            own = policy.act(states)
            played = drawn.value if half else own.value
            policy.played(states.slots, played)
            expected = np.hstack([own.extras["memory"][:, 0], policy.encode_previous(played)])
            np.testing.assert_allclose(drawn.extras["memory"][:, half * size :][:, :size], expected, atol=1e-4)
    assert not np.allclose(*np.split(drawn.extras["memory"], 2, axis=1), atol=0.01)


def test_evaluate_and_load_policy_take_it(tmp_path):
    with Trainer(Door, progress=False) as trainer:
        [(name, spec)] = trainer.specs.items()
        brains = BrainSet([Brain(name, [valuing(spec, [1, 0], 0)])])  # at its best it never opens the door
        assert [trainer.evaluate(brains, 3, temperature=each)[1] for each in (0, 5, 1)] == [0, 1, 0]
        file = trainer.save(tmp_path / "door.ckpt", brains)
        for wrong in (-1, math.nan, math.inf, "2"):
            with pytest.raises(UserError, match="from 0 to 100"):
                trainer.evaluate(brains, temperature=wrong)
    policy = load_policy(file, temperature=5)
    assert {int(policy.act([0.0])) for _ in range(60)} == {0, 1}
