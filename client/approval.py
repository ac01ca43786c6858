"""At a site that joined with `--ask`: a study waits until the operator has decided on it."""

import logging

from hushfed.client.state.studies import OfferedRun, StudyLog, now
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.protocol.plan import Plan

log = logging.getLogger("hushfed.site")

MOST_WAITING = 100  # so that a coordinator cannot fill the disk


def check_approved(plan: Plan, studies: StudyLog, *, begun: bool) -> None:
    """Raise a `Refusal` unless the operator has approved this plan, and its run has not `begun`."""
    offer = studies.offer(plan.run)
    if offer is None:
        if len(studies.undecided()) >= MOST_WAITING:
            raise Refusal(Failure.DECLINED, f"{MOST_WAITING} studies wait already: decide on those")
        studies.keep(offer := OfferedRun(offered=now(), plan=plan))
        log.warning(
            "run %s waits for you: see it with `hushfed status`, then `hushfed approve %s` or "
            "`hushfed decline %s`",
            *[plan.run] * 3,
        )
    if not offer.covers(plan) or begun:
        raise Refusal(Failure.DECLINED, f"run {plan.run} is not the study that was first offered")
    if offer.decision == "waiting":
        studies.note_asked(plan.run)
        raise Refusal(Failure.WAITING, f"run {plan.run} waits for approval")
    if offer.decision == "declined":
        raise Refusal(Failure.DECLINED, f"run {plan.run} was declined")
