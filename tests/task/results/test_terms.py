"""An additive model can be read, and what is read is both the model and near the truth."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import expit, softmax

import hushfed
from hushfed import InputError, Study
from hushfed.cli.results import say_saved
from hushfed.evidence.verify import verify
from hushfed.task.encoding.axes import Axis, rounded
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.train.additive.pairs import with_pairs
from hushfed.task.jobs.train.result import TrainedModel, TrainingFacts
from hushfed.task.models.points import occupancy
from hushfed.task.results.folder import opened

WARDS = {"Cardiology": 0.6, "general": 0.0, "oncology": 0.9, "surgery": -0.5}
COLUMNS = {
    "age": "number",
    "seen": "date",
    "dose": {"range": [0, 10]},
    "noise": "number",
    "ward": "category",
    "smoker": {"categories": ["no", "yes", "never asked"]},
}
MARKUP = "</text></svg><script>x</script><img src=x>{{ 7*7 }}&amp;"


def patients(rows, seed):
    """A table, and each true effect on its rows."""
    random = np.random.default_rng(seed)
    age, days = random.normal(65, 10, rows), random.integers(0, 3000, rows)
    dose = np.where(random.random(rows) < 0.2, np.nan, random.uniform(0, 10, rows))
    ward, smoker = random.integers(4, size=rows), random.random(rows) < 0.5
    table = {
        "age": age,
        "seen": np.datetime64("2002-01-01") + days,
        "dose": dose,
        "noise": np.where(random.random(rows) < 0.05, 9999, random.normal(size=rows)),
        "ward": np.array(list(WARDS))[ward],
        "smoker": np.where(smoker, "yes", "no"),
    }
    effects = {
        ("age",): (age - 65) / 10,
        ("seen",): days / 2500,
        ("dose",): np.where(np.isnan(dose), 0.8, np.abs(dose - 5) / 2.5),
        ("ward",): np.array(list(WARDS.values()))[ward],
        ("age", "smoker"): (age - 65) / 10 * (smoker - 0.5),
    }
    return table, {columns: effect - effect.mean() for columns, effect in effects.items()}


@cache
def trained(kind, seed=0):
    table, effects = patients(12_000, seed)
    score, random = sum(effects.values()), np.random.default_rng(seed + 100)
    label = {
        "two": random.logistic(size=len(score)) < score - 1,
        "many": (np.outer(score, [-1, 0, 1, 0]) + random.gumbel(size=(len(score), 4))).argmax(1),
        "number": 500 + 100 * (score + random.normal(size=len(score))),
    }[kind]
    settings = {"label": "y", "columns": COLUMNS, "epsilon": 4, "rounds": 30, "seed": seed}
    return hushfed.simulate(table | {"y": label}, **settings)


@cache
def stored_files():
    return trained("two").files()


def made_up(columns, classes, knots=40):
    """A run whose model has random tables, on columns that are numbers or declared categories."""
    study = Study(label="y", classes=classes, columns=columns)
    axes = tuple(
        Axis(column=name, codes=tuple(range(count)), shares=rounded([1] * count + [0]), doubt=1e-4)
        if (count := len(column.categories or ()))
        else Axis(
            column=name, knots=tuple(range(knots)), shares=rounded([1] * (knots + 2)), doubt=1e-4
        )
        for name, column in study.columns.items()
    )
    curves = Encoding(
        axes=axes, terms=tuple((n,) for n in range(len(axes))), label=Scale(centre=0, spread=1)
    )
    encoding = with_pairs(curves, [(0, n) for n in range(1, min(len(axes), 21))])
    cells = sum(np.prod([len(encoding.axes[n].shares) for n in term]) for term in encoding.terms)
    parameters = np.random.default_rng(0).normal(size=(cells + 1) * study.scores)
    result = TrainedModel(study, TrainingFacts(encoding=encoding), parameters, None)
    run = trained("two")
    return replace(run, result=result, record=run.record.model_copy(update={"study": study}))


def weights(points, usual, values):
    """A row for each value, of its weight on each point."""
    if isinstance(points[0], str):
        cells = [points.index(value) if value in points else -1 for value in values]
        return np.eye(len(points))[cells]
    knots, ends = np.array(points[:-2]), np.array(usual or ())
    if values.dtype.kind == "M":
        knots, ends, values = (np.array(a, "M8[ms]").astype(float) for a in (knots, ends, values))
    far = (values < ends[0]) | (values > ends[1]) if usual else np.zeros(len(values), bool)
    lines = np.column_stack([np.interp(values, knots, hat) for hat in np.eye(len(knots))])
    lines[np.isnan(values) | far] = 0
    return np.column_stack([lines, np.isnan(values), far])


def effects_on(term, table):
    each = zip(term.points, term.usual_ranges, term.columns, strict=True)
    found = [weights(points, usual, table[column]) for points, usual, column in each]
    formula = "ri,i...->r..." if len(found) == 1 else "ri,rj,ij...->r..."
    return np.einsum(formula, *found, term.effects)


def odd_patients():
    table = patients(200, 9)[0]
    table["age"][:3], table["dose"][3:6], table["ward"][6] = [np.nan, 0, 1e9], [-1, 11, 99], "new"
    return table


def predicted(run, scores):
    if not run.study.classes:
        return scores
    return softmax(scores, axis=1) if scores.ndim == 2 else expit(np.outer(scores, [-1, 1]))


def own_predictions(run, table):
    return run.probabilities(table) if run.study.classes else run.predict(table)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("kind", ["two", "many", "number"])
def test_the_intercept_and_the_effects_are_the_model(kind):
    run, table = trained(kind), odd_patients()
    assert any(len(term.columns) == 2 for term in run.terms)
    terms = [run.term(*term.columns[::-1], names={"ward": WARDS}) for term in run.terms]
    scores = run.intercept + sum(effects_on(term, table) for term in terms)
    assert predicted(run, scores) == pytest.approx(own_predictions(run, table), rel=1e-7)
    for term in terms:
        assert term.shares.sum() == pytest.approx(1)
        mean = np.tensordot(term.shares, term.effects, term.shares.ndim)
        assert mean == pytest.approx(0 * mean, abs=1e-9)
        assert kind != "many" or np.abs(term.effects.sum(axis=-1)).max() < 1e-9
    importances = [term.importance for term in run.terms]
    assert importances == sorted(importances, reverse=True)


def test_a_pair_on_fewer_categories_than_its_curve_is_still_the_model():
    names = [f"c{n}" for n in range(50)]
    run = made_up({"x": "number", "code": {"categories": names}}, ["a", "b", "c"])
    table = {"x": np.linspace(-3, 45, 51), "code": np.array([*names, "new"])}
    scores = run.intercept + sum(effects_on(term, table) for term in run.terms)
    assert predicted(run, scores) == pytest.approx(run.probabilities(table), rel=1e-7)


@pytest.mark.long(after=1)
@pytest.mark.parametrize(("kind", "seed"), [("two", 0), ("two", 1), ("two", 2), ("number", 0)])
def test_curves_and_importances_are_near_the_truth(kind, seed):
    run, unit = trained(kind, seed), 100 if kind == "number" else 1
    table, truth = patients(2000, 50)
    for columns, true in truth.items():
        term = run.term(*columns, names={"ward": WARDS})
        assert term.importance / unit == pytest.approx(true.std(), abs=0.12)
        assert np.sqrt(np.mean((effects_on(term, table) / unit - true) ** 2)) < 0.17
    found = {row["column"]: row for row in run.importance}
    assert next(iter(found)) == "age"
    assert list(found)[-1] == "noise"
    assert found["smoker"]["alone"] < 0.1 * unit < 0.35 * unit < found["smoker"]["importance"]
    assert found["age"]["importance"] / unit == pytest.approx(1.25**0.5, abs=0.12)


def test_only_points_that_hold_someone_are_listed():
    run = trained("two")

    def listed(column, **names):
        return {row["point"]: row["share"] for row in run.term(column, **names).rows()}

    assert 20 < min(listed("age")) < max(listed("age")) < 110 < max(run.term("age").points[0][:-2])
    first, *_, last = listed("seen")
    assert np.datetime64("2001-06") < first < last < np.datetime64("2011-06")
    assert listed("smoker") == pytest.approx({"no": 0.5, "yes": 0.5}, abs=0.03)
    assert listed("dose")["(missing)"] == pytest.approx(0.2, abs=0.02)
    assert "(far out)" not in listed("dose")
    assert listed("noise")["(far out)"] == pytest.approx(0.05, abs=0.02)
    assert all(re.fullmatch(r"\(bucket \d+\)", point) for point in listed("ward"))
    names = ["CARDIOLOGY ", "general", "oncology", "surgery"]
    assert listed("ward", names=[*names, "none such"]).keys() == set(names)
    assert trained("many").term("age", "smoker").rows()[0].keys() == {
        *("point", "second_point", "class", "share", "effect")
    }


@pytest.mark.parametrize(
    ("knots", "shares", "most"),
    [
        ((16, 55, 62, 68, 75, 256), (0.01, 0.25, 0.25, 0.25, 0.24, 0.005), 100),
        ((16, 55, 62, 68, 75, 256), (0, 0.3, 0.3, 0.3, 0.03, 0.07), 100),
        ((0, 1), (0.97, 0.03), 1),
        ((0, 0.3, 0.6, 1), (0.95, 0, 0, 0.05), 1),
    ],
)
def test_a_span_leaves_out_a_far_knot_and_keeps_a_rare_flag(knots, shares, most):
    axis = Axis(column="x", knots=knots, shares=(*shares, 0, 0), doubt=0.002)
    found = occupancy(axis)
    assert min(most, knots[-2] + 1) <= found.span[1] <= most
    assert found.occupied[-3] == (most == 1)


def test_a_number_that_is_always_missing_has_no_curve_to_plot():
    axis = Axis(column="x", knots=(0, 1, 2), shares=(0, 0.004, 0, 0.996, 0), doubt=0.002)
    found = occupancy(axis)
    assert (found.span, found.occupied.tolist()) == (None, [False, False, False, True, False])


def test_two_rare_categories_are_not_shown_together():
    run = made_up({name: {"categories": ["common", "rare"]} for name in "ab"}, ["n", "y"])
    encoding = run.result.facts.encoding
    axes = tuple(axis.model_copy(update={"shares": (0.999, 0.001, 0)}) for axis in encoding.axes)
    facts = TrainingFacts(encoding=encoding.model_copy(update={"axes": axes}))
    run = replace(run, result=TrainedModel(run.study, facts, run.parameters, None))
    assert run.term("a", "b").occupied[:2, :2].tolist() == [[True, True], [True, False]]
    assert run.files()["report.html"].count(b"h90v18H") == 3


def test_a_lookup_says_what_is_wrong():
    run = made_up({"HeartRate": "number", "b": "number", "c": {"categories": ["x"]}}, ["n", "y"])
    assert run.term("B", "heart_rate").columns == ("b", "HeartRate")
    for asked, names, words in [
        (["heartrat"], None, "no input column 'heartrat'; did you mean 'HeartRate'"),
        (["b", "c"], None, "no pair of 'b' and 'c'. Its strongest are"),
        (["b", "b"], None, "no pair"),
        (["c"], ["x"], "takes no names"),
    ]:
        with pytest.raises(InputError, match=words):
            run.term(*asked, names=names)
    with pytest.raises(InputError, match="must be a list"):
        trained("two").term("ward", names="general")
    linear = hushfed.simulate(
        {"x": np.arange(900) % 7, "y": np.arange(900) % 2},
        label="y",
        model="linear",
        rounds=1,
        epsilon=9,
    )
    assert linear.tables == {}
    for name in ("terms", "importance", "intercept"):
        with pytest.raises(InputError, match="this run's model is linear"):
            getattr(linear, name)


def test_a_column_that_was_not_learned_has_no_importance():
    run = made_up({"a": "number"}, ["n", "y"])
    wider = run.study.replace(columns={"a": "number", "b": "category"})
    run = replace(run, result=TrainedModel(wider, run.result.facts, run.parameters, None))
    assert run.importance[1] == {"column": "b", "importance": None, "alone": None, "in_pairs": None}
    assert b"not learned" in run.files()["report.html"]
    with pytest.raises(InputError, match="does not use 'b'"):
        run.term("b")


def test_importance_is_in_the_json_the_folder_and_the_terminal(tmp_path, capsys):
    run, folder = trained("two"), tmp_path / "run"
    run.save(folder)
    again = hushfed.load(folder)
    assert run.importance == again.tables["importance"] == run.summary()["importance"]
    assert np.array_equal(again.parameters, run.parameters)
    assert replace(again, sealed=None).files() == run.files()
    assert not verify(folder).problems
    lines = (folder / "importance.csv").read_text().splitlines()
    assert lines[:2] == [
        "column,importance,alone,in_pairs",
        ",".join(map(str, run.importance[0].values())),
    ]
    say_saved(run, folder, as_json=False)
    assert re.search(r"Most important columns \(.*\): age 1\.\d\d, ", capsys.readouterr().out)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("kind", ["two", "many", "number"])
def test_the_manuals_code_predicts_from_the_stored_files(kind, tmp_path, request):
    page = (request.config.rootpath / "docs/method.md").read_text()
    code = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)[-1]
    imported = set(re.findall(r"^(?:import|from) (\w+)", code, re.M))
    assert imported == {"hashlib", "json", "numpy", "safetensors"}
    run, table, manual = trained(kind), odd_patients(), {}
    run.save(tmp_path / "run")
    exec(code, manual)
    plain = table | {
        "seen": (table["seen"] - np.datetime64("2000-01-01")).astype(float),
        "ward": np.char.lower(table["ward"]),
    }
    rows = [{name: values[n].item() for name, values in plain.items()} for n in range(20)]
    scores = np.array([manual["score"](tmp_path / "run", row) for row in rows]).squeeze()
    assert predicted(run, scores) == pytest.approx(own_predictions(run, table)[:20], rel=1e-9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": np.array([2])}, "format 2; upgrade Hushfed"),
        ({"format": None}, "damaged: it does not say which format"),
        ({"format": np.array([1.0])}, "damaged: it does not say which format"),
        ({"term.1": None}, "damaged: it needs term.1"),
        ({"term.999": np.zeros(1)}, "damaged: its model has no 'term.999'"),
        ({"intercept": np.zeros(2)}, r"damaged: it needs intercept as float64 of shape \(1,\)"),
        ({"intercept": np.zeros(1, np.float32)}, "damaged: it needs intercept"),
        ({"intercept": np.array([np.nan])}, "damaged"),
        ({"intercept": np.array([1e300])}, "damaged"),
    ],
)
def test_a_later_or_damaged_model_is_refused(change, words, tmp_path):
    files = dict(stored_files())
    arrays = safetensors.numpy.load(files["model.safetensors"]) | change
    files["model.safetensors"] = safetensors.numpy.save(
        {name: array for name, array in arrays.items() if array is not None}
    )
    with pytest.raises(InputError, match=words):
        opened(tmp_path, files, None)


def test_a_pair_without_a_curve_is_refused(tmp_path):
    run = made_up({"a": "number", "b": "number"}, ["n", "y"], knots=4)
    files = dict(run.files())
    stored = json.loads(files["run.json"])
    stored["encoding"]["terms"][1] = [0]
    with pytest.raises(InputError, match="damaged"):
        opened(tmp_path, files | {"run.json": json.dumps(stored).encode()}, None)


def test_a_wide_models_report_is_bounded_and_says_so():
    run = made_up({f"x{n}": "number" for n in range(1000)}, list("abcdefghijklmnopqrstuvwxyz"))
    parts = re.findall(
        r'<section class="result">.*?</section>', run.files()["report.html"].decode(), re.S
    )
    text = "".join(parts)
    assert (text.count("<svg"), len(run.importance)) == (15, 1000)
    assert len(text) < 100_000
    for words in ("20 most important of 1,000 columns", "of 1,000 curves", "3 of the 26 classes"):
        assert words in text


@pytest.mark.parametrize("width", [380, 1200])
def test_names_stay_text_and_on_the_screen(page, tmp_path, width):
    columns = {f"a{MARKUP}": {"categories": ["<img src=x>", MARKUP]}, "w" * 300: "number"}
    run = made_up(columns, ["<img src=y>", MARKUP, "c"])
    (tmp_path / "report.html").write_bytes(run.files()["report.html"])
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("script, img").count() == 0
    assert f"a{MARKUP}" in page.locator(".plots figcaption").all_inner_texts()
    assert {"<img src=x>", "<img src=y>"} <= {*page.locator(".plots text").all_text_contents()}
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).length"
    assert page.locator("html, .scroll").evaluate_all(too_wide) == 0
