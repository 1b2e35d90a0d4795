"""ONNX files as players: ours, hand-made ones in mlagents-learn's older forms, and Unity's own."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import cli
from agents import DQNAgent, R2D2Agent
from brains import ActionSpec, Brain, BrainSpec, Sensor, States, UserError
from tests.trainer.test_export import SPECS, lively, observe
from trainer import Trainer, load_policy
from trainer.export import export_brain
from trainer.models import Model, ModelAgent, Models, holds_models

node = helper.make_node


def graph(nodes, inputs, outputs, constants, suffix="", producer="pytorch"):
    """`inputs` are shapes by name, without the batch. `constants` are outputs too."""
    values = {name: np.float32(value) for name, value in constants.items()}
    for each in nodes:
        each.input[:], each.output[:] = ([name + suffix for name in names] for names in (each.input, each.output))
    ins = [helper.make_tensor_value_info(name + suffix, TensorProto.FLOAT, ["n", *inputs[name]]) for name in inputs]
    outs = [helper.make_tensor_value_info(name + suffix, TensorProto.FLOAT, None) for name in (*outputs, *constants)]
    tensors = [numpy_helper.from_array(np.asarray(value), name + suffix) for name, value in values.items()]
    opsets = [helper.make_opsetid("", 9)]
    body = helper.make_graph(nodes, "g", ins, outs, tensors)
    return helper.make_model(body, opset_imports=opsets, ir_version=6, producer_name=producer)


def old_constants(size, continuous):
    return {"version_number": [2], "is_continuous_control": [continuous], "action_output_shape": [size]}


def echo(size=2):
    """Its log-probabilities are its observation."""
    nodes = [node("Identity", ["vector_observation"], ["action"])]
    return graph(nodes, {"vector_observation": [size]}, ["action"], old_constants(size, 0))


def read(model):
    return Model("M.onnx", model.SerializeToString())


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    agent, folder = lively(R2D2Agent, SPECS["hybrid"]), tmp_path_factory.mktemp("ours")
    return agent, {v: export_brain(Brain("A", [agent]), folder / v, ml_agents=v)[0] for v in ("2.0", "4.0")}


@pytest.mark.parametrize("version", ["2.0", "4.0"])
@pytest.mark.parametrize("is_signed", [True, False])
def test_our_file_plays_as_its_brain_with_a_memory_for_each_slot(version, is_signed, ours):
    agent, file = ours[0], onnx.load(ours[1][version])
    if not is_signed:  # so the layout of its buffers must be seen in the graph
        del file.metadata_props[:]
    player, rng, ages, seen = ModelAgent(read(file), agent.spec), np.random.default_rng(0), np.zeros(6, int), set()
    for _ in range(12):
        rows = rng.permutation(6)[:4].tolist()
        states = observe(agent.spec, rng, ages).take(rows)
        actions = agent.get_action(states).value
        for _ in range(2):  # asking again changes nothing
            np.testing.assert_allclose(player.get_action(states).value, actions, atol=1e-6)
        seen |= set(map(tuple, actions))
        ages[rows] = np.where((rng.random(4) < 0.2) & (ages[rows] > 0), 0, ages[rows] + 1)
    assert len(seen) > 3


def test_load_policy_knows_our_files_sensors_by_name(ours):
    agent, policy, rng = ours[0], load_policy(ours[1]["2.0"].parent), np.random.default_rng(1)
    for age in (0, 1, 2, 0, 1):
        if not age:
            policy.reset()
        states = replace(observe(agent.spec, rng, [age]), masks=np.array([[True, True, False, True, True]]))
        own = agent.get_action(states)
        seen = {sensor.name: states[sensor.name][0] for sensor in agent.spec.sensors}
        np.testing.assert_allclose(policy.act(seen, states.masks[0]), own.value[0], atol=1e-6)
        np.testing.assert_allclose(policy.memory[:8], own.extras["memory"][0, 0, :8], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: replace(s, sensors=(Sensor("legs", (6,)), *s.sensors[1:])), r"takes 5 as obs_0.*legs \(vector 6\)"),
        (lambda s: replace(s, sensors=(*s.sensors, Sensor("new", (1,)))), "no input for the sensor new"),
        (lambda s: replace(s, sensors=s.sensors[:-1]), "4 as obs_5, for which the game has no sensor"),
        (lambda s: replace(s, actions=replace(s.actions, branches=(3, 2))), r"branches \[2, 3\], where .* \[3, 2\]"),
        (lambda s: replace(s, actions=replace(s.actions, ranges=())), "1 continuous actions, where the game has 0"),
        (lambda s: replace(s, actions=replace(s.actions, ranges=((-2, 2),))), r"has them in \[\(-2, 2\)\]"),
    ],
)
def test_a_misfit_is_refused_by_sensor_or_action(change, message, ours):
    with pytest.raises(UserError, match=message):
        ModelAgent(Model(ours[1]["4.0"]), change(SPECS["hybrid"]))


def test_log_probabilities_are_drawn_from_by_branch_and_seed():
    nodes = [
        node("Slice", ["vector_observation"], [f"b{a}"], starts=[a], ends=[b], axes=[1]) for a, b in ((0, 3), (3, 5))
    ]
    nodes.append(node("Concat", ["b0", "b3"], ["action"], axis=1))
    model = read(graph(nodes, {"vector_observation": [5]}, ["action"], old_constants(5, 0)))
    spec = BrainSpec("A", (Sensor("first", (3,)), Sensor("second", (2,))), ActionSpec((3, 2), masked=True))
    sensors = tuple(np.log(np.tile(each, (3000, 1))) for each in ([0.1, 0.3, 0.6], [0.8, 0.2]))
    states = States.of(spec, sensors, masks=np.tile([True, True, False, True, True], (3000, 1)))
    first, again, other = (ModelAgent(model, spec, seed=seed).get_action(states).value for seed in (0, 0, 1))
    assert first.mean(axis=0) == pytest.approx([0.75, 0.2], abs=0.03)
    assert (first == again).all() and (first != other).any()
    assert (ModelAgent(model, spec, deterministic=True).get_action(states).value == [1, 0]).all()
    assert model.spec("A").actions.branches == (3, 2)
    with pytest.raises(UserError, match="discrete branches"):
        ModelAgent(model, replace(spec, actions=ActionSpec((2, 3))))


@pytest.mark.parametrize("producer", ["pytorch", "tf2onnx"])
def test_older_files_number_their_images_apart_and_tensorflows_take_channels_last_and_noise(producer):
    image = Sensor("eye", (2, 2, 2), "camera")
    spec = BrainSpec("A", (Sensor("body", (1,)), image), ActionSpec(ranges=((-1, 1),) * 8))
    nodes = [node("Flatten", ["visual_observation_0"], ["flat"]), node("Add", ["flat", "epsilon"], ["action"])]
    inputs = {"vector_observation": [1], "visual_observation_0": [2, 2, 2], "epsilon": [8]}
    model = read(graph(nodes, inputs, ["action"], old_constants(8, 1), ":0" * (producer == "tf2onnx"), producer))
    states = States.of(spec, ([0], np.arange(8).reshape(1, 2, 2, 2)))
    order = [0, 4, 1, 5, 2, 6, 3, 7] if producer == "tf2onnx" else range(8)
    best, drawn = (ModelAgent(model, spec, seed=0, deterministic=each).get_action(states).value for each in (1, 0))
    np.testing.assert_allclose(best[0] * 255, order, atol=1e-4)
    assert drawn.std() > 0.3 and np.abs(drawn).max() <= 1


def test_an_older_memory_is_run_for_one_agent_at_a_time():
    nodes = [
        node("ReduceSum", ["vector_observation"], ["all"], axes=[0]),  # which would mix the agents of a batch
        node("Add", ["recurrent_in", "all"], ["recurrent_out"]),
        node("Flatten", ["recurrent_out"], ["action"]),
    ]
    inputs = {"vector_observation": [1], "recurrent_in": [1, 1]}
    model = read(graph(nodes, inputs, ["action", "recurrent_out"], old_constants(1, 1)))
    agent = ModelAgent(model, model.spec("A"))
    sums = [agent.get_action(States.of(agent.spec, [0.1, 0.2], age=age)).value.ravel() for age in (0, 1, 0)]
    np.testing.assert_allclose(sums, [[0.1, 0.2], [0.2, 0.4], [0.1, 0.2]])


def external(model):
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    Path("weights.bin").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")


def with_node(*nodes):
    return lambda model: model.graph.node.extend(nodes)


HUGE = node("Constant", [], ["size"], value=numpy_helper.from_array(np.array([2**20, 2**20])))
BRANCH = helper.make_graph([], "branch", [], [])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (external, "another file"),
        (with_node(node("PyOp", ["action"], ["x"], domain="ai.onnx.contrib")), "'PyOp'. Only ONNX's standard"),
        (with_node(node("Loop", ["", ""], ["x"], body=BRANCH)), "'Loop'"),
        (with_node(HUGE, node("ConstantOfShape", ["size"], ["x"])), "numbers for one decision"),
        (with_node(node("RandomNormalLike", ["action"], ["x"], scale=0.0)), "damaged"),
        (with_node(node("Add", ["action", "missing"], ["x"])), "cannot be run|damaged"),
        (lambda model: model.graph.output.pop(1) and None, "no model for ML-Agents"),
        (lambda model: helper.set_model_props(model, {"multibrain-trainer": "{}"}), "damaged"),
        (lambda model: model.SerializeToString()[:-9], "damaged"),
        (lambda model: b"", "damaged"),
        (lambda model: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (lambda model: model.SerializeToString() + bytes(2000), "a model may have"),
    ],
)
def test_a_model_is_data(damage, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trainer.models.runtime.MOST_BYTES", 2000)
    model = echo()
    assert read(model)
    data = damage(model)
    Path("M.onnx").write_bytes(model.SerializeToString() if data is None else data)
    with pytest.raises(UserError, match=message):
        Model("M.onnx")


def test_no_damage_gets_past_as_another_error():
    data, rng, refused = echo().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        try:
            Model("M.onnx", bytes(damaged))
        except UserError:
            refused += 1
    assert refused > 75


def test_files_are_found_by_behaviour(tmp_path):
    names = (
        "Ann.onnx",
        "Ann/Ann-90.onnx",
        "Bob/Bob-900.onnx",
        "Bob/Bob-10000.onnx",
        "a%2Fb.onnx",
        "Old.nn",
        "._Ann.onnx",
    )
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(echo().SerializeToString())
    models = Models(tmp_path)
    found = {name: path.relative_to(tmp_path).as_posix() for name, path in models.files.items()}
    assert found == {"Ann": "Ann.onnx", "Bob": "Bob/Bob-10000.onnx", "a/b": "a%2Fb.onnx", "Old": "Old.nn"}
    assert Models(tmp_path / "Bob").files == {"Bob": tmp_path / "Bob/Bob-10000.onnx"}
    assert models.model_for("Cid", ["Cid"]) is None
    with pytest.raises(UserError, match="only Unity runs"):
        models.model_for("Old", ["Old"])
    lone = Models(tmp_path / "Bob/Bob-900.onnx")
    assert lone.model_for("Cid", ["Cid"]) and lone.model_for("Bob", ["Bob", "Cid"])
    assert lone.model_for("Cid", ["Bob", "Cid"]) is None
    assert holds_models(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/latest.ckpt").touch()
    assert not holds_models(tmp_path) and holds_models(tmp_path / "Ann.onnx")


def evaluate(*words):
    result = CliRunner().invoke(cli.main, ["evaluate", "--json", *map(str, words)], catch_exceptions=False)
    return json.loads(result.stdout) if result.exit_code == 0 else result.output


def test_the_command_scores_records_and_meets_a_file_as_it_does_its_checkpoint(tmp_path):
    game = "pettingzoo:classic/tictactoe-v3"
    with Trainer(game, progress=False) as trainer:
        brains = trainer.brain_set
        for name, brain in brains:
            brain.agents[0] = lively(DQNAgent, trainer.specs[name])
            export_brain(brain, tmp_path / "models")
        stored = trainer.save(tmp_path / "stored.ckpt")
    scores, actions = [], []
    for source in (stored, tmp_path / "models"):
        flags = "--env", game, "--episodes", 1, "--record", tmp_path / "steps.npz"
        scores.append(evaluate("--checkpoint", source, "--opponent", source, *flags))
        with np.load(tmp_path / "steps.npz") as record:
            actions.append([record[key].tolist() for key in record if key.endswith("actions")])
    assert scores[0] == scores[1] and scores[0]["episodes"] == 2 and actions[0] == actions[1] != []
    assert "Name one with --env" in evaluate("--checkpoint", tmp_path / "models")
    assert "does not fit" in evaluate("--checkpoint", next(tmp_path.glob("models/*")), "--env", "gym:CartPole-v1")
    assert "when it was exported" in evaluate("--checkpoint", tmp_path / "models", "--env", game, "--temperature", 2)


@pytest.mark.parametrize("name", ["Hallway", "deterContinuous2vis8vec2action_v2_0", "hybrid0vis8vec_2c_2_3d_v2_0"])
def test_unitys_files_draw_by_the_seed_and_have_a_best_play(name, data_dir):
    model = Model(data_dir / "models" / f"{name}.onnx")
    spec = model.spec("A")
    states = States.of(spec, tuple(np.zeros((200, *sensor.shape)) for sensor in spec.sensors))
    first, again, other = (ModelAgent(model, spec, seed=seed).get_action(states).value for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    best = ModelAgent(model, spec, deterministic=True).get_action(states).value
    assert np.ptp(best, axis=0).max() < 1e-6
