"""From a config to brains, and from brains back to a config."""

import logging
from pathlib import Path
from typing import Any

from agents.base import Agent
from agents.registry import AGENTS
from agents.replay.ring import check_memory
from brains.brain import Brain, BrainSet
from brains.errors import UserError, suggest
from brains.loop.runner import Runner
from brains.specs import BrainSpec
from trainer.config import RunConfig, load_config
from trainer.config.agents import agent_class, describe_agent, make_agent
from trainer.config.behavior import AGENT_SECTIONS, MODELS
from trainer.config.tree import find
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.resuming import env_path

log = logging.getLogger(__name__)


class BrainMaker:
    """Makes the brains that a config describes."""

    def __init__(self, runner: Runner, config: RunConfig) -> None:
        self._runner = runner
        self._config = config
        self._made: set[Brain] = set()  # the config tells the truth about these
        self._described: tuple[list[Brain], RunConfig] | None = None
        self._donors: dict[str, Checkpoint] = {}

    def make_brain_set(self) -> BrainSet:
        """A brain for each behaviour, those that appear late included."""
        config, runner = self._config, self._runner
        runner.specs()
        runner.expect(config.named_behaviors())
        if config.run_settings.mirror and not runner.env.mirrors and not self._has_mirror():
            raise UserError(f"--mirror needs a scene that declares one, and {runner.name} does not. Write a `mirror`.")
        brain_set = BrainSet(factory=self.make_brain)
        self.check(brain_set)
        self._check_lessons(brain_set)
        for path, donor in self._donors.items():
            if not set(donor.names()) & set(brain_set.names()):
                raise UserError(f"{path} has none of this environment's brains. It has: {', '.join(donor.names())}.")
        return brain_set

    def _check_lessons(self, brain_set: BrainSet) -> None:
        """A lesson that waits for no brain would never end."""
        for name, place in self._config.named_behaviors().items():
            if name not in self._config.behaviors and name not in brain_set:
                known = suggest(name, brain_set.names())
                raise UserError(f"{place}: a lesson waits for behaviour {name!r}, which has no brain. {known}")

    def _has_mirror(self) -> bool:
        return any(self._config.behavior(name).mirror is not None for name in self._runner.loop.specs)

    def make_brain(self, spec: BrainSpec) -> Brain:
        config, place = self._config, self._config.checkpoint_settings
        defaults, donor = self._scene_mirror(spec.name), None
        if (path := config.behavior(spec.name).init_path or place.initialize_from) and not place.resume:
            if path not in self._donors:
                run = Path(place.results_dir) / path
                self._donors[path] = Checkpoint(run if run.exists() or not Path(path).exists() else path)
            donor = self._donors[path]
            if (kind := find(donor.config, ("behaviors", spec.name, "trainer_type"))) in MODELS:
                defaults["trainer_type"] = kind  # `auto` might choose one that its weights do not fit
        settings = config.behavior(spec.name, defaults, spec)
        brain = Brain(spec.name, [make_agent(spec, settings, config.env_settings.seed, config.torch_settings.device)])
        if donor:
            donor.lend_weights(brain)
        self._made.add(brain)
        return brain

    def _scene_mirror(self, name: str) -> dict[str, Any]:
        settings, mirrors = self._config.behavior(name), self._runner.env.mirrors
        if not self._config.run_settings.mirror or settings.mirror is not None or name not in mirrors:
            return {}
        cls = agent_class(settings, name)
        if cls.has_budget and not cls.Settings:
            log.warning("--mirror is left out for %r. Give a class of your own a `mirror` section.", name)
            return {}
        return {"mirror": mirrors[name]}

    def adopt(self, brains: list[Brain], learning: bool) -> BrainSet:
        """The set of brains that a checkpoint's config made."""
        self._made.update(brains)
        return BrainSet(brains, self.make_brain if learning else None)

    def check(self, brain_set: BrainSet) -> None:
        """Raises unless these brains can play in the environment."""
        runner = self._runner
        if not isinstance(brain_set, BrainSet):
            raise UserError(f"Pass the brains as BrainSet([Brain(NAME, [agent])]), not a {type(brain_set).__name__}.")
        if not len(brain_set) and not brain_set.factory:
            raise UserError(f"The BrainSet is empty. The behaviours are: {', '.join(runner.specs())}.")
        for agent in brain_set.agents():
            if not isinstance(agent, Agent):
                raise UserError(f"{agent!r} is no agent. Make an instance of a subclass of agents.Agent.")
            names = [name for name, brain in brain_set if any(agent is other for other in brain.agents)]
            if len(names) > 1 and agent.follows_slots:
                raise UserError(
                    f"{' and '.join(names)} share one agent, which would mix their lives. Give each its own."
                )
        runner.expect(dict.fromkeys(brain_set.names(), "The BrainSet"))
        for spec in runner.loop.specs.values():
            brain_set.claim(spec)

    def check_ready(self, brain_set: BrainSet, exports: bool) -> None:
        """Before training: all replays must fit at once, and the user should know what Unity will not reproduce."""
        self._check_lessons(brain_set)
        check_memory(sum(agent.bytes_to_come() for agent in brain_set.agents()), "The brains' replays together")
        if exports:
            from trainer.export import unity_notes

            for brain in brain_set.brains():
                for note in unity_notes(brain, self._runner.env_factory.wrappers):
                    log.warning("%s", note)

    def describe(self, brain_set: BrainSet) -> RunConfig:
        """The config that makes this environment and these brains again."""
        if self._described and self._described[0] == brain_set.brains():
            return self._described[1]
        tree, env_factory = self._config.to_dict(), self._runner.env_factory
        path = env_path(env_factory.source) if isinstance(env_factory.source, str | Path) else None
        tree["env_settings"] = tree.get("env_settings", {}) | {"env_path": path}
        if not tree.get("env_wrappers") or len(tree["env_wrappers"]) != len(env_factory.wrappers):
            tree["env_wrappers"] = [wrapper.entry() for wrapper in env_factory.wrappers]
        # A copy of the config must not overwrite or resume a run unasked.
        place = tree.get("checkpoint_settings", {})
        tree["checkpoint_settings"] = {
            key: value for key, value in place.items() if key not in ("force", "resume", "trust")
        }
        sections = tree["behaviors"] = dict(tree.get("behaviors", {}))
        for name, brain in brain_set:
            section, agent = sections.get(name, {}), brain.agents[0]
            if brain in self._made and type(agent) not in AGENTS.values():  # only the config knows its keywords
                sections[name] = section
            else:
                kept = {key: value for key, value in section.items() if key not in AGENT_SECTIONS}
                sections[name] = kept | describe_agent(agent)
        self._described = brain_set.brains(), load_config(base=tree, notes=False)
        return self._described[1]
