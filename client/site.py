"""A site's records, and the one computation that it will do on them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from hushfed.client.clock import on_the_tick, reading_tick, sum_tick
from hushfed.client.masking import Masker
from hushfed.client.policy import Guard, Policy
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release
from hushfed.protos.keys import Key, derived_key
from hushfed.task.data.records import Records
from hushfed.task.data.units import Sampler, unit_draws
from hushfed.task.jobs.train.queries import Query, Statistic, Statistics
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import rehearse
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.plan import Plan
from hushfed.task.study import Study

_SIMULATED_ROWS = 10**8


class SiteData:
    """A site's records as one study reads them, divided into training and held-out units."""

    def __init__(self, study: Study, records: Records, key: bytes, model: Model | None) -> None:
        self.study, self.records = study, records
        if model and study.custom:
            rehearse(study, model, records)
        self.statistics = Statistics(study, model)
        self.held_out = unit_draws(records, key) < study.holdout
        everyone = Sampler(records, np.arange(len(records)))
        self.ticks: dict[tuple[Release, str], float] = {}
        self._pools = {
            "survey": everyone,
            "scales": everyone,
            "training": Sampler(records, (~self.held_out).nonzero()[0]),
            "evaluation": Sampler(records, self.held_out.nonzero()[0]),
        }

    def total(self, release: Release, statistic: Statistic, random: SecureRandom) -> Vector:
        """The statistic over a fresh sample, in which each unit has at most one row."""
        rows = self._pools[release.purpose].sample(release.sampling_rate, random)
        return statistic.total(self.records.take(rows))


class Site:
    """`read` gives the site's records for a study; it is called once, however many rounds follow.

    `key` decides which units are held out, and gives each run's masking key: keep it across
    restarts. `identity` signs for the site; by default it comes from `key` too.
    Without a `guard` the site has no policy and no ledger, which suits only a simulation.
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
        self._holding: SiteData | None = None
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

    def holding(self, study: Study) -> SiteData:
        held = self._holding
        if held is None or not held.study.same_as(study):
            model, rows = self.model_for(study), self._clocked_rows(study)
            with on_the_tick(rows and reading_tick(study, rows)):
                held = self._holding = SiteData(study, self._read(study), self._key, model)
        held.study = study  # so that the next comparison is by identity
        return held

    def total(
        self, holding: SiteData, release: Release, query: Query, statistic: Statistic
    ) -> Vector:
        if not (rows := self._clocked_rows(holding.study)):
            return holding.total(release, statistic, self.random)
        # Whatever could make a sum slower gets a trial of its own. The clip cannot.
        kind = release, query.model_dump_json(exclude={"clip"})
        if kind not in holding.ticks:
            holding.ticks[kind] = sum_tick(statistic, release, holding.records, rows)
        with on_the_tick(holding.ticks[kind]):
            return holding.total(release, statistic, self.random)

    def _clocked_rows(self, study: Study) -> int:
        """The size that the clock allows for; 0 where there is no one to hide from."""
        return self.policy.max_rows if self.policy and study.trust != "central" else 0
