import json

import numpy as np
import pytest
from click.testing import CliRunner

import cli
from agents import Agent, RandomAgent
from benchmarks.turns import WinOrBlock
from brains import Action, Brain, BrainSet, States, UserError
from brains.envs import DECIDES, TERMINATED, TRUNCATED, open_env
from tests.support.arenas import Replayed
from trainer import Trainer

TICTACTOE = "pettingzoo:classic/tictactoe-v3"


class Prefers(Agent):
    """Takes the first free cell of its list, and notes the teams that it acts and watches for."""

    def __init__(self, cells):
        self.cells, self.acted, self.watched = cells, [], []

    def get_action(self, state):
        self.acted += state.teams
        return Action(np.array([[next(cell for cell in self.cells if mask[cell])] for mask in state.masks]))

    def watch(self, experience):
        self.watched += experience.state.teams

    def step(self, experience):
        raise AssertionError("Nobody learns in a match.")


def players(agent, name="player"):
    return BrainSet([Brain(name, [agent])])


def record(wins=0, draws=0, losses=0):
    return {"wins": wins, "draws": draws, "losses": losses}


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    ("own", "other", "first", "second", "mean"),
    [
        ([0, 1, 2], [3, 4, 5], "wins", "losses", 0),  # a race for a line, which the first to move wins
        ([0, 1, 2], [3, 4, 8], "wins", "wins", 1),
        ([0, 2, 3, 7, 8], [1, 4, 5, 6, 8], "draws", "draws", 0),
    ],
)
def test_the_brains_play_each_side_and_only_their_results_count(own, other, first, second, mean, copies):
    own, other = Prefers(own), Prefers(other)
    with Trainer(TICTACTOE, num_envs=copies, progress=False) as trainer:
        assert trainer.evaluate(players(own), 3, opponent=players(other))[1] == mean
        found = trainer.evaluation.to_dict()
    assert found["sides"] == {"player (team 0)": record(**{first: 3}), "player (team 1)": record(**{second: 3})}
    assert (found["episodes"], found["brains"]["player"]["lives"], found["wins"] - found["losses"]) == (6, 6, 6 * mean)
    assert own.acted == own.watched == sorted(own.acted)
    assert other.acted == other.watched == sorted(other.acted, reverse=True)


def test_random_against_random_has_the_known_odds():
    with Trainer(TICTACTOE, seed=0, progress=False) as trainer:
        trainer.evaluate(players(RandomAgent(seed=5)), 300, opponent="random")
        first, second = trainer.evaluation.to_dict()["sides"].values()
    # Over the whole game tree, the first to move wins 58.5%, draws 12.7% and loses 28.8%.
    np.testing.assert_allclose(np.array(list(first.values())) / 300, [0.585, 0.127, 0.288], atol=0.08)
    np.testing.assert_allclose(np.array(list(second.values())) / 300, [0.288, 0.127, 0.585], atol=0.08)


def two_steps(first, last, status=TERMINATED):
    """A script for agents of the teams 0, 1, 0, 1 and so on, with each one's two rewards."""
    ticks = (DECIDES, [0.0] * len(first)), (DECIDES, first), (status, last)
    return [[(agent, status, reward, agent % 2) for agent, reward in enumerate(rewards)] for status, rewards in ticks]


def member(agent, status=DECIDES, own=0.0, shared=0.0):
    return agent, status, own + shared, agent // 3, 1 + agent // 3, shared


KNOCKED_OUT = [  # three against three: team 0 loses two members, and wins
    [member(agent) for agent in range(6)],
    [member(0, TERMINATED, -0.1), member(1, TERMINATED, -0.1), *map(member, range(2, 6))],
    [member(2, TERMINATED, shared=1), *(member(agent, TERMINATED, shared=-1) for agent in range(3, 6))],
]


def results_of(env, **limits):
    """Those of team 0 and of team 1, in one round each."""
    with Trainer(env, progress=False) as trainer:
        trainer.evaluate(players(RandomAgent(), "A"), 1, opponent="random", **limits)
        return list(trainer.evaluation.to_dict()["sides"].values())


@pytest.mark.parametrize(
    "script",
    [
        KNOCKED_OUT,
        two_steps([5, 3], [-0.001, -0.001]),  # a race whose last step only costs
        two_steps([5, 3], [-0.001, 0.1]),  # the one behind passes a checkpoint at the end
        two_steps([5, 3], [-0.1, 0.1], TRUNCATED),
        two_steps([0, 9], [1, -1]),  # the loser has collected more on the way
        two_steps([0, 0], [1, 0.5]),
        two_steps([0, 0, 0, 0], [3, 0, -1, 0]),  # two against two, in no groups
    ],
)
def test_a_match_has_one_result_for_each_side(script):
    assert results_of(Replayed(script)) == [record(wins=1), record(losses=1)]


def test_equal_sides_draw_and_so_does_a_match_that_max_t_cuts():
    assert results_of(Replayed(two_steps([1, 1], [-0.001, -0.001]))) == [record(draws=1)] * 2
    assert results_of(Replayed(two_steps([1, 0], [1, -1])), max_t=1) == [record(draws=1)] * 2


def test_a_match_that_a_reset_cuts_while_its_members_come_back_is_a_draw():
    agents = 0, 1, 3, 4
    ticks = [
        [*(member(agent, TERMINATED, -1.0) for agent in out), *map(member, agents)] for out in ((), (0, 3), (1, 4))
    ]
    assert results_of(Replayed(ticks, over=False)) == [record(draws=1)] * 2


def test_the_arenas_of_one_instance_are_told_apart_by_when_they_end():
    """Agents 0 and 3 meet, as do 1 and 2. Paired by their order, team 0 would lose once."""
    start, _, end = two_steps([0] * 4, [2, 5, 6, 1])
    script = [start, [end[0], end[3], start[1], start[2]], [end[1], end[2]]]
    assert results_of(Replayed(script, over=False)) == [record(wins=2), record(losses=2)]


def test_a_player_that_never_moved_has_its_result_and_its_score():
    env = Replayed([[(0, DECIDES, 0.0, 0)], [(0, TERMINATED, -1.0, 0), (1, TERMINATED, 1.0, 1)]], takes_turns=True)
    assert results_of(env) == [record(losses=1), record(wins=1)]
    for accumulation in {}, {"brain_reward_accumulation_fn": lambda rewards: rewards}:
        with Trainer(env, progress=False) as trainer:
            assert trainer.evaluate(players(RandomAgent(), "A"), 2, **accumulation)[1] == 0
            assert trainer.evaluation.scores == {"A": [-1, 1] * 2}


def command(*arguments):
    result = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("agent", ["dqn", "r2d2"])
def test_two_runs_meet_from_the_command_line(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, flags in enumerate([["--set", "self_play={}"], []]):
        command("train", "--env", TICTACTOE, "--agent", agent, "--steps", 40, "--run-id", seed, "--seed", seed, *flags)
    there, back = (
        json.loads(command("evaluate", "--checkpoint", f"results/{a}", "--opponent", f"results/{b}", "--json"))["sides"]
        for a, b in ((0, 1), (1, 0))
    )
    for mine, theirs in zip(there.values(), reversed(back.values()), strict=True):
        assert mine == record(theirs["losses"], theirs["draws"], theirs["wins"])
        assert sorted(mine.values()) == [0, 0, 10]
    text = command("evaluate", "--checkpoint", "results/0", "--opponent", "random", "--episodes", 2)
    assert all(word in text for word in ("Wins", "Draws", "Losses", "player (team 1)"))


@pytest.mark.parametrize(
    ("scene", "keywords", "sides"),
    [("duel", ["opposed=true"], ["West (team 0)", "East (team 1)"]), ("pond", [], ["Fish", "Frog"])],
)
def test_a_side_is_a_team_or_else_a_behaviour_and_each_arena_counts(scene, keywords, sides):
    with Trainer(f"builtin:{scene}", env_args=[*keywords, "arenas=4"], progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 2, max_t=20, opponent="random")
        assert {side: counts.total() for side, counts in trainer.evaluation.sides.items()} == dict.fromkeys(sides, 8)


@pytest.mark.parametrize(
    ("env", "opponent", "message"),
    [
        ("builtin:sides", "random", "two sides"),
        (TICTACTOE, players(Prefers([]), "Player"), "no brain 'player'. Did you mean 'Player'"),
        (TICTACTOE, Prefers([]), "not a Prefers"),
        (TICTACTOE, "no/such/run", "no.such.run"),
    ],
)
def test_a_match_that_cannot_be_played_is_refused(env, opponent, message):
    with Trainer(env, progress=False) as trainer, pytest.raises(UserError, match=message):
        trainer.evaluate(trainer.brain_set, opponent=opponent)


@pytest.mark.parametrize(
    ("moves", "column"),
    [
        ([0, 6, 0, 6, 0], 0),  # blocks a column
        ([0, 6, 0, 6, 0, 6], 0),  # wins where it could also block
        ([1, 1, 2, 2, 4], 3),  # blocks a gap in a row
        ([0, 1, 1, 2, 3, 2, 2, 3, 6, 3], 3),  # wins on a diagonal
    ],
)
def test_the_benchmarks_opponent_wins_or_blocks(moves, column):
    env = open_env("pettingzoo:classic/connect_four-v3")
    env.reset()
    rows = [env.step({"player": np.array([[move]])}) for move in moves][-1].rows["player"]
    states, agent = States.of(env.specs["player"], rows.sensors, masks=rows.masks), WinOrBlock(seed=0)
    assert {agent.get_action(states).value.item() for _ in range(10)} == {column}
