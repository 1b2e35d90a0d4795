import numpy as np
import pytest
import torch

from agents import ApexAgent
from agents.acting.exploration import ladder_epsilon
from brains import UserError
from tests.support.feeding import PLAIN, RICH, SMALL, feed, measure, random_states, sample, unsettle, values_of


def outside_batch(count=6):
    rng = np.random.default_rng(0)
    return {
        "states": rng.normal(size=(count, 3)),
        "actions": rng.integers(3, size=count),
        "rewards": rng.normal(0, 2, count),
        "terminals": np.arange(count) % 2 == 0,
        "next_states": rng.normal(size=(count, 3)),
        "importance_weights": np.linspace(0.5, 1, count),
    }


def test_it_always_has_prioritized_replay_and_says_so():
    with pytest.raises(UserError, match="always has priorities"):
        ApexAgent(PLAIN, prioritized=False)
    settings = ApexAgent(PLAIN).hyperparameters
    assert (settings.double, settings.dueling, settings.huber, settings.n_step) == (True, True, True, 3)


def test_the_ladder_by_worked_values():
    assert ladder_epsilon(0, 1) == 0.4
    assert [ladder_epsilon(i, 8) for i in range(8)] == pytest.approx([0.4 ** (i + 1) for i in range(8)])


def test_the_ladder_spreads_over_the_slots():
    agent = ApexAgent(PLAIN, **SMALL, exploration_persistence=1)
    state = random_states(PLAIN, np.random.default_rng(0), range(8), [0] * 8)
    greedy = agent.q_values(state).argmax(axis=1)
    strays = np.mean([agent.get_action(state).value[:, 0] != greedy for _ in range(3000)], axis=0)
    assert strays == pytest.approx([0.4 ** (i + 1) * 2 / 3 for i in range(8)], abs=0.02)


def test_first_priorities_are_the_td_errors_of_the_acting_values():
    agent = ApexAgent(RICH, **SMALL, priority_exponent=1.0, scale_rewards=False)
    feed(agent, [(0, 80, True), (1, 2, True), (1, 40, True)])
    items, weights, batch = sample(agent, 200)
    loss = measure(agent, batch, weights)
    first, errors = agent.replay._tree.weights[items], loss.errors
    # The actor takes the mean over branches before the absolute value, which is the same where their signs agree.
    assert (first <= errors + 1e-4).all()
    assert np.mean(abs(first - errors) < 1e-4) > 0.8
    agent = ApexAgent(PLAIN, **SMALL, priority_exponent=1.0, scale_rewards=False)
    feed(agent, [(0, 80, True), (1, 2, True)])
    items, weights, batch = sample(agent, 200)
    assert agent.replay._tree.weights[items] == pytest.approx(measure(agent, batch, weights).errors, abs=1e-4)


def test_get_td_loss_is_the_worked_loss_and_changes_nothing():
    agent, batch = ApexAgent(PLAIN, **SMALL, gamma=0.9), outside_batch()
    unsettle(agent)
    rows, later = np.arange(6), [batch["next_states"].astype(np.float32)]
    values = values_of(agent.learner.target.network, later)[rows, values_of(agent.network, later).argmax(axis=1)]
    td = abs(
        batch["rewards"] + 0.9 * ~batch["terminals"] * values - agent.q_values(batch["states"])[rows, batch["actions"]]
    )
    expected = np.where(td < 1, td**2 / 2, td - 0.5)

    before = agent.learner.optimizers[0].weights.values.clone()
    loss, per_item = agent.get_td_loss(batch)
    assert per_item == pytest.approx(expected, abs=1e-5)
    assert loss == pytest.approx(np.mean(expected * batch["importance_weights"]), abs=1e-5)
    assert agent.get_td_errors(batch) == pytest.approx(td, abs=1e-5)
    assert torch.equal(agent.learner.optimizers[0].weights.values, before) and agent.num_updates == 0

    assert agent.update(batch)[0] == loss
    assert agent.num_updates == 1 and agent.get_td_loss(batch)[0] < loss


def test_the_target_syncs_by_samples_trained_on_and_not_by_steps():
    agent = ApexAgent(PLAIN, **SMALL, target_update_samples=20)
    synced = []
    for size in (6, 6, 6, 6, 30, 2):
        feed(agent, [(0, 30, True)])
        agent.update(outside_batch(size))
        synced.append(torch.equal(agent.learner.target.weights[0].values, agent.learner.optimizers[0].weights.values))
    assert synced == [False, False, False, True, True, False]


def test_its_own_batches_can_be_drawn_scored_and_reprioritized_from_outside():
    agent = ApexAgent(RICH, **SMALL, layer_norm=False, store_last_q_table=True)
    feed(agent, [(0, 30, True), (1, 9, False)])
    unsettle(agent)
    generator = agent.buffer.sampler.rng.bit_generator.state
    batch = agent.sample()
    expected, values = agent.get_td_loss(batch), values_of(agent.network, batch["states"].sensors)
    agent.buffer.sampler.rng.bit_generator.state = generator
    loss, per_item = agent.update()
    assert (loss, per_item.tolist()) == (pytest.approx(expected[0]), pytest.approx(expected[1].tolist()))
    assert agent.last_q_table["q_values"] == pytest.approx(values)

    agent.update_priorities(batch["indices"][:1], [1e12])
    assert set(agent.sample()["indices"]) == {batch["indices"][0]}


def test_weights_move_between_agents_as_copies():
    giver, taker = ApexAgent(PLAIN, **SMALL), ApexAgent(PLAIN, **SMALL | {"seed": 1})
    weights, states = giver.get_weights(), outside_batch()["states"]
    values = giver.q_values(states)
    giver.update(outside_batch())
    taker.set_weights(weights)
    assert np.array_equal(taker.q_values(states), values)
    assert giver.last_q_table is None
    with pytest.raises(UserError, match="do not fit"):
        ApexAgent(PLAIN, hidden_units=8).set_weights(weights)


def test_a_wrong_batch_is_refused_by_name():
    agent, batch = ApexAgent(PLAIN, **SMALL), outside_batch()
    with pytest.raises(UserError, match="lacks rewards"):
        agent.update({key: value for key, value in batch.items() if key != "rewards"})
    with pytest.raises(UserError, match="6 states, but 5 terminals"):
        agent.update(batch | {"terminals": batch["terminals"][:5]})
    with pytest.raises(UserError, match="empty"):
        agent.update()
