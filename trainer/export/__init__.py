"""Writes a brain as the ONNX file that Unity loads."""

import logging
from collections.abc import Sequence
from pathlib import Path

from brains.brain import Brain
from brains.envs.wrappers.base import Wrapper
from trainer.storage.file_format import replacing
from trainer.storage.run_folder import PRODUCER, check_replaceable, path_for

__all__ = ["export_brain"]

log = logging.getLogger(__name__)


def export_brain(brain: Brain, folder: str | Path) -> list[Path]:
    """Write the brain's greedy policy into `folder`. Returns the file, or none if the brain has no `Policy`."""
    agent = brain.agents[0]
    if not (policy := agent.acting_policy()):
        if agent.has_budget:
            log.info(
                "%r gets no ONNX file: only an agent with a network of ours exports, not %s.",
                brain.name,
                type(agent).__name__,
            )
        return []
    from trainer.export.graph import unity_model  # onnx takes a while to import, and a run needs it only at its end

    model = unity_model(policy, brain.name)
    path = path_for(Path(folder), brain.name, ".onnx")
    check_replaceable(path)
    model.producer_name = PRODUCER
    with replacing(path) as file:
        file.write(model.SerializeToString())
    if len(brain.agents) > 1:
        log.info("%s holds the first of the %d agents of %r.", path.name, len(brain.agents), brain.name)
    return [path]


def unity_notes(brain: Brain, wrappers: Sequence[Wrapper]) -> list[str]:
    """The ways in which the exported model would play differently from the brain."""
    agent, name = brain.agents[0], brain.name
    if not (policy := agent.acting_policy()):
        return []
    notes = [note for wrapper in wrappers if (note := wrapper.unity_note(name))]
    if policy.unity_note:
        notes.append(f"{name!r} {policy.unity_note}")
    if len(brain.agents) > 1:
        notes.append(f"{name!r} has an agent for each slot. The exported model plays every body as the first does.")
    if not type(agent).get_action.__module__.startswith("agents."):
        notes.append(f"{name!r} has its own get_action. The exported model only plays its network's best action.")
    return notes
