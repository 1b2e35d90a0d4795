"""Unity builds and the Editor, in today's protocol or in that of 2018."""

from pathlib import Path

from brains.envs.base import Env, EnvOptions
from brains.envs.unity import api4, current
from brains.envs.unity.library import IncomingMessage, OutgoingMessage, SideChannel
from brains.envs.unity.link import Link
from brains.envs.unity.protocols import API4_METHOD, CURRENT_METHOD
from brains.errors import UserError

__all__ = ["IncomingMessage", "OutgoingMessage", "SideChannel", "open_unity"]


def open_unity(build: Path | None, options: EnvOptions) -> Env:
    """Start `build`, or wait for the Editor if it is None. The player's first call tells which protocol it speaks."""
    link = Link(build, options)
    try:
        greeting = link.receive().unity_output.rl_initialization_output
        version = greeting.communication_version
        if link.method == API4_METHOD and version == api4.VERSION:
            if options.side_channels:
                raise UserError(f"{link.name} is a 2018 build, which has no side channels. Leave out side_channels.")
            return api4.Api4Env(link, greeting, options)
        if link.method == CURRENT_METHOD and current.can_speak(version):
            return current.UnityEnv(link, greeting, options)
        raise UserError(
            f"{link.name} speaks ML-Agents protocol {version!r}, and this trainer speaks {current.VERSION} (with any "
            f"1.x) and {api4.VERSION}. Build the game with a com.unity.ml-agents package from 1.0 to 4.0."
        )
    except BaseException:
        link.close(patience=0)
        raise
