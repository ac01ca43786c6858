import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from hushfed.protos.channel import MAX_QUERY_FRAME
from hushfed.protos.flower import received
from hushfed.protos.frames import FrameError, chunks, to_frames, to_message
from hushfed.protos.messages import Request
from hushfed.protos.repeats import repeatable

PLAN = "plan " * 1000


def crossed(content, earlier):
    """What arrives, and the bytes that it took."""
    first, *rest = frames = list(to_frames(received(content, "train", "1", 1, 2), earlier))
    message = to_message(first.header, chunks(first, iter(rest)), 1, 2, earlier)
    return message, sum(frame.ByteSize() for frame in frames)


def test_a_request_arrives_whole_and_only_its_changes_cross():
    ones, kept = np.ones(1000), {}
    for attempt, (query, parameters, sent) in enumerate(
        [
            ("a" * 2000, ones, 15_000),
            ("a" * 2000, ones, 0),
            ("a" * 2000, 2 * ones, 8000),
            ("b" * 2000, 2 * ones, 2000),
            ("b" * 2000, None, 0),
            ("a" * 2000, 2 * ones, 10_000),
        ]
    ):
        message, size = crossed(Request(PLAN, "stage", query, attempt, parameters).content(), kept)
        arrived, kept = Request.of(message), repeatable(message.content)
        assert (arrived.plan, arrived.query, arrived.attempt) == (PLAN, query, attempt)
        assert np.array_equal(arrived.parameters, parameters)
        assert sent < size < sent + 500


def test_arrays_that_share_a_record_keep_their_order():
    before, after = (RecordDict({"layers": ArrayRecord([np.ones(2), x])}) for x in np.eye(2))
    message, _ = crossed(after, repeatable(before) | {("other", "text"): PLAN})
    assert np.array_equal(message.content["layers"].to_numpy_ndarrays(), [[1, 1], [0, 1]])


def test_naming_a_part_that_was_never_sent_is_a_frame_error():
    content = Request(PLAN).content()
    (frame,) = to_frames(received(content, "query", "", 1, 2), repeatable(content))
    with pytest.raises(FrameError):
        to_message(frame.header, [], 1, 2)


@pytest.mark.parametrize(
    "part",
    [
        lambda name, long: {name: ConfigRecord({"text": long})},
        lambda name, long: {name: ConfigRecord({long: PLAN})},
        lambda name, long: {name + long: ConfigRecord({"text": PLAN})},
        lambda name, long: {name: ArrayRecord({"array": Array(long, (), "", b"")})},
        lambda name, long: {name: ArrayRecord({"array": Array("", (), long, b"")})},
        lambda name, long: {
            name: ArrayRecord({"array": Array("", (1,) * (len(long) // 8), "", b"")})
        },
    ],
    ids=["text", "key", "record", "dtype", "stype", "shape"],
)
def test_requests_cannot_add_up_to_more_than_a_frame_at_a_site(part):
    long = "x" * (MAX_QUERY_FRAME // 2)
    assert repeatable(RecordDict(part("a", long)))
    assert not repeatable(RecordDict(part("a", long) | part("b", long)))
