"""The additive model's basis, a site's sum, and how much of a large table a round takes."""

import itertools
import math
from functools import reduce

import numpy as np
import pytest
from scipy.special import softmax
from support import people, site, site_data, study

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records
from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.table import job_for
from hushfed.task.jobs.train.additive.basis import Basis
from hushfed.task.jobs.train.additive.signal import Signal
from hushfed.task.jobs.train.additive.trainer import AdditiveTrainer
from hushfed.task.jobs.train.gradients import TrainingQuery

AXES = (
    Axis(
        column="x",
        knots=(-2, -0.5, 0, 1, 3),
        usual_range=(-5, 5),
        shares=(0.1, 0.2, 0.3, 0.15, 0.1, 0.1, 0.05),
        doubt=1e-9,
    ),
    Axis(column="z", knots=(0, 1, 2), shares=(0.5, 0.2, 0.2, 0.1, 0), doubt=1e-9),
    Axis(column="colour", codes=(2, 0), shares=(0.6, 0.3, 0.1), doubt=1e-9),
)
TERMS = (0,), (1,), (2,), (0, 1), (0, 2)
COLUMNS = {"x": "number", "z": "number", "colour": {"categories": ["red", "blue", "green"]}}


def functions_of(basis):
    """A row for each function, with its value in each cell of every table."""
    return basis.tables(np.eye(basis.size))


def test_the_basis_is_orthonormal_over_independent_columns():
    cells = np.array(list(itertools.product(*(range(len(axis.shares)) for axis in AXES))))
    masses = np.prod([np.array(a.shares)[own] for a, own in zip(AXES, cells.T, strict=True)], 0)
    places = [[np.eye(len(a.shares))[n] for a, n in zip(AXES, row, strict=True)] for row in cells]
    basis = Basis(AXES, TERMS)
    values = np.array([in_tables(place) for place in places]) @ functions_of(basis).T
    np.testing.assert_allclose(values.T * masses @ values, np.eye(basis.size), atol=1e-6)
    # As many as there are free values in each table.
    assert np.bincount(basis.term).tolist() == [6, 3, 2, 6 * 3, 6 * 2]
    np.testing.assert_allclose(np.bincount(basis.term, basis.shares), 1)


def in_tables(places):
    """A row's weight in each cell of every table, from its weights on each axis."""
    return np.hstack([*(reduce(np.kron, [places[n] for n in term]) for term in TERMS), 1])


def on_axis(axis, value):
    if axis.codes:
        return np.eye(len(axis.shares))[(*axis.codes, value).index(value)]
    low, high = axis.usual_range or (-math.inf, math.inf)
    if not low <= value <= high:
        return np.eye(len(axis.shares))[-2 if math.isnan(value) else -1]
    return np.array([*(np.interp(value, axis.knots, hat) for hat in np.eye(len(axis.knots))), 0, 0])


def residuals_for(scores, classes):
    """For each class that the row could have."""
    if classes == 2:
        return softmax([0, scores[0]])[1] - np.array([[0], [1]])
    return softmax(scores) - np.eye(classes)


@pytest.mark.parametrize("count_share", [None, 0.2])
@pytest.mark.parametrize("classes", [2, 4, 0], ids=["two classes", "many classes", "regression"])
def test_a_site_s_sum_is_that_of_its_rows_one_by_one(classes, count_share):
    random, rows, clip = np.random.default_rng(0), 80, 0.7
    numbers = np.where(random.random((rows, 2)) < 0.15, np.nan, random.normal(0, 3, (rows, 2)))
    labels = random.integers(classes, size=rows) if classes else random.normal(size=rows)
    records = Records(numbers, random.integers(4, size=(rows, 1), dtype=np.int16), 1.0 * labels)
    label = (
        {"classes": list(range(classes))} if classes else {"classes": None, "task": "regression"}
    )
    declared = study(columns=COLUMNS, **label)
    functions = functions_of(Basis(AXES, TERMS))
    coefficients = random.normal(0, 0.2, (declared.scores, len(functions)))
    weights = random.uniform(0, 0.3, len(functions))

    expected, unclipped = 0, 0
    for values, (code,), label in zip(numbers, records.codes, labels, strict=True):
        place = in_tables([on_axis(*each) for each in zip(AXES, [*values, code], strict=True)])
        scores = coefficients @ functions @ place
        possible = residuals_for(scores, classes) if classes else [scores - label]
        length = math.sqrt(weights**2 @ functions**2 @ place) * max(map(np.linalg.norm, possible))
        gradient = np.outer(possible[label if classes else 0], weights * (functions @ place))
        assert np.linalg.norm(gradient) <= length * (1 + 1e-12)
        expected += gradient.ravel() * min(clip / length, 1)
        unclipped += length <= clip
    assert 5 < unclipped < rows - 5
    if count_share:
        count = (unclipped - rows / 2) * 2 * clip * math.sqrt(count_share / (1 - count_share))
        expected = np.append(expected, count)

    encoding = Encoding(axes=AXES, terms=TERMS, label=Scale(centre=0, spread=1))
    (training,) = (stage for stage in job_for(declared).stages if stage.has_rounds)
    statistic = training.statistic(
        TrainingQuery(encoding=encoding, clip=clip, count_share=count_share),
        np.vstack([coefficients, weights]).ravel(),
    )
    padded = records.in_slots(random.permutation(np.arange(-40, rows)))
    for batch in (records, padded):
        np.testing.assert_allclose(statistic.total(batch), expected, atol=1e-4 * clip)


def round_with(parameters, used):
    (training,) = (stage for stage in job_for(study(columns=COLUMNS)).stages if stage.has_rounds)
    query = TrainingQuery(encoding=Encoding(axes=AXES, terms=TERMS), clip=0.7, used=used)
    return training.statistic(query, np.ravel(parameters))


def test_a_round_on_some_functions_is_the_round_in_which_the_others_are_zero():
    random, size = np.random.default_rng(0), Basis(AXES, TERMS).size
    codes = random.integers(4, size=(50, 1), dtype=np.int16)
    records = Records(random.normal(0, 3, (50, 2)), codes, 1.0 * random.integers(2, size=50))
    places, whole = np.array([0, 3, 4, 20, size - 1]), np.zeros((2, size))
    whole[:, places] = random.uniform(0, 1, (2, 5))
    some = round_with([*whole[:, places], places], 5).total(records)
    assert some.all()
    np.testing.assert_array_equal(some, round_with(whole, None).total(records)[places])


@pytest.mark.parametrize(
    "places", [(1, 1), (2, 1), (-1, 0), (0, 1e6), (0, 0.5), (1.2, 1.7), (0, np.nan), (0, np.inf)]
)
def test_a_function_that_is_named_twice_or_does_not_exist_is_refused(places):
    with pytest.raises(ValueError, match="places"):
        round_with([(0, 0), (1, 1), places], 2)


def signal_for(units, noise=7.0, **settings):
    return Signal(study(rounds=60, **settings), np.array([0.5, 0.5]), noise, units)


def test_a_round_s_work_stops_growing_with_the_table():
    assert [signal_for(units).thinning for units in (1, 1e3, 1e5)] == [1, 1, 1]
    large, larger = signal_for(1e7), signal_for(1e9)
    assert large.rows == pytest.approx(larger.rows)
    assert 2e4 < large.rows < 1e5
    assert large.rate == pytest.approx(0.3 * large.thinning)
    assert large.rate * 1e7 == pytest.approx(large.rows)
    assert signal_for(1e7, noise=70).rows > 5 * large.rows


def test_a_chosen_sampling_rate_is_never_thinned():
    assert signal_for(1e9, sampling_rate=0.4).rate == 0.4


def test_a_site_samples_at_the_thinned_rate():
    declared, signal = study(rounds=60), signal_for(1e6)
    axis = Axis(column="colour", codes=(0, 1), shares=(0.5, 0.5, 0), doubt=1e-3)
    trainer = AdditiveTrainer(declared, Encoding(axes=(axis,), terms=((0,),)), np.zeros(1), signal)
    query, parameters = (question := trainer.question(1)).query, question.parameters
    assert query.thinning == signal.thinning < 0.5

    data = site_data(site(people(20_000) | {"y": ["no"] * 20_000}), declared)
    parameters = np.append(np.zeros(len(parameters) - 1), 1)  # each row adds ½ to the intercept
    asked = data.statistic("training", query.model_dump_json(), parameters)
    assert 2 * data.total(asked, SecureRandom(0))[-1] == pytest.approx(
        20_000 * signal.rate, rel=0.1
    )
