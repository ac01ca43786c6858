"""What a report says of a trained model's calibration, and of a linear model's columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hushfed.task.data.cells import BUCKETS
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.figures import figure
from hushfed.task.jobs.plots import Line, Lines, Profile
from hushfed.task.jobs.result import Section
from hushfed.task.jobs.train.additive.sections import MOST_ROWS, RELIES_ON, effect_unit
from hushfed.task.jobs.train.risk_groups import RiskGroup
from hushfed.task.model import Floats, Vector
from hushfed.task.models.points import MISSING, OTHER
from hushfed.task.study import Study


class _Contrast(NamedTuple):
    """How much the score changes between two rows that differ in one column only."""

    column: str
    compared: str
    effect: float


def calibration_section(study: Study, groups: Sequence[RiskGroup]) -> Section:
    seen = [(g.observed.value, g.observed.low, g.observed.high) for g in groups]
    known = [[value for value in row if value is not None] for row in seen if None not in row]
    if not study.classes or len(study.classes) > 2:
        why = "Training measures calibration only for a label with two classes."
        return Section("Calibration", f"{why} For a plot, score this run with the job evaluate.")
    if len(known) < max(len(groups), 2):
        return Section("Calibration", "This run measured too little for a calibration plot.")
    rates, lows, highs = zip(*known, known[-1], strict=True)
    # Drawn up to a risk of 1, the last group would leave no room for a rare outcome's others.
    last = min(1.25 * max(groups[-1].above, *highs), 1)
    steps = Line([*(group.above for group in groups), last], rates, lows, highs)
    outcome = f"share that are {study.classes[1]}"
    whom = (
        "These rows were held out of training."
        if study.held_out_share
        else "These are the rows that it was trained on, which can flatter it, and the intervals "
        "do not allow for that. For new people, score this run at other sites with the job "
        "evaluate."
    )
    return Section(
        "Calibration",
        "Rows with like predicted risks make a step, at the rate that was observed among them. "
        f"If the model is calibrated, the diagonal passes through each step's band. {whom}",
        header=["predicted risk", f"{outcome} (95% interval)"],
        rows=[
            [f"{g.above:.3g} to {g.up_to:.3g}", "{} ({} to {})".format(*map(figure, row))]
            for g, row in zip(groups, known, strict=True)
        ],
        plots=[
            Lines(f"Observed {outcome}", {"": steps}, "predicted risk", steps=True, diagonal=True)
        ],
        notes=[
            "Where a step's rows lie within it was not measured, so a wide step shows little. The "
            "last one runs on to a risk of 1."
        ],
    )


def weights_section(study: Study, encoding: Encoding, parameters: Vector) -> Section:
    if study.model != "linear" or not study.columns:
        return Section(RELIES_ON, "Only an additive or linear model of a table shows this.")
    every = sorted(_contrasts(study, encoding, parameters), key=lambda c: -abs(c.effect))
    shown = every[:MOST_ROWS]
    bars = {"": [float(contrast.effect) for contrast in shown]}
    return Section(
        RELIES_ON,
        f"How much the score changes, in {effect_unit(study)}, between two rows that differ in one "
        "column. A number's step is about twice its spread, and a category's is from its lowest "
        "level to its highest. The weights are noisy and have no intervals, so a small effect, or "
        "a rare level's, may be only noise. They describe the model, and not what causes what.",
        header=["Column", "Step", "Effect"],
        rows=[
            [c.column, c.compared, ("+" if c.effect > 0 else "") + figure(c.effect)] for c in shown
        ],
        plots=[Profile("Effect of each step", (), (), [c.column for c in shown], bars)],
        notes=[
            f"These are the {len(shown)} largest of {len(every):,} columns' effects. "
            * (len(shown) < len(every))
            + "A missing or far-out number may have an effect of its own, which is not shown."
        ],
    )


def _contrasts(study: Study, encoding: Encoding, parameters: Vector) -> Iterator[_Contrast]:
    """The inputs are as `Encoder` lays them out: numbers first, and categories last."""
    weights = parameters.astype(float).reshape(-1, study.scores)[:-1]
    if encoding.label and study.regression:
        weights = weights * encoding.label.spread
    if study.scores > 1:  # adding the same to every class's score changes no prediction
        weights = weights - weights.mean(axis=1, keepdims=True)

    def most_moved(effects: Floats) -> tuple[int, str]:
        n = int(np.abs(effects).argmax())
        return n, f", for class {study.classes[n]}" if study.classes and study.scores > 1 else ""

    for (name, scale), own in zip(encoding.numbers.items(), weights, strict=False):
        step, (n, whose) = float(f"{2 * scale.spread:.2g}"), most_moved(own)
        more = "days later" if study.columns[name].kind == "date" else "more"
        yield _Contrast(name, f"{step:,.12g} {more}{whose}", own[n] * step / (2 * scale.spread))
    start = len(weights) - sum(map(len, encoding.categories.values()))
    for name, codes in encoding.categories.items():
        listed, own = study.columns[name].categories, weights[start : start + len(codes)]
        labels = dict(enumerate(listed)) if listed else {BUCKETS: MISSING}
        levels = [labels.get(code, f"(bucket {code})") for code in codes]
        if len(codes) == 1:  # any other value has no input
            levels, own = [*levels, OTHER], np.vstack([own, 0 * own])
        n, whose = most_moved(np.ptp(own, axis=0))
        low, high = np.argsort(own[:, n], kind="stable")[[0, -1]]
        yield _Contrast(name, f"{levels[low]} to {levels[high]}{whose}", np.ptp(own[:, n]))
        start += len(codes)
