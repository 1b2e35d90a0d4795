"""What every network starts with, and how weights are copied in and out."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.compile.adam import can_learn
from agents.networks.attention import halved
from agents.networks.axes import Axis
from agents.networks.context import Context
from agents.networks.encoders import Encoder
from agents.networks.mlp import MLP, ValueMLP
from agents.networks.normalizer import MeanImage, Normalizer
from agents.settings import NetworkSettings
from brains.errors import UserError
from brains.specs import BrainSpec

_NOT_OF_LAYERS = "normalizers", "layer_norm", "draw_temperature"
_ONLY_FOR_LEARNING = nn.modules.batchnorm._NormBase, nn.modules.dropout._DropoutNd


class Network(nn.Module):
    """Sensors -> normalisers -> encoders. A subclass adds the layers that follow, and a `forward`."""

    draw_temperature: Tensor  # [] of the softmax from which its choices are drawn in play. At 0 the best is played

    def __init__(self, spec: BrainSpec, settings: NetworkSettings, encoders: Mapping[str | int, Any] = {}) -> None:
        super().__init__()
        vectors = {index: s for index, s in enumerate(spec.sensors) if s.kind == "vector" and s.size}
        normalized = vectors if settings.normalize else {}
        self.normalizers = nn.ModuleDict({str(index): Normalizer(s.shape, True) for index, s in normalized.items()})
        self.encoder = Encoder(spec, {**settings.encoders, **encoders}, settings.camera_attention)
        cameras = {index: s for index, s in enumerate(spec.sensors) if s.kind == "camera" and s.size}
        self._cameras = {str(index): s for index, s in cameras.items() if index not in self.encoder.custom}
        if settings.subtract_mean_image:
            self.normalizers.update({index: MeanImage(s) for index, s in self._cameras.items()})
        # Layer normalisation has no weights, so this marks the weights that were trained with it.
        self.register_buffer("layer_norm", torch.ones(()) if settings.layer_norm else None)
        self.register_buffer("draw_temperature", torch.zeros(()))
        self._mode, self._explores = "", False  # that of the last pass, and whether it acts in training

    def settings_of(self, weights: Mapping[str, Any]) -> dict[str, bool]:
        """The network settings that these weights were trained with. The weights are only valid with those settings."""
        means = [f"normalizers.{index}.mean" in weights for index in self._cameras]
        marked = {"layer_norm": "layer_norm" in weights} if "layer_norm" in self._buffers else {}  # or a user's layer
        if self.encoder.large:
            marked["camera_attention"] = f"encoder.parts.{self.encoder.large[0]}.regions" in weights
        return marked | ({"subtract_mean_image": any(means)} if means else {})

    def make_ready_for(self, weights: Mapping[str, Any]) -> bool:
        """`adopt` the weights' form if it is another, and return whether it was. Weights that do not fit raise."""
        if weights.keys() | {"draw_temperature"} == self.state_dict().keys():
            return False
        set_weights(copy.deepcopy(self).adopt(weights), weights)  # so that a refusal changes nothing
        self.adopt(weights)
        return True

    def adopt(self, weights: Mapping[str, Any]) -> "Network":
        """Change this network's optional layers to those that these weights were trained with."""
        one, brought = next(self.parameters()).new_ones(()), self.settings_of(weights)
        subtract_mean_image = brought.get("subtract_mean_image")
        if brought.get("camera_attention", False) != bool(self.encoder.attended):
            self._swap_camera_encoders(weights, one.device)
        for place, module in list(self.named_modules()):
            if isinstance(module, Context):
                for key in [key for key in module if f"{place}.{key}.weight" not in weights]:
                    del module[key]
        if "layer_norm" in brought:
            self.layer_norm = one if brought["layer_norm"] else None
            for place, module in self.named_modules():
                if isinstance(module, MLP):
                    module.adopt([name.removeprefix(f"{place}.") for name in weights], brought["layer_norm"])
        for index, normalizer in self.normalizers.items():
            if isinstance(normalizer, Normalizer):
                normalizer.set_squashing(f"normalizers.{index}.squashes" in weights)
                normalizer.set_missing(f"normalizers.{index}.missed" in weights)
        for index, camera in self._cameras.items():
            if subtract_mean_image and index not in self.normalizers:
                self.normalizers[index] = MeanImage(camera).to(one.device)
            elif not subtract_mean_image and index in self.normalizers:
                del self.normalizers[index]
        return self

    def _swap_camera_encoders(self, weights: Mapping[str, Any], device: torch.device) -> None:
        """The layers that read the encoder get as many inputs as it then has."""
        before = self.encoder.width
        self.encoder.set_attention(not self.encoder.attended, device)
        for name, parameter in self.named_parameters():
            shape = np.shape(weights.get(name, 0))
            if len(shape) == parameter.ndim and sum(shape) - sum(parameter.shape) == self.encoder.width - before:
                parameter.data = parameter.new_zeros(shape)

    def axes(self) -> Iterator[Axis]:
        """Each axis of a weight that stands for sensors or actions. A subclass adds those of its own layers."""
        return self.encoder.axes()

    @property
    def work(self) -> int:
        """Roughly the multiply-adds for one observation. On a pixel, convolutions spend 100 and attention 25."""
        cameras = {index: s.size for index, s in enumerate(self.encoder.sensors) if s.kind == "camera"}
        on_pixels = sum(size * (25 if index in self.encoder.attended else 100) for index, size in cameras.items())
        return sum(each.numel() for each in self.parameters()) + on_pixels

    @property
    def activations(self) -> int:
        """Roughly the floats that a pass keeps of one observation: its sensors, and the outputs of each matrix."""
        inputs = sum(sensor.size for sensor in self.encoder.sensors)
        return 3 * inputs + 2 * sum(len(each) for each in self.parameters() if each.ndim == 1)

    def observe(self, sensors: Sequence[np.ndarray], only_cameras: bool = False) -> None:
        """Show the normalisers some more observations."""
        for index, normalizer in self.normalizers.items():
            if isinstance(normalizer, MeanImage) or not only_cameras:
                normalizer.update(sensors[int(index)])  # type: ignore[operator]

    def value_heads(self) -> list[ValueMLP]:
        """The heads whose outputs have a learned scale, which can be fitted to the rewards."""
        return [module for module in self.modules() if isinstance(module, ValueMLP) and module.layer_norm]

    def scale_values(self, factor: float) -> None:
        """Multiply all that is in the scale of the rewards."""
        for head in self.value_heads():
            head.resize(factor, keep_values=False)

    def layer_buffers(self) -> list[Tensor]:
        """What a user's layers hold beside float weights, such as batch statistics."""
        held = self.state_dict(keep_vars=True).items()
        own = [tensor for name, tensor in held if name.split(".")[0] not in _NOT_OF_LAYERS]
        return [tensor for tensor in own if not (isinstance(tensor, nn.Parameter) and can_learn(tensor))]

    @contextmanager
    def exploring(self, explores: bool) -> Iterator[None]:
        self._explores = explores
        try:
            yield
        finally:
            self._explores = False

    def _enter(self, mode: str) -> None:
        """Torch's training mode is for the pass that learns, and for exploring, so that noisy layers have noise.

        Dropout and batch statistics are only for learning, and a part whose weights are all frozen stays as it is.
        """
        self._mode = mode
        self.train(mode != "playing")
        for module in self.modules() if mode != "playing" else ():
            if _is_frozen(module) or (mode == "exploring" and isinstance(module, _ONLY_FOR_LEARNING)):
                module.eval()

    def prepare(self, sensors: Sequence[Tensor]) -> list[Tensor]:
        """Floats [N, *shape] for each sensor: cameras with white as 1, and then through the normalisers."""
        mode = "learning" if torch.is_grad_enabled() else "exploring" if self._explores else "playing"
        if mode != self._mode:
            self._enter(mode)
        seen = zip(self.encoder.sensors, sensors, strict=True)
        prepared = [values / s.white if values.dtype == torch.uint8 else values for s, values in seen]
        for index, normalizer in self.normalizers.items():
            prepared[int(index)] = normalizer(prepared[int(index)])
        return prepared

    def features(self, sensors: Sequence[Tensor]) -> Tensor:
        """All sensors as one row [N, encoder.width]."""
        sensors = list(sensors)
        for index in self.encoder.attended:  # first of all, so that the rest has a quarter of the pixels
            sensors[index] = halved(sensors[index], self.encoder.sensors[index].white)
        if self.encoder.is_plain and not torch.jit.is_tracing():
            # Convolutions are up to twice as fast with the channels last, and bytes are the cheapest to move there.
            sensors = [x.contiguous(memory_format=torch.channels_last) if _is_image(x) else x for x in sensors]
        return self.encoder(self.prepare(sensors))


def _is_frozen(module: nn.Module) -> bool:
    if isinstance(module, nn.RNNBase):  # cuDNN passes gradients through one only in training mode
        return False
    flags = [parameter.requires_grad for parameter in module.parameters()]
    return bool(flags) and not any(flags)


def _is_image(values: Tensor) -> bool:
    return values.ndim == 4 and values.dtype == torch.uint8 and (values.is_cpu or values.is_cuda)


def get_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def set_weights(module: nn.Module, weights: Mapping[str, Any]) -> None:
    """Copy the weights in, all or none. Without a temperature they play their best."""
    weights = {"draw_temperature": 0.0, **weights} if isinstance(module, Network) else weights
    shapes = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    given = {name: tuple(np.shape(array)) for name, array in weights.items()}
    for name in sorted(name for name in shapes.keys() | given.keys() if shapes.get(name) != given.get(name)):
        raise UserError(
            f"The weights do not fit this network: {name} has shape {given.get(name)} there, {shapes.get(name)} here. "
            "Use the same algorithm, sensors, actions and network_settings."
        )
    module.load_state_dict({name: torch.tensor(np.asarray(array)) for name, array in weights.items()})
