"""The discount that an agent fits to its game."""

from dataclasses import replace

import numpy as np
import pytest

from agents import ApexAgent, DQNAgent, R2D2Agent, SACAgent
from brains import Experience
from brains.specs import ActionSpec, BrainSpec, Sensor

SPEC = BrainSpec("A", (Sensor("x", (1,)),), ActionSpec(ranges=((-1, 1),)))
X = np.zeros((1, 1), np.float32)


def make(cls=DQNAgent, spec=SPEC, **settings):
    return cls(spec, seed=0, **{"hidden_units": 8, "buffer_size": 2000, "buffer_init_steps": 10**6} | settings)


def live(agent, length, ends=False, paid_every=1):
    for step in range(1, length + 1):
        last = step == length
        agent.step(Experience(X, agent.get_action(X), float(step % paid_every == 0), X, last, last and not ends))
    return agent


@pytest.mark.parametrize(
    ("length", "ends", "gamma", "n"),
    [
        (4, False, 0.9, 1),
        (25, False, 0.92, 1),
        (50, False, 0.96, 1),
        (100, False, 0.98, 1),
        (500, False, 0.99, 1),
        (25, True, 0.99, 3),
        (250, True, 0.992, 3),
        (500, True, 0.995, 3),
    ],
)
def test_sac_learns_from_steps_with_the_fitted_discount_also_after_a_resume(length, ends, gamma, n):
    agent, resumed = live(make(SACAgent), length, ends), make(SACAgent)
    resumed.load_state_dict(agent.state_dict())
    for each in (agent, resumed):
        assert each.metrics()["Policy/Discount"] == pytest.approx(gamma)
        batch = each.sampler.sample(256)[2]
        assert batch.r_t.max() == pytest.approx(sum(gamma**k for k in range(n)))
        assert batch.discount_t[batch.discount_t > 0].min() == pytest.approx(gamma**n)


def test_dqn_shortens_its_horizon_and_never_passes_the_usual():
    assert live(make(), 25).gamma == pytest.approx(0.92)
    assert live(make(), 500, ends=True).gamma == 0.99


@pytest.mark.parametrize(("length", "n"), [(25, 1), (50, 2), (100, 3), (500, 3)])
def test_dqn_sums_fewer_rewards_only_with_a_short_horizon(length, n):
    assert live(make(), length).windows.n_step == n


@pytest.mark.parametrize("news", [{"ends": True}, {"paid_every": 25}])
def test_sac_sums_rewards_again_once_there_is_news_to_carry_back(news):
    agent = live(make(SACAgent), 250)
    assert agent.windows.n_step == 1
    assert live(agent, 500, **news).windows.n_step == 3


@pytest.mark.parametrize(("given", "first"), [({}, 1), ({"n_step": 3}, 3)])
def test_hastened_updates_sum_one_reward_unless_an_n_step_is_set(given, first):
    agent = live(make(SACAgent, buffer_init_steps=50, hastened_updates=40, **given), 50, ends=True)
    assert 0 < agent.num_updates < 40
    assert agent.sampler.sample(256)[2].r_t.max() == pytest.approx(sum(0.99**k for k in range(first)))
    live(agent, 50, ends=True)
    assert agent.sampler.sample(256)[2].r_t.max() == pytest.approx(1 + 0.99 + 0.99**2)


@pytest.mark.parametrize(("given", "written", "n"), [({}, None, 1), ({"n_step": None}, None, 1), ({"n_step": 3}, 3, 3)])
def test_an_n_step_is_the_users_even_at_the_defaults_value_also_through_a_config(given, written, n):
    config = make(SACAgent, **given).settings.model_dump()
    assert config["hyperparameters"]["n_step"] == written
    agent = live(SACAgent(SPEC, settings=SACAgent.Settings.model_validate(config)), 100)
    assert (agent.hyperparameters.n_step, agent.windows.n_step) == (3, n)


@pytest.mark.parametrize("doubt", [{"ends": True}, {"paid_every": 25}])
def test_true_ends_or_sparse_pay_rule_out_a_short_horizon_for_good(doubt):
    agent = make()
    for life in range(50):
        assert live(agent, 25, **doubt if life < 20 else {}).gamma == 0.99


def test_one_unpaid_warm_up_rules_out_nothing():
    assert live(live(make(), 5, paid_every=9), 25).gamma == pytest.approx(0.92)


@pytest.mark.parametrize(("past", "warns"), [("nothing", True), ("updates", False), ("weights", False)])
def test_the_bounds_follow_but_values_of_a_longer_horizon_raise_no_alarm(past, warns, caplog):
    agent = make(buffer_init_steps=0 if past == "updates" else 10**6)
    if past == "weights":
        agent.set_weights(make().get_weights())
    assert live(agent, 80).bounds.limits == pytest.approx((0, 40))
    agent.bounds.check(95, "A", clipped=True)
    assert ("running away" in caplog.text) == warns


def test_an_open_gamma_reads_as_a_number_and_stays_open_through_a_config():
    settings = make().settings
    assert settings.reward_signals.extrinsic.gamma == 0.99
    assert make(settings=type(settings).model_validate(settings.model_dump())).horizon


def test_an_algorithms_own_windows_stay():
    class Own(DQNAgent):
        def make_windows(self):
            return replace(super().make_windows(), gamma=0.5, n_step=7)

    windows = live(make(Own), 25).windows
    assert (windows.gamma, windows.n_step) == (0.5, 7)


def test_a_life_that_was_cut_short_does_not_keep_the_horizon_short():
    agent = live(make(), 5)
    assert agent.gamma == 0.9
    assert (live(agent, 200).gamma, agent.windows.n_step) == (0.99, 3)


def test_what_the_user_sets_stays():
    for agent, gamma, n in [(make(gamma=0.99), 0.99, 3), (make(n_step=5), 0.92, 5)]:
        assert (live(agent, 25).windows.gamma, agent.windows.n_step) == (pytest.approx(gamma), n)


def test_release_1_curiosity_recordings_and_agents_with_their_own_priorities_keep_the_usual_discount():
    for agent in [make(spec=replace(SPEC, defaults_from="1.0")), make(rnd={}), make(ApexAgent)]:
        assert live(agent, 25).windows.gamma == 0.99
    assert make(R2D2Agent).horizon is make(behavioral_cloning={"demo_path": "a.demo"}).horizon is None
