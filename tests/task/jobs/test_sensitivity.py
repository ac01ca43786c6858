"""Adding any one unit moves any release by at most its bound, through the site's real code."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import site, site_data, study

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release
from hushfed.task.data.units import unit_draws
from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.encoding_stages import ScalesQuery, SurveyQuery
from hushfed.task.jobs.screening.counts import ScreeningQuery
from hushfed.task.jobs.train.additive.basis import basis_for
from hushfed.task.jobs.train.calibration import CalibrationQuery, ScoresQuery
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.jobs.train.metrics.query import EvaluationQuery
from hushfed.task.models.predictor import Predictor
from hushfed.task.protocol.plan import Plan

LABELS = {
    "binary": {"classes": ["0", "1"], "class_weights": "balanced"},
    "many": {"classes": ["0", "1", "2", "3"], "hidden": [3]},
    "regression": {"classes": None, "task": "regression"},
}
MODELS = [("binary", "linear"), ("many", "mlp"), ("regression", "linear")]
MODELS += [(label, "additive") for label in LABELS]
ENCODING = Encoding(
    numbers={"x": Scale(centre=1, spread=1e-3, flag_missing=True)},
    categories={"colour": tuple(range(513))},
    label=Scale(centre=0, spread=0.01),
)
ADDITIVE = Encoding(
    axes=(
        Axis(
            column="x",
            knots=(0, 1e-3, 2),
            usual_range=(-9, 9),
            shares=(0.5, 0, 0.4, 0.1, 0),
            doubt=1e-9,
        ),
        Axis(column="colour", codes=(0, 512), shares=(0.9, 0, 0.1), doubt=1e-9),
    ),
    terms=((0,), (1,), (0, 1)),
    label=ENCODING.label,
)
cells = st.one_of(st.floats().map(repr), st.text(max_size=4), st.sampled_from("0123"))


def table(extra=()):
    base = [(f"p{i}", str(i / 7), "red", str(i % 4)) for i in range(30)]
    rows = [*extra[:1], *base, *extra[1:]]
    return dict(zip(["id", "x", "colour", "y"], map(list, zip(*rows, strict=True)), strict=True))


def plan_for(declared):
    """Calibrating a real one for every example would be slow, and its noise is not used."""
    return Plan(run="0" * 16, study=declared, releases=[Release("unused", 1, 1, 1)])


def queries(declared, encoding, clip):
    classes = len(declared.classes or ())
    shares = (1, 1e-300, 0.5, 1)[:classes]
    model = {"encoding": encoding, "class_shares": shares}
    yield "survey", SurveyQuery()
    yield "screening", ScreeningQuery(columns={0: (), 1: (0, 511), 2: ()})
    yield "scales", ScalesQuery(knots={0: (0, 0.5, 1), -1: (-1e20, 3)})
    yield "scales", ScalesQuery(knots={0: (-1e30, 0, 1e-100, 1e30)}, usual={0: (0, clip)})
    yield "training", TrainingQuery(encoding=encoding, clip=clip)
    yield "training", TrainingQuery(encoding=encoding, clip=clip, count_share=0.3)
    yield "scores", ScoresQuery(knots=(-clip, 0, 1e-100, clip), **model)
    yield "calibration", CalibrationQuery(**model)
    yield "calibration", CalibrationQuery(centre=-1e308, reach=1e-6, cap=clip, **model)
    yield "evaluation", EvaluationQuery(encoding=encoding)
    yield "evaluation", EvaluationQuery(edges=(30, -30, 0, 0, 1), decision_weights=shares, **model)


def totals(columns, declared, clip, rows_per_unit, draw):
    member = site(columns, key=b"fixed")
    data = member.prepared(plan_for(declared))[0]
    encoding = ADDITIVE if declared.model == "additive" else ENCODING
    size = Predictor(declared, encoding).size
    sizes = {"training": (declared.scores + 1) * basis_for(encoding).size} if encoding.axes else {}
    # One draw for every unit, so that those in both tables bring the same rows to each.
    generator = SimpleNamespace(integers=lambda ends: draw % ends)
    random = SimpleNamespace(sample=member.random.sample, generator=generator)
    for name, query in queries(declared, encoding, clip):
        parameters = np.random.default_rng(0).normal(size=sizes.get(name, size))
        text = query.model_copy(update={"rows_per_unit": rows_per_unit}).model_dump_json()
        asked = data.statistic(name, text, parameters)
        total = data.total(asked, random)
        assert total.shape == (asked.statistic.size,)
        yield total, asked.statistic.bound


@pytest.mark.long(after=1)
@pytest.mark.parametrize(("label", "model"), MODELS)
@given(
    name=st.text("abc", min_size=1, max_size=3),
    rows=st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=4),
    clip=st.sampled_from([1e-6, 1.0, 1e6]),
    grouped=st.booleans(),
    holdout=st.sampled_from([0.5, "auto"]),
    rows_per_unit=st.sampled_from([1, 1, 3, 10**6]),
    draw=st.integers(0, 3),
)
def test_one_unit_moves_no_release_past_its_bound(
    label, model, name, rows, clip, grouped, holdout, rows_per_unit, draw
):
    declared = study(
        columns={"x": "number", "colour": "category"},
        unit="id" if grouped else None,
        holdout=holdout,
        sampling_rate=1,
        model=model,
        **LABELS[label],
    )
    added = [(name, *row) for row in (rows if grouped else rows[:1])]
    rounding = 1e-4 if model == "mlp" else 1e-12  # of the sum, in float32 or float64
    for (before, bound), (after, _) in zip(
        totals(table(), declared, clip, rows_per_unit, draw),
        totals(table(added), declared, clip, rows_per_unit, draw),
        strict=True,
    ):
        assert np.linalg.norm(after - before) <= bound * (1 + rounding)


def test_a_unit_with_many_rows_brings_one_drawn_at_random():
    columns = {
        "id": ["a"] * 3 + [""],
        "x": [1, 10, 100, 1000],
        "colour": ["red"] * 4,
        "y": ["no"] * 4,
    }
    member = site(columns)
    data = site_data(member, study(unit="id", columns={"x": "number"}))
    asked = data.statistic("survey", "{}", None)
    seen = [data.total(asked, member.random) for _ in range(100)]
    assert all(total[0] == 1 for total in seen)
    assert np.count_nonzero(asked.statistic.split(sum(seen)).numbers) == 3


@pytest.mark.parametrize("rows_per_unit", [1, 2, 3, 12, 10**6])
def test_whatever_rows_per_unit_is_a_unit_brings_at_most_one_row(rows_per_unit):
    member = site({"id": ["a"] * 3, "x": [0, 1, 2], "colour": ["red"] * 3, "y": ["no"] * 3})
    data = site_data(member, study(unit="id", columns={"x": "number"}))
    query = ScalesQuery(knots={0: (0, 1, 2)}, rows_per_unit=rows_per_unit)
    asked, random = data.statistic("scales", query.model_dump_json(), None), SecureRandom(0)
    seen = np.array([data.total(asked, random) for _ in range(1000)])
    assert seen.sum(axis=1).max() <= 1
    assert seen.mean(axis=0)[:3] == pytest.approx(1 / max(rows_per_unit, 3), abs=0.05)


@pytest.mark.long
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(0, 29), st.integers(0, 4))
def test_a_new_row_changes_no_other_rows_draw(values, position, new):
    def draws(xs):
        columns = {"x": xs, "colour": ["red"] * len(xs), "y": ["no"] * len(xs)}
        return set(
            zip(xs, unit_draws(site_data(site(columns), study()).records, b"k"), strict=True)
        )

    before, after = draws(values), draws([*values[:position], new, *values[position:]])
    assert before < after
    assert len(after) == len(values) + 1
