"""Writes a brain as the ONNX file that Unity loads."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.base import Agent, policy_of
from agents.policy import Policy
from brains.brain import Brain
from brains.envs.wrappers.base import Wrapper
from brains.errors import UserError
from brains.specs import BrainSpec
from trainer.export import checking
from trainer.export.drawing import Drawing, check_temperature
from trainer.export.versions import check_version, depends_on_engine, uses_barracuda
from trainer.models import Model, ModelAgent
from trainer.storage.checkpoint import Checkpoint
from trainer.storage.file_format import replacing
from trainer.storage.run_folder import PRODUCER, check_replaceable, path_for

__all__ = ["export_brain"]

log = logging.getLogger(__name__)


def export_brain(
    brain: Brain,
    folder: str | Path,
    ml_agents: str | None = None,
    temperature: float = 1.0,
    *,
    replay: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write the brain's policy into `folder`. Returns the file, or none if the brain has no `Policy`.

    `ml_agents` is the version of the Unity package that will load it, by default the one that the game reported.
    `temperature` makes the drawn outputs less random, down to 0, or more. The file is first checked against the brain,
    on steps from its replay buffer or from a stored `replay`. If they disagree, nothing is written.
    """
    check_temperature(temperature)
    if ml_agents is not None:
        check_version(ml_agents)
    agent = brain.agents[0]
    if not (policy := policy_of(agent)):
        if agent.has_budget:
            log.info(
                "%r gets no ONNX file: %s has none of this trainer's networks.",
                brain.name,
                type(agent).__name__,
            )
        return []
    spec = _game_spec(agent, policy)
    spec = replace(spec, ml_agents=ml_agents or spec.ml_agents)
    data = _model_bytes(policy, brain.name, spec, temperature)
    path = path_for(Path(folder), brain.name, ".onnx")
    check_replaceable(path)
    summary = _checked(path, data, policy, replace(spec, name=brain.name), checking.steps_for(agent, policy, replay))
    with replacing(path) as file:
        file.write(data)
    log.info("%s", summary)
    if 0 < temperature < 1 and not Drawing(spec.actions, policy.temperature, temperature).kinds:
        log.info("%r always plays its best, so only a temperature above 1 changes its model.", brain.name)
    if len(brain.agents) > 1:
        log.info("%s holds the first of the %d agents of %r.", path.name, len(brain.agents), brain.name)
    _note_layout(path, spec)
    return [path]


def _game_spec(agent: Agent, policy: Policy) -> BrainSpec:
    return agent.spec if isinstance(agent.spec, BrainSpec) and agent.spec.fits(policy.spec) else policy.spec


def _model_bytes(policy: Policy, name: str, spec: BrainSpec, temperature: float) -> bytes:
    from trainer.export.graph import unity_model  # onnx takes a while to import, and a run needs it only at its end

    model = unity_model(policy, name, spec=spec, temperature=temperature)
    model.producer_name = PRODUCER
    return model.SerializeToString()


def _checked(path: Path, data: bytes, policy: Policy, spec: BrainSpec, steps: checking.Steps) -> str:
    """What to say of the file that `data` will be. Raises unless it plays as the policy does."""
    outcome = "The file that was there stays as it is." if path.exists() else "No file is written."
    try:
        model = Model(path, data)
        problem = checking.disagreement(model, policy, spec, steps)
        cost = checking.describe(model, len(data), spec, steps)
    except UserError as error:
        raise UserError(f"The new model of {spec.name!r} cannot be checked. {outcome} {error}") from error
    if not problem:
        return f"{cost} It agrees with the brain on {steps}."
    if not checking.is_repeatable(policy, steps):
        return f"{cost} It is not checked, as the brain's network adds noise of its own."
    raise UserError(
        f"The new model of {spec.name!r} disagrees with the brain: {problem}. {outcome} If the network has layers of "
        "your own, write them in torch operations alone, with no numpy and no `if` on a tensor's values, which an "
        "export cannot follow. Then run `trainer export`."
    )


def stored_replays(stored: Checkpoint) -> dict[str, Mapping[str, Any]]:
    """By brain, the replay buffers to check its models on: its own, or else those of the latest.ckpt beside it."""
    found = {}
    for path in dict.fromkeys([stored.path.with_name("latest.ckpt"), stored.path]):
        with suppress(UserError):  # the weights are whole, and can be checked without
            source = Checkpoint(path, replay=True)
            for name, spec in stored.specs.items():
                agent = source.brains[name]["agents"][0] if source.specs.get(name) == spec else None
                if agent and agent["has_replay"] and agent["state"].get("replay"):
                    found[name] = agent["state"]["replay"]
    return found


def as_exported(agent: Agent, name: str, temperature: float, seed: int | None = None) -> Agent:
    """What plays in the agent's place at a temperature: the model that it would export, if it has one."""
    check_temperature(temperature)
    if isinstance(agent, ModelAgent):
        raise UserError(
            f"{agent.model.path} got its temperature when it was exported. Give the run or checkpoint that it came "
            "from, or use --deterministic for its best play."
        )
    if not (policy := policy_of(agent)):
        log.warning("%r has no model to export, so the temperature does not change how it plays.", name)
        return agent
    spec = _game_spec(agent, policy)
    if not agent.plays_its_policy or policy.unity_note:
        log.warning("At a temperature %r plays as its exported model, which differs from the brain.", name)
    return ModelAgent(Model(f"{name}.onnx", _model_bytes(policy, name, spec, temperature)), spec, seed=seed)


def _note_layout(path: Path, spec: BrainSpec) -> None:
    """Unity cannot notice a file that was made for another version, or for another way to read a grid."""
    if buffers := [sensor.name for sensor in spec.sensors if sensor.kind == "buffer" and depends_on_engine(sensor)]:
        versions = ["2.x", "3.0 and later"] if uses_barracuda(spec.ml_agents) else ["3.0 and later", "2.x"]
        log.log(
            logging.INFO if spec.ml_agents else logging.WARNING,
            "%s is for ML-Agents %s%s. In %s it would misread the buffer sensor %r: use trainer export --ml-agents %s.",
            path.name,
            versions[0],
            "" if spec.ml_agents else ", as the run names no version",
            versions[1],
            buffers[0],
            versions[1][0] + ".0",
        )
    for sensor in spec.sensors:
        if sensor.gain != 1:
            log.warning(
                "%s divides %r by 3, as an earlier release read a grid with one tag so from its PNG. If that sensor's "
                "compression was None, resume the run for a few steps, and its new model will not.",
                path.name,
                sensor.name,
            )


def unity_notes(brain: Brain, wrappers: Sequence[Wrapper]) -> list[str]:
    """The ways in which the exported model would play differently from the brain."""
    agent, name = brain.agents[0], brain.name
    if not (policy := policy_of(agent)):
        return []
    notes = [note for wrapper in wrappers if (note := wrapper.unity_note(name))]
    if policy.unity_note:
        notes.append(f"{name!r} {policy.unity_note}")
    if len(brain.agents) > 1:
        notes.append(
            f"{name!r} has an Agent object for each slot. The exported model plays every agent as the first object "
            "does."
        )
    if not agent.plays_its_policy:
        notes.append(f"{name!r} has its own get_action. The exported model only plays by its network.")
    return notes
