"""How a recorded operator is repeated: by numpy, whose calls cost a tenth of torch's, or else by torch itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

Steps = list[Callable[[], Any]]

SMALL = 2**14  # entries of a result, past which torch's vector loops and threads make up for its overhead
FEW = 200  # rows, past which torch's layer normalisation is the quicker

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs}
_UFUNCS |= {"exp": np.exp, "log": np.log, "tanh": np.tanh}
_WITH_OUT = {"mm", "addmm", "add", "sub", "mul", "div", "minimum", "tanh", "sigmoid", "exp", "cat"}


def kernel(operator: Any, arguments: list, keywords: dict[str, Any], result: Any) -> Steps:
    """The calls that write into `result` again what `operator` makes of these arguments' memory."""
    name = operator.overloadpacket.__name__
    is_plain = not keywords.keys() & {"alpha", "beta", "rounding_mode"}
    if is_plain and isinstance(result, Tensor) and 0 < result.numel() <= SMALL:
        given = [each.numpy() if isinstance(each, Tensor) else each for each in arguments]
        if steps := _in_numpy(name, given, result.numpy()):
            return steps
    if name == "native_layer_norm":
        x, _, weight, bias, epsilon = arguments
        if x.ndim == 2 and len(x) < FEW and weight is None and bias is None:
            return _layer_norm(x.numpy(), result[0].numpy(), result[1].numpy(), result[2].numpy(), epsilon)
    if name == "_foreach_add_" and isinstance(arguments[1], int | float):  # Adam counts its steps
        return [partial(np.add, each.numpy(), arguments[1], each.numpy()) for each in arguments[0]]
    if name in ("clone", "_to_copy"):
        return [partial(result.copy_, arguments[0])]
    call: Callable[[], Any] = partial(operator._op, *arguments, **keywords)
    if operator._schema.is_mutable:
        return [call]
    if name == "convolution_backward" and 3 < arguments[1].shape[1] < 16 and arguments[1].ndim == 4:
        # On a few stacked pictures, torch is three times as quick with the channels last.
        gradient, x, *rest = arguments
        moved = torch.empty_like(x, memory_format=torch.channels_last)
        call = lambda: operator._op(gradient, moved.copy_(x), *rest)  # noqa: E731
    elif name in _WITH_OUT:  # fresh memory for a large result costs as much as the sum itself
        return [partial(getattr(torch, name), *arguments, **keywords, out=result)]
    elif name == "threshold_backward":
        return [partial(operator.overloadpacket.grad_input._op, *arguments, grad_input=result)]
    if isinstance(result, Tensor):
        return [lambda: result.copy_(call())]
    return [lambda: [old.copy_(new) for old, new in zip(result, call(), strict=True) if old is not None]]


def _layer_norm(x: np.ndarray, out: np.ndarray, mean: np.ndarray, scale: np.ndarray, epsilon: float) -> Steps:
    average, offset = np.full((x.shape[1], 1), 1 / x.shape[1], x.dtype), np.full_like(scale, epsilon)
    squares, power = np.empty_like(out), np.full_like(scale, -0.5)
    return [
        *(partial(x.dot, average, mean), partial(np.subtract, x, mean, out)),
        *(partial(np.square, out, squares), partial(squares.dot, average, scale)),
        *(partial(np.add, scale, offset, scale), partial(np.power, scale, power, scale)),
        partial(np.multiply, out, scale, out),
    ]


def _convolution(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, stride: list, pad: list, out: np.ndarray
) -> Steps:
    """As one product of the weights and the picture's patches."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad[0], pad[0]), (pad[1], pad[1])])
    inside = padded[:, :, pad[0] : pad[0] + x.shape[2], pad[1] : pad[1] + x.shape[3]]
    windows = sliding_window_view(np.arange(padded.size).reshape(padded.shape), weight.shape[2:], (2, 3))
    places = windows[:, :, :: stride[0], :: stride[1]].transpose(0, 2, 3, 1, 4, 5).reshape(-1, weight[0].size)
    patches, sums = np.empty(places.shape, x.dtype), np.empty((len(places), len(weight)), x.dtype)
    by_pixel = out.transpose(0, 2, 3, 1)
    return [
        *(partial(inside.__setitem__, ..., x), partial(padded.take, places, None, patches, "clip")),
        partial(patches.dot, weight.reshape(len(weight), -1).T, sums),
        partial(np.add, sums.reshape(by_pixel.shape), bias, by_pixel),
    ]


def _in_numpy(name: str, given: list, out: np.ndarray) -> Steps | None:
    def full(number: Any) -> Any:  # numpy is several times quicker against an array than against a number
        return number if isinstance(number, np.ndarray) else np.full(out.shape, number, given[0].dtype)

    def clamp(x: np.ndarray, low: Any, high: Any, into: np.ndarray) -> Steps:
        return [partial(np.maximum, x, full(low), out=into), partial(np.minimum, into, full(high), out=into)]

    floats = out.dtype.kind == "f" and getattr(given[0], "dtype", None) == out.dtype
    call: list[Any] = [name, *given]
    match call:
        case _, *operands if name in _UFUNCS and len(operands) == _UFUNCS[name].nin and floats:
            return [partial(_UFUNCS[name], *map(full, operands), out)]
        case "div_", x, divisor if floats:
            return [partial(np.divide, x, full(divisor), out)]
        case "rsub", x, number if floats:
            return [partial(np.subtract, full(number), x, out)]
        case "flip", x, axes:
            return [partial(out.__setitem__, ..., np.flip(x, axes))]
        case "mm" | "dot", x, weight:
            return [partial(x.dot, weight, out)]
        case "addmm", bias, x, weight:
            return [partial(x.dot, weight, out), partial(np.add, out, bias[None] if bias.ndim == 1 else bias, out)]
        case "convolution", x, weight, np.ndarray() as bias, stride, pad, [1, 1], False, _, 1 if (
            weight.flags.c_contiguous and out.size * weight[0].size <= SMALL * len(weight) * 2
        ):
            return _convolution(x, weight, bias, stride, pad, out)
        case "relu" | "relu_", x:
            return [partial(np.maximum, x, full(0), out=out)]
        case "threshold_backward", gradient, x, threshold:
            return [partial(np.greater, x, full(threshold), out), partial(np.multiply, gradient, out, out)]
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
        case "argmax", x, axis, *_:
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
        case "sum" | "amax", x, [axis], *kept if floats and x.size <= SMALL:
            reduce = (np.add if name == "sum" else np.maximum).reduce
            return [partial(reduce, x, axis, None, out, *kept)]
        case "stack", parts, axis if all(part.dtype == parts[0].dtype for part in parts):
            return [partial(np.concatenate, [part.unsqueeze(axis).numpy() for part in parts], axis, out=out)]
        case "mean", x if floats and x.ndim == 1:
            return [partial(np.full((1, len(x)), 1 / len(x), x.dtype).dot, x, out.reshape(1))]
        case "cat", parts, *axis if all(part.ndim == out.ndim and part.dtype == parts[0].dtype for part in parts):
            return [partial(np.concatenate, [part.numpy() for part in parts], *axis, out=out)]
        case ("copy_", _, x, *_) | ("clone" | "_to_copy", x):
            return [partial(out.__setitem__, ..., x)]
        case "zeros" | "new_zeros" | "zeros_like" | "ones_like", *_:
            return [partial(out.fill, name == "ones_like")]
        case "scalar_tensor", number:
            return [partial(out.fill, number)]
    return None
