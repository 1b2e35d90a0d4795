"""Traces a policy, and gives its graph the inputs, outputs and constants that ML-Agents looks for."""

import io
import logging
import warnings
from unittest import mock

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agents import DQNAgent
from brains.errors import UserError
from trainer.export.operators import SENTIS
from trainer.export.policy import Policy

log = logging.getLogger(__name__)

OPSET = 9  # as in Unity's own files
NEWEST_OPSET = 15  # that Sentis imports, for a user's encoder that needs more
MODEL_VERSION = 3  # of the contract, since ML-Agents 2.0


def unity_model(agent: DQNAgent, name: str) -> onnx.ModelProto:
    policy = Policy(agent)
    model = _trace_own_encoder(policy, name) if agent.encoders else _trace(policy, OPSET)
    _declare(model.graph, policy)
    onnx.checker.check_model(model)
    if unknown := sorted({node.op_type for node in model.graph.node} - SENTIS):
        log.warning("The encoder of %r uses %s, which Unity does not list as supported.", name, ", ".join(unknown))
    return model


def _trace(policy: Policy, opset: int, bodies: int = 2) -> onnx.ModelProto:
    file = io.BytesIO()
    # On a failure torch prints its whole graph to stdout, from C++, and has no switch for that.
    no_dump = mock.patch.object(torch._C, "_jit_onnx_log", lambda *_: None, create=True)
    with no_dump, warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # torch would rather use its newer exporter, which cannot write these opsets
        torch.onnx.export(
            policy,
            tuple(torch.zeros(bodies, *shape) for shape in policy.inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(policy.inputs),
            output_names=list(policy.outputs),
            dynamic_axes={name: {0: "batch"} for name in policy.inputs},
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _trace_own_encoder(policy: Policy, name: str) -> onnx.ModelProto:
    """A user's code may need newer operators, and may turn the number of bodies into a constant."""
    try:
        model = _trace(policy, opset := OPSET)
    except RuntimeError:
        try:
            model = _trace(policy, opset := NEWEST_OPSET)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0]
            raise UserError(f"The encoder of {name!r} cannot be written as ONNX. {cause}") from error
    if _arithmetic(model) != _arithmetic(_trace(policy, opset, bodies=3)):
        raise UserError(
            f"The encoder of {name!r} would only work for a fixed number of bodies. In its forward, write "
            "x.shape[0] in place of len(x), and loop over no rows. Then run `trainer export`."
        )
    return model


def _arithmetic(model: onnx.ModelProto) -> tuple[list, list]:
    return [(node.op_type, list(node.attribute)) for node in model.graph.node], list(model.graph.initializer)


def _declare(graph: onnx.GraphProto, policy: Policy) -> None:
    # Tracing drops inputs that nothing reads, such as a sensor of length zero, but Unity wants one for each sensor.
    del graph.input[:], graph.output[:]
    graph.input.extend(_batch(name, shape) for name, shape in policy.inputs.items())

    def add_constant(name: str, value: list) -> None:
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, np.shape(value)))

    add_constant("version_number", [MODEL_VERSION])
    add_constant("memory_size", [policy.memory_size])
    actions = policy.spec.actions
    for kind, sizes in (("continuous", [len(actions.ranges)]), ("discrete", [actions.branches])):
        if (name := f"{kind}_actions") in policy.outputs:
            twin = helper.make_node("Concat", _maker_of(graph, name).input, [f"deterministic_{name}"], axis=1)
            graph.node.append(twin)  # greedy play is deterministic either way
            graph.output.append(_batch(name, policy.outputs[name]))
            add_constant(f"{kind}_action_output_shape", sizes)
            graph.output.append(_batch(twin.output[0], policy.outputs[name]))
    if policy.memory_size:
        graph.output.append(_batch("recurrent_out", policy.outputs["recurrent_out"]))


def _maker_of(graph: onnx.GraphProto, name: str) -> onnx.NodeProto:
    return next(node for node in graph.node if name in node.output)


def _batch(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = TensorProto.INT64 if name.endswith("discrete_actions") else TensorProto.FLOAT
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])
