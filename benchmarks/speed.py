"""Our speed beside the peers': the same work on one thread, in interleaved runs."""

from benchmarks.harness import need

CARTPOLE = [
    ("stable_baselines3", {"envs": 1, "width": 64, "extras": False}),
    ("stable_baselines3", {"envs": 16, "width": 64, "extras": False}),
    ("stable_baselines3", {"envs": 1, "width": 256, "extras": False}),
    ("tianshou", {"envs": 16, "width": 64, "extras": True}),
]


def main() -> None:
    need("speed", "parts:replay")
    for turn in range(3):
        for peer, work in CARTPOLE:
            for side in ("ours", peer):
                need("speed", f"cartpole_speed:{side}", **work, turn=turn)
