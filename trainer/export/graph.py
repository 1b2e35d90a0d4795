"""Traces a policy, and gives its graph the inputs, outputs and constants that ML-Agents looks for."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agents.policy import Policy
from brains.errors import UserError
from brains.specs import BrainSpec
from trainer.export.module import UnityModule
from trainer.export.operators import SENTIS
from trainer.export.versions import uses_barracuda
from trainer.models.model import METADATA_KEY, Origin

log = logging.getLogger(__name__)

OPSET = 9  # as in Unity's own files
NEWEST_OPSET = 15  # that Sentis imports, for a user's encoder that needs more
MODEL_VERSION = 3  # of the contract, since ML-Agents 2.0


def unity_model(
    policy: Policy, name: str, opset: int = OPSET, spec: BrainSpec | None = None, temperature: float = 1.0
) -> onnx.ModelProto:
    """`spec` tells of the game that will run the model, where the policy's own does not."""
    spec = replace(spec or policy.spec, name=name)
    module = UnityModule(policy, spec, temperature)
    model = _checked_trace(module, name, opset)
    _copy_shared_weights(model.graph)
    if model.opset_import[0].version == OPSET:
        _copy_reshaped(model)
    _declare(model.graph, module, model.opset_import[0].version)
    helper.set_model_props(model, {METADATA_KEY: Origin(spec, uses_barracuda(spec.ml_agents)).to_text()})
    onnx.checker.check_model(model)
    if unknown := sorted({node.op_type for node in model.graph.node} - SENTIS):
        log.warning("The network of %r uses %s, which Unity does not list as supported.", name, ", ".join(unknown))
    return model


def _trace(module: UnityModule, opset: int, agents: int = 2) -> onnx.ModelProto:
    file = io.BytesIO()
    with _no_graph_dump(), warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # torch would rather use its newer exporter, which cannot write these opsets
        torch.onnx.export(
            module,
            tuple(torch.zeros(agents, *shape) for shape in module.inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(module.inputs),
            output_names=list(module.outputs),
            dynamic_axes={name: {0: "batch"} for name in module.inputs},
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


@contextmanager
def _no_graph_dump() -> Iterator[None]:
    """On a failure torch prints its whole graph to stdout, from C++, and has no switch for that."""
    printer, torch._C._jit_onnx_log = torch._C._jit_onnx_log, lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._jit_onnx_log = printer  # type: ignore[attr-defined]


def _checked_trace(module: UnityModule, name: str, opset: int) -> onnx.ModelProto:
    """A user's code may need newer operators, and may turn the number of agents into a constant."""
    try:
        model = _trace(module, opset)
    except RuntimeError:
        try:
            model = _trace(module, opset := NEWEST_OPSET)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0]
            raise UserError(f"The network of {name!r} cannot be written as ONNX. {cause}") from error
    if _arithmetic(model) != _arithmetic(_trace(module, opset, agents=3)):
        raise UserError(
            f"The network of {name!r} would only work for a fixed number of agents. In its forward, write "
            "x.shape[0] in place of len(x), and loop over no rows. Then run `trainer export`."
        )
    return model


def _arithmetic(model: onnx.ModelProto) -> tuple[list, list]:
    return [(node.op_type, list(node.attribute)) for node in model.graph.node], list(model.graph.initializer)


def _copy_shared_weights(graph: onnx.GraphProto) -> None:
    """Torch stores equal weights once, behind an Identity, which Barracuda does not take for a constant."""
    weights = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights]:
        graph.initializer.append(numpy_helper.from_array(weights[node.input[0]], node.output[0]))
        graph.node.remove(node)


def _copy_reshaped(model: onnx.ModelProto) -> None:
    """Follows each Reshape of floats by a Clip that changes nothing. The importer would drop a plainer copy.

    A reshaped tensor shares its array with its source. On Barracuda's CPU device, that array can enter the pool of free
    buffers twice, and later layers then overwrite each other's results.
    """
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    floats = {value.name for value in inferred if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    largest = float(np.finfo(np.float32).max)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Reshape" and (name := node.output[0]) in floats:
            node.output[0] = f"{name}_shared"
            model.graph.node.insert(index + 1, helper.make_node("Clip", node.output, [name], min=-largest, max=largest))


def _declare(graph: onnx.GraphProto, module: UnityModule, model_opset: int) -> None:
    # Tracing drops inputs that nothing reads, such as a sensor of length zero, but Unity wants one for each sensor.
    del graph.input[:], graph.output[:]
    graph.input.extend(_batch(name, shape) for name, shape in module.inputs.items())

    def add_constant(name: str, value: list) -> None:
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, np.shape(value)))

    add_constant("version_number", [MODEL_VERSION])
    add_constant("memory_size", [module.memory_size])
    actions = module.spec.actions
    for kind, sizes in (("continuous", [len(actions.ranges)]), ("discrete", [actions.branches])):
        if (name := f"{kind}_actions") in module.outputs:
            if f"deterministic_{name}" not in module.outputs:
                _add_twin(graph, name, module.outputs[name][0], model_opset)
            graph.output.append(_batch(name, module.outputs[name]))
            add_constant(f"{kind}_action_output_shape", sizes)
            graph.output.append(_batch(f"deterministic_{name}", module.outputs[name]))
    if module.memory_size:
        graph.output.append(_batch("recurrent_out", module.outputs["recurrent_out"]))


def _add_twin(graph: onnx.GraphProto, name: str, width: int, opset: int) -> None:
    """Repeat the actions as `deterministic_`.

    Sentis 2.1 fails on two outputs that are made alike, but not on a slice.
    """
    twin, bounds = f"deterministic_{name}", {"starts": [0], "ends": [width], "axes": [1]}
    if opset < 10:
        graph.node.append(helper.make_node("Slice", [name], [twin], **bounds))  # type: ignore[arg-type]
    else:
        inputs = [numpy_helper.from_array(np.array(value, np.int64), f"{twin}_{key}") for key, value in bounds.items()]
        graph.initializer.extend(inputs)
        graph.node.append(helper.make_node("Slice", [name, *(each.name for each in inputs)], [twin]))


def _batch(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = TensorProto.INT64 if name.endswith("discrete_actions") else TensorProto.FLOAT
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])
