"""Every kind of sensor, action and agent, in Unity's own importers and CPU backends."""

import numpy as np
import pytest
from torch import nn

from agents.networks.keypoints import Keypoints
from agents.registry import AGENTS
from brains import ActionSpec, BrainSpec, Sensor, States
from tests.trainer.test_drawn_actions import SPEC as TWO_BRANCHES
from tests.trainer.test_drawn_actions import valuing
from tests.trainer.test_export import BOARDS, CAMERA, SPECS, VECTOR, Normed, lively
from tests.unity.engines.check import ENGINES, run
from trainer.export.graph import unity_model
from trainer.models import Model, ModelAgent

IMAGES = Sensor("large", (1, 40, 44), "camera"), Sensor("grid", (4, 5, 5), "camera"), VECTOR, CAMERA
ALL = SPECS | {"pictures": BrainSpec("A", IMAGES, ActionSpec((3, 2, 4), masked=True))}


def model_file(agent, opset, folder):
    path = folder / "A.onnx"
    path.write_bytes(unity_model(agent.policy, "A", opset).SerializeToString())
    return path


@pytest.mark.parametrize("opset", [9, 15])
@pytest.mark.parametrize("spec", ALL)
@pytest.mark.parametrize("name", [name for name, cls in AGENTS.items() if cls.Settings])
def test_a_model_gives_what_onnxruntime_gives(name, spec, opset, check_engines, tmp_path):
    engines = [engine for engine in ENGINES if opset == 9 or not engine.startswith("barracuda")]
    assert check_engines(model_file(lively(AGENTS[name], ALL[spec]), opset, tmp_path), engines) == {}


@pytest.mark.parametrize("spec", BOARDS)
def test_so_does_that_of_a_board(spec, check_engines, tmp_path):
    assert check_engines(model_file(lively(AGENTS["dqn"], BOARDS[spec], board=True), 9, tmp_path)) == {}


def test_so_does_one_with_keypoints(check_engines, tmp_path):
    assert check_engines(model_file(lively(AGENTS["dqn"], ALL["continuous"], encoder=Keypoints), 9, tmp_path)) == {}


def test_a_users_encoder_runs_too_where_the_engine_has_its_operators(check_engines, tmp_path):
    failures = check_engines(model_file(lively(AGENTS["dqn"], ALL["discrete"], encoder=Normed), 9, tmp_path))
    assert list(failures) == ["barracuda-2.0.0"] and "Unknown type Erf" in failures["barracuda-2.0.0"]
    encoder = Normed(VECTOR.shape).layers  # without its reshaping by x.shape[0]
    encoder[-1] = nn.ReLU()  # in place of GELU
    assert check_engines(model_file(lively(AGENTS["dqn"], ALL["discrete"], encoder=encoder), 9, tmp_path)) == {}


@pytest.mark.parametrize("engine", ENGINES)
def test_drawn_actions_follow_the_softmax_and_the_masks(engine, engines_kit, tmp_path):
    agent = valuing(TWO_BRANCHES, [0, 0.5 * np.log(3), 9, 0.5 * np.log(4), 0], 0.5)
    inputs = {"obs_0": np.zeros((500, 1), np.float32), "action_masks": np.tile(np.float32([1, 1, 0, 1, 1]), (500, 1))}
    cases = [(inputs, dict.fromkeys(["discrete_actions", "deterministic_discrete_actions"]))] * 2
    reply = run(engines_kit, engine, model_file(agent, 9, tmp_path), cases)
    assert reply["Backends"] and not reply["Errors"]
    for results in reply["Backends"].values():
        drawn, best = (np.reshape([each[name]["Values"] for each in results], (2, 500, 2)) for name in cases[0][1])
        assert drawn[..., 0].max() == 1 and (drawn[0] != drawn[1]).any() and (best == [1, 0]).all()
        assert drawn.mean(axis=(0, 1)) == pytest.approx([3 / 4, 1 / 5], abs=0.07)


def test_so_does_one_with_a_goal_signal(check_engines, tmp_path):
    spec = BrainSpec("A", (CAMERA, Sensor("goal", (2,), goal=True)), ActionSpec((3,), masked=True))
    assert check_engines(model_file(lively(AGENTS["dqn"], spec), 9, tmp_path)) == {}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["dqn", "r2d2", "recurrent_sac"])
def test_a_temperature_draws_as_in_onnxruntime_and_keeps_the_best_play(name, engine, engines_kit, tmp_path):
    spec, path = BrainSpec("A", (VECTOR,), SPECS["hybrid"].actions), tmp_path / "A.onnx"
    path.write_bytes(unity_model(lively(AGENTS[name], spec).policy, "A", temperature=2).SerializeToString())
    player = ModelAgent(Model(path), spec, seed=0)
    inputs = player.feed(States.of(spec, np.ones((400, 5)), masks=np.tile([1, 1, 1, 0, 1], (400, 1))))
    inputs |= {key: values + 0.3 for key, values in inputs.items() if key == "recurrent_in"}
    expected = player.model.graph.start(player.rng)(player.model.graph.outputs, inputs)
    names = [key for key in expected if key.endswith(("_actions", "_out"))]
    reply = run(engines_kit, engine, path, [(inputs, dict.fromkeys(names))] * 2)
    assert reply["Backends"] and not reply["Errors"]
    for results in reply["Backends"].values():
        for key in names:
            got, want = (
                np.reshape([each[key]["Values"] for each in results], (2, 400, -1)),
                expected[key].reshape(400, -1),
            )
            if key.startswith("deterministic_"):
                np.testing.assert_allclose(got[0], want, atol=1e-3)
            else:
                assert (got[0] != got[1]).any()
                assert got.mean(axis=(0, 1)) == pytest.approx(want.mean(axis=0), abs=0.2)
                assert got.std(axis=(0, 1)) == pytest.approx(want.std(axis=0), abs=0.15)
