"""A game gets other sensors and actions: between two Plays, before a resume, and before --initialize-from."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from agents import DQNAgent, RandomAgent
from agents.compile import eager_mode
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor
from brains.envs.base import DECIDES, TERMINATED, Env, Rows, Tick
from brains.errors import EditorStopped, UserError
from brains.recordings import episodes_for
from tests.support.running import curve, files, run
from trainer import Trainer, load_policy
from trainer.display.messages import closing
from trainer.report.runs import ScoreRange
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.metrics import SCORE, read_rows

QUICK = {"network_settings": {"hidden_units": 8}, "hyperparameters": {"buffer_init_steps": 20, "batch_size": 4}}
MEMORY = {"network_settings": {"hidden_units": 8, "memory": {"memory_size": 4, "sequence_length": 4}}}
MIRROR = {"observations": {"VectorSensor_size2": {"negate": [0]}}, "discrete_actions": {0: {"swap": [[0, 1]]}}}


@pytest.fixture(autouse=True)
def in_a_folder_and_untraced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with eager_mode():
        yield


class Kart(Env):
    """Two karts on two teams play three steps. The `edited` game has more of everything, and a lower score."""

    def __init__(self, edited=False, stop_after=None, grouped=False, rays=0):
        size, self.edited, self.left = 2 + edited, edited, stop_after
        sensors = [Sensor("Fuel", (1,))] * edited + [Sensor(f"VectorSensor_size{size}", (size,))]
        sensors = (Sensor("Rays", (rays,)),) if rays else tuple(sensors)
        self.specs = {"Kart": BrainSpec("Kart", sensors, ActionSpec((size,)), grouped=grouped)}
        self.groups, self.rng = [1, 1] if grouped else None, np.random.default_rng(0)

    def reset(self, train_mode=True):
        self.age = 0
        return self._tick(DECIDES)

    def step(self, actions):
        if self.left == 0:
            raise EditorStopped("The Editor left Play mode.")
        self.age, self.left = self.age + 1, self.left and self.left - 1
        return self._tick(TERMINATED if self.age == 3 else DECIDES)

    def _tick(self, status):
        sensors = tuple(self.rng.random((2, *each.shape), np.float32) for each in self.specs["Kart"].sensors)
        rewards = [(self.age > 0) * (1.0 - 2 * self.edited)] * 2
        rows = Rows([0, 1], [status] * 2, sensors, rewards, teams=[0, int(not self.groups)], groups=self.groups)
        return Tick({"Kart": rows}, over=status == TERMINATED)


def train(game, steps, settings=None, **more):
    config = settings and {"default_settings": QUICK | settings}
    with Trainer(game, config=config, progress=False, **{"run_id": "day"} | more) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
        return trainer.brain_set["Kart"].agents[0]


def plays(*games):
    return iter(games).__next__


def kept_spec():
    [folder] = [path for path in Checkpoint("results/day").path.parent.iterdir() if path.is_dir()]
    return Checkpoint(folder / "latest.ckpt").specs["Kart"]


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer_type": "apex"},
        {"trainer_type": "sac", "reward_signals": {"rnd": {}}},
        {"trainer_type": "r2d2", "mirror": MIRROR, **MEMORY},
        {"trainer_type": "recurrent_sac", "team_credit": True, **MEMORY},
        {"trainer_type": "dqn", "self_play": {"save_steps": 10, "swap_steps": 5}},
    ],
    ids=lambda settings: settings["trainer_type"],
)
def test_a_new_play_goes_on_in_the_same_run(settings, monkeypatch):
    monkeypatch.setattr("trainer.training.saving.RunWriter.export_models", lambda self: None)
    grouped = "team_credit" in settings
    games = Kart(stop_after=36, grouped=grouped), Kart(edited=True, grouped=grouped)
    agent = train(plays(*games), 120, settings)
    assert agent.spec == games[1].specs["Kart"] and agent.limiter.steps >= 120 > len(agent.replay) * 3 / 4
    assert agent.buffer.of_teams == grouped and agent.reflection is None
    assert kept_spec() == games[0].specs["Kart"] and Checkpoint("results/day", best=True).specs["Kart"] == agent.spec
    resumed = train(games[1], 12, resume=True)
    assert resumed.num_updates > agent.num_updates and len(resumed.replay) > len(agent.replay)


def test_a_resume_keeps_what_fits_and_the_run_as_it_was(caplog):
    old = train(Kart(), 60, {"mirror": MIRROR, "keep_checkpoints": 1})
    with Trainer.load("results/day", Kart(edited=True), progress=False) as trainer:
        new, x = trainer.brain_set["Kart"].agents[0], np.random.default_rng(0).random((5, 3))
        assert new.q_values((x[:, :1], x))[:, :2] == pytest.approx(old.q_values(x[:, :2]), abs=1e-5)
        trainer.train(trainer.brain_set, steps=60)
    for line in "'Fuel': new", "(was 'VectorSensor_size2'): had 2 entries and has 3", "branch 0: had 2", "mirror: off":
        assert line in caplog.text
    assert kept_spec() == old.spec and Checkpoint("results/day", best=True).best == -3
    run("export --checkpoint results/day --output models")
    assert [each.name for each in onnx.load("models/Kart.onnx").graph.input] == ["obs_0", "obs_1", "action_masks"]
    assert load_policy("results/day").spec == new.spec
    run("report results/day")
    rows = read_rows(Path("results/day/metrics.jsonl"))
    assert [row["step"] for row in rows if any("Changed" in tag for tag in row["values"])] == [60]


def test_fresh_replay_in_a_changed_game_keeps_the_run_once():
    train(Kart(), 6, {"trainer_type": "dqn"})
    train(Kart(edited=True), 6, resume=True, fresh_replay=True)
    assert kept_spec() == Kart().specs["Kart"]


def test_a_brain_without_a_sensor_in_common_starts_afresh(caplog):
    agent = train(plays(Kart(rays=9, stop_after=30), Kart(rays=15)), 72, {"trainer_type": "dqn"})
    assert agent.limiter.steps == 12 and "the brain starts afresh" in caplog.text


def test_initialize_from_lists_the_changes_and_leaves_its_source_alone(caplog):
    old = train(Kart(), 60, {"trainer_type": "dqn"})
    before = files("results/day")
    with Trainer(Kart(edited=True), initialize_from="day") as trainer:
        new = DQNAgent(trainer.specs["Kart"], hidden_units=8)
        trainer.session.admit(BrainSet([Brain("Kart", [new])]))
    x = np.random.default_rng(0).random((5, 3))
    assert new.q_values((x[:, :1], x))[:, :2] == pytest.approx(old.q_values(x[:, :2]), abs=1e-5)
    assert new.limiter.progress.steps == 60 and "sensor 'Fuel': new, with 1 entry" in caplog.text
    assert files("results/day") == before


def test_a_teacher_goes_on_teaching_in_the_changed_game():
    train(Kart(), 6, {"trainer_type": "dqn"})
    wider = {"network_settings": {"hidden_units": 9}}
    agent = train(plays(Kart(stop_after=6), Kart(edited=True)), 48, wider, run_id="wider", initialize_from="day")
    assert agent.teacher.spec == Kart().specs["Kart"] != agent.spec and len(agent.imitation.advised.replay)


class InEditor(Kart):
    external = True


class Fined(InEditor):
    def _tick(self, status):
        tick = super()._tick(status)
        tick.rows["Kart"].rewards[:] = [-float(self.age > 0)] * 2
        return tick


@pytest.fixture
def soon_noticed(monkeypatch):
    monkeypatch.setattr("trainer.training.reward_watch.LOOKS", (120, 240))


@pytest.mark.parametrize("edited", [InEditor(edited=True), Fined()], ids=["sensors", "rewards"])
def test_each_version_of_the_game_has_its_own_score_and_best_checkpoint(edited, soon_noticed):
    train(plays(InEditor(stop_after=150), edited), 600, {"summary_freq": 10_000, "hyperparameters": {}})
    assert curve("results/day", "Kart", SCORE) == [(300, 3), (600, -3)]
    assert ScoreRange.of(read_rows(Path("results/day/metrics.jsonl"))).first == -3
    assert Checkpoint("results/day/checkpoints/before-000000300", best=True).best == 3


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_teacher_finds_its_score_anew_after_the_rewards_have_changed(by_hand, soon_noticed, monkeypatch):
    monkeypatch.setattr("trainer.training.teaching.TURN_STEPS", 30)
    train(Kart(), 6, {"trainer_type": "dqn"})
    wider = {"network_settings": {"hidden_units": 9}, "hyperparameters": {}}
    assert set(train(Kart(), 300, wider, run_id="wider", initialize_from="day").teacher.mastery.teacher_scores) == {3}
    agent = train(Fined(), 300, run_id="wider", resume=True, fresh_replay=by_hand)
    assert set(agent.teacher.mastery.teacher_scores) == {-3}


def an_hour_apart(monkeypatch, stop_after):
    yield InEditor(stop_after=stop_after)
    monkeypatch.setattr(time, "monotonic", lambda clock=time.monotonic: clock() + 3600)
    monkeypatch.setattr(time, "perf_counter", lambda clock=time.perf_counter: clock() + 3600)
    yield InEditor()


def test_a_failed_export_is_not_called_done_and_the_wait_for_play_is_no_training(caplog, monkeypatch):
    monkeypatch.setattr("trainer.export.checking.disagreement", lambda *_: "its outputs differ")
    with Trainer(an_hour_apart(monkeypatch, 6).__next__, run_id="day", progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=24)
        assert "The export failed" in closing(trainer.session.run, trainer.run_dir, interrupted=False)
    assert "Saved step 12 " in caplog.text and "and exported" not in caplog.text
    assert Checkpoint("results/day").steps == 24 and Checkpoint("results/day").run["seconds"] < 3600
    assert curve("results/day", "Kart", "Speed/Learning")[-1][1] > 1e-5


def test_the_progress_line_leaves_out_the_wait_for_play(capsys, monkeypatch):
    games = an_hour_apart(monkeypatch, 60)
    with Trainer(games.__next__, config={"default_settings": {"trainer_type": "random"}}) as trainer:
        trainer.train(trainer.brain_set, steps=240)
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("100% 00:") and " 0/s" not in last


def test_ctrl_c_after_stop_exports_nothing_again(monkeypatch):
    def games():
        yield InEditor(stop_after=6)
        raise KeyboardInterrupt

    exports = []
    monkeypatch.setattr("trainer.training.saving.RunWriter.export_models", lambda self: exports.append(self))
    with pytest.raises(KeyboardInterrupt):
        train(games().__next__, 600, {"trainer_type": "dqn"})
    assert len(exports) == 1 and Checkpoint("results/day").steps == 12


class Cheap(InEditor):
    def _tick(self, status):
        tick = super()._tick(status)
        tick.rows["Kart"].rewards[:] = [0.01 * (self.age > 0)] * 2
        return tick


@pytest.mark.parametrize("resumes", [False, True])
def test_rewards_that_shrink_with_an_edit_of_the_sensors_get_a_new_unit(resumes, monkeypatch):
    monkeypatch.setattr("trainer.training.saving.RunWriter.export_models", lambda self: None)
    monkeypatch.setattr("agents.replay.bounds.STEPS_TO_AWAIT", (30, 100))
    if resumes:
        assert train(InEditor(), 48, {"trainer_type": "dqn"}).unit == 1
        agent = train(Cheap(edited=True), 60, resume=True)
    else:
        agent = train(plays(InEditor(stop_after=24), Cheap(edited=True)), 108, {"trainer_type": "dqn"})
    assert [agent.unit, agent.buffer.bounds.largest_reward] == pytest.approx([0.01, 0.01])


def test_what_the_user_has_not_written_follows_the_source_and_a_resume_says_that_it_has_none(caplog, monkeypatch):
    def started(**section):
        with Trainer(Kart(), config={"default_settings": section}, initialize_from="day") as trainer:
            return trainer.brain_set["Kart"].agents[0]

    old = train(Kart(), 6, {"trainer_type": "r2d2", "hyperparameters": {"dueling": False}, **MEMORY})
    new = started()
    assert new.teacher is None and new.settings.network_settings == old.settings.network_settings
    monkeypatch.setattr("trainer.pretrained.Pretrained.start", lambda *_: None)
    other = started(trainer_type="sac", network_settings={"num_layers": 1}).settings
    assert (other.algorithm, other.network_settings.hidden_units, other.network_settings.num_layers) == ("sac", 8, 1)
    assert "is ignored" not in caplog.text
    Trainer(Kart(), run_id="day", resume=True, initialize_from="other").close()
    assert "--initialize-from other is ignored" in caplog.text


def kart(*names, **more):
    game = Kart(**more)
    game.specs = {"Kart": BrainSpec("Kart", tuple(Sensor(name, (2,)) for name in names), ActionSpec((2,)))}
    return game


@pytest.mark.parametrize("resumes", [False, True])
def test_a_sensor_that_may_be_another_keeps_the_weights_and_not_the_steps(resumes, caplog, monkeypatch):
    monkeypatch.setattr("trainer.training.saving.RunWriter.export_models", lambda self: None)
    if resumes:
        old = train(kart("Goal", "Speed"), 60, {"trainer_type": "dqn"})
        with Trainer.load("results/day", kart("Fuel", "Speed"), progress=False) as trainer:
            new, seen = trainer.brain_set["Kart"].agents[0], (np.ones((1, 2)),) * 2
            assert new.q_values(seen) == pytest.approx(old.q_values(seen), abs=1e-5)
            trainer.train(trainer.brain_set, steps=6)
    else:
        new = train(plays(kart("Goal", "Speed", stop_after=30), kart("Fuel", "Speed")), 66, {"trainer_type": "dqn"})
    assert new.num_updates and len(new.replay) == 8 and kept_spec().sensors[0].name == "Goal"
    assert len(train(kart("Fuel", "Speed"), 6, resume=True).replay) == 16
    assert caplog.text.count("'Fuel' (was 'Goal'): kept, and it is taken for the old sensor") == 1


class Tally(RandomAgent):
    has_budget, steps = True, 0

    def step(self, experience):
        self.steps += len(experience.reward)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def test_an_algorithm_without_our_networks_outlasts_a_rename(caplog):
    with Trainer(plays(kart("Goal", stop_after=6), kart("Aim")), progress=False) as trainer:
        trainer.train(brain_set := BrainSet([Brain("Kart", [Tally(trainer.specs["Kart"])])]), steps=24)
    assert brain_set["Kart"].agents[0].steps == 24 and "'Aim' (was 'Goal')" in caplog.text


def test_recordings_whose_sensors_a_rename_has_swapped_are_refused():
    with Trainer(kart("Goal", "Speed"), progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 2, record="drive.npz")
    assert episodes_for(kart("Aim", "Speed").specs["Kart"], ["drive.npz"])
    with pytest.raises(UserError, match="'Goal', 'Speed', where the game has 'Speed', 'Target'"):
        episodes_for(kart("Speed", "Target").specs["Kart"], ["drive.npz"])


def test_sensors_that_a_rename_has_swapped_are_not_played_in_each_others_place():
    train(kart("Goal", "Speed"), 6, {"trainer_type": "dqn"})
    for path in ("results/day", "results/day/Kart.onnx"):
        Trainer.load(path, kart("Aim", "Speed"), learning=False).close()
        with pytest.raises(UserError, match="'Goal', 'Speed', where the game has 'Speed', 'Target'"):
            Trainer.load(path, kart("Speed", "Target"), learning=False)


class Renamed(Kart):
    late_specs = runs_on = True

    def __init__(self, name="Car", **more):
        super().__init__(**more)
        self.name, self.specs = name, {name: replace(self.specs["Kart"], name=name)}

    def _tick(self, status):
        """Each ending is followed by the next episode's first decision."""
        statuses, self.age = [status] * (status != DECIDES) + [DECIDES], self.age % 3
        count = len(statuses)
        return Tick({self.name: Rows([0] * count, statuses, (np.zeros((count, 2), np.float32),), [1.0] * count)})


def test_a_behaviour_that_was_renamed_is_told_the_way_and_holds_up_no_evaluation(caplog, monkeypatch):
    monkeypatch.setattr("trainer.training.saving.RunWriter.export_models", lambda self: None)
    monkeypatch.setattr("brains.loop.runner.PATIENT_TICKS", 5)
    caplog.set_level("INFO")
    train(Renamed("Kart"), 6, {"trainer_type": "dqn"}, run_id="old")
    with pytest.raises(UserError, match=r"no behaviour 'Kart'.*Behavior Name.*--initialize-from"):
        train(Renamed(), 6, run_id="old", resume=True)
    train(plays(Renamed("Kart", stop_after=120), Renamed()), 60, {"trainer_type": "dqn"})
    assert "If it is 'Kart' renamed" in caplog.text
    with Trainer.load("results/day", Renamed(), learning=False, progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 2)
        assert trainer.evaluation.steps < 12 and list(trainer.evaluation.scores) == ["Car"]
        assert trainer.brain_set.claim(Kart().specs["Kart"]).agents[0].limiter.steps
    assert caplog.text.count("has not appeared") == 1


class Halved(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = torch.nn.Linear(shape[0], 2)

    def forward(self, x):
        return self.layer(x) / 2


def test_a_scripts_own_agents_are_replaced_and_their_encoders_follow_their_sensors(caplog):
    with Trainer(plays(Kart(edited=True, stop_after=6), Kart()), progress=False) as trainer:
        agents = [DQNAgent(trainer.specs["Kart"], hidden_units=8, encoder={1: Halved}), RandomAgent()]
        trainer.train(brain_set := BrainSet([Brain("Kart", agents)]), steps=24)
    learner, idler = brain_set["Kart"].agents
    assert learner.network.encoder.custom == {0} and idler.spec == learner.spec == Kart().specs["Kart"]
    assert "'VectorSensor_size2' (was 'VectorSensor_size3'): starts afresh" in caplog.text


def test_recordings_of_the_old_game_are_left_out(caplog):
    with Trainer(Kart(), progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 2, record="drive.npz")
    train(Kart(), 12, {"behavioral_cloning": {"demo_path": "drive.npz"}})
    for _ in range(2):
        assert train(Kart(edited=True), 12, resume=True).imitation.demonstrations is None
    assert caplog.text.count("recordings: left out") == 1


class Undeclared(DQNAgent):
    def make_network(self):
        network = super().make_network()
        network.axes = lambda: iter(())
        return network


def test_an_agent_that_cannot_follow_is_told_by_sensor_and_loses_nothing():
    train(Kart(), 30, {"trainer_type": f"{__name__}:Undeclared"})
    before = files("results/day")
    with pytest.raises(UserError, match=r"Undeclared cannot follow: sensor 'Fuel': new.*Nothing is lost"):
        train(Kart(edited=True), 30, resume=True)
    assert files("results/day") == before
