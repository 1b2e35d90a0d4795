"""A script that kills the processes in its arguments once standard input closes, as it does however the trainer ends.

After a SIGKILL, Ray's agents would stay for a minute, trying to report the loss to a Ray that is gone.
"""

import sys
from contextlib import suppress

import psutil

if __name__ == "__main__":
    processes = []  # psutil remembers when each started, so an id that is used again is safe
    for pid in sys.argv[1:]:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
