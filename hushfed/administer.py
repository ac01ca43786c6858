"""Talking to the coordinator that runs on this machine."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from google.protobuf.json_format import MessageToDict

from hushfed.protos.admin_pb2 import Nothing, RunId, RunStatus, Submission
from hushfed.protos.admin_pb2_grpc import AdministrationStub
from hushfed.protos.channel import admin_target
from hushfed.task.errors import InputError, Refused
from hushfed.task.state import SITE_FILE

if TYPE_CHECKING:
    from hushfed.task.model import Vector
    from hushfed.task.study.file import StudyLike

log = logging.getLogger("hushfed")

Answer = TypeVar("Answer")
_QUICK_RETRY = [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "max")]
_ANY_SIZE = ("grpc.max_receive_message_length", -1)  # an overview lists every run there has been


class Away(InputError):
    """The coordinator is not running."""


@contextmanager
def administration(state: Path, wait: float = 10) -> Iterator[AdministrationStub]:
    if (state / SITE_FILE).exists():
        raise InputError(f"{state} is a site's state folder; run this command at the coordinator")
    try:
        target = admin_target(state)
    except ValueError as error:
        raise InputError(str(error)) from None
    away = Away(f"no coordinator answers in {state}; start one with `hushfed coordinator`")
    with grpc.insecure_channel(target, [*_QUICK_RETRY, _ANY_SIZE]) as channel:
        try:
            if not _answers(channel, wait):
                raise away
            yield AdministrationStub(channel)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise away from None
            refused = error.code() == grpc.StatusCode.PERMISSION_DENIED
            raise (Refused if refused else InputError)(str(error.details())) from None


def _answers(channel: grpc.Channel, wait: float) -> bool:
    """Any answer will do. After `grpc.channel_ready_future`, closing a channel takes 0.2 s."""
    ask: Callable[..., bytes] = channel.unary_unary("/grpc.health.v1.Health/Check")
    try:
        ask(b"", timeout=wait, wait_for_ready=True)
    except grpc.RpcError as error:
        return error.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    return True


def overview(state: Path, plan_text: str | None = None, wait: float = 10) -> dict[str, Any]:
    """The sites and runs, as for JSON. With a plan, each site has whether that `fits`."""
    with administration(state, wait) as stub:
        if plan_text is None:
            told = stub.Describe(Nothing(), timeout=10)
        else:
            told = stub.Preview(Submission(plan=plan_text), timeout=120)
    found = MessageToDict(
        told, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    for site in found["sites"]:
        site.setdefault("share_left", None)
        if plan_text is not None:
            site.setdefault("fits", None)
    return found


def sites(state: Path, study: "StudyLike" = None) -> list[dict[str, Any]]:
    """The sites, as for JSON. With a study, each has whether that `fits`."""
    if study is None:
        return list(overview(state)["sites"])
    from hushfed.task.protocol.plan import make_plan  # and so every job
    from hushfed.task.study.file import as_study

    return list(overview(state, make_plan(as_study(study)).text)["sites"])


def cancel(state: Path, run: str) -> None:
    with administration(state) as stub:
        stub.Cancel(RunId(id=run))


def is_running(state: Path) -> bool:
    """Whether a coordinator listens in this folder. It does not wait for one to start."""
    try:
        with grpc.insecure_channel(admin_target(state), [*_QUICK_RETRY, _ANY_SIZE]) as channel:
            AdministrationStub(channel).Describe(Nothing(), timeout=2)
    except (grpc.RpcError, ValueError):
        return False
    return True


def sites_to_await(state: Path) -> int | None:
    """`min_sites` for a study without one; None stands for all that are enrolled.

    Before any has enrolled, that would start the run on the first to do so, and spend its budget.
    """
    found = overview(state)
    invited = [site["name"] for site in found["sites"] if site["state"] == "invited"]
    if found["enrolled"]:
        if invited:
            log.warning("Not yet enrolled, so the run will not wait for: %s", ", ".join(invited))
        return None
    if not invited:
        raise InputError(
            "there are no sites. Start with `hushfed invite`, or give --min-sites N to wait for N"
        )
    return len(invited)


def submit(state: Path, plan_text: str, parameters: "Vector | None" = None) -> list[str]:
    """Returns the coordinator's advice on the run. `parameters` are what its job starts from.

    Once the coordinator is reached the plan may be with it, so a restart is waited out.
    """
    with administration(state):
        pass
    submission = Submission(plan=plan_text)
    if parameters is not None:
        import safetensors.numpy  # `status` need not load it

        submission.parameters = safetensors.numpy.save({"parameters": parameters})
    return list(_through_restarts(state, lambda stub: stub.Submit(submission)).notes)


def follow(state: Path, run: str, show: Callable[[RunStatus], None]) -> RunStatus:
    """The run's last status, once it has ended."""

    def watch(stub: AdministrationStub) -> RunStatus:
        for status in stub.Watch(RunId(id=run)):
            show(status)
        return status

    return _through_restarts(state, watch)


def fetch(state: Path, run: str) -> dict[str, bytes]:
    def read(stub: AdministrationStub) -> dict[str, bytes]:
        parts: dict[str, list[bytes]] = {}
        for part in stub.Fetch(RunId(id=run)):
            parts.setdefault(Path(part.name).name, []).append(part.content)
        return {name: b"".join(content) for name, content in parts.items()}

    return _through_restarts(state, read)


def _through_restarts(state: Path, call: Callable[[AdministrationStub], Answer]) -> Answer:
    while True:
        try:
            with administration(state, wait=60) as stub:
                return call(stub)
        except Away:
            log.warning("The coordinator is away. Waiting for it; the run resumes when it is back.")
