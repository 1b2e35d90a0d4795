"""The conversation with one player or the Editor, and the ways in which it fails."""

import itertools
import logging
import threading
from pathlib import Path
from queue import Empty
from typing import Any

from brains.envs.base import EDITOR_PORT, EnvOptions
from brains.envs.unity.builds import find_program
from brains.envs.unity.player import Player
from brains.envs.unity.protocols import MESSAGE_BY_METHOD, OK
from brains.envs.unity.server import Server
from brains.errors import EditorStopped, EnvError, UserError

log = logging.getLogger(__name__)

# Waits are made of short naps: Windows delivers Ctrl-C only between them, and a laptop's sleep counts as one.
_NAP = 0.1
_PAUSED = (
    "The Unity Editor is paused, or no agent requests decisions. An agent needs the Behavior Type 'Default' and a "
    "Decision Requester. Waiting for it."
)
_NO_PLAY = "Still waiting for Play, in a scene with an agent. If the Editor is playing already, press Stop first."


class Link:
    """The player calls and we answer, so `receive` and `send` take turns."""

    def __init__(self, build: Path | None, options: EnvOptions) -> None:
        program = None if build is None else find_program(build)
        self.name = "The Unity Editor" if program is None else f"The Unity player {program.name}"
        self.method = ""  # the gRPC method that it calls
        is_headless = options.no_graphics or "-nographics" in map(str.lower, options.env_args)
        self.renders = program is None or not is_headless  # no flag reaches the Editor
        self.our_turn = False
        self._timeout = options.timeout
        self._awaits_any_play = program is None and options.timeout_wait is None  # opening a project may take minutes
        self._closed = threading.Lock()  # taken once, by whoever closes first
        self._failure: Exception | None = None
        self._player: Player | None = None
        self._server = server = Server(_choose_port(program is None, options))
        if program is None:
            log.warning("Listening on port %d. Press Play in the Unity Editor.", server.port)
            return
        try:
            self._player = Player(program, server.port, options, on_exit=lambda: server.calls.put(None))
        except BaseException:
            self.close()
            raise

    def send(self, message: Any) -> None:
        message.header.status = OK
        answer = message.SerializeToString()
        self.our_turn = False
        self._server.answers.put(answer)

    def receive(self) -> Any:
        """The player's next message. Once the Editor plays, its silence is a pause or a breakpoint, and may last."""
        if self._failure:
            raise self._failure
        may_pause = self._player is None and bool(self.method)
        for naps in itertools.count():
            if (naps - 1) * _NAP < self._timeout <= naps * _NAP:
                if not (may_pause or self._awaits_any_play):
                    break
                log.warning("%s", _PAUSED if may_pause else _NO_PLAY)
            try:
                call = self._server.calls.get(timeout=_NAP)
            except Empty:
                continue
            if call is not None:
                self.method, data = call
                message = MESSAGE_BY_METHOD[self.method].FromString(data)
                # An Editor that crashed or recompiled said no goodbye, and now greets us in a new Play.
                greets_again = may_pause and message.unity_output.rl_initialization_output.communication_version
                if message.header.status == OK and not greets_again:
                    self.our_turn = True
                    return message
            self._server.dismiss()
            self._failure = self._departure()
            raise self._failure
        self._failure = self._silence()
        raise self._failure

    def _departure(self) -> Exception:
        if self._closed.locked():
            return EnvError(f"{self.name} was closed.")
        if self._player is None:
            return EditorStopped(f"{self.name} left Play mode.")
        if self._player.has_ended(patience=3):
            return self._player.exit_error()
        return EnvError(f"{self.name} ended the connection.{self._player.log_tail()}")

    def _silence(self) -> Exception:
        if self.method:
            problem = f"stopped answering for {self._timeout:g} s. Check that it is not paused, and that some agent "
            problem += "with Behavior Type 'Default' requests decisions."
        elif self._player is None:
            problem = f"never connected to port {self._server.port} in {self._timeout:g} s. Press Play in that time, "
            problem += "in a scene that has an agent."
        else:
            problem = f"never connected in {self._timeout:g} s. Check that its first scene has an agent and waits for "
            problem += "no click, and pass --no-graphics where there is no display."
        tail = self._player.log_tail() if self._player else ""
        return EnvError(f"{self.name} {problem} --timeout-wait allows more time.{tail}")

    def close(self, patience: float = 3) -> None:
        """Ask the player to quit, and kill it after `patience` seconds, or at once if it has failed."""
        if not self._closed.acquire(blocking=False):
            return
        if self._failure:
            patience = 0
        self._failure = EnvError(f"{self.name} was closed.")
        self._server.calls.put(None)
        self._server.dismiss()
        try:
            if self._player:
                self._player.stop(patience)
        finally:
            self._server.stop()


def _choose_port(editor: bool, options: EnvOptions) -> int | None:
    if editor and options.copy:
        raise UserError("The Unity Editor runs only one instance of a game. Make a build to use several.")
    if options.base_port is None:
        return EDITOR_PORT if editor else None
    port = options.base_port + options.copy
    if not 0 < port < 65536:
        raise UserError(
            f"There is no port {port}. Choose a --base-port that keeps every instance's port between 1024 and 65535."
        )
    return port
