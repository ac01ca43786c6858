"""A site's waits, on a stand-in for the system's clock, so that no load can fail a test."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import study

from hushfed.client.clock import Clock, reading_tick
from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.models.predictor import Predictor
from hushfed.task.protocol.plan import make_plan


@pytest.fixture
def seconds_for(monkeypatch):
    now = [0.0]

    def sleep(seconds):
        assert seconds >= 0
        now[0] += seconds

    monkeypatch.setattr(
        "hushfed.client.clock.time", SimpleNamespace(perf_counter=lambda: now[0], sleep=sleep)
    )

    def timed(block, work):
        start = now[0]
        with block:
            sleep(work)
        return now[0] - start

    return timed


def test_earlier_overruns_and_work_within_the_tick_do_not_show(seconds_for):
    def times(earlier, work):
        clock = Clock()
        for _ in range(3000):
            seconds_for(clock.reply(0.01), earlier)
        return [seconds_for(clock.reply(0.01), work) for _ in range(3000)]

    quick, slow = times(0, 0), times(0.02, 0.0099)
    assert min(quick) > 0.01
    assert np.mean(quick) == pytest.approx(np.mean(slow), abs=3e-4)


def test_many_overruns_tell_little_more_than_a_few(seconds_for):
    """Without the growing delay, these would show the difference at 14 standard errors."""
    clock, difference = Clock(), 1e-5
    times = [seconds_for(clock.reply(0.005), 0.01 + difference * (n % 2)) for n in range(20_000)]
    gaps, weights = np.subtract(times[1::2], times[::2]), 1 / np.arange(20, 10_020)
    assert abs(gaps @ weights) / np.sqrt(gaps**2 @ weights**2) < 6
    assert gaps[-1000:].std() > 400 * difference


def test_reading_overruns_only_a_few_times_however_often_it_is_asked(seconds_for):
    clock = Clock()
    times = [seconds_for(clock.reading(2), work) for work in (1, 2.1, 1, 2.1, 3.9, 9, 1)]
    assert times == pytest.approx([2, 4, 4, 4, 4, 16, 16])


def test_long_names_lengthen_the_tick_for_reading():
    names = ["\ufdfa" * 990 + str(n) for n in range(290)]
    assert reading_tick(make_plan(study()), 60_000, 3) == 2
    assert reading_tick(make_plan(study(columns={"x": {"categories": names}})), 60_000, 3) == 8


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("classes", [2, 5])
def test_no_weights_make_a_fixed_batch_compute_with_subnormal_floats(model, classes, monkeypatch):
    """Some processors take a hundred times as long over those."""
    declared = study(classes=list(range(classes)), columns={"x": "number"}, model=model, hidden=[2])
    values = np.array([[0.0], [1], [-1], [0.13], [1e-30]])
    batch = Records(values, np.empty((5, 0), np.int16), np.arange(5.0) % 2).in_slots(np.arange(5))
    exponents, exp = [], np.exp
    monkeypatch.setattr(
        np, "exp", lambda x, **keywords: (exponents.append(np.min(x)), exp(x, **keywords))[1]
    )
    for centre, spread in ((0, 0.5), (1e-300, 1e40)):
        predictor = Predictor(
            declared, Encoding(numbers={"x": Scale(centre=centre, spread=spread)})
        )
        inputs = np.abs(predictor.encoder.inputs(batch))
        assert not ((inputs > 0) & (inputs < 1e-30)).any()
        weights = np.resize([-709.0, 0, 709], predictor.size)
        exponents.clear()
        predictor.clipped_sum(weights, batch, 1)
        assert min(exponents) >= -60
        assert predictor.probabilities(weights, batch).min() > 1e-150
