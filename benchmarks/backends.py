"""The ways to get a loss's gradient on the CPU: the same plain torch function of a double DQN, run by each."""

import io
import warnings

import numpy as np
import onnxruntime
import torch
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from agents.compile import compile
from benchmarks.harness import save, trial
from benchmarks.parts import in_turns


def network(weights: list, x: torch.Tensor) -> torch.Tensor:
    for number in range(3):
        x = torch.addmm(weights[3 + number], x.relu() if number else x, weights[number])
    return x


class Fused(torch.autograd.Function):
    """The three layers as one node of autograd, in numpy."""

    @staticmethod
    def forward(context, x, *weights):
        weights, inputs = [each.detach().numpy() for each in weights], []
        x = x.numpy()
        for number in range(3):
            inputs.append(np.maximum(x, 0) if number else x)
            x = inputs[-1].dot(weights[number]) + weights[3 + number]
        context.saved = inputs, weights
        return torch.from_numpy(x)

    @staticmethod
    def backward(context, gradient):
        (inputs, weights), delta, found = context.saved, gradient.numpy(), [None] * 6
        for number in (2, 1, 0):
            found[number], found[3 + number] = inputs[number].T.dot(delta), delta.sum(axis=0)
            delta = delta.dot(weights[number].T) * (inputs[number] > 0) if number else None
        return None, *map(torch.from_numpy, found)


def gradient(online: list, target: list, batch: tuple, run=network) -> tuple:
    s_tm1, a_tm1, r_t, discount_t, s_t = batch
    with torch.no_grad():
        y = r_t + discount_t * run(target, s_t).gather(1, run(online, s_t).argmax(1, keepdim=True))
    loss = torch.nn.functional.huber_loss(run(online, s_tm1).gather(1, a_tm1), y, reduction="none").squeeze(1).mean()
    return torch.autograd.grad(loss, online)


def compare(width: int, batch: int) -> dict:
    shapes = [(4, width), (width, width), (width, 2), (width,), (width,), (2,)]
    online, target = ([torch.randn(shape) / 10 for shape in shapes] for _ in range(2))
    data = (
        torch.randn(batch, 4),
        torch.randint(2, (batch, 1)),
        torch.randn(batch, 1),
        torch.rand(batch, 1),
        torch.randn(batch, 4),
    )

    def flat(*given):
        return gradient([each.detach().requires_grad_() for each in given[:6]], given[6:12], given[12:])

    aten, given, file = torch.ops.aten, (*online, *target, *data), io.BytesIO()
    simpler = get_decompositions([aten.huber_loss, aten.huber_loss_backward])
    simpler[aten.threshold_backward.default] = lambda gradient, y, _: gradient * (y > 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(make_fx(flat, simpler)(*given), given, file, opset_version=17, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    bound = session.io_binding()
    for port, tensor in zip(session.get_inputs(), given, strict=True):
        bound.bind_cpu_input(port.name, tensor.numpy())
    for port in session.get_outputs():
        bound.bind_output(port.name)

    online, arrays = [each.requires_grad_() for each in online], tuple(each.numpy() for each in data)
    taped = compile(lambda *batch: gradient(online, target, batch), torch.device("cpu"))
    ways = {
        "autograd": lambda: gradient(online, target, data),
        "fused": lambda: gradient(online, target, data, lambda weights, x: Fused.apply(x, *weights)),
        "onnxruntime": lambda: session.run_with_iobinding(bound),
        "tape": lambda: taped(*arrays),
    }
    return in_turns(ways, calls=30)


def main() -> None:
    save(
        "backends",
        [trial("backends:compare", width=width, batch=batch) for width, batch in ((64, 64), (128, 64), (256, 256))],
    )
