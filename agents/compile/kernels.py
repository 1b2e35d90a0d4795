"""How a recorded operator is repeated: by numpy, whose calls cost a tenth of torch's, or else by torch itself.

A formula of our own belongs here only if `python -m benchmarks kernels` shows that it saves a tenth of some run.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor

from agents.compile.nests import map_tensors

Steps = list[Callable[[], Any]]

SMALL = 2**14  # entries of a result, past which torch's vector loops and threads make up for its overhead
SMALL_PRODUCT = 2**21  # multiply-adds, past which a product of matrices repays the 15 us of calling oneDNN
THIN = 8  # rows or columns, up to which a product is bound by memory
CACHED = 2**17  # floats that stay in a core's own cache

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs}
_UFUNCS |= {"exp": np.exp, "log": np.log, "tanh": np.tanh, "reciprocal": np.reciprocal, "sqrt": np.sqrt}
_POWERS = {0.5: np.sqrt, 1: np.positive, 2: np.square}  # np.power is far slower than torch


def kernel(operator: Any, arguments: list, keywords: dict[str, Any], result: Any) -> Steps:
    """The calls that write into `result` again what `operator` makes of these arguments' memory."""
    name = operator.overloadpacket.__name__
    types: set[torch.dtype] = set()
    map_tensors(lambda tensor: types.add(tensor.dtype), [arguments, result])
    is_plain = torch.bfloat16 not in types and not keywords.keys() & {"alpha", "beta", "rounding_mode", "out"}
    on_bytes = is_plain and name in ("clone", "div") and arguments[0].dtype == torch.uint8
    if on_bytes and (steps := _on_bytes(result, *arguments)):
        return steps
    is_product = is_plain and name in ("mm", "addmm") and types == {torch.float32}
    if is_product and (steps := _large_product(result, *reversed(arguments))):
        return steps
    if is_plain and isinstance(result, Tensor) and 0 < result.numel() <= SMALL:
        given = [each.numpy() if isinstance(each, Tensor) else each for each in arguments]
        if steps := _in_numpy(name, given, result.numpy()):
            return steps
    if name == "native_layer_norm" and is_plain:
        x, shape, weight, bias, epsilon = arguments
        if (x.ndim, len(shape)) == (2, 1) and x.numel() <= 2 * CACHED and weight is None and bias is None:
            return _layer_norm(x.numpy(), result[0].numpy(), result[1].numpy(), result[2].numpy(), epsilon)
    if name in ("clone", "_to_copy"):
        return [partial(result.copy_, arguments[0])]
    call: Callable[[], Any] = partial(operator._op, *arguments, **keywords)
    if operator._schema.is_mutable:
        return [call]
    if isinstance(result, Tensor) and (writing := _overload_with_out(operator)):
        return [partial(writing._op, *arguments, **keywords, **{writing._schema.arguments[-1].name: result})]
    if isinstance(result, Tensor):
        return [lambda: result.copy_(call())]
    if name == "mkldnn_rnn_layer":  # the mode decides whether it leaves a workspace for its backward pass
        call = torch.set_grad_enabled(result[-1] is not None)(call)
    return [partial(_copy_results, call, result)]


@cache
def _overload_with_out(operator: Any) -> Any:
    """The operator's twin that writes into a given tensor, if it has one. That saves making a result and copying it."""

    def signature(overload: Any) -> list[tuple[str, str]]:
        return [("out" if each.is_out else each.name, str(each.type)) for each in overload._schema.arguments]

    wanted, packet = [*signature(operator), ("out", "Tensor")], operator.overloadpacket
    overloads = [getattr(packet, name) for name in packet.overloads()]
    return next((each for each in overloads if signature(each) == wanted and Tag.generated not in each.tags), None)


def _copy_results(call: Callable[[], Any], results: Any) -> None:
    for old, new in zip(results, call(), strict=True):
        if old is not None:
            old.copy_(new)


def _large_product(out: Tensor, weight: Tensor, x: Tensor, bias: Tensor | None = None) -> Steps | None:
    """Torch multiplies matrices with MKL, which leaves AMD's AVX-512 unused. Its oneDNN is twice as quick there."""
    has_onednn = torch.backends.mkldnn.enabled and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    if not (has_onednn and torch.backends.cpu.get_cpu_capability() == "AVX512"):
        return None
    is_large = len(x) * weight.numel() > SMALL_PRODUCT and min(len(x), *weight.shape) > THIN
    is_dense = weight.is_contiguous() or weight.T.is_contiguous()
    if not (is_large and is_dense and (bias is None or (bias.shape == weight.shape[1:] and bias.is_contiguous()))):
        return None
    product = partial(torch.ops.mkldnn._linear_pointwise.default._op, x, weight.T, bias, "none", [], "")
    return [lambda: out.copy_(product())]


def _layer_norm(x: np.ndarray, out: np.ndarray, mean: np.ndarray, scale: np.ndarray, epsilon: float) -> Steps:
    average, offset = np.full((x.shape[1], 1), 1 / x.shape[1], x.dtype), np.full_like(scale, epsilon * x.shape[1])
    width = np.full_like(scale, x.shape[1])

    def by_rows(small: np.ufunc, large: Callable, rows: np.ndarray, column: np.ndarray) -> Callable[[], Any]:
        if x.size <= SMALL:
            return partial(small, rows, column, out)
        return partial(large, torch.from_numpy(rows), torch.from_numpy(column), out=torch.from_numpy(out))

    return [
        *(partial(x.dot, average, mean), by_rows(np.subtract, torch.sub, x, mean)),
        *(partial(np.matmul, out[:, None], out[:, :, None], scale[:, None]), partial(np.add, scale, offset, scale)),
        *(partial(np.divide, width, scale, scale), partial(np.sqrt, scale, scale)),
        by_rows(np.multiply, torch.mul, out, scale),
    ]


def _on_bytes(out: Tensor, x: Tensor, divisor: Any = None) -> Steps | None:
    """Images, copied with their channels last, or made floats."""
    if isinstance(divisor, int | float) and x.ndim:
        rows = max(CACHED // max(x[:1].numel(), 1), 1)  # so that each part is still in the cache when it is divided
        parts = [
            (out[start : start + rows].numpy(), x[start : start + rows].numpy()) for start in range(0, len(x), rows)
        ]
        by = out.new_tensor(divisor).numpy()
        return [
            step
            for floats, part in parts
            for step in (partial(floats.__setitem__, ..., part), partial(np.divide, floats, by, floats))
        ]
    if divisor is None and x.ndim == 4 and out.stride(1) == 1 and x.numel() > SMALL:
        # One call would loop over a pixel's few channels innermost, at thrice the cost.
        planes = zip(out.numpy().swapaxes(0, 1), x.numpy().swapaxes(0, 1), strict=True)
        return [partial(plane.__setitem__, ..., source) for plane, source in planes]
    return None


@lru_cache(256, typed=True)
def _filled(shape: tuple[int, ...], number: float, dtype: np.dtype) -> np.ndarray:
    """All steps share it, so that it takes the cache's room only once."""
    return np.full(shape, number, dtype)


def _in_numpy(name: str, given: list, out: np.ndarray) -> Steps | None:
    def full(number: Any) -> Any:  # numpy is several times quicker against an array than against a number
        return number if isinstance(number, np.ndarray) else _filled(out.shape, number, given[0].dtype)

    floats = out.dtype.kind == "f" and isinstance(given[0], np.ndarray) and given[0].dtype == out.dtype
    call: list[Any] = [name, *given]
    match call:
        case _, *operands if name in _UFUNCS and len(operands) == _UFUNCS[name].nin and floats:
            return [partial(_UFUNCS[name], *map(full, operands), out)]
        case "pow", x, int() | float() as power if floats and power in _POWERS:
            return [partial(_POWERS[power], x, out)]
        case "div_", x, divisor if floats:
            return [partial(np.divide, x, full(divisor), out)]
        case "rsub", x, number if floats:
            return [partial(np.subtract, full(number), x, out)]
        case "where", condition, x, other if x.dtype == other.dtype:
            return [partial(out.__setitem__, ..., other), partial(np.copyto, out, x, where=condition)]
        case "index", x, places if all(each is not None for each in places):
            index = tuple(each.numpy() for each in places)
            return [lambda: out.__setitem__(..., x[index])]
        case "flip", x, axes:
            return [partial(out.__setitem__, ..., np.flip(x, axes))]
        case "mm" | "dot", x, weight:
            return [partial(x.dot, weight, out)]
        case "addmm", bias, x, weight:
            return [partial(x.dot, weight, out), partial(np.add, out, bias[None] if bias.ndim == 1 else bias, out)]
        case "relu" | "relu_", x:
            return [partial(np.maximum, x, full(0), out=out)]
        case "gather", x, 1, index if x.ndim == 2 and x.flags.c_contiguous and len(index) == len(x):
            places, starts = np.empty_like(index), np.arange(len(x))[:, None] * x.shape[1]
            return [partial(np.add, index, starts, places), partial(x.take, places, None, out)]
        case "slice_backward", gradient, _, axis, *span:
            part = out.swapaxes(0, axis)[slice(*span)].swapaxes(0, axis)
            return [partial(out.fill, 0), partial(part.__setitem__, ..., gradient)]
        case "clamp", x, low, high if floats and low is not None and high is not None:
            return [partial(np.maximum, x, full(low), out=out), partial(np.minimum, out, full(high), out=out)]
        case "argmax", x, int() as axis, *_ if x.ndim:
            return [partial(x.argmax, axis, out.reshape(np.delete(x.shape, axis)))]
        case "sum", x, axes, *_ if floats and axes == [0] and x.ndim == 2:
            return [partial(np.ones(len(x), x.dtype).dot, x, out.reshape(-1))]
        case "sum", x, [1], *_ if floats and x.ndim == 2:
            return [partial(x.dot, np.ones(x.shape[1], x.dtype), out.reshape(-1))]
        case "sum" | "amax", x, [_, *_] as axes, *kept if floats and x.ndim and x.size <= SMALL:
            reduce = (np.add if name == "sum" else np.maximum).reduce
            return [partial(reduce, x, tuple(axes), None, out, *kept)]
        case "stack", parts, *axes if all(part.dtype == parts[0].dtype for part in parts):
            axis = axes[0] if axes else 0
            return [partial(np.concatenate, [part.unsqueeze(axis).numpy() for part in parts], axis, out=out)]
        case "mean", x if floats and x.ndim == 1:
            return [partial(np.full((1, len(x)), 1 / len(x), x.dtype).dot, x, out.reshape(1))]
        case "cat", parts, *axis if all(part.ndim == out.ndim and part.dtype == parts[0].dtype for part in parts):
            return [partial(np.concatenate, [part.numpy() for part in parts], *axis, out=out)]
        case ("copy_", _, x, *_) | ("clone" | "_to_copy", x):
            return [partial(out.__setitem__, ..., x)]
        case "zeros" | "new_zeros" | "zeros_like" | "ones_like", *_:
            return [partial(out.fill, name == "ones_like")]
    return None
