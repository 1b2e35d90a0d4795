"""The gRPC server that a player calls. It turns calls and their answers into two queues of bytes."""

import contextlib
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

import grpc

from brains.envs.base import EDITOR_PORT
from brains.envs.unity.library import Message
from brains.envs.unity.protocols import MESSAGE_BY_METHOD, QUIT
from brains.errors import UserError

_FAREWELL = Message(header={"status": QUIT}).SerializeToString()
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or two trainers could share a port, and get each other's players
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
)


class Server:
    """Listens on loopback, on `port` or on a free one. Each item in `calls` waits for one in `answers`."""

    def __init__(self, port: int | None) -> None:
        self.calls: SimpleQueue[tuple[str, bytes] | None] = SimpleQueue()  # (method, message); None only wakes
        self.answers: SimpleQueue[bytes] = SimpleQueue()
        self._dismissed = False
        self._worker = _Worker()
        # Another process may take a free port between our look at it and gRPC's bind.
        for _ in range(20 if port is None else 1):
            with contextlib.suppress(OSError, RuntimeError):
                self._listen(port or 0)
                return
        self._worker.shutdown()
        if port is None:
            raise UserError("Cannot listen on 127.0.0.1. Check that the loopback interface is up and not firewalled.")
        cure = "End that one or choose another --base-port. With a build, leave the flag out and a free port is found."
        if port == EDITOR_PORT:
            cure = "Only one command at a time can talk to the Editor, so end that one with Ctrl-C."
        raise UserError(f"Port {port} is busy or reserved; another trainer may be running. {cure}")

    def _listen(self, port: int) -> None:
        # Players dial localhost, which may be either address. Plain sockets go first, as gRPC fails noisily.
        with socket.create_server(("127.0.0.1", port)) as probe:
            self.port = probe.getsockname()[1]
        hosts = ["127.0.0.1"]
        if has_ipv6():
            socket.create_server(("::1", self.port), family=socket.AF_INET6).close()
            hosts.append("[::1]")
        handlers = []
        for method in MESSAGE_BY_METHOD:
            _, service, name = method.split("/")
            handler = grpc.unary_unary_rpc_method_handler(partial(self._exchange, method))
            handlers.append(grpc.method_handlers_generic_handler(service, {name: handler}))
        self._grpc = grpc.server(self._worker, handlers, options=_OPTIONS)
        for host in hosts:
            self._grpc.add_insecure_port(f"{host}:{self.port}")
        self._grpc.start()

    def _exchange(self, method: str, message: bytes, _context: object) -> bytes:
        if self._dismissed:
            return _FAREWELL
        self.calls.put((method, message))
        return self.answers.get()

    def dismiss(self) -> None:
        """Answer the open call, and all later ones, with the order to quit."""
        self._dismissed = True
        self.answers.put(_FAREWELL)

    def stop(self) -> None:
        self._grpc.stop(grace=1).wait(3)
        self._worker.shutdown()


def has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


class _Worker(Executor):
    """One daemon thread. Python joins a ThreadPoolExecutor at exit, which would hang on a call that is still open."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future, Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while job := self._jobs.get():
            future, run = job
            future.set_result(run())  # gRPC's jobs catch their own errors

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        self._jobs.put((future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)
