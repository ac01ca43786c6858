"""Tables on which the default model's steps, scales or effects could go wrong."""

import numpy as np
import pytest

import hushfed
from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.fitting import EncodingFit
from hushfed.task.encoding.survey import CELL_HIGHS, LABEL, NUMBER_CELLS, Survey


def near_copies(seed, rows):
    """The best R² is about 0.93."""
    random = np.random.default_rng(seed)
    shared, own = random.normal(size=(2, rows))
    table = {f"x{n}": shared + 0.15 * random.normal(size=rows) for n in range(80)}
    return table | {"own": own, "y": 1.5 * shared + own + 0.5 * random.normal(size=rows)}


@pytest.mark.long
def test_eighty_near_copies_of_a_column_do_not_make_the_steps_overshoot():
    run = hushfed.simulate(
        near_copies(0, 5000), label="y", test=near_copies(1, 2000), epsilon=3, sites=1, seed=1
    )
    assert run.metrics["test"]["r2"] > 0.9


@pytest.mark.parametrize(("deviations", "kept"), [(4.6, False), (9, True)])
def test_a_far_cell_of_the_label_counts_only_if_noise_could_not_have_made_it(deviations, kept):
    study = hushfed.Study(label="y", task="regression", columns={"x": {"range": [0, 1]}})
    total = np.zeros(Survey(study).size)
    total[0], cells = 8000, total[1 : 1 + NUMBER_CELLS - 1]
    cells[CELL_HIGHS == 4], cells[CELL_HIGHS == 4.0**20] = 8000, 100 * deviations
    found = EncodingFit(study, [Noised(total, 100)], 50).distributions[LABEL]
    assert found.ends[1] == (4.0**20 if kept else 4)


def outcome(random, logits):
    return (random.logistic(size=len(logits)) < logits).astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_a_category_that_training_never_saw_scores_as_an_average_one(seed):
    random = np.random.default_rng(0)
    ward = random.choice(list("abcd"), 6000)
    table = {"ward": ward, "y": outcome(random, np.where(ward == "b", 1, -1))}
    run = hushfed.simulate(table, label="y", sites=1, seed=seed)
    assert run.probabilities({"ward": ["new"]})[0, 1] == pytest.approx(0.38, abs=0.06)


def test_whole_numbers_are_knots_and_a_constant_has_no_importance():
    random = np.random.default_rng(0)
    grade = random.integers(1, 6, 6000)
    table = {
        "grade": grade,
        "seven": np.full(6000, 7),
        "y": outcome(random, 1.5 * (grade == 3) - 1),
    }
    study = {"columns": {"grade": "number", "seven": "number"}}
    run = hushfed.simulate(table, study, label="y", sites=1, seed=1)
    assert [r["point"] for r in run.term("grade").rows() if r["share"] > 0.05] == [1, 2, 3, 4, 5]
    assert run.term("seven").importance < 0.05


def test_values_far_outside_a_declared_range_are_shown_apart_from_missing_ones():
    random = np.random.default_rng(0)
    kind = random.choice(3, 6000, p=[0.8, 0.1, 0.1])
    bmi = np.choose(kind, [random.normal(27, 4, 6000), np.nan, 999])
    table = {"bmi": bmi, "y": outcome(random, np.array([-1, -2, 1])[kind])}
    study = {"columns": {"bmi": {"range": [10, 70]}}}
    run = hushfed.simulate(table, study, label="y", epsilon=3, sites=1, seed=1)
    missing, far = run.term("bmi").rows()[-2:]
    assert (missing["share"], far["share"]) == pytest.approx((0.1, 0.1), abs=0.03)
    assert far["effect"] - missing["effect"] == pytest.approx(3, abs=0.6)
