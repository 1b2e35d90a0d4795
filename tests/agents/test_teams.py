"""Team credit: what a team is paid, and its loss against a twin that knows only the game's own record."""

import math
import pickle
from functools import cache

import numpy as np
import pytest
import torch

from agents import DQNAgent, R2D2Agent, SACAgent
from agents.losses import n_step, over_members, rescale, unscale
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Experience, Sensor, States
from brains.envs.pool import EnvPool
from brains.loop import Loop
from brains.loop.rules import Rules
from tests.support.feeding import PLAIN, measure, sample, unsettle
from tests.support.team_games import Crowd

GAMMA = 0.9
GROUPED = BrainSpec("Grouped", PLAIN.sensors, PLAIN.actions, grouped=True)
SMALL = {"hidden_units": 16, "normalize": False, "seed": 0, "gamma": GAMMA, "huber": False, "clip_targets": False}


def test_worked_sums_and_returns():
    values = torch.tensor([[1.0, 10], [2, 20], [4, 40]])
    assert over_members(values, torch.tensor([[0, 2], [1, 3], [3, 3]])).tolist() == [[5, 50], [2, 20], [0, 0]]
    rewards, discounts = np.array([[1.0], [2], [4], [0]]), np.array([[0.5], [0.25], [0.5], [1]])
    returns, products = n_step(rewards, discounts, n=3)
    assert (returns.tolist(), products.tolist()) == ([[1 + 1 + 0.5], [2 + 1]], [[0.0625], [0.125]])


class Script:
    """Tells an agent of ticks, each a dict from slot to (what happens, own reward, group reward)."""

    def __init__(self, spec=GROUPED, groups=None, copies=1, teams=None, **settings):
        self.agent, self.waiting = DQNAgent(spec, team_credit=True, **SMALL | settings), {}
        self.groups, self.copies, self.teams = groups or [1] * 9, copies, teams or [0] * 9
        self.agent.set_warmup(True)

    def states(self, slots, ages, shares=None):
        about = slots, ages, [self.teams[slot] for slot in slots], [0.0] * len(slots), self.copies
        sensors = (np.array([[slot, age, 0] for slot, age in zip(slots, ages, strict=True)], np.float32),)
        return States(self.agent.spec, sensors, None, *about, [self.groups[slot] for slot in slots], shares)

    def play(self, *ticks):
        for tick in ticks:
            ages = {slot: self.waiting.pop(slot) + 1 for slot in tick if slot in self.waiting}
            if slots := list(ages):
                fates, own, shares = map(list, zip(*map(tick.get, slots), strict=True))
                before = self.states(slots, [age - 1 for age in ages.values()])
                after = self.states(slots, list(ages.values()), shares)
                endings = [fate != "acts" for fate in fates], [fate == "times out" for fate in fates]
                self.agent.step(Experience(before, [0] * len(slots), np.add(own, shares).tolist(), after, *endings))
            if deciding := {slot: ages.get(slot, 0) for slot in tick if tick[slot][0] == "acts"}:
                self.agent.get_action(self.states(list(deciding), list(deciding.values())))
                self.waiting |= deciding
        return self

    def frames(self):
        """Each stored frame of a team, as its reward, its duration, and the (slot, age) of each member."""
        teams, seen = self.agent.buffer.sampler.replay, self.agent.replay.frames["sensor0"]
        return [
            (float(frame["reward"]), float(frame["duration"]), [tuple(seen[row, :2]) for row in rows if row >= 0])
            for frame, rows in zip(teams.frames[: len(teams)], teams.members, strict=False)
        ]


START = "acts", 0, 0


def test_the_group_reward_counts_once_and_goes_on_after_a_death():
    script = Script().play(
        {0: START, 1: START},
        {0: ("acts", 1, 16), 1: ("acts", 2, 16)},
        {0: ("dies", 4, 32)},  # between two decisions
        {1: ("acts", 0, 32 + 64)},
        {1: ("dies", 8, 128)},
    )
    assert script.frames() == [
        (0, 0, [(0, 0), (1, 0)]),
        (1 + 2 + 16, 1, [(0, 1), (1, 1)]),
        (4 + 32 + 64, 1, [(1, 2)]),
        (8 + 128, 1, []),
    ]


def test_what_is_rewarded_just_after_a_death_on_the_last_tick_counts():
    script = Script().play({0: START, 1: START}, {0: ("dies", 0, 0), 1: ("dies", 0, 1)})
    assert script.frames()[-1] == (1, 1, [])


def test_members_that_decide_on_different_ticks_and_join():
    """The group earns 1, 2, 4, ... on the ticks after the first. Slot 1 joins on a tick when nobody else reports."""
    script = Script().play(
        {0: START},
        {1: START},
        {0: ("acts", 0, 1 + 2)},
        {1: ("acts", 0, 2 + 4)},
        {0: ("acts", 0, 4 + 8), 1: ("acts", 0, 8)},
        {1: ("acts", 0, 16)},
        {0: ("dies", 0, 16 + 32), 1: ("times out", 0, 32)},
    )
    assert script.frames() == [
        (0, 0, [(0, 0)]),
        (0, 0, [(0, 0), (1, 0)]),
        (3, 0.5, [(0, 1), (1, 0)]),
        (0, 0.5, [(0, 1), (1, 1)]),
        (12, 1, [(0, 2), (1, 2)]),
        (16, 0.5, [(0, 2), (1, 3)]),
        (32, 1, [(1, 4)]),  # the time limit's last observation is bootstrapped from
    ]


@pytest.mark.parametrize(("ticks", "duration"), [([{0: START, 1: START}], 1), ([{0: START}, {1: START}], 0.5)])
def test_curiosity_rewards_a_team_by_the_time_that_passes(ticks, duration):
    agent = Script(rnd={}, n_step=1).play({0: START, 1: START}, *ticks * 5).agent
    agent.end_lives([0, 1])
    agent.buffer.sampler.members.bonus = lambda sensors, learn: np.full(len(sensors[0]), 3, np.float32)
    batch = sample(agent, 20)[2]
    assert batch.r_t == pytest.approx(3 * duration) and batch.discount_t == pytest.approx(GAMMA**duration)
    assert agent.buffer.bounds.limits == pytest.approx((0, 3 / (1 - GAMMA)))


def test_a_members_time_limit_is_not_the_teams_end_and_a_cut_is():
    script = Script().play({0: START, 1: START}, {0: ("times out", 0, 0), 1: ("acts", 1, 0)}, {1: ("acts", 2, 0)})
    script.agent.end_lives([1])
    assert script.frames() == [(0, 0, [(0, 0), (1, 0)]), (1, 1, [(1, 1)])]
    assert not script.agent.buffer.sampler.replay.frames["terminal"].any()


def test_a_member_can_change_groups():
    script = Script(groups=[1, 1, 2]).play(dict.fromkeys(range(3), START))
    script.groups[1] = 2
    script.play(dict.fromkeys(range(3), ("acts", 1, 0)), dict.fromkeys(range(3), ("dies", 4, 0)))
    assert script.frames() == [
        *((0, 0, [(0, 0), (1, 0)]), (2, 1, [(0, 1)]), (4, 1, [])),
        *((0, 0, [(2, 0)]), (1, 1, [(2, 1), (1, 1)]), (8, 1, [])),
    ]


@pytest.mark.parametrize(
    ("where", "teams"),
    [
        ({"groups": [1, 2, 1, 2]}, [[0, 2], [1, 3]]),
        ({"groups": [1, 1, 1, 1], "copies": 2}, [[0, 2], [1, 3]]),
        ({"groups": [0, 0, 1, 1]}, [[0], [1], [2, 3]]),
        ({"spec": PLAIN, "groups": [0] * 4, "teams": [0, 1, 0, 1]}, [[0, 1, 2, 3]]),
        ({"spec": PLAIN, "groups": [0] * 4, "copies": 2}, [[0, 2], [1, 3]]),
    ],
)
def test_who_is_in_a_team(where, teams):
    script = Script(**where).play(dict.fromkeys(range(4), START), {slot: ("dies", 2**slot, 0) for slot in range(4)})
    assert [[slot for slot, _ in members] for _, _, members in script.frames()[::2]] == teams
    assert [reward for reward, _, _ in script.frames()[1::2]] == [sum(2**slot for slot in team) for team in teams]


def play(players, games, ticks, each_tick=lambda: None):
    """Plays the games in copies of one loop, and is cut once on the way."""
    brain_set, loop = BrainSet([Brain("Crowd", [players])]), Loop(EnvPool(lambda copy, _: games[copy], len(games)))
    for _ in range(2):
        steps = loop.play(brain_set, Rules())
        for _, step in zip(range(ticks // 2), steps, strict=False):
            step.teach(brain_set)
            each_tick()
        steps.close()


class Twin:
    """Finds a team's step in the games' records by what its members saw, and computes its loss one by one."""

    def __init__(self, agent, games):
        self.agent, self.matches = agent, [match for game in games for match in game.matches]
        self.recurrent, self.q = agent.layout.recurrent, cache(self.unroll)
        self.places = {
            frozenset(body.seen[age][0].tobytes() for body, age in members): (match, t)
            for match in self.matches
            for t, (_, _, members) in enumerate(match)
        }

    def find(self, row):
        rows = self.agent.buffer.sampler.replay.members[row]
        return self.places[frozenset(self.agent.replay.frames["sensor0"][each].tobytes() for each in rows if each >= 0)]

    def unroll(self, network, body):
        """Its values [rows, A] at each of its rows."""
        seen = torch.tensor(np.array([observation for observation, _ in body.seen]))
        if not self.recurrent:
            return network([seen])
        state, values = torch.zeros(1, self.agent.policy.memory_size), []
        actions = self.agent.grid.one_hot(np.array(body.actions, np.float32).reshape(-1, 2))
        for observation, previous in zip(seen, [torch.zeros(5), *torch.tensor(actions)], strict=False):
            q, state = network([observation[None]], previous[None], torch.zeros(1, 1), state)
            values.append(q[0])
        return values

    def value(self, body, age):
        online, target = (
            self.q(network, body)[age] for network in (self.agent.network, self.agent.learner.target.network)
        )
        allowed = online.where(torch.tensor(body.seen[age][1]), -math.inf)
        return (target[allowed[:3].argmax()] + target[3 + allowed[3:].argmax()]).item() / 2

    def errors(self, match, t, end):
        """Of each branch."""
        total, discount = 0.0, 1.0
        for (_, _, members), (reward, steps, _) in zip(match[t:end], match[t + 1 : end + 1], strict=True):
            total, discount = total + discount * reward, discount * GAMMA ** (steps / len(members))
        value = sum(self.value(*member) for member in match[end][2])
        y = rescale(total + discount * unscale(value)) if self.recurrent else total + discount * value
        return (sum(self.taken(*member) for member in match[t][2]) - y).numpy()

    def taken(self, body, age):
        """Each branch's value of the action, and what advantage learning takes off its target."""
        q = self.q(self.agent.network, body)[age]
        taken, allowed = q[body.actions[age] + [0, 3]], q.where(torch.tensor(body.seen[age][1]), -math.inf)
        gaps = torch.stack([allowed[:3].max(), allowed[3:].max()]) - taken
        return taken + (0.8 * gaps).clamp(max=(0.1 if self.recurrent else 0.25) * self.agent.unit)

    @torch.no_grad()
    def check(self, count):
        agent, teams = self.agent, self.agent.buffer.sampler.replay
        trace, n = agent.windows.trace, agent.windows.n_step
        items, _, batch = sample(agent, count)
        rows, real = teams.window(items, trace + n - 1, "explored" if not self.recurrent else None)
        losses, compared, outcome = [], [], measure(agent, batch)
        for row, length in zip(rows[0], real.sum(axis=0), strict=True):
            match, start = self.find(row)
            steps = range(start, start + min(trace, length))
            losses.append([(self.errors(match, t, min(t + n, start + length)) ** 2).mean() / 2 for t in steps])
            # R2D2 values a time limit's frame as if it came earlier, which has a test of its own.
            ends_out_of_time = any(age == len(body.actions) for body, age in match[start + length][2])
            compared.append(not (self.recurrent and ends_out_of_time))
        expected = np.array([sum(each) for each in losses]) * count / sum(map(len, losses))
        assert sum(compared) > count / 4
        assert outcome.losses[compared] == pytest.approx(expected[compared], rel=1e-3, abs=1e-4)


def crowd_agent(cls, **settings):
    recurrent = (
        {"sequence_length": 4, "memory_size": 8, "burn_in": 200, "leftover_memory": 0} if cls is R2D2Agent else {}
    )
    exploring = {"exploration_schedule": "constant", "exploration_initial_eps": 0.2}
    agent = cls(Crowd().specs["Crowd"], buffer_init_steps=10**6, **SMALL | recurrent | exploring | settings)
    unsettle(agent)
    return agent


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
def test_the_loss_is_that_of_the_games_own_record(cls):
    agent, games = crowd_agent(cls), [Crowd(0), Crowd(1)]
    play(agent, games, 120)
    for _ in range(1 if cls is R2D2Agent else 4):  # the backend records it too
        Twin(agent, games).check(64 if cls is R2D2Agent else 32)  # of R2D2's, only about half can be compared
    recorded = sum(len(match) - 1 for game in games for match in game.matches)
    assert 0.9 * recorded < agent.buffer.sampler.replay.items * agent.windows.period < 1.3 * recorded


@pytest.mark.parametrize("prioritized", [True, False])
def test_no_step_outlives_a_members_frame(prioritized):
    agent, games = crowd_agent(DQNAgent, buffer_size=200, prioritized=prioritized), [Crowd(0)]
    twin, ticks = lambda: Twin(agent, games).check(24), iter(range(10**6))
    play(agent, games, 500, lambda: next(ticks) % 40 == 39 and twin())
    assert agent.replay.written > 5 * 200
    teams = agent.buffer.sampler.replay
    assert 20 < teams.items == teams._is_item.sum()


def test_the_chunks_of_several_actors_do_not_mix():
    agent, games = crowd_agent(DQNAgent), [Crowd(0), Crowd(1)]
    deliveries = [[], []]
    for number, own in enumerate(deliveries):
        actor = pickle.loads(pickle.dumps(agent.make_actor(number, (0, 1))))
        play(actor, [games[number]], 100, lambda actor=actor, own=own: own.append(actor.take_chunks()))
    for both in zip(*deliveries, strict=True):
        for number, (chunks, steps) in enumerate(both):
            agent.receive(chunks, steps, number)
    Twin(agent, games).check(64)


def test_a_stored_replay_keeps_its_teams():
    agent, games = crowd_agent(DQNAgent, buffer_size=300), [Crowd(0), Crowd(1)]
    play(agent, games[:1], 200)
    again = crowd_agent(DQNAgent, buffer_size=300)
    again.load_state_dict(agent.state_dict())
    assert again.buffer.sampler.replay.items == agent.buffer.sampler.replay.items > 0
    play(again, games[1:], 40)
    Twin(again, games).check(64)


def test_a_replay_that_holds_no_whole_team_is_named(caplog):
    script = Script()
    script.agent = DQNAgent(GROUPED, buffer_size=16, buffer_init_steps=0)
    script.play(*[dict.fromkeys(range(9), START)] * 40)
    assert caplog.text.count("too small to hold all the members") == 1


def test_sacs_critics_add_up():
    spec = BrainSpec("Pair", (Sensor("x", (3,)),), ActionSpec((3,)), grouped=True)
    script = Script(spec)
    agent = script.agent = SACAgent(spec, hidden_units=16, normalize=False, seed=0)
    unsettle(agent)
    script.play({0: START, 1: START}, {0: ("dies", 1, 4), 1: ("dies", 2, 4)})
    batch = sample(agent, 1)[2]
    with torch.no_grad():
        q = agent.network.q(agent.network.features([torch.tensor([[0.0, 0, 0], [1, 0, 0]])]), torch.zeros(2, 0))
    expected = sum((critic[:, 0].sum().item() - 7) ** 2 / 2 for critic in q)
    noise = np.zeros((len(batch.a_tm1), 0), np.float32)
    assert measure(agent, batch._replace(noise=noise)).total == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("cls", "taped"), [(DQNAgent, True), (R2D2Agent, False)])
def test_batches_that_never_repeat_their_shape_are_not_recorded(cls, taped):
    agent = crowd_agent(cls)
    play(agent, [Crowd(0)], 60)
    agent.learn_from_replay()
    assert bool(agent.learner.optimizers[0].compiled.recordings) == taped
