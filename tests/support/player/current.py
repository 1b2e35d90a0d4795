"""Unity's side of today's protocol."""

import itertools
import random
import struct
import uuid

from . import pngs
from .scenes import Cells, Floats, Lifter

ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
OWN = uuid.UUID(int=1).bytes_le
ENGINE_SETTINGS = (
    ("resolution", "<ii"),
    ("quality_level", "<i"),
    ("time_scale", "<f"),
    ("target_frame_rate", "<i"),
    ("capture_frame_rate", "<i"),
)


def serve(game):
    Message = game.classes["communicator_objects.UnityMessageProto"]
    game.connect("UnityToExternalProto", Message)
    game.hybrid = not game.knobs.version.startswith(("1.0", "1.1", "1.2"))
    greeting = {
        "name": "StandIn",
        "communication_version": game.knobs.version,
        "package_version": game.knobs.package,
        "capabilities": {"baseRLCapabilities": True, "hybridActions": game.hybrid},
    }
    welcome = game.exchange(Message(unity_output={"rl_initialization_output": greeting})).rl_initialization_input
    game.start(welcome.seed, welcome.num_areas or 1)
    read_side_channels(game, game.exchange(Message()).rl_input.side_channel)
    game.reset()

    announced = set()
    while True:
        message = Message()
        deciding = write_rows(game, message.unity_output, announced)
        game.tick += 1
        game.age += 1
        if not message.unity_output.rl_output.agentInfos:
            continue
        message.unity_output.rl_output.side_channel = write_side_channels(game)
        answer = game.exchange(message)
        assert answer.HasField("rl_input")
        read_side_channels(game, answer.rl_input.side_channel)
        if answer.rl_input.command == 1:
            game.reset()
            for body in itertools.chain(*deciding.values()):  # Unity still lets them act, though nobody has chosen
                game.play_unasked(body)
        else:
            play(game, deciding, answer.rl_input.agent_actions)
            game.end_step()


def write_rows(game, output, announced):
    """One engine tick. Returns the agents that decide, by Unity's name for their behaviour."""
    deciding = {}
    for body in game.bodies:
        decides = game.tick % body.period == body.phase
        if not (decides or body.done) or not body.exists():
            continue
        recorded = hasattr(body, "parameters")
        key = body.parameters.brain_name if recorded else f"{body.name}?team={body.team}"
        rows = output.rl_output.agentInfos[key].value
        if key not in announced:
            announced.add(key)
            parameters = output.rl_initialization_output.brain_parameters
            parameters.append(body.parameters) if recorded else describe(game, parameters.add(brain_name=key), body)
        write = write_record if recorded else write_row
        if body.done:
            write(game, rows.add(), body)
            if isinstance(body, Lifter) and body.id % 5 == 0:  # an agent that ends without ever having decided
                rows.append(rows[-1])
                rows[-1].id, rows[-1].group_reward = game.new_id(), 0
            body.restart()
        if decides:
            write(game, rows.add(), body)
            deciding.setdefault(key, []).append(body)
    return deciding


def describe(game, parameters, body):
    parameters.is_training = True
    if game.hybrid:
        parameters.action_spec.num_continuous_actions = body.continuous
        parameters.action_spec.num_discrete_actions = len(body.branches)
        parameters.action_spec.discrete_branch_sizes.extend(body.branches)
    else:
        parameters.vector_action_size_deprecated.extend(body.branches or [body.continuous])
        parameters.vector_action_space_type_deprecated = 0 if body.branches else 1


def write_record(game, row, body):
    row.CopyFrom(body.record)
    game.collect(body)


def write_row(game, row, body):
    row.id, row.group_id = body.id, body.group
    row.reward, row.group_reward = game.collect(body)
    if body.done:
        row.done, row.max_step_reached = True, body.interrupted
    elif any(forbidden := body.forbidden()):
        row.action_mask.extend(forbidden)
    for sensor in body.observe():
        observation = row.observations.add(name=sensor.name)
        if isinstance(sensor, Floats):
            observation.shape.extend(sensor.shape or [len(sensor.values)])
            observation.dimension_properties.extend(sensor.properties)
            observation.float_data.data.extend(sensor.values)
        elif isinstance(sensor, Cells):
            write_grid(game.knobs, observation, sensor.frames)
        else:
            write_camera(game.knobs, observation, sensor.values)
    if game.nan_in("sensor"):
        next(seen.float_data.data for seen in row.observations if seen.float_data.data)[0] = float("nan")


def write_camera(knobs, observation, pixels):
    first = knobs.package >= "3"
    observation.shape.extend([knobs.channels, *knobs.size] if first else [*knobs.size, knobs.channels])
    observation.dimension_properties.extend([1, 2, 2] if first else [2, 2, 1])
    if knobs.png:
        observation.compression_type = 1
        observation.compressed_data, mapping = pngs.encode(pixels, *knobs.size, knobs.channels)
        observation.compressed_channel_mapping.extend(mapping)
    else:
        if knobs.package > "4.0.0":  # until then they are channels-last, whatever is declared
            pixels = b"".join(pixels[channel :: knobs.channels] for channel in range(knobs.channels))
        scale = knobs.brightness / 255
        observation.float_data.data.extend([value * scale for value in pixels])


def write_grid(knobs, observation, frames):
    tags, channels, first = knobs.tags, knobs.tags * len(frames), knobs.package >= "3"
    observation.shape.extend([channels, 3, 3] if first else [3, 3, channels])
    observation.dimension_properties.extend([1, 2, 2] if first else [2, 2, 1])
    if not knobs.png:
        planes = [(frame or [0.0] * 9 * tags)[tag::tags] for frame in frames for tag in range(tags)]
        order = planes if knobs.package > "4.0.0" else zip(*planes, strict=True)
        observation.float_data.data.extend(itertools.chain(*order))
        return
    observation.compression_type = 1
    for frame in frames:  # a frame from before the episode is one black image, however many a real one takes
        pixels = bytes(round(255 * value) for value in frame or [0] * 9)
        observation.compressed_data += pngs.encode(pixels, 3, 3, tags if frame else 1, grey=False)[0]
    if len(frames) > 1:
        for offset in range(0, channels, tags):
            mapping = [offset] * 3 if tags == 1 else [*range(offset, offset + tags), *[-1] * (-tags % 3)]
            observation.compressed_channel_mapping.extend(mapping)


def play(game, deciding, actions):
    for key, bodies in deciding.items():
        given = actions[key].value
        if not given:
            for body in bodies:
                game.note("missing_actions")
                game.play(body, [0] * len(body.branches), [0.0] * body.continuous)
            continue
        for body, action in zip(bodies, given, strict=True):
            if game.hybrid:
                game.play(body, action.discrete_actions[:], action.continuous_actions[:])
            else:
                floats = action.vector_actions_deprecated[:]
                game.play(body, [int(value) for value in floats[body.continuous :]], floats[: body.continuous])


def write_side_channels(game):
    messages = [
        (STATS, struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), value, aggregation))
        for name, value, aggregation in game.stats
    ]
    game.stats.clear()
    if game.knobs.own_channel:
        messages.insert(0, (OWN, b"hello"))
    return b"".join(channel + struct.pack("<i", len(data)) + data for channel, data in messages)


def read_side_channels(game, data):
    while data:
        channel, length = struct.unpack_from("<16si", data)
        message, data = data[20 : 20 + length], data[20 + length :]
        (head,) = struct.unpack_from("<i", message)
        if channel == ENGINE:
            name, layout = ENGINE_SETTINGS[head]
            values = struct.unpack(layout, message[4:])
            game.note("engine", name, values if len(values) > 1 else values[0])
        elif channel == PARAMETERS:
            read_parameter(game, message[4 : 4 + head].decode("ascii"), message[4 + head :])


def read_parameter(game, name, data):
    if struct.unpack_from("<i", data) == (0,):
        (value,) = struct.unpack("<f", data[4:])
        game.note("parameters", name, value)
        game.parameters[name] = lambda: value
        return
    seed, number = struct.unpack_from("<ii", data, 4)
    kind = ("uniform", "gaussian", "multirangeuniform")[number]
    values = [value for (value,) in struct.iter_unpack("<f", data[16 if kind == "multirangeuniform" else 12 :])]
    game.note("parameters", name, [kind, seed, values])
    rng = random.Random(seed)
    intervals = list(zip(values[::2], values[1::2], strict=True))
    lengths = [high - low + 1e-9 for low, high in intervals]
    if kind == "gaussian":
        game.parameters[name] = lambda: rng.gauss(*values)
    else:
        game.parameters[name] = lambda: rng.uniform(*rng.choices(intervals, lengths)[0])
