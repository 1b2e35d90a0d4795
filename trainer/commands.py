"""What each command of the command line does."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agents import Mirror
from brains.envs.sources import is_build, scene_defaults
from brains.envs.wrappers import make_wrappers
from brains.errors import UserError
from brains.specs import BrainSpec
from trainer import texts
from trainer.config import RunConfig, load_config, starter_config
from trainer.configuring import DEFAULT_ENV
from trainer.evaluation import Evaluation
from trainer.mirror_check import MirrorVerdict, check_mirror
from trainer.run_folder import file_name, new_run_id, runs_in
from trainer.saving import Checkpoint
from trainer.trainer import Trainer
from trainer.world import Recipe, World

log = logging.getLogger(__name__)


def training_config(
    path: Path | None, agents: Sequence[str], sets: Sequence[str], flags: Mapping[str, Any]
) -> RunConfig:
    """The file and the flags as one config with a run id, on top of the stored one if the run is resumed."""
    logging.disable(logging.WARNING)  # this first reading only finds the run, so its notes would come twice
    try:
        first = load_config(path, agents=["dqn"], flags=flags)
    finally:
        logging.disable(logging.NOTSET)
    place, source = first.checkpoint_settings, first.env_settings.env_path
    results, stem, base = Path(place.results_dir), _run_stem(source or DEFAULT_ENV), None
    run_id = place.run_id
    if place.resume:
        if run_id is None:
            runs = [
                run for run in runs_in(results) if not source or re.fullmatch(rf"{re.escape(stem)}(-\d+)?", run.name)
            ]
            run_id = runs[-1].name if runs else stem
        base = Checkpoint(results / run_id).config
        # Trainer decides whether the stored environment and its arguments apply.
        base["env_settings"] = {k: v for k, v in base["env_settings"].items() if k not in ("env_path", "env_args")}
    elif run_id is None:
        run_id = stem if place.force else new_run_id(results, stem)
    return load_config(path, base=base, agents=agents, sets=sets, flags={**flags, "checkpoint_settings.run_id": run_id})


def _run_stem(source: str) -> str:
    return file_name(Path(source).stem if is_build(source) else re.split(r"[:/]", source)[-1]).replace("%", "_")


def config_text(config: RunConfig) -> str:
    """The config with every default spelled out."""
    source = config.env_settings.env_path or (None if config.checkpoint_settings.resume else DEFAULT_ENV)
    scene = scene_defaults(source, config.env_settings.env_args).get("behaviors", {})
    return config.to_yaml(scene, {} if config.run_settings.steps or config.run_settings.episodes else scene)


def train(config: RunConfig, show: Callable[[str], None]) -> None:
    """Train as the config says. `show` gets the closing table, also after Ctrl-C."""
    with Trainer(config=config) as trainer:
        settings, brain_set, run = trainer.config.run_settings, trainer.brain_set, trainer._run
        assert run and trainer.run_dir
        log.info("%s", texts.opening(trainer._world, run, trainer.run_dir))
        steps = settings.steps and settings.steps - run.steps
        episodes = settings.episodes and settings.episodes - run.episodes
        before = run.steps
        try:
            if settings.warmup_episodes and not run.resumed:
                trainer.warmup(brain_set, settings.warmup_episodes, settings.max_t)
            window = settings.sliding_window_size
            trainer.train(brain_set, settings.solved_score, episodes, settings.max_t, window, steps=steps)
        except KeyboardInterrupt:
            if trainer._archive:
                show(texts.closing(run, trainer.run_dir, interrupted=True))
            raise
        if run.steps == before:
            log.warning("The run has spent its budget. Raise --steps, --episodes or max_steps to go on.")
        show(texts.closing(run, trainer.run_dir, interrupted=False))


def evaluate(
    checkpoint: str | Path, episodes: int, best: bool = False, video: Path | None = None, flags: Mapping[str, Any] = {}
) -> Evaluation:
    stored = Checkpoint(checkpoint, best)
    keywords = {"config": load_config(flags=flags), "render": video is not None}
    with Trainer._from(stored, None, keywords, learning=False) as trainer:
        log.info("Evaluating %s, from step %s, in %s.", stored.path, f"{stored.steps:,}", trainer._world.name)
        trainer.evaluate(trainer.brain_set, episodes, trainer.config.run_settings.max_t, video=video)
        assert trainer.evaluation
        return trainer.evaluation


def export(checkpoint: str | Path, output: Path, best: bool = False) -> list[Path]:
    """Write a checkpoint's brains as ONNX files. No environment is started."""
    from brains.brain import BrainSet
    from trainer.export import export_brain, unity_notes

    stored = Checkpoint(checkpoint, best)
    config = load_config(base=stored.config, flags={"torch_settings.device": "cpu"})
    brain_set, paths = BrainSet(stored.make_brains(config, learning=False)), []
    stored.fill(brain_set)
    for brain in brain_set.brains():
        for note in unity_notes(brain, make_wrappers(config.env_wrappers)):
            log.warning("%s", note)
        paths += export_brain(brain, output)
    if not paths:
        raise UserError(f"{stored.path} has no brain that can be exported: only dqn, apex and r2d2 can.")
    return paths


@dataclass(frozen=True)
class Inspection:
    specs: Mapping[str, BrainSpec]
    verdicts: list[MirrorVerdict]

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"brains": {name: spec.to_dict() for name, spec in self.specs.items()}}
        if self.verdicts:
            found["mirrors"] = {verdict.brain: {"ok": verdict.ok, **asdict(verdict)} for verdict in self.verdicts}
        return found


def inspect(flags: Mapping[str, Any], write_config: Path | None = None, mirrors_in: Path | None = None) -> Inspection:
    """Start the environment and see what is in it."""
    if write_config and write_config.exists():
        raise UserError(f"{write_config} exists already. Choose another name, or delete it first.")
    logging.disable(logging.WARNING)  # what training would leave out of the config does not matter here
    try:
        config = load_config(mirrors_in, agents=["dqn"], flags=flags)
    finally:
        logging.disable(logging.NOTSET)
    source = config.env_settings.env_path or DEFAULT_ENV
    with closing(World(Recipe(source, config.env_options(), make_wrappers(config.env_wrappers)))) as world:
        world.expect(config.named_behaviors())
        specs, verdicts = dict(world.specs()), []
        if mirrors_in:
            declared = {name: config.behavior(name).mirror for name in specs}
            mirrors = {name: Mirror.model_validate(mirror) for name, mirror in declared.items() if mirror is not None}
            if not mirrors:
                raise UserError(f"{mirrors_in} declares no mirror. Add a `mirror` section to a behaviour.")
            verdicts = check_mirror(world.env, mirrors, seed=config.env_settings.seed)
    if write_config:
        write_config.parent.mkdir(parents=True, exist_ok=True)
        write_config.write_text(starter_config(specs, source), encoding="utf-8")
        log.info("Wrote %s. Train with: %s", write_config, texts.command("train", write_config))
    return Inspection(specs, verdicts)
