"""A site's waits, on a stand-in for the system's clock, so that no load can fail a test."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from harness.hostile import Target, plan_with
from support import study

from hushfed import Study
from hushfed.client.clock import Clock, reading_tick, reply_tick
from hushfed.client.masking import Masker
from hushfed.task.data import sums
from hushfed.task.data.records import Records
from hushfed.task.data.sources import site_records
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.table import job_for
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.jobs.train.metrics.many_classes import ClassHistograms
from hushfed.task.models.predictor import Predictor
from hushfed.task.protocol.plan import make_plan
from hushfed.task.protocol.roster import Roster
from hushfed.task.tables import read_table


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]

    def sleep(seconds):
        assert seconds >= 0
        now[0] += seconds

    stand_in = SimpleNamespace(perf_counter=lambda: now[0], sleep=sleep)
    monkeypatch.setattr("hushfed.client.clock.time", stand_in)
    return stand_in


@pytest.fixture
def seconds_for(clock):
    def timed(block, work):
        start = clock.perf_counter()
        with block:
            clock.sleep(work)
        return clock.perf_counter() - start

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


@pytest.mark.parametrize(
    ("column", "seconds"),
    [("number", 4), ({"missing": ["refused"]}, 4), ("category", 4), ("date", 8)],
)
def test_of_a_table_s_columns_only_dates_lengthen_the_tick_for_reading(column, seconds):
    assert reading_tick(plan_with(study(columns={"x": column}), 9), 400_000, 2) == seconds


def test_a_small_table_in_memory_has_a_short_tick_for_reading():
    assert reading_tick(plan_with(study(), 9), 10_000, 15, held=True) == 0.5


def test_an_array_s_targets_may_all_differ_and_so_lengthen_the_tick_for_reading():
    assert reading_tick(plan_with(Study(input_shape=[1], classes=[0, 1]), 9), 400_000, 0) == 8


def test_screening_parses_no_cell_twice(monkeypatch):
    parsers = {"read_date": Mock(return_value=np.nan), "text_key": Mock(return_value="other")}
    for name, parser in parsers.items():
        monkeypatch.setattr(f"hushfed.task.tables.table.{name}", parser)
    columns = {"day": "date", "ward": {"categories": ["a"]}}
    table = read_table({"day": ["soon"], "ward": ["b"], "y": ["maybe"]})
    records = site_records(table, Study(label="y", classes=[0, 1], columns=columns))
    assert records.unrecognised.all()
    assert [parser.call_count for parser in parsers.values()] == [1, 2]


def test_a_tick_allows_for_the_width_of_the_rows_that_a_trial_does_not_fetch(clock):
    def tick(numbers, inputs=None):
        like = Records(np.zeros((1, numbers)), np.zeros((1, 0)), np.zeros(1), inputs=inputs)
        return reply_tick(repr, str, sums.Batches(1, 1000), 1000, like)

    assert tick(10) < 0.002
    assert tick(1000) > tick(0, np.zeros((1, 1000))) > 0.004


class TakesTime:
    """A hundredth of a second for each record, unless its weight makes it fail at once."""

    def __init__(self, clock):
        self.clock = clock

    def initial_parameters(self):
        return np.zeros(1)

    def clipped_sum(self, parameters, inputs, targets, clip):
        if parameters[0]:
            raise ValueError
        self.clock.sleep(0.01 * len(inputs))
        return parameters

    def predict(self, parameters, inputs):
        return np.zeros(len(inputs))


@pytest.fixture
def training(tmp_path, clock):
    """Gives the seconds that a guarded site of 90 slots takes to answer some weight."""
    target = Target(tmp_path, (np.ones((9, 2)), np.zeros(9)), model=TakesTime(clock), max_rows=89)
    declared = Study(input_shape=[2], model="custom", trust="distributed", sampling_rate=1)
    plan, query = plan_with(declared, 9), TrainingQuery(encoding=Encoding(), clip=1)
    roster = Roster(keys=[target.site.masker(plan).signed_key], honest=[1]).text
    target.site.guard.size_bound = lambda *_: 89
    target.site.prepared(plan)

    def seconds(weight):
        start = clock.perf_counter()
        assert target.ask(plan, "training", query, np.full(1, weight), roster=roster).shape == (1,)
        return clock.perf_counter() - start

    return seconds


def test_weights_that_fail_at_once_do_not_shorten_the_tick(training):
    training(1.0)
    assert training(1.0) > 0.9 * 1.25


def test_a_trial_times_the_site_s_own_checks_of_each_sum_too(training, clock, monkeypatch):
    finite = sums._finite
    monkeypatch.setattr(sums, "_finite", lambda *given: (clock.sleep(0.02), finite(*given))[1])
    training(0.0)
    assert training(0.0) > 2.7 * 1.25


def test_slow_masks_cannot_use_up_the_tick(training, clock, monkeypatch):
    """A longer roster, or spaces in a query's text, make them slower than they were at a trial."""
    training(0.0)
    masked = Masker.masked
    monkeypatch.setattr(Masker, "masked", lambda *given: (clock.sleep(5), masked(*given))[1])
    assert training(0.0) > 5 + 0.9 * 1.25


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


def test_no_decision_weights_make_an_evaluation_compute_with_subnormal_floats():
    declared = study(classes=[0, 1, 2], columns={"x": "number"}, model="linear")
    predictor = Predictor(declared, Encoding())
    batch = Records(np.zeros((1, 1)), np.empty((1, 0), np.int16), np.zeros(1)).padding(2)
    statistic = ClassHistograms(predictor, np.array([0.0, -30, -700]), (), [0.3] * 3, [1e-300] * 3)
    with np.errstate(under="raise"):
        statistic.total(batch)


def test_no_coefficients_make_the_additive_model_compute_with_subnormal_floats():
    declared = Study(label="y", task="regression", columns={"x": "number"})
    job, values = job_for(declared), np.array([[0.0], [1e-300], [0.5], [np.nan]])
    batch = Records(values, np.empty((4, 0), np.int16), np.zeros(4)).in_slots(np.arange(4))
    trial, stage = job.trials()["training"], next(s for s in job.stages if s.has_rounds)
    for size in (0, 1e-310, 1e-160, 1e-30):
        parameters = np.repeat([size, 1e-3], len(trial.parameters) // 2)
        with np.errstate(under="raise"):
            stage.statistic(trial.query, parameters).total(batch)
