"""Named groups of settings. They override an algorithm's defaults, and the user's settings override them.

A preset applies because it is named, or because of what the game or the config declares. None may depend on how many
actions or entries there are, or on the rewards.
"""

from brains.specs import BrainSpec
from brains.trees import Tree, merge, without

# What the four algorithms have here and not in their papers.
_UNADORNED: Tree = {
    "hyperparameters": {
        "learning_rate_schedule": "constant",
        "adam_epsilon": 1e-8,
        "weight_decay": 0.0,
        "averaged_updates": 1,
        "max_grad_norm": 1e30,
        "clip_targets": False,
        "scale_rewards": False,
        "importance_schedule": "constant",
        "exploration_persistence": 1,
    },
    "network_settings": dict.fromkeys(["normalize", "subtract_mean_image", "camera_attention", "layer_norm"], False),
}

_PAPERS: dict[str, Tree] = {
    "dqn": {  # Mnih et al. 2015, with Adam for its RMSProp
        "hyperparameters": {
            "learning_rate": 2.5e-4,
            "batch_size": 32,
            "target_update_period": 10_000,
            "draw_temperature": 0.0,
            "n_step": 1,
            "double": False,
            "dueling": False,
            "prioritized": False,
            "huber_threshold": 1.0,
            "cut_at_exploration": False,
            "tie_tolerance": 0.0,
            "advantage_learning": 0.0,
            "exploration_schedule": "linear",
            "exploration_final_eps": 0.1,
        },
    },
    "apex": {  # Horgan et al. 2018, with Adam for its RMSProp
        "hyperparameters": {
            "learning_rate": 6.25e-5,
            "max_grad_norm": 40.0,
            "batch_size": 512,
            "target_update_period": 2500,
            "draw_temperature": 0.0,
        },
    },
    "r2d2": {  # Kapturowski et al. 2019
        "hyperparameters": {
            "learning_rate": 1e-4,
            "adam_epsilon": 1e-3,
            "batch_size": 64,
            "target_update_period": 2500,
            "burn_in": 40,
            "advantage_learning": 0.0,
            "previous_reward": True,
            "leftover_memory": 0.0,
        },
        "network_settings": {"hidden_units": 512, "memory": {"sequence_length": 80, "memory_size": 1024}},
        "reward_signals": {"extrinsic": {"gamma": 0.997}},
    },
    "sac": {  # Haarnoja et al. 2018, the version with a learned temperature
        "hyperparameters": {
            "learning_rate": 3e-4,
            "batch_size": 256,
            "steps_per_update": 1.0,
            "tau": 0.005,
            "n_step": 1,
            "recency": 0.0,
            "init_entcoef": 1.0,
            "actor_update_period": 1,
            "actor_follows": "min",
            "exploration_initial_eps": 0.0,
        },
        "network_settings": {"hidden_units": 256},
    },
}
# No paper has a recurrent SAC, so it takes SAC's values. Its batches are of sequences, so their size stays.
_PAPERS["recurrent_sac"] = without(_PAPERS["sac"], {"hyperparameters": {"batch_size": None}})

# Greedy players repeat a few games with each other, and then lose to an opponent who plays differently.
_TURNS: Tree = {"hyperparameters": {"exploration_final_eps": 0.25, "exploration_persistence": 1}}
_BEST_MOVES: Tree = {"hyperparameters": {"draw_temperature": 0.0}}  # one mistake loses such a game
_BOARD: Tree = {"network_settings": {"board": True}, "hyperparameters": {"batch_size": 64}}

# By name, and then by algorithm. "*" is any algorithm.
PRESETS: dict[str, dict[str, Tree]] = {
    "paper": {algorithm: merge(_UNADORNED, own) for algorithm, own in _PAPERS.items()},
    # With images, half the batch learns a little less from a step, and more in a second.
    "camera": {algorithm: {"hyperparameters": {"batch_size": 32}} for algorithm in ("dqn", "apex", "sac")},
    "teams": {"*": {"team_credit": True}},
    "turns": {
        "dqn": merge(_TURNS, _BEST_MOVES),
        "apex": _BEST_MOVES,
        "r2d2": _TURNS,
        "sac": _TURNS,
        "recurrent_sac": _TURNS,
    },
    "board": {"dqn": _BOARD, "apex": _BOARD},
}


def values_of(preset: str, algorithm: str) -> Tree:
    return PRESETS[preset].get(algorithm) or PRESETS[preset].get("*", {})


def is_board(spec: BrainSpec) -> bool:
    """Whether it sees one grid, and a move is one of its cells or one of its columns."""
    if len(spec.sensors) != 1 or spec.sensors[0].kind != "camera" or spec.actions.ranges:
        return False
    _, height, width = spec.sensors[0].shape
    return spec.actions.branches in ((width,), (height * width,))


def declared_by(spec: BrainSpec, board: bool | None) -> list[str]:
    """The presets for a game, weakest first. `board` is what the user says of it, if anything."""
    applies = {
        "camera": any(sensor.kind == "camera" for sensor in spec.sensors),
        "teams": spec.grouped,
        "turns": spec.takes_turns or board,
        "board": spec.takes_turns and is_board(spec) if board is None else board,
    }
    return [name for name, does in applies.items() if does]
