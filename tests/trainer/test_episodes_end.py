"""Nothing that the trainer schedules keeps episodes from ending."""

import itertools

import pytest

from agents import Action
from brains import Brain, BrainSet
from tests.support.arenas import Arenas
from tests.support.running import SMALL
from tests.support.scripted import Echo
from tests.trainer.test_actors import IDLE, stand_in  # noqa: F401
from trainer import Trainer, default_step_agents_fn
from trainer.storage.metrics import GREEDY_SCORE


class Explorer(Echo):
    explores_forever = True

    def get_action(self, state):
        return Action([0] * len(state))

    def rewards(self):
        return sum(experience.reward.sum() for experience in self.experiences)


def explore(env, steps, **settings):
    """Returns the agent, the share of the game's steps that did not train, and the greedy scores."""
    agent, greedy = Explorer(), []
    with Trainer(env, progress=False, **settings) as trainer:
        note = lambda brain, step, metrics: greedy.extend(metrics[tag] for tag in metrics.keys() & {GREEDY_SCORE})  # noqa: E731
        trainer.train(BrainSet([Brain("A", [agent])]), steps=steps, on_summary=note)
    played = sum(each.ticks * each.agents for each in env.everyone())
    return agent, 1 - sum(len(experience.reward) for experience in agent.experiences) / played, greedy


def test_an_evaluation_cuts_no_episode_of_any_instance():
    lengths = itertools.cycle([90, 100, 110])
    agent, share, greedy = explore(Arenas(1, lambda *_: (next(lengths), 1), runs_on=False), 8000, num_envs=32)
    assert greedy and 0 < share <= 0.2
    assert agent.rewards() >= 64 and not any(experience.truncated.any() for experience in agent.experiences)
    assert len(agent.cut) <= 32  # at the end of the run
    ages = {}
    for experience in agent.experiences:
        for slot, age, done in zip(experience.state.slots, experience.state.ages, experience.done, strict=True):
            assert age == ages.get(slot, 0)
            ages[slot] = 0 if done else age + 1


class External(Arenas):
    external = True

    def __deepcopy__(self, memo):
        twin = super().__deepcopy__(memo)
        twin.external = True
        return twin


@pytest.mark.parametrize(("kind", "instances"), [(Arenas, 1), (Arenas, 3), (External, 3)])
def test_where_episodes_run_on_most_endings_are_trained_on(kind, instances):
    env = kind(8, lambda agent, tick: (40 + agent, 1))
    agent, share, greedy = explore(env, 12_000, num_envs=instances)
    assert set(greedy) == {1} and 0 < share <= 0.2
    assert agent.rewards() >= 0.85 * 12_000 / 43.5
    assert [each.resets for each in env.everyone()] == [1] * instances


def test_an_evaluation_that_does_not_fit_is_broken_off_and_has_no_score():
    agent = Explorer()
    env = Arenas(1, lambda *_: (10 if agent.training else 900, 1), runs_on=False)
    with Trainer(env, progress=False) as trainer:
        tags = set()
        trainer.train(BrainSet([Brain("A", [agent])]), steps=2000, on_summary=lambda *summary: tags.update(summary[2]))
    assert GREEDY_SCORE not in tags and 2000 < env.ticks <= 2500


@pytest.mark.usefixtures("stand_in")
def test_a_remote_evaluator_keeps_to_its_fifth_too(monkeypatch):
    monkeypatch.setattr("trainer.training.evaluator.EVALUATIONS", 20)
    monkeypatch.setattr(Counted, "steps", 0)
    tags = set()
    with Trainer(Counted, config={"default_settings": IDLE}, actors=1, num_envs=4, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=4000, on_summary=lambda *summary: tags.update(summary[2]))
    assert GREEDY_SCORE in tags and Counted.steps <= 5000 + 2 * 200  # and two reports that were under way


class Counted(Arenas):
    steps = 0

    def __init__(self):
        super().__init__(1, lambda *_: (100, 1), runs_on=False)

    def step(self, actions):
        Counted.steps += 1
        return super().step(actions)


@pytest.mark.parametrize("runs_on", [True, False])
def test_sides_change_between_episodes_however_short_a_turn_is(runs_on):
    env, endings = Arenas(16, lambda agent, tick: (50, 1), runs_on, teams=2), []

    def step_agents(brain_set, transitions, t):
        rows = transitions["A"]
        ended = zip(rows["states"].teams, rows["states"].ages, rows["rewards"], rows["dones"], strict=True)
        endings.extend((team, age + 1, reward) for team, age, reward, done in ended if done)
        default_step_agents_fn(brain_set, transitions, t)

    config = {"default_settings": SMALL | {"self_play": {"team_change": 100, "swap_steps": 10}}}
    with Trainer(env, config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=1600, step_agents_fn=step_agents)
    assert endings == ([(0, 50, 1)] * 8 + [(1, 50, 1)] * 8) * 2


def lessons_by_progress(settings):
    criteria = [
        {"behavior": "A", "measure": "progress", "threshold": n / 10, "require_reset": True} for n in range(1, 10)
    ]
    lessons = [*({"value": 0, "completion_criteria": each} for each in criteria), {"value": 1}]
    return {"default_settings": settings, "environment_parameters": {"wall": {"curriculum": lessons}}}


@pytest.mark.parametrize("runs_on", [True, False])
def test_the_resets_of_lessons_wait_for_an_episode_of_each_agent(runs_on):
    env = Arenas(8, lambda agent, tick: (40 + agent, 1), runs_on)
    with Trainer(env, config=lessons_by_progress({"trainer_type": "random"}), progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=1600)
        assert trainer.session.run.curriculum.lessons() == {"wall": 9}
    assert (env.resets, len(env.log)) == (5, 32)


@pytest.mark.usefixtures("stand_in")
def test_they_wait_on_actors_too():
    game = lambda: Arenas(8, lambda agent, tick: (40 + agent, 1))  # noqa: E731
    with Trainer(game, config=lessons_by_progress(IDLE), actors=2, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=3200)
        assert trainer.brain_set.agents()[0].replay.frames["reward"].sum() >= 48
        assert trainer.session.run.stats_of("A").scoreboard.episodes >= 48


def test_a_lesson_that_requires_a_reset_gets_it_at_once_if_episodes_do_end():
    criteria = {"behavior": "A", "threshold": 0.5, "min_lesson_length": 20, "require_reset": True}
    lessons = [{"value": 0, "completion_criteria": criteria}, {"value": 1}]
    config = {"default_settings": {"trainer_type": "random"}, "environment_parameters": {"x": {"curriculum": lessons}}}
    env = Arenas(2, lambda agent, tick: (3 + agent, 1))
    with Trainer(env, config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=120)
    assert env.resets == 2
