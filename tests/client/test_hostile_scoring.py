"""A coordinator writes all of the model that `evaluate` scores. One row still adds one bound."""

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with, scoring
from harness.odd_models import (
    COLUMNS,
    odd_encoding,
    odd_knots,
    odd_scale,
    odd_weights,
    one_of,
    table,
)

from hushfed import Study
from hushfed.protos.messages import Failure
from hushfed.task.data.records import table_records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.jobs.estimate.design import MAX_TERMS
from hushfed.task.jobs.estimate.sums import Scaling
from hushfed.task.jobs.evaluate.saved import SavedModel
from hushfed.task.jobs.evaluate.sums import FiguresQuery, SpreadQuery
from hushfed.task.jobs.table import job_for
from hushfed.task.models.predictor import Predictor
from hushfed.task.models.rehearsal import declared_encoding
from hushfed.task.tables import read_table

pytestmark = pytest.mark.usefixtures("quick_reading")

LABELS = {
    "two": {"classes": [0, 1]},
    "three": {"classes": [0, 1, 2]},
    "number": {"task": "regression"},
}
LISTED = COLUMNS | {"ward": {"categories": list("abc")}}
TERMS = 8  # of a regression on those, with its intercept
ODD = [1e300, -1e300, "", 0, 5e-324, 1, -3, 1e30]


def odd_queries(generator, declared):
    edges = generator.choice([-30, 30, 0, 5e-324, *range(-9, 9)], one_of(generator, 0, 2, 32))
    figures = FiguresQuery(
        edges=edges.tolist(),
        class_shares=generator.choice([5e-324, 0.3, 1], len(declared.classes or ())).tolist(),
        ends=odd_knots(generator),
        caps=generator.choice([1e-3, 1, 1e4], 2).tolist(),
    )
    for stage in job_for(declared).stages:
        if stage.query is SpreadQuery:
            yield stage, SpreadQuery(knots=odd_knots(generator))
        else:
            yield stage, figures if stage.query is FiguresQuery else stage.query()


def odd_trained(generator, settings):
    declared = Study(label="y", columns=COLUMNS, by="ward", **settings)
    encoding = odd_encoding(generator, declared)
    parameters = odd_weights(generator, Predictor(declared, encoding).size)
    weights = generator.choice([5e-324, 0.3, 1], len(declared.classes or ())).tolist()
    saved = SavedModel(encoding=encoding, decision_weights=weights or None)
    return scoring(declared, saved, parameters, groups=list("abc")), parameters


def odd_regression(generator, settings):
    declared = Study(label="y", columns=LISTED, by="ward", model="linear", **settings)
    terms = TERMS - bool(declared.exposure)
    scaling = Scaling(
        centres=generator.choice([0, 0, 0.5, -1e30], terms).tolist(),
        spreads=generator.choice([1, 1, 1e-30, 1e30], terms).tolist(),
        limits=generator.choice([1e-12, 1, 1e15, 1e15], terms - 1).tolist(),
        follow_up=one_of(generator, 1, 1e-30, 1e30),
    )
    saved = SavedModel(encoding=Encoding(label=odd_scale(generator)), scaling=scaling)
    parameters = generator.choice(
        one_of(generator, [1e308, -1e308, 0], [5e-324, 1, -1, 1e9]), terms
    )
    return scoring(declared, saved, parameters), parameters


def odd_table(generator, declared):
    columns = table(generator, len(ODD)) | {"x0": ODD, "x1": ODD, "x2": ODD[::-1]}
    return columns | ({"y": ODD[::-1]} if declared.regression else {})


MODELS = [
    *(
        pytest.param(odd_trained, label | {"model": model}, id=f"{model}-{name}")
        for name, label in LABELS.items()
        for model in ("additive", "linear", "mlp")
    ),
    pytest.param(odd_regression, LABELS["two"], id="logistic"),
    pytest.param(odd_regression, {"family": "linear"}, id="linear"),
    pytest.param(odd_regression, {"exposure": "x2"}, id="poisson"),
]


@pytest.mark.long(after=4)
@pytest.mark.parametrize(("odd_model", "settings"), MODELS)
def test_no_row_fails_passes_the_bound_or_moves_another(odd_model, settings):
    """The statistics themselves: a site would drop a row that fails, but only by slow halving."""
    generator, longest = np.random.default_rng(0), 0
    for _ in range(6 if odd_model is odd_trained else 12):
        declared, parameters = odd_model(generator, settings)
        records = table_records(read_table(odd_table(generator, declared)), declared)[0]
        slots = np.append(np.arange(len(records)), -1)
        for stage, query in odd_queries(generator, declared):
            statistic = stage.statistic(query, parameters)
            with np.errstate(all="ignore"):
                whole = statistic.total(records.in_slots(slots))
                *each, padding = (
                    statistic.total(records.in_slots(np.where(slots == row, row, -1)))
                    for row in slots
                )
            assert np.isfinite(whole).all()
            assert (whole.shape, padding.any()) == ((statistic.size,), False)
            assert np.abs(whole - np.sum(each, axis=0)).max() < 1e-12
            if stage.query.model_fields.keys() & {"knots", "edges"}:
                longest = max(longest, np.linalg.norm(each, axis=1).max() / statistic.bound)
            assert np.linalg.norm(each, axis=1).max() <= statistic.bound * (1 + 1e-12)
    assert longest > 0.99


@pytest.mark.parametrize(("odd_model", "settings"), [MODELS[0], MODELS[-1]])
def test_a_guarded_site_s_replies_differ_by_one_bound(tmp_path, odd_model, settings):
    generator = np.random.default_rng(1)
    declared, parameters = odd_model(generator, settings | {"trust": "local"})
    columns = odd_table(generator, declared) | {"y": [1, 0] * 4}
    without = {name: values[1:] for name, values in columns.items()}
    pair = [
        Target(tmp_path / str(n), held, max_rows=8, columns=list(columns))
        for n, held in enumerate((columns, without))
    ]
    plan = plan_with(declared, 1.0)
    for stage, query in odd_queries(generator, declared):
        statistic, exact = stage.statistic(query, parameters), []
        for target in pair:
            reply = target.ask(plan, stage.name, query, parameters)
            assert form(reply) == ("float32", (statistic.size,), True)
            data, schedule = target.site.prepared(plan)
            asked = data.statistic(stage.name, query.model_dump_json(), parameters)
            exact.append(data.total(asked, target.site.random, schedule.of(asked)[0]))
        assert 0.3 < np.linalg.norm(np.subtract(*exact)) / statistic.bound <= 1
    for other in (parameters[1:], np.full(len(parameters), 7.0), None):
        assert pair[0].ask(plan, stage.name, query, other) is Failure.BAD_QUERY


def regression(terms=TERMS, limits=(), **changes):
    settings = {"label": "y", "classes": [0, 1], "columns": LISTED, "model": "linear"} | changes
    scaling = Scaling.model_construct(centres=(0.0,) * terms, spreads=(1.0,) * terms, limits=limits)
    saved = SavedModel(encoding=Encoding(), scaling=scaling)
    return scoring(Study(**settings, trust="local"), saved, np.ones(terms))


def trained(encoding=None, weights=None, **changes):
    settings = {"label": "y", "classes": [0, 1], "columns": LISTED, "model": "linear"} | changes
    declared = Study(**settings, trust="local")
    saved = SavedModel(encoding=encoding or declared_encoding(declared), decision_weights=weights)
    return scoring(declared, saved, np.ones(1))


class Narrow:
    """A site's own model, which takes one input for each number and listed category."""

    def initial_parameters(self):
        return np.zeros(8)

    def predict(self, parameters, inputs):
        return inputs @ parameters

    def clipped_sum(self, parameters, inputs, targets, clip):
        return np.zeros(8)


UNFIT = {
    "too few terms": lambda: regression(TERMS - 1),
    "a limit too many": lambda: regression(limits=(1.0,) * TERMS),
    "three classes": lambda: regression(classes=[0, 1, 2]),
    "a hazard": lambda: regression(family="hazard"),
    "a network that is not counted in its memory": lambda: regression(model="mlp"),
    "more terms than estimate fits": lambda: regression(
        MAX_TERMS + 2, columns={"ward": {"categories": list(range(MAX_TERMS + 2))}}
    ),
    "a weight too many": lambda: trained(weights=[1, 1, 1]),
    "groups without names": lambda: trained(columns=COLUMNS, by="ward"),
    "a column outside the study": lambda: trained(Encoding(categories={"who": [0]})),
    "other inputs than a custom model's": lambda: trained(Encoding(), model="custom"),
}


@pytest.mark.parametrize("key", ["centres", "spreads", "limits"])
def test_a_regression_with_more_terms_than_estimate_fits_is_not_even_read(key):
    with pytest.raises(ValueError, match=f"at most {MAX_TERMS + 1} items"):
        Scaling(**{"centres": [0], "spreads": [1], key: [1] * (MAX_TERMS + 2)})


def test_a_model_that_does_not_fit_its_study_is_refused_and_the_site_goes_on(tmp_path):
    columns = table(np.random.default_rng(0), 30)
    target = Target(tmp_path / "site", columns, max_rows=30, columns=list(columns), model=Narrow())
    for name, unfit in UNFIT.items():
        plan = plan_with(unfit(), 9)
        assert target.offer(plan) is Failure.DATA_MISMATCH, name
        reply = target.ask(plan, "evaluation", FiguresQuery(), np.zeros(TERMS))
        assert reply is Failure.DATA_MISMATCH, name
    for fit in (regression(), trained(), trained(model="custom")):
        assert not isinstance(target.offer(plan_with(fit, 9)), Failure)
    assert target.site.fault is None


def test_a_site_must_offer_the_groups_and_the_exposure(tmp_path):
    columns = table(np.random.default_rng(0), 30)
    target = Target(tmp_path / "site", columns, columns=["x0", "y"])
    for hidden in ({"by": "ward"}, {"exposure": "x1", "classes": None}):
        plan = plan_with(regression(2, columns={"x0": "number"}, **hidden), 9)
        assert target.offer(plan) is Failure.COLUMN
