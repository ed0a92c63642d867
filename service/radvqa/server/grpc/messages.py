"""The message classes of inference.proto.

They live in a private descriptor pool. Generated modules use the default pool, where these names would
collide with tritonclient's and KServe's in the same process.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

type Message = Any  # The classes exist only at run time.

SERVICE_NAME = "inference.GRPCInferenceService"

_DESCRIPTOR_SET = descriptor_pb2.FileDescriptorSet.FromString((files() / "inference.binpb").read_bytes())
_CLASSES = message_factory.GetMessages(_DESCRIPTOR_SET.file, descriptor_pool.DescriptorPool())


def get_message_class(name: str) -> type[Message]:
    message_class: type[Message] = _CLASSES[f"inference.{name}"]
    return message_class
