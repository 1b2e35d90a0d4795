"""Mistakes in a hand-written environment are put up with, or named with their cure."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from brains.envs import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Tick, open_env
from brains.errors import EnvError, UserError
from brains.specs import ActionSpec, BrainSpec, Sensor
from trainer import Trainer
from trainer.storage.checkpoint import Checkpoint

SEEN = np.arange(6, dtype=np.float32).reshape(2, 3)
BOX, TWO = spaces.Box(0, 9, (2, 3)), spaces.Discrete(2)


def returning(*values):
    return lambda self, *arguments, **keywords: values if len(values) > 1 else values[0]


def solo(**changes):
    parts = {"observation_space": BOX, "action_space": TWO}
    parts |= {"reset": returning(SEEN, {}), "step": returning(SEEN, 1.0, True, False, {})}
    return type("Game", (gymnasium.Env,), parts | changes)()


def limited(**changes):
    """As `gymnasium.make` hands it over: the wrapper is the first to meet a wrong result."""
    return gymnasium.wrappers.TimeLimit(gymnasium.wrappers.FlattenObservation(solo(**changes)), 5)


def each(*values):
    return returning(*({"a_0": value} for value in values))


def zoo(**changes):
    parts = {"possible_agents": ["a_0"], "agents": ["a_0"], "metadata": {}}
    parts |= {"observation_space": returning(BOX), "action_space": returning(TWO)}
    parts |= {"reset": each(SEEN, {}), "step": each(SEEN, 1.0, True, False, {})}
    return type("Game", (ParallelEnv,), {key: part for key, part in (parts | changes).items() if part is not None})()


def play(game):
    env = open_env(game)
    [name] = env.reset().rows
    return env.step({name: np.array([[0]])}).rows[name]


@pytest.mark.parametrize(
    "game",
    [
        solo(reset=returning(SEEN, None), step=returning(SEEN, 1, True, False, None)),
        solo(step=returning(SEEN.tolist(), [1.0], np.array([True]), None, {})),
        solo(step=returning(SEEN.ravel(), np.ones((1, 1)), 1, 0, {})),
        solo(step=returning(SEEN[None], np.float32(1), np.True_, np.False_, {})),
        zoo(step=each(SEEN, np.ones(1), np.array([True]), False, None)),
        zoo(reset=returning({"a_0": SEEN}, None), step=returning({"a_0": SEEN}, {"a_0": 1}, {"a_0": 1}, {}, None)),
    ],
)
def test_a_mistake_with_one_meaning_is_put_up_with(game):
    rows = play(game)
    assert (rows.status, rows.rewards, rows.sensors[0].tolist()) == ([TERMINATED], [1.0], [SEEN.tolist()])


@pytest.mark.parametrize(
    ("game", "message"),
    [
        *[(make(reset=lambda self: None), r"def reset\(self, seed=None, options=None\)") for make in (solo, zoo)],
        (limited(reset=lambda self, seed=None: (SEEN, {})), r"def reset\(self, seed=None, options=None\)"),
        (solo(reset=returning(SEEN)), r"returned an array of shape \(2, 3\).*return observation, info"),
        (solo(reset=returning(None)), "returned None.*return observation, info"),
        (limited(reset=returning(SEEN.ravel())), "return observation, info"),
        (zoo(reset=returning({"a_0": SEEN, "a_1": SEEN})), "return observation, info"),
        (solo(step=returning(SEEN, 1.0, True, {})), "returned 4 values.*old `done`"),
        (limited(step=returning(SEEN, 1.0, True, {})), "five values.*old `done`"),
        (zoo(step=each(SEEN, 1.0, True, {})), "returned 4 values"),
        (solo(step=returning(SEEN.T, 1.0, True, False, {})), r"shape \(3, 2\) in 'observation'.*shape \(2, 3\)"),
        (zoo(reset=each(SEEN[0], {})), r"shape \(3,\) in 'observation'.*shape \(2, 3\)"),
        (solo(reset=returning([[1, 2, 3], [4]], {})), "asks for numbers"),
        (solo(reset=returning(None, {})), "observed None"),
        (solo(observation_space=TWO, reset=returning(0.5, {})), "outside its space"),
        (solo(observation_space=spaces.Dict(x=BOX)), "lacks 'x'"),
        (solo(step=returning(SEEN, np.ones(2), True, False, {})), "as a reward. Return a single value"),
        (zoo(step=each(SEEN, None, True, False, {})), "None as a reward"),
        (solo(step=returning(SEEN, 1.0, SEEN > 0, False, {})), "as `terminated`"),
        (solo(step=returning(SEEN, 1.0, True, False, "")), "as info. Return a dict"),
        (zoo(step=returning({"a_0": SEEN}, {"a_0": 1}, True, False, {})), "True as the terminations by agent"),
        (zoo(reset=returning({}, {})), "gave 'a_0' no observation"),
        (solo(action_space=2), "action space of 'Game' is 2"),
        (solo(observation_space=None), "observation space of 'Game' is None"),
        (zoo(observation_space=BOX), r"def observation_space\(self, agent\)"),
        (zoo(action_space=None), r"def action_space\(self, agent\)"),
        (zoo(agents=None), "Set self.agents in its reset"),
    ],
)
def test_any_other_is_named_with_its_cure(game, message):
    with pytest.raises(UserError, match=message):
        play(game)


def unpack_badly(self, *arguments, **keywords):
    _, _ = SEEN.ravel()


@pytest.mark.parametrize("make", [solo, limited, zoo])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_error_in_the_users_own_code_keeps_its_traceback(make, method):
    with pytest.raises(ValueError, match="too many values") as caught:
        play(make(**{method: unpack_badly}))
    assert (caught.type, caught.traceback[-1].name) == (ValueError, "unpack_badly")


class Masked(Env):
    """Agent 7 is given no choice in its second branch after one step."""

    def __init__(self, status):
        self.status = status
        self.specs = {"Body": BrainSpec("Body", (Sensor("x", (1,)),), ActionSpec((2, 2), masked=True))}

    def reset(self, train_mode=True):
        return self.tick(DECIDES, [1, 1, 1, 1])

    def step(self, actions):
        return self.tick(self.status, [1, 0, 0, 0])

    def tick(self, status, mask):
        rows = Rows([7], [status], (np.zeros((1, 1), np.float32),), [0.0], np.array([mask], bool))
        return Tick({"Body": rows}, over=status != DECIDES)


def test_a_decision_with_every_choice_masked_is_named_and_an_ending_allows_all():
    message = "'Body', agent 7, must act, but .* every choice of branch 1"
    with Trainer(Masked(DECIDES), progress=False) as trainer, pytest.raises(UserError, match=message):
        trainer.train(trainer.brain_set, steps=5)
    with Trainer(Masked(TRUNCATED), progress=False) as trainer:
        trainer.reset_env()
        outcome = trainer.step(trainer.brain_set, trainer.get_next_states(trainer.brain_set))
        assert outcome["Body"]["next_states"].masks.tolist() == [[True, False, True, True]]


class Crashing(Env):
    """Crashes soon. As in Unity, its behaviour may show only with the first reset."""

    def __init__(self, width, late_specs):
        self.spec, self.steps = BrainSpec("Body", (Sensor("x", (width,)),), ActionSpec((2,))), 0
        self.late_specs, self.specs = late_specs, {} if late_specs else {"Body": self.spec}

    def reset(self, train_mode=True):
        self.specs["Body"] = self.spec
        return Tick({"Body": Rows([0], [DECIDES], (np.zeros((1, *self.spec.sensors[0].shape), np.float32),), [0.0])})

    def step(self, actions):
        self.steps += 1
        if self.steps == (150 if self.late_specs else 5):  # after the random play that looks for late behaviours
            raise EnvError("It crashed.")
        return self.reset()


@pytest.mark.parametrize("late_specs", [False, True])
def test_a_game_that_comes_back_with_other_sensors_is_named_and_the_run_is_saved(late_specs, tmp_path):
    widths = iter([2, 2, 3])
    trainer = Trainer(lambda: Crashing(next(widths), late_specs), run_id="a", results_dir=tmp_path)
    with trainer, pytest.raises(UserError, match=r"'Body' had sensors x \(vector 2\).*now has sensors x \(vector 3\)"):
        trainer.train(trainer.brain_set, steps=1000)
    assert Checkpoint(tmp_path / "a").steps >= 8
