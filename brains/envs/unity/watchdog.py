"""A script that stands between the trainer and a player, so that the player never outlives the trainer.

It starts the command in its arguments and kills it, with all that it started, when stdin closes: the system
closes that pipe however the trainer ends. On standard output it leaves the player's exit code, or why it did not start.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable


def die_with_parent() -> None:
    """Covers, on Linux, a kill that takes the trainer and this script at once."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


def lead_group() -> Callable[[], object]:
    """Returns what kills this script with all that it starts from now on."""
    if sys.platform != "win32":
        return lambda: os.killpg(os.getpid(), signal.SIGKILL)  # it was started as the leader of one
    import ctypes

    kernel = ctypes.windll.kernel32
    job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
    kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))
    return lambda: kernel.TerminateJobObject(job, 1)


def main(command: list[str]) -> None:
    trainer, kill_group = os.getppid(), lead_group()
    try:
        prepare = die_with_parent if sys.platform == "linux" else None
        player = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, preexec_fn=prepare)
    except OSError as error:
        os.write(1, str(error.strerror).encode())
        return

    over = threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (player.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    try:
        # A forked child of the trainer holds the pipe open, so look at the parent too.
        while not over.wait(0.5) and os.getppid() == trainer:
            pass
        if player.returncode is None:
            player.kill()
        os.write(1, str(player.wait()).encode())
    finally:
        kill_group()


if __name__ == "__main__":
    main(sys.argv[1:])
