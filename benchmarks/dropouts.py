"""When masks pay: Adult under `distributed` and under `local`, as sites drop out of attempts.

One lost reply costs a masked run the whole attempt, and a `local` run only that site's part.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from statistics import fmean

import numpy as np
from flwr.app import Message

from benchmarks.harness import Row, real_table, workers
from hushfed.client import Site, client_app
from hushfed.dp.ledger import Ledger
from hushfed.protos.messages import Request
from hushfed.server import LocalGrid, PrivateStrategy
from hushfed.simulation.simulate import prepare
from hushfed.task.errors import InputError
from hushfed.task.tables import read_table

SEEDS, FLEETS = 6, (4, 10, 100)
LOST_AN_ATTEMPT = 0, 0.1, 1  # replies, on average


class FlakyGrid(LocalGrid):
    """It loses each reply by that chance, but never two in a row of one site, which would pause."""

    def __init__(self, sites: Sequence[Site], chance: float, seed: int) -> None:
        super().__init__(
            client_app(lambda node: sites[int(node.node_config["partition-id"])]), len(sites)
        )
        self._chance, self._random = chance, np.random.default_rng(seed)
        self._just_lost: set[int] = set()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        for message in messages:
            request, node = Request.of(message), message.metadata.dst_node_id
            replies = list(super().send_and_receive([message]))
            if request.stage and not request.dry:
                if node not in self._just_lost and self._random.random() < self._chance:
                    self._just_lost.add(node)
                    continue
                self._just_lost.discard(node)
            yield from replies


def run() -> Iterator[Row]:
    real_table("adult-train.csv")
    with workers() as pool:
        for sites, lost in product(FLEETS, LOST_AN_ATTEMPT):
            masked, local = (
                [*filter(None, pool.map(partial(_auc, sites, lost / sites, trust), range(SEEDS)))]
                for trust in ("distributed", "local")
            )
            gain = fmean(masked) - fmean(local)
            yield Row(
                f"Adult, {sites} sites that each lose {100 * lost / sites:g}% of replies",
                f"{_in_words(masked)}, `distributed`",
                f"{_in_words(local)}, `local`",
                f"{gain:+.4f}",
                *(("masks pay", gain > 0 and len(masked) == SEEDS) if lost < 1 else ()),
            )


def _auc(sites: int, chance: float, trust: str, seed: int) -> float | None:
    logging.getLogger("hushfed").setLevel(logging.ERROR)
    data, test = (read_table(real_table(f"adult-{part}.csv")) for part in ("train", "test"))
    given = prepare(data, test=test, label="income", sites=sites, trust=trust, seed=seed)
    strategy = PrivateStrategy(given.plan, Ledger(None), random=given.random)
    try:
        strategy.start(FlakyGrid(list(given.sites.values()), chance, seed))
        return float(strategy.run().result.tested_on(given.test).facts.test_metrics["auc"])
    except InputError:  # every attempt at the survey was lost
        return None


def _in_words(aucs: Sequence[float]) -> str:
    return f"AUC {fmean(aucs):.4f} (worst {min(aucs):.4f}; {len(aucs)} of {SEEDS} gave a model)"
