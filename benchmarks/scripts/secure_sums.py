"""Two ways to total the rows of an array, one row at each site, unseen and in one process."""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import reduce
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Parameters, Status, ndarrays_to_parameters
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity
from numpy.typing import NDArray

from hushfed.client.masking import Masker
from hushfed.protos.keys import new_key
from hushfed.protos.messages import Request
from hushfed.task.protocol.roster import Roster, SiteTerms

Values = NDArray[np.float32]
Round = Callable[[], NDArray[Any]]
_NOISE, _BOUND, _MAX_ROWS = 0.01, 1.0, 2000  # a grid about as fine as Flower's, in 32 bits


def hushfed_round(values: Values) -> Round:
    """Keys are agreed once a run. Each round hashes parameters as large as a site's values."""
    maskers = [Masker("run", new_key(), secrets.token_bytes(32), _MAX_ROWS) for _ in values]
    roster = Roster(
        keys=tuple(masker.signed_key for masker in maskers), honest=(len(values) - 1,) * len(values)
    )
    for masker in maskers:
        masker.enter(roster, SiteTerms, 1)
    attempts = itertools.count(1)

    def total() -> NDArray[Any]:
        request = Request("plan", "stage", "query", next(attempts), values[0], roster.text)
        ring = roster.ring(_NOISE, _BOUND)
        replies = [
            masker.masked(row, request, _NOISE, _BOUND, ring)
            for masker, row in zip(maskers, values, strict=True)
        ]
        return ring.decode(reduce(np.add, replies))

    return total


def flower_round(values: Values) -> Round:
    """SecAgg+ at its quickest: the fewest shares it allows, and no model sent to the sites."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    grid = cast(Grid, _Sites(values))
    strategy = _PassOn(min_fit_clients=len(values))
    context = LegacyContext(_context(1), strategy=strategy)
    for node in range(len(values)):
        context.client_manager.register(GridClientProxy(node, grid, 1))
    context.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    workflow = SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2, max_weight=1)

    def total() -> NDArray[Any]:
        context.state[MAIN_PARAMS_RECORD] = ArrayRecord()
        workflow(grid, context)
        (mean,) = context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
        return mean * len(values)

    return total


class _PassOn(FedAvg):
    """Every result is already the mean, so averaging them again would only cost time."""

    def aggregate_fit(
        self, server_round: int, results: list[Any], failures: list[Any]
    ) -> tuple[Parameters, dict[str, Any]]:
        return results[0][1].parameters, {}


class _Sites:
    """The one method of a grid that the workflow calls, with no transport."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._contexts = [_context(node) for node in range(len(values))]

    def send_and_receive(self, messages: Iterable[Message], timeout: float | None) -> list[Message]:
        # Copied, because the mod edits a record that the first stage's messages share.
        return [
            secaggplus_mod(deepcopy(m), self._contexts[m.metadata.dst_node_id], self._fit)
            for m in messages
        ]

    def _fit(self, message: Message, context: Context) -> Message:
        parameters = ndarrays_to_parameters([self._values[context.node_id]])
        result = FitRes(Status(Code.OK, ""), parameters, 1, {})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=message)


def _context(node: int) -> Context:
    return Context(1, node, {}, RecordDict(), {})
