"""Weights follow a change of sensors or actions, checked against the old brain's outputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agents.compile import eager_mode
from agents.inheritance import Inheritance, Mismatch, skip_the_random_start
from agents.networks.axes import Reads
from agents.networks.q import QNetwork
from agents.registry import AGENTS
from brains import ActionSpec, BrainSpec, Sensor, States
from brains.changes import SpecChange
from tests.support.feeding import feed, random_states

LEARNERS = [name for name, cls in AGENTS.items() if cls.Settings]
STEER = (-1.0, 1.0)


@pytest.fixture(autouse=True)
def untraced():
    with eager_mode():
        yield


def vector(size, stacks=1, goal=False):
    name = f"VectorSensor_size{size}" + "_GoalSignal" * goal
    return stacked(Sensor(name, (size,), goal=goal), stacks)


def stacked(sensor, stacks):
    if stacks == 1:
        return sensor
    shape = stacks * sensor.shape[0], *sensor.shape[1:]
    return replace(sensor, name=f"StackingSensor_size{stacks}_{sensor.name}", shape=shape)


def game(*sensors, branches=(3,), continuous=0):
    actions = ActionSpec(tuple(branches), (STEER,) * continuous)
    return BrainSpec("Kart", tuple(sorted(sensors, key=lambda each: each.name)), actions, ml_agents="3.0.0")


def make(kind, spec, **more):
    memory = {"memory_size": 8, "sequence_length": 4} if kind in ("r2d2", "recurrent_sac") else {}
    return AGENTS[kind](spec, **{"hidden_units": 12, "buffer_size": 200, "batch_size": 4, "seed": 0} | memory | more)


def trained(kind, spec, **more):
    """No weight or statistic is at its first value, as a copy that missed one would else go unnoticed."""
    agent, rng = make(kind, spec, **more), np.random.default_rng(1)
    agent.observe([tuple(each * 2 + 1 for each in random_states(spec, rng, range(9), [0] * 9).sensors)])
    weights = agent.get_weights()
    for name, parameter in agent.network.named_parameters():
        weights[name] += rng.normal(0, 0.1, parameter.shape).astype(np.float32)
    agent.set_weights(weights)
    return agent


@st.composite
def additions(draw):
    """Two games, and a slow twin of the matching: by sensor, its name in both and how to cut the old from the new."""
    old, new, cuts = [], [], []
    for kind in draw(st.sets(st.sampled_from(["vector", "goal", "rays", "camera", "grid", "buffer"]), min_size=1)):
        width, stacks = draw(st.integers(1, 3)), draw(st.integers(1, 2))
        wider = width + draw(st.integers(0, 2)) * (kind not in ("rays", "camera"))
        deeper = stacks + draw(st.integers(0, 2))

        def sensor(width, stacks, kind=kind):
            return {
                "vector": vector(width, stacks),
                "goal": vector(width, stacks, goal=True),
                "rays": stacked(Sensor("RayPerceptionSensor", (3 * width,)), stacks),
                "camera": stacked(Sensor("CameraSensor", (width, 5, 6), "camera"), stacks),
                "grid": stacked(Sensor("GridSensor-OneHot", (width, 4, 4), "camera"), stacks),
                "buffer": Sensor("BufferSensor", (stacks + 1, width), "buffer"),
            }[kind]

        def cut(values, kind=kind, width=width * (3 if kind == "rays" else 1), stacks=stacks, deeper=deeper):
            if kind == "buffer":
                values[:, stacks + 1 :] = 0  # no more entities have come yet
                return values[:, : stacks + 1, :width]
            frames = values.reshape(len(values), deeper, -1, *values.shape[2:])[:, -stacks:, :width]
            return frames.reshape(len(values), -1, *values.shape[2:])

        new.append(sensor(wider, deeper))
        if not old or draw(st.booleans()):
            old.append(sensor(width, stacks))
            cuts.append((old[-1].name, new[-1].name, cut))
    branches = draw(st.lists(st.integers(1, 3), max_size=2))
    continuous = draw(st.integers(0 if branches else 1, 2))
    more = [size + draw(st.integers(0, 2)) for size in branches] + draw(st.lists(st.integers(2, 3), max_size=1))
    before = game(*old, branches=branches, continuous=continuous)
    return before, game(*new, branches=more, continuous=continuous + draw(st.integers(0, 1))), cuts


@pytest.mark.parametrize("kind", LEARNERS)
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(additions(), st.booleans())
def test_after_an_addition_it_plays_as_before(kind, games, layer_norm):
    before, after, cuts = games
    old, new = trained(kind, before, layer_norm=layer_norm), make(kind, after, seed=5)
    (heir := Inheritance(old, new)).start()
    rng, branches = np.random.default_rng(0), len(before.actions.branches)
    for age in range(3):  # so that a memory and a previous action count
        states = random_states(after, rng, range(6), [age] * 6)
        seen = States.of(before, {name: cut(states[now]) for name, now, cut in cuts}, age=age)
        for ours, twins in zip(heir.change.old_sensors(states.sensors), seen.sensors, strict=True):
            assert np.array_equal(ours, twins)
        was, now = old.policy.act(seen), new.policy.act(states)
        expected = np.zeros((6, after.actions.width))  # choice 0 and the middle are neutral
        expected[:, :branches] = was.value[:, :branches]
        expected[:, len(after.actions.branches) :][:, : len(before.actions.ranges)] = was.value[:, branches:]
        assert now.value == pytest.approx(expected, abs=1e-4)
        assert heir.change.new_actions(was.value) == pytest.approx(expected, abs=1e-6)
        if "memory" in was.extras:
            assert now.extras["memory"] == pytest.approx(was.extras["memory"], abs=1e-4)


@pytest.mark.parametrize("choices", [5, 2])
@pytest.mark.parametrize("dueling", [True, False])
def test_the_values_of_kept_choices_stay(dueling, choices):
    old, new = (make("dqn", game(vector(2), branches=[size]), dueling=dueling, seed=size) for size in (3, choices))
    Inheritance(old, new).start()
    x = np.random.default_rng(0).normal(size=(200, 2))
    was, now = old.q_values(x), new.q_values(x)
    assert now[:, :3] == pytest.approx(was[:, :choices], abs=1e-5)
    assert (now[:, 3:] < was.min(axis=1, keepdims=True)).all()  # so that it is not played where the best is masked


def test_the_critics_value_the_old_actions_as_before():
    old = trained("sac", game(vector(2), branches=(), continuous=1))
    new = make("sac", game(vector(2), branches=[2], continuous=2), seed=5)
    Inheritance(old, new).start()
    features, actions = torch.randn(5, 2), torch.rand(5, 2)
    for was, now in zip(old.network.q(features, actions[:, :1]), new.network.q(features, actions), strict=True):
        assert torch.allclose(now[:, :1], was, atol=1e-6) and (now[:, 1] < now[:, 0]).all()


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_axis_that_follows_the_game_is_declared(kind):
    """A new layer fails here until it is among its network's `axes`."""
    specs = [
        game(
            vector(size),
            vector(size, goal=True),
            Sensor("BufferSensor", (size, size), "buffer"),
            Sensor("GridSensor", (size, 40, 40), "camera"),
            branches=[size] * size,
            continuous=size,
        )
        for size in (2, 3)
    ]
    small, large = (make(kind, spec).network for spec in specs)
    declared = set()
    for axis in large.axes():
        for tensor, index in [axis[:2]] if isinstance(axis, Reads) else [(axis.tensor, 1), (axis.bias, 0)]:
            assert tensor.shape[index] == len(axis.entries)
            declared.add((id(tensor), index))
    for (name, parameter), other in zip(large.named_parameters(), small.parameters(), strict=True):
        for index in np.flatnonzero(np.not_equal(parameter.shape, other.shape)):
            assert (id(parameter), index) in declared, f"axis {index} of {name} is not declared"


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_run_that_carries_on_keeps_its_counts_and_learns_the_new_inputs(kind):
    quick = {"buffer_init_steps": 8, "steps_per_update": 4}
    old, new = make(kind, game(vector(2)), **quick), make(kind, game(vector(3), branches=[4], continuous=1), **quick)
    feed(old, [(0, 12, True)] * 2, learn=True)
    Inheritance(old, new).carry_on()
    assert (new.num_updates, new.limiter.steps, new.unit, len(new.replay)) == (old.num_updates, 24, old.unit, 0)
    was, now = (each.learner.optimizers[0].adam.state_dict()["moments"] for each in (old, new))
    assert old.num_updates and np.isin(was, now).all()

    def effect():
        with torch.no_grad():
            reads = next(axis for axis in new.network.axes() if axis.entries[:3] == new.network.encoder.entries())
            return reads.tensor.select(reads.axis, 2).abs().max()

    assert effect() == 0
    feed(new, [(0, 12, True)] * 2, learn=True)
    assert 0 < effect() < 0.1


def test_a_new_entry_has_statistics_of_its_own_at_once():
    old, new = make("dqn", game(vector(1))), make("dqn", game(vector(2)))
    old.observe([(np.full((10_000, 1), 7.0),)])
    Inheritance(old, new).start()
    new.observe([(np.array([[7.0, 100.0], [7.0, 104.0]]),)])
    weights = new.get_weights()
    assert weights["normalizers.0.mean"].tolist() == [7, 102] and weights["normalizers.0.variance"].tolist() == [0, 4]


def test_exploration_goes_on_from_the_source_and_rises_for_what_is_new():
    rays = [Sensor("RayPerceptionSensor", (size,)) for size in (9, 15)]
    old = make("dqn", game(vector(2), rays[0]), exploration_final_eps=0.0)
    old.limiter.count(10**7, 0, False)
    epsilons = []
    for spec in game(vector(3), rays[0]), game(vector(2), rays[0], branches=[4]), game(vector(2), rays[1]):
        Inheritance(old, new := make("dqn", spec, exploration_final_eps=0.0)).start()
        epsilons.append(new.limiter.epsilon([0]))
    assert epsilons == pytest.approx([0, 0.1, 1], abs=1e-4)


def test_a_removed_sensor_counts_as_its_mean_and_the_others_keep_their_meaning():
    rays = Sensor("RayPerceptionSensor", (3,))
    old, new = trained("dqn", game(rays, vector(3))), make("dqn", game(vector(3), Sensor("Zone", (2,))))
    Inheritance(old, new).start()
    x, mean = np.random.default_rng(0).normal(size=(1, 3)), old.get_weights()["normalizers.0.mean"]
    assert new.q_values((x, x[:, :2])) == pytest.approx(old.q_values((mean, x)), abs=1e-5)


@pytest.mark.parametrize(
    "other", [{"hidden_units": 13}, {"num_layers": 3}, {"action_bins": 5}, {"dueling": False}, {"normalize": False}]
)
def test_another_network_is_a_mismatch(other):
    with pytest.raises(Mismatch):
        Inheritance(make("dqn", game(vector(2), continuous=1)), make("dqn", game(vector(3), continuous=1), **other))


def test_a_network_that_declares_nothing_is_a_mismatch(monkeypatch):
    monkeypatch.delattr(QNetwork, "axes")
    with pytest.raises(Mismatch):
        Inheritance(*(make("dqn", game(Sensor(first, (2,)), vector(2))) for first in ("A", "Z")))


def test_the_list_names_each_sensor_and_action():
    old = game(vector(8), Sensor("Eyes", (35,)), Sensor("Fuel", (2,)), Sensor("Map", (5,)), branches=(3, 2))
    new = game(
        vector(9, 3), Sensor("Eyes", (45,)), Sensor("Fuel", (3,)), Sensor("Wind", (1,)), branches=[4], continuous=1
    )
    assert SpecChange(old, new).describe() == [
        "sensor 'Eyes': starts afresh, as it had 35 entries and has 45 entries, which cannot be matched",
        "sensor 'Fuel': had 2 entries and has 3; 2 kept, the last is new",
        "sensor 'StackingSensor_size3_VectorSensor_size9' (was 'VectorSensor_size8'): had 8 entries and has 9; "
        "8 kept, the last is new, and it stacked 1 and stacks 3, so the older frames are new",
        "sensor 'Wind': new, with 1 entry",
        "sensor 'Map': removed",
        "discrete branch 0: had 3 choices and has 4; 3 kept, the last is new",
        "discrete branch 1: removed",
        "continuous action 0: new, and starts at 0",
    ]


def test_a_stack_that_was_not_stored_is_no_change_and_an_empty_sensor_is_none():
    grid = Sensor("board", (4, 3, 3), "camera", white=1.0)
    assert SpecChange(game(grid), game(replace(grid, stack=2))).is_none
    old, new = (make("dqn", game(Sensor("Fuel", (size,)), vector(2))) for size in (0, 3))
    assert str(Inheritance(old, new).change) == "sensor 'Fuel': new, with 3 entries"


def test_a_clone_does_not_begin_with_random_play():
    agent = make("dqn", game(vector(2)), exploration_final_eps=0.0)
    skip_the_random_start(agent, agent.state_dict())
    assert agent.limiter.epsilon([0]) == 1
    skip_the_random_start(agent, agent.state_dict() | {"samples": 64})
    assert agent.limiter.epsilon([0]) == pytest.approx(0.1)


def test_an_old_policy_obeys_the_masks_of_the_new_game():
    change = SpecChange(game(vector(1), branches=(2, 3)), game(vector(1), branches=(3, 2, 2)))
    masks = np.array([[0, 0, 1, 1, 1, 0, 1], [0, 1, 1, 1, 0, 1, 1]], bool)
    assert change.old_masks(masks).astype(int).tolist() == [[1, 1, 1, 1, 0], [0, 1, 1, 0, 0]]
    assert change.new_actions(np.array([[0, 1], [1, 0]]), masks).tolist() == [[2, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize("kind", ["dqn", "recurrent_sac"])
@pytest.mark.parametrize("had_attention", [False, True])
@pytest.mark.parametrize(
    "added", [vector(2), Sensor("Above", (1, 36, 36), "camera"), Sensor("Rear", (1, 36, 36), "camera")]
)
def test_a_kept_camera_keeps_its_kind_of_encoder(kind, had_attention, added):
    before = game(front := Sensor("Front", (1, 36, 40), "camera"))
    after = game(front, added)
    old, new = (
        trained(kind, before, camera_attention=had_attention),
        make(kind, after, camera_attention=not had_attention),
    )
    Inheritance(old, new).start()
    states = random_states(after, np.random.default_rng(0), range(6), [0] * 6)
    was, now = old.policy.act(States.of(before, {"Front": states["Front"]})), new.policy.act(states)
    scores = "values" if kind == "dqn" else "logits"
    assert now.extras[scores] == pytest.approx(was.extras[scores], abs=1e-4)
    assert new.settings.network_settings.camera_attention == had_attention
