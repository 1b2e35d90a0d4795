"""How a recorded operator is repeated: by numpy, whose calls cost a tenth of torch's, or else by torch itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from agents.compile.large import Steps, copy_results, large_kernel
from agents.compile.sharing import map_tensors

SMALL = 2**14  # entries of a result, past which torch's vector loops and threads make up for its overhead
CACHED = 2**17  # floats that stay in a core's own cache

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs}
_UFUNCS |= {"exp": np.exp, "log": np.log, "tanh": np.tanh, "reciprocal": np.reciprocal}
_POWERS = {0.5: np.sqrt, 1: np.positive, 2: np.square}  # np.power is far slower than torch
_WITH_OUT = {"mm", "addmm", "add", "sub", "mul", "div", "minimum", "tanh", "sigmoid", "exp", "cat"}


def kernel(operator: Any, arguments: list, keywords: dict[str, Any], result: Any) -> Steps:
    """The calls that write into `result` again what `operator` makes of these arguments' memory."""
    name = operator.overloadpacket.__name__
    types: set[torch.dtype] = set()
    map_tensors(lambda tensor: types.add(tensor.dtype), [arguments, result])
    is_plain = torch.bfloat16 not in types and not keywords.keys() & {"alpha", "beta", "rounding_mode", "out"}
    on_bytes = is_plain and name in ("clone", "div") and arguments[0].dtype == torch.uint8
    if on_bytes and (steps := _on_bytes(result, *arguments)):
        return steps
    is_small = isinstance(result, Tensor) and 0 < result.numel() <= SMALL
    if is_plain and not (is_small and name == "convolution") and (steps := large_kernel(name, arguments, result)):
        return steps
    if is_plain and is_small:
        given = [each.numpy() if isinstance(each, Tensor) else each for each in arguments]
        if steps := _in_numpy(name, given, result.numpy()):
            return steps
    if name == "native_layer_norm" and is_plain:
        x, shape, weight, bias, epsilon = arguments
        if (x.ndim, len(shape)) == (2, 1) and x.numel() <= 2 * CACHED and weight is None and bias is None:
            return _layer_norm(x.numpy(), result[0].numpy(), result[1].numpy(), result[2].numpy(), epsilon)
    if name == "_foreach_add_" and isinstance(arguments[1], int | float):  # Adam counts its steps
        return [partial(np.add, each.numpy(), arguments[1], each.numpy()) for each in arguments[0]]
    if name in ("clone", "_to_copy"):
        return [partial(result.copy_, arguments[0])]
    call: Callable[[], Any] = partial(operator._op, *arguments, **keywords)
    if operator._schema.is_mutable:
        return [call]
    if name in _WITH_OUT:  # fresh memory for a large result costs as much as the sum itself
        return [partial(getattr(torch, name), *arguments, **keywords, out=result)]
    if name == "threshold_backward":
        return [partial(operator.overloadpacket.grad_input._op, *arguments, grad_input=result)]
    if isinstance(result, Tensor):
        return [lambda: result.copy_(call())]
    return [partial(copy_results, call, result)]


def _layer_norm(x: np.ndarray, out: np.ndarray, mean: np.ndarray, scale: np.ndarray, epsilon: float) -> Steps:
    average, offset = np.full((x.shape[1], 1), 1 / x.shape[1], x.dtype), np.full_like(scale, epsilon)
    squares, power = np.empty_like(out), np.full_like(scale, -0.5)

    def by_rows(small: np.ufunc, large: Callable, rows: np.ndarray, column: np.ndarray) -> Callable[[], Any]:
        if x.size <= SMALL:
            return partial(small, rows, column, out)
        return partial(large, torch.from_numpy(rows), torch.from_numpy(column), out=torch.from_numpy(out))

    return [
        *(partial(x.dot, average, mean), by_rows(np.subtract, torch.sub, x, mean)),
        *(partial(np.square, out, squares), partial(squares.dot, average, scale)),
        *(partial(np.add, scale, offset, scale), partial(np.power, scale, power, scale)),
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


def _convolution(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, stride: list, pad: list, out: np.ndarray
) -> Steps:
    """As one product of the image's patches and the weights, all with their channels last."""
    x, weight, out = (each.transpose(0, 2, 3, 1) for each in (x, weight, out))
    padded = np.ascontiguousarray(np.pad(x, [(0, 0), (pad[0], pad[0]), (pad[1], pad[1]), (0, 0)]))
    inside = padded[:, pad[0] : pad[0] + x.shape[1], pad[1] : pad[1] + x.shape[2]]
    windows = sliding_window_view(padded, weight.shape[1:], (1, 2, 3))[:, :: stride[0], :: stride[1]]
    patches, kernels, sums = (np.empty(each.shape, x.dtype) for each in (windows, weight, out))
    return [
        *(
            partial(own.__setitem__, ..., source)
            for own, source in [(inside, x), (patches, windows), (kernels, weight)]
        ),
        partial(
            patches.reshape(-1, weight[0].size).dot, kernels.reshape(len(weight), -1).T, sums.reshape(-1, len(bias))
        ),
        partial(np.add, sums, bias, out),
    ]


def _in_numpy(name: str, given: list, out: np.ndarray) -> Steps | None:
    def full(number: Any) -> Any:  # numpy is several times quicker against an array than against a number
        return number if isinstance(number, np.ndarray) else np.full_like(out, number, given[0].dtype)

    def clamp(x: np.ndarray, low: Any, high: Any, into: np.ndarray) -> Steps:
        return [partial(np.maximum, x, full(low), out=into), partial(np.minimum, into, full(high), out=into)]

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
        case "convolution", x, weight, np.ndarray() as bias, [_, _] as stride, [_, _] as pad, [1, 1], False, _, 1 if (
            x.ndim == 4 and out.size * weight[0].size <= CACHED * len(weight)
        ):
            return _convolution(x, weight, bias, stride, pad, out)
        case "relu" | "relu_", x:
            return [partial(np.maximum, x, full(0), out=out)]
        case "threshold_backward", gradient, x, threshold:  # on the floats' bits, as 0 x infinity is NaN
            bits, kept = (each.view(f"i{out.itemsize}") for each in (gradient, out))
            return [partial(np.greater, x, full(threshold), kept), partial(np.multiply, bits, kept, kept)]
        case "tanh_backward", gradient, y if floats:  # gradient (1 - y^2)
            return [
                partial(np.square, y, out),
                partial(np.subtract, full(1), out, out),
                partial(np.multiply, gradient, out, out),
            ]
        case "softplus", x if floats:
            return [partial(np.logaddexp, x, full(0), out)]
        case "softplus_backward", gradient, x, 1, 20 if floats:  # gradient / (1 + exp(-x))
            return [
                *(partial(np.negative, x, out), partial(np.exp, out, out)),
                *(partial(np.add, out, full(1), out), partial(np.divide, gradient, out, out)),
            ]
        case "slice_backward", gradient, _, axis, *span:
            part = out.swapaxes(0, axis)[slice(*span)].swapaxes(0, axis)
            return [partial(out.fill, 0), partial(part.__setitem__, ..., gradient)]
        case "clamp", x, low, high if floats and low is not None and high is not None:
            return clamp(x, low, high, out)
        case "huber_loss", x, target, 0, *delta:  # slope (error - slope / 2)
            slope, bound = np.empty_like(out), delta[0] if delta else 1
            return [
                partial(np.subtract, x, target, out),
                *clamp(out, -bound, bound, slope),
                lambda: np.multiply(slope, out - slope * 0.5, out),
            ]
        case "huber_loss_backward", gradient, x, target, 0, delta:
            return [
                partial(np.subtract, x, target, out),
                *clamp(out, -delta, delta, out),
                partial(np.multiply, out, gradient, out),
            ]
        case "argmax", x, int() as axis, *_ if x.ndim:
            return [partial(x.argmax, axis, out.reshape(np.delete(x.shape, axis)))]
        case "gather", x, 1, index if x.ndim == 2 and x.flags.c_contiguous and len(index) == len(x):
            places, rows = np.empty_like(index), np.arange(len(x))[:, None] * x.shape[1]
            return [partial(np.add, index, rows, places), partial(x.take, places, None, out)]
        case "scatter_add", x, 1, index, source if (
            x.ndim == 2 and out.flags.c_contiguous and index.shape == source.shape == (len(x), 1)
        ):
            places, rows, flat = np.empty(len(x), index.dtype), np.arange(len(x)) * x.shape[1], out.reshape(-1)
            start = partial(out.__setitem__, ..., x), partial(np.add, index[:, 0], rows, places)
            return [*start, partial(np.add.at, flat, places, source[:, 0])]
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
