"""Our speed beside the peers': the same work on one thread, in interleaved runs."""

import sys

from benchmarks.harness import save, trial

CARTPOLE = [
    ("stable_baselines3", {"envs": 1, "width": 64, "extras": False}),
    ("stable_baselines3", {"envs": 16, "width": 64, "extras": False}),
    ("stable_baselines3", {"envs": 1, "width": 256, "extras": False}),
    ("tianshou", {"envs": 16, "width": 64, "extras": True}),
]


def first_row() -> None:
    """The first work alone, which takes minutes."""
    peer, work = CARTPOLE[0]
    save("first_row", [trial(f"cartpole_speed:{side}", **work) for _ in range(3) for side in ("ours", peer)])


def main() -> None:
    rows = [
        trial("parts:replay"),
        trial("parts:r2d2", width=64, batch=32, trace=32, burn_in=8, calls=10),
        trial("parts:r2d2", width=512, batch=64, trace=80, burn_in=40, calls=1),
    ]
    for _ in range(5):
        for peer, work in CARTPOLE:
            rows += [trial(f"cartpole_speed:{side}", **work) for side in ("ours", peer)]
    save("speed", rows)


if __name__ == "__main__":
    first_row() if sys.argv[1:] == ["first_row"] else main()
