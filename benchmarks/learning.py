"""What each agent, mirroring and curiosity are for: five seeds of each claim, and of its control."""

from benchmarks.harness import need

MEMORY = ["--env", "builtin:memory"]
POPGYM = ["--env", "gym:popgym:popgym-PositionOnlyCartPoleEasy-v0"]
SPEAKER = ["--env", "pettingzoo:mpe2.simple_speaker_listener_v4"]
SPARSE = ["--env", "builtin:sparse"]
# A mirror makes two updates of each batch, so the control samples twice as often. The frog would only take time.
POND = ["--env=builtin:pond", "--agent", "Frog=random", "--set", "Fish.max_steps=40000", "--set", "summary_freq=1600"]

CLAIMS = {
    "CartPole, DQN": {"flags": ["--env", "gym:CartPole-v1", "--steps", 100_000], "episodes": 100},
    "CartPole, the example's QR-DQN": {
        "flags": ["--env", "gym:CartPole-v1", "--agent", "examples.qr_dqn:QRDQNAgent", "--steps", 20_000],
        "episodes": 20,
    },
    "memory, delay 8, R2D2": {"flags": [*MEMORY, "--agent", "r2d2", "--steps", 40_000], "episodes": 20},
    "memory, delay 8, DQN": {"flags": [*MEMORY, "--steps", 40_000], "episodes": 20},
    "memory, delay 30, R2D2": {
        "flags": [*MEMORY, "--agent", "r2d2", "--steps", 80_000, "--env-args", "delay=30"],
        "episodes": 20,
    },
    "stand-in memory, R2D2": {"player": "memory", "flags": ["--agent", "r2d2", "--steps", 40_000], "episodes": 30},
    "POPGym, R2D2": {"flags": [*POPGYM, "--agent", "r2d2", "--steps", 50_000], "episodes": 20},
    "POPGym, DQN": {"flags": [*POPGYM, "--steps", 50_000], "episodes": 20},
    "stand-in pair, Ape-X": {"player": "pair", "flags": ["--agent", "apex", "--steps", 40_000], "episodes": 20},
    "speaker and listener, DQN": {"flags": [*SPEAKER, "--steps", 16_000], "episodes": 60},
    "speaker and listener, random": {"flags": [*SPEAKER, "--agent", "random", "--steps", 100], "episodes": 60},
    "pond, mirrored": {"flags": [*POND, "--mirror"], "episodes": 2},
    "pond, plain": {"flags": [*POND, "--set", "Fish.hyperparameters.steps_per_update=2"], "episodes": 2},
    "sparse, RND": {"flags": [*SPARSE, "--set", "reward_signals.rnd.strength=1.0"], "episodes": 1},
    "sparse, plain": {"flags": SPARSE, "episodes": 1},
    **{
        f"sides, {agent}, {'mirrored' if mirror else 'plain'}": {
            "flags": ["--env", "builtin:sides", "--agent", agent, *mirror],
            "episodes": 10,
            "evaluate": ["--env-args", "side=right"],
        }
        for agent in ("dqn", "apex", "r2d2")
        for mirror in (["--mirror"], [])
    },
}


def claim(name: str, seed: int) -> dict:
    from benchmarks.ours import learn

    return learn(seed=seed, **CLAIMS[name])


def main() -> None:
    for seed in range(5):
        for name in CLAIMS:
            need("learning", "learning:claim", name=name, seed=seed)
