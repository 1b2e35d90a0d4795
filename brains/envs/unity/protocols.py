"""The messages of the two protocols, by the gRPC method that carries them."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from brains.envs.unity.library import Message

CURRENT_METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
API4_METHOD = "/communicator_objects.UnityToExternal/Exchange"

# Both protocols share these.
OK, QUIT = 200, 400  # a header's status
RESET = 1  # an input's command, which is otherwise a step

# The fields of API-4 that we use, as number: "type name", with [] for a list. A map is a list of entries on the wire.
# Fields that live on in today's protocol go by today's names.
_API4_FIELDS = {
    "Message": {1: "Header header", 2: "Output unity_output", 3: "Input unity_input"},
    "Header": {1: "int32 status"},
    "Output": {1: "RlOutput rl_output", 2: "Greeting rl_initialization_output"},
    "Greeting": {2: "string communication_version", 5: "Brain[] brains", 6: "Parameters parameters"},
    "Brain": {
        1: "int32 observation_size",
        2: "int32 stack_count",
        3: "int32 action_size",
        4: "Camera[] cameras",
        6: "bool continuous_actions",
        7: "bool continuous_observations",
        8: "string name",
        9: "int32 brain_type",
    },
    "Camera": {1: "int32 width", 2: "int32 height", 3: "bool grey"},
    "Parameters": {1: "Parameter[] entries"},
    "Parameter": {1: "string key", 2: "float value"},
    "RlOutput": {1: "bool global_done", 2: "BrainAgents[] brains"},
    "BrainAgents": {1: "string key", 2: "Agents value"},
    "Agents": {1: "Agent[] value"},
    "Agent": {1: "float[] floats", 2: "bytes[] pngs", 7: "float reward", 8: "bool done", 10: "int32 id"},
    "Input": {1: "RlInput rl_input", 2: "Welcome rl_initialization_input"},
    "Welcome": {1: "int32 seed"},
    "RlInput": {1: "BrainActions[] brains", 2: "Parameters parameters", 3: "bool is_training", 4: "int32 command"},
    "BrainActions": {1: "string key", 2: "Actions value"},
    "Actions": {1: "Action[] value"},
    "Action": {1: "float[] floats"},
}


def _build_api4_message() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="api4.proto", package="api4", syntax="proto3")
    for message_name, fields in _API4_FIELDS.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            kind, name = declaration.replace("[]", "").split()
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if "[]" in declaration else field.LABEL_OPTIONAL
            if kind in _API4_FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, f".api4.{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["api4.Message"]


Api4Message = _build_api4_message()
MESSAGE_BY_METHOD = {CURRENT_METHOD: Message, API4_METHOD: Api4Message}
