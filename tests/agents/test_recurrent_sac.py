"""Recurrent SAC's losses against a version that walks through each episode one step at a time."""

import itertools
import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution

from agents import RecurrentSACAgent
from brains import ActionSpec, BrainSpec, Sensor, States
from tests.agents.test_learner import slow_activation, slow_clip
from tests.agents.test_sac import assert_same, features, slow_q
from tests.support.feeding import RICH, RICH_MIRROR, Episode, feed, find, measure, sample, unsettle
from tests.trainer.test_export import BARRACUDA, agreement, exported, lively
from tests.trainer.test_export import SPECS as EXPORTED

SENSORS, RANGES = (Sensor("x", (3,)),), ((-1.0, 1.0), (2.0, 10.0))
SPECS = {
    "continuous": BrainSpec("A", SENSORS, ActionSpec((), RANGES)),
    "hybrid": BrainSpec("A", SENSORS, ActionSpec((3, 2), RANGES, masked=True)),
}
PLAN = [(0, 13, True), (1, 3, False), (0, 1, True), (1, 9, False)]
TRACE, BURN_IN, N_STEP, GAMMA, COUNT = 4, 3, 2, 0.9, 12
SHORT = {"hidden_units": 16, "memory_size": 8, "buffer_size": 200, "normalize": False, "seed": 0, "gamma": GAMMA}
SHORT |= {"sequence_length": TRACE, "burn_in": BURN_IN, "n_step": N_STEP}


def scaled(spec, action):
    continuous = action[len(spec.actions.branches) :]
    return [2 * (x - low) / (high - low) - 1 for x, (low, high) in zip(continuous, spec.actions.ranges, strict=True)]


def slow_step(agent, network, episode, age, memory, first_previous=None):
    """The features [1, F] and the next memory, by torch's own LSTM."""
    previous = torch.zeros(network.action_width) if first_previous is None else first_previous
    if age:
        action, branches = episode.actions[age - 1], agent.spec.actions.branches
        chosen = [choice == played for size, played in zip(branches, action, strict=False) for choice in range(size)]
        previous = torch.tensor(np.float32([*chosen, *scaled(agent.spec, action), 1]))
    embedded = slow_activation(agent, network.embed(features(network, episode.states[age])[0]))
    _, (hidden, cell) = network.lstm(torch.cat([embedded, previous])[None], memory[None].chunk(2, dim=1))
    return torch.cat([hidden, embedded[None]], dim=1), torch.cat([hidden[0], cell[0]])


def slow_memories(agent, episode):
    """The memory before each frame of an episode."""
    memories = [torch.zeros(agent.policy.memory_size)]
    for age in range(len(episode.actions)):
        memories.append(slow_step(agent, agent.network, episode, age, memories[-1])[1].detach())
    return memories


def slow_unroll(agent, network, episode, start, stored, batch, b):
    """The features by age, for the window `b` that starts at the age `start`."""
    first = max(start - BURN_IN, 0)
    memory, seen, before, previous = stored[first], {}, {}, None
    if batch.leftover.applies[b]:
        stray = Episode([States.of(agent.spec, tuple(each[b] for each in batch.leftover.sensors))])
        memory, previous = slow_step(agent, network, stray, 0, stored[0])[1], torch.tensor(batch.previous_actions[0, b])
    for age in range(first, len(episode.states)):
        before[age] = memory.detach() if age <= start else memory
        countable_limit = age == len(episode.actions) and not episode.terminal and first == 0
        seen[age], memory = slow_step(agent, network, episode, age, before[age - countable_limit], previous)
    return seen


def slow_draw(agent, seen, critics, seen_by_critics, state, noise):
    """Each critic's expected value, the entropies [2], and the most that the branches could have."""
    choice, squash, spans = agent.network.actor(seen.detach()), TanhTransform(cache_size=1), agent.spec.actions.spans
    action = squash(choice.mean + choice.log_std.exp() * torch.tensor(noise))
    log_pi = TransformedDistribution(Normal(choice.mean, choice.log_std.exp()), squash).log_prob(action).sum()
    allowed = [np.flatnonzero(state.masks[0, span]).tolist() for span in spans]
    branches = [Categorical(logits=choice.logits[0, span][own]) for span, own in zip(spans, allowed, strict=True)]
    values = 0
    for picks in itertools.product(*(range(len(own)) for own in allowed)):
        chance = math.prod(branch.probs[pick] for branch, pick in zip(branches, picks, strict=True))
        choices = [own[pick] for own, pick in zip(allowed, picks, strict=True)]
        values = values + chance * slow_q(agent, critics, seen_by_critics.detach(), choices, action)
    entropy = sum((branch.entropy() for branch in branches), torch.zeros(()))
    return values, torch.stack([-log_pi, entropy]), sum(math.log(len(own)) for own in allowed)


def fed(spec):
    """An agent, its episodes, a batch, and each window's episode, first age and features by both networks."""
    agent = RecurrentSACAgent(spec, **SHORT)
    episodes = feed(agent, PLAN)
    stored = {episode: slow_memories(agent, episode) for episode in episodes}  # by the weights that acted
    unsettle(agent)
    batch, windows = agent.with_noise(sample(agent, COUNT)[2], np.random.default_rng(1)), []
    assert (
        batch.timed_out is not None and batch.leftover.applies.any() and batch.burn_ins and min(batch.lengths) < TRACE
    )
    for b in range(COUNT):
        episode, start = find(episodes, batch.sensors[0][batch.start, b])
        networks = agent.network, agent.learner.target.network
        windows.append(
            (episode, start, *(slow_unroll(agent, net, episode, start, stored[episode], batch, b) for net in networks))
        )
    return agent, episodes, batch, windows


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_the_critics_loss_priorities_and_gradient_match_a_slow_version(spec):
    agent, episodes, batch, windows = fed(spec)
    for _ in range(3):  # so that it is traced
        outcome = measure(agent, batch)
    losses, priorities, alpha = [], [], agent.network.actor.log_alpha.exp()
    for b, (episode, start, online, target) in enumerate(windows):
        sizes = []
        for age in range(start, min(start + TRACE, len(episode.actions))):
            rewards = episode.rewards[age : age + N_STEP]
            end, y = age + len(rewards), sum(GAMMA**k * reward for k, reward in enumerate(rewards))
            if not (episode.terminal and end == len(episode.actions)):
                critics, noise = agent.learner.target.network, batch.noise[(age - start) * COUNT + b]
                values, entropies, _ = slow_draw(agent, online[end], critics, target[end], episode.states[end], noise)
                y += GAMMA ** len(rewards) * slow_clip(agent, episodes, (values.min() + alpha @ entropies).item())
            played = episode.actions[age]
            choices, continuous = played[: len(spec.actions.branches)].astype(int), np.float32([scaled(spec, played)])
            errors = slow_q(agent, agent.network, online[age], choices, torch.tensor(continuous)) - y
            losses.append(errors.square().sum() / 2)
            sizes.append(abs(errors[0].item()))
        priorities.append(0.9 * max(sizes) + 0.1 * np.mean(sizes))
    assert outcome.errors == pytest.approx(priorities, abs=1e-4)
    assert_same(agent.learner.optimizers[0], outcome, sum(losses) / len(losses), agent.unit)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_the_actors_loss_and_gradient_match_a_slow_version(spec):
    agent, _, batch, windows = fed(spec)
    for _ in range(3):
        outcome = agent.learner.optimizers[1].update(batch, None, None)
    losses, log_alpha, hyper = [], agent.network.actor.log_alpha, agent.hyperparameters
    for b, (episode, start, online, _) in enumerate(windows):
        for age in range(start, min(start + TRACE, len(episode.actions))):
            seen, noise = online[age], batch.noise[(age - start) * COUNT + b]
            values, entropies, most = slow_draw(agent, seen, agent.network, seen, episode.states[age], noise)
            wanted = torch.tensor([hyper.target_entropy * len(RANGES), hyper.discrete_target_entropy * most])
            steering = log_alpha @ (entropies.detach() - wanted)
            losses.append(steering - (values.mean() + log_alpha.detach().exp() @ entropies) / agent.unit)
    assert_same(agent.learner.optimizers[1], outcome, sum(losses) / len(losses))


def test_only_the_critics_train_the_lstm():
    agent, _, batch, _ = fed(SPECS["hybrid"])
    for learner, parts in ((agent.learner.optimizers[1], {"actor"}), (agent.learner, {"embed", "lstm", "critics"})):
        before = agent.get_weights()
        learner.update(batch, None, 1e-3)
        agent.learner.average.sync()
        assert {name.split(".")[0] for name, now in agent.get_weights().items() if (now != before[name]).any()} == parts


def test_a_replayed_twin_state_is_the_state_of_the_mirrored_episode():
    agent = RecurrentSACAgent(RICH, **SHORT, mirror=RICH_MIRROR)
    unsettle(agent)
    [episode] = feed(agent, [(0, 9, True)])
    mirrored = replace(
        episode,
        states=[replace(state, sensors=agent.reflection.sensors(state.sensors)) for state in episode.states],
        actions=list(agent.reflection.actions(np.array(episode.actions))),
    )
    plain, twin = (torch.stack(slow_memories(agent, each)).numpy() for each in (episode, mirrored))
    assert agent.replay.frames["memory"][:10] == pytest.approx(np.stack([plain, twin], axis=1), abs=1e-5)
    assert abs(plain - twin).max() > 0.05


@pytest.mark.parametrize("spec", EXPORTED)
def test_the_model_plays_whole_episodes_as_the_policy_does(spec, tmp_path):
    agent = lively(RecurrentSACAgent, EXPORTED[spec])
    path, weights = exported(agent, tmp_path), agent.get_weights()
    assert agreement(agent, path, 7, "deterministic_") == 1
    model = onnx.load(path)
    assert [opset.version for opset in model.opset_import] == [9]
    assert {node.op_type for node in model.graph.node} <= BARRACUDA

    weights["lstm.weight_ih_l0"][:, -agent.network.action_width :] *= -10  # the comparison sees the previous action
    agent.set_weights(weights)
    assert agreement(agent, path, 7, "deterministic_") < 1
