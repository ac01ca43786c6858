"""A site's records, and the one computation that it will do on them."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from hushfed.client.clock import on_the_tick, reading_tick, sum_tick
from hushfed.client.data import SiteData
from hushfed.client.masking import Masker
from hushfed.client.policy import Guard, Policy
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.keys import Key, derived_key
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.jobs.job import Stage
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Model, Vector
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.plan import Plan
from hushfed.task.study import Study

_SIMULATED_ROWS = 10**8  # more than a simulated site can hold, so that no masked total wraps


class Site:
    """One site's records, policy and keys. `open_site` makes one that has a cap.

    Args:
        read: Gives the site's records for a study. It is called once, however many rounds follow.
        guard: Its policy and ledger. With `None` it has no cap, which suits only a simulation.
        model: The custom model that it runs, if a study asks for one.
        key: Decides which units are held out, and gives each run's masking key. Keep it across
            restarts.
        identity: Signs for the site. By default it comes from `key` too.
        random: The source of samples and noise. By default, the operating system keys a new one.
    """

    def __init__(
        self,
        read: Callable[[Study], Records],
        guard: Guard | None,
        *,
        model: Model | None = None,
        key: bytes | None = None,
        identity: Key | None = None,
        random: SecureRandom | None = None,
    ) -> None:
        self.random = random or SecureRandom()
        self.guard, self.model = guard, model
        self._read, self._key = read, key or self.random.key()
        self._data: SiteData | None = None
        self._ticks: dict[tuple[str, str], float] = {}
        self._identity = identity
        self._masker: Masker | None = None

    @cached_property
    def policy(self) -> Policy | None:
        """As it stood when the site started. Only the cap can change since."""
        return self.guard.policy() if self.guard else None

    @property
    def identity(self) -> Key:
        return self._identity or derived_key(self._key)

    def masker(self, plan: Plan) -> Masker:
        if self._masker is None or self._masker.plan_key != plan.key:
            rows = self.policy.max_rows if self.policy else _SIMULATED_ROWS
            self._masker = Masker(plan.key, self.identity, self._key, rows)
        return self._masker

    def model_for(self, study: Study) -> Model | None:
        """A study's own word never causes an import: the site's policy must list the name."""
        if self.model or not study.custom:
            return self.model
        return allowed_model(study.model, self.policy.models if self.policy else ())

    def data(self, study: Study) -> SiteData:
        held = self._data
        if held is None or not held.study.same_as(study):
            job, rows = job_for(study, self.model_for(study)), self._clocked_rows(study)
            with on_the_tick(rows and reading_tick(study, rows)):
                held = self._data = SiteData(job, self._read(study), self._key)
            self._ticks = {}
        held.study = study  # so that the next comparison is by identity
        return held

    def total(self, data: SiteData, stage: Stage[Any], query: str, statistic: Statistic) -> Vector:
        if not (rows := self._clocked_rows(data.study)):
            return data.total(stage, statistic, self.random)
        # Whatever could make a sum slower gets a trial of its own. The clip cannot.
        kind = stage.name, json.dumps(json.loads(query) | {"clip": None})
        if kind not in self._ticks:
            self._ticks[kind] = sum_tick(statistic, stage.sampling_rate, data.records, rows)
        with on_the_tick(self._ticks[kind]):
            return data.total(stage, statistic, self.random)

    def _clocked_rows(self, study: Study) -> int:
        """The size that the clock allows for; 0 where there is no one to hide from."""
        return self.policy.max_rows if self.policy and study.trust != "central" else 0
