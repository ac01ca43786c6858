"""From a request to its reply: check, charge, sum, then the noise and masks that are due."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from flwr.app import Message

from hushfed.client.data import Asked, SiteData
from hushfed.client.schedule import Schedule
from hushfed.client.site import Site
from hushfed.dp.cap import Verdict
from hushfed.dp.gate import Charge
from hushfed.dp.mechanisms.noise import narrowest_type
from hushfed.protos.keys import fingerprint
from hushfed.protos.messages import Failure, Refusal, Request, accept, reply_receipt, reply_with
from hushfed.task.data.sums import batched_total
from hushfed.task.model import Vector
from hushfed.task.protocol.plan import Plan, parse_plan
from hushfed.task.protocol.receipt import TermsUsed
from hushfed.task.protocol.roster import parse_roster
from hushfed.task.validation import explained


def answer(site: Site, message: Message) -> Message:
    with _refused_as(Failure.BAD_QUERY):
        request = Request.of(message)
        plan = parse_plan(request.plan)
    if request.receipt:
        return reply_receipt(_receipt(site, plan, request), message)
    verdict = site.guard.admit(plan, offer=not request.stage) if site.guard else None
    if plan.study.custom and not site.model:
        with _refused_as(Failure.MODEL):
            site.model_for(plan.study)
    if request.stage:
        return reply_with(_release(site, plan, request), message)
    masking_key = _consider(site, plan, request) if plan.study.trust else ""
    return accept(
        message,
        closing=verdict is Verdict.FITS_ALONE,
        terms=site.terms().model_dump_json(),
        fingerprint="" if plan.study.trust else fingerprint(site.identity.public_key()),
        masking_key=masking_key,
    )


def _consider(site: Site, plan: Plan, offer: Request) -> str:
    """Refuse an offer that the site could not answer. Under masks, give its signed key."""
    schedule = _prepared(site, plan)[1]
    if offer.roster:
        _enter_roster(site, plan, offer)
    elif schedule:
        schedule.check_deadline()
    masked = plan.study.trust == "distributed"
    return site.masker(plan).signed_key.model_dump_json() if masked else ""


def _release(site: Site, plan: Plan, request: Request) -> Vector:
    """Every refusal comes before the charge, and none depends on a record."""
    if (trust := plan.study.trust) is None:
        raise Refusal(Failure.BAD_QUERY, "the plan does not say who adds the noise")
    data, schedule = _prepared(site, plan)
    with _refused_as(Failure.BAD_QUERY):
        asked = data.statistic(request.stage, request.query, request.parameters)
    stage, statistic = asked.stage, asked.statistic
    release, bound = plan.release(stage.name), statistic.bound
    dtype = statistic.dtype
    if schedule and site.policy:
        dtype = narrowest_type(site.policy.max_rows, bound, release.noise_multiplier * bound)
    elif trust != "central":
        dtype = np.dtype(np.float64)
    if request.dry:
        _dry_run(site, data, schedule, asked)
        return np.zeros(statistic.size, dtype)
    masker, terms = None, TermsUsed(trust=trust)
    if trust == "distributed" and not stage.by_site:
        masker, terms = site.masker(plan), _enter_roster(site, plan, request)
        with _refused_as(Failure.BAD_QUERY):
            ring = masker.roster.ring(release.noise_multiplier, bound)

    batches, tick = schedule.of(asked) if schedule else (None, 0.0)
    if site.guard:
        charge = site.guard.charge(plan, stage.name, request.attempt, terms)
    else:
        charge = Charge(release, request.attempt)
    with site.clock.reply(tick):
        try:
            total = data.total(asked, site.random, batches)
        except Exception as fault:  # no record caused it, so zeros in its place would be wrong
            site.fault = fault
            raise
        if trust == "central":
            return total.astype(dtype, copy=False)
        noised = charge.release(total, bound, site.random, shares=terms.honest).total
    # After the tick: a coordinator can make masks as slow as it likes, and no record can.
    if masker:
        return masker.masked(noised, request, release.noise_multiplier, bound, ring)
    return noised.astype(dtype, copy=False)


def _dry_run(site: Site, data: SiteData, schedule: Schedule | None, asked: Asked) -> None:
    """As slow as a real reply. It touches no record, so it is not charged."""
    if schedule:
        batches, tick = schedule.of(asked)
        with site.clock.reply(tick):
            records, no_rows = data.records_for(asked.stage), np.arange(0)
            batched_total(asked.statistic, records, no_rows, batches, site.random, repr)


def _prepared(site: Site, plan: Plan) -> tuple[SiteData, Schedule | None]:
    with _refused_as(Failure.DATA_MISMATCH):
        return site.prepared(plan)


def _enter_roster(site: Site, plan: Plan, request: Request) -> TermsUsed:
    with _refused_as(Failure.ROSTER):
        roster = parse_roster(request.roster)
        return site.masker(plan).enter(roster, site.terms, plan.study.colluders)


def _receipt(site: Site, plan: Plan, request: Request) -> str:
    if not site.guard or not re.fullmatch("([0-9a-f]{64})?", request.result):
        raise Refusal(Failure.BAD_QUERY, "there is no such receipt")
    receipt = site.guard.receipt(
        plan, site.identity, site.coordinator, request.result, last=request.last
    )
    return receipt.model_dump_json()


@contextmanager
def _refused_as(failure: Failure) -> Iterator[None]:
    try:
        with explained("the request"):  # in a few lines, however much is wrong with it
            yield
    except ValueError as error:
        raise Refusal(failure, error) from None
