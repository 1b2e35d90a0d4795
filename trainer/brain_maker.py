"""From a config to brains, and from brains back to a config."""

import logging
from pathlib import Path
from typing import Any

from agents import DQNAgent
from agents.replay import check_memory
from brains.brain import Brain, BrainSet
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from trainer.assembly import describe_agent, make_agent
from trainer.config import RunConfig, load_config
from trainer.configuring import env_path
from trainer.saving import Checkpoint
from trainer.world import World

log = logging.getLogger(__name__)


def check_fit(brain_set: BrainSet, world: World) -> None:
    """Raises if a brain was made for other sensors or actions."""
    for spec in world.loop.specs.values():
        brain_set.claim(spec)


class BrainMaker:
    """Makes the brains that a config describes."""

    def __init__(self, world: World, config: RunConfig) -> None:
        self._world = world
        self._config = config
        self._made: set[Brain] = set()  # the config tells the truth about these
        self._described: tuple[list[Brain], RunConfig] | None = None
        self._donors: dict[str, Checkpoint] = {}

    def make_brain_set(self) -> BrainSet:
        """A brain for each behaviour, those that appear late included."""
        config, world = self._config, self._world
        specs = world.specs()
        world.expect(config.named_behaviors())
        for name in config.named_behaviors().keys() - config.behaviors.keys() - world.loop.specs.keys():
            raise UserError(f"A lesson waits for behaviour {name!r}, which does not exist. {suggest(name, specs)}")
        if config.run_settings.mirror and not world.env.mirrors and not self._has_mirror():
            raise UserError(f"--mirror needs a scene that declares one, and {world.name} does not. Write a `mirror`.")
        brain_set = BrainSet(factory=self.make_brain)
        check_fit(brain_set, world)
        for path, donor in self._donors.items():
            if not set(donor.names()) & set(brain_set.names()):
                raise UserError(f"{path} has none of this environment's brains. It has: {', '.join(donor.names())}.")
        return brain_set

    def _has_mirror(self) -> bool:
        return any(self._config.behavior(name).mirror is not None for name in self._world.loop.specs)

    def make_brain(self, spec: BrainSpec) -> Brain:
        config, place = self._config, self._config.checkpoint_settings
        settings = config.behavior(spec.name, self._scene_mirror(spec.name))
        brain = Brain(spec.name, [make_agent(spec, settings, config.env_settings.seed, config.torch_settings.device)])
        if (path := settings.init_path or place.initialize_from) and not place.resume:
            if path not in self._donors:
                run = Path(place.results_dir) / path
                self._donors[path] = Checkpoint(run if run.exists() or not Path(path).exists() else path)
            self._donors[path].lend_weights(brain)
        self._made.add(brain)
        return brain

    def _scene_mirror(self, name: str) -> dict[str, Any]:
        wanted = self._config.run_settings.mirror and self._config.behavior(name).mirror is None
        return {"mirror": self._world.env.mirrors[name]} if wanted and name in self._world.env.mirrors else {}

    def adopt(self, brains: list[Brain], learning: bool) -> BrainSet:
        """The set of brains that a checkpoint's config made."""
        self._made.update(brains)
        return BrainSet(brains, self.make_brain if learning else None)

    def give_specs(self, brain_set: BrainSet) -> None:
        """A user's agent need not know its spec, but a checkpoint does."""
        for name, brain in brain_set:
            for agent in brain.agents:
                agent.spec = agent.spec or self._world.loop.specs.get(name)

    def check_ready(self, brain_set: BrainSet, exports: bool) -> None:
        """Before training: all replays must fit at once, and the user should know what Unity will not reproduce."""
        replays = [agent.replay for agent in brain_set.agents() if isinstance(agent, DQNAgent)]
        check_memory(sum(r.nbytes - r.nbytes * len(r) // r.capacity for r in replays), "The brains' replays together")
        if exports:
            from trainer.export import unity_notes

            for brain in brain_set.brains():
                for note in unity_notes(brain, self._world.recipe.wrappers):
                    log.warning("%s", note)

    def describe(self, brain_set: BrainSet) -> RunConfig:
        """The config that makes this world and these brains again."""
        if self._described and self._described[0] == brain_set.brains():
            return self._described[1]
        tree, recipe = self._config.to_dict(), self._world.recipe
        path = env_path(recipe.source) if isinstance(recipe.source, str | Path) else None
        tree["env_settings"] = tree.get("env_settings", {}) | {"env_path": path}
        if not tree.get("env_wrappers") or len(tree["env_wrappers"]) != len(recipe.wrappers):
            tree["env_wrappers"] = [wrapper.entry() for wrapper in recipe.wrappers]
        sections = tree["behaviors"] = dict(tree.get("behaviors", {}))
        for name, brain in brain_set:
            section = sections.get(name, {})
            if brain in self._made:
                sections[name] = section | self._scene_mirror(name)
            else:
                unset = dict.fromkeys(("hyperparameters", "network_settings", "reward_signals", "mirror"))
                kept = {key: value for key, value in section.items() if key not in unset}
                sections[name] = kept | describe_agent(brain.agents[0])
        self._described = brain_set.brains(), load_config(base=tree)
        return self._described[1]
