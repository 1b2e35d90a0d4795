"""Each agent learns what it is for, with its defaults, and a control does not. benchmarks/ has the long runs."""

import itertools

import numpy as np
import onnxruntime
import pytest

from agents import DQNAgent, R2D2Agent, RandomAgent, SACAgent
from brains import Brain, BrainSet
from tests.support.player import BEST, make_build, read_tally
from trainer import Trainer
from trainer.export import export_brain

LINEAR = dict.fromkeys(["learning_rate_schedule", "importance_schedule", "exploration_schedule"], "linear")
LINEAR |= {
    "layer_norm": False,
    "weight_decay": 0,
    "averaged_updates": 1,
    "clip_targets": False,
    "advantage_learning": 0,
}


def scores(trainer, brain_set, episodes):
    trainer.evaluate(brain_set, episodes)
    return {name: np.mean(lives) for name, lives in trainer.evaluation.scores.items()}


def learn(env, cls, steps, episodes=10, mirrored=False, settings=None, **keywords):
    """The brains after training, and their greedy and random scores."""
    with Trainer(env, progress=False, **settings or {}) as trainer:
        brain_set, chance = BrainSet(), BrainSet()
        for name, spec in trainer.specs.items():
            mirror = trainer.mirrors.get(name) if mirrored else None
            brain_set.add(Brain(name, [cls(spec, mirror=mirror, **keywords)]))
            chance.add(Brain(name, [RandomAgent(spec)]))
        trainer.train(brain_set, n_episodes=None, steps=steps)
        return brain_set, scores(trainer, brain_set, episodes), scores(trainer, chance, episodes)


@pytest.mark.parametrize(
    ("scene", "cls", "steps", "settings"),
    [
        ("pair", DQNAgent, 8000, {}),
        ("camera", DQNAgent, 4000, {}),
        ("continuous", SACAgent, 10_000, {}),
        ("continuous", DQNAgent, 12_000, LINEAR | {"gamma": 0.5}),  # the default discount's noise holds it at 0.9
        ("api4", DQNAgent, 18_000, {}),
    ],
)
def test_the_stand_in_players_scenes_are_learned(tmp_path, scene, cls, steps, settings):
    build = make_build(tmp_path, scene)
    _, greedy, chance = learn(build, cls, steps, episodes=20, **settings)
    for name, best in BEST[scene].items():
        assert chance[name] < 0.6 * best
        assert greedy[name] >= 0.9 * best
    assert read_tally(build)[-1].masked_actions == 0


def test_both_brains_of_the_pond_improve():
    _, greedy, chance = learn("builtin:pond", DQNAgent, 20_000, episodes=1)
    for name in ("Fish", "Frog"):
        assert greedy[name] > max(4 * chance[name], 8)


def test_r2d2_remembers_a_cue_and_dqn_cannot():
    assert learn("builtin:memory", R2D2Agent, 12_000)[1]["Recaller"] >= 0.95
    assert learn("builtin:memory", DQNAgent, 12_000)[1]["Recaller"] < 0.62


def recalls_in_unity(brain_set, folder):
    """For each cue, after each thing that Unity may show a finished agent, whether the model names that cue."""
    [path] = export_brain(brain_set["Recaller"], folder)
    model, lamps, recalled = onnxruntime.InferenceSession(path), np.eye(4, 3, dtype=np.float32), []
    for stray, cue in itertools.product(range(4), range(2)):
        memory = np.zeros((1, *model.get_inputs()[-1].shape[1:]), np.float32)
        for lamp in (stray, cue, *[3] * 8, 2):
            feed = {"obs_0": lamps[[lamp]], "action_masks": np.ones((1, 2), np.float32), "recurrent_in": memory}
            action, memory = model.run(["discrete_actions", "recurrent_out"], feed)
        recalled.append(action.item() == cue)
    return recalled


def test_r2d2_remembers_a_cue_from_any_leftover_memory_only_if_trained_so(tmp_path):
    assert all(recalls_in_unity(learn("builtin:memory", R2D2Agent, 16_000)[0], tmp_path))
    assert not all(recalls_in_unity(learn("builtin:memory", R2D2Agent, 16_000, leftover_memory=0)[0], tmp_path))


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent])
def test_only_a_mirrored_agent_finds_food_on_the_side_that_it_never_saw(cls):
    for mirrored in (True, False):
        brain_set, left, _ = learn("builtin:sides", cls, 12_000, episodes=2, mirrored=mirrored)
        with Trainer("builtin:sides", env_args=["side=right"], progress=False) as trainer:
            right = scores(trainer, brain_set, 4)["Forager"]
        assert left["Forager"] >= 0.95
        assert right >= 0.95 if mirrored else right < 0.5


def test_curiosity_reaches_a_far_goal_that_plain_dqn_rarely_sees():
    assert learn("builtin:sparse", DQNAgent, 50_000, episodes=1, rnd={"strength": 1.0})[1]["Explorer"] >= 1
    never_saw_it = []
    for seed in range(3):  # about one run in seven stumbles on the goal
        brain_set, greedy, _ = learn("builtin:sparse", DQNAgent, 15_000, episodes=1, settings={"seed": seed})
        never_saw_it.append(
            max(greedy["Explorer"], brain_set["Explorer"].agents[0].replay.frames["reward"].max()) < 0.1
        )
    assert sum(never_saw_it) >= 2
