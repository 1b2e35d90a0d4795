"""Self-play: who learns, who is rated how, and that it makes a stronger player."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from agents import DQNAgent, RandomAgent
from brains import Brain, BrainSet, States
from brains.loop.acting import Step
from brains.loop.episode import Episode
from tests.support.arenas import Replayed
from tests.support.player import make_build
from tests.support.running import SMALL, curve, latest, plain
from tests.support.scripted import spec_of
from tests.trainer.test_match import KNOCKED_OUT
from trainer import Trainer, default_step_agents_fn
from trainer.config import SelfPlaySettings
from trainer.display.messages import closing
from trainer.report import write_report
from trainer.training.loop import CHECK_STEPS
from trainer.training.self_play import League


def league_of(members, **settings):
    """`members` gives each behaviour's teams."""
    league = League(lambda _: SelfPlaySettings(**settings), seed=0)
    field = league.field(BrainSet([Brain(name, [DQNAgent(spec_of(name), **SMALL)]) for name in members]))
    for name, teams in members.items():
        field.claim(spec_of(name))
        league.learners(name, teams)
    return league


def finish(league, name, team, final_reward, cut=False, truncated=False):
    league.brains[name].get_actions(replace(States.of(spec_of(name), [[0]]), teams=[team]))
    step = Step({}, {}, 0, [Episode(name, 0, team, True, cut, 1, -5.0, -5.0, 1, final_reward, truncated)], [], [])
    league.sift(step)
    return step.episodes


@pytest.mark.parametrize(("final_reward", "change"), [(0.3, 10 / 11), (0, 0.5 - 1 / 11), (-2, -1 / 11)])
def test_elo_moves_by_the_result_less_its_expectation(final_reward, change):
    league = league_of({"A": [0, 1]})
    member = league.brains["A"]
    member.face(member.pool[0])
    member.opponent.elo = 1600  # 400 points above, so ten times as likely to win
    assert finish(league, "A", 0, final_reward)
    assert (member.current.elo, member.opponent.elo) == pytest.approx((1200 + change, 1600 - change))


def test_only_a_learners_finished_games_against_others_are_rated():
    league = league_of({"A": [0, 1]})
    member = league.brains["A"]
    finish(league, "A", 0, 1)  # against itself
    member.face(member.pool[0])
    finish(league, "A", 0, 1, cut=True)
    finish(league, "A", 0, 1, truncated=True)
    assert not finish(league, "A", 1, 1)
    assert member.current.elo == member.opponent.elo == 1200


@pytest.mark.parametrize(("wins_against_past", "drift"), [(1, 0), (2, 40)])
def test_what_exploring_costs_is_not_taken_for_weakness(wins_against_past, drift):
    """It wins one game in four against itself. Only if it does better against its past has it improved."""
    league = league_of({"A": [0, 1]})
    member = league.brains["A"]
    for game in range(1000):
        finish(league, "A", 0, 1 if game % 4 < 1 else -1)
    assert member.handicaps == {0: pytest.approx(400 * np.log10(3), abs=12)}
    member.face(member.pool[0])
    for game in range(200):
        finish(league, "A", 0, 1 if game % 4 < wins_against_past else -1)
    assert member.current.elo == pytest.approx(1200 + drift, abs=3)


@pytest.mark.parametrize("teams", [(0, 1), (0, 0)])
def test_opposed_behaviours_rate_each_other_and_take_turns(teams):
    league = league_of({"A": teams[:1], "B": teams[1:]})
    finish(league, "A", 0, 1)
    assert [member.current.elo for member in league.brains.values()] == [1200.5, 1199.5]
    assert not league.advance({"A": 10**6, "B": 10**6})
    assert not league.advance({})  # with both budgets spent, nobody waits for a turn
    assert league.advance({"B": 10**6})
    assert league.learners("A", teams[:1]) + league.learners("B", teams[1:]) == [False, True]


@pytest.mark.parametrize("kind", ["dqn", "apex", "r2d2", "sac", "recurrent_sac"])
def test_frozen_opponents_play_their_own_weights_and_stay_out_of_replay(kind):
    self_play = {"save_steps": 100, "team_change": 600, "swap_steps": 100, "window": 3}
    config = {"default_settings": SMALL | {"trainer_type": kind, "self_play": self_play}}
    with Trainer("builtin:duel", config=config, progress=False) as trainer:
        (agent,), asked, taught = trainer.brain_set.agents(), [], []
        act = agent.get_action

        def get_action(state):
            if agent.training:
                asked.extend(state.teams)
            return act(state)

        def step_agents(brain_set, transitions, t):
            taught.extend(transitions["Player"]["states"].teams)
            default_step_agents_fn(brain_set, transitions, t)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(agent, "get_action", get_action)
            trainer.train(trainer.brain_set, steps=1760, step_agents_fn=step_agents)
        assert len(trainer.session.run.league.brains["Player"].pool) == 3
    assert sorted(asked) == sorted(taught)  # within a tick, an agent that restarts is asked later
    # A turn is 600 steps, after which its open episodes go on to their end.
    assert set(taught[:600]) == {0} and 600 <= taught.count(1) < 800 and taught[-100:].count(0) > 90
    assert len(agent.replay) - agent.replay.frames["first"].sum() == 1760  # less each episode's first frame


def test_opposed_behaviours_resume_with_their_ratings_and_opponents(tmp_path):
    self_play = {"save_steps": 200, "team_change": 400, "swap_steps": 100}
    config = {"default_settings": SMALL | {"self_play": self_play, "max_steps": 1000}}
    place = {"run_id": "run", "results_dir": tmp_path, "progress": False}
    with Trainer("builtin:duel", config=config, env_args=["opposed=true"], **place) as trainer:
        trainer.train(trainer.brain_set, steps=1200)
    stored = latest(tmp_path / "run")["run"]
    assert 400 <= stored["ledgers"]["East"]["steps"] < 600  # one turn and the rest of its episodes, between two others
    assert curve(tmp_path / "run", "West", "Self-play/ELO")[-1][1] == stored["league"]["clubs"]["West"]["elo"] != 1200
    with Trainer.load(tmp_path / "run", progress=False) as trainer:
        league = trainer.session.run.league
        trainer.session.runner.loop.attach(league.field(trainer.brain_set))
        assert league.brains.keys() == {"West", "East"}
        assert plain(league.state_dict()) == plain(stored["league"])
        trainer.train(trainer.brain_set)
    assert all(1000 <= stats["steps"] < 1016 for stats in latest(tmp_path / "run")["run"]["ledgers"].values())


def test_unitys_teams_take_turns(tmp_path):
    config, taught = {"default_settings": SMALL | {"self_play": {"team_change": 64}}}, []
    with Trainer(make_build(tmp_path, "duel"), config=config, progress=False) as trainer:
        step_agents = lambda _, transitions, t: taught.extend(transitions["Duelist"]["states"].teams)  # noqa: E731
        trainer.train(trainer.brain_set, steps=120, step_agents_fn=step_agents)
    assert [team for team, _ in itertools.groupby(taught)] == [0, 1]
    assert 64 <= taught.count(0) < 64 + CHECK_STEPS


@pytest.mark.parametrize(("version", "steps"), [(3, (800, 800)), (1, (1600, 0))])
def test_by_default_both_sides_learn_within_a_small_budget(version, steps):
    config = {"format_version": version, "default_settings": SMALL | {"self_play": {}}}
    with Trainer("builtin:duel", config=config, env_args=["opposed=true"], progress=False) as trainer:
        trainer.train(trainer.brain_set, n_episodes=None, steps=1600)
        learned = [trainer.brain_set[name].agents[0].limiter.steps for name in ("West", "East")]
    assert learned == pytest.approx(steps, rel=0.2)


@pytest.mark.parametrize(
    ("game", "settings", "epsilon"),
    [
        ("pettingzoo:classic/tictactoe-v3", {}, 0.25),
        ("pettingzoo:classic/tictactoe-v3", {"self_play": {}}, 0.25),
        ("builtin:duel", {}, 0.02),  # two teams, which act at once
    ],
)
def test_only_turn_based_games_keep_exploring(game, settings, epsilon):
    config = {"default_settings": settings | {"hyperparameters": {"exploration_steps": 50}}}
    with Trainer(game, config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, n_episodes=None, steps=200)
        assert trainer.brain_set.agents()[0].metrics()["Policy/Epsilon"] == pytest.approx(epsilon)


def test_a_group_is_rated_once_for_its_match_though_members_were_knocked_out():
    self_play = {"play_against_latest_model_ratio": 0, "swap_steps": 1, "team_change": 1000}
    with Trainer(
        Replayed(KNOCKED_OUT), config={"default_settings": {"self_play": self_play}}, progress=False
    ) as trainer:
        trainer.train(trainer.brain_set, n_episodes=1)
        member = trainer.session.run.league.brains["A"]
    assert (member.current.elo, member.opponent.elo) == (1200.5, 1199.5)  # one win against an equal


def test_a_side_that_has_not_had_its_turn_is_told_so_and_gets_no_model(tmp_path):
    config, place = (
        {"default_settings": {"self_play": {"team_change": 10**5}}},
        {"run_id": "run", "results_dir": tmp_path},
    )
    with Trainer("builtin:duel", config=config, env_args=["opposed=true"], progress=False, **place) as trainer:
        trainer.train(trainer.brain_set, steps=64)
        text = closing(trainer.session.run, trainer.run_dir, False)
    for shown in text, write_report([trainer.run_dir], tmp_path / "report.html").read_text(encoding="utf-8"):
        assert shown.count("has not had its turn") == 1 and "no steps" not in shown
    assert "East.onnx" not in text and [path.name for path in trainer.run_dir.glob("*.onnx")] == ["West.onnx"]


def test_self_play_without_an_opponent_says_so(caplog):
    with Trainer("gym:CartPole-v1", config={"default_settings": {"self_play": {}}}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=40)
    assert "Self-play found no opponent" in caplog.text


def win_rate(snapshot, opponent):
    """Over 320 games, half from each side. A draw is no win."""
    wins = []
    with Trainer("builtin:duel", seed=100, env_args=["opposed=true"], progress=False) as trainer:
        for own, other in (("West", "East"), ("East", "West")):
            trainer.evaluate(BrainSet([Brain(own, [snapshot]), Brain(other, [opponent])]), 10)
            wins += [score > 0 for score in trainer.evaluation.scores[own]]
    return np.mean(wins)


def test_the_final_agent_beats_random_play_and_its_early_snapshots():
    self_play = {"save_steps": 2500, "team_change": 20_000, "window": 100}
    with Trainer("builtin:duel", config={"default_settings": {"self_play": self_play}}, progress=False) as trainer:
        trainer.train(trainer.brain_set, n_episodes=None)
        (final,), member = trainer.brain_set.agents(), trainer.session.run.league.brains["Player"]
    early = [DQNAgent(final.spec) for _ in range(2)]
    for agent, snapshot in zip(early, member.pool, strict=False):
        agent.set_weights(snapshot.weights)
    rates = [win_rate(final, opponent) for opponent in (RandomAgent(), *early)]
    assert min(rates) >= 0.8
    assert win_rate(early[0], RandomAgent()) < 0.65  # the control
    assert member.current.elo > 1200
