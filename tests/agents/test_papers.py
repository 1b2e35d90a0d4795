"""`preset: paper` makes, update for update, what a short twin makes from the paper's equations and torch's own Adam.

Only sizes are overridden. A twin starts from the agent's weights, and is told which steps were drawn.
"""

import copy

import numpy as np
import pytest
import torch
from torch.distributions import Normal
from torch.nn import functional

from agents import ApexAgent, DQNAgent, R2D2Agent, SACAgent
from brains import ActionSpec, BrainSpec
from tests.support.feeding import PLAIN, feed, find

UPDATES, PERIOD = 12, 5
CONTINUOUS = BrainSpec("Arm", PLAIN.sensors, ActionSpec(ranges=((-1.0, 1.0),) * 2))


def made(cls, spec=PLAIN, **sizes):
    """The agent, its episodes, its first weights, and the (batch, importance weights) of its first updates."""
    agent = cls(spec, preset="paper", hidden_units=8, batch_size=4, buffer_size=200, seed=0, **sizes)
    episodes, drawn = feed(agent, [(0, 9, True), (0, 7, False), (0, 2, True)]), []
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in agent.get_weights().items()}
    first, learn = copy.deepcopy(agent.get_weights()), agent.learn

    def noted(batch, importance):
        batch = agent.with_noise(batch, agent.rng)
        drawn.append(copy.deepcopy((batch, importance)))
        return learn(batch, importance)

    agent.learn = noted
    for _ in range(UPDATES):
        agent.learn_from_replay(alone=True)
    return agent, episodes, weights, drawn, first


def assert_moved_alike(agent, twin, first):
    for name, now in agent.get_weights().items():
        ours, theirs = now - first[name], twin[name].detach().numpy() - first[name]
        assert ours == pytest.approx(theirs, abs=0.01 * float(np.abs(theirs).max()) + 1e-7), name
    assert max(np.abs(now - first[name]).max() for name, now in agent.get_weights().items()) > 1e-4


def mlp(weights, name, x):
    layers = sum(key.startswith(f"{name}.weights.") for key in weights)
    for layer in range(layers):
        x = (x.relu() if layer else x) @ weights[f"{name}.weights.{layer}"] + weights[f"{name}.biases.{layer}"]
    return x


def dueling(x):
    return x[0] + x[1:] - x[1:].mean()


def seen(episode, age):
    return torch.tensor(episode.states[age].sensors[0][0])


def n_step(episode, age, n, gamma):
    """The summed rewards, the factor on the bootstrap, and the age at which that is taken."""
    rewards = episode.rewards[age : age + n]
    end = age + len(rewards)
    goes_on = not (episode.terminal and end == len(episode.rewards))
    return sum(gamma**k * reward for k, reward in enumerate(rewards)), goes_on * gamma ** len(rewards), end


def descend(optimizer, loss, max_norm=np.inf):
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm)
    optimizer.step()


def test_dqn():
    agent, episodes, online, drawn, first = made(DQNAgent, target_update_period=PERIOD)
    optimizer = torch.optim.Adam(online.values(), 2.5e-4)
    for update, (batch, weights) in enumerate(drawn):
        assert weights is None
        if update % PERIOD == 0:
            target = copy.deepcopy(online)
        losses = []
        for episode, age in (find(episodes, row) for row in batch.s_tm1[0]):
            reward, discount, end = n_step(episode, age, 1, 0.99)
            y = reward + discount * mlp(target, "head", seen(episode, end)).max().detach()
            losses.append(functional.huber_loss(mlp(online, "head", seen(episode, age))[episode.actions[age][0]], y))
        descend(optimizer, torch.stack(losses).mean())
    assert_moved_alike(agent, online, first)


def test_apex():
    agent, episodes, online, drawn, first = made(ApexAgent, target_update_period=PERIOD)
    optimizer = torch.optim.Adam(online.values(), 6.25e-5)
    for update, (batch, weights) in enumerate(drawn):
        if update % PERIOD == 0:
            target = copy.deepcopy(online)
        losses = []
        for episode, age in (find(episodes, row) for row in batch.s_tm1[0]):
            reward, discount, end = n_step(episode, age, 3, 0.99)
            best = dueling(mlp(online, "head", seen(episode, end))).argmax()
            y = reward + discount * dueling(mlp(target, "head", seen(episode, end)))[best].detach()
            q = dueling(mlp(online, "head", seen(episode, age)))[episode.actions[age][0]]
            losses.append(functional.huber_loss(q, y))
        descend(optimizer, (torch.stack(losses) * torch.tensor(weights)).mean(), max_norm=40)
    assert_moved_alike(agent, online, first)


def unroll(weights, episode, start, state, burn_in):
    """Q-values by age, from `state` at age `start`. No gradient reaches the first `burn_in` steps."""
    (hidden, cell), q = state.chunk(2), {}
    lstm = [weights[f"lstm.{name}_l0"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    for age in range(start, len(episode.states)):
        if age == start + burn_in:
            hidden, cell = hidden.detach(), cell.detach()
        x = functional.linear(seen(episode, age), weights["embed.weight"], weights["embed.bias"]).relu()
        previous = [*np.eye(3)[episode.actions[age - 1][0]], episode.rewards[age - 1]] if age else [0] * 4
        inputs = torch.cat([x, torch.tensor(previous, dtype=torch.float32)])
        hidden, cell = (each[0] for each in torch.lstm_cell(inputs[None], (hidden[None], cell[None]), *lstm))
        q[age] = dueling(mlp(weights, "head", torch.cat([hidden, x])))
    return q


def test_r2d2():
    def h(x):
        return x.sign() * ((x.abs() + 1).sqrt() - 1) + 1e-3 * x

    def h_inverse(y):
        return y.sign() * ((((1 + 4e-3 * (y.double().abs() + 1 + 1e-3)).sqrt() - 1) / 2e-3) ** 2 - 1).float()

    sizes = {"sequence_length": 2, "burn_in": 1, "memory_size": 8, "n_step": 2}
    agent, episodes, online, drawn, first = made(R2D2Agent, target_update_period=PERIOD, **sizes)
    optimizer = torch.optim.Adam(online.values(), 1e-4, eps=1e-3)
    for update, (batch, weights) in enumerate(drawn):
        if update % PERIOD == 0:
            target = copy.deepcopy(online)
        losses = []
        for b, (episode, start) in enumerate(find(episodes, row) for row in batch.sensors[0][batch.start]):
            burn_in = min(start, 1)
            q, q_target = (
                unroll(each, episode, start - burn_in, torch.tensor(batch.state[b]), burn_in)
                for each in (online, target)
            )
            for age in range(start, min(start + 2, len(episode.actions))):
                reward, discount, end = n_step(episode, age, 2, 0.997)
                y = h(reward + discount * h_inverse(q_target[end][q[end].argmax()].detach()))
                losses.append(weights[b] * (q[age][episode.actions[age][0]] - y) ** 2 / 2)
        descend(optimizer, torch.stack(losses).mean())
    assert_moved_alike(agent, online, first)


def test_sac():
    def draw(x, noise):
        mean, spread = mlp(online, "actor.layers", x).chunk(2, dim=1)
        normal = Normal(mean, (spread.tanh() * 3.5 - 1.5).exp())  # the logarithm lies in -5..2
        u = normal.mean + normal.stddev * noise
        return u.tanh(), (normal.log_prob(u) - torch.log1p(-(u.double().tanh() ** 2)).float()).sum(dim=1)

    def critics(weights, x, action):
        return torch.cat([mlp(weights, f"critics.{index}", torch.cat([x, action], dim=1)) for index in range(2)], dim=1)

    agent, episodes, online, drawn, first = made(SACAgent, CONTINUOUS)
    target, log_alpha = copy.deepcopy(online), torch.zeros((), requires_grad=True)
    critic, actor = (
        torch.optim.Adam([each for name, each in online.items() if name.startswith(part)], 3e-4)
        for part in ("critics", "actor.layers")
    )
    temperature = torch.optim.Adam([log_alpha], 3 * 3e-4)  # as docs/algorithms.md says
    for batch, _ in drawn:
        steps, noise = [find(episodes, row) for row in batch.s_tm1[0]], torch.tensor(batch.noise)
        rewards, discounts, _ = torch.tensor([n_step(episode, age, 1, 0.99) for episode, age in steps]).float().T
        s, s_next = (torch.stack([seen(episode, age + later) for episode, age in steps]) for later in (0, 1))
        played, alpha = torch.tensor(np.array([episode.actions[age] for episode, age in steps])), log_alpha.exp().item()
        with torch.no_grad():
            action, log_pi = draw(s_next, noise)
            y = rewards + discounts * (critics(target, s_next, action).amin(dim=1) - alpha * log_pi)
        descend(critic, ((critics(online, s, played) - y[:, None]) ** 2 / 2).sum(dim=1).mean())
        action, log_pi = draw(s, noise)
        descend(actor, (alpha * log_pi - critics(online, s, action).amin(dim=1)).mean())
        descend(temperature, -log_alpha * (log_pi.detach() - 2).mean())
        target = {name: each.detach().lerp(online[name].detach(), 0.005) for name, each in target.items()}
    online["actor.temperatures"] = torch.stack([log_alpha / 3, torch.zeros(())])
    assert_moved_alike(agent, online, first)
