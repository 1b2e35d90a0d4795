"""What the `reward_signals` of mlagents-learn mean, in our settings.

There a brain learns from the signals that are listed and no other, and GAIL rewards play that is like a recording.
"""

from collections.abc import Callable
from typing import Any

from brains.trees import Keys, Tree, find, merge, nest

EXTRINSIC_STRENGTH = ("reward_signals", "extrinsic", "strength")
DEMO_PATH, STRENGTH, STEPS = (("behavioral_cloning", key) for key in ("demo_path", "strength", "steps"))
# The keys that a translation may set, each with the value that it has when nobody does.
_UNSET: dict[Keys, Any] = {EXTRINSIC_STRENGTH: 1.0, DEMO_PATH: [], STRENGTH: 1.0, STEPS: 0}


def translate_signals(tree: Tree, is_theirs: Callable[[str | None, Tree], bool]) -> tuple[Tree, list[str]]:
    """The config with settings that say what its signals meant, and notes on those.

    `is_theirs` tells by a behaviour's name, None for the defaults, and its merged section whether it is to be read so.
    """
    default, behaviors = tree["default_settings"], {}
    # In mlagents-learn, default_settings have `extrinsic` unless they list signals, and every behaviour inherits it.
    inherits_reward = bool(default) and not default.get("reward_signals")
    shared, notes = _meaning(default, False) if is_theirs(None, default) else ({}, [])
    said = [f"default_settings: {note}" for note in notes]
    for name, own in tree["behaviors"].items():
        whole = merge(default, own)
        settings, own_notes = _meaning(whole, inherits_reward) if is_theirs(name, whole) else ({}, [])
        for keys, unset in _UNSET.items():  # what was derived for the defaults need not hold for this behaviour
            if find(shared, keys) is not None and find(own, keys) is None and own.get(keys[0], {}) is not None:
                own = merge(nest(keys, unset if find(default, keys) is None else find(default, keys)), own)
        behaviors[name] = merge(own, settings)
        said += [f"{name}: {note}" for note in own_notes if note not in notes]
    return tree | {"default_settings": merge(default, shared), "behaviors": behaviors}, said


def _meaning(section: Tree, inherits_reward: bool) -> tuple[Tree, list[str]]:
    """The settings to lay over a whole section, and notes on them."""
    signals = section.get("reward_signals")
    if not (signals and isinstance(signals, dict) and isinstance(section.get("behavioral_cloning"), dict | None)):
        return {}, []  # nothing to translate, or a fault that validation names
    has_reward = inherits_reward or "extrinsic" in signals
    settings, notes = _from_gail(section, has_reward)
    if not has_reward:
        settings = merge(settings, nest(EXTRINSIC_STRENGTH, 0.0))
        notes.append(
            "its reward_signals have no `extrinsic`, so as in mlagents-learn it does not learn from the game's reward. "
            "Add `extrinsic: {}` if it should."
        )
    return settings, notes


def _from_gail(section: Tree, has_reward: bool) -> tuple[Tree, list[str]]:
    gail = find(section, ("reward_signals", "gail"))
    if not find(gail, ("demo_path",)) or gail.get("strength") == 0:
        return {}, []
    if cloned := find(section, DEMO_PATH):
        notes = ["gail.demo_path is not read, as behavioral_cloning has its own."] * (cloned != gail["demo_path"])
        if has_reward or not find(section, STEPS):
            return {}, notes
        return nest(STEPS, 0), [*notes, "behavioral_cloning does not fade, as it stands in for gail, which never does."]

    settings = nest(DEMO_PATH, gail["demo_path"])
    if section.get("behavioral_cloning"):  # which says how to learn from them
        return settings, []
    if str(gail.get("use_actions")).lower() == "true":
        strength = 1.0 if gail.get("strength") is None else gail["strength"]
        return merge(settings, nest(STRENGTH, strength)), [f"gail's recordings are imitated with strength {strength}."]
    note = (
        "gail has no `use_actions: true`, so its recorded actions are not imitated. The recordings only add to the "
        "steps that it learns from."
    )
    return merge(settings, nest(STRENGTH, 0.0)), [note]
