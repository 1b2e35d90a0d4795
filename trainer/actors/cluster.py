"""Starts a Ray on this machine, or joins a cluster."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import grpc
import psutil

from brains.errors import EnvError, UserError
from brains.ram import check_memory

PROBE_SECONDS = 5
ACTOR_BYTES = 200 * 2**20  # less than Python, torch and Ray take in each actor, before any environment

_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
    "RAY_worker_niceness": "0",  # or on a busy machine the actors would starve, and pass for hung
}


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise UserError(
            "--actors needs Ray. Run: pip install ray\nOn one machine, --num-envs works without it."
        ) from error
    return ray


@contextmanager
def running_ray(address: str | None, processes: int) -> Iterator[None]:
    """A Ray that the user's script has started is used as it is, and left running."""
    ray = import_ray()
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            with _keeping_sigterm():
                if address:
                    _join(ray, address)
                else:
                    _start(ray, processes)
                    stack.enter_context(_sweeper())  # leaving it closes its input
                    stack.callback(ray.shutdown)  # which comes first, so that Ray ends in good order
        yield


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray installs a handler of its own, and leaves it there."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _start(ray: Any, processes: int) -> None:
    cure = "Lower --actors, and raise --num-envs, so that each plays more games."
    check_memory(processes * ACTOR_BYTES, f"{processes - 1} actors and an evaluator", cure, here=False)
    with _on_loopback(), _without_api_server():
        try:
            # On a machine with a TPU, Ray would ask Google's metadata server about it.
            ray.init("local", num_cpus=processes, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, **_QUIET)
        except (RuntimeError, TimeoutError) as error:
            raise EnvError(f"Ray did not start ({error}). Try again, or use --num-envs without --actors.") from error


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray read the loopback switch when it was imported. Its own processes get it from the environment."""
    from ray._private import ray_constants

    environment, switch = dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER
    os.environ.update(_LOCAL_ENVIRONMENT)
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = switch
        os.environ.clear()
        os.environ.update(environment)


def _without_api_server() -> AbstractContextManager:
    """With the dashboard off, this process only reports usage. With that off too, it still asks the cloud metadata
    addresses which cloud it is on, and no setting stops it. (None, None) tells Ray that the process did not start.
    """
    return mock.patch("ray._private.services.start_api_server", return_value=(None, None))


def _sweeper() -> subprocess.Popen:
    pids = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name().startswith("raylet"):
                pids += [str(process.pid) for process in child.children()]
    command = [sys.executable, str(Path(__file__).with_name("sweeper.py")), *pids]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)


def _join(ray: Any, address: str) -> None:
    cure = "Give the HOST:PORT that `ray start --head` printed, and run the trainer on a node of that cluster."
    if "://" in address:
        raise UserError(f"--ray-address: {address} is an address for Ray's client or dashboard. {cure}")
    if address != "auto":  # Ray itself would keep trying for many minutes
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                grpc.channel_ready_future(channel).result(PROBE_SECONDS)
            except grpc.FutureTimeoutError:
                raise UserError(f"--ray-address: no Ray answers at {address}. {cure}") from None
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise UserError(f"--ray-address: cannot join {address} ({error.__cause__ or error}). {cure}") from error
