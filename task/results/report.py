"""The privacy report: a run's record, set out for the person who must approve its result."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from hushfed.dp.accounting.method_names import METHODS
from hushfed.dp.release import epsilon_of
from hushfed.task.figures import budget_left, ceiling, figure
from hushfed.task.jobs.result import JobResult
from hushfed.task.results.chart import line_chart
from hushfed.task.results.epsilon_chart import epsilon_chart
from hushfed.task.results.plain_words import first_names, protection, range_text, shares_noise
from hushfed.task.results.record import FORMAT, RunRecord
from hushfed.task.results.small_charts import small_chart
from hushfed.task.results.tradeoff import TradeOff, trade_off
from hushfed.task.results.turnout import attendance, extent, run_warnings, turnout, turnout_warnings
from hushfed.task.study.where import where_text

_FLAGGED = (0.001, 0.01, 0.1)  # the attacker's false-positive rates that the report lists


def report_files(
    record: RunRecord, result: JobResult, hashes: Mapping[str, str]
) -> dict[str, bytes]:
    """`report.html` and `report.json`. The same arguments give the same bytes."""
    attack = trade_off(record.releases, record.study.delta)
    figures, charts = accounting(record, attack)
    facts = {
        "format": FORMAT,
        "run": record.run,
        "guarantee": not record.seeded,
        "declared": _declared(record),
        "measured": {
            **record.model_dump(include={"simulated", "seeded", "finished", "stopped"}),
            **figures,
            **result.facts.model_dump(mode="json"),
            "warnings": run_warnings(record, result),
            "rounds": len(record.counted_rounds),
            "attempts": record.attempts,
            "attendance": attendance(record.sites, record.counted_rounds),
            "left_out": record.left_out,
            "stages": [asdict(stage) | {"who": stage.who} for stage in turnout(record)],
            **record.model_dump(include={"coordinator", "versions"}),
            "hashes": dict(sorted(hashes.items())),
        },
    }
    return rendered(
        facts,
        "",
        charts=charts,
        display=result.display(),
        protection=protection(record.epsilon, record.study.delta, attack),
        shares_noise=shares_noise(record),
        custom=record.study.custom,
        extent=extent(record),
        cohort=where_text(record.study),
        events=dict(turnout_warnings(record, result.figures_from)),
    )


def accounting(
    record: RunRecord, attack: TradeOff | None = None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The figures that follow from the plan's noise, and their charts. Format 1 has them too."""
    releases, delta, method = record.releases, record.study.delta, record.study.accounting
    attack = attack or trade_off(releases, delta)
    figures = {
        "epsilon": ceiling(record.epsilon),
        "observers": {who: ceiling(epsilon) for who, epsilon in record.observers.items()},
        "attack": [
            {"false_positive_rate": rate, "max_true_positive_rate": ceiling(attack.found(rate))}
            for rate in _FLAGGED
        ],
        "releases": [
            asdict(release)
            | {
                "epsilon_alone": ceiling(epsilon_of([release], delta, method)),
                "epsilon_so_far": ceiling(epsilon_of(releases[: index + 1], delta, method)),
            }
            for index, release in enumerate(releases)
        ],
        "methods": {name: ceiling(epsilon_of(releases, delta, name)) for name in METHODS},
    }
    return figures, {"attack": _attack_chart(attack), "epsilon": epsilon_chart(record.planned())}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hushfed.task.results"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # rendered once, so folding constants costs more than it saves
    )
    templates.filters |= {
        "bound": _bound,
        "chart": small_chart,
        "figure": figure,
        "percent": _percent,
        "budget_left": budget_left,
        "first_names": first_names,
        "range_text": range_text,
    }
    return templates


def compile_templates() -> None:
    """For a process that has time now, so that no run waits for this at its end."""
    for name in _templates().list_templates(["html"]):
        if "/" not in name:  # the others are for runs of an earlier format
            _templates().get_template(name)


def rendered(facts: dict[str, Any], folder: str, **extras: Any) -> dict[str, bytes]:
    """The facts as JSON, and in the page whose templates are in `folder`."""
    style = (
        files("hushfed.task.results").joinpath(f"templates/{folder}style.css").read_text("utf-8")
    )
    page = _templates().get_template(f"{folder}report.html").render(facts | extras, style=style)
    return {
        "report.html": page.encode(),
        "report.json": json.dumps(facts, indent=1, ensure_ascii=False, allow_nan=False).encode(),
    }


def _declared(record: RunRecord) -> dict[str, Any]:
    """What the study or a site states, and nothing here can check."""
    receipts = {
        site: receipt.model_dump(
            mode="json", exclude={"plan", "releases", "signature", "lifetime_epsilon"}
        )
        for site, receipt in sorted(record.receipts.items())
    }
    return {"study": record.study.model_dump(mode="json"), "receipts": receipts}


def _attack_chart(attack: TradeOff) -> str:
    rates = [(step / 50) ** 2 for step in range(51)]
    lines = {
        "the best attack": [(100 * rate, 100 * attack.found(rate)) for rate in rates],
        "blind guessing": [(0.0, 0.0), (100.0, 100.0)],
    }
    return line_chart(lines, "non-members wrongly flagged, %", "members found, at most, %")


def _bound(epsilon: float | None) -> str:
    return "no guarantee" if epsilon is None else f"{epsilon:g}"


def _percent(share: float) -> str:
    return f"{100 * (ceiling(share, 2) or 0):g}%"
