"""The privacy report: a run's record, set out for the person who must approve the model."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from hushfed.dp.release import epsilon_of
from hushfed.task.figures import ceiling, figure
from hushfed.task.results.chart import line_chart
from hushfed.task.results.epsilon_chart import METHODS, epsilon_chart
from hushfed.task.results.tradeoff import TradeOff, trade_off

if TYPE_CHECKING:
    from hushfed.task.results.run import Run, RunRecord

FORMAT = 1
_FLAGGED = (0.001, 0.01, 0.1)


def report_files(run: "Run", hashes: Mapping[str, str]) -> dict[str, bytes]:
    """`report.html` and `report.json`. The same arguments give the same bytes."""
    record = run.record
    attack = trade_off(record.releases, run.delta)
    facts = {
        "format": FORMAT,
        "run": record.run,
        "guarantee": not record.seeded,
        "declared": _declared(record),
        "measured": _measured(record, attack) | {"hashes": dict(sorted(hashes.items()))},
    }
    charts = {"attack": _attack_chart(attack), "epsilon": epsilon_chart(record.releases, run.delta)}
    return {
        "report.html": _page(**facts, charts=charts).encode(),
        "report.json": json.dumps(facts, indent=1, ensure_ascii=False, allow_nan=False).encode(),
    }


def _declared(record: "RunRecord") -> dict[str, Any]:
    """What the study or a site states, and nothing here can check."""
    receipts = {
        site: {
            "fingerprint": receipt.fingerprint,
            "answered": receipt.answered,
            "lifetime_epsilon": ceiling(receipt.lifetime_epsilon),
            "max_epsilon": receipt.max_epsilon,
            "max_delta": receipt.max_delta,
        }
        for site, receipt in sorted(record.receipts.items())
    }
    return {"study": record.study.model_dump(mode="json"), "receipts": receipts}


def _measured(record: "RunRecord", attack: TradeOff) -> dict[str, Any]:
    """What was recorded during the run, or computed from that."""
    releases, delta, method = record.releases, record.study.delta, record.study.accounting
    absences = Counter(site for entry in record.history for site in entry.absent)
    return {
        "simulated": record.simulated,
        "seeded": record.seeded,
        "finished": record.finished,
        "stopped": record.stopped,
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
        "private_metrics": {name: asdict(e) for name, e in record.private_metrics.items()},
        "test_metrics": {
            name: value if math.isfinite(value) else None
            for name, value in (record.test_metrics or {}).items()
        },
        "unlearned": record.unlearned,
        "faint": record.faint,
        "rounds": len(record.history),
        "attendance": {site: len(record.history) - absences[site] for site in record.sites},
        "coordinator": record.coordinator,
        "versions": record.versions,
    }


def _attack_chart(attack: TradeOff) -> str:
    rates = [(step / 50) ** 2 for step in range(51)]
    lines = {
        "the best attack": [(100 * rate, 100 * attack.found(rate)) for rate in rates],
        "blind guessing": [(0.0, 0.0), (100.0, 100.0)],
    }
    return line_chart(lines, "non-members wrongly flagged, %", "members found, at most, %")


def _page(**content: Any) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hushfed.task.results"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # rendered once, so folding constants costs more than it saves
    )
    templates.filters |= {"bound": _bound, "figure": figure, "percent": _percent}
    style = files("hushfed.task.results").joinpath("templates/style.css").read_text("utf-8")
    return templates.get_template("report.html").render(content, style=style)


def _bound(epsilon: float | None) -> str:
    return "no guarantee" if epsilon is None else f"{epsilon:g}"


def _percent(share: float) -> str:
    return f"{100 * (ceiling(share, 2) or 0):g}%"
