"""oneDNN's LSTM, whose forward pass leaves a workspace of megabytes for its backward pass."""

import torch
from torch import Tensor

from agents.compile.large import Steps, copy_results
from agents.compile.sharing import Call

Workspaces = dict[int, Tensor]  # those of one play of a trace, by the address of the recorded ones


def lstm_kernel(call: Call, workspaces: Workspaces) -> Steps | None:
    """As `kernels.kernel`, or None for another operator. A workspace is handed on as it is made, and never copied."""
    operator, name = call.operator._op, call.operator.overloadpacket.__name__
    if name == "mkldnn_rnn_layer":
        arguments, (*results, recorded) = call.arguments, call.result
        address = 0 if recorded is None else recorded.data_ptr()
        workspaces[address] = recorded

        @torch.set_grad_enabled(address != 0)  # by this mode it makes a workspace, or not
        def forward() -> None:
            *outputs, workspaces[address] = operator(*arguments)
            copy_results(lambda: outputs, results)

        return [forward]
    if name == "mkldnn_rnn_layer_backward" and (address := call.arguments[-1].data_ptr()) in workspaces:
        arguments, results = call.arguments[:-1], call.result
        return [lambda: copy_results(lambda: operator(*arguments, workspaces[address]), results)]
    return None
