"""What only mlagents-learn knows, and how it is taken out of a config."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from brains.errors import UserError
from brains.trees import Keys, Tree, dotted, find, merge, nest, without
from trainer.config.their_signals import translate_signals

THEIR_SAC = "sac of mlagents-learn"  # a section for SAC that another algorithm is to run
FOREIGN_TRAINERS = ("ppo", "poca", "a2c", THEIR_SAC)

_ON_POLICY = {"beta", "beta_schedule", "epsilon", "epsilon_schedule", "lambd", "num_epoch", "shared_critic"}
_OFF_POLICY = {"reward_signal_steps_per_update", "gamma", "target_update_interval"}
_NETWORK = {"vis_encode_type", "goal_conditioning_type", "deterministic"}
_IN_BEHAVIOR: dict[Keys, set[str]] = {
    (): {"time_horizon", "threaded", "even_checkpoints", "framework"},
    ("behavioral_cloning",): {"batch_size", "num_epoch", "samples_per_update"},
    ("hyperparameters",): _ON_POLICY | _OFF_POLICY,
    ("network_settings",): _NETWORK,
    ("reward_signals",): {"curiosity", "gail"},
    ("reward_signals", "extrinsic"): {"network_settings"},
    ("reward_signals", "rnd"): {"gamma", "encoding_size"},
    ("reward_signals", "rnd", "network_settings"): _NETWORK | {"normalize", "memory"},
}
_IN_RUN: dict[Keys, set[str]] = {
    (): {"debug"},
    ("checkpoint_settings",): {"load_model", "train_model"},
}
_BASE_PORT, _LOAD = ("env_settings", "base_port"), ("checkpoint_settings", "load_model")
_RND = ("reward_signals", "rnd")
# Hyperparameters that are spelt like ours, but mean something else there or were tuned for another algorithm.
_TUNED = {"learning_rate", "learning_rate_schedule", "batch_size", "tau", "steps_per_update", "init_entcoef"}
_REPLAY = {"buffer_size", "buffer_init_steps", "save_replay_buffer"}  # these carry over from SAC
# What a network needs depends on the algorithm. With PPO's, PushBlock takes twice the steps.
_SIZED_FOR_PPO = {"hidden_units", "num_layers", "normalize"}
_REMARKS = {
    "network_settings.hidden_units": "chosen for PPO; to keep it, use --set",
    "reward_signals.gail": "GAIL itself is not run; see behavioral_cloning",
    "reward_signals.curiosity": "see reward_signals.rnd",
    "hyperparameters.gamma": "see reward_signals.extrinsic.gamma",
    "hyperparameters.target_update_interval": "see target_update_period",
    "deterministic": "a flag of the command that wrote the file",
    "checkpoint_settings.inference": "a flag of the command that wrote the file",
    "checkpoint_settings.force": "a flag of the command that wrote the file",
    "checkpoint_settings.resume": "a flag of the command that wrote the file",
    "reward_signals.rnd.strength": "here it scales a normalised error, and is 1 by default",
}
# A behaviour's keys in the layout from before mlagents 0.17, which had no `behaviors` section.
_FLAT = {"trainer", "use_recurrent", "batch_size", "buffer_size", "hidden_units", "max_steps", "time_horizon"}


def foreign_keys(parents: Keys) -> set[str]:
    """The keys that only mlagents-learn has in this section of a behaviour or of the run."""
    return _IN_BEHAVIOR.get(parents, set()) | _IN_RUN.get(parents, set())


def refuse_flat_layout(tree: Tree, sections: Collection[str], source: object) -> None:
    """`sections` are those that a config may have today."""
    flat = any(isinstance(section, dict) and _FLAT & section.keys() for section in tree.values())
    names = {name for name in tree if not difflib.get_close_matches(name, sections, cutoff=0.8)}
    if flat and names == tree.keys():
        raise UserError(
            f"{source} has the flat layout from before mlagents 0.17, with no `behaviors:` section. Convert it with "
            f"`python -m mlagents.trainers.upgrade_config {source} new.yaml` where mlagents is installed, "
            "or start from the file that `trainer inspect --env ENV --write-config new.yaml` writes."
        )


def is_written_for_it(tree: Tree) -> bool:
    """Whether a config file was written for mlagents-learn, or by it."""
    sections = [tree.get("default_settings"), *(tree.get("behaviors") or {}).values()]
    return _is_record(tree) or any(_is_theirs(each, _trainer_type(each), False) for each in filter(None, sections))


def _is_record(tree: Tree) -> bool:
    """Whether it is the configuration.yaml of one of its runs."""
    place = tree.get("checkpoint_settings")
    return isinstance(place, dict) and bool({"train_model", "load_model"} & place.keys())


def translate(tree: Tree, is_replaced: Callable[[str | None, str], bool]) -> tuple[Tree, list[str], list[str]]:
    """A file's sections without what only mlagents-learn knows, the keys that were left out, and further notes.

    SAC's own values carry over, unless `is_replaced` says that a behaviour gets another algorithm than the one named.
    """
    left_out: set[str] = set()
    place: Any = tree.get("checkpoint_settings")
    is_record = _is_record(tree)
    if is_record:  # mlagents-learn wrote it, with the flags of one command that concerned its own files
        is_by_hand = not {"train_model", "load_model"} <= place.keys()  # it writes both
        flags = ["force", "resume", "initialize_from", *([] if is_by_hand else ["inference"])]
        left_out |= {f"checkpoint_settings.{flag}" for flag in flags if find(place, (flag,))}
        tree = without(tree, {"checkpoint_settings": dict.fromkeys(flags)})
        if find(tree, _BASE_PORT) == 5005:  # its default, which it never uses for the Editor
            tree = without(tree, nest(_BASE_PORT, None))
        if is_by_hand and place.get("load_model") is True:
            tree = merge(without(tree, nest(_LOAD, None)), {"checkpoint_settings": {"resume": True}})
            left_out.discard("checkpoint_settings.resume")
    tree = _strip(tree, _IN_RUN, left_out)
    default, behaviors = tree["default_settings"], tree["behaviors"]
    default_type = _trainer_type(default)
    types = {name: _trainer_type(section, default_type) for name, section in behaviors.items()}
    recurrent = []
    for name, section in {None: {}, **behaviors}.items():
        remembers = find(merge(default, section), ("network_settings", "memory")) is not None
        if types.get(name, default_type) != "sac":  # type: ignore[arg-type]
            continue
        if is_replaced(name, "recurrent_sac" if remembers else "sac"):
            types, default_type = (types, THEIR_SAC) if name is None else (types | {name: THEIR_SAC}, default_type)
        elif remembers:
            recurrent.append(name)
    if default_type is None and types and all(kind in FOREIGN_TRAINERS for kind in types.values()):
        default_type = min(types.values())  # it was written for these behaviours; SAC, which keeps the most, is last

    def has_their_signals(name: str | None, section: Tree) -> bool:
        kind = default_type if name is None else types[name]
        only_theirs = any(find(section, ("reward_signals", key)) is not None for key in ("gail", "curiosity"))
        return ":" not in str(kind) and (only_theirs or _is_theirs(section, kind, is_record))

    tree, notes = translate_signals(tree, has_their_signals)
    default, behaviors = tree["default_settings"], tree["behaviors"]
    tree["default_settings"] = _behavior(default, default_type, is_record, left_out)
    tree["behaviors"] = {name: _behavior(own, types[name], is_record, left_out) for name, own in behaviors.items()}
    for name in recurrent:
        tree, notes = _without_batch_size(tree, name, notes)
    for name, kind in types.items():
        if kind in FOREIGN_TRAINERS:
            tree["behaviors"][name]["trainer_type"] = kind
    if default_type in FOREIGN_TRAINERS and _trainer_type(default):
        tree["default_settings"]["trainer_type"] = default_type
    return tree, [f"{key} ({_REMARKS[key]})" if key in _REMARKS else key for key in sorted(left_out)], notes


def _without_batch_size(tree: Tree, name: str | None, notes: list[str]) -> tuple[Tree, list[str]]:
    """Drop the batch size of a behaviour, or with None all, whose SAC has a memory.

    There it counts steps, and here sequences.
    """
    root = ("default_settings",) if name is None else ("behaviors", name)
    keys = ("hyperparameters", "batch_size")
    if find(merge(tree["default_settings"], find(tree, root)), keys) is None:
        return tree, notes
    tree = without(tree, nest((*root, *keys), None))
    if find(tree["default_settings"], keys) is not None:  # which the behaviour would inherit
        tree = merge(tree, nest((*root, *keys), None))
    note = (
        f"{dotted((*root, *keys))} is left out: for `sac` it counts steps, but SAC with a memory learns from whole "
        "sequences. To set their number, write `trainer_type: recurrent_sac`."
    )
    return tree, [*notes, note]


def half_converted(section: Tree) -> list[str]:
    """What may still have PPO's value in a section whose `trainer_type` alone was changed to one of ours."""
    if (
        section.get("trainer_type") not in ("dqn", "apex", "r2d2", "sac", "recurrent_sac")
        or _trainer_type(section | {"trainer_type": None}) is None
    ):
        return []
    return [key for key in sorted(_TUNED | _REPLAY) if find(section, ("hyperparameters", key)) is not None]


def _trainer_type(section: Tree, inherited: Any = None) -> Any:
    """mlagents-learn's default is PPO, which a section without a type betrays by its hyperparameters."""
    looks_like_ppo = any(find(section, ("hyperparameters", key)) is not None for key in _ON_POLICY)
    return section.get("trainer_type") or inherited or ("ppo" if looks_like_ppo else None)


def _is_theirs(section: Tree, trainer_type: Any, is_record: bool) -> bool:
    """Whether a section was written for mlagents-learn, where `reward_signals` mean something else than here."""
    is_their_sac = trainer_type == "sac" and "time_horizon" in section
    has_their_rnd = any(find(section, (*_RND, key)) for key in _IN_BEHAVIOR[_RND])
    return is_record or trainer_type in FOREIGN_TRAINERS or is_their_sac or has_their_rnd


def _behavior(section: Tree, trainer_type: Any, is_record: bool, left_out: set[str]) -> Tree:
    foreign = defaultdict(set, _IN_BEHAVIOR)
    if trainer_type in FOREIGN_TRAINERS:
        foreign[("hyperparameters",)] = (
            _ON_POLICY | _OFF_POLICY | _TUNED | (set() if trainer_type == THEIR_SAC else _REPLAY)
        )
        foreign[("network_settings",)] = _NETWORK | (set() if trainer_type == THEIR_SAC else _SIZED_FOR_PPO)
    elif ":" in str(trainer_type):  # a user's class may take any setting
        foreign = defaultdict(set, {keys: _IN_BEHAVIOR[keys] for keys in [(), ("behavioral_cloning",)]})
    if is_record:
        foreign[()] = foreign[()] | {"init_path"} | ({"deterministic"} if section.get("deterministic") else set())
    # Their strength scales a raw summed error, whose size depends on the game, so no factor converts it. 0 stays off.
    if foreign[_RND] and _is_theirs(section, trainer_type, is_record) and find(section, (*_RND, "strength")):
        foreign[_RND] = foreign[_RND] | {"strength"}
    width = find(section, (*_RND, "encoding_size"))
    if foreign[_RND] and width and not find(section, (*_RND, "network_settings")):
        section = merge(section, nest(_RND, {"encoding_size": None, "network_settings": {"hidden_units": width}}))
    return _strip(section, foreign, left_out)


def _strip(tree: Tree, foreign: dict[Keys, set[str]], left_out: set[str]) -> Tree:
    for parents, keys in foreign.items():
        for key in keys:
            if find(tree, (*parents, key)) is not None:
                left_out.add(dotted((*parents, key)))
        if isinstance(find(tree, parents), dict):
            tree = without(tree, nest(parents, dict.fromkeys(keys)))
    return tree
