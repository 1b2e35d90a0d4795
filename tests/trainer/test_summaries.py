"""`on_summary`, and `info` in the log."""

import pytest

from agents import RandomAgent
from brains import Brain, BrainSet, UserError
from brains.envs import LogInfo
from tests.support.informative import Counter
from tests.support.running import latest
from tests.support.scripted import Scripted, lockstep
from tests.trainer.test_actors import stand_in  # noqa: F401
from trainer import Trainer, load_policy
from trainer.config import RunConfig, load_config
from trainer.storage.metrics import read_rows
from trainer.training.state import Budget, RunState

CONFIG = {"default_settings": {"trainer_type": "random", "summary_freq": 60}}


def pond(folder):
    return Trainer(
        "builtin:pond", config=CONFIG, env_args=["arenas=1"], run_id="run", results_dir=folder, progress=False
    )


def test_it_gets_what_is_logged_to_the_last_summary_and_cannot_change_it(tmp_path):
    got = []

    def on_summary(brain, step, metrics):
        got.append((brain, step, dict(metrics)))
        metrics.clear()

    with pond(tmp_path) as trainer:
        trainer.train(trainer.brain_set, steps=300, on_summary=on_summary)
    rows = read_rows(tmp_path / "run" / "metrics.jsonl")
    assert got == [(row["brain"], row["step"], row["values"]) for row in rows if row["step"]]
    assert [step for brain, step, _ in got if brain == "Fish"] == [60, 120, 180, 200]


def test_a_true_result_stops_the_run_which_is_saved_and_can_go_on(tmp_path):
    with pond(tmp_path) as trainer:
        trainer.train(trainer.brain_set, steps=3000, on_summary=lambda brain, step, metrics: step >= 120)
        assert latest(tmp_path / "run")["run"]["steps"] == 180  # the frog made half as many
        trainer.train(trainer.brain_set, steps=120)
        assert latest(tmp_path / "run")["run"]["steps"] == 300


def test_an_error_in_it_reaches_the_caller_once_and_the_run_is_saved(tmp_path):
    calls = []
    with pond(tmp_path) as trainer:
        with pytest.raises(UserError, match="must be a function"):
            trainer.train(trainer.brain_set, on_summary="log")
        with pytest.raises(ZeroDivisionError):
            trainer.train(trainer.brain_set, on_summary=lambda *summary: calls.append(summary) or 1 / 0)
    assert len(calls) == 1 and latest(tmp_path / "run")["run"]["steps"] == 90


@pytest.mark.parametrize(
    ("settings", "steps"), [({}, [*range(2000, 20_001, 2000), 30_000]), ({"summary_freq": 15_000}, [15_000, 30_000])]
)
def test_the_default_budget_has_more_summaries_at_first(settings, steps):
    config = load_config(base={"default_settings": settings})
    run = RunState(BrainSet([Brain("A", [RandomAgent()])]), config)
    stats, made = run.stats_of("A"), []
    while stats.steps < 30_000:
        stats.steps = stats.summarized = stats.steps + Budget().summary_period(stats)
        made.append(stats.steps)
    assert made == steps


def test_the_config_is_written_once_however_many_behaviours_there_are(tmp_path, monkeypatch):
    written, to_yaml = [], RunConfig.to_yaml
    monkeypatch.setattr(RunConfig, "to_yaml", lambda *arguments: written.append(1) or to_yaml(*arguments))
    env = Scripted(lockstep(A=[2], B=[2], C=[2]))
    with Trainer(env, config=CONFIG, run_id="run", results_dir=tmp_path, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=30)
    assert len(written) == 1


def test_brains_of_different_speeds_share_their_checkpoints(tmp_path):
    config = {"default_settings": {"trainer_type": "random", "checkpoint_interval": 600, "keep_checkpoints": 99}}
    env = Scripted(lockstep(A=[2] * 6, B=[2] * 5, C=[2] * 4))
    with Trainer(env, config=config, run_id="run", results_dir=tmp_path, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=4500)
    assert len(list((tmp_path / "run" / "checkpoints").glob("*[0-9].ckpt"))) == 3


def logged(**settings):
    summaries = []
    with Trainer(Counter, config=CONFIG | {"env_wrappers": [{"log_info": settings}]}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=60, on_summary=lambda brain, step, metrics: summaries.append(metrics))
    return {tag: value for tag, value in summaries[0].items() if "Info/" in tag}


def test_log_info_gives_the_means_of_steps_and_of_endings(caplog):
    assert logged() == {"Info/t": 2, "Final Info/t": 3, "Info/won": 0.5, "Final Info/won": 0.5}
    assert not caplog.text
    assert logged(keys=["t", "wom"]) == {"Info/t": 2, "Final Info/t": 3}
    assert "'wom'" in caplog.text and "'won'" in caplog.text
    with pytest.raises(UserError, match="keys must be a list"):
        LogInfo(keys=3)


@pytest.mark.usefixtures("stand_in")
def test_info_reaches_the_log_from_remote_actors_though_it_cannot_be_pickled(tmp_path):
    summaries, config = [], {"default_settings": {"trainer_type": "apex"}, "env_wrappers": ["log_info"]}
    with Trainer(Counter, config=config, actors=1, evaluation_episodes=1, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=60, on_summary=lambda brain, step, metrics: summaries.append(metrics))
        policy = load_policy(trainer.save(tmp_path / "run.ckpt"))
    assert summaries[0]["Final Info/t"] == 3 and policy.act([1, 0]) in (0, 1)
