from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import R2D2Agent
from brains import Experience, States, UserError
from tests.agents.test_learner import (
    gradient_of,
    huber,
    slow_activation,
    slow_clip,
    slow_errors,
    slow_features,
    slow_q,
    slow_value,
    slow_widening,
)
from tests.support.feeding import (
    PLAIN,
    RICH,
    RICH_MIRROR,
    SMALL,
    Episode,
    feed,
    find,
    measure,
    random_states,
    sample,
    unsettle,
)

PLAN = [(0, 15, True), (1, 3, False), (0, 1, True), (1, 11, False)]
SHORT = SMALL | {"memory_size": 8, "sequence_length": 4, "gamma": 0.9, "huber": True, "max_grad_norm": 1e9}


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 1e-3 * x


def h_inverse(y):
    return np.sign(y) * (((np.sqrt(1 + 4e-3 * (abs(y) + 1 + 1e-3)) - 1) / 2e-3) ** 2 - 1)


def slow_step(agent, network, episode, age, memory, first_previous=None):
    """One LSTM step by its equations. Returns the branches' values and the next memory."""
    previous = torch.zeros(agent.grid.width) if age or first_previous is None else first_previous
    if age:
        for span, value in zip(agent.grid.spans, episode.actions[age - 1], strict=True):
            previous[span.start + list(agent.grid.values[span]).index(value)] = 1
    reward = [episode.rewards[age - 1] if age else 0.0] * agent.hyperparameters.previous_reward
    embedded = slow_activation(agent, network.embed(slow_features(network, episode.states[age])))
    (hidden, cell), lstm = memory.chunk(2), network.lstm
    gates = lstm.weight_ih_l0 @ torch.cat([embedded, previous, torch.tensor(reward)]) + lstm.weight_hh_l0 @ hidden
    keep_new, keep_old, new, show = (gates + lstm.bias_ih_l0 + lstm.bias_hh_l0).chunk(4)
    cell = keep_old.sigmoid() * cell + keep_new.sigmoid() * new.tanh()
    hidden = show.sigmoid() * cell.tanh()
    return slow_q(agent, network, torch.cat([hidden, embedded])), torch.cat([hidden, cell])


def slow_memories(agent, episode):
    """The memory before each frame of an episode."""
    memories = [torch.zeros(agent.policy.memory_size)]
    for age in range(len(episode.actions)):
        memories.append(slow_step(agent, agent.network, episode, age, memories[-1])[1].detach())
    return memories


def slow_unroll(agent, network, episode, start, stored, batch, b):
    first = max(start - agent.hyperparameters.burn_in, 0)
    memory, values, before, previous = stored[first] * agent.hyperparameters.stored_state, {}, {}, None
    if batch.leftover.applies[b]:
        assert first == 0
        stray = Episode([States.of(agent.spec, tuple(each[b] for each in batch.leftover.sensors))])
        memory = slow_step(agent, network, stray, 0, stored[0])[1].detach()
        previous = torch.tensor(batch.previous_actions[0, b])
        assert previous.sum() == len(agent.grid.spans)
    for age in range(first, len(episode.states)):
        before[age] = memory.detach() if age <= start else memory
        countable_limit = age == len(episode.actions) and not episode.terminal and first == 0
        values[age], memory = slow_step(agent, network, episode, age, before[age - countable_limit], previous)
    return values


@settings(max_examples=14)
@given(
    spec=st.sampled_from([PLAIN, RICH]),
    n=st.integers(1, 3),
    burn_in=st.sampled_from([0, 2, 5]),
    switches=st.tuples(*[st.booleans()] * 6),
)
def test_loss_priorities_and_gradient_match_a_loop_by_loop_version(spec, n, burn_in, switches):
    names = ("previous_reward", "stored_state", "clip_rewards", "value_rescaling", "layer_norm", "clip_targets")
    switches = dict(zip(names, switches, strict=True))
    agent = R2D2Agent(spec, **SHORT, **switches, n_step=n, burn_in=burn_in, max_abs_reward=0.5, priority_exponent=1.0)
    episodes = feed(agent, PLAN)
    stored = [slow_memories(agent, episode) for episode in episodes]  # by the weights that acted
    unsettle(agent)
    state = agent.buffer.sampler.rng.bit_generator.state
    items, weights, batch = sample(agent, 8)
    forward, back = (h, h_inverse) if switches["value_rescaling"] else (float, float)

    losses, priorities = [], []
    for b in range(8):
        episode, start = find(episodes, batch.sensors[0][batch.start, b])
        memories = stored[episodes.index(episode)]
        online, target = (
            slow_unroll(agent, net, episode, start, memories, batch, b)
            for net in (agent.network, agent.learner.target.network)
        )
        sizes = []
        for age in range(start, min(start + 4, len(episode.actions))):
            rewards = np.clip(episode.rewards[age : age + n], *((-0.5, 0.5) if switches["clip_rewards"] else (-99, 99)))
            end, y = age + len(rewards), sum(0.9**k * reward for k, reward in enumerate(rewards))
            if not (episode.terminal and end == len(episode.actions)):
                y += 0.9 ** len(rewards) * slow_clip(
                    agent, episodes, back(slow_value(agent, online[end], target[end], episode.states[end]))
                )
            errors = slow_errors(agent, online[age], episode.actions[age], forward(y))
            errors = errors + slow_widening(agent, online[age], episode.states[age], episode.actions[age])
            losses.append(huber(errors, agent.unit) * weights[b])
            sizes.append(errors.abs().mean().item())
        priorities.append(0.9 * max(sizes) + 0.1 * np.mean(sizes))
    total = sum(losses) / len(losses)
    gradient = gradient_of(agent, total)

    agent.buffer.sampler.rng.bit_generator.state = state
    assert agent.learn_from_replay(alone=True).total == pytest.approx(total.item(), rel=1e-4)
    assert agent.learner.optimizers[0].weights.gradient.numpy() == pytest.approx(gradient, abs=1e-4)
    last = dict(zip(items, priorities, strict=True))  # an item's last draw counts
    assert agent.replay._tree.weights[list(last)] == pytest.approx(list(last.values()), abs=1e-4)


def test_garbage_in_the_padding_changes_nothing():
    results = []
    for garbage in (False, True):
        agent, rng = R2D2Agent(RICH, **SHORT, burn_in=5, previous_reward=True), np.random.default_rng(0)
        feed(agent, PLAN)
        _, weights, batch = sample(agent, 16)
        ages = np.arange(len(batch.previous_rewards))[:, None] - batch.start
        history = sum(has.sum(axis=0) for has in batch.burn_ins)
        after, before = ages > batch.lengths, ages < -history
        assert after.any() and before.any()
        if garbage:
            for array in (*batch.sensors, batch.previous_actions, batch.previous_rewards):
                array[after | before] = rng.normal(0, 50, array[after | before].shape)
            padding = np.arange(len(batch.r_t))[:, None] >= batch.lengths
            batch.r_t[padding], batch.a_tm1[padding], batch.mask_t[padding] = 1e6, [2, 4, 5], False
        loss = measure(agent, batch, weights)
        results.append([loss.total, *loss.errors.ravel(), *agent.learner.optimizers[0].weights.gradient.numpy()])
    assert results[0] == pytest.approx(results[1], abs=1e-7)


def test_every_step_is_trained_on_the_first_ones_included():
    agent = R2D2Agent(PLAIN, **SHORT, burn_in=6, sequence_period=4, priority_exponent=0)
    episodes = feed(agent, [*PLAN, (2, 70, False)])
    _, _weights, batch = sample(agent, 300)
    trained = set()
    for b in range(300):
        episode, start = find(episodes, batch.sensors[0][batch.start, b])
        trained |= {(episode, start + t) for t in range(min(batch.lengths[b], 4))}
    assert trained == {(episode, age) for episode in episodes for age in range(len(episode.actions))}


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_memory_follows_each_episode_whatever_the_others_do(mode):
    agent, rng = R2D2Agent(PLAIN, **SHORT, exploration_initial_eps=0, exploration_final_eps=0), np.random.default_rng(0)
    unsettle(agent)
    agent.set_mode(mode)
    own = [random_states(PLAIN, rng, [0], [age]) for age in range(5)]
    runs = []
    for company in (False, True):
        runs.append([])
        for age, state in enumerate(own):
            runs[-1].append(agent.q_values(state))
            agent.get_action(state)
            if company:  # a neighbour whose episodes last two decisions
                agent.get_action(random_states(PLAIN, rng, [1], [age % 2]))
                agent.end_lives([1] * (age % 2))
    assert np.array_equal(*runs)
    assert not np.allclose(runs[0][-1], agent.q_values(replace(own[-1], ages=[0])))


def test_a_replayed_twin_state_is_the_state_of_the_mirrored_episode():
    agent = R2D2Agent(RICH, **SHORT, mirror=RICH_MIRROR, previous_reward=True)
    unsettle(agent)
    [episode] = feed(agent, [(0, 9, True)])
    reflection = agent.reflection
    mirrored = replace(
        episode,
        states=[replace(state, sensors=reflection.sensors(state.sensors)) for state in episode.states],
        actions=list(reflection.actions(np.array(episode.actions))),
    )
    frames = agent.replay.frames[:10]
    plain, twin = (torch.stack(slow_memories(agent, each)).numpy() for each in (episode, mirrored))
    assert frames["memory"][:, 0] == pytest.approx(plain, abs=1e-5)
    assert agent.buffer.sampler.views[1].memory(np.arange(10)) == pytest.approx(twin, abs=1e-5)
    assert abs(plain - twin).max() > 0.05


def test_first_priorities_are_those_that_the_learner_would_give():
    plain = {"leftover_memory": 0, "scale_rewards": False, "advantage_learning": 0}
    agent = R2D2Agent(PLAIN, **SHORT, **plain, priority_exponent=1.0, n_step=2)
    unsettle(agent)
    agent.learner.target.sync()
    feed(agent, [(0, 90, True), (1, 5, True)])
    items, _weights, batch = sample(agent, 100)
    expected = measure(agent, batch).errors
    assert agent.replay._tree.weights[items] == pytest.approx(expected, abs=1e-4)


def test_actions_that_someone_else_chose_are_the_previous_ones():
    agent, rng = R2D2Agent(PLAIN, **SHORT), np.random.default_rng(0)
    unsettle(agent)
    [episode] = feed(R2D2Agent(PLAIN, **SHORT), [(0, 6, True)])
    for age, action in enumerate(episode.actions):
        if rng.random() < 0.5:  # it was asked, and overruled
            agent.get_action(episode.states[age])
        agent.step(Experience(episode.states[age], action, episode.rewards[age], episode.states[age + 1], age == 5))
    assert agent.replay.frames["memory"][:7, 0] == pytest.approx(torch.stack(slow_memories(agent, episode)), abs=1e-5)


def test_the_ratio_of_samples_to_inserts_is_held_and_logged():
    agent = R2D2Agent(PLAIN, **SHORT, samples_per_insert=2, buffer_init_steps=0)
    feed(agent, [(0, 16, True)] * 5, learn=True)  # 40 sequences
    assert agent.num_updates == 10
    assert agent.metrics()["Replay/Samples Per Insert"] == 2


def test_an_own_rescaling_pair_is_used_and_a_wrong_one_refused():
    errors = []
    for keywords in ({"rescaling": (lambda x: x, lambda y: y)}, {"value_rescaling": False}, {}):
        # All under autograd, as a user's pair always is, so that they round alike.
        agent = type("Own", (R2D2Agent,), {"captures": False})(PLAIN, **SHORT, **keywords, priority_exponent=0)
        feed(agent, PLAN)
        errors.append(measure(agent, sample(agent, 8)[2]).total)
    assert errors[0] == errors[1] != errors[2]
    with pytest.raises(UserError, match="does not undo"):
        R2D2Agent(PLAIN, rescaling=(np.tanh, np.tanh))
