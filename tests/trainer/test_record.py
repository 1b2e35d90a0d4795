import json
import tracemalloc

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from agents import RandomAgent
from brains import Brain, BrainSet, BrainSpec, UserError
from tests.support.informative import Counter
from trainer import Trainer

RANDOM = {"default_settings": {"trainer_type": "random"}}


@pytest.fixture
def record(tmp_path):
    def record(env, episodes, config=RANDOM, settings=(), **keywords):
        with Trainer(env, 0, config=config, progress=False, **dict(settings)) as trainer:
            trainer.evaluate(trainer.brain_set, episodes, record=tmp_path / "steps.npz", **keywords)
        assert [path.name for path in tmp_path.iterdir()] == ["steps.npz"]
        with np.load(tmp_path / "steps.npz") as file:
            return dict(file), trainer

    return record


def episodes_of(steps, brain):
    """The rows of each episode, once it is checked that just the last of them ends it."""
    episode, ends = steps[f"{brain}/life"], steps[f"{brain}/terminated"] * 1 + steps[f"{brain}/truncated"]
    episodes = [np.flatnonzero(episode == number) for number in range(episode.max() + 1)]
    assert all(ends[rows].tolist() == [0] * (len(rows) - 1) + [1] for rows in episodes)
    for key, array in steps.items():
        assert not key.startswith(brain) or len(array) == (len(episodes) if "/last/" in key else len(episode))
    return episodes


def test_a_record_holds_the_worked_values(record):
    steps, trainer = record(Counter, 2)
    assert steps.pop("format_version") == 1
    assert [BrainSpec.from_dict(spec) for spec in json.loads(str(steps.pop("specs")))] == [trainer.specs["Counter"]]
    assert steps.pop("Counter/actions").shape == (6, 1)
    expected = {
        "observations/observation": [[1, 0], [1, 1], [1, 2], [2, 0], [2, 1], [2, 2]],
        "last/observations/observation": [[1, 3], [2, 3]],
        "rewards": [1, 2, 3] * 2,
        "terminated": [0, 0, 1, 0, 0, 0],
        "truncated": [0, 0, 0, 0, 0, 1],
        "life": [0, 0, 0, 1, 1, 1],
        "slot": [0] * 6,
        "team": [0] * 6,
        "info/t": [1, 2, 3] * 2,
        "info/body.place": [[1, -1], [2, -2], [3, -3]] * 2,
        "info/won": [np.nan, np.nan, 1, np.nan, np.nan, 0],
    }
    np.testing.assert_equal(steps, {f"Counter/{key}": np.array(value) for key, value in expected.items()})


def test_info_follows_its_row_through_instances_and_wrappers(record):
    config = RANDOM | {"env_wrappers": [{"action_repeat": {"times": 2}}, {"time_limit": {"max_steps": 2}}]}
    steps, _ = record(lambda: Counter(9), 6, config, {"num_envs": 3})
    assert len(episodes_of(steps, "Counter")) == 6
    assert_array_equal(steps["Counter/info/t"], steps["Counter/observations/observation"][:, 1] + 2)


def test_the_episodes_of_the_pond_add_up_to_their_scores_and_show_the_brains_insides(record):
    config = {"default_settings": {"trainer_type": "r2d2"}, "run_settings": {"mirror": True}}
    steps, trainer = record("builtin:pond", 2, config, {"env_args": ["arenas=2"]}, max_t=15)
    for name, brain in trainer.brain_set:
        episodes, values = episodes_of(steps, name), steps[f"{name}/values"]
        scores = [steps[f"{name}/rewards"][rows].sum() for rows in episodes]
        assert len(episodes) == 4 and scores == trainer.evaluation.scores[name]
        assert_array_equal(values.argmax(axis=1), steps[f"{name}/actions"][:, 0])
        assert steps[f"{name}/memory"].shape == (len(values), brain.agents[0].acting_policy().memory_size)
    assert_array_equal(np.isfinite(steps["Frog/values"]), steps["Frog/masks"])
    assert "Fish/masks" not in steps and not steps["Frog/masks"].all() and steps["Frog/last/masks"].any(axis=1).all()


def test_a_match_records_the_own_side_with_its_values(record):
    config = {"default_settings": {"trainer_type": "dqn"}}
    steps, trainer = record("builtin:duel", 1, config, {"env_args": ["arenas=2"]}, opponent="random", max_t=20)
    [name] = trainer.brain_set.names()
    assert set(steps[f"{name}/team"]) == {0, 1} and len(episodes_of(steps, name)) >= 4
    assert 2 * len(steps[f"{name}/life"]) == trainer.evaluation.steps
    assert_array_equal(steps[f"{name}/values"].argmax(axis=1), steps[f"{name}/actions"][:, 0])


@pytest.mark.parametrize("turns", [False, True])
def test_pettingzoo_gives_each_agent_its_own_info(record, turns):
    pettingzoo = pytest.importorskip("pettingzoo")

    class Pair(pettingzoo.ParallelEnv):
        possible_agents, metadata, render_mode = ["a_0", "a_1"], {}, None

        def observation_space(self, agent):
            return Counter.observation_space

        def action_space(self, agent):
            return Counter.action_space

        def reset(self, seed=None, options=None):
            self.agents, self.t = self.possible_agents[:], -1
            return self.step({})[::4]

        def step(self, actions):
            self.t += 1
            seen = {agent: np.array([index, self.t], np.float32) for index, agent in enumerate(self.agents)}
            over, self.agents = dict.fromkeys(seen, self.t == 3), self.agents if self.t < 3 else []
            return seen, dict.fromkeys(seen, 0), over, over, {agent: {"seen": seen[agent]} for agent in seen}

    steps, _ = record(lambda: pettingzoo.utils.parallel_to_aec(Pair()) if turns else Pair(), 1)
    assert len(episodes_of(steps, "a")) == 2
    assert_array_equal(steps["a/info/seen"], steps["a/observations/observation"] + [0, 1])


def test_unruly_info_is_reported_and_the_rest_is_kept(record, caplog):
    class Unruly(Counter):
        def step(self, action):
            *outcome, _ = super().step(action)
            return *outcome, {"path": [1] * self.t, f"key {self.t}": 1}

    steps, _ = record(lambda: Unruly(300), 1)
    assert sum("/info/" in key for key in steps) == 256 and len(episodes_of(steps, "Unruly")) == 1
    assert_array_equal(steps["Unruly/info/path"][:2], [[1], [np.nan]])
    assert caplog.text.count("changes its shape") == caplog.text.count("over 256 keys") == 1


def test_memory_stays_flat(tmp_path):
    def peak(episodes):
        space = gymnasium.spaces.Box(-np.inf, np.inf, (5000,))
        env = gymnasium.wrappers.TransformObservation(Counter(50), lambda seen: np.resize(seen, 5000), space)
        with Trainer(env, config=RANDOM, progress=False) as trainer:
            brain_set = trainer.brain_set
            tracemalloc.start()
            try:
                trainer.evaluate(brain_set, episodes, record=tmp_path / "steps.npz")
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak(2) + 500_000 > peak(20)  # of 18 MB more
    with np.load(tmp_path / "steps.npz") as steps:
        assert_array_equal(steps["Counter/observations/observation"][:, -1], np.tile(np.arange(50), 20))


def test_ctrl_c_keeps_the_steps_so_far(tmp_path):
    class Impatient(RandomAgent):
        def get_action(self, state):
            if state["observation"].tolist() == [[2, 2]]:
                raise KeyboardInterrupt
            return super().get_action(state)

    with Trainer(Counter, progress=False) as trainer, pytest.raises(KeyboardInterrupt):
        trainer.evaluate(BrainSet([Brain("Counter", [Impatient()])]), 5, record=tmp_path / "steps.npz")
    with np.load(tmp_path / "steps.npz") as steps:
        assert [len(rows) for rows in episodes_of(steps, "Counter")] == [3, 2]
        assert steps["Counter/last/observations/observation"].tolist() == [[1, 3], [2, 2]]


def test_a_bad_path_is_refused_before_play_and_loses_nothing(tmp_path):
    np.savez(tmp_path / "mine.npz", data=[1])
    before, env = (tmp_path / "mine.npz").read_bytes(), Counter()
    with Trainer(env, config=RANDOM, progress=False) as trainer:
        for name, message in {
            "steps.csv": "ends in .npz",
            "mine.npz": "never replaces",
            "mine.npz/a.npz": "Cannot",
        }.items():
            with pytest.raises(UserError, match=message):
                trainer.evaluate(trainer.brain_set, record=tmp_path / name)
    assert env.t == 0 and [path.read_bytes() for path in tmp_path.iterdir()] == [before]
