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
    need("speed", "parts:r2d2", hidden=128, width=64, batch=8, trace=128, burn_in=8, calls=10)  # the default
    need("speed", "parts:r2d2", hidden=512, width=512, batch=64, trace=80, burn_in=40, calls=1)
    for turn in range(3):
        for peer, work in CARTPOLE:
            for side in ("ours", peer):
                need("speed", f"cartpole_speed:{side}", **work, turn=turn)
