"""A run in a few lines and one table, alike on the terminal and in a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from hushfed.task.figures import rounded_up
from hushfed.task.jobs.result import JobResult
from hushfed.task.results.record import RunRecord
from hushfed.task.results.turnout import extent, run_warnings
from hushfed.task.study.where import where_text

_OBSERVERS = {
    "public": "the public",
    "another_site": "another site",
    "coordinator": "the coordinator",
}


@dataclass(frozen=True)
class Brief:
    """Lines go `before` and `after` the table."""

    before: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    after: Sequence[str]

    def html(self) -> str:
        def each(tag: str, texts: Sequence[str]) -> str:
            # A notebook would typeset whatever stands between two dollar signs.
            safe = (escape(text).replace("$", "<span>$</span>") for text in texts)
            return "".join(f"<{tag}>{text}</{tag}>" for text in safe)

        body = "".join(f"<tr>{each('td', row)}</tr>" for row in self.rows)
        table = (
            f"<table><thead><tr>{each('th', self.header)}</tr></thead><tbody>{body}</tbody></table>"
        )
        return f"<div>{each('p', self.before)}{table * bool(body)}{each('p', self.after)}</div>"


def brief(record: RunRecord, result: JobResult) -> Brief:
    study, display = record.study, result.display()
    before = [f"{display.action} {extent(record)}."]
    if study.where:
        before.append(f"The cohort is the rows where {where_text(study)}.")
    after = [section.gist for section in display.sections if section.gist]
    after += [f"Warning: {message}" for message in run_warnings(record, result).values()]
    budget = f"ε = {rounded_up(record.epsilon)}, δ = {study.delta:g}"
    if record.seeded:
        after.append(f"No guarantee: the run was seeded. Without the seed it would cost {budget}.")
    else:
        unit = f"all rows with one {study.unit}" if study.unit else "each row"
        after.append(f"Privacy: {budget} for {unit}, covering all that the run learned.")
        observers = dict(record.observers)
        if len(record.sites) == 1:
            observers.pop("another_site", None)
        after.append(observers_text(observers))
    return Brief(before, display.header, display.rows, after)


def observers_text(observers: Mapping[str, float | None]) -> str:
    parts = (
        f"{_OBSERVERS[who]}, {'no guarantee' if epsilon is None else 'ε = ' + rounded_up(epsilon)}"
        for who, epsilon in observers.items()
    )
    return f"Against {'; '.join(parts)}."
