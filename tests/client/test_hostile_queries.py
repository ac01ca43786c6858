"""Whatever the coordinator asks, one row moves a guarded site's reply by at most one bound."""

import time
from unittest.mock import Mock

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with
from harness.odd_models import (
    CANCELLING,
    COLUMNS,
    NUMBERS,
    ROWS,
    odd_encoding,
    odd_knots,
    odd_range,
    odd_weights,
    one_of,
    table,
)
from scipy.stats import binom, norm

from hushfed import InputError, Study
from hushfed.client.data import SiteData
from hushfed.client.state.size import NoisedSize, count_release, slots_for
from hushfed.dp.cap import OVERFLOW_SHARE, RenyiFilter, best_order
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.messages import Failure
from hushfed.task.data.records import table_records
from hushfed.task.data.sums import Batches, Statistic, batched_total
from hushfed.task.encoding.axes import MAX_PAIRS, Axis
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.encoding_stages import ScalesQuery, SurveyQuery
from hushfed.task.jobs.screening.counts import ScreeningQuery
from hushfed.task.jobs.table import job_for
from hushfed.task.jobs.train.additive.basis import basis_for
from hushfed.task.jobs.train.additive.gradients import LARGEST
from hushfed.task.jobs.train.calibration import CalibrationQuery, ScoresQuery
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.jobs.train.metrics.query import EvaluationQuery
from hushfed.task.models.predictor import Predictor
from hushfed.task.tables import read_table

pytestmark = pytest.mark.usefixtures("quick_reading")


def neighbours(tmp_path, columns, leave_out=-1, **terms):
    without = {name: np.delete(np.asarray(values), leave_out) for name, values in columns.items()}
    terms = {"max_rows": len(columns["y"]), "columns": list(columns)} | terms
    pair = (
        Target(tmp_path / "with", columns, **terms),
        Target(tmp_path / "without", without, **terms),
    )
    for target in pair:
        target.site._key = b"the same hold-outs"
    return pair


def odd_coefficients(generator, declared, encoding):
    """With their weights, and just within the range that a site accepts."""
    sizes = np.array([declared.scores, 1]) * basis_for(encoding).size
    parts = [odd_weights(generator, size) for size in sizes]
    return np.nan_to_num(np.concatenate(parts)).clip(-LARGEST, LARGEST)


def odd_query(generator, declared, stage):
    """A query that validates, and the weights that go with it."""
    common = {"rows_per_unit": one_of(generator, 1, 1, 1, 2, 10**6)}
    if stage.name == "scales":
        knots = {position: odd_knots(generator) for position in (-1, 0, 1)}
        return ScalesQuery(knots=knots, usual={1: odd_range(generator)}, **common), None
    if stage.name == "screening":
        return ScreeningQuery(columns={0: (), 5: (0, 511), 6: ()}, **common), None
    if "encoding" not in stage.query.model_fields:
        return stage.query(**common), None

    common["encoding"] = encoding = odd_encoding(generator, declared)
    weights = odd_weights(generator, Predictor(declared, encoding).size)
    if stage.name == "training":
        if declared.model == "additive":
            weights, size = (
                odd_coefficients(generator, declared, encoding),
                basis_for(encoding).size,
            )
            if used := one_of(generator, 0, 0, 1, size // 2 + 1, size):
                places = np.sort(generator.choice(size, used, replace=False))
                weights = np.vstack([weights.reshape(-1, size)[:, places], places]).ravel()
                common["used"] = int(used)
        clip, share = one_of(generator, 1e-6, 1, 1e6), one_of(generator, None, 0.3, 1 - 1e-16)
        return TrainingQuery(clip=clip, count_share=share, **common), weights

    shares, decision = generator.choice([5e-324, 0.3, 1], (2, len(declared.classes or ()))).tolist()
    common["class_shares"] = shares
    if stage.name == "scores":
        return ScoresQuery(knots=odd_knots(generator), **common), weights
    if stage.name == "calibration":
        reach, cap = generator.choice([1e-6, 1, 1e6], 2)
        centre = one_of(generator, 0, -1e308, 1e308)
        return CalibrationQuery(centre=centre, reach=reach, cap=cap, **common), weights
    edges = generator.choice([-30, 30, 0, 5e-324, *range(-9, 9)], one_of(generator, 0, 2, 32))
    return EvaluationQuery(edges=edges.tolist(), decision_weights=decision, **common), weights


def odd_queries(generator, declared):
    for stage in job_for(declared).stages:
        for _ in range(stage.attempts):
            yield stage.name, *odd_query(generator, declared, stage)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("model", ["additive", "linear", "mlp"])
@pytest.mark.parametrize(
    "label",
    [
        {"label": "y", "classes": [0, 1, 2]},
        {"label": "y", "task": "regression"},
        {"label": "who", "classes": [f"p{ROWS - 1}", "no one"]},  # keeps the one row alone
    ],
)
def test_no_query_tells_neighbouring_tables_apart(tmp_path, model, label):
    generator = np.random.default_rng(len(model) + len(str(label)))
    columns = table(generator)
    columns["x0"] = [*columns["x0"][:-1], 1e300]
    columns["x1"] = [*columns["x1"][:-1], ""]
    targets, moved = neighbours(tmp_path, columns), []
    for holdout in (0.001, 0.5, 0.499, "auto"):
        declared = Study(
            columns=COLUMNS,
            model=model,
            trust="local",
            sampling_rate=1,
            rounds=15,
            holdout=holdout,
            **label,
        )
        plan = plan_with(declared, 1.0)
        for seed, (stage, query, weights) in enumerate(odd_queries(generator, declared)):
            one, other = (t.ask(plan, stage, query, weights, seed=seed) for t in targets)
            assert form(one) == form(other)
            assert form(one)[2]  # finite, in the type that its bound and noise allow
            data = targets[0].site.prepared(plan)[0]
            bound = data.statistic(stage, query.model_dump_json(), weights).statistic.bound
            # Both are rounded to a grid of at most 2^-16 deviations.
            moved.append(
                np.linalg.norm((one - other) / bound)
                - 2**-16 * np.count_nonzero(one - other) ** 0.5
            )
    assert 0.99 < max(moved) <= 1


@pytest.mark.long(after=1)
@pytest.mark.parametrize("model", ["additive", "linear", "mlp"])
@pytest.mark.parametrize(
    "label", [{"classes": [0, 1]}, {"classes": [0, 1, 2]}, {"task": "regression"}]
)
def test_no_row_makes_a_statistic_fail_or_pass_its_bound(model, label):
    """The statistics themselves, since a site's wrapper would hide a row that fails."""
    generator = np.random.default_rng(0)
    columns = COLUMNS | {"x4": {"categories": [0, 1]}} if model == "additive" else COLUMNS
    declared = Study(label="y", columns=columns, model=model, **label)
    columns = table(generator, 8)
    columns["x0"] = [1e300, -1e300, "", 0, 5e-324, 1, -3, 1e30]
    if declared.regression:
        columns["y"] = [0, 1e300, -1e300, 5e-324, 1, 2, -3, 1e30]
    records = table_records(read_table(columns), declared)[0]
    for stage in job_for(declared).stages:
        for _ in range(12 if model == "additive" else 0 if stage.has_rounds else 40):
            statistic = stage.statistic(*odd_query(generator, declared, stage))
            with np.errstate(all="ignore"):
                assert not statistic.total(records.padding(3)).any()
                for row in range(len(records)):
                    batch = records.in_slots(np.array([-1, row, -1]))
                    for added in map(statistic.total, (batch, records.take(np.array([row])))):
                        assert added.shape == (statistic.size,)
                        assert np.linalg.norm(added) <= statistic.bound * (1 + 1e-12), stage.name


@pytest.mark.parametrize(
    ("axes", "terms", "problem"),
    [
        (1, [[0]] * (2 + MAX_PAIRS), "too many"),
        (3, [[0]], "too many"),
        (1, [[0, 0]] * 64, "too large"),
        (1, [[0]] * 128, "too large"),  # small tables, with 2 MB of functions for each
        (1, [[1]], "lacks an axis"),
    ],
)
def test_an_additive_model_that_would_take_a_site_s_memory_is_refused(axes, terms, problem):
    declared = Study(label="y", classes=[0, 1], columns={"ward": "category"})
    axis = Axis(column="ward", codes=range(512), shares=[0] * 513, doubt=1)
    with pytest.raises(ValueError, match=problem):
        Predictor(declared, Encoding(axes=[axis] * axes, terms=terms))


@pytest.mark.parametrize("value", [np.nan, np.inf, -2 * LARGEST])
def test_coefficients_out_of_range_are_refused_before_any_charge(tmp_path, value):
    target = Target(tmp_path / "site", table(np.random.default_rng(0), 40))
    declared = Study(label="y", classes=[0, 1], columns={"x0": "number"}, trust="local")
    trial, plan = job_for(declared).trials()["training"], plan_with(declared, 9)
    parameters = np.append(trial.parameters[1:], value)
    assert target.ask(plan, "training", trial.query, parameters) is Failure.BAD_QUERY
    with target.site.guard.folder.ledger() as ledger:
        assert plan.key not in {entry.run for entry in ledger.entries()}


def test_a_thinned_sample_has_fewer_slots_and_is_charged_at_the_full_rate(tmp_path):
    target = Target(tmp_path / "site", table(np.random.default_rng(0)))
    plan = plan_with(Study(label="y", classes=[0, 1, 2], columns=COLUMNS, trust="local"), 1)
    queries = SurveyQuery(thinning=1e-6), SurveyQuery(), SurveyQuery(thinning=0.5)
    counts = [target.ask(plan, "survey", query, seed=0)[0] for query in queries]
    assert counts == pytest.approx([0, ROWS, ROWS / 2], abs=30)
    data, schedule = target.site.prepared(plan)
    thin, full, _ = (data.statistic("survey", q.model_dump_json(), None) for q in queries)
    assert schedule.of(thin)[0].rows < ROWS < schedule.of(full)[0].rows
    with target.site.guard.folder.ledger() as ledger:
        charges = [entry.release for entry in ledger.entries() if entry.kind == "charge"]
    assert [release.sampling_rate for release in charges] == [1, 1, 1]


def test_weights_that_cancel_do_not_show_who_is_present(tmp_path):
    """Taking out the first row would move every other to a place that BLAS may round otherwise."""
    generator = np.random.default_rng(0)
    targets = neighbours(tmp_path, table(generator, 4000), leave_out=0)
    declared = Study(
        label="y",
        label_range=(0, 2),
        columns=COLUMNS,
        model="mlp",
        trust="local",
        sampling_rate=1,
        holdout=0,
    )
    plan = plan_with(declared, 4.23)  # each reply alone has ε = 1
    data = [target.site.prepared(plan)[0] for target in targets]
    codes = np.unique(data[0].records.codes).tolist()
    encoding = Encoding(
        numbers=dict.fromkeys(NUMBERS, Scale(centre=-1e20, spread=1, clamp=2.0**-9)),
        categories={"ward": codes + [512] * 90},
        label=Scale(centre=0, spread=1e9),
    )
    query, network = (
        TrainingQuery(encoding=encoding, clip=1e-3),
        Predictor(declared, encoding).model,
    )

    def naive_sums(weights):
        statistic = data[0].statistic("training", query.model_dump_json(), weights).statistic
        return [statistic.total(one.records).astype(float) for one in data]

    def crafted():
        weights, width = np.zeros(network.size, network.dtype), 32
        weights[: 5 * width : width] = generator.permutation(CANCELLING)
        weights[network.features * width] = -(2.0**-4)
        weights[(network.features + 1) * width] = 1e4
        return weights

    weights = max(
        (crafted() for _ in range(12)), key=lambda w: np.linalg.norm(np.subtract(*naive_sums(w)))
    )
    present, absent = naive_sums(weights)
    print("without secret slots, one row moves the sum by", np.linalg.norm(present - absent) / 1e-3)
    trials = 60
    said = [
        sum(
            (t.ask(plan, "training", query, weights, seed=seed + 1000 * n) - (present + absent) / 2)
            @ (present - absent)
            > 0
            for seed in range(trials)
        )
        for n, t in enumerate(targets)
    ]
    assert said[0] - said[1] < 0.5 * trials


class BySlot(Statistic):
    """Rounding at its worst: each row's vector is set by its place, and by the batch's shape."""

    size, bound = 64, 1.0

    def batch_rows(self, like):
        return 16

    def total(self, sample):
        return np.bincount(np.arange(len(sample)) + len(sample), sample.weights, self.size)


def test_each_row_s_slot_is_uniform_in_a_batch_of_one_shape(tmp_path):
    target = Target(tmp_path / "site", table(np.random.default_rng(0), 40))
    plan = plan_with(Study(label="y", task="regression", columns=COLUMNS, trust="local"), 9)
    records, random = target.site.prepared(plan)[0].records, SecureRandom(0)
    for rows in (0, 1, 20, 32, 40):  # the last two are more than the batches hold
        sums = [
            batched_total(BySlot(), records, np.arange(rows), Batches(2, 16), random, repr)
            for _ in range(600)
        ]
        assert np.sum(sums, axis=1) == pytest.approx(rows, rel=1e-6)
        assert np.mean(sums, axis=0)[16:32] == pytest.approx(rows / 16, abs=0.03 + rows**0.5 / 40)


class FailsOnPadding(BySlot):
    def total(self, sample):
        return super().total(sample) / sample.present.all()


def test_if_padding_itself_fails_no_batch_counts_however_full():
    records = table_records(read_table(table(np.random.default_rng(0))), Study(columns=COLUMNS))[0]
    for rows in (62, 63, 64):
        total = batched_total(
            FailsOnPadding(), records, np.arange(rows), Batches(4, 16), SecureRandom(), repr
        )
        assert not total.any()


def test_if_padding_itself_fails_no_batch_is_halved():
    """That would take as many sums as there are slots, bar those of the batches that are full."""
    records = table_records(read_table(table(np.random.default_rng(0))), Study(columns=COLUMNS))[0]
    statistic = FailsOnPadding()
    statistic.total = Mock(wraps=statistic.total)
    batched_total(statistic, records, np.arange(3), Batches(4, 16), SecureRandom(), repr)
    assert statistic.total.call_count == 2


class HandWritten:
    """Misbehaves on any record with a large input, which made-up ones never have."""

    def __init__(self, fault):
        self.fault, self.calls, self.lost = fault, [], False

    def initial_parameters(self):
        return np.zeros(2)

    def clipped_sum(self, parameters, inputs, targets, clip):
        return self.predict(parameters, inputs).sum() * np.array([clip, 0])

    def predict(self, parameters, inputs):
        self.calls.append(len(inputs))
        if self.lost:
            raise RuntimeError("the device is lost")
        return self.fault(inputs) if (inputs * parameters > 100).any() else np.ones(len(inputs))


def raising(error):
    def fault(inputs):
        raise error

    return fault


FAULTS = {
    "raises": raising(ValueError("SECRET")),
    "runs out of memory": raising(MemoryError()),
    "gives NaN": lambda inputs: np.full(len(inputs), np.nan),
    "gives too much": lambda inputs: np.full(len(inputs), 1e9),
}
ON_ARRAYS = Study(input_shape=[2], model="custom", classes=[0, 1], trust="local", sampling_rate=1)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("share", [None, 0.1])
def test_a_custom_model_s_fault_on_one_record_shows_in_no_reply(tmp_path, fault, share):
    inputs, targets = np.append(np.ones((20, 2)), [[1e3, 1e3]], axis=0), np.arange(21) % 2
    models = HandWritten(FAULTS[fault]), HandWritten(FAULTS[fault])
    sites = [
        Target(tmp_path / str(n), (inputs[:n], targets[:n]), model=model, max_rows=30)
        for n, model in zip((21, 20), models, strict=True)
    ]
    plan = plan_with(ON_ARRAYS.replace(holdout=0), 1.0)
    query = TrainingQuery(encoding=Encoding(), clip=1, count_share=share)
    one, other = (site.ask(plan, "training", query, np.ones(2), seed=0) for site in sites)
    assert form(one) == form(other) == ("float32", (3 if share else 2,), True)
    assert one[0] == pytest.approx(20, abs=5)
    assert np.linalg.norm(one - other) <= 1.001 / (1 - (share or 0)) ** 0.5
    for site, model in zip(sites, models, strict=True):  # the same work, bar one control
        model.calls.clear()
        site.ask(plan, "training", query, np.ones(2))
        assert model.calls in ([1] * 31, [1] * 32)


def test_under_central_trust_a_record_that_is_not_finite_does_not_drop_its_site(tmp_path):
    inputs = np.append(np.ones((20, 2)), [[1e3, 1e3]], axis=0)
    site = Target(
        tmp_path / "a",
        (inputs, np.arange(21) % 2),
        model=HandWritten(FAULTS["gives NaN"]),
        trust="central",
    )
    plan = plan_with(ON_ARRAYS.replace(trust="central", holdout=0), 1.0)
    query = TrainingQuery(encoding=Encoding(), clip=1, count_share=0.1)
    assert site.ask(plan, "training", query, np.ones(2))[0] == 20


@pytest.mark.parametrize("trust", ["central", "local"])
def test_a_fault_that_no_record_caused_stops_the_site(tmp_path, trust, caplog):
    model = HandWritten(FAULTS["raises"])
    site = Target(tmp_path / "a", (np.ones((9, 2)), np.arange(9) % 2), model=model, trust=trust)
    plan, query = (
        plan_with(ON_ARRAYS.replace(trust=trust), 9),
        TrainingQuery(encoding=Encoding(), clip=1),
    )
    assert not isinstance(site.ask(plan, "training", query, np.full(2, 1e9)), Failure)
    model.lost = True
    assert site.ask(plan, "training", query, np.ones(2)) is Failure.SITE_ERROR
    assert "the device is lost" in caplog.text
    model.lost = False
    assert site.offer(plan) is Failure.SITE_ERROR


def test_targets_that_cannot_be_hashed_are_refused_before_any_study_is_seen(tmp_path):
    with pytest.raises(InputError, match="not Python objects"):
        Target(tmp_path / "a", (np.ones((3, 2)), [0, 1, None]), model=HandWritten(None))


class Slow(HandWritten):
    def predict(self, parameters, inputs):
        time.sleep(0.002 * len(inputs))
        return np.ones(len(inputs))


class Fussy(HandWritten):
    def predict(self, parameters, inputs):
        return self.fault(inputs) if parameters[0] > 5 else np.ones(len(inputs))


def test_weights_that_fail_on_every_record_stop_no_site_in_any_stage(tmp_path):
    data = np.ones((9, 2)), np.arange(9) % 2
    site, plan = (
        Target(tmp_path / "a", data, model=Fussy(FAULTS["raises"])),
        plan_with(ON_ARRAYS, 9),
    )
    queries = {
        "training": TrainingQuery(encoding=Encoding(), clip=1),
        "scores": ScoresQuery(encoding=Encoding(), knots=(0, 1)),
        "evaluation": EvaluationQuery(encoding=Encoding()),
    }
    assert {release.purpose for release in plan.releases} == {"survey", *queries}
    for stage, query in queries.items():
        assert not isinstance(site.ask(plan, stage, query, np.full(2, 9.0)), Failure)


def test_only_a_query_s_clip_may_change_without_a_new_trial_of_its_time():
    declared = Study(label="y", classes=[0, 1, 2], columns=COLUMNS)
    records = table_records(read_table(table(np.random.default_rng(0))), declared)[0]
    data = SiteData(job_for(declared), records, b"key")

    def work(stage, query, parameters=None):
        return data.statistic(stage, query.model_dump_json(), parameters).work

    one, other = ({0: (0, 1, 2, 3, 4)}, {0: (0, 1), 1: (0, 1)})  # their sums have one size
    assert work("scales", ScalesQuery(knots=one)) != work("scales", ScalesQuery(knots=other))
    trial = data.job.trials()["training"]
    clipped = (trial.query.model_copy(update={"clip": clip}) for clip in (1.0, 2.0))
    assert len({work("training", query, trial.parameters) for query in clipped}) == 1
    assert len({work("training", trial.query, trial.parameters.astype(t)) for t in "fd"}) == 2


def test_every_stage_has_a_trial():
    job = job_for(Study(label="y", classes=[0, 1], columns=COLUMNS))
    assert job.trials().keys() == {stage.name for stage in job.stages}


def test_a_site_that_cannot_meet_the_deadline_says_so_at_the_offer(tmp_path):
    data = np.ones((200, 2)), np.arange(200) % 2
    site = Target(tmp_path / "a", data, model=Slow(None), max_rows=5_000_000)
    assert site.offer(plan_with(ON_ARRAYS.replace(round_deadline=0.3), 9)) is Failure.DEADLINE
    assert not isinstance(site.offer(plan_with(ON_ARRAYS, 9)), Failure)  # whatever its max_rows


def test_the_size_is_counted_once_for_each_table_and_charged_first(tmp_path):
    columns = table(np.random.default_rng(0), 3000)
    declared = Study(label="y", task="regression", columns=COLUMNS, trust="local")

    def counts(columns):
        target = Target(tmp_path / "site", columns, max_epsilon=3)
        target.offer(plan_with(declared, 50))
        folder = target.site.guard.folder
        with folder.ledger() as ledger:
            charged = [entry.release for entry in ledger.entries()]
        assert folder.size().deviation == charged[-1].noise_multiplier > 20
        assert 0 < folder.size().bound(folder.policy().cap) - len(columns["y"]) < 500
        assert folder.policy().cap.share_left(folder.spent()) == pytest.approx(
            1 - 0.004 * len(charged)
        )
        return len(charged)

    assert [counts(columns), counts(columns), counts(table(np.random.default_rng(0), 900))] == [
        1,
        1,
        2,
    ]


@pytest.mark.parametrize(("epsilon", "delta"), [(0.5, 1e-6), (3, 1e-6), (60, 1e-12)])
@pytest.mark.parametrize(
    ("units", "rate"), [(50, 0.5), (1000, 0.1), (10**6, 1e-4), (10**6, 0.9), (7, 1)]
)
def test_overflow_over_a_site_s_whole_life_fits_in_its_part_of_delta(epsilon, delta, units, rate):
    cap = RenyiFilter(epsilon, delta, best_order(epsilon, delta))
    deviation = count_release(cap).noise_multiplier
    too_low = norm.sf(NoisedSize(data="", count=0, deviation=deviation).bound(cap) / deviation)
    slots = slots_for(units, rate, cap)
    chance = 250 * too_low + 2**40 * binom.sf(slots, units, rate)
    assert (1 + np.exp(epsilon)) * chance <= OVERFLOW_SHARE * delta
    assert slots <= min(units, 1.02 * units * rate + 20 * (units * rate) ** 0.5 + 30)
