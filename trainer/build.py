"""From a config to brains."""

import logging
from pathlib import Path
from typing import Any

from agents.settings import AgentSettings
from brains.brain import Brain, BrainSet
from brains.errors import UserError
from brains.loop.runner import Runner
from brains.specs import BrainSpec
from brains.trees import find
from trainer.config import RunConfig
from trainer.config.agents import agent_class, make_agent
from trainer.config.behavior import MODELS
from trainer.storage.checkpoint import Checkpoint, donor_path

log = logging.getLogger(__name__)


class BrainMaker:
    """Makes the brains that a config describes."""

    def __init__(self, runner: Runner, config: RunConfig) -> None:
        self._runner = runner
        self._config = config
        self.made: set[Brain] = set()  # the config tells the truth about these
        self._donors: dict[Path, Checkpoint] = {}

    def make_brain_set(self) -> BrainSet:
        """A brain for each behaviour, those that appear late included."""
        config, runner = self._config, self._runner
        runner.specs()
        runner.expect(config.named_behaviors())
        if config.run_settings.mirror and not runner.env.mirrors and not self._has_mirror():
            raise UserError(f"--mirror needs a scene that declares one, and {runner.name} does not. Write a `mirror`.")
        brain_set = BrainSet(factory=self.make_brain)
        for spec in runner.loop.specs.values():
            brain_set.claim(spec)
        self._check_donors(brain_set)
        return brain_set

    def initialize(self, brain_set: BrainSet) -> None:
        """Give the brains that a script made the first weights that the config names."""
        for brain in brain_set.brains():
            if brain not in self.made and (donor := self._donor(brain.name)):
                donor.lend_weights(brain)
        self._check_donors(brain_set)

    def _donor(self, name: str) -> Checkpoint | None:
        if (path := donor_path(self._config, name)) is None:
            return None
        if path not in self._donors:
            self._donors[path] = Checkpoint(path)
        return self._donors[path]

    def _check_donors(self, brain_set: BrainSet) -> None:
        for path, donor in self._donors.items():
            if not set(donor.names()) & set(brain_set.names()):
                raise UserError(f"{path} has none of this environment's brains. It has: {', '.join(donor.names())}.")

    def _has_mirror(self) -> bool:
        return any(self._config.behavior(name).mirror is not None for name in self._runner.loop.specs)

    def make_brain(self, spec: BrainSpec) -> Brain:
        config, defaults, donor = self._config, self._scene_mirror(spec.name), self._donor(spec.name)
        if donor and (kind := find(donor.config, ("behaviors", spec.name, "trainer_type"))) in MODELS:
            defaults["trainer_type"] = kind  # `auto` might choose one that its weights do not fit
        settings = config.behavior(spec.name, defaults, spec)
        if settings.agent:
            _require_a_signal(spec.name, settings.agent)
        brain = Brain(spec.name, [make_agent(spec, settings, config.env_settings.seed, config.torch_settings.device)])
        if donor:
            donor.lend_weights(brain)
        self.made.add(brain)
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

    def remake(self, stored: Checkpoint, learning: bool) -> BrainSet:
        """New brains like a checkpoint's, which have yet to be filled."""
        brains = stored.make_brains(self._config, learning)
        self.made.update(brains)
        return BrainSet(brains, self.make_brain if learning else None)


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
