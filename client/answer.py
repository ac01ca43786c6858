"""From a request to its reply: check, charge, sum, then the noise and masks that are due."""

from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message

from hushfed.client.site import Site
from hushfed.dp.cap import Verdict
from hushfed.dp.gate import Charge
from hushfed.protos.messages import (
    RECEIPT,
    Failure,
    Refusal,
    Request,
    accept,
    reply_receipt,
    reply_with,
)
from hushfed.task.jobs.train.queries import parse_query
from hushfed.task.protocol.plan import Plan, parse_plan
from hushfed.task.protocol.roster import Roster, parse_roster


def answer(site: Site, message: Message) -> Message:
    with _refused_as(Failure.BAD_QUERY):
        request = Request.of(message)
        plan = parse_plan(request.plan)
    if request.query == RECEIPT and site.guard:
        return reply_receipt(site.guard.receipt(plan, site.identity).model_dump_json(), message)
    verdict = site.guard.admit(plan, offer=not request.query) if site.guard else None
    study, masked = plan.study, plan.study.trust == "distributed"
    if study.custom and not site.model:
        with _refused_as(Failure.MODEL):
            site.model_for(study)
    with _refused_as(Failure.DATA_MISMATCH):
        holding = site.holding(study)
    roster = _roster(site, plan, request) if masked and (request.roster or request.query) else None
    if not request.query:
        badge = site.masker(plan).badge.model_dump_json() if masked else ""
        return accept(message, closing=verdict is Verdict.FITS_ALONE, badge=badge)

    with _refused_as(Failure.BAD_QUERY):
        query = parse_query(request.query)
        statistic = holding.statistics.of(query, request.parameters)
        if (release := plan.release(query.purpose)) is None:
            raise ValueError(f"the plan has no {query.purpose} release")
        noise, bound = release.noise_multiplier, statistic.bound
        ring = roster.ring(noise, bound) if roster else None
    if site.guard:
        charge = site.guard.charge(plan, query.purpose, request.attempt)
    else:
        charge = Charge(release, request.attempt)
    total = site.total(holding, release, query, statistic)
    if study.trust != "central":
        total = charge.release(
            total, bound, site.random, shares=roster.honest if roster else 1
        ).total
    elif query.purpose == "training" and request.parameters is not None:
        total = total.astype(request.parameters.dtype, copy=False)  # one size, whatever the sample
    if ring:
        total = site.masker(plan).masked(total, request, noise, bound, ring)
    return reply_with(total, message)


def _roster(site: Site, plan: Plan, request: Request) -> Roster:
    with _refused_as(Failure.ROSTER):
        roster = parse_roster(request.roster)
        site.masker(plan).enter(roster, site.policy)
    return roster


@contextmanager
def _refused_as(failure: Failure) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Refusal(failure, error) from None
