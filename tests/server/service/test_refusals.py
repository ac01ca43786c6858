"""What the sites' port turns away, over real TLS. Nothing here may stop the coordinator."""

import queue
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import grpc
import numpy as np
import pytest
from cryptography import x509
from flwr.app import Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st

from hushfed.client.connection import serve
from hushfed.client.state.identity import Identity, enrol, open_channel
from hushfed.protos.admin_pb2 import Nothing
from hushfed.protos.admin_pb2_grpc import AdministrationStub
from hushfed.protos.channel import CHUNK_BYTES, PROTOCOL, SITE_OPTIONS
from hushfed.protos.flower import received
from hushfed.protos.frames import FrameError, chunks, to_frames, to_message
from hushfed.protos.keys import certificate_pem, key_pem, new_key
from hushfed.protos.messages import sum_in
from hushfed.protos.site_pb2 import ArrayHeader, Frame, Header, Hello
from hushfed.protos.token import Token
from hushfed.protos.vectors import pack
from hushfed.server.service.authority import Authority
from hushfed.server.service.coordinator import coordinator
from hushfed.task.errors import InputError, Refused

Code = grpc.StatusCode


@pytest.fixture
def hub(tmp_path_factory):
    with coordinator(tmp_path_factory.mktemp("hub"), "127.0.0.1:0", None) as running:
        yield running
        with stream(running, member(running, "afterwards")) as (incoming, _):
            assert next(incoming).welcome.name == "afterwards"


def invite(hub, name, hours=1):
    return Token.parse(hub.gateway.invite(name, hub.address, hours))


def use(token):
    return enrol(Identity.for_token(token), token)


def member(hub, name):
    identity = use(invite(hub, name))
    return identity.authority.encode(), identity.key.encode(), identity.certificate.encode()


@contextmanager
def stream(hub, credentials, protocol=PROTOCOL):
    """Frames out are frames or raw bytes."""
    outgoing = queue.SimpleQueue()
    outgoing.put(Frame(hello=Hello(protocol=protocol)))
    with grpc.secure_channel(
        hub.address, grpc.ssl_channel_credentials(*credentials), SITE_OPTIONS
    ) as channel:
        call = channel.stream_stream(
            "/hushfed.v1.Sites/Connect",
            lambda frame: frame if isinstance(frame, bytes) else frame.SerializeToString(),
            Frame.FromString,
        )
        yield call(iter(outgoing.get, None), timeout=30), outgoing.put
        outgoing.put(None)


def turned_away(hub, credentials, **keywords):
    with (
        stream(hub, credentials, **keywords) as (incoming, _),
        pytest.raises(grpc.RpcError) as caught,
    ):
        next(incoming)
    return caught.value


def reply_frames(vector):
    return list(to_frames(received(RecordDict({"sum": pack(vector)}), "train", "1", 99, 98)))


def ask(hub, *nodes):
    questions = [Message(RecordDict(), node, "train", group_id="1") for node in nodes]
    return list(hub.gateway.grid.send_and_receive(questions, timeout=30))


def test_a_token_works_once_but_a_lost_answer_can_be_asked_for_again(hub):
    token = invite(hub, "a")
    identity = Identity.for_token(token)
    assert enrol(identity, token).name == enrol(identity, token).name == "a"
    with pytest.raises(Refused, match="used"):
        use(token)
    with pytest.raises(InputError, match="revoke it first"):
        invite(hub, "a")


def test_an_expired_token_is_refused_even_if_its_certificate_is_good(hub):
    token = invite(hub, "a", hours=1e-5)
    time.sleep(0.05)
    with pytest.raises(Refused, match="expired"):
        use(token)
    with pytest.raises(Refused, match="expired"):
        use(replace(token, guest=hub.gateway.authority.for_site(token.key.public_key())))


def test_a_forged_token_is_refused(hub, tmp_path):
    real, key = invite(hub, "a"), new_key()
    other = Authority(tmp_path / "other.pem")
    forged = replace(real, key=key, guest=other.for_site(key.public_key()))
    with pytest.raises(ValueError, match="altered"):
        Token.parse(forged.text())
    # Even a certificate from the right authority is no invite.
    with pytest.raises(Refused):
        use(replace(forged, guest=hub.gateway.authority.for_site(key.public_key())))
    text = real.text()
    for cut in range(0, len(text) - 2, 7):
        with pytest.raises(ValueError, match="token"):
            Token.parse(text[:cut])
    assert use(Token.parse(f" {text[:70]}\r\n{text[70:]}\n")).name == "a"


def test_callers_without_an_enrolled_key_are_refused(hub, tmp_path):
    authority, *_ = member(hub, "a")
    token, key, other = invite(hub, "b"), new_key(), Authority(tmp_path / "other.pem")
    stranger = key_pem(key), certificate_pem(other.for_site(key.public_key()))
    assert turned_away(hub, (authority,)).code() == Code.UNAVAILABLE
    assert turned_away(hub, (authority, *stranger)).code() == Code.UNAVAILABLE
    guest = authority, key_pem(token.key), certificate_pem(token.guest)
    assert turned_away(hub, guest).code() == Code.PERMISSION_DENIED
    assert hub.gateway.grid.get_node_ids() == []


def test_a_site_refuses_a_coordinator_with_another_authority(hub, tmp_path):
    _, *own = member(hub, "a")
    other = certificate_pem(Authority(tmp_path / "other.pem").certificate)
    assert "andshake" in turned_away(hub, (other, *own)).details()


def test_a_revoked_site_is_cut_off_at_once_and_for_good(hub):
    identity = use(invite(hub, "a"))
    with pytest.raises(Refused, match="revoked"):
        serve(None, identity, on_welcome=lambda *_: hub.gateway.revoke("a"))
    token = invite(hub, "a")
    with pytest.raises(Refused, match="new key"):
        enrol(identity, token)
    assert use(token).name == "a"


def test_a_version_mismatch_says_who_must_upgrade(hub):
    error = turned_away(hub, member(hub, "a"), protocol=PROTOCOL + 1)
    assert (error.code(), "upgrade the coordinator" in error.details()) == (
        Code.FAILED_PRECONDITION,
        True,
    )


def test_connecting_renews_a_certificate_that_is_about_to_expire(hub):
    authority, key, old = member(hub, "a")
    public = x509.load_pem_x509_certificate(old).public_key()
    ageing = hub.gateway.authority.for_site(public, timedelta(hours=1))
    hub.gateway._renew_at = 0  # the coordinator's own is due too
    with stream(hub, (authority, key, certificate_pem(ageing))) as (incoming, _):
        new = x509.load_pem_x509_certificate(next(incoming).welcome.certificate)
    assert new.not_valid_after_utc - ageing.not_valid_after_utc > timedelta(days=360)
    assert hub.gateway._renew_at > time.time()


def test_the_sites_port_has_no_administration(hub):
    with (
        open_channel(hub.address, *member(hub, "a")) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        AdministrationStub(channel).Describe(Nothing(), timeout=30)
    assert caught.value.code() == Code.UNIMPLEMENTED


@pytest.mark.parametrize("size", [3, CHUNK_BYTES // 2])
def test_a_reply_arrives_whole_and_from_its_certificate_whatever_it_claims(hub, size):
    vector = np.arange(size, dtype=np.float64)
    with stream(hub, member(hub, "a")) as (incoming, send):
        next(incoming)
        for frame in reply_frames(vector):
            send(frame)
        (node,) = hub.gateway.registry.names()
        (reply,) = ask(hub, node)
    assert reply.metadata.src_node_id == node != 99
    assert (sum_in(reply) == vector).all()


@pytest.mark.parametrize(
    "frames",
    [
        [b"\xff\xff\xff"],
        [Frame(chunk=bytes(3 * CHUNK_BYTES))],
        [Frame(hello=Hello())],
        [Frame(header=Header(message_type="no such type"))],
        [Frame(header=Header(message_type="train", records=b"\xff"))],
        [Frame(header=Header(message_type="train", arrays=[ArrayHeader(size=1 << 60)]))],
        [Frame(header=Header(message_type="train", arrays=[ArrayHeader(size=5)]), chunk=b"abc")],
        [reply_frames(np.zeros(CHUNK_BYTES))[0], Frame(hello=Hello())],
    ],
)
def test_an_oversized_or_garbled_frame_cuts_off_only_its_sender(hub, frames):
    with (
        stream(hub, member(hub, "bad")) as (bad, spoil),
        stream(hub, member(hub, "good")) as (good, send),
    ):
        next(bad), next(good)
        for frame in frames:
            spoil(frame)
        send(*reply_frames(np.ones(2)))
        names, began = hub.gateway.registry.names(), time.monotonic()
        assert [names[reply.metadata.src_node_id] for reply in ask(hub, *names)] == ["good"]
        assert time.monotonic() - began < 20  # and not at the deadline


@given(st.integers(0), st.binary(min_size=1, max_size=4))
def test_a_damaged_frame_is_a_message_or_a_frame_error(position, junk):
    data = bytearray(reply_frames(np.ones(2))[0].SerializeToString())
    data[position % len(data) : position % len(data) + len(junk)] = junk
    try:
        frame = Frame.FromString(bytes(data))
    except Exception:  # gRPC ends the stream on these
        return
    try:
        message = to_message(frame.header, chunks(frame, iter([])), 2, 1)
    except FrameError:
        return
    assert message.metadata.src_node_id == 2
