"""A site: its records, its keys, and what it holds for the run under way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from hushfed.client.clock import Clock, reading_tick
from hushfed.client.data import SiteData
from hushfed.client.masking import Masker
from hushfed.client.schedule import Schedule
from hushfed.client.source import Source, is_small
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.keys import Key, derived_key
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.data.memory import TooLarge, check_input_memory, check_memory, keep_freed_memory
from hushfed.task.data.records import Records
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Model
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.roster import SiteTerms
from hushfed.task.study import Study

if TYPE_CHECKING:  # a simulation has neither, and they are slow to load
    from hushfed.client.guard import Guard
    from hushfed.client.state.policy import Policy

_SIMULATED_ROWS = 10**8  # more than a simulated site can hold, so that no masked total wraps


class Site:
    """One site's records, policy and keys. `open_site` makes one that has a cap.

    Args:
        source: Gives the site's records for a study. It is read once, however many rounds follow.
            A site with a guard needs a `Source`, and any other takes a plain function too.
        guard: Its policy and ledger. With `None` it has no cap and hides nothing from the
            coordinator, which suits only a simulation.
        model: The custom model that it runs, if a study asks for one.
        key: Decides which units are held out, and gives each run's masking key. Keep it across
            restarts.
        identity: Signs for the site. By default it comes from `key` too.
        coordinator: The fingerprint of the coordinator that it serves, for its receipts.
        random: The source of samples and noise. By default, the operating system keys a new one.

    Attributes:
        fault: Why the site has stopped answering, if it has.
    """

    def __init__(
        self,
        source: Source | Callable[[Study], Records],
        guard: "Guard | None",
        *,
        model: Model | None = None,
        key: bytes | None = None,
        identity: Key | None = None,
        coordinator: str | None = None,
        random: SecureRandom | None = None,
    ) -> None:
        if guard and not isinstance(source, Source):
            raise TypeError("a site with a guard must know its size, so it needs a Source")
        self.random = random or SecureRandom()
        self.guard, self.model, self.coordinator = guard, model, coordinator
        self.clock = Clock()
        self.fault: Exception | None = None
        self._source, self._key, self._identity = source, key or self.random.key(), identity
        self._held: tuple[str, SiteData, Schedule | None] | None = None
        self._masker: Masker | None = None

    @cached_property
    def policy(self) -> "Policy | None":
        """As it stood when the site started. Only the cap can change since."""
        return self.guard.folder.policy() if self.guard else None

    @property
    def identity(self) -> Key:
        return self._identity or derived_key(self._key)

    def terms(self) -> SiteTerms:
        """What it tells a coordinator of its policy. Its pins are read anew each time."""
        return self.guard.folder.terms() if self.guard else SiteTerms()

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

    def prepared(self, plan: Plan) -> tuple[SiteData, Schedule | None]:
        """The data for an admitted plan, and its schedule unless the coordinator is trusted.

        Before anything is charged, it refuses a model that is too large, or data that has changed.
        """
        if self._held is None or self._held[0] != plan.key:
            self._held = plan.key, *self._prepare(plan)
        return self._held[1:]

    def _prepare(self, plan: Plan) -> tuple[SiteData, Schedule | None]:
        keep_freed_memory()
        study, source = plan.study, self._source
        job = job_for(study, self.model_for(study))
        if self.guard:  # a simulation checks once for all its sites
            with _refusing_too_large():
                check_memory(job)
        read = source.read if isinstance(source, Source) else source

        def fresh_data() -> SiteData:
            self._held = None  # so that two studies' records are never in memory together
            return SiteData(job, read(study), self._key)

        if not (self.guard and isinstance(source, Source) and study.trust != "central"):
            data = fresh_data()
            job.rehearse(data.records)
            return data, None
        policy = self.guard.folder.policy()
        source.check_shapes(study)  # or made-up shapes would set the reading's tick at will
        if source.touched():
            with self.clock.reading(reading_tick(plan, 0, 0)):
                source.check_unchanged()
        units = self.guard.size_bound(plan, source.outline.units, source.digest, self.random)
        rows = policy.max_rows if policy.unit else units
        with _refusing_too_large():
            check_input_memory(study, rows)
        columns = len(source.outline.columns)
        # By the public bound, and not by whether this table is held, which would tell its size.
        held = is_small(rows, columns)
        with self.clock.reading(reading_tick(plan, rows, columns, held)):
            data = fresh_data()
        job.rehearse(data.records)
        return data, Schedule(data, units, policy.cap)


@contextmanager
def _refusing_too_large() -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise Refusal(Failure.MEMORY, error) from None
