"""SAC's losses against a version that is written with torch.distributions, one item and one choice at a time."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution

from agents import SACAgent
from agents.losses import squashed_gaussian
from brains import ActionSpec, BrainSpec, Sensor
from tests.support.feeding import find, live, measure, random_states, sample, unsettle

SENSORS = Sensor("x", (3,)), Sensor("camera", (1, 6, 6), "camera")
RANGES = (-1.0, 1.0), (2.0, 10.0)
SPECS = {
    "continuous": BrainSpec("A", SENSORS[:1], ActionSpec((), RANGES)),
    "hybrid": BrainSpec("A", SENSORS, ActionSpec((3, 2), RANGES, masked=True)),
    "discrete": BrainSpec("A", SENSORS[:1], ActionSpec((3,), masked=True)),
}
ALPHAS = 0.3, 0.7


def fed(spec, **settings):
    agent = SACAgent(spec, seed=0, hidden_units=16, buffer_size=200, gamma=0.9, n_step=2, normalize=False, **settings)
    agent.set_warmup(True)
    rng = np.random.default_rng(0)
    episodes = [list(live(agent, rng, length, terminal))[-1] for length, terminal in [(9, True), (7, False), (1, True)]]
    unsettle(agent)
    with torch.no_grad():
        agent.network.actor.temperatures *= torch.tensor(ALPHAS).log() / agent.network.actor.log_alpha
    agent.learner.average.sync()
    return agent, episodes


def noisy_sample(agent, rng):
    return sample(agent, 8)[2]._replace(noise=rng.normal(size=(8, len(agent.spec.actions.ranges))).astype(np.float32))


def features(network, state):
    return network.features([torch.tensor(array) for array in state.sensors])


def slow_q(agent, network, seen, choices, continuous):
    """Each critic's value of one whole action."""
    columns = [span.start + choice for span, choice in zip(agent.spec.actions.spans, choices, strict=True)] or [0]
    return torch.stack([critic(torch.cat([seen, continuous], 1))[0, columns].mean() for critic in network.critics])


def slow_draw(agent, critics, seen_by_critics, state, noise):
    """Each critic's expected value, the two entropies, and the most that the branches could have."""
    choice = agent.network.actor(features(agent.network, state).detach())
    gaussian, u = Normal(choice.mean, choice.log_std.exp()), choice.mean + choice.log_std.exp() * torch.tensor(noise)
    squash = TanhTransform(cache_size=1)
    action = squash(u)
    log_pi = TransformedDistribution(gaussian, squash).log_prob(action).sum() if len(noise) else torch.zeros(())
    allowed = [np.flatnonzero(state.masks[0, span]).tolist() for span in agent.spec.actions.spans]
    branches = [
        Categorical(logits=choice.logits[0, span][own])
        for span, own in zip(agent.spec.actions.spans, allowed, strict=True)
    ]
    values = 0
    for picks in itertools.product(*(range(len(own)) for own in allowed)):
        chance = math.prod(branch.probs[pick] for branch, pick in zip(branches, picks, strict=True))
        choices = [own[pick] for own, pick in zip(allowed, picks, strict=True)]
        values = values + chance * slow_q(agent, critics, seen_by_critics, choices, action)
    entropy = sum((branch.entropy() for branch in branches), torch.zeros(()))
    return values, -log_pi, entropy, sum(math.log(len(own)) for own in allowed)


def assert_same(learner, outcome, total, unit=1):
    taped = learner.weights.gradient.clone()
    learner.weights.differentiate(total / unit**2)
    assert outcome.total == pytest.approx(total.item(), rel=1e-4)
    assert taped.numpy() == pytest.approx(learner.weights.gradient.numpy(), abs=1e-4)
    assert taped.abs().max() > 0.01 and learner.compiled.recordings


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_the_critics_loss_and_gradient_match_a_slow_version(spec):
    (agent, episodes), rng, branches = (
        fed(spec, clip_targets=False),
        np.random.default_rng(1),
        len(spec.actions.branches),
    )
    for _ in range(3):
        outcome = measure(agent, batch := noisy_sample(agent, rng))
    losses = []
    for b in range(8):
        episode, age = find(episodes, batch.s_tm1[0][b])
        rewards, target = episode.rewards[age : age + 2], agent.learner.target.network
        after, y = episode.states[age + len(rewards)], sum(0.9**k * reward for k, reward in enumerate(rewards))
        if not (episode.terminal and after is episode.states[-1]):
            values, continuous, discrete, _ = slow_draw(agent, target, features(target, after), after, batch.noise[b])
            y += 0.9 ** len(rewards) * (values.min() + ALPHAS[0] * continuous + ALPHAS[1] * discrete).item()
        played = episode.actions[age]
        scaled = [2 * (x - low) / (high - low) - 1 for x, (low, high) in zip(played[branches:], RANGES, strict=False)]
        seen, choices = features(agent.network, episode.states[age]), played[:branches].astype(int)
        q = slow_q(agent, agent.network, seen, choices, torch.tensor([scaled], dtype=torch.float32))
        losses.append((q - y).square().sum() / 2)
    assert_same(agent.learner.optimizers[0], outcome, sum(losses) / 8, agent.unit)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_the_actors_loss_and_gradient_match_a_slow_version(spec):
    (agent, episodes), rng = fed(spec), np.random.default_rng(1)
    for _ in range(3):
        outcome = agent.learner.optimizers[1].update(batch := noisy_sample(agent, rng), None, None)
    losses, log_alpha = [], agent.network.actor.log_alpha
    for b in range(8):
        episode, age = find(episodes, batch.s_tm1[0][b])
        seen = features(agent.network, episode.states[age]).detach()
        values, continuous, discrete, most = slow_draw(agent, agent.network, seen, episode.states[age], batch.noise[b])
        steering = log_alpha[0] * (continuous.item() + len(spec.actions.ranges))
        steering += log_alpha[1] * (discrete.item() - 0.2 * most)
        losses.append(steering - (values.mean() + ALPHAS[0] * continuous + ALPHAS[1] * discrete) / agent.unit)
    assert_same(agent.learner.optimizers[1], outcome, sum(losses) / 8)


def test_each_loss_moves_its_own_weights_only():
    (agent, _), rng = fed(SPECS["hybrid"]), np.random.default_rng(1)
    for learner, parts in ((agent.learner.optimizers[1], {"actor"}), (agent.learner, {"encoder", "critics"})):
        before = agent.get_weights()
        learner.update(noisy_sample(agent, rng), None, 1e-3)
        agent.learner.average.sync()
        assert {name.split(".")[0] for name, now in agent.get_weights().items() if (now != before[name]).any()} == parts


def test_log_pi_by_a_worked_value_and_at_the_bounds():
    action, log_pi = squashed_gaussian(torch.tensor([[0.0], [40.0], [-40.0]]), torch.zeros(3, 1), torch.zeros(3, 1))
    assert action.ravel().tolist() == [0, 1, -1]
    assert log_pi.tolist() == pytest.approx([-0.91894, *[80 - math.log(4) - 0.91894] * 2], abs=1e-4)


def test_it_draws_actions_as_its_losses_assume_and_plays_their_modes():
    agent, _ = fed(SPECS["hybrid"], exploration_initial_eps=0)
    one = random_states(agent.spec, np.random.default_rng(0), [0], [0])
    one.masks[:] = [True, False, True, True, True]
    drawn, choice = agent.get_action(one.take([0] * 4000)).value, agent.network([*map(torch.tensor, one.sensors)])
    mean, deviation = choice.mean[0, 1].item(), choice.log_std[0, 1].exp().item()
    u = np.arctanh((drawn[:, 3] - 6) / 4)
    assert (u.mean(), u.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)
    chances = choice.logits[0, [0, 2]].softmax(0).tolist()
    assert np.bincount(drawn[:, 0].astype(int)) / 4000 == pytest.approx([chances[0], 0, chances[1]], abs=0.025)
    agent.set_mode("eval")
    assert agent.get_action(one).value[0, [0, 3]] == pytest.approx([2 * np.argmax(chances), 6 + 4 * math.tanh(mean)])


def test_it_explores_with_its_latest_weights_and_plays_with_their_average():
    agent = SACAgent(SPECS["continuous"], seed=0, buffer_size=16, exploration_initial_eps=0)
    state = random_states(agent.spec, np.random.default_rng(0), [0], [0])
    agent.network.actor.layers.biases[-1].detach()[: len(agent.spec.actions.ranges)] = 50  # all the way up
    assert agent.get_action(state).value[0] == pytest.approx([high for _, high in agent.spec.actions.ranges])
    agent.set_mode("eval")
    assert np.array_equal(agent.get_action(state).value, agent.policy.copy().act(state).value)
    assert (agent.get_action(state).value[0] < [high - 0.01 for _, high in agent.spec.actions.ranges]).all()
