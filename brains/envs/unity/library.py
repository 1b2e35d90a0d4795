"""The parts of mlagents-envs that we use, and the only place that works around it.

Its generated message modules do not import on protobuf 4 and later. Each holds its serialized descriptor, though, so
they are built anew from those before the library can ask for them.
"""

import ast
import sys
from importlib.resources import files
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder


def _rebuild(proto_file: str) -> Any:
    """The module for a name like mlagents_envs/communicator_objects/header.proto."""
    name = proto_file.removesuffix(".proto").replace("/", ".") + "_pb2"
    if name not in sys.modules:
        package, _, stem = name.rpartition(".")
        nodes = ast.walk(ast.parse(files(package).joinpath(f"{stem}.py").read_bytes()))
        call: Any = next(node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "serialized_pb")
        serialized = call.args[0].value.encode("latin1")
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
            _rebuild(dependency)
        module: Any = ModuleType(name)
        module.DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(serialized)
        builder.BuildMessageAndEnumDescriptors(module.DESCRIPTOR, vars(module))
        builder.BuildTopDescriptorsAndMessages(module.DESCRIPTOR, name, vars(module))
        sys.modules[name] = module
    return sys.modules[name]


def messages(stem: str) -> Any:
    """The message classes of one of the library's .proto files."""
    return _rebuild(f"mlagents_envs/communicator_objects/{stem}.proto")


Message = messages("unity_message").UnityMessageProto
messages("training_analytics")  # the side channel package imports it

from mlagents_envs import __version__ as PACKAGE_VERSION  # noqa: E402
from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage, SideChannel  # noqa: E402
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel  # noqa: E402
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel  # noqa: E402
from mlagents_envs.side_channel.float_properties_channel import FloatPropertiesChannel  # noqa: E402
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager  # noqa: E402
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel  # noqa: E402

__all__ = [
    "PACKAGE_VERSION",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "IncomingMessage",
    "Message",
    "OutgoingMessage",
    "SideChannel",
    "SideChannelManager",
    "StatsSideChannel",
    "messages",
]
