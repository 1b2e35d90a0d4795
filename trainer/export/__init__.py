"""Writes a brain as the ONNX file that Unity loads."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agents.base import policy_of
from brains.brain import Brain
from brains.envs.wrappers.base import Wrapper
from brains.specs import BrainSpec
from trainer.export.versions import check_version, depends_on_engine, uses_barracuda
from trainer.storage.file_format import replacing
from trainer.storage.run_folder import PRODUCER, check_replaceable, path_for

__all__ = ["export_brain"]

log = logging.getLogger(__name__)


def export_brain(brain: Brain, folder: str | Path, ml_agents: str | None = None) -> list[Path]:
    """Write the brain's policy into `folder`. Returns the file, or none if the brain has no `Policy`.

    `ml_agents` is the version of the Unity package that will load it, by default the one that the game reported.
    """
    if ml_agents is not None:
        check_version(ml_agents)
    agent = brain.agents[0]
    if not (policy := policy_of(agent)):
        if agent.has_budget:
            log.info(
                "%r gets no ONNX file: only an agent with a network of ours exports, not %s.",
                brain.name,
                type(agent).__name__,
            )
        return []
    from trainer.export.graph import unity_model  # onnx takes a while to import, and a run needs it only at its end

    spec = agent.spec if isinstance(agent.spec, BrainSpec) and agent.spec.fits(policy.spec) else policy.spec
    spec = replace(spec, ml_agents=ml_agents or spec.ml_agents)
    model = unity_model(policy, brain.name, spec=spec)
    path = path_for(Path(folder), brain.name, ".onnx")
    check_replaceable(path)
    model.producer_name = PRODUCER
    with replacing(path) as file:
        file.write(model.SerializeToString())
    if len(brain.agents) > 1:
        log.info("%s holds the first of the %d agents of %r.", path.name, len(brain.agents), brain.name)
    _note_layout(path, spec)
    return [path]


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
        notes.append(f"{name!r} has an agent for each slot. The exported model plays every body as the first does.")
    if not agent.plays_its_policy:
        notes.append(f"{name!r} has its own get_action. The exported model only plays by its network.")
    return notes
