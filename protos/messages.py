"""The content of the Flower messages between a coordinator and a site."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from flwr.app import ConfigRecord, Error, Message, RecordDict
from numpy.typing import NDArray

from hushfed.protos.vectors import pack, unpack

_FIELDS = {
    "plan": str,
    "stage": str,
    "query": str,
    "attempt": int,
    "roster": str,
    "receipt": bool,
    "result": str,
    "last": bool,
    "dry": bool,
}


class Failure(IntEnum):
    """All that a site ever says about why it did not answer. Flower's own codes are below 100."""

    SITE_ERROR = 100
    BAD_QUERY = 101
    DATA_MISMATCH = 102
    BUDGET = 103
    UNIT = 104
    MODEL = 105
    LEDGER = 106
    TRUST = 107
    ROSTER = 108
    COLUMN = 109
    DEADLINE = 110
    WAITING = 111
    DECLINED = 112
    ENDED = 113
    DATA_CHANGED = 114
    MEMORY = 115

    @property
    def reason(self) -> str:
        return _REASONS[self]

    @classmethod
    def of(cls, reply: Message) -> "Failure":
        return next((code for code in cls if code == reply.error.code), cls.SITE_ERROR)

    def reply_to(self, message: Message) -> Message:
        return Message(Error(int(self), self.name), reply_to=message)


_REASONS = {
    Failure.SITE_ERROR: "it failed; its operator has the details",
    Failure.BAD_QUERY: "the query is malformed or outside the plan",
    Failure.DATA_MISMATCH: "its data does not fit the study; its operator can run `hushfed check`",
    Failure.BUDGET: "the plan does not fit in what is left of its budget",
    Failure.UNIT: "the study's unit is not the one in its policy",
    Failure.MODEL: "it does not allow the study's model",
    Failure.LEDGER: "its ledger is damaged, or its disk is full",
    Failure.TRUST: "it does not accept the study's trust mode; leave `trust` out",
    Failure.ROSTER: "it does not trust enough of the roster, or the roster is too small",
    Failure.COLUMN: "the study uses a column that it does not offer; its operator has the list",
    Failure.DEADLINE: "it cannot answer in time; raise round_deadline, or choose a smaller model",
    Failure.WAITING: "its operator has yet to approve the study",
    Failure.DECLINED: "its operator declined the study",
    Failure.ENDED: "the run is over there, and the rest of its budget was freed",
    Failure.DATA_CHANGED: "its table has changed; its operator must restart `hushfed join`",
    Failure.MEMORY: "the model does not fit in its memory; choose a smaller one, or narrower types",
}


class Refusal(Exception):
    """A site's no. The text is for its own operator; only `failure` is sent."""

    def __init__(self, failure: Failure, detail: object) -> None:
        super().__init__(detail)
        self.failure = failure


@dataclass(frozen=True)
class Request:
    """A plan on offer or, with a `stage`, one attempt at one of its releases.

    Each request is complete in itself, since Flower may start a new process for every message.
    """

    plan: str
    stage: str = ""
    query: str = ""
    attempt: int = 0
    parameters: NDArray[Any] | None = None
    roster: str = ""  # under masks, the sites that take part
    receipt: bool = False  # asks for the site's receipt instead
    result: str = ""  # for a final receipt, the hash of the run's result
    last: bool = False  # with `receipt`: the run is over, so the site frees the rest of its hold
    dry: bool = False  # with `stage`: a dry run, which uses no record and costs nothing

    def content(self) -> RecordDict:
        fields = ConfigRecord({key: getattr(self, key) for key in _FIELDS})
        content = RecordDict({"request": fields})
        if self.parameters is not None:
            content["parameters"] = pack(self.parameters)
        return content

    @classmethod
    def of(cls, message: Message) -> "Request":
        content = message.content
        record = content.get("request")
        fields: dict[str, Any] = dict(record) if isinstance(record, ConfigRecord) else {}
        parameters = unpack(content["parameters"]) if "parameters" in content else None
        typed = {key: type(value) for key, value in fields.items()} == _FIELDS
        if not typed or (parameters is not None and parameters.dtype.kind != "f"):
            raise ValueError("the message is not a request")
        return cls(parameters=parameters, **fields)


def accept(offer: Message, *, closing: bool, **texts: str) -> Message:
    """`closing` says that the plan will use up the site's budget."""
    return _reply_fields(offer, {"closing": closing, **texts})


def reply_receipt(receipt: str, message: Message) -> Message:
    return _reply_fields(message, {"receipt": receipt})


def closes_ledger(acceptance: Message) -> bool:
    return text_in(acceptance, "closing") == "True"


def text_in(reply: Message, name: str) -> str:
    """A field of an acceptance or of a receipt's reply. It is empty if there is none."""
    fields = reply.content.get("accepted") if reply.has_content() else None
    return str(fields.get(name, "")) if isinstance(fields, ConfigRecord) else ""


def _reply_fields(message: Message, fields: dict[str, Any]) -> Message:
    return Message(RecordDict({"accepted": ConfigRecord(fields)}), reply_to=message)


def reply_with(total: NDArray[Any], message: Message) -> Message:
    """A reply holds the sum and nothing else."""
    return Message(RecordDict({"sum": pack(total)}), reply_to=message)


def sum_in(reply: Message) -> NDArray[Any]:
    return unpack(reply.content.get("sum"))
