"""What grows with the job grows no faster, and what cannot fit is refused before it is made."""

import subprocess
import sys

import numpy as np
import psutil
import pytest

from agents import DQNAgent, R2D2Agent, SACAgent
from brains import ActionSpec, BrainSpec, Sensor, UserError
from tests.support.feeding import PLAIN, RICH, SMALL, feed
from trainer.export.graph import unity_model

CAMERA = BrainSpec("Camera", (Sensor("view", (3, 512, 512), "camera"),), ActionSpec((3,)))


@pytest.mark.parametrize("dueling", [True, False])
def test_a_model_is_linear_in_the_choices(dueling):
    def size(choices):
        spec = BrainSpec("Chess", (Sensor("board", (8,)),), ActionSpec((choices,)))
        return unity_model(DQNAgent(spec, hidden_units=32, dueling=dueling).policy, "Chess").ByteSize()

    assert size(4672) < 4672 * 40 * 4
    assert size(4672) < 2.1 * size(2336)


@pytest.mark.parametrize("cls", [DQNAgent, R2D2Agent, SACAgent])
@pytest.mark.parametrize(
    ("spec", "keywords", "cure"),
    [
        (PLAIN, {"hidden_units": 16_384, "num_layers": 64}, "hidden_units"),
        (PLAIN, {"buffer_size": 10**11}, "buffer_size"),
        (CAMERA, {"batch_size": 65_536, "hidden_units": 1}, "batch_size"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_setting_to_lower(cls, spec, keywords, cure, monkeypatch):
    monkeypatch.setattr("brains.ram.free_bytes", lambda: 2**34)
    with pytest.raises(UserError, match=f"GiB of memory.*Lower .*{cure}"):
        cls(spec, **keywords)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system has no limit on the address space")
def test_a_limit_on_the_address_space_counts():
    code = (
        "import psutil; from brains.ram import free_bytes; process = psutil.Process();"
        "process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**27,) * 2); print(free_bytes())"
    )
    assert 2**26 < int(subprocess.check_output([sys.executable, "-c", code])) <= 2**27


def test_continuous_actions_are_not_logged_as_branches():
    agent = DQNAgent(RICH, **SMALL)
    feed(agent, [(0, 50, True)])
    shares = {tag: share for tag, share in agent.metrics().items() if tag.startswith("Actions/")}
    assert {tag.split("/")[1] for tag in shares} == {"Branch 0", "Branch 1", "Continuous 0"}
    assert np.isclose(sum(shares.values()), 3)
