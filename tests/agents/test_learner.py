import copy
import pickle
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import ApexAgent, DQNAgent, R2D2Agent
from agents.compile import compiled
from agents.compile.nests import leaves
from agents.dqn import DQNHyperparameters
from agents.learning.limiter import Limiter
from agents.learning.schedules import importance_exponent
from agents.losses import n_step, rescale, towards_best, unscale
from agents.networks.normalizer import Normalizer
from brains import ActionSpec, BrainSpec, Experience, Sensor, States, UserError
from tests.support.feeding import (
    PLAIN,
    RICH,
    SMALL,
    feed,
    find,
    measure,
    random_states,
    sample,
    unsettle,
    values_of,
)

PLAN = [(0, 9, True), (1, 4, False), (0, 1, True), (1, 12, False)]
PLAIN_Q = SMALL | {"averaged_updates": 1, "layer_norm": False}  # it plays the online network, to the last digit
MIXED = BrainSpec(
    "Mixed",
    (Sensor("x", (3,)), Sensor("none", (0,)), Sensor("camera", (1, 6, 6), "camera"), Sensor("near", (3, 2), "buffer")),
    ActionSpec((3,), masked=True),
)


def slow_activation(agent, x):
    if agent.settings.network_settings.layer_norm:
        x = (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()
    return x.relu()


def slow_clip(agent, episodes, value):
    """The value within what the rewards of these episodes allow, at gamma 0.9."""
    if not agent.hyperparameters.clip_targets:
        return value
    ending = [0, *(episode.rewards[-1] for episode in episodes if episode.terminal)]
    going = [
        0,
        *(reward for episode in episodes for reward in episode.rewards[: len(episode.rewards) - episode.terminal]),
    ]
    low, high = (
        10 * pick(agent.windows.rewards(np.array(going))) + pick(agent.windows.rewards(np.array(ending)))
        for pick in (min, max)
    )
    return min(max(value, low), high)


def slow_q(agent, network, features):
    """Each branch's values by autograd and the dueling formula, from the layers' weights alone."""
    x = features
    for number, (weight, bias) in enumerate(zip(network.head.weights, network.head.biases, strict=True)):
        x = slow_activation(agent, x) if number else x
        x = x @ weight + bias
    if agent.settings.network_settings.layer_norm:
        x = x * network.head.gain["logarithm"].exp() ** 3
    if not agent.hyperparameters.dueling:
        return [x[span] for span in agent.grid.spans]
    gain = 3 if agent.settings.network_settings.layer_norm else 1
    return [x[0] + gain * (x[1:][span] - x[1:][span].mean()) for span in agent.grid.spans]


def slow_features(network, state):
    tensors = [torch.tensor(array) / 255 if array.dtype == np.uint8 else torch.tensor(array) for array in state.sensors]
    for index, mean_image in network.normalizers.items():  # these agents have no other normaliser
        tensors[int(index)] = tensors[int(index)] - mean_image.mean
    return network.encoder(tensors)[0]


def slow_value(agent, choosing, valuing, state):
    """The mean over branches of the value of the best allowed choice."""
    values = []
    for branch, (chooser, valuer) in enumerate(zip(choosing, valuing, strict=True)):
        spans = agent.spec.actions.spans
        masked = state.masks is not None and branch < len(spans)
        allowed = [choice for choice in range(len(chooser)) if not masked or state.masks[0, spans[branch]][choice]]
        values.append(valuer[max(allowed, key=lambda choice: chooser[choice].item())].item())
    return sum(values) / len(values)


def slow_errors(agent, q, action, target):
    choices = [list(agent.grid.values[span]).index(value) for span, value in zip(agent.grid.spans, action, strict=True)]
    return torch.stack([branch[choice] - target for branch, choice in zip(q, choices, strict=True)])


def slow_widening(agent, q, state, action):
    """What advantage learning takes off each branch's target."""
    spans, gaps = agent.spec.actions.spans, []
    for branch, taken in enumerate(slow_errors(agent, q, action, 0).tolist()):
        masked = state.masks is not None and branch < len(spans)
        allowed = q[branch][state.masks[0, spans[branch]]] if masked else q[branch]
        gaps.append(allowed.max().item() - taken)
    limit = agent.hyperparameters.advantage_limit * agent.unit
    return (0.8 * torch.tensor(gaps)).clamp(-limit, limit)


def huber(errors, threshold=1.0):
    return torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), delta=threshold)


def gradient_of(agent, loss):
    agent.learner.optimizers[0].weights.differentiate(loss / agent.unit**2)
    return agent.learner.optimizers[0].weights.gradient.numpy().copy()


@settings(max_examples=25)
@given(
    spec=st.sampled_from([PLAIN, RICH, MIXED]),
    switches=st.tuples(*[st.booleans()] * 6),
    n=st.integers(1, 4),
    threshold=st.sampled_from([0.2, 1.0, 10.0]),
)
def test_loss_priorities_and_gradient_match_a_slow_version(spec, switches, n, threshold):
    switches = dict(
        zip(("double", "dueling", "huber", "prioritized", "layer_norm", "clip_targets"), switches, strict=True),
        huber_threshold=threshold,
    )
    agent = DQNAgent(spec, **SMALL, **switches, n_step=n, gamma=0.9, max_grad_norm=1e9, cut_at_exploration=False)
    episodes = feed(agent, PLAN)
    unsettle(agent)
    _, weights, batch = sample(agent, 8)
    if switches["prioritized"]:
        weights = np.linspace(0.1, 1, 8, dtype=np.float32)

    losses, priorities = [], []
    for b in range(8):
        episode, age = find(episodes, batch.s_tm1[0][b])
        rewards = episode.rewards[age : age + n]
        after = episode.states[age + len(rewards)]
        online, target = (
            slow_q(agent, net, slow_features(net, after)) for net in (agent.network, agent.learner.target.network)
        )
        y = sum(0.9**k * reward for k, reward in enumerate(rewards))
        if not (episode.terminal and after is episode.states[-1]):
            y += 0.9 ** len(rewards) * slow_clip(
                agent, episodes, slow_value(agent, online if switches["double"] else target, target, after)
            )
        q = slow_q(agent, agent.network, slow_features(agent.network, episode.states[age]))
        errors = slow_errors(agent, q, episode.actions[age], y)
        errors = errors + slow_widening(agent, q, episode.states[age], episode.actions[age])
        loss = huber(errors, threshold * agent.unit) if switches["huber"] else errors.square().mean() / 2
        losses.append(loss * (weights[b] if switches["prioritized"] else 1))
        priorities.append(errors.abs().mean().item())
    total = sum(losses) / 8
    gradient = gradient_of(agent, total)

    for _ in range(2):  # so that it is a tape of other data that runs
        measure(agent, *sample(agent, 8)[:0:-1])
    result = measure(agent, batch, weights)
    assert result.total == pytest.approx(total.item(), rel=1e-4)
    assert result.errors == pytest.approx(priorities, abs=1e-4)
    assert agent.learner.optimizers[0].weights.gradient.numpy() == pytest.approx(gradient, abs=1e-4)


@pytest.mark.parametrize(
    ("cls", "keywords", "losses"),
    [
        (DQNAgent, {}, [8, 950]),  # 10 x (100 - 10 / 2)
        (DQNAgent, {"huber": False}, [8, 5000]),
        (DQNAgent, {"huber_threshold": 1}, [3.5, 99.5]),
        (ApexAgent, {}, [3.5, 99.5]),
    ],
)
def test_the_worked_losses_of_errors_4_and_100(cls, keywords, losses):
    agent = cls(PLAIN, **SMALL, **keywords, scale_rewards=False)
    feed(agent, PLAN)
    agent.learner.optimizers[0].weights.values.zero_()
    _, weights, batch = sample(agent, 2)
    batch.r_t[:], batch.discount_t[:] = [4, -100], 0
    assert measure(agent, batch, weights).losses.tolist() == losses


@pytest.mark.parametrize(("cls", "spec"), [(DQNAgent, PLAIN), (DQNAgent, RICH), (DQNAgent, MIXED), (R2D2Agent, MIXED)])
def test_tapes_give_the_same_updates_as_plain_torch_which_other_devices_run(cls, spec, monkeypatch):
    weights = []
    for tapes in (64, 0):
        monkeypatch.setattr(compiled, "MAX_TRACES", tapes)
        agent = cls(spec, **SMALL, buffer_init_steps=4, rnd={})
        feed(agent, PLAN * 2, learn=True)
        agent.learn_from_replay()  # a new unit may just have dropped the traces
        assert agent.num_updates > 1
        assert bool(agent.policy.compiled.recordings) == bool(tapes)
        assert bool(agent.learner.optimizers[0].compiled.recordings) == bool(tapes)
        weights.append(agent.learner.optimizers[0].weights.values)
    assert torch.allclose(*weights, atol=1e-4)


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
def test_an_update_hands_torch_each_image_once_and_as_bytes(cls):
    agent = cls(MIXED, **SMALL)
    feed(agent, PLAN)
    batch = sample(agent, 8)[2]
    frames = 2 * 8 if cls is DQNAgent else batch.previous_rewards.size + 8  # one leftover step for each
    assert sum(array.size for array in leaves(batch) if array.shape[-2:] == (6, 6)) == 6 * 6 * frames
    assert {array.dtype for array in leaves(batch) if array.shape[-2:] == (6, 6)} == {np.dtype(np.uint8)}


def test_an_encoder_that_works_in_place_does_not_change_what_the_target_network_sees():
    class Shift(torch.nn.Module):
        def __init__(self, in_place):
            super().__init__()
            self.in_place = in_place

        def forward(self, values):
            return values.add_(1) if self.in_place else values + 1

    errors = []
    for in_place in (False, True):
        agent = DQNAgent(PLAIN, **SMALL, encoder=Shift(in_place))
        feed(agent, PLAN)
        errors.append(measure(agent, sample(agent, 8)[2]).errors)
    assert np.array_equal(*errors)


def test_adam_matches_torchs_with_clipping():
    agent, rng = DQNAgent(PLAIN, **SMALL, max_grad_norm=2.0, adam_epsilon=1e-3), np.random.default_rng(0)
    twin = agent.learner.optimizers[0].weights.values.clone().requires_grad_()
    optimizer = torch.optim.Adam([twin], lr=0.01, eps=1e-3)
    for scale in (0.01, 1.0, 0.05, 3.0):
        twin.grad = torch.tensor(rng.normal(0, scale, len(twin)), dtype=torch.float32)
        agent.learner.optimizers[0].weights.gradient.copy_(twin.grad)
        norm = torch.nn.utils.clip_grad_norm_([twin], 2.0)
        optimizer.step()
        agent.learner.optimizers[0].adam.step(0.01, norm.item())
    assert torch.allclose(agent.learner.optimizers[0].weights.values, twin, atol=1e-6)


@pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent])
@pytest.mark.parametrize(("truncated", "value"), [(True, 10.0), (False, 2.63)])
def test_a_time_limit_bootstraps_and_a_true_end_does_not(cls, truncated, value):
    """Reward 1, gamma 0.9 and five steps an episode. With true ends, Q is the mean of the five returns."""
    spec = BrainSpec("One", (Sensor("x", (1,)),), ActionSpec((1,)))
    counts = {"leftover_memory": 0} if cls is R2D2Agent else {}  # its steps exactly, as all of them look alike
    agent = cls(spec, **SMALL, **counts, gamma=0.9, n_step=5, huber=False, priority_exponent=0, learning_rate=0.02,
                steps_per_update=4, target_update_period=8, buffer_init_steps=0, max_steps=1500,
                learning_rate_schedule="linear")  # fmt: skip
    states = [random_states(spec, np.random.default_rng(0), [0], [age]) for age in range(6)]
    for _ in range(300):
        for age in range(5):
            action = agent.get_action(states[age])
            agent.step(Experience(states[age], action, 1.0, states[age + 1], age == 4, truncated and age == 4))
    values = []
    for state in states[:5]:
        agent.get_action(state)
        values.append(agent.q_values(state))
    assert np.mean(values) == pytest.approx(value, rel=0.06)


def test_a_long_episode_bootstraps_its_time_limit_from_its_whole_memory():
    """Each step pays the cue of the frame before, so the limit's value needs the last frame but one."""
    spec, rng = BrainSpec("One", (Sensor("cue", (1,)),), ActionSpec((1,))), np.random.default_rng(0)
    agent = R2D2Agent(spec, **SMALL, gamma=0.5, n_step=1, sequence_length=2, burn_in=1, memory_size=16,
                      priority_exponent=0, learning_rate=0.02, steps_per_update=3, target_update_period=8,
                      buffer_init_steps=0, max_steps=3000, learning_rate_schedule="linear")  # fmt: skip

    def episode_of(cues):
        return [States.of(spec, np.float32([cue]), age=age) for age, cue in enumerate(cues)]

    for cues in rng.choice([-1.0, 1.0], (600, 6)):
        for age, (state, after) in enumerate(pairwise(episode_of(cues))):
            paid = cues[age - 1] if age else 0.0
            agent.step(Experience(state, agent.get_action(state), paid, after, age == 4, age == 4))
    last_values = []
    for last_cue in (1, -1):
        for state in episode_of([1, -1, 1, 1, last_cue]):
            agent.get_action(state)
        last_values.append(agent.q_values(state).item())
    assert last_values == pytest.approx([1 + 0.5, 1 - 0.5], abs=0.12)


@pytest.mark.parametrize("skips", [True, False])
def test_the_frame_that_a_short_episode_skips_at_its_limit_shifts_a_value_and_no_choice(skips, monkeypatch):
    """Each step pays the cue of the frame before, and 1 more for naming it. The control keeps its whole memory."""
    spec, rng = BrainSpec("One", (Sensor("cue", (1,)),), ActionSpec((2,))), np.random.default_rng(0)
    true_leads = SMALL | {"hidden_units": 32, "advantage_learning": 0}
    agent = R2D2Agent(spec, **true_leads, gamma=0.5, n_step=1, memory_size=32, priority_exponent=0,
                      learning_rate=0.02, steps_per_update=3, target_update_period=8, buffer_init_steps=0,
                      max_steps=3200, learning_rate_schedule="linear", exploration_schedule="constant",
                      leftover_memory=0)  # fmt: skip
    if not skips:
        loss = agent.loss
        monkeypatch.setattr(agent, "loss", lambda *it: loss(*it[:2], it[2]._replace(timed_out=it[2].lengths < 0)))

    def episode_of(cues):
        return [States.of(spec, np.float32([cue]), age=age) for age, cue in enumerate(cues)]

    for cues in rng.choice([-1.0, 1.0], (800, 5)):
        for age, (state, after) in enumerate(pairwise(episode_of(cues))):
            action = agent.get_action(state)
            paid = cues[age - 1] + (action.value.item() == (cues[age - 1] > 0)) if age else 0.0
            agent.step(Experience(state, action, paid, after, age == 3, age == 3))
    agent.set_mode("eval")
    cues = np.array(list(product([-1, 1], repeat=4)))
    q = np.array(
        [[(agent.get_action(state), agent.q_values(state)[0])[1] for state in episode_of(row)] for row in cues]
    )
    leads = (q[:, 1:, 1] - q[:, 1:, 0]) * cues[:, :-1]  # [16, 3] of the right name over the wrong one
    assert leads.min() > 0.5 and leads.mean(axis=0) == pytest.approx([1, 1, 1], abs=0.15)
    # The last cue would pay after the limit. That is worth gamma, and it is all that the skip loses.
    assert (q[:, -1].mean(axis=1) * cues[:, -1]).mean() == pytest.approx(0 if skips else 0.5, abs=0.15)


def test_values_move_towards_the_best_allowed_one_of_their_branch():
    q, mask = torch.tensor([[1.0, 9, 5, -2, 2]], requires_grad=True), torch.tensor([[True, False, True, True, True]])
    moved = towards_best(q, mask, [slice(0, 3), slice(3, 5)], 0.25, 10.0)
    assert moved[mask].tolist() == [2, 5, -1, 2]
    assert towards_best(q, mask, [slice(0, 3), slice(3, 5)], 0.25, 0.5)[mask].tolist() == [1.5, 5, -1.5, 2]
    assert torch.autograd.grad(moved[0, 0], q)[0].tolist() == [[1, 0, 0, 0, 0]]


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(("alpha", "worse"), [(0, 0.5), (0.2, 1 - 0.5 / 0.8), (None, 0.5 - 0.25)])
def test_advantage_learning_keeps_the_best_value_and_widens_its_lead_within_a_bound(alpha, worse, scale):
    spec, state = BrainSpec("One", (Sensor("x", (1,)),), ActionSpec((2,))), np.ones(1, np.float32)
    agent = DQNAgent(spec, **SMALL, advantage_learning=alpha, buffer_init_steps=0, steps_per_update=1)
    for action in [1, 0] * 250:
        agent.step(Experience(state, action, scale * (0.5, 1.0)[action], state, True))
    assert agent.q_values(state)[0] / scale == pytest.approx([worse, 1], abs=0.03)


def test_n_step_by_worked_values():
    rewards = np.array([[1, 1], [2, 2], [4, 0], [8, 0]], np.float32)
    returns, discounts = n_step(rewards, np.array([[0.5, 0.5], [0.5, 0], [0.5, 1], [0.5, 1]]), 3)
    assert returns.tolist() == [[3, 2], [6, 2]]
    assert discounts.tolist() == [[0.125, 0], [0.125, 0]]


def test_rescaling_by_worked_values_and_in_float32():
    assert rescale(np.array([3.0, -8.0, 0.0])) == pytest.approx([1.003, -2.008, 0])
    x = np.concatenate([-np.logspace(-6, 6, 50), np.logspace(-6, 6, 50)]).astype(np.float32)
    for epsilon in (0.0, 1e-3, 1e-2):
        back = unscale(rescale(x, epsilon), epsilon)
        assert back.dtype == np.float32
        assert back == pytest.approx(x, rel=2e-6, abs=0)


@pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent])
def test_masks_hold_when_exploring_and_when_greedy(cls):
    agent, rng = cls(RICH, **SMALL), np.random.default_rng(0)
    state = random_states(RICH, rng, range(300), [0] * 300)
    actions = [agent.get_action(state).value, agent.get_random_action(state).value]
    agent.set_mode("eval")
    for action in [*actions, agent.get_action(state).value]:
        for branch, span in enumerate(RICH.actions.spans):
            assert state.masks[np.arange(300), span.start + action[:, branch].astype(int)].all()
    assert set(actions[1][:, 2]) == {-1, 0, 1}


def test_targets_are_copied_by_period_or_moved_by_tau():
    for keywords, shares in [({"target_update_period": 3}, [0, 0, 1, 0]), ({"tau": 0.25}, [0.25] * 4)]:
        agent = DQNAgent(PLAIN, **SMALL, **keywords)
        feed(agent, PLAN)
        for share in shares:
            before = agent.learner.target.weights[0].values.clone()
            agent.learn_from_replay(alone=True)
            assert not torch.equal(before, agent.learner.optimizers[0].weights.values)
            assert torch.allclose(
                agent.learner.target.weights[0].values,
                before + share * (agent.learner.optimizers[0].weights.values - before),
                atol=1e-7,
            )


def test_priorities_become_the_td_errors_also_when_batches_are_drawn_together():
    agent = DQNAgent(PLAIN, **SMALL, priority_exponent=1.0, learning_rate=1e-12)
    feed(agent, PLAN)
    for _ in range(40):
        agent.learn_from_replay(4)
    items, weights, batch = sample(agent, 50)
    assert agent.replay._tree.weights[items] == pytest.approx(measure(agent, batch, weights).errors, abs=1e-4)


def test_a_non_finite_loss_never_reaches_the_weights(caplog):
    agent = DQNAgent(PLAIN, **SMALL)
    feed(agent, PLAN)
    agent.replay.frames["reward"] = np.inf
    before = agent.learner.optimizers[0].weights.values.clone()
    with np.errstate(invalid="ignore"):
        agent.learn_from_replay(alone=True)
    assert torch.equal(agent.learner.optimizers[0].weights.values, before)
    assert np.isfinite(agent.replay._tree.weights).all()
    assert "not finite" in caplog.text


def test_updates_keep_to_their_ratio_and_wait_for_the_first_steps():
    agent = DQNAgent(PLAIN, **SMALL, buffer_init_steps=101, steps_per_update=2.5)
    feed(agent, [(0, 99, True)], learn=True)
    assert agent.num_updates == 0
    feed(agent, [(0, 1, True), (0, 249, True)], learn=True)
    assert agent.num_updates == 100


def test_linear_exploration_fits_the_budget_and_never_starts_over():
    linear = dict.fromkeys(["exploration_schedule", "importance_schedule"], "linear")
    schedule = Limiter(settings := DQNHyperparameters(exploration_final_eps=0.0, **linear), max_steps=1000)
    schedule.steps = 25
    assert schedule.epsilon([]) == pytest.approx(0.75)
    schedule.report(0.05)
    schedule.report(0.01)  # the budget has grown
    assert schedule.epsilon([]) == pytest.approx(0.5)
    schedule.report(1.0)
    assert (schedule.epsilon([]), importance_exponent(settings, schedule.progress)) == (0, 1)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_the_normalizer_matches_numpy_over_all_that_it_saw(sizes):
    values, normalizer = np.random.default_rng(0).normal(100, 3, (sum(sizes), 2)).astype(np.float32), Normalizer((2,))
    for part in np.split(values, np.cumsum(sizes)[:-1]):
        normalizer.update(part)
    assert normalizer.mean.numpy() == pytest.approx(values.mean(axis=0, dtype=float))
    assert normalizer.variance.numpy() == pytest.approx(values.var(axis=0, dtype=float))


def test_an_entry_that_never_varied_is_shifted_and_not_scaled():
    normalizer = Normalizer((2,))
    normalizer.update(np.float32([[3, 1], [3, 5]]))
    assert normalizer(torch.tensor([[3.5, 7]])).tolist() == [[0.5, 2]]


class Noisy(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(shape[0], 5), torch.nn.BatchNorm1d(5), torch.nn.Dropout(0.5))

    def forward(self, x):
        return self.layers(x)


def test_the_target_takes_an_encoders_frozen_layers_with_new_weights():
    old, new = (DQNAgent(PLAIN, **SMALL, encoder=torch.nn.Linear(3, 5).requires_grad_(False)) for _ in range(2))
    new.set_weights(old.get_weights())
    sensors = (np.float32([[1, 2, 3]]),)
    assert np.array_equal(values_of(new.learner.target.network, sensors), values_of(old.network, sensors))


def test_a_users_encoder_is_trained_in_place_and_acts_without_dropout():
    encoder = Noisy((3,))
    before = encoder.layers[0].weight.detach().clone()
    agent = DQNAgent(PLAIN, **PLAIN_Q, encoder=encoder, buffer_init_steps=4, target_update_period=1)
    state = feed(agent, PLAN, learn=True)[0].states[0]
    assert not torch.equal(encoder.layers[0].weight, before)
    assert np.array_equal(agent.q_values(state), agent.q_values(state))
    assert np.array_equal(agent.q_values(state), values_of(agent.learner.target.network, state.sensors))
    with pytest.raises(UserError, match="another agent"):
        DQNAgent(PLAIN, encoder=encoder)
    with pytest.raises(UserError, match="does not fit"):
        DQNAgent(PLAIN, encoder=torch.nn.Linear(4, 4))


def test_a_buffer_sensor_ignores_the_order_of_its_entities():
    agent, state = DQNAgent(MIXED, **SMALL), random_states(MIXED, np.random.default_rng(0), [0], [0])
    shuffled = replace(state, sensors=(*state.sensors[:3], state.sensors[3][:, ::-1].copy()))
    changed = replace(state, sensors=(*state.sensors[:3], 2 * state.sensors[3]))
    assert np.allclose(agent.q_values(state), agent.q_values(shuffled), atol=1e-6)
    assert not np.allclose(agent.q_values(state), agent.q_values(changed), atol=1e-6)


@pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent])
@pytest.mark.parametrize("how", ["state", "deepcopy", "pickle"])
def test_a_restored_or_copied_agent_goes_on_exactly_as_the_original(cls, how):
    keywords = SMALL | {"normalize": True, "rnd": {}, "buffer_init_steps": 4, "buffer_size": 40, "steps_per_update": 3}
    agent = cls(RICH, **keywords)
    feed(agent, PLAN * 2, learn=True)
    if how == "state":
        twin = cls(RICH, **keywords | {"seed": 5})
        twin.load_state_dict(agent.state_dict())
    else:
        twin = copy.deepcopy(agent) if how == "deepcopy" else pickle.loads(pickle.dumps(agent))
    updates = agent.num_updates
    for each in (agent, twin):
        feed(each, [(0, 20, True), (1, 7, False)], seed=1, learn=True)
    assert agent.num_updates > updates
    assert torch.equal(agent.learner.optimizers[0].weights.values, twin.learner.optimizers[0].weights.values)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learnig_rate": 1}, "Did you mean 'learning_rate'"),
        ({"gamma": 1.5}, "reward_signals.extrinsic.gamma"),
        ({"steps_per_update": 1e-21}, r"steps_per_update: .* 0\.001"),
        ({"memory_size": 64}, "R2D2Agent"),
        ({"device": "gpu"}, "Use auto or cpu"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(UserError, match=message):
        DQNAgent(PLAIN, **keywords)
