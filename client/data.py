"""A site's records as one study reads them."""

import logging
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records, RowIndices, counting_unlabelled, labelled
from hushfed.task.data.sums import Batches, Statistic, batched_total, plain_total
from hushfed.task.data.units import Sampler, unit_draws
from hushfed.task.jobs.job import Job, Query, Stage, Units
from hushfed.task.model import Vector

log = logging.getLogger("hushfed.site")

_PREPARED_FROM_SHARE = 0.07  # of the rows: in smaller samples, work done ahead does not pay


class Asked(NamedTuple):
    stage: Stage[Any]
    statistic: Statistic
    rows_per_unit: int
    work: Hashable = None  # the same for any two queries of a stage that take as long
    thinning: float = 1.0
    identity: Hashable = None  # the same for two queries of a stage only if they ask the same

    @property
    def rate(self) -> float:
        return self.stage.sampling_rate * self.thinning


class SiteData:
    """The records, with the study's job and the units that each of its stages covers.

    `records` are the rows with a usable label. The rest reach only a stage that asks for them.
    """

    def __init__(self, job: Job, records: Records, key: bytes) -> None:
        records = counting_unlabelled(records) if job.needs.unlabelled else records
        usable = labelled(records, job.study)
        # With the labelled rows first, both sets of records share one copy.
        self.every_row = records if usable.all() else records.take((~usable).argsort(kind="stable"))
        records = replace(self.every_row, unrecognised=None).between(0, int(usable.sum()))
        self.job, self.study, self.records = job, job.study, records
        share = job.study.held_out_share
        self.held_out = unit_draws(records, key) < share if share else np.zeros(len(records), bool)
        self._samplers: dict[Units, Sampler] = {
            "all": Sampler(records, np.arange(len(records))),
            "not held out": Sampler(records, (~self.held_out).nonzero()[0]),
            "held out": Sampler(records, self.held_out.nonzero()[0]),
            "labelled or not": Sampler(self.every_row, np.arange(len(usable))),
        }
        self._stages = {stage.name: stage for stage in job.stages}
        self._told: set[str] = set()
        self._latest: tuple[Hashable, Vector] | None = None

    def statistic(self, name: str, query: str, parameters: Vector | None) -> Asked:
        """The stage and the sum that a query stands for, or a `ValueError`."""
        if (stage := self._stages.get(name)) is None:
            raise ValueError(f"the plan has no stage {name!r:.60}")
        parsed, digest = _parsed(stage.query.model_validate_json, query)
        work = digest, None if parameters is None else parameters.itemsize
        statistic = stage.statistic(parsed, parameters)
        repeats = not (stage.has_rounds or self.study.custom)
        identity = (
            (name, query, b"" if parameters is None else parameters.tobytes()) if repeats else None
        )
        return Asked(stage, statistic, parsed.rows_per_unit, work, parsed.thinning, identity)

    def total(
        self,
        asked: Asked,
        random: SecureRandom,
        batches: Batches | None = None,
    ) -> Vector:
        """The statistic over a fresh sample, in which each unit has at most one row.

        `batches` are for a coordinator that is not trusted. Only the site's own faults raise.
        """
        stage, statistic = asked.stage, asked.statistic
        sample = self.sample(asked, random)
        control = partial(self._after_failure, stage, statistic, batches.rows if batches else 1)
        records = self.records_for(stage)
        if batches:
            return batched_total(statistic, records, sample, batches, random, control)
        if self._latest and self._latest[0] == asked.identity:
            return self._latest[1].copy()
        if len(sample) >= _PREPARED_FROM_SHARE * len(records):
            with suppress(Exception), np.errstate(all="ignore"):  # the sum will find the cause
                records = statistic.prepared(records)
        total = plain_total(statistic, records, sample, control, threads=not self.study.custom)
        # If nothing was left to chance, the same query would get the same sum.
        if asked.identity and asked.rate == 1 and records.units is None:
            self._latest = asked.identity, total.copy()
        return total

    def sample(self, asked: Asked, random: SecureRandom) -> RowIndices:
        return self._samplers[asked.stage.units].sample(asked.rate, random, asked.rows_per_unit)

    def records_for(self, stage: Stage[Any]) -> Records:
        return self.every_row if stage.units == "labelled or not" else self.records

    def trials(self) -> list[tuple[Stage[Any], Statistic]]:
        """The job's harmless questions, as statistics."""
        asked = [(self._stages[name], question) for name, question in self.job.trials().items()]
        return [(stage, stage.statistic(q.query, q.parameters)) for stage, q in asked]

    def harmless(self, stage: Stage[Any]) -> Statistic | None:
        """The stage's own trial, if it has one."""
        return next((trial for other, trial in self.trials() if other is stage), None)

    def _total_of_padding(self, statistic: Statistic, rows: int) -> None:
        """Compute one batch that holds no record."""
        batch = self.records.padding(rows)
        with np.errstate(all="ignore"):
            statistic.total(batch if rows > 1 else batch.unmarked())

    def _after_failure(
        self, stage: Stage[Any], statistic: Statistic, rows: int, error: Exception
    ) -> None:
        """Raise if the site itself is at fault. No record or choice of weights decides that."""
        try:
            self._total_of_padding(statistic, rows)
        except Exception as again:
            harmless = self.harmless(stage)
            if harmless is None or isinstance(again, MemoryError):
                raise
            self._total_of_padding(harmless, rows)
        if stage.name not in self._told:
            self._told.add(stage.name)
            log.warning("in the stage %s, records that fail add nothing: %r", stage.name, error)


@lru_cache(maxsize=4)
def _parsed(parse: Callable[[str], Query], text: str) -> tuple[Query, bytes]:
    """Cached, as every round of a run and every simulated site gets the same text."""
    query = parse(text)
    return query, sha256(query.model_dump_json(exclude=query.VARYING).encode()).digest()
