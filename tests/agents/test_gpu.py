"""What an agent does differently on a GPU. As much as can be is also tried on the CPU."""

import copy
import gc
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from agents import ApexAgent, DQNAgent, R2D2Agent, SACAgent
from agents.compile import compile
from agents.compile.nests import leaves, map_leaves, on_host
from agents.replay import gpu
from agents.replay.gpu import GPUReplay
from brains import ActionSpec, BrainSpec, Sensor, UserError
from examples.qr_dqn import QRDQNAgent
from tests.agents.test_compile import FUNCTIONS
from tests.agents.test_teams import Crowd, play
from tests.support.feeding import PLAIN, RICH, RICH_MIRROR, SMALL, feed, measure, random_states, sample
from tests.support.running import plain

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
CUDA = torch.device("cuda", 0)
STACKED = BrainSpec(
    "Stacked", (Sensor("camera", (6, 20, 20), "camera", stack=3), Sensor("body", (3,))), ActionSpec((3,), masked=True)
)
BOARD = BrainSpec("Board", (Sensor("cells", (2, 5, 6), "camera"),), ActionSpec((6,), masked=True), takes_turns=True)
SIGHTS = Sensor("eye", (3, 44, 44), "camera"), Sensor("crowd", (5, 3), "buffer"), Sensor("room", (4,), "one_hot")
MIXED = BrainSpec("Mixed", SIGHTS, RICH.actions)
STACKED_MIRROR = {"observations": {"camera": {"flip_axes": [2]}, "body": {"negate": [0]}}}
PLAN = [(0, 15, True), (1, 3, False), (0, 1, True), (1, 11, False), (2, 30, True)]
MEMORY = {"memory_size": 8, "sequence_length": 4, "burn_in": 3, "n_step": 2}


def make(cls, spec, device, **settings):
    """An agent that works as on a GPU, wherever it is."""
    settings = SMALL | (MEMORY if cls is R2D2Agent else {}) | settings
    if cls is SACAgent:
        del settings["action_bins"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agents.off_policy.Replay", lambda *arguments: GPUReplay(torch.device("cpu"), *arguments))
        agent = cls(spec, device=device, **settings)
    if device == "cpu":
        agent.replay._fits = agent.learner.optimizers[0].adam.queues = True
    return agent


def assert_same_batch(agent, twin, on_gpu=True):
    twin.buffer.sampler.rng.bit_generator.state = agent.buffer.sampler.rng.bit_generator.state
    ours, theirs = (leaves(each.buffer.sampler.sample(40)) for each in (agent, twin))
    assert any(isinstance(each, torch.Tensor) for each in ours) == on_gpu
    np.testing.assert_equal(list(map(on_host, ours)), theirs)


@devices
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
def test_batches_from_the_gpu_are_those_of_the_host_as_the_ring_turns_and_is_loaded(cls, device, monkeypatch):
    monkeypatch.setattr(gpu, "UPLOAD_BYTES", 10_000)
    settings = {"mirror": STACKED_MIRROR, "buffer_size": 50} | (MEMORY if cls is R2D2Agent else {})
    agent, twin, other = make(cls, STACKED, device, **settings), *(cls(STACKED, **SMALL | settings) for _ in range(2))
    for seed, plan in enumerate([PLAN[:1], PLAN[1:4], PLAN[4:], PLAN * 2, PLAN[:2]]):
        feed(agent, plan, seed)
        feed(other, plan, seed + 10)
        twin.load_state_dict(agent.state_dict())
        assert_same_batch(agent, twin)
    assert other.replay.written == agent.replay.written > 3 * 50
    agent.load_state_dict(other.state_dict())
    assert_same_batch(agent, other)


@devices
def test_frames_that_do_not_fit_on_the_gpu_stay_on_the_host(device, monkeypatch):
    agent, twin = make(DQNAgent, STACKED, device), DQNAgent(STACKED, **SMALL)
    agent.replay._fits = None
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (agent.replay.nbytes, 2**34))
    feed(agent, PLAN)
    twin.load_state_dict(agent.state_dict())
    assert_same_batch(agent, twin, on_gpu=False)


@devices
@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when")],
)
def test_every_replay_gives_way_to_an_update_that_runs_out_of_memory(error, device, caplog):
    class Hungry(DQNAgent):
        captures, refusals = False, 0

        def loss(self, *arguments):
            if self.refusals:
                self.refusals -= 1
                raise error
            return super().loss(*arguments)

    agent, other, twin = make(Hungry, STACKED, device), make(DQNAgent, STACKED, device), DQNAgent(STACKED, **SMALL)
    for each in (other, agent):
        feed(each, PLAN)
        each.learn_from_replay()
        assert each.replay._copies
    agent.refusals = 1
    agent.learn_from_replay()
    assert agent.num_updates == 2 and not (agent.replay._copies or other.replay._copies)
    assert caplog.text.count("memory is low") == 1
    twin.load_state_dict(agent.state_dict())
    assert_same_batch(agent, twin, on_gpu=False)
    agent.refusals = 2
    with pytest.raises(UserError, match=r"out of memory.*batch_size.*--device cpu"):
        agent.learn_from_replay()
    agent.refusals, error = 1, RuntimeError("The shapes do not match")
    with pytest.raises(RuntimeError, match="shapes"):
        agent.learn_from_replay()


@pytest.fixture
def leave_room():
    """Lets this process take only so many more bytes of the GPU."""

    def limit(nbytes):
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + nbytes) / total)

    total = torch.cuda.mem_get_info()[1]
    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


@needs_gpu
def test_graphs_and_frames_leave_their_memory_to_work_that_needs_it(leave_room, caplog):
    agent, x = make(DQNAgent, STACKED, "cuda", buffer_size=2**19), np.ones(1, np.float32)  # 400 MiB of images
    feed(agent, PLAN)
    agent.learn_from_replay()
    small, large, huge = (compile(lambda x, n=n: x.repeat(n * 2**18).max(), CUDA) for n in (400, 700, 2000))  # MiB
    assert small(x) == [1] and small.recordings
    leave_room(2**25)
    assert large(x) == [1] and "memory is low" in caplog.text
    with pytest.raises(UserError, match="out of memory"):
        huge(x)
    before = plain(agent.get_weights())
    assert np.isfinite([agent.learn_from_replay().total for _ in range(20)]).all()
    assert plain(agent.get_weights()) != before and agent.learner.optimizers[0].adam._count.item() == 21


@devices
@pytest.mark.parametrize(
    ("cls", "spec", "mirror"),
    [
        (DQNAgent, RICH, RICH_MIRROR),
        (DQNAgent, STACKED, STACKED_MIRROR),
        (DQNAgent, MIXED, None),
        (DQNAgent, BOARD, None),
        (R2D2Agent, RICH, RICH_MIRROR),
        (R2D2Agent, STACKED, None),
        (SACAgent, RICH, RICH_MIRROR),
        (SACAgent, MIXED, None),
        (QRDQNAgent, PLAIN, None),
    ],
)
def test_recorded_updates_are_those_of_plain_torch_on_the_cpu(cls, spec, mirror, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # Half of these gradients are clipped, and with a large epsilon Adam does not undo that.
    settings = {"mirror": mirror, "max_grad_norm": 1.0, "adam_epsilon": 0.1, "learning_rate": 0.03, "normalize": True}
    agent = make(cls, spec, device, **settings)
    twin = type("Plain", (cls,), {"captures": False})(spec, settings=agent.settings, device="cpu")
    feed(agent, PLAN)
    twin.load_state_dict(agent.state_dict())
    first = agent.get_weights()
    for _ in range(20):
        _, weights, views = agent.buffer.sampler.sample(8)
        for view in views:
            twin.buffer.sampler.rng.bit_generator.state = agent.buffer.sampler.rng.bit_generator.state  # SAC's noise
            ours, theirs = agent.learn(view, weights), twin.learn(map_leaves(on_host, view), weights)
            assert ours.errors == pytest.approx(theirs.errors, abs=1e-3)
    for name, weights in agent.get_weights().items():
        assert weights == pytest.approx(twin.get_weights()[name], abs=2e-4)
    assert max(np.abs(weights - first[name]).max() for name, weights in agent.get_weights().items()) > 0.01
    assert sum(tape.plays for tape, _, _ in agent.learner.optimizers[0].compiled.recordings.values()) >= 20
    assert agent.learner.optimizers[0].adam._recording and agent.policy.compiled.recordings


@devices
@pytest.mark.parametrize("reward", [np.nan, np.inf], ids=["no gradient", "a gradient, but no loss"])
def test_a_queued_step_is_skipped_if_its_loss_is_not_finite(reward, device):
    agent = make(DQNAgent, PLAIN, device)
    feed(agent, PLAN)
    _, weights, batch = sample(agent, 8)
    for bad in (True, False, True, True, False):
        before = plain(
            [agent.learner.optimizers[0].weights.values.tolist(), agent.learner.optimizers[0].adam.state_dict()]
        )
        agent.learn(batch._replace(r_t=batch.r_t + np.float32(reward if bad else 0)), weights)
        assert (
            plain([agent.learner.optimizers[0].weights.values.tolist(), agent.learner.optimizers[0].adam.state_dict()])
            == before
        ) == bad
    assert agent.num_updates == agent.learner.optimizers[0].adam._count.item() == 2


@devices
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
def test_a_batch_gets_its_own_priorities_though_the_next_is_drawn_meanwhile(cls, device):
    agent = make(cls, PLAIN, device, priority_exponent=1.0)
    feed(agent, PLAN)
    agent.buffer._together = 1
    for _ in range(5):
        errors = agent.learn_from_replay().errors
        assert len(agent.buffer._drawn) == 1
        assert agent.replay._tree.weights[agent.buffer._items] == pytest.approx(errors, abs=1e-4)


@devices
def test_ape_x_hands_its_caller_arrays(device):
    agent = make(ApexAgent, STACKED, device, store_last_q_table=True)
    feed(agent, PLAN)
    batch = agent.sample()
    assert np.isfinite([agent.update(batch)[0], agent.update()[0]]).all()
    for states in (batch["states"], batch["next_states"], agent.last_q_table["states"]):
        assert [type(each) for each in states.sensors] == [np.ndarray] * 2


@devices
def test_ape_x_draws_no_batch_ahead_for_its_caller(device):
    agent = make(ApexAgent, PLAIN, device, rnd={})
    feed(agent, PLAN)
    agent.learn_from_replay()
    for batch in (agent.sample(), None):
        agent.update(batch)
        assert not agent.buffer._drawn


@devices
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
def test_a_teams_step_that_is_dropped_while_its_batch_waits_gets_no_priority(cls, device):
    game, settings = Crowd(0), {"buffer_size": 400, "buffer_init_steps": 20, "batch_size": 16, "steps_per_update": 12}
    agent = make(cls, game.specs["Crowd"], device, team_credit=True, **settings)
    teams = agent.buffer.sampler.replay

    def check():
        assert not teams._tree.weights[: teams.capacity][~teams._is_item].any()

    play(agent, [game], 300, check)
    assert agent.replay.written > 2 * 400 and agent.num_updates > 50


@devices
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_a_teams_loss_and_gradient_are_those_of_the_cpu(cls, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    game = Crowd(0)
    agent = make(cls, game.specs["Crowd"], device, team_credit=True, buffer_init_steps=20, steps_per_update=12)
    twin = type("Plain", (cls,), {"captures": False})(agent.spec, settings=agent.settings, device="cpu")
    play(agent, [game], 100)
    twin.load_state_dict(agent.state_dict())
    for _ in range(5):
        _, weights, batch = sample(agent, 8)
        if cls is SACAgent:
            batch = batch._replace(noise=np.zeros((len(batch.a_tm1), len(agent.spec.actions.ranges)), np.float32))
        ours, theirs = measure(agent, batch, weights), measure(twin, map_leaves(on_host, batch), weights)
        assert ours.losses == pytest.approx(theirs.losses, rel=1e-3) and ours.total > 0
        gradient, expected = (on_host(each.learner.optimizers[0].weights.gradient) for each in (agent, twin))
        assert np.linalg.norm(gradient - expected) < 1e-3 * np.linalg.norm(expected)


@needs_gpu
def test_a_function_that_keeps_a_gradient_or_fills_the_gpu_runs_eagerly_and_says_so(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    weight, kept, x = torch.ones(3, device=CUDA, requires_grad=True), [], np.float32([1, 2, 3])

    def slope(x, keep=lambda _: None):
        keep(y := (x * weight).square())
        return torch.autograd.grad(y.sum(), weight)

    def is_recorded(function):
        graphed = compile(function, CUDA)
        assert [graphed(x)[0].tolist() for _ in range(3)] == [[2, 8, 18]] * 3
        kept.clear()
        return bool(graphed.recordings)

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**32))
    assert not is_recorded(lambda x: slope(x, kept.append))
    assert not is_recorded(lambda x: slope(x + x.new_zeros(2**28)[0]))
    assert is_recorded(slope)
    assert [line.partition("slower, as ")[2][:10] for line in caplog.messages] == ["it keeps a", "a CUDA gra"]


@needs_gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_graph_repeats_values_and_gradients(name, monkeypatch):
    weight, rng = torch.zeros(5, 5, device=CUDA, requires_grad=True), np.random.default_rng(0)
    monkeypatch.setattr("tests.agents.test_compile.WEIGHT", weight)

    def function(x):
        with CUDA:
            y = FUNCTIONS[name](x.requires_grad_())
        return y, *torch.autograd.grad((y * y).mean(), [x, weight], materialize_grads=True)

    graphed, direct = compile(function, CUDA), compile(function, CUDA, trace=False)
    for rows in (4, 4, 2, 4, 4, 2):
        x = rng.normal(size=(rows, 5)).astype(np.float32)
        weight.detach().copy_(torch.tensor(rng.normal(size=(5, 5))))
        for ours, theirs in zip(graphed(x), direct(x), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert sum(graph.plays for graph, _, _ in graphed.recordings.values()) >= 6


@needs_gpu
def test_what_a_graph_cannot_repeat_runs_eagerly_and_spoils_nothing():
    share = torch.ones(())
    for function in (
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0],
        lambda x: x.new_tensor(np.sin(x.cpu().numpy())),
        lambda x: x.diag().inverse(),
        lambda x: x * share,
        lambda x: x * share.item(),
    ):
        graphed = compile(function, CUDA)
        for x in np.float32([[1, 2], [1, 2], [-1, -3], [4, -1], [-5, 1]]):
            share.fill_(float(x[0]))
            np.testing.assert_array_equal(graphed(x)[0], function(torch.tensor(x, device=CUDA)).cpu())
    noisy = compile(lambda x: x + torch.rand(1, device=CUDA), CUDA)
    assert len({noisy(np.zeros(1, np.float32))[0].item() for _ in range(4)}) == 4
    assert gc.isenabled() and not torch.cuda.get_sync_debug_mode()


@needs_gpu
def test_a_graph_outlives_those_that_were_recorded_before_it():
    wide, rng = torch.rand(2**16, 64, device=CUDA), np.random.default_rng(0)  # cuBLAS splits this in its workspace
    graphed = [compile(lambda x: x @ wide, CUDA) for _ in range(3)]
    while graphed:
        x = rng.random((64, 2**16), np.float32)
        for each in graphed:
            np.testing.assert_allclose(each(x)[0], x @ wide.cpu().numpy(), rtol=1e-3)
        del graphed[0], each
        gc.collect()
        torch.cuda.empty_cache()


@needs_gpu
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_an_update_never_empties_the_gpus_queue(cls):
    agent = make(cls, STACKED, "cuda", mirror=STACKED_MIRROR)
    feed(agent, [(0, 300, True)])
    for _ in range(35):
        agent.learn_from_replay()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(5):
            agent.learn_from_replay()
        with pytest.raises(RuntimeError, match="synchronizing"):
            agent.get_weights()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
def test_a_copy_learns_on_its_own_and_an_actor_plays_alike_on_the_cpu(cls):
    agent = make(cls, replace(STACKED, name="Copied"), "cuda", rnd={}, buffer_init_steps=4)
    feed(agent, PLAN, learn=True)
    before, twin = plain(agent.get_weights()), copy.deepcopy(agent)
    feed(twin, PLAN, learn=True)
    assert plain(agent.get_weights()) == before != plain(twin.get_weights())
    state = random_states(agent.spec, np.random.default_rng(0), range(100), [0] * 100)
    policy = agent.make_actor(0).acting_policy()
    assert policy.device.type == "cpu"
    assert (policy.act(state).value == agent.policy.act(state).value).mean() > 0.97


class Reader(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.gru = torch.nn.GRU(1, 4, batch_first=True)

    def forward(self, values):
        self.gru.flatten_parameters()  # as torch's own warning advises
        return self.gru(values[..., None])[0][:, -1]


@devices
def test_an_encoder_that_flattens_its_recurrent_weights_still_learns(device):
    agent = make(DQNAgent, PLAIN, device, encoder=Reader, buffer_init_steps=4, tau=0.5)
    networks = agent.network, agent.learner.target.network, agent.learner.average.network
    before = [each.encoder.parts[0][0].gru.weight_hh_l0.tolist() for each in networks]
    feed(agent, PLAN, learn=True)
    for network, weights in zip(networks, before, strict=True):
        assert network.encoder.parts[0][0].gru.weight_hh_l0.tolist() != weights
