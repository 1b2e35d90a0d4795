"""The only module that knows what the agents of earlier releases stored. Each function gives today's form of it.

Format 1 is release 1.0's, and format 2 release 1.1's.
"""

import math
from typing import Any

import numpy as np

from agents.compile.adam import ALIGNMENT
from agents.replay.frames import FrameLayout
from agents.settings import REMOVED
from brains.specs import BrainSpec
from brains.trees import Tree, find, merge, stated, without

_EPSILON_KEYS = [f"exploration_{key}" for key in ("schedule", "half_life", "initial_eps", "final_eps", "steps")]
_UNUSED = {  # by algorithm, the hyperparameters that it stored and has no longer
    "dqn": ["recency", "samples_per_insert"],
    "apex": ["recency", "prioritized", *_EPSILON_KEYS],
    "r2d2": ["recency"],
    "sac": ["samples_per_insert"],
}
# Where a release's defaults differ from today's.
_Q_LEARNING_1_1 = {"exploration_persistence": 1, "exploration_half_life": 2000, "advantage_learning": 0.0}
_DEFAULTS_1_1: dict[str, Tree] = {
    "*": {"hyperparameters": {"scale_rewards": False}, "network_settings": {"camera_attention": False}},
    "dqn": {"hyperparameters": {"draw_temperature": 0.0, "tie_tolerance": 0.0, **_Q_LEARNING_1_1}},
    "apex": {"hyperparameters": {"draw_temperature": 0.0}},
    "r2d2": {"hyperparameters": _Q_LEARNING_1_1},
}
_DEFAULTS_1_0: Tree = {
    "team_credit": False,
    "hyperparameters": {
        "batch_size": 64,
        "learning_rate_schedule": "linear",
        "importance_schedule": "linear",
        "weight_decay": 0.0,
        "averaged_updates": 1,
        "clip_targets": False,
        "exploration_schedule": "linear",
        "exploration_persistence": 1,
        "exploration_final_eps": 0.02,
    },
    "network_settings": {"layer_norm": False, "board": False, "subtract_mean_image": False},
}
_R2D2_1_0: Tree = {"hyperparameters": {"batch_size": 16}, "network_settings": {"memory": {"sequence_length": 32}}}


def upgrade_sections(default: Tree, behaviors: dict[str, Tree], version: Any) -> tuple[Tree, dict[str, Tree]]:
    """A config's `default_settings` and `behaviors`. What they leave unsaid stays as their release decided."""
    upgraded = {name: upgrade_section(own, default, version) for name, own in behaviors.items()}
    return without_removed(default) if behaviors else upgrade_section(default, {}, version), upgraded


def upgrade_section(own: Tree, inherited: Tree, version: int, algorithm: str | None = None) -> Tree:
    """A behaviour's section of a config in format `version`, which lay over `inherited`.

    `algorithm` is what a user's class builds on, where its stored state tells.
    """
    said = merge(stated(inherited), stated(own))
    is_1_0 = version == 1 or said.get("defaults_from") == "1.0"
    if is_1_0 and said.get("trainer_type", "auto") == "auto":
        own = own | {"trainer_type": (algorithm := "dqn")}
    algorithm = algorithm or said.get("trainer_type")
    if algorithm in _UNUSED:
        defaults = merge(_DEFAULTS_1_0, _R2D2_1_0 if algorithm == "r2d2" else {}) if is_1_0 else {}
        defaults = merge(merge(_DEFAULTS_1_1["*"], _DEFAULTS_1_1.get(algorithm, {})), defaults)
        own = merge(own, without(defaults, said))
        if find(said, ("behavioral_cloning", "demo_path")) and find(said, ("behavioral_cloning", "steps")) is None:
            own = merge(own, {"behavioral_cloning": {"steps": 20_000}})
    if is_1_0 and "self_play" in said and "team_change" not in said["self_play"]:
        own = merge(own, {"self_play": {"team_change": 5 * said["self_play"].get("save_steps", 20_000)}})
    hyper = said.get("hyperparameters", {})
    if algorithm in ("dqn", "sac") and "samples_per_insert" in hyper:
        steps = hyper.get("batch_size", 128 if algorithm == "sac" else 64) / hyper["samples_per_insert"]
        own = merge(own, {"hyperparameters": {"steps_per_update": max(steps, 0.001)}})
    return without_removed(own, algorithm)


def without_removed(section: Tree, algorithm: str | None = None) -> Tree:
    hyperparameters = dict.fromkeys([*REMOVED.keys() - {"gate"}, *_UNUSED.get(str(algorithm), ())])
    network = dict.fromkeys(["gate", *["board"] * (algorithm in ("r2d2", "sac"))])
    return without(section, {"defaults_from": None, "hyperparameters": hyperparameters, "network_settings": network})


def algorithm_of(state: Any, section: Tree) -> str | None:
    """The built-in algorithm that stored this state, or whose subclass did. None for any other agent."""
    if not (isinstance(state, dict) and {"weights", "learner", "schedule", "generators"} <= state.keys()):
        return None
    if "actor_optimizer" in state:
        return "sac"
    if "lstm.weight_hh_l0" in state["weights"]:
        return "r2d2"
    is_apex = section.get("trainer_type") == "apex" or "target_update_samples" in section.get("hyperparameters", {})
    return "apex" if is_apex else "dqn"


def arrived_at(state: Tree, section: Tree, spec: BrainSpec) -> Tree:
    """The values that the rules of release 1.1 had arrived at, as plain settings. `section` has the stored ones."""
    if "format_version" not in state:  # release 1.0 had no rules
        return {}
    algorithm, said = algorithm_of(state, section), stated(section)
    hyper, is_board = said.get("hyperparameters", {}), "encoder.parts.0.0.kernels" in state["weights"]
    found = _batch(state, hyper) | _persistence(hyper, algorithm, len(spec.actions.ranges))
    if algorithm != "apex":
        found |= _exploration(state["schedule"], hyper, algorithm, said.get("defaults_from") == "1.0")
    if algorithm == "dqn" and is_board and "advantage_learning" not in hyper:
        found["advantage_learning"] = 0.7
    if found.get("advantage_learning") or hyper.get("advantage_learning"):
        found["advantage_limit"] = 1e30
    settings: Tree = {"team_credit": state["team_credit"]}
    if algorithm in ("dqn", "apex"):
        settings["network_settings"] = {"board": is_board}
    if state["horizon"] and find(said, ("reward_signals", "extrinsic", "gamma")) is None:
        gamma, n_step = _discount(state, hyper, algorithm == "sac")
        settings["reward_signals"] = {"extrinsic": {"gamma": gamma}}
        found |= {} if "n_step" in hyper else {"n_step": n_step}
    return settings | {"hyperparameters": found}


def _batch(state: Tree, hyper: Tree) -> Tree:
    """In release 1.1, the batch size doubled soon after the first rewards, and the target period then halved."""
    schedule, samples, updates = state["schedule"], state["learner"]["samples"], state["learner"]["optimizer"]["steps"]
    if "batch_size" not in hyper and updates and samples % updates == 0:  # a user's class, which stored no defaults
        return {"batch_size": samples // updates}
    since = 0 if schedule["found"][1] is None else schedule["steps"] - schedule["found"][1]
    has_doubled = "batch_size" not in hyper and samples > 64 * updates
    if not (has_doubled or 0 < hyper.get("batch_doubles_after", 0) <= since):
        return {}
    found = {"batch_size": min(2 * hyper.get("batch_size", 64), 65_536)}
    if "samples_per_insert" in hyper and "steps_per_update" in hyper:
        found["steps_per_update"] = found["batch_size"] / hyper["samples_per_insert"]
    if "actor_optimizer" not in state:
        found["target_update_period"] = max(hyper.get("target_update_period", 50) // 2, 1)
    return found


def _persistence(hyper: Tree, algorithm: str | None, continuous: int) -> Tree:
    """In release 1.1, the persistence fell with the square of the continuous actions, and was 1 from six on."""
    longest = hyper.get("exploration_persistence", 100 if algorithm in ("apex", "sac") else 1)
    return {"exploration_persistence": max(longest // max(continuous, 1) ** 2, 1) if continuous < 6 else 1}


def _exploration(schedule: Tree, hyper: Tree, algorithm: str | None, is_1_0: bool) -> Tree:
    """The final epsilon, and the half-life with which the plain curve passes through the present one."""
    steps, half_life = schedule["steps"], hyper.get("exploration_half_life", 2000)
    first = hyper.get("exploration_initial_eps", 1.0)
    last = hyper.get("exploration_final_eps", 0.0 if algorithm == "sac" else 0.02)
    if schedule["has_rivals"]:
        share = hyper.get("exploration_against_rivals", 0 if is_1_0 else 2) * schedule["lives"] / max(steps, 1)
        last = max(last, min(share, 0.3, first))
    if is_1_0 or not steps or hyper.get("exploration_schedule", "decay") != "decay" or "exploration_steps" in hyper:
        return {"exploration_final_eps": last}
    hastened = 0 if schedule["has_rivals"] else min(30 * schedule["lives"], 4 * steps)
    explored = min(max(steps, hastened) * max(1 - schedule["costs"][0] / steps, 0), 200 * schedule["rewarded"])
    left = max(1 / (1 + (explored / half_life) ** 2), 1 - steps / max(hyper.get("exploration_min_steps", 0), 1))
    # One that had not begun to fall must not stay there for ever.
    return {"exploration_final_eps": last, "exploration_half_life": steps / math.sqrt(max(1 / left - 1, 1e-6))}


def _discount(state: Tree, hyper: Tree, is_sac: bool) -> tuple[float, int]:
    """Gamma and n, which were fitted to half the longest episode."""
    longest, steps, rewarded = state["horizon"]["counts"]
    timed_out, terminated, is_sparse = state["horizon"]["seen"]
    is_clocked = timed_out and not terminated and 2 * rewarded >= steps and not is_sparse
    low, high = (100, 200 if is_sac else 100) if terminated else (10, 100) if is_clocked else (100, 100)
    horizon = min(max(longest / 2, low), high)
    is_hastened = state["learner"]["optimizer"]["steps"] < hyper.get("hastened_updates", 0)
    return 1 - 1 / horizon, 1 if is_hastened or (is_clocked and is_sac) else min(3, int(horizon // 10))


def upgrade_state(state: Tree, section: Tree, spec: BrainSpec) -> Tree:
    """The state of one of our algorithms, which may have keys of a user's subclass too."""
    if "format_version" not in state:
        state = _state_of_1_0(state, section, spec)
    schedule, learner = state["schedule"], state["learner"]
    limiter = {key: schedule[key] for key in ("steps", "reported", "furthest")} | {"pending": state["owed"]}
    limiter |= {"head_start": 0.0, "renewed_at": None}
    bounds = {"rewards": state["reward_range"], "strength": state["reward_strength"]}
    bounds |= {"rewarded_steps": schedule["rewarded"], "is_pretrained": state["has_borrowed"]}
    bounds |= {"is_renewed": False, "awaited_steps": 0, "earlier_value": 0.0}
    for ring in filter(None, [state["replay"], find(state, ("replay", "teams"))]):
        ring["first_kept"] = 0
    moved = ["schedule", "learner", "actor_optimizer", "owed", "reward_range", "reward_strength", "has_borrowed"]
    return without(state, dict.fromkeys(["format_version", "horizon", *moved])) | {
        "target": learner["target"],
        "samples": learner["samples"],
        "unit": None,
        "optimizers": [learner["optimizer"], *([state["actor_optimizer"]] if "actor_optimizer" in state else [])],
        "limiter": limiter,
        "bounds": bounds,
        "imitating_since": 0 if learner["optimizer"]["steps"] else None,
    }


def _state_of_1_0(state: Tree, section: Tree, spec: BrainSpec) -> Tree:
    learner, replay, rewards = state["learner"], state["replay"], np.zeros(1)
    if replay:
        frames = _frames_of_1_0(replay["frames"], section, spec, state["weights"])
        replay, rewards = replay | {"frames": frames.view(np.uint8).reshape(-1, frames.itemsize)}, frames["reward"]
    moments = np.pad(learner["optimizer"]["moments"], [(0, 0), (0, ALIGNMENT)])  # for the gain, which comes last
    learner = merge(learner, {"optimizer": {"moments": moments}}) | {"target": upgrade_weights(learner["target"])}
    return state | {
        "weights": upgrade_weights(state["weights"]),
        "online": None,
        "learner": learner,
        "schedule": state["schedule"] | {"rewarded": 0},
        "holds": {},
        "has_borrowed": True,  # its weights have learned from rewards that its replay buffer may no longer hold
        "reward_range": [float(rewards.min(initial=0)), float(rewards.max(initial=0)), 0.0, 0.0],
        "reward_strength": 1.0,
        "team_credit": False,
        "replay": replay,
    }


def upgrade_weights(weights: Tree) -> Tree:
    """The weights of release 1.0 lack the gain, which counts only behind normalised layers."""
    return ({"head.gain.logarithm": np.zeros(1, np.float32)} if "head.weights.0" in weights else {}) | weights


def _frames_of_1_0(stored: np.ndarray, section: Tree, spec: BrainSpec, weights: Tree) -> np.ndarray:
    """Records [N] from the stored bytes [N, size], whose actions and masks were columns of the network's output."""
    actions, choices = spec.actions, sum(spec.actions.branches)
    memory = 2 * weights["lstm.weight_hh_l0"].shape[1] if "lstm.weight_hh_l0" in weights else 0
    outputs = len(weights[max(name for name in weights if name.startswith("head.biases."))])
    dueling = find(section, ("hyperparameters", "dueling")) is not False
    bins = (outputs - dueling - choices) // max(len(actions.ranges), 1)
    changed = {"action": (np.int32, (actions.width,)), "mask": (bool, (outputs - dueling,))}
    for mirrored in (False, True):  # a mirror doubles the memory
        frame = FrameLayout(spec, memory, mirrored).dtype
        names = [name for name in frame.names or () if name != "first"]
        old_frame = np.dtype([(name, changed.get(name, frame[name])) for name in names], align=True)
        if old_frame.itemsize == stored.shape[1]:
            break
    old, frames = stored.view(old_frame)[:, 0], np.zeros(len(stored), frame)
    for name in set(names) - changed.keys():
        frames[name] = old[name]
    values = np.concatenate([*map(np.arange, actions.branches), *(np.linspace(*span, bins) for span in actions.ranges)])
    frames["first"] = old["action"][:, 0] < 0
    frames["action"] = np.where(frames["first"][:, None], 0, values[old["action"]])
    if "mask" in names:
        frames["mask"] = old["mask"][:, :choices]
    return frames
