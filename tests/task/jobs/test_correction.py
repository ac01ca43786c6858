"""Corrections from exact residuals, against scores whose true level and slope are known."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.train.calibration import chances_and_gaps, leads, levers
from hushfed.task.jobs.train.correction import RisksCorrection

POINTS = (np.arange(400) + 0.5) / 400


def corrected(logits, truth, units, deviation, sites=(8, 8, 8)):
    """The attempts, on people with these `logits` whose classes have the chances `truth`."""
    shares, two = truth.mean(axis=0), truth.shape[1] == 2
    scores = logits[:, 1] if two else leads(logits - np.log(shares))
    found = RisksCorrection(np.quantile(scores, POINTS), units, 0, shares, deviation, settled=False)
    for present in sites:
        (levels, slope), settings = found.next_attempt()
        if two:
            residuals = truth[:, 1] - expit(levels + slope * scores)
            sums = [residuals, residuals * levers(levels + slope * scores, **settings)]
        else:
            chances, gaps = chances_and_gaps(levels + slope * logits, np.log(shares))
            sums = [*(truth - chances).T, (truth * levers(gaps, **settings)).sum(axis=1)]
        found.absorb(Noised(units * present / 8 * np.mean(sums, axis=1), deviation), present)
        if found.done and present == 8:
            break
    return found


def people(classes, slope, level):
    logits = 2 * np.random.default_rng(1).normal(size=(20_000, classes)) - np.arange(classes)
    logits -= logits[:, :1]
    return logits, softmax(slope * logits + level * (np.arange(classes) == 1), axis=1)


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize(("slope", "level"), [(0.4, 0), (1, 0.5), (2, -1), (5, 0)])
def test_with_little_noise_it_finds_the_true_risks(classes, slope, level):
    logits, truth = people(classes, slope, level)
    levels, found = corrected(logits, truth, 1e6, 10).best
    assert found == pytest.approx(slope, rel=0.1)
    risks = softmax(np.append([0] * (classes == 2), levels) + found * logits, axis=1)
    assert np.abs(risks - truth).mean() < 0.01


@pytest.mark.parametrize(("classes", "lead"), [(2, 2), (5, 2), (20, 3), (20, 10)])
def test_a_column_that_gives_the_class_away_but_for_wrong_labels(classes, lead):
    own = np.eye(classes)
    logits, truth = lead * (own - own[:, :1]), 0.95 * own + 0.05 * (1 - own) / (classes - 1)
    _, slope = corrected(np.tile(logits, (50, 1)), np.tile(truth, (50, 1)), 50_000, 50).best
    assert softmax(slope * logits, axis=1)[0, 0] == pytest.approx(0.95, abs=0.02)


def test_with_enough_people_wrong_labels_keep_the_slope_at_the_least_log_loss():
    logits, truth = people(2, 20, 0)
    truth = 0.94 * truth + 0.03
    (level,), slope = corrected(logits, truth, 100_000, 50).best
    best = LogisticRegression(C=1e9).fit(
        np.repeat(logits[:, 1:], 2, axis=0), np.tile([0, 1], len(truth)), truth.ravel()
    )
    assert (level, slope) == pytest.approx((best.intercept_[0], best.coef_[0, 0]), abs=0.2)


@pytest.mark.parametrize("classes", [2, 4])
def test_an_attempt_that_lacked_most_sites_does_not_hold_the_others_back(classes):
    found = corrected(*people(classes, 2, 0), 1e6, 10, sites=(1, 8, 8))
    assert found.best[1] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("classes", [2, 4])
def test_it_asks_again_only_while_that_can_help(classes):
    def attempts(slope, units):
        return len(corrected(*people(classes, slope, 0), units, 50).releases)

    assert (attempts(1, 1e6), attempts(1, 2000)) == (1, 3)
    assert attempts(2, 1e6) > 1


@pytest.mark.parametrize("classes", [2, 4])
def test_a_release_that_is_all_noise_changes_next_to_nothing(classes):
    levels, slope = corrected(*people(classes, 3, 1), 100, 5000).best
    assert slope == pytest.approx(1, abs=0.01)
    assert np.abs(levels).max() < 0.01


@pytest.mark.parametrize("shares", [(0.999, 0.001), (0.5, 0.5), (0.9, 0.099, 0.001)])
@pytest.mark.parametrize("spread", [0, 1, 16])
def test_any_release_leaves_a_finite_correction_that_keeps_the_order(shares, spread):
    random = np.random.default_rng(spread)
    for size in (1, 1e3, 1e9):
        found = RisksCorrection(spread * POINTS, 1e6, 50, np.array(shares), 1e-3, settled=False)
        for _ in range(3):
            found.absorb(Noised(size * random.normal(size=len(found.best[0]) + 1), 1e-3), 1)
            assert np.isfinite(found.best[0]).all()
            assert 0.04 < found.best[1] < 21
            assert 1e-6 <= found.next_attempt()[1]["reach"] <= 1e6
