"""Whose code may be traced. A trace repeats operators and skips the Python between them, so a class must ask for it."""

from torch import nn

# Torch's own layers that keep no state and draw no random numbers.
_PURE_LAYERS = {
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict, nn.Identity),
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.LSTM, nn.GRU, nn.LayerNorm, nn.GroupNorm),
    *(nn.Flatten, nn.Unflatten, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softmax),
}


def asks_for_tracing(instance: object) -> bool:
    """Whether its own class says `captures = True`.

    That is not inherited, as a subclass may read state that a trace misses.
    """
    return bool(getattr(instance, "captures", False) and vars(type(instance)).get("captures"))


def is_traceable(network: nn.Module) -> bool:
    """Whether each of its modules is pure or asks for tracing, and none has a hook."""
    return all(
        (type(module) in _PURE_LAYERS or asks_for_tracing(module))
        and not (module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)
        for module in network.modules()
    )
