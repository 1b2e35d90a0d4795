"""The run folder: resuming, and surviving signals, full disks, other trainers and odd names."""

import errno
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
import unicodedata
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from agents import Action, DQNAgent, R2D2Agent, RandomAgent
from agents.dqn import DQNSettings
from brains import Brain, BrainSet, UserError
from tests.support.player import make_build
from tests.support.running import QUICK, SMALL, board, curve, files, latest, plain, refused, run
from tests.support.scripted import Echo, Scripted, echoes, lockstep
from trainer import Trainer, default_step_agents_fn
from trainer.storage.earlier import EarlierCheckpoints
from trainer.storage.file_format import read_checkpoint, replacing, write_checkpoint
from trainer.storage.run_folder import RunFolder, file_name, new_run_id

IDLE = {"buffer_init_steps": 10**6, "hidden_units": 8}
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, limits, or the removal of an open file")


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pond(**settings):
    return Trainer("builtin:pond", config={"default_settings": SMALL | settings}, run_id="pond", progress=False)


@pytest.mark.parametrize("kind", ["dqn", "apex", "r2d2", "sac", "recurrent_sac"])
def test_load_brings_back_all_that_save_wrote(kind):
    network = {"hidden_units": 16, "normalize": True}
    settings = SMALL | {"trainer_type": kind, "network_settings": network, "reward_signals": {"rnd": {}}}
    config = {"default_settings": settings, "run_settings": {"mirror": True}}
    with Trainer("builtin:pond", 4, config=config, progress=False) as trainer:
        scores = trainer.train(trainer.brain_set, steps=700, max_t=8).scores.scores
        trainer.save("first.ckpt")
        agents, draw = trainer.brain_set.agents(), np.random.random()
    with Trainer.load("first.ckpt") as trainer:
        trainer.save("second.ckpt")
        assert (trainer.scores.scores, np.random.random()) == (scores, draw)
        loaded = trainer.brain_set.agents()
    first, second = (read_checkpoint(Path(name)) for name in ("first.ckpt", "second.ckpt"))
    first["run"]["best"] = second["run"]["best"]  # that of a folder's best.ckpt
    assert plain(first) == plain(second)
    # What the file might lack would show in further learning.
    for old, new in zip(agents, loaded, strict=True):
        before = plain(old.get_weights())
        for agent in (old, new):
            agent.receive([], 100)
        assert plain(new.get_weights()) == plain(old.get_weights()) != before


def test_a_resumed_run_carries_on_without_gaps_repeats_or_a_burst():
    run(f"train --env builtin:sides --steps 1600 --set summary_freq=160 --set checkpoint_interval=800 {QUICK}")
    (brain,) = latest("results/sides")["brains"]
    # As after a kill: the metrics have gone further than the checkpoint, and end in half a line.
    checkpoints = Path("results/sides/checkpoints")
    shutil.copy(checkpoints / "latest.ckpt", "earlier.ckpt")
    run("train --run-id sides --resume --steps 2000")
    shutil.copy("earlier.ckpt", checkpoints / "latest.ckpt")
    with Path("results/sides/metrics.jsonl").open("a") as file:
        file.write('{"brain": "Si')

    assert "Resuming at step 1,600" in run("train --run-id sides --resume --steps 3200").stderr
    updates = curve("results/sides", brain["name"], "Replay/Updates")
    assert [step for step, _ in updates] == list(range(160, 3201, 160))
    assert board("results/sides", brain["name"])["Replay/Updates"] == updates
    assert np.diff([count for _, count in updates]).max() < 2 * 160 / 4
    assert "spent its budget" in run("train --resume").stderr


def test_a_script_resumes_into_the_brains_that_it_makes():
    def script(**place):
        with Trainer("builtin:sides", run_id="run", progress=False, **place) as trainer:
            ((name, spec),) = trainer.specs.items()
            agent = R2D2Agent(spec, rescaling=(np.arcsinh, np.sinh), **SMALL)
            length = {"max_t": 5, "end_episode_criteria": lambda flags: False}  # the same, however it plays
            scores = trainer.train(BrainSet([Brain(name, [agent])]), n_episodes=2, **length).scores.scores
            with pytest.raises(UserError, match="holds the run of other brains"):
                trainer.train(BrainSet([Brain(name, [Echo()])]))
        return scores, agent.limiter.steps

    (first, steps), (second, more_steps) = script(), script(resume=True)
    assert (second[:2], len(second), more_steps) == (first, 4, 2 * steps)
    with pytest.raises(UserError, match=r"use trainer\.restore"):
        Trainer.load("results/run")


def test_resuming_into_other_brains_is_refused_and_loses_nothing():
    run("train --steps 20")
    before = files("results")
    with Trainer(run_id="pond", resume=True) as trainer:
        with pytest.raises(UserError, match="another algorithm"):
            trainer.train(echoes("Fish", "Frog"))
        with pytest.raises(UserError, match="lacks: Frog"):
            trainer.train(BrainSet([Brain("Fish", [DQNAgent(trainer.specs["Fish"])])]))
        assert trainer.brain_set["Fish"].agents[0].limiter.steps > 0
    assert files("results") == before


def test_restore_fills_brains_with_an_agent_for_each_slot():
    def brains(trainer, seed):
        return BrainSet([Brain("A", [DQNAgent(trainer.specs["A"], hidden_units=n, seed=seed) for n in (8, 12)])])

    def weights(brain_set):
        return plain([agent.get_weights() for agent in brain_set.agents()])

    with Trainer(Scripted(lockstep(A=[2, 3]))) as trainer:
        saved, other = brains(trainer, 1), brains(trainer, 2)
        trainer.save("two.ckpt", saved)
        trainer.restore("two.ckpt", other)
    with Trainer.load("two.ckpt", Scripted(lockstep(A=[2, 3]))) as trainer:
        assert weights(trainer.brain_set) == weights(other) == weights(saved)


def test_a_checkpoint_does_not_depend_on_the_defaults():
    with Trainer("builtin:pond", config={"default_settings": {"network_settings": {"num_layers": 3}}}) as trainer:
        trainer.save("own.ckpt", BrainSet([Brain("Fish", [DQNAgent(trainer.specs["Fish"])])]))
    stored = read_checkpoint(Path("own.ckpt"))["config"]["behaviors"]["Fish"]
    assert stored["network_settings"].keys() == DQNSettings().network_settings.model_dump().keys()
    with Trainer.load("own.ckpt") as trainer:
        assert trainer.brain_set["Fish"].agents[0].settings.network_settings.num_layers == 2


def test_a_changed_setting_applies_or_is_named():
    run(f"train --steps 200 --agent Frog=r2d2 {QUICK}")
    Path("apex.yaml").write_text("default_settings: {trainer_type: apex}")
    before = files("results")
    for flags, words in [
        ("--set network_settings.hidden_units=32", "behaviors.Fish.network_settings.hidden_units (16 -> 32)"),
        ("--set Frog.hyperparameters.buffer_size=99", "behaviors.Frog.hyperparameters.buffer_size"),
        ("--agent Fish=apex", "trainer_type (dqn -> apex)"),
        ("--set env_wrappers=[reward_clip]", "env_wrappers"),
        ("apex.yaml", "trainer_type (dqn -> apex)"),
        ("--mirror", "--mirror"),
        ("--seed 1", "env_settings.seed"),
        ("--force", "Give one of them"),
    ]:
        assert words in refused(f"train --run-id pond --resume --steps 400 {flags}")
    assert files("results") == before
    Path("slower.yaml").write_text("default_settings: {hyperparameters: {learning_rate: 1e-5}}")
    assert "left out" not in run("train slower.yaml --resume --steps 400 --set Frog.hyperparameters.burn_in=2").stderr
    config = yaml.safe_load(Path("results/pond/configuration.yaml").read_text())
    frog = config["behaviors"]["Frog"]["hyperparameters"]
    assert (float(frog["learning_rate"]), frog["burn_in"], frog["buffer_init_steps"]) == (1e-5, 2, 100)
    assert not config["checkpoint_settings"]["resume"]


def test_replay_can_stay_out_of_checkpoints():
    run(f"train --steps 600 --set hyperparameters.save_replay_buffer=false {QUICK}")
    assert latest("results/pond")["brains"][0]["agents"][0]["state"]["replay"] is None
    run("train --resume --steps 1200")
    updates = dict(curve("results/pond", "Fish", "Replay/Updates"))
    assert 0 < updates[400] < updates[800] < 800 / 4


def test_checkpoints_come_at_their_interval_and_the_newest_are_kept():
    run(f"train --env builtin:sides --steps 1700 --set checkpoint_interval=320 --set keep_checkpoints=3 {QUICK}")
    names = sorted(path.stem for path in Path("results/sides/checkpoints").iterdir())
    assert names == ["best", "latest", "step-000001280", "step-000001600", "step-000001712"]
    run("evaluate --episodes 1 --checkpoint results/sides/checkpoints/step-000001280.ckpt")


def test_the_best_checkpoint_is_of_the_best_episodes():
    scores = iter([1] * 10 + [5] * 10 + [2] * 10)
    config = {"default_settings": {"summary_freq": 20}}
    with Trainer(Scripted(lockstep(A=[2])), config=config, run_id="run", progress=False) as trainer:
        trainer.train(
            BrainSet([Brain("A", [Echo()])]), n_episodes=30, episode_reward_accumulation_fn=lambda _: next(scores)
        )
    best = read_checkpoint(Path("results/run/checkpoints/best.ckpt"))["run"]
    assert (best["episodes"], best["best"]) == (20, 5)


def test_a_best_checkpoint_from_just_before_a_kill_gives_way_only_to_a_better_one():
    def train(score, **place):
        with Trainer(Scripted(lockstep(A=[2])), run_id="run", progress=False, **place) as trainer:
            trainer.train(echoes("A"), n_episodes=10, episode_reward_accumulation_fn=lambda _: score)
        return read_checkpoint(Path("results/run/checkpoints/best.ckpt"))["run"]["best"]

    assert train(1) == 1
    shutil.copy("results/run/checkpoints/latest.ckpt", "earlier.ckpt")
    assert train(5, resume=True) == 5
    shutil.copy("earlier.ckpt", "results/run/checkpoints/latest.ckpt")
    assert (train(2, resume=True), train(6, resume=True)) == (5, 6)


def test_loading_holds_replay_once_and_notices_damage_in_it():
    with pond(hyperparameters={"buffer_size": 10_000}) as trainer:
        replay = trainer.brain_set["Fish"].agents[0].replay
        frames = np.zeros(replay.capacity, replay.frames.dtype)
        frames["reward"] = np.arange(len(frames))
        replay.add(0, True, frames, np.arange(1, len(frames)))
        file = trainer.save("full.ckpt")
    tracemalloc.start()
    try:
        stored = read_checkpoint(file)["brains"][0]["agents"][0]["state"]["replay"]["frames"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < frames.nbytes / 2
    assert stored.tobytes() == frames.tobytes()
    Path("bad.ckpt").write_bytes(file.read_bytes().replace(frames[5000].tobytes(), frames[5001].tobytes()))
    with pytest.raises(UserError, match="is damaged"):
        read_checkpoint(Path("bad.ckpt"))


def refusing(method, name, times):
    """A method of Path that fails so many times on files with this name, as on Windows while they are open."""
    refusals = iter(range(times))

    def call(path, *arguments, **keywords):
        if path.name.startswith(name) and path.exists() and next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        return method(path, *arguments, **keywords)

    return call


@pytest.fixture
def earlier():
    """Those of a run whose latest checkpoint holds "old"."""
    with closing(RunFolder(Path(), "run", resume=False, force=False)) as folder:
        folder.checkpoints.mkdir()
        folder.latest.write_text("old")
        yield EarlierCheckpoints(folder)


@pytest.mark.parametrize("held", [False, True])
def test_on_windows_checkpoints_are_set_aside_while_a_scanner_reads_them(earlier, held, monkeypatch):
    monkeypatch.setattr("trainer.storage.file_format.WINDOWS", True)
    if held:
        earlier.hold(5)
    for method in ("rename", "replace"):
        monkeypatch.setattr(Path, method, refusing(getattr(Path, method), ".held", 1))
    assert (earlier.keep(5) / "latest.ckpt").read_text() == "old"


def test_a_new_run_leaves_the_zip_that_a_user_made_of_earlier_checkpoints(earlier):
    kept = earlier.keep(5)
    kept.with_suffix(".zip").touch()
    earlier.clear()
    assert kept.with_suffix(".zip").exists() and not kept.exists()


@pytest.mark.parametrize("flag", ["--record locked/steps.npz", "--video locked/film.gif"])
def test_on_windows_a_folder_that_may_not_be_written_is_refused_at_once(flag, monkeypatch):
    def refuse(path, *_):
        tries.append(path)
        assert len(tries) < 10
        raise PermissionError(13, "Access is denied")

    def guarded(call):
        return lambda path, *more, **keywords: (refuse if "locked" in str(path) else call)(path, *more, **keywords)

    run("train --steps 20 --agent random")
    Path("locked").mkdir()
    tries = []
    monkeypatch.setattr(os, "open", guarded(os.open))
    monkeypatch.setattr(Path, "touch", guarded(Path.touch))
    monkeypatch.setattr("tempfile._os", SimpleNamespace(**vars(os) | {"name": "nt", "mkdir": guarded(os.mkdir)}))
    assert "Choose another folder" in refused(f"evaluate --checkpoint results/pond {flag}")


def test_on_windows_a_save_outlasts_a_reader(monkeypatch):
    run("train --steps 20 --set keep_checkpoints=1")
    monkeypatch.setattr("trainer.storage.file_format.WINDOWS", True)
    monkeypatch.setattr(Path, "replace", refusing(Path.replace, "latest", 3))
    monkeypatch.setattr(Path, "unlink", refusing(Path.unlink, "step-", 1))
    run("train --resume --steps 100")
    assert latest("results/pond")["run"]["steps"] >= 100


@pytest.mark.parametrize(("obstacle", "waited"), [("folder", 0), ("read-only file", 0), ("reader", 60)])
def test_on_windows_a_save_waits_a_minute_for_a_reader_and_for_nothing_else(obstacle, waited, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    path, naps = Path("A.onnx"), []
    path.mkdir() if obstacle == "folder" else path.touch(0o444 if obstacle == "read-only file" else 0o644)
    clock = SimpleNamespace(sleep=naps.append, monotonic=lambda: 5 * len(naps))  # a busy machine naps long
    monkeypatch.setattr("trainer.storage.file_format.WINDOWS", True)
    monkeypatch.setattr("trainer.storage.file_format.time", clock)
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(UserError, match=r"Cannot write .*A\.onnx"), replacing(path):
        pass
    assert clock.monotonic() == waited


class Terminator(RandomAgent):
    def step(self, experience):
        if experience.t_step == 3:
            signal.raise_signal(signal.SIGTERM)


def test_after_sigterm_the_command_saves_and_exits_with_143():
    assert "Interrupted and saved" in run("train --agent tests.trainer.test_storage:Terminator", code=143).stdout
    assert latest("results/pond")["run"]["steps"] > 0


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_step_finish_and_then_saves(number):
    def step_agents(brain_set, transitions, t):
        if t == 20:
            signal.raise_signal(number)
        default_step_agents_fn(brain_set, transitions, t)

    handler = signal.getsignal(number)
    with pond() as trainer, pytest.raises(KeyboardInterrupt) as interrupt:
        trainer.train(trainer.brain_set, step_agents_fn=step_agents)
    assert getattr(interrupt.value, "signal", signal.SIGINT) == number
    assert signal.getsignal(number) == handler
    stored = latest("results/pond")
    assert stored["run"]["steps"] == 20 * 16 + 10 * 16
    assert stored["brains"][0]["agents"][0]["state"]["replay"]["is_item"].sum() == 20 * 16


@posix_only
def test_kills_in_the_middle_of_a_save_lose_nothing():
    from benchmarks.survival import kills

    outcome = kills(4, moments=["save", "save", "restart", "save"])
    assert (outcome["faults"], outcome["processes_left"], outcome["repeated_rows"]) == ([], 0, 0)
    assert outcome["mid_save"] > 0


@posix_only
def test_a_full_disk_keeps_the_previous_checkpoint():
    import resource

    run(f"train --steps 300 {QUICK}")
    file = Path("results/pond/checkpoints/latest.ckpt")
    before, limits = file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        message = refused("train --resume --steps 900")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"Cannot write {file}" in message
    assert "Free some disk space" in message
    assert file.read_bytes() == before
    assert not list(Path("results").rglob("*.partial"))
    assert "Resuming at step" in run("train --resume --steps 900").stderr


def test_a_second_trainer_is_refused_while_the_first_has_the_folder():
    with pond() as trainer:
        trainer.save()
        for flag in ("", "--force", "--resume"):
            assert "Another trainer is using" in refused(f"train --run-id pond {flag}")
        run("evaluate --checkpoint results/pond --episodes 1 --max-t 2")
    run("train --run-id pond --resume --steps 20")


class Mute(Echo):
    def get_action(self, state):
        return Action(np.zeros(0))


def test_force_removes_only_what_a_run_wrote_and_only_for_good_input():
    run(f"train --env builtin:pond --run-id run --steps 300 {QUICK}")
    mine = [Path("results/run", name) for name in ("notes.txt", "Mine.onnx", "checkpoints/keep.ckpt", "tensorboard/x")]
    for path in mine:
        path.write_text("mine")
    before = files("results")
    assert "--resume" in refused("train --run-id run")
    for flags in (
        "--env builtin:pnod",
        "--agent Fsh=dqn",
        "--agent tests.trainer.test_storage:Mute",
        "--agent random --set self_play={}",
        "--env builtin:duel --set environment_parameters.paddle=9",
    ):
        refused(f"train --env builtin:pond --run-id run --force {flags}")
    assert files("results") == before

    run("train --run-id run --force --env builtin:duel --steps 32")
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert not [path for path in files("results") if "Fish" in str(path)]
    assert [path.name for path in Path("results/run/checkpoints").glob("step-*")] == ["step-000000032.ckpt"]
    assert not curve("results/run", "Fish", "Replay/Updates")
    assert "There is a run" in refused("train results/run/configuration.yaml")


def test_a_state_that_cannot_be_stored_is_refused_before_an_old_run_goes():
    class Hoarder(Echo):
        def state_dict(self):
            return {"things": {1, 2}}

    run("train --env builtin:pond --run-id run --steps 20")
    before = files("results")
    trainer = Trainer(Scripted(lockstep(A=[2])), run_id="run", force=True)
    with trainer, pytest.raises(UserError, match="things is a set"):
        trainer.train(BrainSet([Brain("A", [Hoarder()])]))
    assert files("results") == before


def test_a_behaviours_name_never_leads_outside_the_run(tmp_path):
    names = ["../../up", str(tmp_path / "absolute"), "..", "a\\b:c", "CON", "Löwe <b>"]
    env = Scripted(lockstep(**{name: [2] for name in names}))
    with Trainer(env, config={"default_settings": SMALL}, run_id="run", progress=False) as trainer:
        trainer.train(trainer.brain_set, n_episodes=1)
    assert all(path.is_relative_to(tmp_path / "results" / "run") for path in files(tmp_path))
    assert all("Environment/Cumulative Reward" in board("results/run", file_name(name)) for name in names)
    assert [brain["name"] for brain in latest("results/run")["brains"]] == names


@given(st.text(), st.text())
def test_file_names_are_one_part_and_stay_different(first, second):
    safe = file_name(first)
    assert Path(safe).parts == (safe,)
    assert safe != ".."
    assert not set(safe) & set('\\:*?"<>|\0')
    assert (safe == file_name(second)) == (first == second)


def test_a_checkpoint_keeps_what_json_lacks():
    tree = {"$array": 1, (1, 2): [np.arange(3), (None, float("inf"))], "big": 2**100, 3: {"$tuple": "text"}}
    write_checkpoint(Path("odd.ckpt"), {"config": {}, "brains": [], "run": tree})
    read = read_checkpoint(Path("odd.ckpt"))["run"]
    assert plain(read) == plain(tree)
    assert read[1, 2][1] == (None, float("inf"))


def test_a_run_stored_in_format_1_opens_and_resumes():
    """The files are never made again: a release that cannot read them breaks its users' runs.

    They hold two opposed brains of builtin:duel in self-play, with a normaliser, a mirror, curiosity, a wrapper and a
    lesson, and what each brain then made of the observation 0, 1/14, ..., 13/14.
    """
    data = Path(__file__).parents[1] / "data"
    Path("results/old/checkpoints").mkdir(parents=True)
    shutil.copy(data / "format-1.ckpt", "results/old/checkpoints/latest.ckpt")
    with Trainer.load("results/old", learning=False) as trainer:
        for name, expected in json.loads((data / "format-1.json").read_text()).items():
            values = trainer.brain_set[name].agents[0].q_values(np.arange(14) / 14)
            np.testing.assert_allclose(values, expected, atol=1e-5)
    before = latest("results/old")
    assert "Resuming at step 400" in run("train --run-id old --resume --steps 800").stderr
    for old, new in zip(before["brains"], latest("results/old")["brains"], strict=True):
        old, new = old["agents"][0]["state"], new["agents"][0]["state"]
        assert new["replay"]["written"] > old["replay"]["written"] + 100
        assert plain(new["weights"]) != plain(old["weights"])


def meddling(act, at=20):
    """A step_agents_fn that calls `act` once, in the middle of training."""
    calls = itertools.count()

    def step_agents(brain_set, transitions, t):
        if next(calls) == at:
            act()
        default_step_agents_fn(brain_set, transitions, t)

    return step_agents


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def scripted(**settings):
    config = {"default_settings": SMALL | {"summary_freq": 10, "checkpoint_interval": 25}}
    return Trainer(Scripted(lockstep(A=[2])), config=config, run_id="run", progress=False, **settings)


@pytest.mark.parametrize("name", ["tensorboard", "metrics.jsonl", pytest.param(".", marks=posix_only)])
def test_a_log_that_is_removed_during_training_begins_anew(name, caplog):
    with scripted() as trainer:
        trainer.train(trainer.brain_set, steps=100, step_agents_fn=meddling(lambda: remove(trainer.run_dir / name)))
    assert latest("results/run")["run"]["steps"] == 100
    tag = "Environment/Episode Length"
    assert board("results/run", "A")[tag][-1] == curve("results/run", "A", tag)[-1] == (100, 2)
    assert "Cannot write" not in caplog.text
    run("report results/run")


@pytest.mark.parametrize(
    "name", ["tensorboard", "metrics.jsonl", "A.onnx", "checkpoints/best.ckpt", "checkpoints/step-000000050.ckpt"]
)
def test_a_side_file_that_cannot_be_written_is_named_once_and_stops_nothing(name, caplog):
    path = Path("results/run", name)

    def block():
        remove(path)
        path.touch() if name == "tensorboard" else path.mkdir()

    with scripted() as trainer:
        trainer.train(trainer.brain_set, steps=100, step_agents_fn=meddling(block))
    assert latest("results/run")["run"]["steps"] == 100
    (note,) = [message for message in caplog.messages if "Cannot write" in message]
    assert str(path) in note
    assert "disk" not in note


def test_figures_that_fail_do_not_prevent_the_save():
    class Failing(Echo):
        def metrics(self):
            raise ZeroDivisionError

    with scripted() as trainer, pytest.raises(ZeroDivisionError):
        trainer.train(BrainSet([Brain("A", [Failing()])]), steps=100)
    assert latest("results/run")["run"]["steps"] == 10


@posix_only
def test_training_outlives_the_reader_of_its_output():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, Path(__file__).parents[2] / "cli.py", "train", "--steps=300", "--agent=random"]
    code = subprocess.run(command, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert code == 0
    assert latest("results/pond")["run"]["steps"] >= 300


def test_a_callback_may_print_to_a_closed_terminal(monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr(sys, "stdout", closed)
    with scripted() as trainer:
        trainer.train(trainer.brain_set, steps=10, end_of_episode_score_display_fn=print)
    assert latest("results/run")["run"]["steps"] == 10


def test_a_kill_before_the_first_checkpoint_leaves_a_folder_that_starts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("trainer.training.saving.write_checkpoint", lambda *_: sys.exit(9))
        run("train --steps 20", code=9)
    assert Path("results/pond/configuration.yaml").exists()
    assert "Start it without --resume" in refused("train --resume")
    run("train --steps 20")
    assert [path.name for path in Path("results").iterdir()] == ["pond"]


def test_a_failed_start_does_not_use_up_the_name(tmp_path):
    for _ in range(2):
        refused("train --env", make_build(tmp_path, crash_after=0))
    (folder,) = Path("results").iterdir()
    with Trainer(Scripted(lockstep(A=[2])), run_id=folder.name):  # but one that is under way does
        assert new_run_id(folder.parent, folder.name) == f"{folder.name}-2"


def test_names_that_differ_in_case_alone_get_files_that_differ_everywhere():
    names = ["Fish", "fish", "\u00e9", "e\u0301"]
    for place in ({}, {"resume": True}):
        env = Scripted(lockstep(**{name: [2] for name in names}))
        with Trainer(env, config={"default_settings": SMALL}, run_id="run", progress=False, **place) as trainer:
            trainer.train(trainer.brain_set, n_episodes=1)
    run("export --checkpoint results/run --output models")
    for pattern in ("results/run/tensorboard/*", "results/run/*.onnx", "models/*"):
        found = [unicodedata.normalize("NFC", path.stem).lower() for path in Path().glob(pattern)]
        assert len(found) == len(set(found)) == 4
    assert Path("models/Fish.onnx").exists()


def test_a_report_is_written_whole_or_not_at_all(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run("train --steps 20 --agent random")
    Path("page.html").write_text("the old page")
    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left" in refused("report results/pond --output page.html")
    assert [path.read_text() for path in Path().glob("page*")] == ["the old page"]


def test_a_notebooks_cell_can_run_again():
    first = scripted()
    first.train(first.brain_set, steps=10)
    with pytest.raises(UserError, match="There is a run"):
        scripted()
    first.train(first.brain_set, steps=10)
    with scripted(resume=True) as second:
        second.train(second.brain_set, steps=10)
        with pytest.raises(UserError, match="A newer Trainer has taken"):
            first.save()
        with pytest.raises(UserError, match="Close that Trainer"):
            scripted(resume=True)
    assert latest("results/run")["run"]["steps"] == 30


def test_a_limit_that_was_not_given_does_not_end_the_run():
    with Trainer(Scripted(lockstep(A=[1])), progress=False) as trainer:
        assert trainer.train(echoes("A"), steps=2100).episodes == 2100
        assert trainer.train(echoes("A"), steps=2100, n_episodes=2000).episodes == 2000
        assert trainer.train(echoes("A")).episodes == 2000
        assert (
            trainer.train(BrainSet([Brain("A", [DQNAgent(trainer.specs["A"], max_steps=2100, **IDLE)])])).episodes
            == 2100
        )


@pytest.mark.parametrize("damage", ["cut", "replay", "types", "missing"])
def test_resume_falls_back_to_the_newest_whole_checkpoint(damage):
    run(f"train --env builtin:sides --steps 640 --set checkpoint_interval=160 {QUICK}")
    folder, tree = Path("results/sides/checkpoints"), latest("results/sides")
    file, data = folder / "latest.ckpt", (folder / "latest.ckpt").read_bytes()
    frames = tree["brains"][0]["agents"][0]["state"]["replay"]["frames"][:4].tobytes()
    file.write_bytes(data.replace(frames, bytes(len(frames))) if damage == "replay" else data[:999])
    if damage == "types":
        write_checkpoint(file, tree | {"run": tree["run"] | {"steps": "many"}})
    if damage == "missing":
        file.unlink()
    for name in ("step-000000640.ckpt", "best.ckpt"):
        (folder / name).write_bytes(b"")
    said = run("train --resume --steps 800").stderr
    assert said.count("step-000000480.ckpt. Its replay buffer is lost, and so are the 160 steps") == 1
    assert "Resuming at step 480" in said
    assert latest("results/sides")["run"]["steps"] == 800


def test_resume_does_not_fall_back_from_a_newer_format(monkeypatch):
    run("train --steps 20")
    with monkeypatch.context() as patch:
        tree = latest("results/pond")
        patch.setattr("trainer.storage.file_format.FORMAT_VERSION", 99)
        write_checkpoint(Path("results/pond/checkpoints/latest.ckpt"), tree)
    assert "has format 99" in refused("train --resume")


def test_a_brain_that_is_loaded_without_learning_does_not_explore():
    run("train --env builtin:sides --steps 20 --set hyperparameters.exploration_final_eps=1")
    for learning, choices in [(False, lambda count: count == 1), (True, lambda count: count > 1)]:
        with Trainer.load("results/sides/checkpoints/latest.ckpt", learning=learning) as trainer:
            trainer.evaluate(trainer.brain_set, 1, max_t=2)
            trainer.reset_env()
            (states,), (agent,) = trainer.get_next_states(trainer.brain_set).values(), trainer.brain_set.agents()
            assert choices(len({agent.get_action(states).value.tobytes() for _ in range(10)}))


class Tempered(DQNAgent):
    def __init__(self, spec, temperature=0.1, batch_size=8, **settings):
        super().__init__(spec, batch_size=batch_size, **settings)
        self.temperature = temperature


class Scaled(nn.Module):
    def __init__(self, shape, factor=1):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda spec: Tempered(spec, temperature=5.0), "Tempered was given for temperature."),
        (lambda spec: DQNAgent(spec, encoder=Scaled((4,), 2)), "Scaled was given for factor."),
        (lambda spec: Tempered(spec, batch_size=4, encoder=Scaled((4,))), None),
        (lambda spec: R2D2Agent(spec, encoder=Scaled, buffer_size=1000), None),
    ],
)
def test_saving_warns_of_arguments_that_a_checkpoint_cannot_keep(make, said, caplog):
    with Trainer("gym:CartPole-v1", progress=False) as trainer:
        trainer.save("a.ckpt", BrainSet([Brain("CartPole-v1", [make(trainer.specs["CartPole-v1"])])]))
    assert said in caplog.text if said else "do not keep" not in caplog.text
