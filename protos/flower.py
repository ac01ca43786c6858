"""The private pieces of Flower that Hushfed needs. No other module may name them."""

import time

from flwr.app import DEFAULT_TTL, Error, Message, Metadata, RecordDict
from flwr.app.message.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID as COORDINATOR_NODE
from flwr.common.constant import ErrorCode
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from flwr.supercore.run import Run as FlowerRun
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["COORDINATOR_NODE", "FIRST_SITE_NODE", "FlowerRun"]

FIRST_SITE_NODE = COORDINATOR_NODE + 1


def start_run(run_id: int) -> FlowerRun:
    """Let this process build `Message`s, as Flower's own runtime would."""
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = COORDINATOR_NODE
    TaskIdentity.task_id = run_id
    return FlowerRun.create_empty(run_id)


def received(
    payload: RecordDict | Error, message_type: str, group_id: str, sender: int, receiver: int
) -> Message:
    metadata = Metadata(
        0, "", sender, receiver, "", group_id, time.time(), DEFAULT_TTL, message_type
    )
    if isinstance(payload, Error):
        return make_message(metadata, error=payload)
    return make_message(metadata, content=payload)


def has_expired(reply: Message) -> bool:
    """Whether the SuperLink made this reply, for a message or a reply that outlived its `ttl`."""
    codes = ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE
    return reply.has_error() and reply.error.code in codes


def records_to_bytes(records: RecordDict) -> bytes:
    return recorddict_to_proto(records).SerializeToString()


def records_from_bytes(content: bytes) -> RecordDict:
    return recorddict_from_proto(RecordDictProto.FromString(content))
