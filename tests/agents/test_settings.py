"""Settings are resolved once, by what the game declares and never by its sizes or rewards."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from agents import ApexAgent, DQNAgent, R2D2Agent, SACAgent
from agents.settings import NARROWED, REMOVED
from brains import ActionSpec, BrainSpec, Sensor, UserError
from tests.support.feeding import PLAIN, feed
from tests.support.running import plain, refused, run
from trainer import Trainer

ALL = pytest.mark.parametrize("cls", [DQNAgent, ApexAgent, R2D2Agent, SACAgent])
CAMERA = BrainSpec("Eye", (Sensor("x", (3,)), Sensor("eye", (1, 8, 8), "camera")), ActionSpec((3,)))
BOARD = BrainSpec("Player", (Sensor("cells", (2, 6, 7), "camera", 1),), ActionSpec((7,)), takes_turns=True)


@ALL
def test_no_default_depends_on_a_count(cls):
    specs = [
        BrainSpec("A", (Sensor("x", (entries,)),), ActionSpec((2,) * branches, ((-1, 1),) * continuous))
        for entries, branches, continuous in [(1, 1, 0), (16, 0, 5), (17, 0, 6), (400, 3, 39)]
    ]
    first, *others = (cls(spec, buffer_size=16).config_section() for spec in specs)
    assert others == [first] * 3


@ALL
@pytest.mark.parametrize("spec", [PLAIN, CAMERA])
def test_writing_the_defaults_down_changes_nothing_and_a_run_changes_no_setting(cls, spec):
    small = {"hidden_units": 8, "buffer_init_steps": 20, "buffer_size": 500, "seed": 0}
    unwritten = cls(spec, **small)
    section = unwritten.config_section()
    written = cls(spec, **section, seed=0)
    for agent in (unwritten, written):
        feed(agent, [(0, 10, False)] * 6, learn=True)
        assert agent.config_section() == section and agent.num_updates
    assert plain(unwritten.state_dict()) == plain(written.state_dict())


@pytest.mark.parametrize(
    ("cls", "spec", "given", "presets", "values"),
    [
        (DQNAgent, PLAIN, {}, "", {"batch_size": 64, "exploration_final_eps": 0.02}),
        (DQNAgent, CAMERA, {}, "preset camera", {"batch_size": 32, "double": True}),
        (SACAgent, CAMERA, {}, "preset camera", {"batch_size": 32}),
        (R2D2Agent, CAMERA, {}, "", {"batch_size": 8}),
        (DQNAgent, CAMERA, {"batch_size": 64, "double": True}, "", {"batch_size": 64}),
        (DQNAgent, replace(PLAIN, takes_turns=True), {}, "preset turns", {"exploration_final_eps": 0.25}),
        (DQNAgent, PLAIN, {"preset": "turns"}, "preset turns", {"exploration_final_eps": 0.25}),
        (DQNAgent, BOARD, {}, "presets turns and board", {"batch_size": 64, "double": True}),
        (DQNAgent, BOARD, {"board": False}, "presets camera and turns", {"batch_size": 32}),
        (DQNAgent, replace(BOARD, takes_turns=False), {"board": True}, "presets turns and board", {"batch_size": 64}),
        (DQNAgent, replace(PLAIN, grouped=True), {}, "preset teams", {}),
        (DQNAgent, BOARD, {"preset": "paper", "n_step": 2}, "preset paper", {"n_step": 2, "advantage_learning": 0}),
    ],
)
def test_a_preset_is_named_by_the_run_and_gives_way_to_the_user(cls, spec, given, presets, values):
    agent = cls(spec, buffer_size=16, **given)
    assert (presets in agent.about()) if presets else ("preset" not in agent.about())
    assert agent.hyperparameters.model_dump().items() >= values.items()


def test_a_run_prints_and_stores_its_preset_and_a_resume_cannot_change_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "preset paper" in run("train --env builtin:sides --steps 50 --run-id a --set preset=paper").stderr
    assert "double: false" in Path("results/a/configuration.yaml").read_text()
    assert "cannot change" in refused("train --run-id a --resume --steps 99 --set preset=turns")


@pytest.mark.parametrize("key", REMOVED)
def test_a_removed_key_gets_a_message_with_what_to_write(key, tmp_path):
    section = {"gate": "network_settings: {gate: 1}", "defaults_from": "defaults_from: '1.0'"}
    (path := tmp_path / "a.yaml").write_text(
        f"default_settings:\n  {section.get(key, f'hyperparameters: {{{key}: 1}}')}"
    )
    assert REMOVED[key] in refused("train --print-config", path)
    assert REMOVED[key] in refused(f"train --print-config --set {key}=1")
    with pytest.raises(UserError, match=REMOVED[key][:12]):
        DQNAgent(PLAIN, **{key: 1})
    assert f"`{key}" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("key", NARROWED)
def test_so_does_a_key_that_only_other_algorithms_keep(key):
    assert NARROWED[key] in run(f"train --print-config --agent dqn --set hyperparameters.{key}=1").stderr
    with pytest.raises(UserError, match=NARROWED[key][:12]):
        DQNAgent(PLAIN, **{key: 1})


class Sowing(gymnasium.Env):
    """20 steps by the clock, at 0.01 each. Paying 1 on the first brings 3 on the last."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t = self.sown = 0
        return np.zeros(2, np.float32), {}

    def step(self, sow):
        self.t, self.sown = self.t + 1, self.sown if self.t else int(sow)
        reward = self.sown * (3 * (self.t == 20) - (self.t == 1)) - 0.01
        return np.float32([self.t / 20, self.sown * (self.t < 20)]), reward, False, self.t == 20, {}


@pytest.mark.parametrize(("settings", "score"), [({}, 1.8), ({"reward_signals": {"extrinsic": {"gamma": 0.9}}}, -0.2)])
def test_a_step_cost_does_not_keep_it_from_investing_and_a_short_discount_does(settings, score):
    with Trainer(Sowing, 0, config={"default_settings": settings}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=12_000)
        assert trainer.evaluate(trainer.brain_set, 1)[1] == pytest.approx(score)


class Fixing(DQNAgent):
    def __init__(self, spec, **settings):
        super().__init__(spec, n_step=1, **settings)


def test_a_subclass_resumes_with_its_stored_settings_whatever_the_defaults_have_become(tmp_path, monkeypatch):
    config = {"default_settings": {"trainer_type": f"{__name__}:Fixing"}}
    with Trainer("builtin:sides", config=config, run_id="a", results_dir=str(tmp_path), progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=50)
        section = trainer.brain_set.agents()[0].config_section()
    monkeypatch.setattr("agents.settings.declared_by", lambda *_: ["camera"])
    assert Fixing(PLAIN).hyperparameters.batch_size == 32
    with Trainer.load(tmp_path / "a", progress=False) as trainer:
        assert trainer.brain_set.agents()[0].config_section() == section


def test_weights_bring_a_gate_with_them_which_multiplies_the_first_layer_and_learns_on():
    spec = BrainSpec("A", (Sensor("x", (2,)),), ActionSpec((1,)))
    agent = DQNAgent(spec, hidden_units=2, num_layers=1, dueling=False, normalize=False, buffer_init_steps=1, seed=0)
    given = {
        "weights.0": np.eye(2),
        "biases.0": [0, 0],
        "weights.1": [[1], [1]],
        "biases.1": [0],
        "gain.logarithm": [0],
    }
    given["gate.weights"] = [[0.125, 0], [0, 0]]
    agent.set_weights({"layer_norm": np.ones(())} | {f"head.{key}": np.float32(each) for key, each in given.items()})
    assert agent.q_values(np.float32([3, 1])).item() == pytest.approx(1 * (1 + 16 * 3 * 0.125 / 2), rel=1e-4)
    feed(agent, [(0, 9, True)] * 4, learn=True)
    assert agent.num_updates and not torch.equal(
        agent.network.head.gate["weights"], torch.tensor(given["gate.weights"])
    )
