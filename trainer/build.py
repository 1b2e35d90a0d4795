"""From a config to brains."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agents.settings import AgentSettings
from brains.brain import Brain
from brains.errors import UserError
from brains.loop.runner import Runner
from brains.recordings import read_recordings, recordings_for
from brains.specs import BrainSpec
from brains.trees import dotted, merge
from trainer.config import RunConfig, load_config
from trainer.config.agents import agent_class, make_agent
from trainer.config.parameters import behavior_name

log = logging.getLogger(__name__)


def played_specs(runner: Runner, config: RunConfig) -> list[BrainSpec]:
    """The environment's behaviours, which must include those that the config names."""
    runner.specs()
    runner.expect(config.named_behaviors())
    specs = runner.loop.specs
    asks_for_mirror = config.run_settings.mirror and not runner.env.mirrors
    if asks_for_mirror and all(config.behavior(name).mirror is None for name in specs):
        raise UserError(f"--mirror needs a scene that declares one, and {runner.name} does not. Write a `mirror`.")
    return list(specs.values())


def recorded_specs(config: RunConfig) -> list[BrainSpec]:
    """The behaviours of a run on recordings alone: those that the config names, or else those of the recordings."""
    paths = config.demo_paths()
    if shared := paths.pop("", None):
        paths = paths or {recording.spec.name: shared for recording in read_recordings(*shared)}
    return [replace(recordings_for(name, own)[0].spec, name=name) for name, own in paths.items()]


def new_brain(spec: BrainSpec, config: RunConfig, mirrors: Mapping[str, Any], defaults: Mapping[str, Any]) -> Brain:
    """`mirrors` are those that the scene declares, by behaviour. `defaults` lie under the behaviour's own settings."""
    settings = config.behavior(spec.name, {**_scene_mirror(spec.name, config, mirrors), **defaults}, spec)
    if settings.agent:
        _require_a_signal(spec.name, settings.agent)
        _note_choice(spec, config, defaults)
    return Brain(spec.name, [make_agent(spec, settings, config.env_settings.seed, config.torch_settings.device)])


def _note_choice(spec: BrainSpec, config: RunConfig, defaults: Mapping[str, Any]) -> None:
    """What `auto` has done about settings that suit one algorithm only. Before the game is seen, that is not known."""
    name = behavior_name(spec.name)
    written = merge(merge(defaults, config.default_settings), config.behaviors.get(name, {}))
    if written.get("trainer_type") not in (None, "auto"):
        return
    settings, left_out = config.resolve(name, defaults, spec)
    for keys in sorted(left_out.keys() - config.resolve(name)[1].keys()):
        log.warning(
            "%s is left out for %s (%s): only %s uses it.", dotted(keys), name, settings.trainer_type, left_out[keys]
        )
    usual = load_config().behavior(name, {"network_settings": settings.network_settings}, spec).trainer_type
    if usual != settings.trainer_type:
        log.warning("%r gets %s, as it has a setting that %s does not use.", name, settings.trainer_type, usual)


def _scene_mirror(name: str, config: RunConfig, mirrors: Mapping[str, Any]) -> dict[str, Any]:
    settings = config.behavior(name)
    if not config.run_settings.mirror or settings.mirror is not None or name not in mirrors:
        return {}
    cls = agent_class(settings, name)
    if cls.has_budget and not cls.Settings:
        log.warning("--mirror is left out for %r. Give a class of your own a `mirror` section.", name)
        return {}
    return {"mirror": mirrors[name]}


def _require_a_signal(name: str, settings: AgentSettings) -> None:
    """A config of mlagents-learn may have had only signals that are not run here."""
    signals, cloning = settings.reward_signals, settings.behavioral_cloning
    imitates = cloning and cloning.demo_path and cloning.strength
    if not (signals.extrinsic.strength or (signals.rnd and signals.rnd.strength) or imitates):
        raise UserError(
            f"{name!r} has nothing to learn from: neither the game's reward, nor RND, nor recorded actions. Give its "
            "reward_signals an `extrinsic` with a strength above 0. Or, to imitate the recordings of `gail`, give that "
            "`use_actions: true`. Or write `rnd: {}` in place of `curiosity`."
        )
