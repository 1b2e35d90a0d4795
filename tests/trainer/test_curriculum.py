import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from brains.envs.base import Sampler
from trainer.config import load_config
from trainer.training.curriculum import Curriculum

STAYS, MOVES, RESETS = (False, False), (True, False), (True, True)


def make(seed=0, **parameters):
    return Curriculum(load_config(base={"environment_parameters": parameters}).environment_parameters, seed)


def lessons(*criteria):
    """Lesson n has the value n."""
    steps = [{"value": n, "completion_criteria": {"behavior": "A", **each}} for n, each in enumerate(criteria)]
    return {"curriculum": [*steps, {"value": len(criteria)}]}


def sampler(kind, **parameters):
    return {"sampler_type": kind, "sampler_parameters": parameters}


def test_samplers_get_their_values_and_a_seed_each():
    curriculum = make(
        seed=10,
        a=sampler("uniform", min_value=1, max_value=2),
        b=sampler("gaussian", st_dev=3),
        c=sampler("multirangeuniform", intervals=[[0, 1], [5, 6]], seed=7),
        d=4,
    )
    assert curriculum.parameters() == {
        "a": Sampler("uniform", (1, 2), 10),
        "b": Sampler("gaussian", (1, 3), 11),
        "c": Sampler("multirangeuniform", (0, 1, 5, 6), 7),
        "d": 4.0,
    }
    assert curriculum.advance({"A": 1.0}) == STAYS


def test_a_reward_lesson_needs_enough_episodes_above_the_threshold():
    curriculum = make(wall=lessons({"threshold": 1, "min_lesson_length": 2, "signal_smoothing": False}))
    results = []
    for score in (2, 0, 1, 1, 1.5):  # one episode, then means of 1, 0.5, 1 and 1.25
        curriculum.record("A", score)
        curriculum.record("Other", 100)
        results.append(curriculum.advance({"A": 0.0}))
    assert results == [STAYS] * 4 + [MOVES]
    assert (curriculum.parameters(), curriculum.lessons()) == ({"wall": 1.0}, {"wall": 1})


def test_smoothing_approaches_the_mean_with_each_check():
    curriculum = make(wall=lessons({"threshold": 0.95, "require_reset": True}))
    curriculum.record("A", 1.0)
    assert [curriculum.advance({"A": 0.0}) for _ in range(3)] == [STAYS, STAYS, RESETS]  # 0.75, 0.9375, 0.984


def test_a_progress_lesson_waits_for_its_behavior_and_its_episodes():
    curriculum = make(wall=lessons({"measure": "progress", "threshold": 0.3, "min_lesson_length": 1}))
    assert curriculum.advance({"A": 0.9}) == STAYS
    curriculum.record("A", -5)
    assert [curriculum.advance(progress) for progress in ({"B": 1.0}, {"A": 0.3}, {"A": 0.31})] == [STAYS, STAYS, MOVES]


def test_old_scores_do_not_pass_the_next_lesson():
    curriculum = make(wall=lessons({}, {}))
    curriculum.record("A", 9)
    assert [curriculum.advance({"A": 0.0}) for _ in range(2)] == [MOVES, STAYS]


def test_the_last_lesson_never_ends(caplog):
    curriculum = make(wall={"curriculum": lessons({})["curriculum"][:1]})
    curriculum.record("A", 9)
    assert curriculum.advance({"A": 1.0}) == STAYS
    assert "never ends" in caplog.text


def test_a_resumed_curriculum_survives_a_changed_config():
    before = make(wall=lessons({"measure": "progress"}, {"measure": "progress"}), gone=1)
    before.advance({"A": 1.0})
    before.advance({"A": 1.0})
    after = make(wall=lessons({}), new=lessons({}))
    after.load_state_dict(before.state_dict())
    assert after.lessons() == {"wall": 1, "new": 0}


CRITERIA = st.fixed_dictionaries(
    {
        "behavior": st.sampled_from("AB"),
        "measure": st.sampled_from(["reward", "progress"]),
        "threshold": st.sampled_from([0.0, 0.5, 1.0]),
        "min_lesson_length": st.integers(0, 3),
        "signal_smoothing": st.booleans(),
        "require_reset": st.booleans(),
    }
)


@given(
    plans=st.dictionaries(st.sampled_from("xy"), st.lists(CRITERIA, min_size=1, max_size=3), min_size=1),
    episodes=st.lists(st.tuples(st.sampled_from("AB"), st.integers(-2, 3), st.booleans()), min_size=8, max_size=20),
)
def test_it_matches_a_naive_twin_also_across_a_resume(plans, episodes):
    parameters = {name: lessons(*plan) for name, plan in plans.items()}
    curriculum = make(**parameters)
    numbers, smoothed, scores = dict.fromkeys(plans, 0), dict.fromkeys(plans, 0.0), {"A": [], "B": []}
    for count, (behavior, score, resume) in enumerate(episodes):
        progress = count / len(episodes)
        scores[behavior].append(score)
        ended = []
        for name, plan in plans.items():
            for criteria in plan[numbers[name] :][:1]:
                own = [each for plan in plans.values() for each in plan if each["behavior"] == criteria["behavior"]]
                latest = scores[criteria["behavior"]][-max(1, *(each["min_lesson_length"] for each in own)) :]
                by_reward = criteria["measure"] == "reward"
                if len(latest) < max(criteria["min_lesson_length"], by_reward):
                    continue
                measure = np.mean(latest) if by_reward else progress
                if by_reward and criteria["signal_smoothing"]:
                    measure = smoothed[name] = 0.25 * smoothed[name] + 0.75 * measure
                if measure > criteria["threshold"]:
                    numbers[name] += 1
                    ended.append(criteria["require_reset"])
        if ended:
            scores = {"A": [], "B": []}

        curriculum.record(behavior, np.float32(score))
        if resume:
            state = json.loads(json.dumps(curriculum.state_dict()))
            curriculum = make(**parameters)
            curriculum.load_state_dict(state)
        assert curriculum.advance({"A": progress, "B": progress}) == (bool(ended), any(ended))
        assert curriculum.lessons() == curriculum.parameters() == numbers
