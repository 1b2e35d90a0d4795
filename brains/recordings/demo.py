"""Reads the .demo files of Unity's Demonstration Recorder.

A file is a header, the brain's parameters at byte 33, and then records, each a message after its length. A record is
written before its decision is made, so it holds the action and the reward that led to its observation. An episode's
last record is marked done.

Unity's oldest examples, whose behaviour has no ?team= in its name, differ: a record holds the action that answers its
own observation, and one that is marked done is also the first of the next episode.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from brains.envs.unity.behaviour import Behaviour, read_spec
from brains.envs.unity.library import messages
from brains.errors import UserError
from brains.recordings.base import MAX_SIZE, EmptyRecording, Recording, Trajectory, check_fits_in_memory, check_size
from brains.recordings.pixel_order import as_channels_first, written_order
from brains.specs import BrainSpec

PARAMETERS_AT = 33
CHANNELS_FIRST = [1, 2, 2]  # dimension properties
EPISODES_SEEN, IMAGES_SEEN = 16, 16  # about so many images, of so many episodes, tell the order of their pixels
Header = messages("demonstration_meta").DemonstrationMetaProto
Parameters = messages("brain_parameters").BrainParametersProto
Record = messages("agent_info_action_pair").AgentInfoActionPairProto


def read_demo(path: Path) -> list[Recording]:
    check_fits_in_memory(path.stat().st_size)
    data = memoryview(path.read_bytes())
    header, start = _message(Header, data, 0)[0], PARAMETERS_AT
    parameters, start = _message(Parameters, data, start)
    if not (header and parameters and header.api_version and parameters.brain_name):
        raise UserError("it is neither a .demo file of Unity nor a file of `trainer evaluate --record`.")
    if header.api_version != 1:
        raise UserError(f"it has .demo format {header.api_version}, and this trainer reads 1.")
    # The count is written when the recorder is closed, so after a crash it is 0.
    records = list(islice(_records(data, start), max(header.number_steps, 0) or None))
    is_whole, is_old = len(records) == header.number_steps, "?team=" not in parameters.brain_name
    played = [each for each in _episodes(records, is_old) if len(each) > 1 and (is_whole or each[-1].agent_info.done)]
    if not played:
        cause = "it holds no step" if is_whole else "it is cut off before its first episode ends"
        raise EmptyRecording(f"{cause}. Record again, and leave play mode to end the recording.")

    sizes = [parameters.action_spec.num_continuous_actions, sum(parameters.vector_action_size_deprecated)]
    if max(sizes) > MAX_SIZE:
        raise UserError(f"it has more than {MAX_SIZE:,} choices or continuous actions.")
    spec = read_spec(parameters.brain_name.partition("?")[0], parameters, records[0].agent_info)
    check_size(spec, len(records))
    behaviour = Behaviour(spec)
    kind = "an early .demo, with each action in its observation's record" if is_old else "a .demo"
    notes = [] if is_whole else [f"It is cut off, or was never closed. Its {len(played):,} whole episodes are used."]
    episodes = [_trajectory(behaviour, each, is_old) for each in played]
    for index, observation in enumerate(records[0].agent_info.observations):
        if not observation.compression_type and observation.dimension_properties[:] == CHANNELS_FIRST:
            notes += _order_pixels(spec, episodes, index)
    lacks_actions = not any(episode.actions.any() for episode in episodes)  # the buffers were never written to
    return [Recording(path, spec, episodes, kind, " ".join(notes), lacks_actions)]


def _order_pixels(spec: BrainSpec, episodes: Sequence[Trajectory], sensor: int) -> list[str]:
    """Reorders in place a sensor's images, which were read channels-last. Returns a note if their order is in doubt."""
    images = [episode.sensors[sensor] for episode in episodes]  # [T + 1, C, H, W] each
    seen = [each[:: len(each) // IMAGES_SEEN + 1] for each in images[:: len(images) // EPISODES_SEEN + 1]]
    order = written_order(np.concatenate(seen))
    if order == "first":
        for each in images:
            each[:] = as_channels_first(each)
    doubt = (
        f"Sensor {spec.sensors[sensor].name!r} is uncompressed, and its images do not show the order of their pixels. "
        "They are read as ML-Agents up to 4.0.0 writes them, which scrambles those of a later package. With such a "
        "package, set the sensor's compression to PNG, and record again."
    )
    return [] if order else [doubt]


def _message(kind: Any, data: memoryview, start: int) -> tuple[Any, int]:
    """The message that follows its length, a varint, and where it ends. None if it is not whole."""
    size = 0
    for index, byte in enumerate(data[start : start + 5]):
        size |= (byte & 127) << 7 * index
        if byte < 128:
            end = start + index + 1 + size
            try:
                return kind.FromString(data[end - size : end]) if end <= len(data) else None, end
            except DecodeError:
                break
    return None, start


def _records(data: memoryview, start: int) -> Iterator[Any]:
    while True:
        record, start = _message(Record, data, start)
        if record is None or not record.agent_info.observations:  # a crash may leave zeros, which are empty messages
            return
        yield record


def _episodes(records: Sequence[Any], is_old: bool) -> Iterator[Sequence[Any]]:
    start = 0
    for index, record in enumerate(records):
        if record.agent_info.done:
            yield records[start : index + 1]
            start = index if is_old else index + 1
    yield records[start:]


def _trajectory(behaviour: Behaviour, records: Sequence[Any], is_old: bool) -> Trajectory:
    agents, last = [record.agent_info for record in records], records[-1].agent_info
    rows = behaviour.rows(agents, [0] * len(agents))
    played = [record.action_info for record in (records[:-1] if is_old else records[1:])]
    actions = [[*a.discrete_actions, *a.continuous_actions] or a.vector_actions_deprecated[:] for a in played]
    if any(len(action) != behaviour.spec.actions.width for action in actions):
        raise UserError(f"a record's action does not fit the actions that it declares: {behaviour.spec.actions}.")
    # What an old episode saw last was not kept, so the observation before stands in.
    sensors = tuple(np.concatenate([s[:-1], s[-2:-1]]) for s in rows.sensors) if is_old and last.done else rows.sensors
    rewards, terminated = np.array(rows.rewards[1:], np.float32), last.done and not last.max_step_reached
    return Trajectory(sensors, rows.masks, np.array(actions, np.float32), rewards, terminated)
