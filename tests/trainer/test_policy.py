"""A loaded policy, given what the game gave an evaluation, answers as that did."""

import copy
import enum
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from agents import Action, Agent, DQNAgent, HookAgent
from agents.registry import AGENTS
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor, UserError
from brains.envs import DECIDES, TERMINATED, Env, Rows, Tick, Wrapper
from brains.steps import States
from tests.release_1 import probes
from trainer import Trainer, load_policy
from trainer.storage.file_format import read_checkpoint, write_checkpoint

SENSORS = Sensor("body", (3,)), Sensor("eye", (3, 12, 10), "camera"), Sensor("room", (4,), "one_hot")
WRAPPERS = [
    {"reward_scale": {"scale": 30}},
    {"resize": {"height": 6, "width": 6}},
    "grey",
    {"action_repeat": {"times": 2}},
    {"frame_stack": {"frames": 3}},
    {"time_limit": {"max_steps": 100}},
    "tests.trainer.test_policy:Halved",
]


class Noise(Env):
    """One agent that sees noise for 12 steps. `log` gets each report that it answered, and the answer."""

    def __init__(self):
        self.specs = {"Body": BrainSpec("Body", SENSORS, ActionSpec((4,), ((-1.0, 1.0),), masked=True))}
        self.rng, self.log = np.random.default_rng(0), []

    def reset(self, train_mode=True):
        self.t = 0
        return self.tick()

    def step(self, actions):
        self.log.append((self.t, self.rows, actions["Body"][0].copy()))
        self.t += 1
        return self.tick()

    def tick(self):
        rng, status = self.rng, TERMINATED if self.t == 12 else DECIDES
        sensors = 5 * rng.normal(size=3), rng.integers(256, size=(3, 12, 10)), np.eye(4)[rng.integers(4)]
        sensors = tuple(array.astype(sensor.dtype)[None] for array, sensor in zip(sensors, SENSORS, strict=True))
        self.rows = Rows([0], [status], sensors, [rng.normal()], rng.permutation(4)[None] > 0)
        return Tick({"Body": self.rows}, status != DECIDES)


class Halved(Wrapper):
    def actions(self, actions):
        return actions * [1, 0.5]


class Hooked(HookAgent):
    """Depends on its stacked states, its hooks and its counters."""

    def __init__(self):
        super().__init__(state=2)

    def reset(self, state):
        self.total = 0.0

    def on_test_step_end(self):
        self.total += 0.1

    def act(self, state):
        return [self.epsilon_greedy(state["body"].ravel()[:4]), np.sin(self.total * self.episode_step)]


class Plain(Agent):
    def get_action(self, state):
        return Action(np.c_[state.masks.argmax(axis=1), np.sin(np.add(state.rewards, state.ages))])

    def step(self, experience):
        pass


class Contrary(DQNAgent):
    def get_action(self, state):
        return Action(super().get_action(state).value * [1, -1])


def trained(path, kind="dqn", wrappers=(), env=Noise, **section):
    if kind in AGENTS and AGENTS[kind].Settings:
        section = {"network_settings": {"hidden_units": 16}, "hyperparameters": {"buffer_size": 500}} | section
    config = {"default_settings": {"trainer_type": kind, **section}, "env_wrappers": list(wrappers)}
    with Trainer(env, 0, config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=15)
        return trainer.save(path / "run.ckpt")


def evaluated(file, env, **keywords):
    with Trainer.load(file, env, learning=False, progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 3, **keywords)
    return env.log


def replay(policy, log, form=lambda seen: seen, resets=True, rewards=True):
    """The policy's action, values and memory for each report."""
    answers = []
    for t, rows, _ in log:
        if t == 0 and resets:
            policy.reset()
        seen = form({sensor.name: array[0] for sensor, array in zip(SENSORS, rows.sensors, strict=True)})
        answers.append((policy.act(seen, rows.masks[0], rows.rewards[0] * rewards), policy.values, policy.memory))
    return list(zip(*answers, strict=True))


@pytest.mark.parametrize("wrappers", [[], WRAPPERS], ids=["bare", "wrapped"])
@pytest.mark.parametrize("kind", [*AGENTS, *(f"{__name__}:{name}" for name in ("Hooked", "Plain", "Contrary"))])
def test_its_actions_equal_those_of_evaluate(tmp_path, kind, wrappers):
    file = trained(tmp_path, kind, wrappers)
    log = evaluated(file, Noise())
    played = np.array([action for *_, action in log])
    assert len(log) == 36 and len(np.unique(played, axis=0)) > 1
    assert_array_equal(replay(load_policy(file), log)[0], played)


@pytest.mark.parametrize("kind", AGENTS)
def test_its_values_and_memory_are_those_of_the_record_which_it_can_play_again(tmp_path, kind):
    file = trained(tmp_path, kind, ["frame_stack", "reward_clip"])
    log = evaluated(file, Noise(), record=tmp_path / "steps.npz")
    with np.load(tmp_path / "steps.npz") as steps:
        for key, own in zip(("values", "memory"), replay(load_policy(file), log)[1:], strict=True):
            assert_array_equal(own, steps.get(f"Body/{key}", [None] * 36))
        policy, rewards = load_policy(file, wrappers=[]), [0, *steps["Body/rewards"]]
        for row in range(12):
            seen = {sensor.name: steps[f"Body/observations/{sensor.name}"][row] for sensor in SENSORS}
            assert_array_equal(policy.act(seen, steps["Body/masks"][row], rewards[row]), steps["Body/actions"][row])


def test_memory_depends_on_resets_and_on_the_previous_reward(tmp_path):
    file = trained(tmp_path, "r2d2", hyperparameters={"previous_reward": True, "buffer_size": 500})
    log = evaluated(file, Noise())
    right, unreset, unpaid = (replay(load_policy(file), log, **slip)[2] for slip in ({}, {"resets": 0}, {"rewards": 0}))
    assert_array_equal(unreset[:12], right[:12])
    assert_array_equal(unpaid[0], right[0])
    assert not np.allclose(unreset[12], right[12]) and not np.allclose(unpaid[1], right[1])


@pytest.mark.parametrize("described", [True, False])
def test_it_takes_the_usual_forms_of_an_observation(tmp_path, described):
    file = trained(tmp_path, wrappers=["frame_stack"])
    if not described:  # as in release 1
        tree = copy.deepcopy(read_checkpoint(file))
        tree["brains"][0]["interface"] = None
        write_checkpoint(file, tree)
    log = evaluated(file, Noise(), record=tmp_path / "steps.npz")

    policy = load_policy(file)
    with pytest.raises(UserError, match=r"body \(vector (4x)?3\)"):
        replay(policy, log, lambda seen: seen | {"body": [1, 2]})

    def usual(seen):
        return seen["body"].tolist(), np.moveaxis(seen["eye"], 0, -1) / 255, int(seen["room"].argmax())

    with np.load(tmp_path / "steps.npz") as steps:
        for form in (usual, lambda seen: seen | {"other": "text"}):
            assert_array_equal(replay(policy, log, form)[1], steps["Body/values"])


class Spaced(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.log = observation_space, action_space, []
        observation_space.seed(0)

    def reset(self, seed=None, options=None):
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        self.log.append((self.seen, action))
        return self.reset()[0], 0.0, len(self.log) % 4 == 0, False, {}


NESTED = {
    "z": spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(3)]),
    "grid": spaces.Box(0, 1, (7, 7, 2), np.uint8),
    "depth": spaces.Box(0, 100, (8, 8, 1)),
    "mission": spaces.Text(5),
}


@pytest.mark.parametrize(
    "pair",
    [
        (spaces.Discrete(5, start=3), spaces.Discrete(3, start=-1)),
        (spaces.Box(0, 255, (10, 10, 3), np.uint8), spaces.Box(-2, 2, (2, 1))),
        (spaces.Dict(list(NESTED.items())), spaces.Dict(push=spaces.Box(0, 1, (1,)), keys=spaces.MultiBinary(2))),
    ],
    ids=["discrete", "picture", "nested"],
)
def test_it_speaks_in_gymnasiums_own_spaces(tmp_path, pair):
    file = trained(tmp_path, wrappers=["frame_stack"], env=Spaced(*pair))
    log, policy = evaluated(file, Spaced(*pair), record=tmp_path / "steps.npz"), load_policy(file)
    with np.load(tmp_path / "steps.npz") as steps:
        for t, ((seen, action), values) in enumerate(zip(log, steps["Spaced/values"], strict=True)):
            if t % 4 == 0:
                policy.reset()
            np.testing.assert_equal(own := policy.act(seen), action)
            assert own in pair[1] and np.array_equal(policy.values, values)


def test_a_space_whose_keys_cannot_be_stored_goes_by_its_sensors_names(tmp_path):
    env = Spaced(spaces.Dict([(enum.Enum("Sense", "TOUCH").TOUCH, spaces.Discrete(3))]), spaces.Discrete(2))
    assert load_policy(trained(tmp_path, env=env)).act({"Sense.TOUCH": 2}) in (0, 1)


def test_it_plays_a_turn_based_game_by_its_masks(tmp_path):
    pytest.importorskip("pygame")
    env = pytest.importorskip("pettingzoo").make("aec", "classic/tictactoe-v3")
    policy = load_policy(trained(tmp_path, env="pettingzoo:classic/tictactoe-v3"))
    env.reset(seed=0)
    for _ in range(5):
        seen = env.last()[0]
        action = policy.act(seen)
        assert seen["action_mask"][action]
        assert_array_equal(np.isfinite(policy.values), seen["action_mask"])
        env.step(action)


def test_gymnasiums_wrappers_are_left_to_the_user_who_is_told(tmp_path, caplog):
    file = trained(tmp_path, wrappers=[{"FrameStackObservation": {"stack_size": 2}}], env="gym:CartPole-v1")
    assert load_policy(file).act(np.zeros((2, 4))) in (0, 1)
    assert "FrameStackObservation. Wrap your own" in caplog.text


def test_brain_and_slot_choose_the_agent(tmp_path):
    with Trainer(
        "builtin:pond", env_args=["arenas=2"], config={"env_wrappers": [{"frame_stack": {"brains": ["Frog"]}}]}
    ) as trainer:
        fish, frog = (
            [DQNAgent(spec, seed=seed, buffer_size=100) for seed in (0, 1)] for spec in trainer.specs.values()
        )
        file = trainer.save(tmp_path / "run.ckpt", BrainSet([Brain("Fish", fish), Brain("Frog", frog)]))
    seen = {"eyes": np.ones((6, 3, 2)), "body": np.ones(2)}
    for slot, agent in enumerate(fish):
        policy, states = load_policy(file, "Fish", slot=slot), States.of(agent.spec, seen)
        assert policy.act(seen) == agent.acting_policy().act(states).value[0, 0]
        assert_array_equal(policy.values, agent.acting_policy().values(states)[0])
    for keywords, message in [
        ({}, "Fish, Frog"),
        ({"brain": "fish"}, "'Fish'"),
        ({"brain": "Fish", "slot": 2}, "slot"),
    ]:
        with pytest.raises(UserError, match=message):
            load_policy(file, **keywords)


def test_bad_input_is_named_and_leaves_the_episode_as_it_was(tmp_path):
    file = trained(tmp_path, "r2d2", ["frame_stack"])
    policy, twin = load_policy(file), load_policy(file)
    good = {"body": [1, 2, 3], "eye": np.zeros((3, 12, 10), np.uint8), "room": 1}
    bad = {
        "several sensors": (np.zeros(3),),
        "lacks 'eye'": ({"body": [1, 2, 3]},),
        r"body .* got shape \[2, 3\]": (good | {"body": np.zeros((2, 3))},),
        "array of numbers": (good | {"body": None},),
        "NaN in sensor 'body'": (good | {"body": [1, np.nan, 3]},),
        "room .* got 4": (good | {"room": 4},),
        "floats from 0 to 1": (good | {"eye": np.full((3, 12, 10), 200.0)},),
        "a flag for each choice": (good, [True] * 3),
        "forbids every choice": (good, [False] * 4),
        "reward must be a number": (good, None, None),
    }
    for message, arguments in bad.items():
        with pytest.raises(UserError, match=message):
            policy.act(*arguments)
        policy.act(good), twin.act(good)
        assert_array_equal(policy.memory, twin.memory)


@pytest.mark.parametrize("run", ["defaults", "dqn", "apex", "r2d2", "camera", "grid", "self_play", "hook"])
def test_release_1s_runs_load(tmp_path, run):
    shutil.copytree(probes.STORED / run, tmp_path / "results" / run)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        probes.evaluation(run, "--record", "steps.npz")
        policy = load_policy(f"results/{run}", wrappers=[])
    with np.load(tmp_path / "steps.npz") as file:
        steps = {key.removeprefix(f"{policy.spec.name}/"): array for key, array in file.items()}
    rows = np.flatnonzero(steps["life"] == 0)
    for row, reward in zip(rows, [0, *steps["rewards"][rows]], strict=False):
        seen = {sensor.name: steps[f"observations/{sensor.name}"][row] for sensor in policy.spec.sensors}
        assert_allclose(
            policy.act(seen, steps["masks"][row] if "masks" in steps else None, reward), steps["actions"][row]
        )
