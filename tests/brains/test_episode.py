"""Rounds in a game whose episodes run on from one to the next."""

import itertools
import random
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brains.envs import DECIDES, TERMINATED, Env, Rows, Tick
from brains.envs.pool import EnvPool
from brains.envs.wrappers.builtin import ActionRepeat, RewardScale, TimeLimit, wrap
from brains.loop import Loop
from brains.loop.rules import Rules
from tests.support.scripted import Scripted, echoes, lockstep, spec_of
from trainer.callbacks import Goal
from trainer.training.evaluation import Allowance, evaluate

DISTURBED = 1000  # paid for the first step after a reset


class RunningOn(Env):
    """Each agent draws the length of an episode, earns 1 for each step (its group a quarter), and then rests."""

    runs_on = True

    def __init__(self, lengths, bodies=1, rest=0, new_ids=False, seed=0):
        self.specs = {"A": spec_of("A")}
        self.lengths, self.bodies, self.rest, self.new_ids = lengths, bodies, rest, new_ids
        self.rng, self.ids = random.Random(seed), itertools.count(bodies)
        self.resets = 0

    def reset(self, train_mode=True):
        self.resets += 1
        self.scripts = [self.live(body) for body in range(self.bodies)]
        return self.step({})

    def live(self, body):
        """Yields the agent's rows of each tick: (id, status, reward)."""
        rows, bonus = [], DISTURBED
        while True:
            yield [*rows, (body, DECIDES, 0.0)]
            for _ in range(self.rng.choice(self.lengths) - 1):
                yield [(body, DECIDES, 1.0 + bonus)]
                bonus = 0
            rows, bonus = [(body, TERMINATED, 1.0 + bonus)], 0
            for _ in range(self.rest):
                yield rows
                rows = []
            body = next(self.ids) if self.new_ids else body

    def step(self, actions):
        rows = sorted((row for script in self.scripts for row in next(script)), key=lambda row: row[1] == DECIDES)
        if not rows:
            return Tick({})
        ids, status, rewards = map(list, zip(*rows, strict=True))
        marks, shares = np.zeros((len(ids), 1), np.float32), [reward / 4 for reward in rewards]
        return Tick({"A": Rows(ids, status, (marks,), rewards, groups=[7] * len(ids), group_rewards=shares)})


def loop_of(*envs):
    return Loop(EnvPool(lambda copy, _: envs[copy], len(envs)))


def play(envs, rounds, brain_set=None, **rules):
    """Returns the results and the scored episodes."""
    brain_set, results, episodes = brain_set or echoes(*envs[0].specs), [], []
    for step in loop_of(*envs).play(brain_set, Rules(**rules), rounds):
        step.teach(brain_set)
        results += step.results
        episodes += [episode for episode in step.episodes if episode.scored]
    return results, episodes


@pytest.mark.parametrize(("bodies", "rest", "new_ids"), [(2, 0, False), (2, 4, False), (4, 4, True)])
def test_neither_short_nor_long_episodes_are_favoured(bodies, rest, new_ids):
    """Episodes of 1 and 9 steps are equally likely. Those under way at some moment have a mean of 8.2."""
    env = RunningOn([1, 9], bodies, rest, new_ids)
    results, episodes = play([env], 1500)
    assert env.resets == 1
    assert {episode.score for episode in episodes} == {1, 9}
    for scores in ([episode.score for episode in episodes], [result.score for result in results]):
        assert np.mean(scores) == pytest.approx(5, abs=3 * 4 / np.sqrt(1500 * bodies))


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(1, 8), min_size=1, max_size=3),
    bodies=st.integers(1, 4),
    rest=st.integers(0, 1),
    copies=st.integers(1, 3),
    accumulate=st.sampled_from([{}, {"accumulate_rewards": lambda rewards: rewards}]),
)
def test_each_slot_scores_one_whole_episode_and_no_episode_is_cut(lengths, bodies, rest, copies, accumulate):
    envs, brain_set = [RunningOn(lengths, bodies, rest, seed=instance) for instance in range(copies)], echoes("A")
    results, episodes = play(envs, 7, brain_set, max_t=max(lengths) + 1, **accumulate)
    assert [env.resets for env in envs] == [1] * copies
    shares = {instance: len(range(instance, 7, copies)) for instance in range(copies)}
    assert Counter(result.instance for result in results) == shares
    assert Counter(episode.slot for episode in episodes) == {
        slot: shares[slot % copies] for slot in range(bodies * copies)
    }
    assert all(
        episode.score == episode.length == 4 * episode.group_score and episode.length in lengths for episode in episodes
    )
    for instance in shares:
        scores = np.reshape([episode.score for episode in episodes if episode.slot % copies == instance], (-1, bodies))
        assert [result.score for result in results if result.instance == instance] == pytest.approx(scores.mean(axis=1))
    assert not any(experience.truncated.any() for experience in brain_set["A"].agents[0].experiences)


def test_no_episode_is_wasted_where_all_end_together():
    brain_set = echoes("A")
    results, _ = play([RunningOn([3], bodies=2)], 4, brain_set)
    assert [(result.t, result.score) for result in results] == [(6, 3), (3, 3), (3, 3), (3, 3)]
    assert len(brain_set["A"].agents[0].steps()) == 2 * 15


@pytest.mark.parametrize("accumulate", [{}, {"accumulate_rewards": lambda rewards: rewards}])
def test_what_an_episode_earns_before_its_first_decision_is_scored_but_not_taught(accumulate):
    script = lockstep(A=[2])
    script[2]["A"][1] = (0, DECIDES, 20, 0.5)
    env, brain_set = Scripted(script), echoes("A")
    env.runs_on = True
    (result,), (episode,) = play([env], 1, brain_set, **accumulate)
    assert (result.score, episode.score, episode.learning_reward) == (2.5, 2.5, 2)
    assert [step[3] for step in brain_set["A"].agents[0].steps()] == [1] * 4


def test_episodes_of_max_t_steps_are_not_cut_for_the_time_spent_waiting():
    env = RunningOn([7, 10], bodies=3)
    results, episodes = play([env], 20, max_t=10)
    assert env.resets == 1 and max(result.t for result in results) > 10
    assert {episode.score for episode in episodes} == {7, 10}


@pytest.mark.parametrize("accumulate", [{}, {"accumulate_rewards": lambda rewards: rewards}])
def test_episodes_that_never_end_are_scored_and_reset_at_max_t(accumulate):
    env, brain_set = RunningOn([99], bodies=2), echoes("A")
    results, episodes = play([env], 3, brain_set, max_t=5, **accumulate)
    assert env.resets == 3
    assert [result[1:] for result in results] == [(5, DISTURBED + 5, True, 2)] * 3
    assert [episode.cut for episode in episodes] == [True] * 6
    assert [step[-1] for step in brain_set["A"].agents[0].steps()] == ([False] * 8 + [True] * 2) * 3


@pytest.mark.parametrize("accumulate", [{}, {"accumulate_rewards": lambda rewards: rewards}])
def test_a_time_limit_that_ends_the_first_episodes_scores_them(accumulate):
    results, episodes = play([wrap(RunningOn([99], bodies=2), [TimeLimit(4)])], 2, **accumulate)
    assert [result.score for result in results] == [DISTURBED + 4] * 2
    assert [(episode.truncated, episode.cut) for episode in episodes] == [(True, False)] * 4


def test_own_criteria_end_an_episode_in_the_books_alone():
    env, brain_set = Scripted(lockstep(A=[2], B=[99])), echoes("A", "B")
    env.runs_on = True
    results, _ = play([env], 3, brain_set, end_round=np.any)
    assert [(result.t, result.score, result.cut_episodes) for result in results] == [(4, 3, 1), (2, 2, 1), (2, 2, 1)]
    assert len(env.resets) == 1
    assert not any(done for *_, done, _ in brain_set["B"].agents[0].steps())


def test_a_slot_that_stays_empty_holds_up_no_episode():
    script = lockstep(60, A=[3, 2])
    for tick in script[2:]:
        tick["A"] = [row for row in tick["A"] if row[0] == 0 or (tick is script[2] and row[1] == TERMINATED)]
    env = Scripted(script)
    env.runs_on = True
    results, _ = play([env], 4)
    assert [(result.t, result.score) for result in results] == [(23, 3), (4, 3), (3, 3), (3, 3)]


def test_agents_that_wait_for_a_reset_get_the_flag_named(caplog):
    script = lockstep(40, A=[2], B=[3])
    for at, tick in enumerate(script[3:]):
        tick["B"] = tick["B"][:1] if not at else []
    env = Scripted(script)
    env.runs_on = True
    play([env], 2, max_t=5)
    assert caplog.text.count("The agents of 'B' ended") == caplog.text.count("--reset-each-episode") == 1


@pytest.mark.parametrize("rest", [0, 2])
def test_an_evaluation_takes_over_with_no_reset_and_scores_only_its_own_episodes(rest):
    envs, brain_set = [RunningOn([5, 8], 3, rest, seed=instance) for instance in range(2)], echoes("A")
    loop, (agent,), scores = loop_of(*envs), brain_set.agents(), []
    with closing(loop.play(brain_set, Rules())) as steps:
        for tick, step in zip(range(400), steps, strict=False):
            step.teach(brain_set)
            scores += [episode.score for episode in step.episodes if episode.scored]
            if tick % 47 == 3:
                evaluation = evaluate(loop, brain_set, Rules(), Goal(), 4, Allowance(np.inf, np.inf))
                assert (len(evaluation.episodes), len(evaluation.scores["A"])) == (4, 12)
                assert set(evaluation.scores["A"]) <= {5, 8}
    assert [env.resets for env in envs] == [1, 1]
    assert len(scores) > 50 and set(scores) == {5, 8}
    for experiences in (agent.experiences, agent.watched):  # no episode passes from one mode into the other
        next_age = {}
        for experience in experiences:
            for slot, age in zip(experience.state.slots, experience.state.ages, strict=True):
                assert age in (0, next_age.get(slot))
                next_age[slot] = age + 1


@pytest.mark.parametrize(
    ("wrappers", "rewards"),
    [
        ([], [1] * 4),
        ([RewardScale(2), ActionRepeat(3)], [6, 2]),
        ([ActionRepeat(3), RewardScale(2), RewardScale(3), TimeLimit(9)], [18, 6]),
    ],
)
def test_groups_and_their_share_of_the_reward_pass_through_wrappers(wrappers, rewards):
    brain_set = echoes("A")
    _, (episode,) = play([wrap(RunningOn([4]), wrappers)], 1, brain_set)
    assert (episode.score, episode.own_score, episode.group_score, episode.group) == (4, 3, 1, 7)
    last = [experience.take([0]) for experience in brain_set["A"].agents[0].experiences[-len(rewards) :]]
    assert [(e.reward[0], 4 * e.group_reward[0], e.state.groups) for e in last] == [(r, r, [7]) for r in rewards]
