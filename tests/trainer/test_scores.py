"""A brain has one score, which is that of the game's own log, and which quick episodes cannot flatter."""

import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.arenas import Arenas
from tests.support.running import curve, latest
from tests.trainer.test_report import Page
from trainer import Trainer
from trainer.display.messages import closing
from trainer.report import write_report
from trainer.scores import format_score
from trainer.storage.metrics import SCORE, UNFINISHED
from trainer.training.scoreboard import RecentEpisodes


def train(env, folder, steps, period, more=None, **settings):
    """Returns the run, and the closing text."""
    config = {"default_settings": {"trainer_type": "random", "summary_freq": period}, **(more or {})}
    with Trainer(env, config=config, run_id="run", results_dir=folder, **settings) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
        return trainer.session.run, closing(trainer.session.run, folder / "run", False)


def stuck_or_quick(chance, seed=0):
    """An episode is a win after a few steps, or else runs into a time limit of 200 steps and scores 0."""
    rng = random.Random(seed)
    return lambda agent, tick: (rng.randint(2, 6), 1) if rng.random() < chance else (200, 0)


def lesson(threshold, **criteria):
    criteria = {"behavior": "A", "threshold": threshold, "signal_smoothing": False, **criteria}
    lessons = [{"name": "Low", "value": 0, "completion_criteria": criteria}, {"value": 1}]
    return {"environment_parameters": {"wall": {"curriculum": lessons}}}


def test_each_summary_is_the_mean_of_all_episodes_that_ended_since_the_last(tmp_path):
    rng = random.Random(0)
    env = Arenas(4, lambda agent, tick: (rng.randint(1, 20), tick + rng.random()))
    train(env, tmp_path, 2000, 400)
    expected = [np.mean([score for tick, score in env.log if end - 100 < tick <= end]) for end in range(100, 501, 100)]
    assert [score for _, score in curve(tmp_path / "run", "A", SCORE)] == pytest.approx(expected)


def test_the_progress_line_the_table_and_the_report_show_the_same_recent_score(tmp_path, capsys):
    env = Arenas(4, lambda agent, tick: (3, 1) if tick < 400 else (50 + agent, 90 + tick / 128))
    _, text = train(env, tmp_path, 4020, 1000)  # the last summary comes early, and still scores 250 ticks
    shown = format_score(np.mean([score for tick, score in env.log if tick > env.ticks - 250]))
    line = capsys.readouterr().err.splitlines()[-1]
    assert float(shown) > 90 and f"| A {shown} |" in line and "mean" not in line
    assert re.search(rf"\nA +4,020 +1 +{shown}\n", text)
    assert f"\n1\n{shown}\n" in Page(write_report([tmp_path / "run"], tmp_path / "report.html")).text


@pytest.mark.parametrize("runs_on", [True, False])
@pytest.mark.parametrize("chance", [0.3, 0.8])
def test_quick_wins_do_not_flatter_while_the_failures_run_into_their_time_limit(tmp_path, chance, runs_on):
    env = Arenas(64, stuck_or_quick(chance), runs_on)
    run, _ = train(env, tmp_path, 64 * 900, 64 * 50, progress=False)
    steps, scores = zip(*curve(tmp_path / "run", "A", SCORE), strict=True)
    assert {score for tick, score in env.log if tick < 200} == {1}  # all that a plain mean would see at first
    assert steps[0] >= 64 * 200
    assert scores == pytest.approx([chance] * len(scores), abs=0.17)
    assert run.best == pytest.approx(chance, abs=0.17)


def test_a_run_that_ends_before_its_long_episodes_says_so(tmp_path, capsys):
    _, text = train(Arenas(8, lambda agent, tick: (5, 1) if tick < agent * 2 else (200, 0)), tmp_path, 800, 200)
    assert "A has no score yet (8 still playing)" in capsys.readouterr().err
    assert re.search(r"\nA +800 +- +-\n", text)
    for shown in text, Page(write_report([tmp_path / "run"], tmp_path / "report.html")).text:
        assert "no score yet, as 8 episodes have not ended" in shown


def test_an_agent_that_never_ends_is_named_and_holds_up_no_score(tmp_path):
    env = Arenas(4, lambda agent, tick: (5, tick // 100) if agent else (10**6, 0))
    _, text = train(env, tmp_path, 2000, 400, progress=False)
    assert curve(tmp_path / "run", "A", SCORE)[-1] == (2000, 4)
    assert curve(tmp_path / "run", "A", UNFINISHED)[-1] == (2000, 1)
    assert "1 long episode has not ended yet" in text


def test_episodes_that_max_t_cuts_count_as_they_stand(tmp_path):
    train(Arenas(2, lambda agent, tick: (10**6, 1)), tmp_path, 2000, 2000, progress=False)
    assert curve(tmp_path / "run", "A", "Environment/Episode Length") == [(2000, 1000)]


def test_an_episode_counts_whole_and_once_though_own_criteria_end_rounds_within_it():
    env, summaries = Arenas(2, lambda agent, tick: (3 + 27 * agent, 1)), []
    config = {"default_settings": {"trainer_type": "random", "summary_freq": 120}}
    with Trainer(env, config=config, progress=False) as trainer:
        on_summary = lambda brain, step, metrics: summaries.append(metrics)  # noqa: E731
        trainer.train(trainer.brain_set, steps=120, end_episode_criteria=np.any, on_summary=on_summary)
    assert (summaries[0][SCORE], summaries[0]["Environment/Episode Length"]) == (1, 120 / 22)


@given(
    ended=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 9)), max_size=90),
    running=st.dictionaries(st.integers(0, 4), st.integers(0, 30)),
    wanted=st.integers(0, 30),
)
def test_the_window_equals_a_naive_twin(ended, running, wanted):
    recent = RecentEpisodes()
    for number, (slot, length) in enumerate(ended):
        recent.add(number, slot, length)

    def missing(size):
        return running.keys() - {slot for slot, _ in ended[len(ended) - size :]}

    size = next((n for n in range(max(wanted, 1), len(ended)) if 20 * len(missing(n)) <= n), len(ended))
    longest = max((length for _, length in ended[len(ended) - size :]), default=0)
    unfinished = len(missing(size) | {slot for slot, length in running.items() if length > 2 * longest})
    values = list(range(len(ended)))[::-1][:size] if 20 * unfinished <= len(ended) else []
    assert recent.window(wanted, running) == (values, unfinished)


def test_a_lesson_counts_every_episode_and_is_shown(tmp_path, capsys):
    env = Arenas(4, lambda agent, tick: (2 + 8 * (agent == 0), 1))  # 16 end in 10 ticks
    _, text = train(env, tmp_path, 320, 40, lesson(0.5, min_lesson_length=96))
    numbers = curve(tmp_path / "run", "A", "Environment/Lesson Number/wall")
    assert next(step for step, number in numbers if number) == 240
    assert "wall: lesson 2 of 2" in capsys.readouterr().err and "wall: lesson 2 of 2" in text


@pytest.mark.parametrize(("threshold", "number"), [(0.8, 0), (0.3, 1)])
def test_quick_wins_alone_end_no_lesson(tmp_path, threshold, number):
    more = lesson(threshold, min_lesson_length=20)
    run, _ = train(Arenas(64, stuck_or_quick(0.5)), tmp_path, 64 * 700, 6400, more, progress=False)
    assert run.curriculum.lessons() == {"wall": number}


@pytest.mark.parametrize(("measure", "number"), [("reward", 0), ("score", 1)])
def test_a_lesson_that_group_reward_cannot_end_is_explained(tmp_path, caplog, measure, number):
    env = Arenas(2, lambda agent, tick: (2, 1), grouped=True)
    run, _ = train(env, tmp_path, 200, 100, lesson(0.5, measure=measure), progress=False)
    report = Page(write_report([tmp_path / "run"], tmp_path / "report.html")).text
    assert run.curriculum.lessons() == {"wall": number}
    assert caplog.text.count("write `measure: score`") == report.count("write `measure: score`") == 1 - number


def test_the_best_weights_are_those_of_the_best_score(tmp_path):
    """One agent's episodes are so long that no round ends while the others do well."""
    env = Arenas(4, lambda agent, tick: (5, 100 <= tick < 200) if agent else (450, 0))
    train(env, tmp_path, 2000, 400, progress=False)
    assert latest(tmp_path / "run")["run"]["best"] == 1
