"""A game whose rewards are edited between two runs, or between two Plays in the Editor."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kart import Kart
from benchmarks.rewards import edited
from brains.envs.scenes import Duel
from brains.errors import EditorStopped
from tests.support.running import curve, files, latest, refused, run
from tests.support.team_games import Sacrifice
from trainer import Trainer
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.metrics import REWARDS_CHANGED
from trainer.training.saving import RunWriter

QUICK = {"network_settings": {"hidden_units": 8}, "hyperparameters": {"steps_per_update": 200, "batch_size": 8}}
FIRST = 1600  # steps before the edit
KEPT = Path("checkpoints", f"before-{FIRST:09d}")


@pytest.fixture(scope="module", autouse=True)
def no_export():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunWriter, "export_models", lambda _: None)
        yield


def start(folder, env, steps=FIRST, settings=None, **keywords):
    config = {"default_settings": QUICK | {"summary_freq": 200} | (settings or {})}
    place = {"results_dir": str(folder.parent), "run_id": folder.name}
    with Trainer(env, config=config, progress=False, compile=False, **place, **keywords) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
    return trainer


def resume(folder, env, steps=480, **settings):
    with Trainer.load(folder, env, progress=False, **settings) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
    return trainer


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, no_export):
    folder = tmp_path_factory.mktemp("kart") / "run"
    start(folder, Kart(0, 16, scale=100), settings={"keep_checkpoints": 1})
    return folder


@pytest.fixture
def folder(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "run")


def checkpoints(folder):
    return [(folder / name).read_bytes() for name in ("latest.ckpt", "best.ckpt")]


def folders_in(folder):
    return [path.relative_to(folder) for path in (folder / "checkpoints").iterdir() if path.is_dir()]


def rewards_learned_from(trainer, brain):
    replay = trainer.session.run.brain_set[brain].agents[0].replay
    return replay.frames["reward"][replay.sample(np.random.default_rng(0), 5000)[0]]


def test_a_change_is_said_once_drops_the_old_steps_and_keeps_the_earlier_checkpoints(folder, first_run, caplog):
    trainer = resume(folder, Kart(1, 16), 1200)
    (line,) = caplog.messages
    assert line.startswith("The rewards of 'Kart' changed at its step 1,600") and str(folder / KEPT) in line
    assert curve(folder, "Kart", REWARDS_CHANGED) == [(FIRST, 1)]
    assert np.abs(rewards_learned_from(trainer, "Kart")).max() < 2
    agent = trainer.session.run.brain_set["Kart"].agents[0]
    assert agent.replay.items == 1200 and agent.unit < 2 and agent.buffer.bounds.largest_reward < 2
    assert Checkpoint(folder, best=True).best < Checkpoint(first_run, best=True).best
    assert Checkpoint(folder, best=True).steps > FIRST

    resume(folder, Kart(2, 16))
    assert len(caplog.messages) == 1 and checkpoints(folder / KEPT) == checkpoints(first_run / "checkpoints")
    assert Checkpoint(folder / KEPT, best=True).steps <= Checkpoint(folder / KEPT).steps == FIRST
    start(folder, Kart(), 16, force=True)
    assert folders_in(folder) == []


@pytest.mark.parametrize(("scale", "settings"), [(100, {}), (1, {"watch_rewards": False})])
def test_an_unchanged_game_and_one_that_is_not_watched_keep_all(folder, caplog, monkeypatch, scale, settings):
    monkeypatch.setattr("trainer.training.reward_watch.LOOKS", (200, 400))
    trainer = resume(folder, Kart(1, 16, scale=scale), **settings)
    assert trainer.session.run.brain_set["Kart"].agents[0].replay.items == FIRST + 480
    assert not caplog.messages and not curve(folder, "Kart", REWARDS_CHANGED) and folders_in(folder) == []


def test_fresh_replay_does_it_by_hand_and_only_once(folder, first_run):
    line = f"train --results-dir {folder.parent} --run-id run --env python:benchmarks.kart:Kart"
    assert "Add --resume" in refused(f"{line} --fresh-replay")
    result = run(f"{line} --resume --fresh-replay --steps {FIRST + 40}")
    assert str(folder / KEPT) in result.stderr and checkpoints(folder / KEPT) == checkpoints(first_run / "checkpoints")
    assert curve(folder, "Kart", REWARDS_CHANGED) == [(FIRST, 0)] and Checkpoint(folder, best=True).steps >= FIRST
    assert "fresh_replay: true" not in (folder / "configuration.yaml").read_text()
    run(f"{line} --resume --steps {FIRST + 80}")
    assert latest(folder)["brains"][0]["agents"][0]["state"]["replay"]["is_item"].sum() == 80


def test_fresh_replay_replaces_nothing_before_the_first_step(folder):
    before = files(folder)
    Trainer.load(folder, Kart(), fresh_replay=True).close()
    assert files(folder).items() >= before.items()


def test_a_test_goes_on_after_a_short_resume_and_finds_the_start_that_changed(folder, first_run):
    resume(folder, Kart(1, 16, scale=100), 160)
    before = checkpoints(folder / "checkpoints")
    resume(folder, Kart(2, 16), 160)
    trainer = resume(folder, Kart(3, 16))
    assert curve(folder, "Kart", REWARDS_CHANGED) == [(FIRST + 160, 1)]
    assert checkpoints(folder / "checkpoints" / f"before-{FIRST + 160:09d}") == before
    assert trainer.session.run.brain_set["Kart"].agents[0].replay.items == 160 + 480


def test_a_kill_at_any_moment_loses_nothing(folder, first_run, monkeypatch):
    """The folder is copied as it is after each renaming of a checkpoint or their folder, and each copy is resumed."""
    copies = []

    def copying(rename):
        def renamed(path, target):
            result = rename(path, target)
            if "checkpoints" in target.parts and not target.name.startswith("step-"):
                copies.append(shutil.copytree(folder, folder.parent / str(len(copies))))
            return result

        return renamed

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", copying(Path.rename))
        patch.setattr(Path, "replace", copying(Path.replace))
        resume(folder, Kart(1, 16), config={"default_settings": {"checkpoint_interval": 1900}})
    assert len(copies) >= 6
    for copy in copies:
        trainer = resume(copy, Kart(2, 16))
        assert checkpoints(copy / KEPT) == checkpoints(first_run / "checkpoints")
        assert curve(copy, "Kart", REWARDS_CHANGED) == [(FIRST, 1)]
        assert np.abs(rewards_learned_from(trainer, "Kart")).max() < 2


def test_a_disk_without_links_gets_copies(folder, first_run, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    resume(folder, Kart(1, 16), 16, fresh_replay=True)
    assert checkpoints(folder / KEPT) == checkpoints(first_run / "checkpoints")


class Play(Kart):
    """The Editor, whose user presses Stop after so many ticks."""

    external = True

    def __init__(self, ticks, **keywords):
        super().__init__(ticks, 16, **keywords)
        self.ticks = ticks

    def step(self, actions):
        self.ticks -= 1
        if self.ticks < 0:
            raise EditorStopped("Stopped.")
        return super().step(actions)


def test_a_new_play_is_tested_as_a_resume_is(tmp_path):
    plays = iter([Play(60), Play(40), Play(99, scale=-3)])
    trainer = start(tmp_path / "run", lambda: next(plays), FIRST + 1200)
    assert curve(tmp_path / "run", "Kart", REWARDS_CHANGED) == [(FIRST, 1)]
    assert Checkpoint(tmp_path / "run" / KEPT).steps == FIRST
    assert trainer.session.run.brain_set["Kart"].agents[0].replay.items == 1200


@pytest.mark.parametrize("step", [FIRST - 100, FIRST + 100])
def test_a_lesson_with_other_rewards_is_no_change(tmp_path, monkeypatch, step):
    monkeypatch.setattr("benchmarks.kart.DECISIONS", 20)
    monkeypatch.setattr("trainer.training.state.RunState.progress", lambda _, stats, __: stats.steps / 10_000)
    criteria = {"measure": "progress", "behavior": "Kart", "threshold": step / 10_000}
    lessons = {"limit": {"curriculum": [{"value": 1, "completion_criteria": criteria}, {"value": 0}]}}
    start(tmp_path / "run", Kart(0, 16), environment_parameters=lessons)
    assert Checkpoint(tmp_path / "run").run["curriculum"]["lessons"] == {"limit": step < FIRST}
    trainer = resume(tmp_path / "run", Kart(1, 16), 1100)
    assert trainer.session.run.curriculum.lessons() == {"limit": 1}
    assert not curve(tmp_path / "run", "Kart", REWARDS_CHANGED)


def test_only_the_behaviour_that_changed_drops_its_steps(tmp_path):
    start(tmp_path / "run", Duel(opposed=True), 2 * FIRST)
    trainer = resume(tmp_path / "run", edited(Duel(1, opposed=True), "East", lambda rewards: rewards - 0.1), 960)
    items = {name: brain.agents[0].replay.items for name, brain in trainer.session.run.brain_set}
    assert items == {"West": FIRST + 480, "East": 480} and not curve(tmp_path / "run", "West", REWARDS_CHANGED)


@pytest.mark.parametrize("algorithm", ["r2d2", "sac"])
def test_teams_learn_only_from_the_matches_since(tmp_path, algorithm):
    start(tmp_path / "run", Sacrifice(), 1000, settings={"trainer_type": algorithm})
    trainer = resume(tmp_path / "run", edited(Sacrifice(), "Knight", lambda rewards: rewards - 5), 800)
    agent = trainer.session.run.brain_set["Knight"].agents[0]
    teams = agent.buffer.sampler.replay
    assert agent.buffer.of_teams and curve(tmp_path / "run", "Knight", REWARDS_CHANGED)
    assert teams.frames["reward"][teams.sample(np.random.default_rng(0), 2000)[0]].max() < -3
    assert agent.buffer.bounds.limits[1] == 0
