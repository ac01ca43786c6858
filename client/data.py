"""A site's records as one study reads them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic, safe_total
from hushfed.task.data.units import Sampler, unit_draws
from hushfed.task.jobs.job import Job, Query, Stage, Units
from hushfed.task.model import Vector


class SiteData:
    """The records, with the study's job and the units that each of its stages covers."""

    def __init__(self, job: Job, records: Records, key: bytes) -> None:
        job.rehearse(records)
        self.job, self.study, self.records = job, job.study, records
        self.held_out = unit_draws(records, key) < job.study.holdout
        self._samplers: dict[Units, Sampler] = {
            "all": Sampler(records, np.arange(len(records))),
            "not held out": Sampler(records, (~self.held_out).nonzero()[0]),
            "held out": Sampler(records, self.held_out.nonzero()[0]),
        }
        self._stages = {stage.name: stage for stage in job.stages}

    def statistic(
        self, name: str, query: str, parameters: Vector | None
    ) -> tuple[Stage[Any], Statistic]:
        """The stage and the sum that a query stands for, or a `ValueError`."""
        if (stage := self._stages.get(name)) is None:
            raise ValueError(f"the plan has no stage {name!r:.60}")
        return stage, stage.statistic(_parsed(stage.query.model_validate_json, query), parameters)

    def total(self, stage: Stage[Any], statistic: Statistic, random: SecureRandom) -> Vector:
        """The statistic over a fresh sample, in which each unit has at most one row."""
        rows = self._samplers[stage.units].sample(stage.sampling_rate, random)
        return safe_total(statistic, self.records.take(rows))


@lru_cache(maxsize=4)
def _parsed(parse: Callable[[str], Query], text: str) -> Query:
    """Cached, as every round of a run and every simulated site gets the same text."""
    return parse(text)
