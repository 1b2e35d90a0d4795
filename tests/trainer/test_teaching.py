"""`--initialize-from` with a model that cannot be copied, and so teaches."""

import logging
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from brains.errors import UserError
from brains.loop.episode import Episode
from brains.specs import ActionSpec, BrainSpec, Sensor
from brains.steps import States
from tests.support.running import curve, latest, run
from tests.support.team_games import Sacrifice
from trainer import Trainer
from trainer.storage.metrics import SCORE
from trainer.training import teaching
from trainer.training.teaching import PATIENCE, TRACE, Mastery, Teacher

LENGTH = 10


class Dials(gym.Env):
    """The highest dial gives `reward`. With `steers`, the action is continuous, and best at the first dial."""

    def __init__(self, reward=1.0, steers=False, choices=3):
        self.observation_space, self.reward, self.steers = gym.spaces.Box(-1, 1, (3,)), reward, steers
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if steers else gym.spaces.Discrete(choices)
        self.level = 0

    def look(self):
        self.dials = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        return self.dials

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def step(self, action):
        self.t += 1
        right = abs(action[0] - self.dials[0]) < 0.3 if self.steers else action == self.dials.argmax()
        return self.look(), self.reward * right, self.t == LENGTH, False, {}


def write_model(path="Dials.onnx", weights=None, steers=False):
    """A linear policy in the form of ML-Agents, by default the best for `Dials`."""
    weights = np.eye(3, 1 if steers else 3) if weights is None else weights
    kind = "continuous" if steers else "discrete"
    constants = {"version_number": [3], "memory_size": [0], f"{kind}_action_output_shape": [weights.shape[1]]}
    arrays = [numpy_helper.from_array(np.float32(value), name) for name, value in (constants | {"w": weights}).items()]
    last = {"op_type": "Identity"} if steers else {"op_type": "ArgMax", "axis": 1}
    nodes = [
        helper.make_node("MatMul", ["obs_0", "w"], ["scores"]),
        helper.make_node(inputs=["scores"], outputs=[f"{kind}_actions"], **last),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in constants]
    outputs.append(helper.make_tensor_value_info(f"{kind}_actions", 1 if steers else TensorProto.INT64, None))
    seen = helper.make_tensor_value_info("obs_0", TensorProto.FLOAT, ["batch", len(weights)])
    graph = helper.make_graph(nodes, "linear", [seen], outputs, arrays)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=6), path)
    return str(path)


def config(agent="dqn", **more):
    network = {"hidden_units": 32}
    if agent in ("r2d2", "recurrent_sac"):
        network["memory"] = {"sequence_length": 4, "memory_size": 8}
    hyperparameters = {"buffer_init_steps": 30, "batch_size": 16, "buffer_size": 2000, "learning_rate": 0.01}
    section = {"network_settings": network, "hyperparameters": hyperparameters | {"steps_per_update": 8}}
    return {"default_settings": section | {"trainer_type": agent, "summary_freq": 50} | more}


@pytest.fixture(autouse=True)
def brief_teaching(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(teaching, "TURN_STEPS", 100)
    monkeypatch.setattr(teaching, "LOOK_STEPS", 50)


def taught(game, source, steps, settings=None, seed=0, **options):
    """The agent, and its mean score in `Dials` that give a reward."""
    with Trainer(game, seed, config=settings or config(), initialize_from=source, progress=False, **options) as trainer:
        trainer.train(trainer.brain_set, steps=steps)
        game.reward = 1.0
        return trainer.brain_set.agents()[0], trainer.evaluate(trainer.brain_set, 10)[1]


@pytest.mark.parametrize(
    ("agent", "steers"),
    [("dqn", False), ("apex", True), ("r2d2", False), ("sac", True), ("recurrent_sac", False)],
)
def test_every_algorithm_learns_what_only_its_teacher_knows(agent, steers, monkeypatch):
    monkeypatch.setattr(teaching, "LOOK_STEPS", 1000)
    assert taught(Dials(0.0, steers), write_model(steers=steers), 400, config(agent))[1] > 7.5


def test_without_a_teacher_it_does_not():
    """Chance scores 3.3, but a single network may happen to follow some dial."""
    assert np.mean([taught(Dials(0.0), None, 400, seed=seed)[1] for seed in range(6)]) < 5


def test_a_poor_teacher_is_passed(caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(teaching, "STAGES", teaching.STAGES[: TRACE + 4])
    monkeypatch.setattr(teaching, "PATIENCE", 2)  # for a teacher whose drawn actions beat its best ones
    agent, score = taught(
        Dials(), write_model(weights=-np.eye(3)), 2500, config(reward_signals={"extrinsic": {"gamma": 0}})
    )
    assert score > 8
    assert agent.teacher is agent.imitation.advised is None
    assert agent.metrics()["Policy/Epsilon"] == pytest.approx(
        0.02 + 0.98 / (1 + 1.25**2), abs=0.01
    )  # ordinary exploration
    assert [sum(words in line for line in caplog.messages) for words in ("teaches", "ends at", "behind")] == [1, 1, 1]


def test_the_teachers_play_counts_for_no_score_lesson_or_goal():
    """The teacher always scores 10, and random play does in one episode of 59,000."""
    lessons = [
        {"value": 1, "completion_criteria": {"measure": "reward", "behavior": "Dials", "threshold": 9.5}},
        {"value": 2},
    ]
    settings = config() | {"environment_parameters": {"level": {"curriculum": lessons}}}
    settings["default_settings"]["hyperparameters"]["buffer_init_steps"] = 1000  # so the pupil stays untrained
    with Trainer(Dials(), 0, config=settings, initialize_from=write_model(), run_id="x", progress=False) as trainer:
        result = trainer.train(trainer.brain_set, solved_score=9, sliding_window_size=2, steps=300)
        state = trainer.session.run
    assert (state.steps, result.episodes, state.solved) == (300, 20, False)
    assert state.curriculum.lessons() == {"level": 0}
    assert max(state.best, *(score for _, score in curve("results/x", "Dials", SCORE))) < 7
    assert curve("results/x", "Dials", "Teaching/Teacher Score")[-1][1] > 9
    assert [share for _, share in curve("results/x", "Dials", "Teaching/Teacher Share")] == [1, 1, 0, 0, 0, 0]


def test_a_resume_goes_on_without_the_teachers_file():
    taught(Dials(), path := write_model(), 150, run_id="x")
    before = latest("results/x")
    Path(path).unlink()
    with Trainer.load("results/x", Dials(), progress=False) as trainer:
        [agent] = trainer.brain_set.agents()
        stored = before["brains"][0]["agents"][0]["state"]["replay"]["advised"]["written"]
        assert agent.imitation.advised.replay.written == stored > 100
        assert agent.teacher.mastery.teacher_scores == before["run"]["teachers"]["Dials"]["scores"] != []
        trainer.train(trainer.brain_set, steps=50)
        assert agent.imitation.advised.replay.written > stored
    assert curve("results/x", "Dials", "Teaching/Teacher Share")[-1] == (200, 0)


def test_a_teacher_follows_its_pupil_into_a_changed_game():
    taught(Dials(), write_model(), 150, run_id="x")
    with Trainer.load("results/x", Dials(choices=4), progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=50)
    assert curve("results/x", "Dials", "Teaching/Teacher Share")[-1] == (200, 1)


def test_a_run_is_copied_where_it_fits_and_teaches_a_team_where_not():
    with Trainer(Sacrifice, 0, config=config(), run_id="old", progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=20)
    with Trainer(Sacrifice, config=config(), initialize_from="old") as trainer:
        assert trainer.brain_set.agents()[0].teacher is None
    with Trainer(Sacrifice, 0, config=config("r2d2"), initialize_from="old", progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=150)
        [agent] = trainer.brain_set.agents()
    assert agent.buffer.of_teams
    assert agent.teacher.mastery.teacher_scores
    assert agent.learner.updates > 2 * (150 - 60) / 8


def test_a_model_with_a_memory_gets_a_pupil_with_one_unless_the_user_chooses():
    taught(Dials(), None, 10, config("r2d2"), run_id="old")
    for kind, remembers in ("auto", True), ("dqn", False):
        settings = {"default_settings": {"trainer_type": kind, "hyperparameters": {"buffer_size": 100}}}
        agent, _ = taught(Dials(), "old/Dials.onnx", 20, settings)
        assert (agent.policy.memory_size > 0, agent.teacher.source.endswith("Dials.onnx")) == (remembers, True)


def test_a_results_folder_of_mlagents_learn_teaches_a_game_that_has_changed(caplog):
    write_model("results/ppo/Dials/Dials-90.onnx", -np.eye(3))
    write_model("results/ppo/Dials/Dials-500.onnx")
    agent, _ = taught(Dials(choices=4), "ppo", 120)
    assert np.mean(agent.teacher.mastery.teacher_scores) > 9
    assert "had 3 choices and has 4" in caplog.text


def test_what_cannot_be_taught_is_refused():
    with pytest.raises(UserError, match=r"There is no model at gone\.onnx"):
        taught(Dials(), "gone.onnx", 10)
    with pytest.raises(UserError, match="has no sensor, or no action"):
        taught(Dials(), write_model(steers=True), 10)
    with pytest.raises(UserError, match="does not run on remote actors"):
        taught(Dials(), write_model(), 10, actors=2)


def test_inference_plays_the_model_itself():
    balancing = np.array([[0, 0], [0, 0.1], [0, 1], [0, 1]])
    played = run(
        "train --inference --env gym:CartPole-v1 --episodes 1 --max-t 99 --initialize-from",
        write_model(weights=balancing),
    )
    assert "Played 99 steps" in played.stdout


def test_imitation_fades_returns_and_gives_up():
    progress = Mastery()
    progress.teacher_scores = [9, 11] * 8  # with the pupil's, a standard error of 0.365
    stages = []
    for mean in [9.6, *[9.7] * 4, 10.7, 10.8, 10, 9.6, 9.6, 9.6]:
        progress.compare([mean - 1, mean + 1] * 8, are_new=True)
        stages.append(progress.stage)
    assert stages == [0, 1, 2, 3, 4, 4, 5, 6, 3, 1, 0]
    for look in range(3 * PATIENCE):
        progress.compare([look / 10] * 5, are_new=True)
    assert (progress.stage, progress.plateau) == (0, np.inf)  # it is still gaining
    while not progress.stage:
        progress.compare([5.0] * 5, are_new=True)
    assert progress.plateau == 5


def test_a_lucky_comparison_now_and_then_does_not_keep_the_teacher():
    progress = Mastery()
    progress.teacher_scores = [1.0] * 5
    for look in range(5 * PATIENCE):
        progress.compare([1.0] * 5 if look % 5 == 0 else [0.0, 0, 0, 0, 1], are_new=True)
    assert progress.plateau == pytest.approx(0.2) and progress.stage >= TRACE


SPEC = BrainSpec("Dials", (Sensor("obs_0", (3,), "vector"),), ActionSpec((3,)))


def advise(teacher, ages, groups=None):
    states = States.of(SPEC, np.zeros((len(ages), 3)))
    return teacher.advise(replace(states, ages=ages, groups=groups)).plays.tolist()


def test_a_teammate_of_the_teacher_earns_nothing_for_the_pupil():
    teacher = Teacher(Path(write_model()).read_bytes(), SPEC, "model")

    def end(slot):
        return teacher.score(Episode("Dials", slot, 0, True, False, 1, 1.0, 1.0, 1, 1.0))

    assert advise(teacher, [0] * 100) == [True] * 100
    assert not any(map(end, range(1, 100)))
    assert advise(teacher, [1, 0, 0], groups=[1, 1, 2]) == [True, False, False]
    assert [end(slot) for slot in range(3)] == [False, False, True]
    assert len(teacher.mastery.teacher_scores) == 100


def test_an_episode_without_end_is_taken_over_and_teaching_ends():
    teacher = Teacher(Path(write_model()).read_bytes(), SPEC, "model")
    assert advise(teacher, [0]) + advise(teacher, [teaching.LONGEST_EPISODE]) == [True, False]
    reasons = [teacher.advance(50 * look, "Dials", lambda: {"Dials": {0: 9999}}) for look in range(TRACE + 2)]
    assert [reason is None for reason in reasons] == [True] * (TRACE - 1) + [False, True, True]


def test_entities_are_recombined_and_labelled_afresh():
    from agents import DQNAgent
    from agents.learning.advice import AdvisedSteps
    from agents.replay.batch import Batch

    class Oracle:
        def label(self, states):
            assert states.sensors[0].shape == (64, 5, 1)  # with the padding that a batch lacks
            return states.sensors[0][:, :, 0].argmax(axis=1)[:, None]

    spec = BrainSpec("Tiles", (Sensor("tiles", (5, 1), "buffer"), Sensor("own", (1,), "vector")), ActionSpec((2,)))
    numbers = np.arange(64, dtype=np.float32)[:, None]
    batch = Batch((np.stack([numbers, numbers + 0.5], axis=1), numbers), None, np.ones((64, 1), int), *[None] * 4)
    mixed = AdvisedSteps(DQNAgent(spec, seed=0, buffer_size=16)._sampler).recombined(batch, spec, Oracle())
    first, second = mixed.s_tm1[0][:, :, 0].T
    assert mixed.a_tm1[:, 0].tolist() == (second > first).tolist()
    assert 16 < mixed.a_tm1.sum() < 48
    assert (mixed.s_tm1[1][:, 0] != first).mean() > 0.8
