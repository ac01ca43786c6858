"""The command that tests the privacy claim by experiment."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from hushfed.cli import options
from hushfed.cli.output import REFUSED, note, say, say_json, say_table
from hushfed.task.figures import rounded_up

if TYPE_CHECKING:
    from hushfed.evidence.audit.whole import AuditReport


def audit(as_json: options.Json = False) -> None:
    """Test the privacy claim on made-up data, with canaries and a dishonest coordinator."""
    from hushfed.evidence.audit.outcomes import DELTA
    from hushfed.evidence.audit.whole import FALSE_ALARM, audit

    report, confidence = audit(note), 1 - FALSE_ALARM
    if as_json:
        terms = {"passed": not report.failed, "confidence": confidence, "delta": DELTA}
        say_json(terms | _findings(report))
    else:
        _show(report)
        say(f"All results hold together with {confidence:.2%} confidence; δ = {DELTA:g}.")
        say("The lower bound assumes the plan's sampled Gaussian releases, with unknown noise.")
        say("The plain bound and the result assume only that the canaries are independent trials.")
        say(
            f"These checks failed: {'; '.join(report.failed)}. Do not use this copy on real data."
            if report.failed
            else "No attack did better than the claim allows. That is evidence, not a proof."
        )
    if report.failed:
        raise typer.Exit(REFUSED)


def _findings(report: "AuditReport") -> dict[str, Any]:
    from hushfed.task.jobs.train.gradients import TRAINING

    stages = {stage: list(map(asdict, found)) for stage, found in report.canaries.items()}
    return {
        "findings": stages.pop(TRAINING),
        "stages": [{"stage": stage} | each for stage, found in stages.items() for each in found],
        "guards": list(map(asdict, report.guards)),
    }


def _show(report: "AuditReport") -> None:
    say_table(
        ["stage", "trust", "canaries", "claimed ε", "lower bound", "plain bound", "result"],
        (
            (
                stage,
                finding.trust,
                f"{finding.trials:,}",
                rounded_up(finding.claimed),
                _rounded_down(finding.lower_bound),
                _rounded_down(finding.plain_bound),
                _result(finding.passed),
            )
            for stage, found in report.canaries.items()
            for finding in found
        ),
    )
    say_table(
        ["dishonest coordinator", "what happened", "result"],
        ((finding.check, finding.seen, _result(finding.passed)) for finding in report.guards),
    )


def _result(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _rounded_down(value: float) -> str:
    return f"{math.floor(value * 100) / 100:.2f}"
