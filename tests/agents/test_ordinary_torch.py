"""What works in a plain torch loop works in an agent: Python values, freezing, editing weights and noisy layers."""

import logging

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from agents import DQNAgent, Network, R2D2Agent, SACAgent
from agents.compile import compile, eager_mode
from brains import Brain, BrainSet, States, UserError
from tests.support.feeding import PLAIN, feed
from trainer import Trainer

CPU = torch.device("cpu")
QUICK = {"hidden_units": 8, "batch_size": 8, "buffer_init_steps": 4, "steps_per_update": 1, "seed": 0}
BOTH_WAYS = pytest.mark.parametrize("cls", [DQNAgent, type("Eager", (DQNAgent,), {})], ids=["traced", "eager"])


def train(agent, steps=40):
    feed(agent, [(0, 20, True)] * (steps // 20), learn=True)


def flat(module):
    return parameters_to_vector(module.parameters()).detach().clone()


def is_traced(agent):
    return bool(agent.learner.optimizers[0].compiled.recordings)


class Annealed(DQNAgent):
    def loss(self, online, target, batch):
        own = super().loss(online, target, batch)
        return own._replace(errors=own.errors * 0 + 1 - self.num_updates / 100_000)


def test_a_subclass_runs_in_eager_mode_so_a_python_value_stays_fresh():
    agent = Annealed(PLAIN, **QUICK)
    train(agent)
    assert agent.learn_from_replay().errors[0] == pytest.approx(1 - (agent.num_updates - 1) / 100_000, abs=1e-7)
    assert not is_traced(agent) and agent.policy.compiled.recordings  # its network is ours


def test_a_class_that_asks_is_traced_and_its_subclass_is_not():
    asking = type("Asking", (DQNAgent,), {"captures": True})
    agents = [cls(PLAIN, **QUICK) for cls in (asking, type("Heir", (asking,), {}))]
    for agent in agents:
        train(agent)
    assert list(map(is_traced, agents)) == [True, False]


def test_a_trace_that_goes_stale_later_is_dropped_with_a_note(caplog):
    caplog.set_level(logging.INFO)
    factor, x = [1.0], np.ones(1, np.float32)
    traced = compile(lambda x: x * factor[0], CPU, name="loss")
    assert [traced(x)[0].item() for _ in range(20)] == [1] * 20
    factor[0] = 2.0
    assert [traced(x)[0].item() for _ in range(20)][-1] == 2
    assert "The loss runs in eager mode" in caplog.text and "Python value" in caplog.text


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + torch.rand(1), "random numbers"),
        (lambda x: x[x > 0], "values"),
        (lambda x: x * x.tolist()[0], "out of"),
    ],
)
def test_every_fallback_is_logged_once_with_its_reason(function, reason, caplog):
    caplog.set_level(logging.INFO)
    traced = compile(function, CPU)
    for _ in range(3):
        traced(np.ones(2, np.float32))
    assert len(caplog.messages) == 1 and reason in caplog.text


def test_a_trace_serves_only_arguments_of_its_structure_and_type():
    traced, x = compile(lambda a, b: (a / 2 if b is None else b * 3).clone(), CPU), np.float32([3])
    for _ in range(3):
        assert [traced(x, None)[0].item(), traced(None, x)[0].item()] == [1.5, 9]
        assert traced(None, np.float64([1 + 2**-40]))[0].item() == 3 + 3 * 2**-40


def test_nothing_is_traced_in_eager_mode():
    with eager_mode():
        agent = SACAgent(PLAIN, **QUICK)
        train(agent)
    assert not (
        is_traced(agent) or agent.actor.explorer.compiled.recordings or agent.learner.optimizers[0].adam._recording
    )


@pytest.mark.parametrize("compiles", [True, False])
def test_the_setting_turns_tracing_off_also_for_a_scripts_agent(compiles):
    with Trainer("builtin:sides", config={"torch_settings": {"compile": compiles}}, progress=False) as trainer:
        agent = DQNAgent(trainer.specs["Forager"], **QUICK)
        trainer.train(BrainSet([Brain("Forager", [agent])]), steps=300)
    assert agent.num_updates and is_traced(agent) == compiles


class Backbone(nn.Linear):
    def forward(self, values):
        with torch.no_grad():
            return super().forward(values)


def test_weight_decay_leaves_a_backbone_under_no_grad_alone():
    agent = DQNAgent(PLAIN, **QUICK, encoder=(encoder := Backbone(3, 4)), weight_decay=10)
    before = flat(encoder)
    train(agent)
    assert agent.num_updates > 16 and torch.equal(flat(encoder), before)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_frozen_encoder_keeps_its_batch_statistics(frozen):
    encoder = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).requires_grad_(not frozen).eval()
    train(DQNAgent(PLAIN, **QUICK, encoder=encoder))
    assert bool((encoder[1].running_var == 1).all()) == frozen


@BOTH_WAYS
@pytest.mark.parametrize("starts_frozen", [True, False])
def test_freezing_and_thawing_take_effect_at_once_and_outlast_a_resume(cls, starts_frozen):
    def make():
        return cls(PLAIN, **QUICK, encoder=nn.Linear(3, 4).requires_grad_(not starts_frozen))

    agent = make()
    encoder = agent.encoders[0]
    for frozen in (starts_frozen, not starts_frozen, starts_frozen, not starts_frozen):
        before, head = flat(encoder.requires_grad_(not frozen)), flat(agent.network.head)
        train(agent)
        assert torch.equal(flat(encoder), before) == frozen and not torch.equal(flat(agent.network.head), head)
    assert is_traced(agent) == (cls is DQNAgent)
    (resumed := make()).load_state_dict(agent.state_dict())
    np.testing.assert_equal(resumed.get_weights(), agent.get_weights())


@BOTH_WAYS
def test_weights_that_are_given_new_memory_are_the_ones_that_act_learn_and_are_saved(cls):
    agent, state = cls(PLAIN, **QUICK, averaged_updates=1, learning_rate=1e-4), np.float32([1, 2, 3])
    train(agent)
    values, edited = agent.q_values(state), flat(agent.network) * -0.5
    vector_to_parameters(edited.clone(), agent.network.parameters())
    agent.set_mode("train")
    assert agent.q_values(state) != pytest.approx(values, rel=0.1)
    vector_to_parameters(edited := edited * 0.5, agent.network.parameters())
    edited = edited.clone()
    train(agent)
    assert 1e-4 < (flat(agent.network) - edited).abs().max() < 0.02
    assert np.array_equal(agent.state_dict()["weights"]["head.biases.0"], agent.network.head.biases[0].detach())


def test_a_layer_that_is_swapped_in_later_is_refused_and_a_late_hook_runs():
    agent, calls = DQNAgent(PLAIN, **QUICK), []
    train(agent)
    agent.network.head.register_forward_hook(lambda *_: calls.append(1))
    agent.set_mode("train")
    train(agent)
    assert len(calls) > 80
    agent.network.head = nn.Linear(3, 3)
    with pytest.raises(UserError, match="would never learn"):
        agent.set_mode("train")


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x) + (torch.randn(len(x), self.out_features) if self.training else 0)


class NoisyNetwork(Network):
    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.layers = nn.Sequential(nn.BatchNorm1d(3), Noisy(3, 3))

    def forward(self, sensors):
        return self.layers(self.features(sensors))


class NoisyDQN(DQNAgent):
    def make_network(self):
        return NoisyNetwork(self.spec, self.settings.network_settings)


def test_noisy_layers_explore_in_training_and_not_in_evaluation():
    agent, state = NoisyDQN(PLAIN, exploration_initial_eps=0, exploration_final_eps=0), np.zeros(3, np.float32)
    for player in (agent, agent.make_actor(0, (10**6, 10**6 + 1))):
        for mode, choices in ("train", 3), ("eval", 1), ("train", 3):
            player.set_mode(mode)
            states = agent.policy.states_of(state)
            assert len({player.get_action(states).extras["chosen"].item() for _ in range(60)}) == choices
    assert not agent.network.layers[0].num_batches_tracked


def test_a_noisy_encoder_explores_for_r2d2_too():
    agent = R2D2Agent(PLAIN, encoder=Noisy(3, 4), exploration_initial_eps=0, exploration_final_eps=0)
    state = States.of(PLAIN, np.zeros(3))
    for mode, kinds in ("train", 5), ("eval", 1):
        agent.set_mode(mode)
        assert len({agent.get_action(state).extras["values"].tobytes() for _ in range(5)}) == kinds
