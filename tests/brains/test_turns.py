import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

from brains.envs import (
    DECIDES,
    TERMINATED,
    TRUNCATED,
    ActionRepeat,
    EnvOptions,
    FrameStack,
    RewardScale,
    TimeLimit,
    open_env,
    wrap,
)
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor


def tictactoe():
    return pettingzoo.make("aec", "classic/tictactoe-v3")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "source",
    [
        "pettingzoo:classic/tictactoe-v3",
        "pettingzoo:classic/tictactoe",
        "pettingzoo:pettingzoo.classic.tictactoe_v3",
        tictactoe,
        lambda: turn_based_aec_to_parallel(tictactoe()),
    ],
)
def test_tictactoe_is_played_as_pettingzoo_plays_it(source):
    env, twin, rng, results = open_env(source), tictactoe(), np.random.default_rng(0), set()
    assert env.specs == {"player": BrainSpec("player", (Sensor("observation", (3, 3, 2)),), ActionSpec((9,)))}
    for _ in range(20):
        tick, _ = env.reset(train_mode=False), twin.reset()
        while not tick.over:
            rows, player = tick.rows["player"], twin.possible_agents.index(twin.agent_selection)
            seen = twin.last()[0]
            assert (rows.ids, rows.teams, rows.status, rows.rewards) == ([player], [player], [DECIDES], [0])
            np.testing.assert_equal((rows.sensors[0][0], rows.masks[0]), (seen["observation"], seen["action_mask"]))
            move = env.specs["player"].actions.random(rng, 1, rows.masks)
            tick, _ = env.step({"player": move}), twin.step(move.item())
        rows = tick.rows["player"]
        assert rows.status == [TERMINATED] * 2
        assert dict(zip(rows.teams, rows.rewards, strict=True)) == dict(enumerate(twin.rewards.values()))
        results.add(twin.rewards["player_1"])
    assert results == {-1, 0, 1}


class Ring(pettingzoo.AECEnv):
    """Move n pays everyone n. The second puts p_0 out, p_2 then moves twice, and the fifth meets a limit."""

    possible_agents = ("p_0", "p_1", "p_2")
    order = ("p_0", "p_1", "p_2", "p_2", "p_1", "p_2")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return [self.moves]

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "p_0", 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = (
            dict.fromkeys(self.agents, start) for start in (0, 0, False, False, {})
        )

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict.fromkeys(self.agents, self.moves)
        self._accumulate_rewards()
        self.terminations = {agent: (agent, self.moves) == ("p_0", 2) for agent in self.agents}
        self.truncations = dict.fromkeys(self.agents, self.moves == 5)
        self.agent_selection = self.order[self.moves]
        self._deads_step_first()


class AbruptRing(Ring):
    """Ends by emptying its list of agents."""

    def step(self, action):
        super().step(action)
        if self.moves == 5:
            self.agents = []


def play(game):
    env = open_env(game)
    ticks = [env.reset()]
    while not ticks[-1].over:
        ticks.append(env.step({"p": np.array([[0]])}))
    return [sorted(zip(t.rows["p"].ids, t.rows["p"].status, t.rows["p"].rewards, strict=True)) for t in ticks]


@pytest.mark.parametrize("game", [Ring, AbruptRing])
def test_a_player_gets_all_reward_since_its_last_move(game):
    assert play(game) == [
        [(0, DECIDES, 0)],
        [(1, DECIDES, 0)],
        [(0, TERMINATED, 1 + 2), (2, DECIDES, 0)],
        [(2, DECIDES, 3)],
        [(1, DECIDES, 2 + 3 + 4)],
        [(1, TRUNCATED, 5), (2, TRUNCATED, 4 + 5)],
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_was_dead_step": lambda self, action: None}, "selects 'p_0' again after its end.*_was_dead_step"),
        ({"reset": lambda self: None}, "def reset"),
        ({"reset": lambda self, seed: None}, "Set self.agents and self.agent_selection"),
    ],
)
def test_mistakes_in_a_turn_based_game_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        play(type("Slip", (Ring,), changes))


class Coins(Ring):
    """Each of six moves gives its player 1. Each keyword turns off one line of the bookkeeping."""

    possible_agents = ("p_0", "p_1")

    def __init__(self, zeroes=True, accumulates=range(7), fills_rewards=True):
        self.zeroes, self.accumulates, self.fills_rewards = zeroes, accumulates, fills_rewards

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += 1
        if self.zeroes:
            self._cumulative_rewards[mover] = 0
        self._clear_rewards()
        (self.rewards if self.fills_rewards else self._cumulative_rewards)[mover] = 1
        if self.moves in self.accumulates:
            self._accumulate_rewards()
        self.agent_selection = self.agents[self.moves % 2]
        self.terminations = dict.fromkeys(self.agents, self.moves == 6)


class Rounds(Coins):
    """Gives both players 1 after each round, and leaves that in `rewards` during the next."""

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[self.agent_selection] = 0
        if self.moves % 2 == 0:
            self.rewards = dict.fromkeys(self.agents, 1)
            self._accumulate_rewards()
        self.agent_selection = self.agents[self.moves % 2]
        self.terminations = dict.fromkeys(self.agents, self.moves == 6)


class Halved(BaseWrapper):
    def last(self, observe=True):
        observation, reward, *rest = super().last(observe)
        return observation, reward / 2, *rest


@pytest.mark.parametrize(
    ("game", "score"), [(Coins(), 3), (Coins(fills_rewards=False), 3), (Rounds(), 3), (Halved(Coins()), 1.5)]
)
def test_a_game_whose_cumulative_rewards_are_right_is_scored_by_them(game, score):
    rows = [row for tick in play(game) for row in tick]
    assert [sum(reward for player, _, reward in rows if player == each) for each in (0, 1)] == [score, score]


@pytest.mark.parametrize(
    ("game", "found"),
    [
        (Coins(zeroes=False), r"2 in _cumulative_rewards\['p_0'\]"),
        (Coins(accumulates=()), r"0 in _cumulative_rewards\['p_0'\]"),
        (Coins(accumulates=range(6)), r"0 in _cumulative_rewards\['p_1'\]"),  # all but the last move
    ],
)
def test_cumulative_rewards_that_do_not_add_up_are_refused(game, found):
    with pytest.raises(UserError, match=f"Coins has {found}.* add up to 1.*= 0.*_accumulate_rewards"):
        play(game)


class Fold(Ring):
    """The first player gives up at once, and the others never move."""

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.rewards, self.terminations = {"p_0": -2, "p_1": 0.5, "p_2": 1.5}, dict.fromkeys(self.agents, True)
        self._accumulate_rewards()


class AbruptFold(Fold):
    def step(self, action):
        super().step(action)
        self.agents = []


@pytest.mark.parametrize("game", [Fold, AbruptFold])
def test_a_player_that_never_moved_has_an_ending_with_its_reward(game):
    assert play(game) == [[(0, DECIDES, 0)], [(0, TERMINATED, -2), (1, TERMINATED, 0.5), (2, TERMINATED, 1.5)]]


@pytest.mark.parametrize("wrapper", [FrameStack(2), ActionRepeat(2), TimeLimit(5), RewardScale(1)])
def test_wrappers_pass_on_the_ending_of_a_player_that_never_moved(wrapper):
    env = wrap(open_env(Fold), [wrapper])
    env.reset()
    rows = env.step({"p": np.array([[0]])}).rows["p"]
    assert (rows.status, rows.rewards) == ([TERMINATED] * 3, [-2, 0.5, 1.5])


def test_a_conversion_to_parallel_under_another_wrapper_is_refused():
    with pytest.raises(UserError, match="never played"):
        open_env(BaseParallelWrapper(turn_based_aec_to_parallel(tictactoe())))


@pytest.mark.parametrize(
    ("source", "teams"),
    [
        ("mpe2.simple_spread_v4", {"agent": [0, 0, 0]}),
        ("mpe2.simple_adversary_v3", {"adversary": [0], "agent": [1, 1]}),
        ("classic/rps-v2", {"player": [0, 1]}),
    ],
)
def test_the_sides_of_parallel_games(source, teams):
    if source.startswith("mpe2"):
        pytest.importorskip(source)  # the release for Python 3.10 has older games
    assert {name: rows.teams for name, rows in open_env(f"pettingzoo:{source}").reset().rows.items()} == teams


def test_in_training_the_teams_take_turns_to_move_first():
    env = open_env(tictactoe)
    first_movers = [env.reset(train_mode).rows["player"].teams for train_mode in (True, True, True, False, False)]
    assert first_movers == [[0], [1], [0], [0], [0]]


def test_connect_four_is_an_image_and_can_be_drawn():
    env = open_env("pettingzoo:classic/connect_four-v3", EnvOptions(render=True))
    assert env.specs["player"].sensors == (Sensor("observation", (2, 6, 7), "camera"),)
    env.reset()
    assert env.render().shape[2] == 3
