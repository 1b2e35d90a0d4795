"""The side channels: engine settings and environment parameters go out, stats come in, and a script has its own."""

import logging
import struct
import uuid
from collections.abc import Mapping
from typing import Any

from brains.envs.base import EnvOptions, Sampler
from brains.envs.unity import library
from brains.envs.unity.script_channels import ScriptChannels
from brains.errors import UserError

log = logging.getLogger(__name__)

# Training has mlagents-learn's values. A capture rate unties the game's clock from the wall's, so watching has none.
ENGINE_DEFAULTS: dict[str, tuple[float, float]] = {  # (training, watching)
    "width": (84, 1280),
    "height": (84, 720),
    "quality_level": (5, 5),
    "time_scale": (20, 1),
    "target_frame_rate": (-1, 60),
    "capture_frame_rate": (60, 0),
}
_HEADER = struct.Struct("<16si")  # channel id, length
_AGGREGATIONS = {1: "last", 2: "sum"}  # averages and histograms are "mean"


class SideChannels:
    def __init__(self, options: EnvOptions) -> None:
        self._options = options
        self._train_mode: bool | None = None
        self._engine = library.EngineConfigurationChannel()
        self._parameters = library.EnvironmentParametersChannel()
        self._manager = library.SideChannelManager([self._engine, self._parameters])
        self._stats_id = library.StatsSideChannel().channel_id.bytes_le
        self._unknown: set[bytes] = set()  # the channels that nobody listens to, each warned of once
        self._script = options.side_channels[options.copy] if options.side_channels else ScriptChannels(())
        self._script.connect()

    def set_mode(self, train_mode: bool) -> None:
        if train_mode == self._train_mode:
            return
        self._train_mode = train_mode
        settings: dict[str, Any] = {}
        for name, (training, watching) in ENGINE_DEFAULTS.items():
            chosen = getattr(self._options, name)
            settings[name] = chosen if chosen is not None else training if train_mode else watching
        self._engine.set_configuration_parameters(**settings)

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None:
        for name, value in parameters.items():
            if not name.isascii():
                raise UserError(f"Unity reads only ASCII names, so rename the environment parameter {name!r}.")
            if not isinstance(value, Sampler):
                self._parameters.set_float_parameter(name, value)
                continue
            # Instances that shared a seed would all draw the same values.
            seed = (value.seed + self._options.copy) % 2**31
            if value.kind == "uniform":
                self._parameters.set_uniform_sampler_parameters(name, *value.values, seed)
            elif value.kind == "gaussian":
                self._parameters.set_gaussian_sampler_parameters(name, *value.values, seed)
            else:
                intervals = list(zip(value.values[::2], value.values[1::2], strict=True))
                self._parameters.set_multirangeuniform_sampler_parameters(name, intervals, seed)

    def outgoing(self) -> bytes:
        """A script's messages come last, so that what it sets wins."""
        data = self._manager.generate_side_channel_messages()
        for channel, message in self._script.take_messages():
            data += _HEADER.pack(channel, len(message)) + message
        return bytes(data)

    def read_stats(self, data: bytes) -> list[tuple[str, float, str]]:
        """The stats in a message, after handing a script's channels what is theirs.

        The library's reader would print a line for each message of a channel that it does not know.
        """
        stats, offset = [], 0
        while offset < len(data):
            channel, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            if (listener := self._script.by_id.get(channel)) is not None:
                listener.on_message_received(library.IncomingMessage(data[offset - length : offset]))
            if channel == self._stats_id:
                stat = library.IncomingMessage(data[offset - length : offset])
                stats.append((stat.read_string(), stat.read_float32(), _AGGREGATIONS.get(stat.read_int32(), "mean")))
            elif listener is None and channel not in self._unknown:
                self._unknown.add(channel)
                log.warning(
                    "The game writes to its own side channel %s, which is ignored. A script can read it, with "
                    "Trainer(..., side_channels=[...]).",
                    uuid.UUID(bytes_le=channel),
                )
        return stats
