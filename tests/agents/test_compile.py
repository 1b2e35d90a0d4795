"""A trace must give what its function gives, on other arguments and weights than it was recorded with."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from agents import DQNAgent, Experience, Network, R2D2Agent, SACAgent
from agents.compile import compile, device
from agents.compile.adam import Flat
from agents.compile.device import WORTH_A_GPU
from agents.compile.trace import Trace
from brains import ActionSpec, BrainSpec, Sensor, UserError
from tests.support.feeding import PLAIN, RICH, SMALL, feed, measure, sample

CPU = torch.device("cpu")
WEIGHT = torch.zeros(5, 5, requires_grad=True)
FUNCTIONS = {
    "arithmetic": lambda x: ((1 - x * 3 + x / 2).abs() + 1).log().exp().tanh() - (-x),
    "layers": lambda x: torch.addmm(WEIGHT[0], x, WEIGHT).relu() @ WEIGHT.t(),
    "views": lambda x: x.t().reshape(-1)[3:].clone().unsqueeze_(0) * 2,
    "reductions": lambda x: x.sum(0) + x.sum(1, keepdim=True) + x.mean() + x.mean(0) + x.mean(1, keepdim=True),
    "choices": lambda x: x.gather(1, torch.where(x > 0, -x, x).argmax(1, keepdim=True)).clamp(-0.3, 0.2),
    "bounds": lambda x: x.clamp(-x[0].abs(), x[1].abs()) + x.minimum(x * x) + x.clamp(min=0.1),
    "in place": lambda x: torch.zeros_like(x).add_(x).mul_(x).add(x, alpha=2),
    "huber": lambda x: functional.huber_loss(x, x.detach().flip(0), reduction="none", delta=0.5),
    "norm": lambda x: functional.layer_norm(x, (5,)).softmax(1) * torch.cat([x[:, 2:], x[:, :2]], 1),
    "grids": lambda x: (1 - x[None].flip(2)).clone().div_(3).amax(1) + x[None].sum(1, keepdim=True).amax(2, True),
    "rows": lambda x: x[torch.arange(len(x)), x.argmax(1)][:, None] * x[x.argmax(0)].sum(0) * x[:, x[0].argsort()],
    "powers": lambda x: torch.stack([(x.abs() + 1) ** 0.5, 2 / (x**2 + 1), x.where(x > 0, 0)]),
    "other powers": lambda x: x**3 + (0.9 ** x.double()).float() + x**1 + x.abs() ** x[:1].abs(),
    "the largest of all": lambda x: x * x.argmax(keepdim=True) + x.sum().argmax(0),
    "into its argument": lambda x: x * torch.where(x > 0, (y := x.detach() * 2), -y, out=y),
    "a type that numpy lacks": lambda x: functional.layer_norm(x.bfloat16() * 2, (5,)).float(),
    "repeats": lambda x: (x * 2).exp() + (x * 2).exp()[:1] + (x * 2).mul_(3) + (x * 3).exp() + (x.t() * 2).exp().t(),
    "constants": lambda x: x * (torch.arange(5) * 2.0) + (torch.arange(5) * 2.0).add_(x[0]) + WEIGHT[0] * 2,
    "a repeat after a change": lambda x: (y := x * 1).sum(0) * 2 + y.add_(1).sum(0) * 3 + x,
    "a result that is read later": lambda x: ((y := x.detach() + 1).exp() + y) * (y + y.flip(0)) * x,
    "a row that meets its matrix": lambda x: x * ((y := x.detach() + 1) - y[:1]) * (x.detach() * 2)[1:2].exp(),
    "an infinite slope behind a closed gate": lambda x: x.relu().sqrt(),
    "softplus": lambda x: (
        functional.softplus(x * 100) / 100 + functional.softplus(x, 2) + functional.softplus(x, 1, 0.5)
    ),
    "slices": lambda x: x[:, 1::2].sum() * x[-1:] + x[:, -9:4:3].tanh().sum((0, 1), True) + x.t()[3:].amax((0, -1)),
    "a slice of nothing": lambda x: x + x[:, 9:].sum((0, 1)) + x.sum().sum(0),
    "whole numbers": lambda x: x * (x.argmax(1, keepdim=True) / 2 + (x.argmax(0) * 0.5)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_trace_repeats_values_and_gradients(name):
    def function(x):
        y = FUNCTIONS[name](x.requires_grad_())
        return y, *torch.autograd.grad((y * y).mean(), [x, WEIGHT], materialize_grads=True)

    traced, direct, rng = compile(function, CPU), compile(function, CPU, trace=False), np.random.default_rng(0)
    for rows in (4, 4, 2, 4, 4, 2, 60, 60, 60):
        x = rng.normal(size=(rows, 5)).astype(np.float32)
        WEIGHT.detach().copy_(torch.tensor(rng.normal(size=(5, 5))))
        for ours, theirs in zip(traced(x), direct(x), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert sum(trace.plays for trace, _, _ in traced.recordings.values()) >= 6
    assert not copy.copy(traced).recordings


@pytest.mark.parametrize(
    "function",
    [lambda x: x if x.sum() > 0 else -x, lambda x: x[x > 0], lambda x: torch.tensor(np.sin(x.numpy())) + x],
    ids=["branches", "varies in shape", "leaves torch"],
)
def test_what_a_trace_cannot_repeat_runs_in_eager_mode(function):
    traced = compile(function, CPU)
    for x in np.float32([[1, 2], [-1, -3], [4, -1], [-5, 1]]):
        np.testing.assert_array_equal(traced(x)[0], function(torch.tensor(x)))


@pytest.mark.parametrize("pack", [torch.tensor, torch.as_tensor, WEIGHT.new_tensor])
def test_tensors_that_are_packed_from_a_list_stay_fresh(pack):
    share = torch.ones(())
    traced = compile(lambda x: x * pack([share, 1 - share]), CPU)
    for value in (1, 1, 1, 0.25):
        share.fill_(value)
        assert traced(np.ones(2, np.float32))[0].tolist() == [value, 1 - value]


def test_a_numpy_array_is_read_as_it_stands_and_left_alone():
    weights = np.ones(2, np.float32)
    traced = compile(lambda x: x * torch.from_numpy(weights), CPU)
    for value in (1, 1, 1, 5):
        weights[:] = value
        assert traced(np.float32([1, 2]))[0].tolist() == [value, 2 * value] and weights.tolist() == [value] * 2
    assert traced.recordings


def test_a_trace_leaves_out_repeats_constants_and_unused_results_and_reuses_memory():
    def function(x):
        x.cos()
        return (x.sin().sin().sin() + x.sin()) * torch.arange(1000.0).sqrt()

    traced, x = compile(function, CPU), np.linspace(0, 1, 1000, dtype=np.float32)
    traced(x * 0)
    assert traced(x)[0] == pytest.approx(function(torch.tensor(x)).numpy())
    [(trace, _, _)] = traced.recordings.values()
    assert (len(trace.steps), trace.nbytes) == (5, 3 * x.nbytes)


def test_a_second_derivative_is_right():
    def penalty(x):
        [slope] = torch.autograd.grad((x.requires_grad_() ** 2).abs().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    traced = compile(penalty, CPU)
    for x in np.float32([[1, 2], [-1, -3], [4, -1]]):
        assert traced(x)[0] == pytest.approx(8 * x)


def test_a_recording_that_grows_too_large_lets_go_of_what_it_holds(monkeypatch):
    monkeypatch.setattr("agents.compile.trace.MAX_BYTES", 4000)
    x = torch.ones(1000)
    with Trace() as trace:
        x.sin().sin().sin().sin().sin()
    assert trace.obstacle and not trace.calls


@pytest.mark.parametrize("fused", [True, False], ids=["oneDNN's LSTM", "torch's own, as on a Mac"])
def test_recurrent_updates_are_recorded_and_agree_with_autograd(fused, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", fused)
    settings = SMALL | {"memory_size": 8, "sequence_length": 4, "burn_in": 3, "n_step": 2, "seed": 0}
    traced, direct = (type("Own", (R2D2Agent,), {"captures": on})(RICH, **settings) for on in (True, False))
    for agent in (traced, direct):
        feed(agent, [(0, 15, True), (1, 3, False), (0, 1, True), (1, 11, False)])
    for _ in range(30):
        _, weights, batch = sample(traced, 4)
        with torch.no_grad():  # as a script's loop may have it
            assert measure(traced, batch, weights).errors == pytest.approx(measure(direct, batch, weights).errors, 1e-4)
        np.testing.assert_allclose(
            traced.learner.optimizers[0].weights.gradient, direct.learner.optimizers[0].weights.gradient, atol=1e-5
        )
    assert sum(trace.plays for trace, _, _ in traced.learner.optimizers[0].compiled.recordings.values()) >= 30


def test_each_pass_of_an_lstm_is_differentiated_from_its_own_workspace():
    lstm = torch.nn.LSTM(6, 6, num_layers=2)

    def function(x):
        first = lstm(x)[0]
        [slope] = torch.autograd.grad(first.square().sum(), x, retain_graph=True)  # so its workspaces serve twice
        with torch.no_grad():
            idle = lstm(x * 2)[0]
        return first * slope + lstm(x.flip(0))[0] * idle

    inputs = np.random.default_rng(0).normal(size=(5, 9, 4, 6)).astype(np.float32)
    assert_repeated(function, list(lstm.parameters()), inputs)


@pytest.mark.parametrize("shape", [(3, 84, 84), (1, 40, 50), (4, 10, 10)])
@pytest.mark.parametrize("count", [1, 9])
def test_a_camera_with_its_channels_last_has_the_values_of_plain_floats(shape, count):
    agent = DQNAgent(BrainSpec("A", (Sensor("x", shape, "camera"),), ActionSpec((3,))), buffer_size=16)
    for images in np.random.default_rng(0).integers(256, size=(3, count, *shape), dtype=np.uint8):
        expected = agent.network([torch.tensor(images) / 255]).detach()
        np.testing.assert_allclose(agent.q_values(images), expected, atol=1e-5)
    assert agent.policy.compiled.recordings


def test_the_length_of_a_large_gradient_is_exact():
    """As a product of matrices, torch had it wrong by a thousandth, for which traces were thrown away."""
    slopes = torch.randn(2_000_000, generator=torch.Generator().manual_seed(0)) ** 5
    weights = Flat([torch.nn.Parameter(torch.zeros(2_000_000))])
    squared = weights.differentiate(weights.parameters[0] @ slopes)
    assert squared.item() == pytest.approx(slopes.double().square().sum().item(), rel=2e-4)


@pytest.mark.parametrize(("wrong_at", "is_kept"), [({4}, True), ({4, 8}, True), ({4, 5}, False)])
def test_a_trace_is_dropped_only_if_it_fails_two_checks_in_a_row(wrong_at, is_kept):
    traced = compile(lambda x: x * factor, CPU)
    for call in range(1, 12):
        factor = 2 if call in wrong_at else 1
        assert traced(np.ones(1, np.float32))[0] == factor
    assert bool(traced.recordings) == is_kept


def test_random_numbers_stay_fresh():
    traced = compile(lambda x: x + torch.rand(1), CPU)
    assert len({traced(np.zeros(1, np.float32))[0].item() for _ in range(4)}) == 4


def test_a_subclass_that_wraps_acting_is_no_actor_unless_it_makes_one():
    class Stubborn(DQNAgent):
        def get_action(self, state):
            action = super().get_action(state)
            action.value = action.value * 0 + 2
            return action

    class Willing(Stubborn):
        def make_actor(self, seed, rung=None):
            return super().make_actor(seed, rung)

    for rung in (None, (0, 1)):
        with pytest.raises(UserError, match=r"own get_action.*make_actor"):
            Stubborn(PLAIN, **SMALL).make_actor(0, rung)
        assert Willing(PLAIN, **SMALL).make_actor(0, rung).acting_policy()


def test_auto_falls_back_from_a_gpu_that_is_listed_but_cannot_compute(monkeypatch, caplog):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert device._automatic.__wrapped__() == CPU
    assert "no kernel image" in caplog.text and "so the networks run on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("cls", "shape", "asks"), [(DQNAgent, (37,), False), (SACAgent, (37,), True), (DQNAgent, (3, 84, 84), True)]
)
def test_auto_looks_for_a_gpu_only_for_a_large_update(cls, shape, asks, monkeypatch):
    asked = []
    monkeypatch.setattr(device, "WORTH_A_GPU", WORTH_A_GPU)
    monkeypatch.setattr(device, "_automatic", lambda: asked.append(True) or CPU)
    cls(BrainSpec("A", (Sensor("x", shape, "camera" if shape[1:] else "vector"),), ActionSpec((3,))), buffer_size=16)
    assert bool(asked) == asks


def test_a_trace_repeats_large_results_and_the_gradients_of_stacked_images():
    layers = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.ReLU(inplace=True), torch.nn.Linear(30, 30))

    def function(images):
        y = layers(images.float().div_(255))
        y = torch.cat([y.tanh() * 2 - y, y.sigmoid() / 3 + y.exp()])
        return y, *torch.autograd.grad((y * y).mean(), list(layers.parameters()))

    traced, direct = compile(function, CPU), compile(function, CPU, trace=False)
    for images in np.random.default_rng(0).integers(256, size=(3, 5, 4, 32, 32), dtype=np.uint8):
        for ours, theirs in zip(traced(images), direct(images), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    assert traced.recordings


def assert_repeated(function, weights, inputs):
    """Values and gradients, with weights that move. Plays are counted, as a trace that is wrong gets thrown away."""

    def with_gradients(x):
        y = function(x.requires_grad_())
        return y, *torch.autograd.grad(y.sin().sum(), [x, *weights])

    traced, direct = compile(with_gradients, CPU), compile(with_gradients, CPU, trace=False)
    for x in inputs:
        for weight in weights:
            weight.detach().mul_(-0.9)
        for ours, theirs in zip(traced(x), direct(x), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    assert sum(trace.plays for trace, _, _ in traced.recordings.values()) >= len(inputs) - 1


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_a_trace_repeats_convolutions_that_are_partly_frozen(frozen, count):
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 8, 4), torch.nn.Conv2d(16, 32, 4, 2))
    for layer in layers:
        getattr(layer, frozen).requires_grad_(False)
    inputs = np.random.default_rng(0).normal(size=(4, count, 84, 84, 3)).astype(np.float32)
    learned = [each for each in layers.parameters() if each.requires_grad]
    assert_repeated(lambda x: layers(x.permute(0, 3, 1, 2)), learned, inputs)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, weight: torch.addmm(weight[0], x, weight),
        lambda x, weight: torch.addmm(weight[:, 0], x.T, weight.T),
        lambda x, weight: torch.addmm(weight, x, weight) + torch.addmm(weight[:1], x, weight, alpha=2),
        lambda x, weight: x[:, ::2] @ weight[::2] + x[:, 1:] @ weight[1:] + x[:1].expand_as(x) @ weight,
        lambda x, weight: x.double() @ weight.double(),
    ],
    ids=["a layer", "transposed", "other sums", "parts", "doubles"],
)
def test_a_trace_repeats_large_products(product, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    rng = np.random.default_rng(0)
    weight = torch.tensor(rng.normal(size=(170, 170)) / 13, dtype=torch.float32, requires_grad=True)
    assert_repeated(lambda x: product(x, weight), [weight], rng.normal(size=(4, 170, 170)).astype(np.float32))


def test_a_trace_repeats_a_normalisation_over_both_axes():
    inputs = np.random.default_rng(0).normal(3, 2, size=(4, 10, 16)).astype(np.float32)
    assert_repeated(lambda x: functional.layer_norm(x, (10, 16)), [], inputs)


@pytest.mark.parametrize("rows", [100, 1000, 3000])
def test_a_trace_repeats_the_normalisation_of_many_rows(rows):
    inputs = np.random.default_rng(0).normal(3, 2, size=(4, rows, 128)).astype(np.float32)
    assert_repeated(lambda x: functional.layer_norm(x, (128,)), [], inputs)


@pytest.mark.parametrize("hooked", [True, False])
def test_a_users_encoder_is_recorded_only_if_none_of_their_code_runs_in_it(hooked):
    encoder, calls = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.ReLU()), []
    if hooked:
        encoder[1].register_forward_hook(lambda *_: calls.append(1))
    agent = DQNAgent(PLAIN, **SMALL, encoder=encoder, buffer_init_steps=4)
    feed(agent, [(0, 20, True)] * 2, learn=True)
    assert bool(agent.learner.optimizers[0].compiled.recordings) != hooked
    assert (len(calls) > 40) == hooked


def test_a_branch_through_a_list_and_a_constant_that_is_changed_stay_right():
    for function in (lambda x: x * 2 if x.tolist()[0] > 0 else x * 3, lambda x: torch.tensor([1.0]).add_(x)):
        traced = compile(function, CPU)
        for x in np.float32([[1], [2], [3], [-1], [4]]):
            assert traced(x)[0] == function(torch.tensor(x)).item()


def test_acting_in_inference_mode_spoils_no_later_call():
    agent, state = DQNAgent(PLAIN, **SMALL), np.ones(3, np.float32)
    with torch.inference_mode():
        values = agent.q_values(state)
    assert agent.q_values(state) == pytest.approx(values, abs=1e-6)


def test_an_action_that_is_overruled_in_place_counts_as_explored():
    agent, state = DQNAgent(PLAIN, **SMALL, exploration_initial_eps=0, exploration_final_eps=0), np.ones(3, np.float32)
    action = agent.get_action(state)
    action.value[:] = (action.value + 1) % 3
    agent.step(Experience(state, action, 0.0, state, True))
    assert agent.replay.frames["explored"][1]


def test_an_encoder_learns_in_training_mode_from_its_first_pass():
    agent = DQNAgent(PLAIN, **SMALL, encoder=torch.nn.BatchNorm1d(3), double=False, buffer_init_steps=4)
    actor = agent.make_actor(0, (0, 1))
    feed(actor, [(0, 20, True)], learn=True)
    agent.receive(*actor.take_chunks())
    assert agent.encoders[0].num_batches_tracked == agent.num_updates > 0


class OwnLayers(Network):
    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.layer_norm, self.head = torch.nn.LayerNorm(3), torch.nn.Linear(3, 3)

    def forward(self, sensors):
        return self.head(self.layer_norm(self.features(sensors)))


def test_a_users_layer_may_be_called_layer_norm():
    class Own(DQNAgent):
        def make_network(self):
            return OwnLayers(self.spec, self.settings.network_settings)

    agent, other, state = Own(PLAIN, **SMALL, buffer_init_steps=4), Own(PLAIN, **SMALL), np.float32([1, 2, 4])
    feed(agent, [(0, 20, True)] * 2, learn=True)
    assert other.q_values(state) != pytest.approx(agent.q_values(state))
    other.load_state_dict(agent.state_dict())
    assert other.q_values(state) == pytest.approx(agent.q_values(state))


def test_dropout_in_our_own_network_is_off_in_play():
    class Own(DQNAgent):
        def make_network(self):
            network = super().make_network()
            network.head = torch.nn.Sequential(torch.nn.Dropout(), network.head)
            return network

    agent, states = Own(PLAIN, **SMALL), np.ones((50, 3), np.float32)
    assert np.ptp(agent.q_values(states), axis=0).max() < 1e-6


def test_a_state_that_was_taken_keeps_its_moments():
    agent = DQNAgent(PLAIN, **SMALL)
    feed(agent, [(0, 20, True)])
    state = agent.state_dict()
    agent.learn_from_replay()
    assert not state["optimizers"][0]["moments"].any() and agent.state_dict()["optimizers"][0]["moments"].any()
