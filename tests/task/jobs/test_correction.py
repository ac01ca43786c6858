"""Corrections from exact residuals, against scores whose true level and slope are known."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.train.calibration import chances_and_gaps, distances, levers
from hushfed.task.jobs.train.correction import RisksCorrection

POINTS = (np.arange(400) + 0.5) / 400


def corrected(logits, truth, units, deviation, *, settled=False):
    """The attempts, on people with these `logits` whose classes have the chances `truth`."""
    shares, two = truth.mean(axis=0), truth.shape[1] == 2
    scores = logits[:, 1] if two else distances(logits - np.log(shares))
    found = RisksCorrection(np.quantile(scores, POINTS), units, 0, shares, settled=settled)
    while len(found.releases) < 3 and not found.done:
        (levels, slope), settings = found.next_attempt()
        if two:
            residuals = truth[:, 1] - expit(levels + slope * scores)
            sums = [residuals, residuals * levers(levels + slope * scores, **settings)]
        else:
            chances, gaps = chances_and_gaps(levels + slope * logits, np.log(shares))
            sums = [*(truth - chances).T, (truth * gaps).sum(axis=1)]
        found.absorb(Noised(units * np.mean(sums, axis=1), deviation))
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
        found = RisksCorrection(spread * POINTS, 1e6, 50, np.array(shares), settled=False)
        for _ in range(3):
            found.absorb(Noised(size * random.normal(size=len(found.best[0]) + 1), 1e-3))
            assert np.isfinite(found.best[0]).all()
            assert 0.04 < found.best[1] < 21
            assert 1e-6 <= found.next_attempt()[1].get("reach", 1) <= 1e6
