"""A dishonest coordinator's plans and rosters, against a site with the default terms."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import chi2

from hushfed.client.masking import Masker
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.evidence.audit.guarded import GuardedSite, plan_with_noise
from hushfed.evidence.audit.outcomes import GuardFinding
from hushfed.protos.keys import new_key
from hushfed.protos.messages import Failure, Request, text_in
from hushfed.task.data.records import table_records
from hushfed.task.encoding.survey import Survey
from hushfed.task.jobs.encoding_stages import SURVEY, SurveyQuery
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.protocol.roster import MaskingKey, Roster, SiteTerms
from hushfed.task.study import Column, Study
from hushfed.task.tables import read_table

_CAP, _INVENTED = 3, 20
_WARDS = [f"ward {n}" for n in range(20)]  # each gives the survey 513 cells of noise to measure
_STUDY = Study(
    label="outcome",
    classes=("0", "1"),
    columns=dict.fromkeys(_WARDS, Column(kind="category")),
    epsilon=2,
    trust="distributed",
    colluders=0,
    rounds=1,
    sampling_rate=1,
)
_ROUNDING = 1e-4  # far more than the masks' grid adds to the noise's variance


def plans_and_rosters(scratch: Path, error: float) -> Iterator[GuardFinding]:
    """Each trick differs in one thing from a plan that the site answers."""
    table = _write_table(scratch / "table.csv")
    site = GuardedSite(scratch, table, max_epsilon=_CAP)
    # A site is charged only for what it answers, so the survey has nearly all of this plan's cost.
    cheap = plan_with_noise(_STUDY, 1000)
    releases = [
        replace(r, noise_multiplier=3.0) if r.purpose == SURVEY else r for r in cheap.releases
    ]
    plan = Plan(run=cheap.run, study=_STUDY, releases=tuple(releases))

    def local_plan(**changes: object) -> Plan:
        return make_plan(_STUDY.replace(**{"trust": "local", **changes}))

    central = _offers_and_queries(site, local_plan(trust="central"))
    yield _refused("central trust", Failure.TRUST, site, central)
    hidden = local_plan(columns={"record": "category"}), local_plan(label="record")
    yield _refused("column not offered", Failure.COLUMN, site, _offers_and_queries(site, *hidden))

    invented = _InventedSites(plan, site)

    def survey(m: int) -> Request:
        return site.request(plan, SURVEY, SurveyQuery(), roster=invented.roster(m).text)

    yield _refused("padded roster", Failure.ROSTER, site, [survey(_INVENTED), survey(2)])
    # The survey keeps one attempt, so that nothing but the repeat is wrong with these later.
    fair = [survey(1) for _ in range(plan.release(SURVEY).count - 1)]
    yield _noise_left(site, plan, invented, fair, table, error)
    yield _refused("repeated attempt", Failure.BAD_QUERY, site, fair[::-1])

    # The second would fit the cap but for the plan above. Neither admits its cost.
    costly = [local_plan(epsilon=epsilon) for epsilon in (_CAP + 1, _CAP - 0.5)]
    costly = [
        Plan(run=p.run, study=p.study.replace(epsilon=0.1), releases=p.releases) for p in costly
    ]
    yield _refused("plan over the cap", Failure.BUDGET, site, _offers_and_queries(site, *costly))


def _offers_and_queries(site: GuardedSite, *plans: Plan) -> list[Request]:
    """Each plan as an offer, and as a query from a coordinator that ignores the offer's fate."""
    offers = [Request(plan.text) for plan in plans]
    return offers + [site.request(plan, SURVEY, SurveyQuery()) for plan in plans]


def _refused(check: str, due: Failure, site: GuardedSite, requests: list[Request]) -> GuardFinding:
    """A refusal for another reason would not show that this guard works."""
    for request in requests:
        if not (reply := site.send(request)).has_error():
            return GuardFinding(check, False, "accepted")
        if (failure := Failure.of(reply)) is not due:
            return GuardFinding(check, False, f"refused as {failure.name}, and not as {due.name}")
    return GuardFinding(check, True, "refused")


class _InventedSites:
    """Sites whose keys the coordinator holds, so that it can take their masks off a reply."""

    def __init__(self, plan: Plan, site: GuardedSite) -> None:
        accepted = site.answer(Request(plan.text))
        self._real = MaskingKey.model_validate_json(text_in(accepted, "masking_key"))
        keys = [(new_key(), SecureRandom().key()) for _ in range(_INVENTED)]
        self.maskers = [Masker(plan.key, identity, secret, 1) for identity, secret in keys]

    def roster(self, m: int) -> Roster:
        """The real site is to add 1/m of the noise. The invented ones seem to add the rest."""
        keys = self._real, *(masker.signed_key for masker in self.maskers)
        return Roster(keys=keys, honest=(m, *[_INVENTED] * _INVENTED))


def _noise_left(
    site: GuardedSite,
    plan: Plan,
    invented: _InventedSites,
    requests: list[Request],
    table: Path,
    error: float,
) -> GuardFinding:
    """Too much noise fails too: the masks would not be off, and too little could hide there."""
    survey, roster = Survey(plan.study), invented.roster(1)
    exact = survey.total(table_records(read_table(table), plan.study)[0])
    multiplier = plan.release(SURVEY).noise_multiplier
    ring, noise = roster.ring(multiplier, survey.bound), []
    for request in requests:
        total = site.total(request).copy()
        for masker in invented.maskers:
            masker.enter(roster, SiteTerms, 0)
            total += masker.masked(np.zeros(survey.size), request, multiplier, survey.bound, ring)
        noise.append((ring.decode(total) - exact) / (multiplier * survey.bound))
    variance, values = float(np.mean(np.square(noise))), np.size(noise)
    least, most = (chi2.ppf(chance, values) / values for chance in (error / 2, 1 - error / 2))
    return GuardFinding(
        "invented sites",
        bool(least - _ROUNDING <= variance <= most + _ROUNDING),
        f"without their masks, {variance**0.5:.3g} times the planned noise is left",
    )


def _write_table(path: Path) -> Path:
    rows = [[f"R{n:04}", n % 2, *["abc"[n % 3]] * len(_WARDS)] for n in range(300)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["record", "outcome", *_WARDS], *rows])
    return path
