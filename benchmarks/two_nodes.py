"""Trains on two Ray nodes, and kills one of them mid-run.

Run `python -m benchmarks.two_nodes` on Linux. The nodes are two network namespaces joined by a veth pair, with no way
out. The second also has its own process tree, so that it dies as a whole, as a machine does.
"""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
import time
from logging.handlers import BufferingHandler
from pathlib import Path

from benchmarks import harness
from benchmarks.scaling import isolated
from tests.support.player import make_build, read_tally
from trainer import Trainer

ADDRESS, KILL_AT, STEPS = "10.0.0.1:6379", 3000, 24_000
START = f"exec {Path(sys.executable).with_name('ray')} start --block --num-cpus=1 --disable-usage-stats"


def node(script: str, *namespaces: str) -> subprocess.Popen:
    """It runs the script after a line of input."""
    command = ["unshare", *namespaces, "--pid", "--kill-child", "--mount-proc", "sh", "-c", f"read go; {script}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def start(process: subprocess.Popen) -> None:
    process.stdin.write("\n")
    if not any("Ray runtime started" in line for line in process.stdout):
        raise RuntimeError("A Ray node did not start.")


def train(build: Path, victim: subprocess.Popen) -> dict:
    notes, killed = BufferingHandler(1000), {}
    logging.getLogger("trainer").addHandler(notes)

    def kill_when_due(brain_set, episode):
        steps = sum(agent.limiter.steps for agent in brain_set.agents())
        if steps >= KILL_AT and not killed:
            victim.kill()
            killed.update(steps=steps, time=time.time())

    config = {"default_settings": {"trainer_type": "apex"}}
    with Trainer(build, config=config, actors=2, ray_address=ADDRESS, progress=False) as trainer:
        brain_set, _, _, _ = trainer.train(trainer.brain_set, step_episode_agents_fn=kill_when_due, steps=STEPS)
        players = [(launch.seed, launch.told_to_quit) for launch in read_tally(build)[1:]]
        trainer.evaluate(brain_set, 10)
        return {
            "killed_at_step": killed["steps"],
            "steps": sum(agent.limiter.steps for agent in brain_set.agents()),
            "notes": [(round(note.created - killed["time"], 1), note.getMessage()) for note in notes.buffer],
            "players": players,
            "greedy": {name: brain["mean"] for name, brain in trainer.evaluation.to_dict()["brains"].items()},
        }


def main() -> None:
    if not isolated("benchmarks.two_nodes"):
        return
    os.environ |= harness.ONE_THREAD | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_worker_niceness": "0"}
    # In its usual folder, the killed head would leave its address for the next `ray.init()` to find.
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ |= {"RAY_TMPDIR": scratch.name, "PYTHONUNBUFFERED": "1"}
    head = node(f"{START} --head --node-ip-address=10.0.0.1 --include-dashboard=false")
    network = "ip link set lo up; ip address add 10.0.0.2/24 dev there; ip link set there up"
    second = node(f"{network}; {START} --address={ADDRESS} --node-ip-address=10.0.0.2", "--net")
    try:
        while Path(f"/proc/{second.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
            time.sleep(0.05)
        network = f"ip link add here type veth peer name there netns {second.pid}; ip address add 10.0.0.1/24 dev here"
        # The address is on loopback too, as the pair vanishes with the second node.
        subprocess.run(f"{network}; ip link set here up; ip address add 10.0.0.1/32 dev lo", shell=True, check=True)
        start(head)
        start(second)
        with tempfile.TemporaryDirectory() as folder:
            row = train(make_build(folder, "pair", sleep=0.005), second)
    finally:
        head.kill()
        second.kill()
        scratch.cleanup()
    print(row)
    harness.save("two_nodes", [row])


if __name__ == "__main__":
    main()
