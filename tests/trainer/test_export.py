import importlib
import logging
import random
import sys
import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from agents import Action, ApexAgent, DQNAgent, HookAgent, R2D2Agent, RandomAgent
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor, States, UserError
from brains.envs import FrameStack, RewardClip
from tests.support.player import make_build
from trainer import Trainer, commands
from trainer.export import export_brain, unity_notes
from trainer.export.graph import unity_model
from trainer.export.operators import SENTIS

# Those in Barracuda's manual that we could want, and ArgMax, which Unity's own files use.
BARRACUDA = {"Abs", "Add", "ArgMax", "Cast", "Clip", "Concat", "Constant", "Conv", "Div", "Flatten", "Floor", "Gemm"}
BARRACUDA |= {"Greater", "Identity", "MatMul", "Mul", "ReduceMax", "ReduceMean", "Relu", "Reshape", "Sigmoid", "Slice"}
BARRACUDA |= {"Pow", "Sqrt", "Sub", "Tanh", "Transpose"}

VECTOR, CAMERA = Sensor("body", (5,)), Sensor("eye", (3, 16, 20), "camera")
OTHERS = Sensor("none", (0,)), Sensor("near", (4, 3), "buffer"), Sensor("grid", (2, 3)), Sensor("cell", (4,), "one_hot")
SPECS = {
    "discrete": BrainSpec("A", (VECTOR,), ActionSpec((4,), masked=True)),
    "continuous": BrainSpec("A", (CAMERA,), ActionSpec(ranges=((-1, 1), (0, 0.3)))),
    "hybrid": BrainSpec("A", (VECTOR, CAMERA, *OTHERS), ActionSpec((2, 3), ((-1, 1),), masked=True)),
}
BOARDS = {
    name: BrainSpec("A", (Sensor("board", (2, 5, 6), "camera"),), ActionSpec((moves,), masked=True))
    for name, moves in (("columns", 6), ("cells", 30))
}


class Unity:
    """Feeds a model as ML-Agents' generators do, and reads it as its appliers do."""

    def __init__(self, path, barracuda=False):
        self.barracuda = barracuda
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.shapes = {port.name: port.shape[1:] for port in self.session.get_inputs()}
        self.memories = {}

    def act(self, states, prefix=""):
        feed = {
            f"obs_{index}": values / np.float32(255) if values.dtype == np.uint8 else values
            for index, values in enumerate(states.sensors)
        }
        for name, values in feed.items():
            if self.barracuda and values.ndim == 3:  # written row after row, and read column after column
                feed[name] = values.reshape(len(values), *values.shape[:0:-1]).transpose(0, 2, 1).copy()
        if "action_masks" in self.shapes:
            allowed = np.ones((len(states), *self.shapes["action_masks"]), np.float32)
            feed["action_masks"] = allowed if states.masks is None else allowed * states.masks
        if shape := self.shapes.get("recurrent_in"):
            episodes = zip(states.slots, states.ages, strict=True)
            feed["recurrent_in"] = np.float32(
                [self.memories[slot] if age else np.zeros(shape) for slot, age in episodes]
            )
        names = [port.name for port in self.session.get_outputs()]
        self.outputs = dict(zip(names, self.session.run(None, feed), strict=True))
        self.memories.update(zip(states.slots, self.outputs.get("recurrent_out", ()), strict=False))
        wanted = f"{prefix}discrete_actions", f"{prefix}continuous_actions"
        return np.concatenate([self.outputs[name] for name in wanted if name in self.outputs], axis=1)


def observe(spec, rng, ages):
    count = len(ages)
    sensors = []
    for sensor in spec.sensors:
        shape = (count, *sensor.shape)
        values = rng.normal(3, 4, shape) if sensor.kind == "vector" else rng.normal(size=shape)
        if sensor.name == "board":
            values = 255 * (values > 0.5)
        if sensor.kind == "buffer":
            values *= rng.random((count, shape[1], 1)) < 0.5
        sensors.append(rng.integers(256, size=shape) * rng.random((count, 3, 1, 1)) if sensor is CAMERA else values)
    masks = None
    if spec.actions.branches:
        masks = rng.random((count, sum(spec.actions.branches))) < 0.7
    return replace(States.of(spec, tuple(sensors), masks=masks), ages=list(ages))


def lively(kind, spec, **settings):
    """An agent whose choices depend on all its inputs, as those of a new one hardly do."""
    agent = kind(spec, seed=0, hidden_units=24, buffer_size=200, normalize=True, **settings)
    rng = np.random.default_rng(1)
    weights = agent.get_weights()
    for name, values in weights.items():
        if name.startswith("normalizers") and values.shape == CAMERA.shape:  # a mean image is itself an image
            weights[name] = rng.uniform(0, 0.5, values.shape)
        elif name.startswith("normalizers"):
            weights[name] = rng.uniform(0.5, 3, values.shape)
        elif values.ndim > 1:
            weights[name] = values * 3
    agent.set_weights(weights)
    agent.set_mode("eval")
    return agent


def exported(agent, folder):
    [path] = export_brain(Brain("A", [agent]), folder)
    return path


def agreement(agent, path, bodies, prefix="", barracuda=False):
    """The share of decisions on which model and agent agree, over episodes that start on different ticks."""
    unity = Unity(path, barracuda)
    rng, ages, same, seen = np.random.default_rng(2), np.zeros(bodies, int), [], set()
    for _ in range(40):
        states = observe(agent.spec, rng, ages)
        actions = agent.get_action(states).value
        same += np.isclose(unity.act(states, prefix), actions, rtol=0, atol=1e-5).all(axis=1).tolist()
        seen |= set(map(tuple, actions))
        ages = np.where((rng.random(bodies) < 0.1) & (ages > 0), 0, ages + 1)
    assert len(seen) > 1
    return np.mean(same)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("kind", [DQNAgent, ApexAgent, R2D2Agent])
def test_the_model_picks_the_greedy_actions_with_documented_operators(kind, spec, tmp_path):
    agent = lively(kind, SPECS[spec], dueling=kind is not ApexAgent)
    path = exported(agent, tmp_path)
    assert agreement(agent, path, 1) == agreement(agent, path, 7, "deterministic_") == 1
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 9)]
    assert {node.op_type for node in model.graph.node} <= BARRACUDA <= SENTIS
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("version", "barracuda"), [("2.0", True), ("2.3.0-exp.3", True), ("3.0.0-exp.1", False)])
def test_rows_and_columns_are_read_as_the_named_version_writes_them(version, barracuda, tmp_path):
    agent = lively(DQNAgent, SPECS["hybrid"])
    [path] = export_brain(Brain("A", [agent]), tmp_path, ml_agents=version)
    assert agreement(agent, path, 7, barracuda=barracuda) == 1
    assert agreement(agent, path, 7, barracuda=not barracuda) < 1
    assert {node.op_type for node in onnx.load(path).graph.node} <= BARRACUDA


@pytest.mark.parametrize("version", ["", "latest", "1.9.1", "0.30.0", "22", "release_20", "2,0"])
def test_a_version_that_cannot_load_the_model_is_refused(version, tmp_path):
    with pytest.raises(UserError, match="Package Manager"):
        export_brain(Brain("A", [lively(DQNAgent, SPECS["discrete"])]), tmp_path, ml_agents=version)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("spec", BOARDS)
def test_so_does_that_of_a_board(spec, tmp_path):
    agent = lively(DQNAgent, BOARDS[spec], board=True)
    assert agreement(agent, exported(agent, tmp_path), 7) == 1


@pytest.mark.parametrize(
    "part", ["normalizers.0.mean", "normalizers.1.mean", "lstm.weight_hh_l0", "encoder.parts.1.0.weight"]
)
def test_the_comparison_notices_a_changed_part(part, tmp_path):
    agent = lively(R2D2Agent, SPECS["hybrid"])
    path, weights = exported(agent, tmp_path), agent.get_weights()
    agent.set_weights(weights | {part: weights[part] * 0})
    assert agreement(agent, path, 7) < 1


def test_the_memory_is_the_lstm_state_and_then_the_previous_action(tmp_path):
    agent = lively(R2D2Agent, SPECS["discrete"], memory_size=16)
    unity, rng = Unity(exported(agent, tmp_path)), np.random.default_rng(0)
    previous, memory = torch.zeros(3, 4), torch.zeros(3, 16)
    for age in range(5):
        states = observe(agent.spec, rng, [age] * 3)
        with torch.no_grad():  # by torch's own LSTM, which training uses
            inputs = agent.network.inputs([torch.tensor(states.sensors[0])], previous, torch.zeros(3, 1))[1]
            memory = agent.network.unroll(inputs[None], memory)[1]
        previous = torch.eye(4)[unity.act(states)[:, 0]]
        expected = torch.cat([memory, previous], dim=1)
        np.testing.assert_allclose(unity.outputs["recurrent_out"][:, 0], expected, atol=1e-5)
    assert unity.outputs["memory_size"].tolist() == [20]


def test_steps_that_show_nothing_but_zeros_are_remembered_too(tmp_path):
    agent = lively(R2D2Agent, SPECS["discrete"], memory_size=16)
    unity, memories = Unity(exported(agent, tmp_path)), []
    previous, memory = torch.zeros(1, 4), torch.zeros(1, 16)
    for age in range(3):
        with torch.no_grad():
            inputs = agent.network.inputs([torch.zeros(1, 5)], previous, torch.zeros(1, 1))[1]
            memory = agent.network.unroll(inputs[None], memory)[1]
        previous = torch.eye(4)[unity.act(replace(States.of(agent.spec, (np.zeros((1, 5)),)), ages=[age]))[:, 0]]
        memories.append(unity.outputs["recurrent_out"][:, 0, :16])
        np.testing.assert_allclose(memories[-1], memory, atol=1e-5)
    assert memories[0].any() and not np.allclose(memories[0], memories[1])


@pytest.mark.parametrize("opset", [9, 15])
@pytest.mark.parametrize("spec", SPECS)
def test_the_graph_avoids_what_unitys_importers_get_wrong(spec, opset):
    """Barracuda drops a Flatten of images, and Sentis 2.1 fails on two nodes that compute the same output."""
    graph = unity_model(lively(R2D2Agent, SPECS[spec]).policy, "A", opset).graph
    assert "Flatten" not in {node.op_type for node in graph.node}
    makers = [node for port in graph.output for node in graph.node if port.name in node.output]
    assert len({(node.op_type, *node.input) for node in makers}) == len(makers) > 2
    assert "Identity" not in {node.op_type for node in makers}


@pytest.mark.parametrize(("spec", "settings"), [(SPECS["hybrid"], {}), (BOARDS["cells"], {"board": True})])
def test_no_layer_reads_a_tensor_that_shares_its_array(spec, settings):
    """Barracuda's CPU device then mixes up agents. It reshapes inside a product of rank 3 too."""
    graph = onnx.shape_inference.infer_shapes(unity_model(lively(DQNAgent, spec, **settings).policy, "A")).graph
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    assert {ranks[node.output[0]] for node in graph.node if node.op_type in ("MatMul", "Gemm")} == {2}
    reshaped = {node.output[0] for node in graph.node if node.op_type == "Reshape"}
    assert {node.op_type for node in graph.node if reshaped & set(node.input)} == {"Clip"}


def test_a_previous_reward_is_exported_as_zero_and_a_mirror_as_its_plain_side(tmp_path):
    mirror = {"observations": {"body": {"negate": [0]}}, "discrete_actions": {0: {"swap": [[1, 2]]}}}
    agent = lively(R2D2Agent, SPECS["discrete"], previous_reward=True, mirror=mirror)
    assert agreement(agent, exported(agent, tmp_path), 5) == 1


def test_masks_beat_huge_values(tmp_path):
    agent = lively(DQNAgent, SPECS["discrete"], layer_norm=False)
    agent.set_weights({name: w * 1e4 if "head.weights" in name else w for name, w in agent.get_weights().items()})
    assert np.abs(agent.q_values(np.ones(5))).max() > 1e10
    assert agreement(agent, exported(agent, tmp_path), 7) == 1


def test_a_camera_is_clipped_and_rounded_as_in_training(tmp_path):
    agent = lively(R2D2Agent, SPECS["continuous"])
    unity, states = Unity(exported(agent, tmp_path)), observe(agent.spec, np.random.default_rng(0), [0])
    floats = np.random.default_rng(0).uniform(-0.5, 1.5, states.sensors[0].shape).astype(np.float32)
    memories = []
    for pixels in (floats, np.rint(floats.clip(0, 1) * 255).astype(np.uint8)):
        unity.act(replace(states, sensors=(pixels,)))
        memories.append(unity.outputs["recurrent_out"])
    np.testing.assert_allclose(*memories, atol=1e-6)


def ports(model):
    """By name, the type and the shape past the batch axis, or a constant's value."""
    constants = {item.name: onnx.numpy_helper.to_array(item).tolist() for item in model.graph.initializer}
    found = {}
    for port in [*model.graph.input, *model.graph.output]:
        tensor = port.type.tensor_type
        found[port.name] = tensor.elem_type, constants.get(port.name, [dim.dim_value for dim in tensor.shape.dim[1:]])
    return found


def test_names_types_and_shapes_follow_the_contract(tmp_path):
    model = onnx.load(exported(lively(R2D2Agent, SPECS["hybrid"], memory_size=16, action_bins=5), tmp_path))
    real, whole = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    shapes = [5], [3, 16, 20], [0], [4, 3], [2, 3], [4]
    assert ports(model) == {f"obs_{index}": (real, shape) for index, shape in enumerate(shapes)} | {
        "action_masks": (real, [5]),
        "recurrent_in": (real, [1, 26]),
        "recurrent_out": (real, [1, 26]),
        "version_number": (real, [3]),
        "memory_size": (real, [26]),
        "discrete_actions": (whole, [2]),
        "deterministic_discrete_actions": (whole, [2]),
        "discrete_action_output_shape": (real, [[2, 3]]),
        "continuous_actions": (real, [1]),
        "deterministic_continuous_actions": (real, [1]),
        "continuous_action_output_shape": (real, [1]),
    }
    assert {port.type.tensor_type.shape.dim[0].dim_param for port in model.graph.input} == {"batch"}


@pytest.mark.parametrize(
    ("name", "sizes", "actions", "memory"),
    [
        ("Hallway", (105, 3), ActionSpec((5,)), {"memory_size": 124}),
        ("deterContinuous2vis8vec2action_v2_0", (8,), ActionSpec(ranges=((-1, 1),) * 2), {}),
        ("deterDiscrete1obs3action_v2_0", (20,), ActionSpec((3,)), {}),
        ("hybrid0vis8vec_2c_2_3d_v2_0", (8,), ActionSpec((2, 3), ((-1, 1),) * 2), {"memory_size": 124}),
    ],
)
def test_the_ports_agree_with_unitys_own_files(name, sizes, actions, memory, data_dir, tmp_path):
    spec = BrainSpec("A", tuple(Sensor(f"s{size}", (size,)) for size in sizes), actions)
    agent = (R2D2Agent if memory else DQNAgent)(spec, seed=0, buffer_size=200, **memory)
    ours, theirs = onnx.load(exported(agent, tmp_path)), onnx.load(data_dir / "models" / f"{name}.onnx")
    expected = ports(theirs)
    if memory:  # ours also holds the previous action
        size = 124 + agent.grid.width
        expected |= {key: (expected[key][0], [1, size]) for key in ("recurrent_in", "recurrent_out")}
        expected["memory_size"] = expected["memory_size"][0], [size]
    assert {key: port for key, port in ports(ours).items() if key in expected or "determ" not in key} == expected
    assert [port.name for port in ours.graph.input] == [port.name for port in theirs.graph.input]
    assert ours.opset_import[0].version == theirs.opset_import[0].version and ours.ir_version <= theirs.ir_version


class Normed(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(), nn.LayerNorm(8), nn.GELU())

    def forward(self, x):
        return self.layers(x.view(x.shape[0], -1))


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_the_size_of_values_reaches_the_model(tmp_path):
    """Layers of a user's may follow them, for which their order is not enough."""

    class Own(DQNAgent):
        def make_network(self):
            network = super().make_network()
            network.head = nn.Sequential(network.head, nn.Tanh(), nn.Linear(4, 4))
            return network

    agent = lively(Own, SPECS["discrete"])
    assert agreement(agent, exported(agent, tmp_path), 5) == 1


def test_a_users_encoder_exports_with_the_opset_that_it_needs(tmp_path):
    for encoder, opset in ((Normed, 9), (Applies(lambda x: x.cumsum(1)), 15)):
        agent = lively(DQNAgent, SPECS["discrete"], encoder=encoder)
        path = exported(agent, tmp_path)
        assert agreement(agent, path, 1) == agreement(agent, path, 5) == 1
        assert onnx.load(path).opset_import[0].version == opset
        assert "Identity" not in {node.op_type for node in onnx.load(path).graph.node}  # Barracuda wants plain weights


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x.reshape(len(x), -1), r"x.shape\[0\] in place of len"), (lambda x: x.lgamma(), "cannot.*lgamma")],
)
def test_an_encoder_that_cannot_be_exported_is_explained_and_the_old_file_stays(function, message, tmp_path, capfd):
    (tmp_path / "A.onnx").write_bytes(b"old")
    with pytest.raises(UserError, match=message):
        exported(lively(DQNAgent, SPECS["discrete"], encoder=Applies(function)), tmp_path)
    assert (tmp_path / "A.onnx").read_bytes() == b"old"
    assert capfd.readouterr() == ("", "")


def test_an_operator_that_unity_lacks_is_named(tmp_path, caplog):
    exported(
        lively(DQNAgent, SPECS["discrete"], encoder=Applies(lambda x: x[:, :4].reshape(-1, 2, 2).det()[:, None])),
        tmp_path,
    )
    assert "Det" in caplog.text and "does not list" in caplog.text


def test_exporting_is_silent_and_leaves_the_agent_and_all_generators_alone(tmp_path, capfd):
    agent = lively(R2D2Agent, SPECS["discrete"], encoder=Applies(lambda x: x + torch.randn_like(x)))
    agent.network.train()

    def everything():
        generators = agent.rng.bit_generator.state, random.getstate(), np.random.get_state()[1:3], torch.get_rng_state()
        places = [parameter.data_ptr() for parameter in agent.network.parameters()]
        return generators, agent.get_weights(), places, [module.training for module in agent.network.modules()]

    before = everything()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exported(agent, tmp_path)
    np.testing.assert_equal(everything()[1:], before[1:])
    np.testing.assert_equal(everything()[0][:3], before[0][:3])
    assert torch.equal(everything()[0][3], before[0][3])
    assert not caught and capfd.readouterr() == ("", "")


class Idle(HookAgent):
    def act(self, state):
        return 0


def test_which_brains_get_a_file(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    assert export_brain(Brain("A", [RandomAgent()]), tmp_path) == [] and not caplog.text
    assert export_brain(Brain("A", [Idle()]), tmp_path) == [] and "Idle has none of" in caplog.text
    agents = [lively(DQNAgent, SPECS["discrete"]), DQNAgent(SPECS["discrete"], buffer_size=200)]
    [path] = export_brain(Brain("../Fisch/ä", agents), tmp_path / "new")
    assert path.parent == tmp_path / "new" and "the first of the 2 agents" in caplog.text
    assert agreement(agents[0], path, 3) == 1


def test_notes_say_what_unity_could_not_reproduce():
    class Contrary(DQNAgent):
        def get_action(self, state):
            return Action(3 - super().get_action(state).value)

    def notes(*agents, wrappers=()):
        return "\n".join(unity_notes(Brain("A", agents), wrappers))

    spec = SPECS["discrete"]
    plain = lively(R2D2Agent, spec)
    assert not notes(plain, wrappers=[RewardClip(), FrameStack(brains=["B"])])
    assert not notes(RandomAgent(), wrappers=[FrameStack()])
    assert "stacks the last 4" in notes(plain, wrappers=[FrameStack()])
    assert "previous reward" in notes(lively(R2D2Agent, spec, previous_reward=True))
    assert "each slot" in notes(plain, plain)
    assert "own get_action" in notes(lively(Contrary, spec))


def test_the_notes_need_no_onnx(monkeypatch):
    monkeypatch.setattr("trainer.export", sys.modules["trainer.export"])  # to be put back
    for name in [name for name in sys.modules if name.startswith("trainer.export")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert not importlib.import_module("trainer.export").unity_notes(Brain("A", [RandomAgent()]), [])
    with pytest.raises(ImportError):
        importlib.import_module("trainer.export.graph")


@pytest.mark.parametrize(("scene", "kind"), [("hybrid", DQNAgent), ("memory", R2D2Agent), ("camera", ApexAgent)])
def test_a_runs_model_plays_the_stand_in_game_as_its_brain_does(scene, kind, tmp_path):
    with Trainer(make_build(tmp_path, scene), 0, results_dir=str(tmp_path), run_id="run", progress=False) as trainer:
        [(name, spec)] = trainer.specs.items()
        agent = kind(spec, hidden_units=32, normalize=True, buffer_init_steps=200, buffer_size=2000, batch_size=8)
        brain_set = BrainSet([Brain(name, [agent])])
        trainer.train(brain_set, steps=400)
        [again] = commands.export(trainer.run_dir, tmp_path / "models")
        assert again.read_bytes() == (trainer.run_dir / f"{name}.onnx").read_bytes()

        unity, same, choose = Unity(again, barracuda=True), [], agent.get_action

        def compare(states):
            action = choose(states)
            same.extend((unity.act(states, "deterministic_") == action.value).all(axis=1))
            return action

        agent.get_action = compare
        trainer.evaluate(brain_set, n_episodes=3, deterministic=True)
    assert len(same) > 40 and all(same)


def test_a_failed_export_does_not_end_a_run(tmp_path, caplog):
    with Trainer("builtin:sides", 0, results_dir=str(tmp_path), run_id="run", progress=False) as trainer:
        agent = DQNAgent(trainer.specs["Forager"], encoder={0: Applies(lambda x: (x.abs() + 1).lgamma())})
        assert trainer.train(BrainSet([Brain("Forager", [agent])]), n_episodes=1).episodes == 1
    assert "cannot be written as ONNX" in caplog.text
    assert (tmp_path / "run/checkpoints/latest.ckpt").exists() and not list(tmp_path.rglob("*.onnx*"))
