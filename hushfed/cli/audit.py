"""The command that tests the privacy claim by experiment."""

import math
from dataclasses import asdict

import typer

from hushfed.cli import options
from hushfed.cli.output import REFUSED, note, say, say_json, say_table
from hushfed.task.figures import rounded_up


def audit(as_json: options.Json = False) -> None:
    """Attack the pipeline with canaries in made-up data, and bound ε from below."""
    from hushfed.dp.mechanisms.trust import TRUSTS
    from hushfed.evidence.audit import FALSE_ALARM, STUDY, audit

    findings = []
    for trust in TRUSTS:
        note(f"attacking {trust} trust")
        findings.append(audit(trust))
    failed = [finding.trust for finding in findings if not finding.passed]
    if as_json:
        terms = {"passed": not failed, "confidence": 1 - FALSE_ALARM, "delta": STUDY.delta}
        say_json(terms | {"findings": [asdict(finding) for finding in findings]})
    else:
        say_table(
            ["trust", "canaries", "claimed ε", "lower bound", "plain bound", "result"],
            (
                (
                    finding.trust,
                    f"{finding.trials:,}",
                    rounded_up(finding.claimed),
                    _rounded_down(finding.lower_bound),
                    _rounded_down(finding.plain_bound),
                    "passed" if finding.passed else "FAILED",
                )
                for finding in findings
            ),
        )
        say(f"All bounds hold together with {1 - FALSE_ALARM:.2%} confidence; δ = {STUDY.delta:g}.")
        say("The lower bound assumes the plan's sampled Gaussian releases, with unknown noise.")
        say("The plain bound and the result assume only that the canaries are independent trials.")
        say(
            f"The attack did better than the claim allows under: {', '.join(failed)}."
            if failed
            else "No attack did better than the claim allows. That is evidence, not a proof."
        )
    if failed:
        raise typer.Exit(REFUSED)


def _rounded_down(value: float) -> str:
    return f"{math.floor(value * 100) / 100:.2f}"
