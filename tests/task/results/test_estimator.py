"""A run as a fitted estimator, against scikit-learn's own metrics."""

import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import cross_val_score

import hushfed

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RANDOM.normal(size=4000), "noise": RANDOM.normal(size=4000)})
ROWS["ward"] = RANDOM.choice(["a", "b"], 4000)
EVENT = (RANDOM.random(4000) < expit(2 * ROWS["x"] - 1)).to_numpy(int)


def fitted(labels, **settings):
    return hushfed.simulate(ROWS.assign(y=labels), label="y", epsilon=5, seed=0, **settings)


@pytest.mark.long(after=2)
@pytest.mark.parametrize("job", ["train", "estimate"])
@pytest.mark.parametrize("classes", [("survived", "died"), (0, 1), (10, 9), (False, True)])
def test_scorers_are_right_in_whatever_order_the_study_lists_its_classes(classes, job):
    labels = np.array(classes)[EVENT]
    run = fitted(labels, classes=classes, job=job)
    risk = run.probabilities(ROWS)[:, 1]
    assert is_classifier(run)
    assert run.classes_.tolist() == sorted(classes)
    expected = {
        "roc_auc": metrics.roc_auc_score(EVENT, risk),
        "neg_log_loss": -metrics.log_loss(EVENT, risk),
        "accuracy": metrics.accuracy_score(EVENT, risk > 0.5),
    }
    assert expected["roc_auc"] > 0.8
    found = {name: metrics.get_scorer(name)(run, ROWS, labels) for name in expected}
    assert found == pytest.approx(expected)
    assert run.score(ROWS, labels) == pytest.approx(expected["accuracy"])


def test_many_classes():
    labels = np.array(["low", "middle", "high"])[np.digitize(ROWS["x"], [-0.5, 0.5])]
    run = fitted(labels, classes=["low", "middle", "high"])
    assert metrics.get_scorer("roc_auc_ovr")(run, ROWS, labels) > 0.95
    assert (run.classes_[run.predict_proba(ROWS).argmax(axis=1)] == run.predict(ROWS)).all()


def test_a_regression():
    labels, weights = 3 * ROWS["x"] + ROWS["noise"] ** 2, RANDOM.random(4000)
    run = fitted(labels)
    assert is_regressor(run)
    assert not hasattr(run, "classes_")
    exact = metrics.r2_score(labels, run.predict(ROWS), sample_weight=weights)
    assert run.score(ROWS, labels, weights) == pytest.approx(exact)
    assert metrics.get_scorer("r2")(run, ROWS, labels, sample_weight=weights) == exact > 0.8


@pytest.fixture(scope="module")
def run():
    return fitted(EVENT)


def test_inspection_finds_the_column_that_matters(run):
    again = pickle.loads(pickle.dumps(run))  # as for n_jobs
    x, *others = permutation_importance(again, ROWS, EVENT, random_state=0).importances_mean
    assert x > 0.15 > 0.01 > np.abs(others).max()
    curve = partial_dependence(run, ROWS, ["x"], grid_resolution=5)
    assert curve["average"][0] == pytest.approx(expit(2 * curve["grid_values"][0] - 1), abs=0.06)


def test_calibration_can_be_drawn_and_redone(run):
    matplotlib.use("agg")
    drawn = CalibrationDisplay.from_estimator(run, ROWS, EVENT)
    assert drawn.prob_true == pytest.approx(drawn.prob_pred, abs=0.06)
    redone = CalibratedClassifierCV(FrozenEstimator(run)).fit(ROWS, EVENT)
    assert redone.predict_proba(ROWS)[:, 1].mean() == pytest.approx(EVENT.mean(), abs=0.005)


def test_what_would_give_a_wrong_score_is_refused(run):
    with pytest.raises(hushfed.InputError, match="FrozenEstimator"):
        run.fit(ROWS, EVENT)
    with pytest.raises(TypeError, match="clone"):
        cross_val_score(run, ROWS, EVENT)
    with pytest.raises(hushfed.InputError, match="none of the run's"):
        run.score(ROWS, np.array(["no", "yes"])[EVENT])
    with pytest.raises(hushfed.InputError, match="4,000 rows, and 1 labels"):
        run.score(ROWS, [1])


def test_hushfed_itself_does_not_import_scikit_learn(run, tmp_path):
    run.save(tmp_path / "run")
    code = "import sys, hushfed; hushfed.load('run').classes_; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
