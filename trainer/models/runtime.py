"""Runs an ONNX graph as data: by standard operators alone, from no other file, and within limits on its size."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from brains.errors import UserError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft, from its import on

import onnxruntime

MOST_BYTES = 2**29  # of a file
MOST_NUMBERS = 2**28  # in all the tensors of one decision
MOST_NODES = 50_000
_NORMAL = "RandomNormal", "RandomNormalLike"
_RANDOM = (*_NORMAL, "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")

Shape = tuple[int | None, ...]  # None where the file leaves a size open


def read_file(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"There is no model at {path}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise UserError(f"{path} has {size >> 20:,} MiB, and a model may have {MOST_BYTES >> 20}.")
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the model itself. Run `git lfs pull` in its repository.")
    return data


class Graph:
    """A file's graph, checked. Names are without the ":0" that TensorFlow's end in, and `label` names it in errors."""

    def __init__(self, data: bytes, label: str) -> None:
        self.label = label
        try:
            self._model = model = onnx.load_from_string(data)
        except DecodeError as error:
            raise self._damaged() from error
        if not model.graph.node or not all(map(_can_draw, model.graph.node)):
            raise self._damaged()
        self.producer = model.producer_name
        self.metadata = {each.key: each.value for each in model.metadata_props}
        del model.metadata_props[:], model.graph.value_info[:]  # onnxruntime can take its options from the first
        for output in model.graph.output:  # mlagents-learn declares the memory of one agent, and returns that of all
            output.type.tensor_type.ClearField("shape")
        weights = {each.name for each in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in weights]
        self._names = {_plain(each.name): each.name for each in (*inputs, *model.graph.output)}
        self.inputs = {_plain(each.name): _shape(each) for each in inputs}
        self.outputs = [_plain(each.name) for each in model.graph.output]
        self._check_contents()
        self._shapes = self._checked_shapes()

    def _damaged(self) -> UserError:
        return UserError(f"{self.label} is damaged, or is no ONNX file. Copy or export it again.")

    def _check_contents(self) -> None:
        graph = self._model.graph
        attributes = [each for node in graph.node for each in node.attribute]
        tensors = [*graph.initializer, *(tensor for each in attributes for tensor in (each.t, *each.tensors))]
        if any(tensor.external_data or tensor.data_location for tensor in tensors):
            raise UserError(f"{self.label} keeps weights in another file, which is never read. Save it as one file.")
        foreign = {
            node.op_type
            for node in graph.node
            if node.domain not in ("", "ai.onnx") or any(each.HasField("g") or each.graphs for each in node.attribute)
        }
        foreign |= {function.name for function in self._model.functions}
        if graph.sparse_initializer or any(
            each.HasField("sparse_tensor") or each.sparse_tensors for each in attributes
        ):
            foreign.add("sparse tensors")
        if foreign:
            raise UserError(
                f"{self.label} uses {', '.join(sorted(map(repr, foreign)))}. Only ONNX's standard operators are run, "
                "without loops, branches or sparse tensors. Export it with those."
            )

    def _checked_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of its tensors for one agent, as far as the graph tells. A few bytes can ask for terabytes."""
        single = onnx.ModelProto()
        single.CopyFrom(self._model)
        for dim in (dim for each in single.graph.input for dim in each.type.tensor_type.shape.dim):
            dim.dim_value = dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else 1
        if len(single.graph.node) > MOST_NODES:
            raise UserError(f"{self.label} has {len(single.graph.node):,} operators, and the limit is {MOST_NODES:,}.")
        try:
            graph = onnx.shape_inference.infer_shapes(single, data_prop=True).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
            raise self._damaged() from error
        values = *graph.input, *graph.value_info, *graph.output
        shapes = {each.name: tuple(1 if size is None else size for size in _shape(each)) for each in values}
        if (numbers := sum(map(math.prod, shapes.values()))) > MOST_NUMBERS:
            raise UserError(
                f"{self.label} computes {numbers:,} numbers for one decision, and the limit is {MOST_NUMBERS:,}."
            )
        return shapes | {each.name: tuple(each.dims) for each in graph.initializer}

    @property
    def multiply_adds(self) -> int:
        """The multiply-adds of its matrix products and convolutions, for one agent."""
        total = 0
        for node in self._model.graph.node:
            if node.op_type in ("Gemm", "MatMul", "Conv"):
                values, weights, result = (self._shapes.get(name, ()) for name in (*node.input[:2], node.output[0]))
                total += math.prod(result) * math.prod(weights[1:] if node.op_type == "Conv" else values[-1:])
        return total

    def parts(self, name: str) -> list[int]:
        """The widths of the tensors that are joined into this output, if any are."""
        name = self._names[name]
        for node in reversed(self._model.graph.node):
            if name in node.output and node.op_type == "Identity":
                name = node.input[0]
            elif name in node.output and node.op_type == "Concat":
                return [math.prod(self._shapes.get(each, ())) for each in node.input]
        return []

    def transposes(self, name: str) -> bool:
        """Whether it swaps the rows and columns of this input, and then reshapes the result."""
        nodes = self._model.graph.node
        swapped = {node.output[0] for node in nodes if node.op_type == "Transpose" and self._names[name] in node.input}
        return any(node.op_type == "Reshape" and node.input[0] in swapped for node in nodes)

    def start(self, rng: np.random.Generator | None) -> "Runner":
        """Its draws are seeded by `rng`. Without one, each draw gives its most likely result."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for index, node in reversed(list(enumerate(model.graph.node))):
            if rng and node.op_type in _RANDOM:
                _set(node, "seed", float(rng.integers(1, 2**24)))
            elif node.op_type in _NORMAL:
                _set(node, "scale", 1e-30)
            elif node.op_type == "Multinomial" and node.output:
                dtype = next((each.i for each in node.attribute if each.name == "dtype"), onnx.TensorProto.INT32)
                best = helper.make_node("ArgMax", node.input, [f"{node.output[0]}_best"], axis=1)
                node.CopyFrom(helper.make_node("Cast", best.output, node.output, to=dtype))
                model.graph.node.insert(index, best)
        return Runner(model.SerializeToString(), self._names, self.label)


class Runner:
    """One thread of onnxruntime, on the CPU."""

    def __init__(self, data: bytes, names: Mapping[str, str], label: str) -> None:
        self._names, self._label = names, label
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:  # its errors share no other base
            raise self._failure(error) from error

    def __call__(self, outputs: Sequence[str], feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = self._names
        try:
            results = self._session.run([names[each] for each in outputs], {names[key]: feed[key] for key in feed})
        except Exception as error:
            raise self._failure(error) from error
        return dict(zip(outputs, results, strict=True))

    def _failure(self, error: Exception) -> UserError:
        return UserError(f"{self._label} cannot be run. Copy or export it again. onnxruntime says: {error}")


def _plain(name: str) -> str:
    return str(name).removesuffix(":0")


def _shape(value: onnx.ValueInfoProto) -> Shape:
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def _can_draw(node: onnx.NodeProto) -> bool:
    """onnxruntime ends the whole process over a distribution without a width."""
    given = {"scale": 1.0, "low": 0.0, "high": 1.0} | {each.name: each.f for each in node.attribute}
    return node.op_type not in _RANDOM or (given["scale"] > 0 and given["low"] <= given["high"])


def _set(node: onnx.NodeProto, name: str, value: float) -> None:
    others = [each for each in node.attribute if each.name != name]
    node.CopyFrom(helper.make_node(node.op_type, node.input, node.output, node.name))
    node.attribute.extend([*others, helper.make_attribute(name, value)])
