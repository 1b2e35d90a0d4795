"""Operators whose arithmetic is their cost, put to torch in the form that its libraries run best."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Steps = list[Callable[[], Any]]

LARGE_PRODUCT = 2**22  # multiply-adds, which pay for oneDNN's packing of the matrices
NARROWEST = 16  # floats in a vector register


def large_kernel(name: str, arguments: list, result: Any) -> Steps | None:
    """As `kernels.kernel`, or None where torch's usual form is the best that is known."""
    call: list[Any] = [name, *arguments]
    match call:
        case "mm", x, weight if _suits_onednn(x, weight):
            return [partial(_product, x, weight, None, result)]
        case "addmm", bias, x, weight if _suits_onednn(x, weight) and bias.shape == weight.shape[1:]:
            return [partial(_product, x, weight, bias, result)]
        case "convolution", x, weight, bias, [down, across], [0, 0], [1, 1], False, _, 1 if _folds(x, weight, across):
            kernels = torch.empty_like(weight, memory_format=torch.channels_last)
            convolve = partial(torch.conv2d, _folded(x, across), _folded(kernels, across), bias, (down, 1))
            return [partial(kernels.copy_, weight), lambda: result.copy_(convolve())]
        case "convolution_backward", slope, x, weight, size, [down, across], [0, 0], [1, 1], False, _, 1, wanted if (
            _folds(x, weight, across) and all(each is None or _has_channels_last(each) for each in result[:2])
        ):
            kernels = torch.empty_like(weight, memory_format=torch.channels_last)
            given = slope, _folded(x, across), _folded(kernels, across), size, (down, 1), *arguments[5:10], wanted
            # Some of torch's kernels also return a gradient that nobody asked for.
            slopes = [each if is_wanted else None for each, is_wanted in zip(result, wanted, strict=True)]
            slopes[:2] = [each if each is None else _folded(each, across) for each in slopes[:2]]
            differentiate = partial(torch.ops.aten.convolution_backward.default, *given)
            return [partial(kernels.copy_, weight), partial(copy_results, differentiate, slopes)]
    return None


def copy_results(call: Callable[[], Any], results: Any) -> None:
    for old, new in zip(results, call(), strict=True):
        if old is not None:
            old.copy_(new)


def has_wide_onednn() -> bool:
    """Torch multiplies by MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it on any."""
    has_product = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_product and bool(torch.backends.mkldnn.enabled) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    is_large = len(x) * weight.numel() >= LARGE_PRODUCT and min(len(x), *weight.shape) >= NARROWEST
    is_dense = weight.is_contiguous() or weight.T.is_contiguous()
    return is_large and is_dense and x.dtype == torch.float32 and has_wide_onednn()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:  # [M, K], [K, N], [N] -> [M, N]
    bias = bias if bias is None else bias.contiguous()
    out.copy_(torch.ops.mkldnn._linear_pointwise(x, weight.T, bias, "none", [], ""))


def _has_channels_last(x: Tensor) -> bool:
    return x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)


def _folds(x: Tensor, weight: Tensor, stride: int) -> bool:
    return _has_channels_last(x) and x.shape[3] % stride == weight.shape[3] % stride == 0


def _folded(x: Tensor, stride: int) -> Tensor:
    """[N, C, H, W] seen as [N, stride C, H, W / stride], so that a stride along the rows becomes more channels."""
    return x.permute(0, 2, 3, 1).view(len(x), x.shape[2], -1, stride * x.shape[1]).permute(0, 3, 1, 2)
