"""Going on from a stored run, as people really try it: from copies, with other flags, and from scripts."""

import shutil
from pathlib import Path

import pytest

from agents import DQNAgent, R2D2Agent
from brains import Brain, BrainSet, UserError
from brains.envs import FrameStack, RewardScale
from tests.support.running import curve, files, latest, plain, refused, run
from trainer import Trainer
from trainer.report.runs import read_groups

NAME = "CartPole-v1"
GAME = f"gym:{NAME}"
TRAIN = f"train --env {GAME} --steps 40"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def own(trainer, cls=DQNAgent, **settings):
    return BrainSet([Brain(NAME, [cls(trainer.specs[NAME], **{"buffer_size": 500} | settings)])])


def weights(brain_set):
    return plain(brain_set.agents()[0].get_weights())


def test_a_scripts_first_brains_are_initialized_once():
    run(f"{TRAIN} --run-id old")
    stored = plain(latest("results/old")["brains"][0]["agents"][0]["state"]["weights"])
    with Trainer(GAME, initialize_from="old", progress=False) as trainer:
        first, second = own(trainer), own(trainer)
        for brain_set in (first, second):
            trainer.evaluate(brain_set, 1)
        assert weights(first) == stored != weights(second)
        trainer.warmup(first, 2)
        warmed = weights(first)
        trainer.evaluate(first, 1)
        assert weights(first) == warmed != stored
    with Trainer(GAME, initialize_from="none") as trainer, pytest.raises(UserError, match="no checkpoint"):
        trainer.train(own(trainer), steps=1)


@pytest.mark.parametrize("flag", ["--resume", "--force"])
def test_the_config_in_a_copied_run_leaves_the_original_alone(flag):
    run(f"{TRAIN} --run-id original")
    shutil.copytree("results/original", "results/copy")
    before = files("results/original")
    assert "names another" in refused(f"train results/copy/configuration.yaml --steps 60 {flag}")
    run(f"train results/copy/configuration.yaml --steps 60 {flag} --run-id copy")
    assert files("results/original") == before and latest("results/copy")["run"]["steps"] == 60
    run(f"train results/original/configuration.yaml --steps 50 {flag}")
    assert latest("results/original")["run"]["steps"] == 50


def test_what_is_saved_to_a_path_loads_from_it_or_is_refused():
    run(f"{TRAIN} --run-id other")
    Path("model.pt").write_bytes(b"mine")
    with Trainer(GAME, run_id="own", progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=20)
        assert trainer.save("results/own") == Path("results/own/checkpoints/latest.ckpt")
        for path, cause in [("results/other", "holds another run"), ("model.pt", "not written by this trainer")]:
            with pytest.raises(UserError, match=cause):
                trainer.save(path)
        assert trainer.save("new.pt") == trainer.save("new.pt")
    assert Path("model.pt").read_bytes() == b"mine"


def test_a_checkpoint_names_the_wrappers_that_were_used(caplog):
    place = {"config": {"env_wrappers": ["reward_clip"]}, "run_id": "run", "progress": False}
    for resume in (False, True):
        with Trainer(GAME, wrappers=[FrameStack(3)], resume=resume, **place) as trainer:
            trainer.train(trainer.brain_set, steps=20)
    assert "goes on with" not in caplog.text
    run("evaluate --checkpoint results/run --episodes 1")


@pytest.mark.parametrize(("scale", "is_noted"), [(2, False), (100, True)])
def test_a_scripts_other_wrappers_are_noted_and_stored(scale, is_noted, caplog):
    with Trainer(GAME, config={"env_wrappers": [{"reward_scale": {"scale": 2}}]}, run_id="run") as trainer:
        trainer.save()
    with Trainer(GAME, wrappers=[RewardScale(scale)], run_id="run", resume=True) as trainer:
        trainer.save()
    assert ("goes on with" in caplog.text) == is_noted
    assert latest("results/run")["config"]["env_wrappers"] == [{"reward_scale": {"scale": scale}}]


@pytest.mark.parametrize("rescaling", [True, False])
def test_a_scripts_change_of_a_fixed_setting_is_noted(rescaling, caplog):
    for resume, on in [(False, True), (True, rescaling)]:
        with Trainer(GAME, run_id="run", resume=resume) as trainer:
            trainer.save(brain_set=own(trainer, R2D2Agent, value_rescaling=on))
    assert ("value_rescaling (True -> False)" in caplog.text) == ("other settings" in caplog.text) != rescaling


def test_a_refused_restore_changes_no_weight():
    with Trainer(GAME, run_id="run", progress=False) as trainer:
        trainer.save("early.ckpt")
        trainer.train(trainer.brain_set, steps=40)
        trained = weights(trainer.brain_set)
        with pytest.raises(UserError, match="not among its checkpoints"):
            trainer.restore("early.ckpt", trainer.brain_set)
        assert weights(trainer.brain_set) == trained


def test_the_limit_that_binds_is_named_and_null_lifts_it():
    run(f"train --env {GAME} --episodes 2")
    note = run("train --resume --steps 300").stderr
    assert "Raise --episodes above 2, or lift that limit with --set run_settings.episodes=null." in note
    run("train --resume --steps 300 --set run_settings.episodes=null")
    assert latest(f"results/{NAME}")["run"]["steps"] == 300
    assert "Raise --steps above 300" in run("train --resume").stderr


@pytest.mark.parametrize(
    "nulls", [("env_settings.env_args", "environment_parameters.delay"), ("env_settings", "environment_parameters")]
)
def test_a_flags_null_drops_a_stored_argument_or_parameter_and_a_files_does_not(nulls):
    run("train --env builtin:memory --steps 40 --run-id run --set environment_parameters.delay=4 --env-args delay=3")
    Path("theirs.yaml").write_text("env_settings: {env_args: null}")
    run("train theirs.yaml --run-id run --resume --steps 50")
    config = latest("results/run")["config"]
    assert config["env_settings"]["env_args"] == ["delay=3"] and "delay" in config["environment_parameters"]
    run("train --resume --steps 200", *(f"--set={key}=null" for key in nulls))
    config = latest("results/run")["config"]
    assert not config["env_settings"].get("env_args") and not config["environment_parameters"]


def test_a_sac_runs_config_serves_another_agent_and_the_note_says_why_keys_go():
    run("train --env gym:Pendulum-v1 --steps 9 --run-id sac")
    said = run("train results/sac/configuration.yaml --agent dqn --run-id q").stderr
    assert "SAC, which another algorithm replaces" in said


def test_stored_arguments_that_new_ones_drop_are_named():
    run("train --env gym:FrozenLake-v1 --steps 9 --env-args is_slippery=false max_episode_steps=50")
    assert "left out: ['is_slippery=false']." in run("train --resume --env-args max_episode_steps=9").stderr


def test_resume_takes_the_newest_run_of_a_game_whatever_its_name():
    for line in (TRAIN, f"{TRAIN} --run-id mine", "train --env gym:Acrobot-v1 --steps 9"):
        run(line)
    run(f"train --env {GAME} --resume --steps 60")
    assert [latest(f"results/{name}")["run"]["steps"] for name in (NAME, "mine")] == [40, 60]
    assert "plain folder name" in refused("train --run-id results/mine --resume")


def test_an_edit_of_a_runs_config_counts_only_if_the_file_is_named():
    run(f"{TRAIN} --run-id run")
    assert "only a record" not in run("train --resume --steps 50 --set hyperparameters.n_step=2").stderr
    file = Path("results/run/configuration.yaml")
    for steps, named in [(60, ""), (70, file)]:
        file.write_text(file.read_text().replace("n_step: 2", "n_step: 5"))
        notes = run(f"train {named} --resume --steps {steps}").stderr
        assert (f"in behaviors.{NAME}.hyperparameters.n_step" in notes) == (not named)
        assert ("n_step: 5" in file.read_text()) == bool(named)


def test_a_warm_start_is_no_seed_of_a_cold_one():
    for flags in ("--run-id a", "--run-id b --seed 1", "--run-id warm --initialize-from a"):
        run(f"{TRAIN} {flags}")
    assert [group.name for group in read_groups([Path("results", name) for name in ("a", "b", "warm")])] == [
        "a, b",
        "warm",
    ]


def test_a_loss_that_is_not_finite_is_logged_and_found():
    table = run(f"train --env {GAME} --steps 700 --run-id run --set hyperparameters.learning_rate=1e30").stdout
    assert curve("results/run", NAME, "Losses/Value Loss")[-1][1] is None
    assert "no longer finite" in table
