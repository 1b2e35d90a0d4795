import math
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_home = tempfile.TemporaryDirectory()  # for the records of what runs import and start
os.environ["MULTIBRAIN_TRAINER_HOME"] = _home.name
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime themselves
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # compiling the scenes takes longer than the tests' few steps

# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def auto_is_the_cpu():
    """Many tests compare to the last digit with the CPU's results. Those that are about a GPU ask for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agents.compile.device.WORTH_A_GPU", math.inf)
        yield


@pytest.fixture(scope="session")
def data_dir():
    """The folder of files that Unity wrote: demos/, models/ and configs/."""
    folder = os.environ.get("TRAINER_TEST_DATA")
    if not folder:
        pytest.skip("TRAINER_TEST_DATA does not name a folder of files that Unity wrote")
    return Path(folder)
