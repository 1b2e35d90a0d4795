"""The acting loop and the rules of an episode."""

import itertools
import queue
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brains import Brain, BrainSet, EnvError, UserError
from brains.envs import DECIDES, TERMINATED, TRUNCATED
from brains.envs.pool import EnvPool
from brains.loop.acting import Loop
from brains.loop.rules import Rules, default_step_agents_fn
from brains.steps import Action, Experience, States
from tests.support.scripted import Echo, Scripted, echoes, lockstep, spec_of


def play(envs, brain_set, rounds=1, restarts=0, step_agents=default_step_agents_fn, **rules):
    """Returns the results and the episodes."""
    copies = EnvPool(
        envs if callable(envs) else lambda copy, _: envs[copy], 1 if callable(envs) else len(envs), restarts
    )
    results, episodes = [], []
    for step in Loop(copies).play(brain_set, Rules(**rules), rounds):
        step.teach(brain_set, step_agents)
        results += step.results
        episodes += step.episodes
    copies.close()
    return results, episodes


@st.composite
def games(draw):
    """A script, and for each mark the agent that it belongs to."""
    marks, new_ids, owner = itertools.count(1), itertools.count(100), {}
    script = [{"A": [], "B": []} for _ in range(draw(st.integers(2, 12)))]
    for name in "AB":
        changing = draw(st.booleans())
        # Where ids change, an agent that is missing as another ends cannot be told from that one's next episode.
        starts = st.just(draw(st.integers(0, 3)))
        for body in range(draw(st.integers(1, 3))):
            start, ident, is_open = draw(starts), body, False
            for tick in script[start:]:
                event = draw(st.sampled_from("wwdddtlg")) if is_open else "d"
                reward = float(draw(st.integers(-3, 3)))
                if event == "g":  # an ending with no decision before it
                    tick[name].append((next(new_ids), TERMINATED, next(marks), reward))
                if event in "tl":
                    owner[mark := next(marks)] = name, body
                    tick[name].append((ident, TERMINATED if event == "t" else TRUNCATED, mark, reward))
                    ident = next(new_ids) if changing else ident
                if event in "dtl":
                    owner[mark := next(marks)] = name, body
                    is_open = event == "d" or changing or draw(st.booleans())
                    if is_open:
                        tick[name].append((ident, DECIDES, mark, reward))
    return script, owner


def naive_episode(script, owner, criteria, max_t):
    """The rules read plainly, agent by agent.

    Returns t, by agent its score, the steps, and how many episodes were cut.
    """
    pending, scores, finished, counts, steps = {}, {}, set(), Counter(), []
    for tick in script:
        arrived = []
        for rows in tick.values():
            for _, status, mark, reward in rows:
                if (body := owner.get(mark)) is None:
                    continue
                scores.setdefault(body, 0.0)
                if body in pending:
                    before = pending.pop(body)
                    arrived.append([body, before, before, reward, mark, status != DECIDES, status == TRUNCATED])
                    counts[body] += 1
                    scores[body] += reward * (body not in finished)
                    if status != DECIDES:
                        finished.add(body)
                if status == DECIDES:
                    pending[body] = mark
        steps += arrived
        t = max(counts.values(), default=0)
        flags = [flag for name in "AB" for flag in [b in finished for b in scores if b[0] == name] or [False]]
        if (t and criteria(flags)) or t >= max_t:
            break
    for step in arrived:
        step[5:] = True, step[6] or not step[5]
    seen_now = {mark for rows in tick.values() for _, _, mark, _ in rows}
    return t, scores, steps, Counter(body[0] for body, mark in pending.items() if mark not in seen_now)


@settings(max_examples=150)
@given(
    st.lists(games(), min_size=1, max_size=3),
    st.sampled_from([np.all, np.any, lambda flags: sum(flags) >= 3]),
    st.sampled_from([1, 3, 100]),
    st.booleans(),
)
def test_episodes_equal_a_naive_twin(copies, criteria, max_t, own_accumulation):
    brain_set, envs = echoes("A", "B"), [Scripted(script) for script, _ in copies]
    rules = {"accumulate_rewards": lambda rewards: rewards} if own_accumulation else {}
    results, episodes = play(envs, brain_set, len(envs), end_round=criteria, max_t=max_t, **rules)
    assert sorted(result.instance for result in results) == list(range(len(envs)))
    for result in results:
        t, scores, steps, cut = naive_episode(*copies[result.instance], criteria, max_t)
        assert result.t == t
        means = []
        for name in "AB":
            agent = brain_set[name].agents[0]
            got = [step for step in agent.steps() if step[0] % len(envs) == result.instance]
            expected = [step for step in steps if step[0][0] == name]
            assert [step[1:] for step in got] == [tuple(step[1:]) for step in expected]
            pairs = {(mine[0], theirs[0]) for mine, theirs in zip(got, expected, strict=True)}
            assert len(pairs) == len(dict(pairs)) == len({body for _, body in pairs})  # one slot for each agent
            assert sum(slot % len(envs) == result.instance for slot in agent.cut) == cut[name]
            own = sorted(score for body, score in scores.items() if body[0] == name)
            scored = [episode for episode in episodes if episode.scored and episode.slot % len(envs) == result.instance]
            assert sorted(episode.score for episode in scored if episode.brain == name) == own
            means += [np.mean(own)] * bool(expected if own_accumulation else own) if own else []
        assert result.score == pytest.approx(np.mean(means) if means else 0)
    assert all(mark == action for env in envs for _, mark, action in env.played)


class Noting(Echo):
    """Hands over its mark, `width` times."""

    def __init__(self, width):
        super().__init__()
        self.width = width

    def get_action(self, state):
        return Action(super().get_action(state).value, {"marks": np.tile(state["mark"], self.width)})

    def check(self):
        for experience in self.experiences:
            assert experience.extras["marks"].tolist() == np.tile(experience.state["mark"], self.width).tolist()


def through_copied_dicts(brain_set, transitions, t):
    keys = ["states", "actions", "rewards", "next_states", "dones", "truncated"]
    assert {name: list(rows) for name, rows in transitions.items()} == {"A": keys, "B": keys}
    default_step_agents_fn(brain_set, {name: {**rows} for name, rows in transitions.items()}, t)


@settings(max_examples=60)
@given(st.lists(games(), min_size=1, max_size=3), st.sampled_from([default_step_agents_fn, through_copied_dicts]))
def test_extras_come_back_with_the_decision_that_they_belong_to(copies, step_agents):
    shared, plain, own = Noting(2), Echo(), [Noting(width) for width in (1, 3, 3, 3, 3)]
    brain_set = BrainSet([Brain("A", [shared]), Brain("B", [own[0], plain, *own[1:]])])
    play([Scripted(script) for script, _ in copies], brain_set, len(copies), step_agents=step_agents)
    for agent in (shared, *own):
        agent.check()
    assert all(experience.extras is None for experience in plain.experiences)


def test_an_experience_takes_the_extras_of_its_action():
    states = States.of(spec_of("A"), [[1], [2], [3]])
    experience = Experience(states, Noting(1).get_action(states), [0, 0, 0], states, False)
    assert experience.take([2, 0]).extras["marks"].tolist() == [[3], [1]]


def test_flags_latch_and_only_first_episodes_are_scored():
    seen, brain_set = [], echoes("A", "B")
    env = Scripted(lockstep(A=[2, 5], B=[3]))
    (result,), episodes = play([env], brain_set, end_round=lambda flags: seen.append(flags) or all(flags))
    assert ["".join(str(int(flag)) for flag in flags) for flags in seen] == ["000", "100", "101", "101", "111"]
    assert (result.t, result.score, result.hit_max_t) == (5, ((2 + 10) / 2 + 3) / 2, False)
    assert [(episode.slot, episode.length) for episode in episodes if episode.brain == "A" and not episode.scored] == [
        (0, 2)
    ]
    assert len(brain_set["A"].agents[0].steps()) == 10  # later episodes still train


def test_max_t_truncates_the_open_episodes():
    brain_set = echoes("A")
    (result,), _ = play([Scripted(lockstep(A=[3, 9]))], brain_set, max_t=3)
    assert (result.hit_max_t, result.cut_episodes) == (True, 1)
    assert brain_set["A"].agents[0].steps()[-2:] == [(0, 20, 20, 1, 35, True, False), (1, 21, 21, 2, 31, True, True)]


def test_an_own_accumulation_follows_slots_that_join_out_of_order():
    def script(first, second):
        ticks = [[first], [first], [first, second], [first, second]]
        return [{"A": [(body, DECIDES, 0, 1.0 + 9 * body) for body in bodies]} for bodies in ticks]

    env, brain_set, sums = Scripted(script(0, 1)), echoes("A"), []
    loop = Loop(EnvPool(lambda *_: env))
    rules = Rules(accumulate_rewards=lambda r: 2 * r, score_round=lambda s: sums.append(s["A"].tolist()) or 0)
    list(loop.play(brain_set, rules, 1))
    env.script = script(1, 0)
    list(loop.play(brain_set, rules, 1))
    assert sums == [[6, 20], [2, 60]]


def late_script():
    return [tick if at > 1 else {"A": tick["A"]} for at, tick in enumerate(lockstep(A=[6], Late=[5]))]


def test_a_factory_makes_the_brain_of_a_late_behaviour():
    brain_set = BrainSet(factory=lambda spec: Brain(spec.name, [Echo()]))
    (result,), _ = play([Scripted(late_script(), late=True)], brain_set)
    assert brain_set.names() == ["A", "Late"]
    assert result.score == (6 + 3) / 2


def test_an_unclaimed_behaviour_is_reported_once_and_acts_randomly(caplog):
    env = Scripted(late_script(), late=True)
    results, episodes = play([env], echoes("A"), rounds=2)
    assert caplog.text.count("No brain claims behaviour 'Late'") == 1
    assert len({action for name, mark, action in env.played if name == "Late" and action != mark}) > 4
    assert [result.score for result in results] == [6, 6]
    assert {episode.brain for episode in episodes} == {"A"}


def test_a_brain_for_no_behaviour_is_refused():
    with pytest.raises(UserError, match=r"no behaviour 'Fsh'\. Did you mean 'Fish'"):
        play([Scripted(lockstep(Fish=[2]))], echoes("Fsh"))


def test_each_slot_may_have_its_own_agent_in_every_instance():
    agents = [Echo(), Echo()]
    envs = [Scripted(lockstep(A=[3, 3])) for _ in range(2)]
    play(envs, BrainSet([Brain("A", agents)]), rounds=2)
    for body, agent in enumerate(agents):
        assert [len(batch) for batch in agent.batches] == [2, 2, 2]
        assert {step[3] for step in agent.steps()} == {body + 1}
    assert all(mark == action for env in envs for _, mark, action in env.played)
    with pytest.raises(UserError, match="2 Agent objects for at least 3 agents"):
        play([Scripted(lockstep(A=[3, 3, 3]))], BrainSet([Brain("A", agents)]))


def test_instances_share_one_forward_pass_and_have_fixed_shares():
    brain_set, envs = echoes("A"), [Scripted(lockstep(A=[length] * 2)) for length in (1, 8, 8)]
    results, _ = play(envs, brain_set, rounds=7)
    assert Counter(result.instance for result in results) == {0: 3, 1: 2, 2: 2}  # not most from the quick one
    batches = brain_set["A"].agents[0].batches
    assert batches[0].slots == [0, 3, 1, 4, 2, 5]
    assert len(batches) == 16


def test_a_slow_instance_holds_up_no_other():
    quick_is_done = threading.Event()

    class Slow(Scripted):
        external = True

        def step(self, actions):
            assert quick_is_done.wait(20), "the quick copy was held up"
            return super().step(actions)

    class Quick(Scripted):
        external = True

        def step(self, actions):
            if self.at == 9:
                quick_is_done.set()
            return super().step(actions)

    results, _ = play([Slow(lockstep(A=[10])), Quick(lockstep(A=[10]))], echoes("A"), rounds=2)
    assert [result.score for result in results] == [10, 10]


class Crashing(Scripted):
    def step(self, actions):
        if self.at == 2:
            raise EnvError("It fell over.")
        return super().step(actions)


def test_a_crashed_instance_is_restarted_and_its_episodes_are_cut():
    brain_set = echoes("A")
    results, _ = play(lambda _, launch: (Crashing, Scripted)[launch](lockstep(A=[4])), brain_set, restarts=1)
    agent = brain_set["A"].agents[0]
    assert [result.score for result in results] == [4]
    assert agent.cut == [0]
    assert [experience.state.ages[0] for experience in agent.experiences] == [0, 1, 0, 1, 2, 3]
    with pytest.raises(EnvError, match=r"Gave up after 2 restarts .* It fell over"):
        play(lambda *_: Crashing(lockstep(A=[4])), brain_set, restarts=2)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ((7, DECIDES, np.nan, 0.0), "NaN in sensor 'mark'"),
        ((7, TERMINATED, 1, -np.inf), "an infinite value in its rew"),
    ],
)
def test_a_value_that_is_not_finite_is_named_and_never_taught(row, words):
    brain_set = echoes("A")
    with pytest.raises(UserError, match=f"Behaviour 'A', agent 7, sent {words}"):
        play([Scripted([{"A": [(7, DECIDES, 1, 0.0)]}, {"A": [row]}])], brain_set)
    assert not brain_set["A"].agents[0].experiences


def test_huge_finite_values_pass():
    results, _ = play([Scripted([{"A": [(0, DECIDES, 1, 0.0)]}, {"A": [(0, TERMINATED, 1e30, 2.0)]}])], echoes("A"))
    assert results[0].score == 2


def test_actions_of_the_wrong_shape_are_named():
    with pytest.raises(UserError, match=r"'A' got actions of shape \[3\] for 2 waiting agents"):
        play([Scripted(lockstep(A=[2, 2]))], echoes("A"), preprocess_actions=lambda _: {"A": [0, 0, 0]})


def test_ctrl_c_while_instances_start_closes_them_once_they_are_up(monkeypatch):
    meeting, closed = threading.Barrier(2, timeout=30), queue.SimpleQueue()

    def open_instance(copy, _):
        for _ in range(2 * copy):  # until the interrupt, and then until the pool has given up
            meeting.wait()
        return SimpleNamespace(external=True, close=lambda: closed.put(copy))

    def interrupted(*_):
        meeting.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr("brains.envs.pool.wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        EnvPool(open_instance, 2)
    meeting.wait()
    assert [closed.get(timeout=30) for _ in range(2)] == [0, 1]


def test_a_resting_instance_that_comes_up_after_the_pool_was_closed_is_closed():
    events = []

    def open_instance(*_):
        if number := len(events):
            pool.close()
        return SimpleNamespace(external=True, specs={}, close=lambda: events.append(number), reset=events.append)

    pool = EnvPool(open_instance)
    pool.rest()
    pool.exchange({0: True})
    assert events == [0, 0, 1]
