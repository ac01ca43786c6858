"""Real guarded sites in a temporary folder, and a coordinator that sends them whatever it likes."""

import logging
import os
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flwr.app import Message, MessageType

from hushfed.client import client_app, open_site
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.head import data_folder
from hushfed.dp.release import Release
from hushfed.protos.messages import Failure, Request, sum_in
from hushfed.server import LocalGrid
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Query
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Array, Vector
from hushfed.task.protocol.plan import Plan
from hushfed.task.study import Study

# These move the user's data folder: on Linux and macOS, and on Windows.
_DATA_FOLDER_SETTINGS = ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is also, meanwhile, the whole process's data folder.

    Raises:
        InputError: If sites would still keep their claims and heads in the user's own.
    """
    log = logging.getLogger("hushfed.site")
    level, before = log.level, {name: os.environ.get(name) for name in _DATA_FOLDER_SETTINGS}
    with tempfile.TemporaryDirectory(prefix="hushfed-audit-", ignore_cleanup_errors=True) as path:
        folder = Path(path).resolve()
        try:
            os.environ.update(dict.fromkeys(before, str(folder)))
            if not data_folder().is_relative_to(folder):
                raise InputError("the audit cannot stay out of your data: upgrade platformdirs")
            log.setLevel(logging.ERROR)  # refusals are expected, but a site's own faults are not
            yield folder
        finally:
            log.setLevel(level)
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def plan_with_noise(study: Study, noise: float) -> Plan:
    """A plan with this noise multiplier in every stage, whatever ε the study states."""
    releases = (Release(s.name, noise, s.sampling_rate, s.attempts) for s in job_for(study).stages)
    return Plan(run=secrets.token_hex(8), study=study, releases=tuple(releases))


class Unanswered(Exception):
    """A site refused a request that it should answer, so the experiment shows nothing."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"a fair request was refused ({failure.name})")


class GuardedSite:
    """A site with a policy and a ledger, as a coordinator reaches it: by messages alone.

    Args:
        scratch: From `scratch_folder`.
        data, **terms: As for `open_site`.
    """

    def __init__(self, scratch: Path, data: Path | tuple[Array, Array], **terms: Any) -> None:
        state = scratch / secrets.token_hex(8)
        self.site = site = open_site(state, data, **terms)
        self._grid = LocalGrid(client_app(lambda _: site), 1)
        self._attempts: Counter[str] = Counter()
        self.key = bytes.fromhex(SiteFolder(state).policy().secret)  # decides who is held out

    def request(
        self, plan: Plan, stage: str, query: Query, weights: Vector | None = None, roster: str = ""
    ) -> Request:
        """The request for the plan's next attempt."""
        self._attempts[plan.key] += 1
        attempt = self._attempts[plan.key]
        return Request(plan.text, stage, query.model_dump_json(), attempt, weights, roster)

    def send(self, request: Request) -> Message:
        """The site's reply, which may be a refusal."""
        (node,) = self._grid.get_node_ids()
        (reply,) = self._grid.send_and_receive(
            [Message(request.content(), node, MessageType.QUERY)]
        )
        return reply

    def answer(self, request: Request) -> Message:
        """The reply to a fair request. A refusal raises `Unanswered`."""
        if (reply := self.send(request)).has_error():
            raise Unanswered(Failure.of(reply))
        return reply

    def total(self, request: Request) -> Array:
        """The sum in `answer`."""
        return sum_in(self.answer(request))
