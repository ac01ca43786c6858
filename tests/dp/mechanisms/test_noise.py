import copy
import multiprocessing

import numpy as np
import pytest
from scipy import stats

from hushfed.dp.mechanisms.noise import Noised, add_noise, average, narrowest_type
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.optimizer.plain import SGD, Adam


def test_noise_is_gaussian_with_the_stated_deviation():
    noised = add_noise(np.full(50_000, 7.0, np.float32), 3.0, SecureRandom(1))
    assert noised.total.dtype == np.float64
    assert stats.kstest(noised.total, stats.norm(7, 3).cdf).pvalue > 0.01


@pytest.mark.parametrize("deviation", [1e-6, 0.7, 1.0, 3e8])
def test_low_bits_of_the_total_do_not_survive(deviation):
    one, other = (
        add_noise(np.full(100, total * deviation), deviation, SecureRandom(1)).total
        for total in (0.3, 0.3 + 1e-12)
    )
    assert (one == other).all()


@pytest.mark.parametrize("deviation", [0, -1, np.nan, np.inf])
def test_no_release_without_real_noise(deviation):
    with pytest.raises(ValueError, match="deviation"):
        add_noise([1.0], deviation, SecureRandom())


@pytest.mark.parametrize("deviation", [1e-40, 1e-5, 0.4, 30, 1e6, 1e30])
@pytest.mark.parametrize("units", [10, 10**5, 10**9])
def test_the_type_that_a_total_is_sent_in_adds_next_to_no_noise(deviation, units):
    bound = deviation / 0.4
    noised = add_noise(np.linspace(-units, units, 1000) * bound, deviation, SecureRandom(0)).total
    sent = noised.astype(narrowest_type(units, bound, deviation))
    assert np.var((sent - noised) / deviation) < 1e-4
    assert (sent.itemsize == 4) == (units < 10**9 and 1e-6 < deviation < 1e7)


def test_averaging_shrinks_the_deviation():
    mean = average([Noised(np.array([value]), 2.0) for value in (1.0, 2.0, 3.0, 6.0)])
    assert (mean.total[0], mean.deviation) == (3.0, 1.0)


def test_forks_and_copies_never_repeat_a_stream():
    random, context = SecureRandom(), multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(random.key()))
    child.start()
    child.join()
    keys = [queue.get(), copy.deepcopy(random).key(), random.spawn().key(), random.key()]
    assert len(set(keys)) == 4


def test_sampling_is_independent_for_each_index():
    random = SecureRandom(2)
    samples = [random.sample(40, 0.25) for _ in range(4000)]
    sizes = np.array([len(sample) for sample in samples])
    assert (sizes.mean(), sizes.var()) == pytest.approx((10, 7.5), rel=0.06)
    assert stats.chisquare(np.bincount(np.concatenate(samples))).pvalue > 0.01


def test_optimizers_follow_their_formulas():
    sgd, gradient = SGD(0.1, momentum=0.5), np.array([2.0, -4.0])
    assert sgd.step(sgd.step(np.zeros(2), gradient), gradient) == pytest.approx([-0.5, 1.0])
    adam = Adam(0.1)
    first = adam.step(np.zeros(2, np.float32), gradient)
    assert first.dtype == np.float32
    assert first == pytest.approx([-0.1, 0.1])
    # After g then 0: m̂ = 0.09 g / 0.19 and v̂ = 0.000999 g² / 0.001999.
    move = 0.1 * (0.09 / 0.19) / (0.000999 / 0.001999) ** 0.5
    assert adam.step(first, 0 * gradient) == pytest.approx([-0.1 - move, 0.1 + move])
