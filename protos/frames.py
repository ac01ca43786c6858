"""A Flower `Message` to and from a header and chunks."""

from collections.abc import Iterable, Iterator

from flwr.app import Array, ArrayRecord, Error, Message, RecordDict
from google.protobuf.message import DecodeError

from hushfed.protos.channel import CHUNK_BYTES, SMALL_BODY_BYTES
from hushfed.protos.flower import received, records_from_bytes, records_to_bytes
from hushfed.protos.repeats import Parts, put_back, without_repeats
from hushfed.protos.site_pb2 import Frame, Header

MAX_MESSAGE_BYTES = 1 << 30
_MOST_PARTS = 1000


class FrameError(ValueError):
    """The other end broke the protocol, so the stream cannot go on."""


def to_frames(message: Message, earlier: Parts | None = None) -> Iterator[Frame]:
    """An error crosses as its code alone. `earlier` is what the other end has kept."""
    header = Header(message_type=message.metadata.message_type, group_id=message.metadata.group_id)
    parts, others = [], RecordDict()
    if message.has_error():
        header.failure = message.error.code
    content = message.content if message.has_content() else RecordDict()
    content, repeats = without_repeats(content, earlier) if earlier else (content, [])
    for name, key in repeats:
        header.repeats.add(record=name, key=key)
    for name, record in content.items():
        if not isinstance(record, ArrayRecord):
            others[name] = record
            continue
        for key, array in record.items():
            described = header.arrays.add(record=name, key=key, size=len(array.data))
            described.dtype, described.stype = array.dtype, array.stype
            described.shape.extend(array.shape)
            parts.append(array.data)
    if others:
        header.records = records_to_bytes(others)
    body = b"".join(parts)
    opening = body if len(body) <= SMALL_BODY_BYTES else b""
    yield Frame(header=header, chunk=opening)
    for start in range(len(opening), len(body), CHUNK_BYTES):
        yield Frame(chunk=body[start : start + CHUNK_BYTES])


def body_size(header: Header) -> int:
    return sum(array.size for array in header.arrays)


def chunks(first: Frame, rest: Iterator[Frame], limit: int = MAX_MESSAGE_BYTES) -> Iterator[bytes]:
    """The body of the message that `first` opens. Every chunk but the last must be full."""
    left, frame = body_size(first.header), first
    if (
        not first.HasField("header")
        or len(first.header.arrays) + len(first.header.repeats) > _MOST_PARTS
    ):
        raise FrameError("expected a message's header")
    if left > limit:
        raise FrameError(f"the message is over {limit:,} bytes")
    expected = left if left <= SMALL_BODY_BYTES else 0
    while True:
        chunk = frame.chunk
        if len(chunk) != expected:
            raise FrameError("a chunk has the wrong size")
        yield chunk
        if not (left := left - len(chunk)):
            return
        if (following := next(rest, None)) is None or following.WhichOneof("kind"):
            raise FrameError("the message ends early")
        frame, expected = following, min(left, CHUNK_BYTES)


def to_message(
    header: Header, body: Iterable[bytes], sender: int, receiver: int, earlier: Parts | None = None
) -> Message:
    data, start = b"".join(body), 0
    try:
        content = records_from_bytes(header.records)
        records: dict[str, ArrayRecord] = {}
        for array in header.arrays:
            part, start = data[start : start + array.size], start + array.size
            record = records.setdefault(array.record, ArrayRecord())
            record[array.key] = Array(array.dtype, tuple(array.shape), array.stype, part)
        content.update(records)
        for repeat in header.repeats:
            put_back(content, (repeat.record, repeat.key), earlier or {})
        payload = Error(header.failure) if header.HasField("failure") else content
        return received(payload, header.message_type, header.group_id, sender, receiver)
    except (DecodeError, ValueError, TypeError, KeyError):
        raise FrameError("the message is garbled") from None
