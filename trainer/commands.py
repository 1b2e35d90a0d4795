"""What each command of the command line does."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from agents.settings import Mirror
from brains.envs.opening import env_path, is_build, scene_defaults
from brains.envs.wrappers.builtin import make_wrappers
from brains.errors import EditorStopped, UserError
from brains.loop.runner import DEFAULT_ENV, EnvFactory, Runner
from brains.recordings import describe_recordings
from brains.specs import BrainSpec
from brains.trees import find
from trainer.cloning import clone
from trainer.config import RunConfig, load_config, starter_config
from trainer.config.flags import split_set
from trainer.config.load import ConfigFile, whereabouts
from trainer.config.parameters import behavior_name
from trainer.config.reader import read
from trainer.config.sections import RunSettings
from trainer.display import messages
from trainer.export import export_brain, stored_replays, unity_notes
from trainer.export.drawing import check_temperature
from trainer.findings import Checkup, check_game
from trainer.implied import implied_flags
from trainer.inference import infer
from trainer.models import holds_models
from trainer.restore import brains_to_play
from trainer.resuming import is_cloning, resumed_config
from trainer.session import Session
from trainer.storage import trust
from trainer.storage.checkpoint import Checkpoint, newest_whole
from trainer.storage.run_folder import (
    check_replaceable,
    file_name,
    find_checkpoint,
    new_run_id,
    path_for,
    run_path,
    runs_in,
)
from trainer.symmetry.check import STEPS, MirrorVerdict, check_mirror, find_mirror
from trainer.trainer import Trainer
from trainer.training.evaluation import Evaluation
from trainer.training.state import RunState

log = logging.getLogger(__name__)

INSPECTED_STEPS = 1500  # at most, in the search for late behaviours: some three seconds of a real game


def training_config(
    path: Path | None = None,
    agents: Sequence[str] = (),
    sets: Sequence[str] = (),
    flags: Mapping[str, Any] = {},
    demos: Sequence[str] = (),
) -> RunConfig:
    """The file and the flags as one config with a run id. A `Session` lays it over that of a resumed run."""
    for text in sets:  # first, as a value after a space has been taken for the config's path
        split_set(text)
    file = ConfigFile.read(path) if path else None
    flags = {**flags, **implied_flags(file, sets, flags, demos)}
    where = whereabouts(file, sets, flags)
    place, base = where.checkpoint_settings, None
    recorded = [*demos, *(str(paths[0]) for paths in where.demo_paths().values())]
    run_id = _default_run_id(where, recorded) if place.run_id is None else place.run_id
    if place.fresh_replay and not place.resume:
        raise UserError("--fresh-replay empties the replay buffer of a run that you resume. Add --resume.")
    if place.resume:  # which keys are valid depends on the run's algorithms
        stored = newest_whole(run_path(Path(place.results_dir), run_id))
        base = _agent_types(stored.config)
        # These types will pass for the user's own from here on, so those that the user does not name are checked now.
        named = {trust.Launch("imports", text.rpartition("=")[2]) for text in (*agents, *sets)}
        named |= trust.launches(file.tree) if file else set()
        trust.check(stored.path, trust.launches(base) - named, place.trust)
    flags = {**flags, "checkpoint_settings.run_id": run_id}
    return load_config(file, base=base, agents=agents, sets=sets, flags=flags, demos=demos)


def _agent_types(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The least config that gives each behaviour its stored algorithm, so that a file's other default still shows."""
    default = stored["default_settings"].get("trainer_type", "auto")
    types = {name: section.get("trainer_type", default) for name, section in stored["behaviors"].items()}
    implied = "dqn" if default == "auto" else default  # the stored keys lead `auto` back to it
    own = {name: {} if kind == implied else {"trainer_type": kind} for name, kind in types.items()}
    return {"default_settings": {"trainer_type": default}, "behaviors": own}


def _default_run_id(config: RunConfig, recorded: Sequence[str]) -> str:
    """The environment's or recording's name, made unique for a new run. To resume, the newest run of it, or of any."""
    place, source = config.checkpoint_settings, config.env_settings.env_path
    source = source or next((text.rpartition("=")[2] for text in recorded), None)
    results, stem = Path(place.results_dir), _run_stem(source or DEFAULT_ENV)
    if not place.resume:
        return stem if place.force else new_run_id(results, stem)
    runs = reversed(runs_in(results))
    return next((run.name for run in runs if not source or _is_run_of(run, source)), stem)


def _is_run_of(run: Path, source: str) -> bool:
    """Whether the run was made in this environment, by its name, which outlasts a move of the game, or its config."""
    if re.fullmatch(rf"{re.escape(_run_stem(source))}(-\d+)?", run.name):
        return True
    with suppress(UserError):
        return find(read(run / "configuration.yaml")[0], ("env_settings", "env_path")) == env_path(source)
    return False


def _run_stem(source: str) -> str:
    return file_name(Path(source).stem if is_build(source) else re.split(r"[:/]", source)[-1]).replace("%", "_")


def config_text(config: RunConfig) -> str:
    """The config with every default spelled out."""
    place, source = config.checkpoint_settings, config.env_settings.env_path
    if place.resume:
        stored = newest_whole(Path(place.results_dir) / str(place.run_id))
        config, source = resumed_config(stored, config, source, needs_env=not is_cloning(config, stored))
    if config.default_settings.get("trainer_type", "auto") == "auto" and not place.resume:
        log.info("`auto` is shown as for discrete actions. For continuous ones it is sac: add --agent sac to see that.")
    source = source or DEFAULT_ENV
    scene = scene_defaults(source, config.env_settings.env_args).get("behaviors", {})
    return config.to_yaml(scene, {} if config.run_settings.steps or config.run_settings.episodes else scene)


def train(config: RunConfig, show: Callable[[str], None]) -> None:
    """Train as the config says. `show` gets the closing table, also after Ctrl-C."""
    if config.checkpoint_settings.run_id is None:
        raise UserError("Give the run a checkpoint_settings.run_id, as training_config does.")
    if config.checkpoint_settings.inference:
        return infer(config, show)
    with closing(Session(config, config.env_settings.env_path, may_clone=True)) as session, session.in_use():
        if session.is_cloning:
            show(clone(session))
        else:
            _train_in_environment(session, show)


def _train_in_environment(session: Session, show: Callable[[str], None]) -> None:
    trainer, settings = Trainer(session), session.config.run_settings
    session.runner.glance(session.config.named_behaviors())
    run, folder = session.run_to_train(trainer.brain_set), trainer.run_dir
    assert folder
    log.info("%s", messages.opening(session.runner, run, folder))
    for name in (name for name in run.brain_set.names() if session.config.behavior(name).deterministic):
        log.warning("%r is deterministic, so it tries nothing new. To explore, use --set deterministic=false.", name)
    steps = settings.steps and settings.steps - run.steps
    episodes = settings.episodes and settings.episodes - run.rounds
    before = run.steps
    try:
        if settings.warmup_episodes and not run.resumed:
            trainer.warmup(run.brain_set, settings.warmup_episodes, settings.max_t)
        window = settings.sliding_window_size
        trainer.train(run.brain_set, settings.solved_score, episodes, settings.max_t, window, steps=steps)
    except KeyboardInterrupt:
        if session.writer and session.writer.is_open:
            show(messages.closing(run, folder, interrupted=True))
        raise
    if run.steps == before:
        log.warning("%s", _spent(settings, run))
    show(messages.closing(run, folder, interrupted=False))


def _spent(settings: RunSettings, run: RunState) -> str:
    """Which limits keep a resumed run from going on."""
    limits = {"steps": (settings.steps, run.steps), "episodes": (settings.episodes, run.rounds)}
    cures = [
        f"Raise --{key} above {limit:,}, or lift that limit with --set run_settings.{key}=null."
        for key, (limit, made) in limits.items()
        if limit and made >= limit
    ]
    return " ".join(["The run has spent its budget.", *(cures or ["Raise its brains' limit with --set max_steps=N."])])


def evaluate(
    checkpoint: str | Path,
    episodes: int,
    best: bool = False,
    video: Path | None = None,
    flags: Mapping[str, Any] = {},
    opponent: str | None = None,
    record: Path | None = None,
    deterministic: bool = False,
    temperature: float = 1.0,
) -> Evaluation:
    """Score a checkpoint in the environment that it names, or it or ONNX files in that of `flags`."""
    check_temperature(temperature)
    config = load_config(flags=flags)
    with Trainer.load(checkpoint, best=best, learning=False, config=config, render=video is not None) as trainer:
        runner = trainer.session.runner
        if not holds_models(checkpoint):
            file, steps = find_checkpoint(checkpoint, best), trainer.session.run_of().steps
            log.info("Evaluating %s, from step %s, in %s.", file, f"{steps:,}", runner.name)
        if runner.pool.external and not trainer.config.engine_settings.time_scale:
            log.info("The game runs at normal speed. For a quicker result, add --time-scale 20, or lower --episodes.")
        trainer.evaluate(
            trainer.brain_set,
            episodes,
            trainer.config.run_settings.max_t,
            video=video,
            opponent=opponent,
            record=record,
            deterministic=deterministic,
            temperature=temperature,
        )
        assert trainer.evaluation
        return trainer.evaluation


def export(
    checkpoint: str | Path,
    output: Path,
    best: bool = False,
    trust: bool = False,
    ml_agents: str | None = None,
    temperature: float = 1.0,
) -> list[Path]:
    """Write a checkpoint's brains as ONNX files. No environment is started."""
    if output.suffix.lower() == ".onnx" and not output.is_dir():
        raise UserError(f"--output names a folder, such as {output.parent}. Each model gets its behaviour's name.")
    stored = Checkpoint(checkpoint, best)
    brain_set, paths = brains_to_play(stored, "cpu", trust), []
    for name in brain_set.names():
        check_replaceable(path_for(output, name, ".onnx"))
    replays = stored_replays(stored)
    for brain in brain_set.brains():
        for note in unity_notes(brain, make_wrappers(stored.run_config.env_wrappers)):
            log.warning("%s", note)
        paths += export_brain(brain, output, ml_agents, temperature, replay=replays.get(brain.name))
    if not paths:
        raise UserError(f"{stored.path} has no brain that can be exported: only one with a network can, such as dqn.")
    return paths


@dataclass(frozen=True)
class Inspection:
    specs: Mapping[str, BrainSpec]
    verdicts: list[MirrorVerdict]
    mirror_config: str = ""  # YAML with the mirrors that were found
    checkup: Checkup | None = None

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"brains": {name: spec.to_dict() for name, spec in self.specs.items()}}
        if self.verdicts:
            found["mirrors"] = {
                each.brain: {"ok": each.ok, "verdict": each.verdict, **asdict(each)} for each in self.verdicts
            }
        return found | (self.checkup.to_dict() if self.checkup else {})


def inspect(
    flags: Mapping[str, Any],
    write_config: Path | None = None,
    mirrors_in: Path | None = None,
    search: bool = False,
    mirror_steps: int | None = None,
    check: bool = False,
) -> Inspection:
    """Start the environment and see what is in it."""
    if search and mirrors_in:
        raise UserError("Give --find-mirror and --check-mirror one at a time.")
    if mirror_steps and not (search or mirrors_in):
        raise UserError("--mirror-steps does nothing by itself. Add --check-mirror CONFIG or --find-mirror.")
    if write_config and write_config.exists():
        raise UserError(f"{write_config} exists already. Choose another name, or delete it first.")
    config = load_config(mirrors_in, agents=["dqn"], flags=flags, notes=False)  # no agent is made, so any will do
    source = config.env_settings.env_path or DEFAULT_ENV
    with closing(Runner(EnvFactory(source, config.env_options(), make_wrappers(config.env_wrappers)))) as runner:
        runner.expect(config.named_behaviors())
        try:
            checkup = check_game(runner.loop, seed=config.env_settings.seed) if check else None
        except EditorStopped as error:
            raise UserError(f"{error} Run the check again, and let the game play until the findings come.") from error
        if not check:  # whose play has met all behaviours
            runner.glance(steps=INSPECTED_STEPS)
        specs, verdicts = dict(runner.loop.specs), []
        if mirrors_in:
            declared = {name: config.behavior(name).mirror for name in specs}
            mirrors = {name: Mirror.model_validate(mirror) for name, mirror in declared.items() if mirror is not None}
            if not mirrors:
                raise UserError(f"{mirrors_in} declares no mirror. Add a `mirror` section to a behaviour.")
            verdicts = check_mirror(runner.env, mirrors, steps=mirror_steps or STEPS, seed=config.env_settings.seed)
        elif search:
            verdicts = find_mirror(runner.env, list(specs), steps=mirror_steps or STEPS, seed=config.env_settings.seed)
    if write_config:
        write_config.parent.mkdir(parents=True, exist_ok=True)
        write_config.write_text(starter_config(specs, source), encoding="utf-8")
        log.info("Wrote %s. Train with: %s", write_config, messages.command("train", write_config))
    return Inspection(specs, verdicts, _mirror_config(config, verdicts) if search else "", checkup)


def inspect_recordings(paths: Sequence[str]) -> list[dict[str, Any]]:
    """What each file holds of each brain."""
    return describe_recordings(*paths)


def _mirror_config(config: RunConfig, verdicts: Sequence[MirrorVerdict]) -> str:
    behaviors = {behavior_name(verdict.brain): {"mirror": verdict.mirror} for verdict in verdicts if verdict.ok}
    env = config.env_settings.model_dump(mode="json", include={"env_path", "env_args"}, exclude_defaults=True)
    sections = ({"env_settings": env} if env else {}) | {"behaviors": behaviors}
    return yaml.dump(sections, Dumper=_CompactDumper, sort_keys=False) if behaviors else ""


class _CompactDumper(yaml.SafeDumper):
    """Writes lists in brackets, nested ones too."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)
