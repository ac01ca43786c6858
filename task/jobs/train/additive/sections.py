"""What a report and a terminal say of an additive model: its columns, curves and pairs."""

from collections.abc import Sequence

from hushfed.task.figures import figure
from hushfed.task.jobs.result import Section
from hushfed.task.jobs.train.additive.plots import (
    MOST_BARS,
    MOST_CLASSES,
    curve_plot,
    pair_plot,
)
from hushfed.task.models.terms import Term, Terms
from hushfed.task.study import Study

RELIES_ON, MOST_ROWS = "What the model relies on", 20
_GIST, _MOST_CURVES, _MOST_PAIRS, _MOST_MAPS = 5, 12, 6, 3


def sections(terms: Terms) -> list[Section]:
    # Every plot's scale goes this far, or a curve of mere noise would look as steep as any.
    reach = terms.ranked[0].importance
    pairs = [term for term in terms.ranked if len(term.columns) == 2]
    found = [_importance(terms, bool(pairs)), _curves(terms, reach)]
    return [*found, _pairs(terms, pairs, reach)] if pairs else found


def _importance(terms: Terms, has_pairs: bool) -> Section:
    rows, unit = terms.importance(), effect_unit(terms.study)
    titles = {"importance": "Importance"}
    titles |= {"alone": "Alone", "in_pairs": "In pairs"} if has_pairs else {}
    top = (
        f"{row['column']} {figure(row['importance'])}"
        for row in rows[:_GIST]
        if row["importance"] is not None
    )
    notes = _left_out(rows, MOST_ROWS, "columns", "All are in importance.csv")
    if has_pairs:
        notes.append("A column's importance is the root of the sum of its two parts' squares.")
    return Section(
        title=RELIES_ON,
        explanation=(
            "The model adds up an effect for each column, and for a few pairs of columns. A "
            "column's importance is the typical size (root mean square) of its effects, "
            f"in {unit}. "
            "Effects are noisy, are shrunk towards zero and have no intervals, so a small one may "
            "be only noise, and a real one may be missed. They describe the model, and not what "
            "causes what: columns that go together share an effect."
        ),
        header=["Column", *titles.values()],
        rows=[[row["column"], *(_size(row[key]) for key in titles)] for row in rows[:MOST_ROWS]],
        notes=notes,
        gist=f"Most important columns (typical effect in {unit}; noisy): {', '.join(top)}.",
    )


def _curves(terms: Terms, reach: float) -> Section:
    study = terms.study
    curves = [term for term in terms.ranked if len(term.columns) == 1]
    shown = curves[:_MOST_CURVES]
    notes = _left_out(curves, _MOST_CURVES, "curves", "In Python, run.terms has all")
    if study.scores > MOST_CLASSES:
        notes.append(
            f"Each plot has the {MOST_CLASSES} of the {study.scores} classes that its column moves "
            "most."
        )
    kinds = [study.columns[term.columns[0]] for term in shown]
    if any(column.kind == "category" for column in kinds):
        notes.append(f"A plot has up to {MOST_BARS} of a column's commonest categories.")
    if any(column.kind == "category" and not column.categories for column in kinds):
        notes.append(
            "Categories that the study does not declare show as numbered buckets, because their "
            "names never leave a site. For names, declare the column's categories in the study, "
            "or label this run's in Python with run.term(column, names=[...])."
        )
    return Section(
        title="Each column's effect",
        explanation=(
            f"In {effect_unit(study)}, where 0 is the column's average. Dots and bars are for "
            "values that clearly hold people, and lines only join the dots. The scales differ."
        ),
        plots=[curve_plot(terms, term, reach) for term in shown],
        notes=notes,
    )


def _pairs(terms: Terms, pairs: list[Term], reach: float) -> Section:
    return Section(
        title="Pairs of columns",
        explanation=(
            "What two columns add together, beyond their own effects, "
            f"in {effect_unit(terms.study)}. "
            "The model keeps its best pairs even if none is real. Combinations were not counted: "
            "where two columns go together, a map's corners may hold no one, and the pair's "
            "importance is rough."
        ),
        header=["Pair", "Importance"],
        rows=[[" × ".join(term.columns), _size(term.importance)] for term in pairs[:_MOST_PAIRS]],
        plots=[pair_plot(terms, term, reach) for term in pairs[:_MOST_MAPS]],
        notes=[
            *_left_out(pairs, _MOST_PAIRS, "pairs", "In Python, run.terms has all"),
            f"Up to {_MOST_MAPS} pairs get a map, of their columns' commoner values"
            + (" and for the class that the pair moves most." if pairs[0].classes else "."),
        ],
    )


def effect_unit(study: Study) -> str:
    if not study.classes:
        return f"units of {study.label}"
    return f"log-odds of {study.classes[1]}" if study.scores == 1 else "each class's log-odds"


def _size(importance: float | None) -> str:
    if importance is None:
        return "not learned"
    return figure(float(f"{importance:.3g}")) if importance else "0"


def _left_out(everything: Sequence[object], shown: int, what: str, where: str) -> list[str]:
    if len(everything) <= shown:
        return []
    return [f"These are the {shown} most important of {len(everything):,} {what}. {where}."]
