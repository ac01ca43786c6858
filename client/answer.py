"""From a request to its reply: check, charge, sum, then the noise and masks that are due."""

from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message

from hushfed.client.site import Site
from hushfed.dp.cap import Verdict
from hushfed.dp.gate import Charge
from hushfed.protos.messages import Failure, Refusal, Request, accept, reply_receipt, reply_with
from hushfed.task.protocol.plan import Plan, parse_plan
from hushfed.task.protocol.roster import Roster, parse_roster


def answer(site: Site, message: Message) -> Message:
    with _refused_as(Failure.BAD_QUERY):
        request = Request.of(message)
        plan = parse_plan(request.plan)
    if request.receipt and site.guard:
        return reply_receipt(site.guard.receipt(plan, site.identity).model_dump_json(), message)
    verdict = site.guard.admit(plan, offer=not request.stage) if site.guard else None
    study, masked = plan.study, plan.study.trust == "distributed"
    if study.custom and not site.model:
        with _refused_as(Failure.MODEL):
            site.model_for(study)
    with _refused_as(Failure.DATA_MISMATCH):
        data = site.data(study)
    if not request.stage:
        if masked and request.roster:
            _roster(site, plan, request)
        key = site.masker(plan).signed_key.model_dump_json() if masked else ""
        return accept(message, closing=verdict is Verdict.FITS_ALONE, masking_key=key)

    with _refused_as(Failure.BAD_QUERY):
        stage, statistic = data.statistic(request.stage, request.query, request.parameters)
    release = plan.release(stage.name)
    roster = _roster(site, plan, request) if masked and not stage.by_site else None
    with _refused_as(Failure.BAD_QUERY):
        noise, bound = release.noise_multiplier, statistic.bound
        ring = roster.ring(noise, bound) if roster else None
    if site.guard:
        charge = site.guard.charge(plan, stage.name, request.attempt)
    else:
        charge = Charge(release, request.attempt)
    total = site.total(data, stage, request.query, statistic)
    if study.trust == "central":
        return reply_with(total.astype(statistic.dtype, copy=False), message)
    total = charge.release(total, bound, site.random, shares=roster.honest if roster else 1).total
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
