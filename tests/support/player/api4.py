"""Unity's side of the 2018 protocol. All agents decide in lockstep, and there are no masks."""

from . import pngs
from .scenes import Floats, Pixels

GLOBAL_LIMIT = 100  # the steps after which the academy is done, and every agent with it


def serve(game):
    Message = game.classes["api4.Message"]
    game.connect("UnityToExternal", Message)
    brains = [describe(game, body) for body in {body.name: body for body in game.preview()}.values()]
    brains.append({"name": "ScriptedBrain", "observation_size": 1, "stack_count": 1, "action_size": 2, "brain_type": 1})
    greeting = {
        "communication_version": game.knobs.version,
        "brains": brains,
        "parameters": {"entries": [{"key": "distance", "value": 4}]},
    }
    welcome = game.exchange(Message(unity_output={"rl_initialization_output": greeting})).rl_initialization_input
    game.start(welcome.seed, 1)

    message = Message()
    while True:
        order = game.exchange(message).rl_input
        if order.command == 1:
            game.note("engine", "is_training", order.is_training)
            for entry in order.parameters.entries:
                game.note("parameters", entry.key, entry.value)
                game.parameters[entry.key] = lambda value=entry.value: value
            game.reset()
        else:
            assert game.tick < GLOBAL_LIMIT, "global done needs a reset"
            play(game, order)
            game.tick += 1
            game.end_step()
        message = Message()
        write_rows(game, message.unity_output.rl_output)


def floats_of(sensors):
    return [value for sensor in sensors if isinstance(sensor, Floats) for value in sensor.values]


def describe(game, body):
    sensors = body.observe()
    camera = {"height": game.knobs.size[0], "width": game.knobs.size[1], "grey": game.knobs.channels == 1}
    stack_count = 2 if body.name == "GoalieBrain" else 1
    return {
        "name": body.name,
        "observation_size": len(floats_of(sensors)) // stack_count,
        "stack_count": stack_count,
        "continuous_observations": True,
        "cameras": [camera for sensor in sensors if isinstance(sensor, Pixels)],
        "action_size": body.continuous or body.branches[0],
        "continuous_actions": bool(body.continuous),
        "brain_type": 2,
    }


def play(game, order):
    actions = {entry.key: entry.value.value for entry in order.brains}
    for name in dict.fromkeys(body.name for body in game.bodies):
        for body, action in zip([body for body in game.bodies if body.name == name], actions[name], strict=True):
            floats = action.floats[:]
            game.play(body, *(([], floats) if body.continuous else ([int(floats[0])], [])), masked=False)


def write_rows(game, output):
    output.global_done = game.tick == GLOBAL_LIMIT
    rows = {}
    for body in game.bodies:
        if body.name not in rows:
            rows[body.name] = output.brains.add(key=body.name).value.value
        body.done = body.done or output.global_done
        row = rows[body.name].add(id=body.id, done=body.done, reward=sum(game.collect(body)))
        if body.done:  # its observation already belongs to its next episode
            body.restart()
        sensors = body.observe()
        row.floats.extend(floats_of(sensors))
        if game.nan_in("sensor"):
            row.floats[0] = float("nan")
        for sensor in sensors:
            if isinstance(sensor, Pixels):
                row.pngs.append(pngs.encode(sensor.values, *game.knobs.size, game.knobs.channels)[0])
