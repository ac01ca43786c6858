"""Who took part in each stage of a run, which attempts counted, and the warnings that follow."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hushfed.task.jobs.result import JobResult
from hushfed.task.results.record import IMPOSSIBLE_SUM, IMPOSSIBLE_TOTAL, PastAttempt, RunRecord

_MOST_NAMED = 10


@dataclass(frozen=True)
class Turnout:
    """One stage's.

    Attributes:
        planned, made, counted: Its attempts: in the plan, charged, and used in the result.
        epsilon: At least what the run had spent by its end, or `None` if it never ran.
        sites: For each site, how many of the counted attempts have its sum.
        lost: Why the others did not count, and how many for each cause.
    """

    stage: str
    planned: int
    made: int
    counted: int
    epsilon: float | None
    sites: Mapping[str, int]
    lost: Mapping[str, int]

    @property
    def lacks_a_site(self) -> bool:
        return any(count < self.counted for count in self.sites.values())

    @property
    def who(self) -> str:
        """The sites whose sums count, in words."""
        if not self.counted:
            return "no one: every attempt was lost" if self.made else "no one: it never ran"
        if not self.lacks_a_site:
            return "every site"
        always = [site for site, count in self.sites.items() if count == self.counted]
        some = [f"{site} in {n:,}" for site, n in self.sites.items() if 0 < n < self.counted]
        never = [site for site, count in self.sites.items() if not count]
        parts = [
            f"{listed(always)} in all {self.counted:,}" if always else "",
            listed(some) + f" of {self.counted:,}" * (not always),
            f"{listed(never)} in none" if never else "",
        ]
        return "; ".join(filter(None, parts))


def turnout(record: RunRecord) -> list[Turnout]:
    """In the plan's order. A run from 0.1.0 has only the stage that its rounds were in."""
    first_rounds = record.planned().round_releases[0].purpose
    by_stage: dict[str, list[PastAttempt]] = {}
    for attempt in _attempts(record):
        by_stage.setdefault(attempt.stage or first_rounds, []).append(attempt)
    found = []
    for release in record.releases:
        if record.other_attempts is None and release.purpose != first_rounds:
            continue
        made = by_stage.get(release.purpose, [])
        counted = [attempt for attempt in made if not attempt.lost]
        found.append(
            Turnout(
                release.purpose,
                release.count,
                len(made),
                len(counted),
                made[-1].epsilon if made else None,
                attendance(record.sites, counted),
                dict(Counter(attempt.lost for attempt in made if attempt.lost)),
            )
        )
    return found


def attendance(sites: Sequence[str], attempts: Sequence[PastAttempt]) -> dict[str, int]:
    """How many of the attempts have each site's sum."""
    absences = Counter(site for attempt in attempts for site in attempt.absent)
    return {site: len(attempts) - absences[site] for site in sites}


def extent(record: RunRecord) -> str:
    """Such as "across 3 sites in 60 rounds", of the rounds that counted."""
    counted, planned = record.counted_rounds, record.planned().rounds
    sizes = [len(record.sites) - len(attempt.absent) for attempt in counted] or [0]
    fewest, most = min(sizes), max(sizes)
    sites = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    if fewest < len(record.sites) > most:
        sites, most = f"{sites} of {len(record.sites):,}", len(record.sites)
    rounds = f"{planned:,}" if len(counted) == planned else f"{len(counted):,} of {planned:,}"
    return f"across {sites} site{'s' * (most != 1)} in {rounds} round{'s' * (planned != 1)}"


def run_warnings(record: RunRecord, result: JobResult) -> dict[str, str]:
    """A message for each code: of how the run went, and then of what it found."""
    return dict(turnout_warnings(record, result.figures_from)) | result.warnings()


def turnout_warnings(record: RunRecord, figures_from: str) -> Iterator[tuple[str, str]]:
    """Each one's code and message. `figures_from` is the stage that gave the result's figures."""
    stages = turnout(record)
    if record.stopped:
        yield (
            "stopped_early",
            f"The run stopped early: {record.stopped}. It still reports its whole planned ε.",
        )
    if record.left_out:
        sites = (f"{site} ({why})" for site, why in record.left_out.items())
        yield "sites_left_out", f"The run went ahead without {listed(sites)}."
    if lost := [stage for stage in stages if stage.lost]:
        parts = (
            f"{s.made - s.counted:,} of {s.made:,} in {s.stage} ({'; '.join(s.lost)})" for s in lost
        )
        yield "attempts_lost", f"Some attempts were charged and did not count: {listed(parts)}."
    if partial := [stage for stage in stages if stage.lacks_a_site]:
        sentences = (f"In {stage.stage}: {stage.who}." for stage in partial)
        yield (
            "sites_absent",
            f"Not every site is in every attempt that counted. {' '.join(sentences)}",
        )
    faults = Counter(fault for attempt in _attempts(record) for fault in attempt.faults.items())
    if faults:
        parts = (f"{site} in {n:,} ({why})" for (site, why), n in faults.most_common())
        yield "sites_failed", f"Some sites failed attempts: {listed(parts)}."
    impossible = [
        a
        for a in _attempts(record)
        if a.lost == IMPOSSIBLE_TOTAL or IMPOSSIBLE_SUM in a.faults.values()
    ]
    if impossible:
        senders = listed(site for site, why in faults if why == IMPOSSIBLE_SUM) or "A site"
        yield (
            "impossible_sum",
            f"{senders} sent a sum that no honest site could, in "
            f"{listed(dict.fromkeys(a.stage for a in impossible))}. It was dropped, but a smaller "
            "false sum cannot be told from a true one: find the cause before you rely on this run.",
        )
    for stage in stages:
        if stage.stage == figures_from and stage.lacks_a_site:
            yield (
                "partial_figures",
                "The estimates do not describe every site. "
                f"The attempts at {stage.stage} have {stage.who}.",
            )
        elif stage.stage == figures_from and stage.made and not stage.counted:
            yield "no_figures", f"There are no figures, as every attempt at {stage.stage} was lost."


def listed(items: Iterable[str]) -> str:
    every = list(items)
    more = f" and {len(every) - _MOST_NAMED:,} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more


def _attempts(record: RunRecord) -> tuple[PastAttempt, ...]:
    return *(record.other_attempts or ()), *record.history
