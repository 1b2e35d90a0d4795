"""What a local Ray asks of other hosts. It has no network, and a mock takes the requests of all its processes."""

import os
import runpy
from pathlib import Path

import psutil

from tests.trainer.test_actors import started, until
from trainer.actors.cluster import running_ray

MOCK = """
import requests

def send(session, request, **_):
    with open({log!r}, "a") as log:
        print(request.url, file=log)
    raise requests.ConnectionError("This is a mock.")

requests.Session.send = send
"""


def ours_and_then_a_plain_ray():
    log = Path("requests").absolute()
    log.touch()
    Path("sitecustomize.py").write_text(MOCK.format(log=str(log)))
    os.environ["PYTHONPATH"] += os.pathsep + str(log.parent)  # for the processes that Ray starts
    runpy.run_path("sitecustomize.py")
    import ray
    from ray._private.accelerators import TPUAcceleratorManager

    TPUAcceleratorManager.get_current_node_num_accelerators = lambda: 4  # as on a machine that has them
    with running_ray(None, 1):
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
        commands = [" ".join(child.cmdline()) for child in psutil.Process().children()]
        assert not [command for command in commands if "UsageStatsHead" in command]  # which might yet ask
    assert log.read_text() == ""

    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    ray.init("local", num_cpus=1, include_dashboard=False)  # the control
    until(lambda: "169.254.169.254" in log.read_text(), 60, log.read_text)
    assert "instance/attributes" in log.read_text()  # about the TPU
    ray.shutdown()


def test_a_local_ray_asks_no_cloud_metadata_address(tmp_path):
    with started(tmp_path, "-c", "from tests.trainer.test_local_ray import *; ours_and_then_a_plain_ray()") as script:
        assert script.wait() == 0, (tmp_path / "output").read_text()
