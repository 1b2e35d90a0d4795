"""The side channels that a script attaches. They outlast a restart of the player and the Editor's Stop."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from brains.envs.unity import library
from brains.errors import UserError

# The channels themselves, or a function that makes those of an environment instance from its number.
ChannelSource = Sequence[Any] | Callable[[int], Sequence[Any]]


class ScriptChannels:
    """The script's side channels for one environment instance."""

    def __init__(self, channels: Any) -> None:
        if not isinstance(channels, Sequence) or not all(isinstance(each, library.SideChannel) for each in channels):
            raise UserError(f"side_channels must be a list of mlagents_envs' SideChannel objects, not {channels!r}.")
        self.by_id = {channel.channel_id.bytes_le: channel for channel in channels}
        if len(self.by_id) < len(channels):
            raise UserError("Two of the side_channels have the same id. Give each its own, as in the game's C#.")
        self._settings: dict[tuple[bytes, bytes], bytes] = {}  # by channel and setting, the last message that set it

    def connect(self) -> None:
        """A game has started, which knows nothing of earlier messages. The settings among them are sent again."""
        for channel_id, channel in self.by_id.items():
            channel.message_queue[:0] = [sent for (owner, _), sent in self._settings.items() if owner == channel_id]
            if hasattr(channel, "on_game_started"):
                channel.on_game_started()

    def take_messages(self) -> Iterator[tuple[bytes, bytes]]:
        """Each queued (channel id, message). They leave one by one, as the script's thread may be queueing more."""
        for channel_id, channel in self.by_id.items():
            while channel.message_queue:
                message = bytes(channel.message_queue.pop(0))
                if setting := _setting_in(message, channel):
                    self._settings[channel_id, setting] = message
                yield channel_id, message


def _setting_in(message: bytes, channel: Any) -> bytes | None:
    """The first bytes of a message, where those name a setting that it changes."""
    if isinstance(channel, library.EngineConfigurationChannel):
        return message[:4]  # the setting's number
    if isinstance(channel, library.EnvironmentParametersChannel | library.FloatPropertiesChannel):
        return message[: 4 + struct.unpack_from("<i", message)[0]]  # the name, after its length
    return None


def attach(source: ChannelSource, instances: int, actors: int) -> tuple[ScriptChannels, ...]:
    """The channels of each environment instance."""
    if actors:
        raise UserError("side_channels cannot reach the games of remote actors. Use num_envs in place of actors.")
    attached = tuple(ScriptChannels(source(number) if callable(source) else source) for number in range(instances))
    channels = [channel for each in attached for channel in each.by_id.values()]
    if len(set(map(id, channels))) < len(channels):
        raise UserError(
            f"A side channel talks to one game, and num_envs is {instances}. Pass a function that makes new channels "
            "for each environment instance: side_channels=lambda instance: [MyChannel()]."
        )
    return attached
