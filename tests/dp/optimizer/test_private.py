"""The noise has no seed, so every statistical threshold is at least 7 standard errors wide."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dp_accounting
import mpmath
import numpy as np
import pytest

from hushfed import dp
from hushfed.dp import (
    SGD,
    AccountingSegment,
    Adam,
    DifferentiallyPrivateOptimizer,
    DifferentialPrivacyConfig,
    PLDAccountant,
    PrivacyBudgetExhausted,
    poisson_batches,
)
from hushfed.dp.accounting.methods import ACCOUNTANTS
from hushfed.dp.optimizer.batches import clipped_sum

CONFIG = DifferentialPrivacyConfig(
    target_epsilon=50,
    target_delta=1e-5,
    noise_multiplier=1.0,
    batch_size=20,
    dataset_size=1000,
    max_steps=100,
)
QUIET = {"noise_multiplier": 1e-7, "target_epsilon": 1e18, "batch_size": 20, "dataset_size": 20}
PARAMS, BATCH = np.zeros(3), np.ones((5, 3))


class Echo:
    def step(self, params, gradient):
        return gradient


def make(base=None, **settings):
    return DifferentiallyPrivateOptimizer(base or Echo(), replace(CONFIG, **settings))


def oracle_epsilon(noise, rate, steps):
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(event, steps).get_epsilon(1e-5)


def looped_sum(gradients, clip):
    rows = [np.asarray(gradient, np.float64) for gradient in gradients]
    return sum(row * min(1, clip / math.hypot(*row.ravel())) for row in rows)


def state(optimizer):
    return (
        optimizer.get_privacy_budget(),
        optimizer.accounting_segments(),
        optimizer.get_clipping_threshold(),
        optimizer.get_clipping_stats(),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (4,), (2, 3, 2), (300, 100)])
def test_a_step_equals_a_per_example_loop_and_keeps_shape_and_dtype(shape, dtype):
    random = np.random.default_rng(0)
    scales = np.logspace(-3, 1, 13)
    gradients = np.array([random.normal(size=shape) * scale for scale in scales], dtype)
    params, total = np.ones(shape, dtype), looped_sum(gradients, 0.5)
    optimizer = make(SGD(2), l2_norm_clip=0.5, **QUIET)
    presummed = optimizer.dp_step_presummed(params, total, 13)
    for moved in (presummed, optimizer.dp_step_per_example(params, gradients)):
        assert (moved.shape, moved.dtype) == (shape, dtype)
        np.testing.assert_allclose(moved, 1 - 2 * total / 20, atol=1e-6)
    norms = np.linalg.norm(gradients.reshape(13, -1).astype(float), axis=1)
    stats = optimizer.get_clipping_stats()
    assert stats.norms == pytest.approx(norms)
    assert (stats.mean_norm, stats.max_norm) == pytest.approx((norms.mean(), norms.max()))
    assert stats.clipped_fraction == np.mean(norms > 0.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("value", "adds"),
    [(np.nan, 0), (np.inf, 0), (-np.inf, 0), (1e308, 1), (-1e160, -1), (1e-320, 0)],
)
def test_one_extreme_example_stays_within_the_clip(value, adds):
    gradients = np.array([[0.1, 0.2, 0.3], [value, 0.5, 0], [0, 0, 4]])
    given = gradients.copy()
    gradient = make(**QUIET).dp_step_per_example(PARAMS, gradients)
    np.testing.assert_allclose(
        gradient * 20, [0.1 + adds, 0.7 if value == 1e-320 else 0.2, 1.3], atol=1e-5
    )
    np.testing.assert_array_equal(gradients, given)


def test_a_long_float32_gradient_is_clipped_to_the_clip_and_no_shorter():
    total, _ = clipped_sum(np.full((1, 2_000_000), 1e30, np.float32), 1.0)
    assert 1 - 1e-8 < math.sqrt(math.fsum(total**2)) <= 1


@pytest.mark.parametrize("gradients", [[], np.zeros((0, 40_000)), np.zeros((7, 40_000))])
def test_the_noise_ignores_the_real_batch_size(gradients):
    optimizer = make(noise_multiplier=1.5, l2_norm_clip=3)
    noise = optimizer.dp_step_per_example(np.zeros(40_000), gradients) / (1.5 * 3 / 20)
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert abs(noise.mean()) < 0.04
    assert optimizer.accounting_segments() == (AccountingSegment(1.5, 0.02, 1),)


def test_a_global_seed_repeats_neither_noise_nor_batches():
    runs = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        batch = next(poisson_batches(1000, 500))
        runs.append((list(make().dp_step_per_example(np.zeros(9), [])), list(batch)))
    assert all(first != second for first, second in zip(*runs, strict=True))


def test_an_aggregate_step_is_charged_for_replacing_a_batch():
    config = DifferentialPrivacyConfig(
        target_epsilon=9, target_delta=1e-5, noise_multiplier=2, acknowledge_aggregate_clipping=True
    )
    optimizer = DifferentiallyPrivateOptimizer(Echo(), config)
    gradient = optimizer.dp_step(np.zeros(40_000), np.full(40_000, 100.0))
    assert gradient.std() == pytest.approx(2, rel=0.03)
    assert abs(gradient.mean()) < 0.1
    assert optimizer.accounting_segments() == (AccountingSegment(1, 1, 1),)
    assert optimizer.consumed_epsilon() == pytest.approx(oracle_epsilon(1, 1, 1), rel=0.005)
    quiet = make(acknowledge_aggregate_clipping=True, **QUIET)
    np.testing.assert_allclose(quiet.dp_step(PARAMS, [3, 4, 0]), [0.6, 0.8, 0], atol=1e-5)
    with pytest.raises(ValueError, match="only dp_step"):
        optimizer.dp_step_per_example(PARAMS, BATCH)
    with pytest.raises(ValueError, match="only dp_step"):
        optimizer.dp_step_presummed(PARAMS, PARAMS, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_steps": None},
        {"max_steps": 10**9},
        {"noise_multiplier": None},
        {"noise_multiplier": None, "acknowledge_aggregate_clipping": True},
    ],
)
def test_the_budget_is_used_up_and_never_passed(settings):
    optimizer = make(target_epsilon=2, **settings)
    aggregate = optimizer.config.acknowledge_aggregate_clipping
    step = optimizer.dp_step if aggregate else optimizer.dp_step_per_example
    promised = optimizer.get_privacy_budget().steps_remaining
    while optimizer.has_privacy_budget():
        step(PARAMS, PARAMS if aggregate else BATCH)
    noise, rate = optimizer.config.noise_multiplier / (1 + aggregate), 1 if aggregate else 0.02
    assert optimizer.accounting_segments() == (AccountingSegment(noise, rate, promised),)
    assert oracle_epsilon(noise, rate, promised) == pytest.approx(2, rel=0.005)
    budget, validation = optimizer.get_privacy_budget(), optimizer.validate_privacy()
    assert 1.99 < budget.spent_epsilon == validation.spent_epsilon <= 2
    assert budget.remaining_epsilon == 2 - budget.spent_epsilon
    assert (budget.steps_taken, budget.steps_remaining) == (promised, 0)
    assert validation.is_valid


@pytest.mark.parametrize(
    ("limit", "value", "steps"), [("max_steps", 2, 2), ("target_epsilon", 1e-3, 0)]
)
def test_a_refused_step_changes_only_the_audit_trail(limit, value, steps):
    optimizer = make(Adam(0.1), adaptive_clipping=True, **{limit: value})
    for _ in range(steps):
        optimizer.dp_step_per_example(PARAMS, BATCH)
    before = state(optimizer)
    with pytest.raises(PrivacyBudgetExhausted, match=limit):
        optimizer.dp_step_per_example(PARAMS, 2 * BATCH)
    assert state(optimizer) == before
    assert optimizer.base_optimizer.state.get("steps", 0) == steps
    trail = [(event.kind, event.step) for event in optimizer.get_audit_trail()]
    assert trail == [*(("release", step + 1) for step in range(steps)), ("refusal", steps + 1)]


def test_threads_share_one_budget():
    optimizer = make()
    with ThreadPoolExecutor(4) as pool:
        steps = [pool.submit(optimizer.dp_step_per_example, PARAMS, BATCH) for _ in range(150)]
    assert sum(step.exception() is None for step in steps) == 100


@pytest.mark.parametrize(
    ("method", "arguments", "named"),
    [
        ("dp_step", [PARAMS], "acknowledge_aggregate_clipping"),
        ("dp_step_per_example", [PARAMS], "shape"),
        ("dp_step_per_example", [np.ones((5, 1))], "shape"),
        ("dp_step_per_example", [BATCH * 1j], "real numbers"),
        ("dp_step_per_example", [np.ones((1000, 3))], "poisson_batches"),
        ("dp_step_presummed", [PARAMS, 1000, 0], "poisson_batches"),
        ("dp_step_presummed", [np.zeros(1), 5, 0], "shape"),
        ("dp_step_presummed", [[np.nan, 0, 0], 5, 0], "finite"),
        ("dp_step_presummed", [[1e308, 0, 0], 5, 0], "norm"),
        ("dp_step_presummed", [[5.001, 0, 0], 5, 0], "norm"),
        ("dp_step_presummed", [PARAMS, -1, 0], "batch_size"),
        ("dp_step_presummed", [PARAMS, 5], "unclipped_count"),
        ("dp_step_presummed", [PARAMS, 5, 6], "unclipped_count"),
    ],
)
def test_misuse_is_named_and_leaves_no_trace(method, arguments, named):
    optimizer = make(adaptive_clipping=True)
    before = state(optimizer)
    with pytest.raises(ValueError, match=named):
        getattr(optimizer, method)(PARAMS, *arguments)
    assert (state(optimizer), optimizer.get_audit_trail()) == (before, ())


def test_the_largest_batch_is_where_the_binomial_tail_says():
    rate, size, tail = mpmath.mpf(0.02), 1001, 0
    while 100 * tail < mpmath.mpf(2) ** -64:
        size -= 1
        tail += math.comb(1000, size) * rate**size * (1 - rate) ** (1000 - size)
    optimizer = make()
    optimizer.dp_step_presummed(PARAMS, [size * 1.00009, 0, 0], size)
    optimizer.dp_step_presummed(PARAMS, PARAMS, 0)
    with pytest.raises(ValueError, match="too large"):
        optimizer.dp_step_presummed(PARAMS, PARAMS, size + 1)


def test_a_failing_base_optimizer_leaves_the_step_charged():
    class Failing:
        def step(self, params, gradient):
            raise KeyError(gradient)

    optimizer = make(Failing())
    with pytest.raises(KeyError):
        optimizer.dp_step_per_example(PARAMS, BATCH)
    assert optimizer.consumed_epsilon() == pytest.approx(oracle_epsilon(1, 0.02, 1), rel=0.01)
    assert [event.kind for event in optimizer.get_audit_trail()] == ["release"]


def test_an_accountant_that_fails_is_never_read_as_zero(monkeypatch):
    optimizer = make()
    optimizer.dp_step_per_example(PARAMS, BATCH)
    monkeypatch.setattr(PLDAccountant, "_epsilon", lambda *_: math.nan)
    queries = optimizer.consumed_epsilon, optimizer.get_privacy_budget, optimizer.validate_privacy
    for query in (make, *queries):
        with pytest.raises(ArithmeticError):
            query()


def test_steps_and_budget_checks_ask_the_accountant_nothing(monkeypatch):
    optimizer = make()
    monkeypatch.delattr(PLDAccountant, "_epsilon")
    while optimizer.has_privacy_budget():
        optimizer.dp_step_per_example(PARAMS, BATCH)
    assert len(optimizer.get_audit_trail()) == 100


@pytest.mark.parametrize(("start", "quantile"), [(0.1, 0.5), (1e4, 0.5), (1, 0.8)])
@pytest.mark.parametrize("presummed", [False, True])
def test_an_adaptive_clip_moves_to_the_quantile(start, quantile, presummed):
    optimizer = make(
        adaptive_clipping=True,
        l2_norm_clip=start,
        target_quantile=quantile,
        clip_learning_rate=0.3,
        count_noise=2,
        batch_size=400,
        dataset_size=40_000,
        max_steps=150,
    )
    norms = np.linspace(50, 150, 400)
    while optimizer.has_privacy_budget():
        clip = optimizer.get_clipping_threshold()
        if presummed:
            total = np.minimum(norms, clip).sum()
            optimizer.dp_step_presummed(0.0, total, 400, np.sum(norms <= clip))
        else:
            optimizer.dp_step_per_example(0.0, norms)
    assert optimizer.get_clipping_threshold() == pytest.approx(50 + 100 * quantile, rel=0.03)


def test_count_and_gradient_are_one_event_whose_noise_adds_up():
    optimizer = make(adaptive_clipping=True, count_noise=0.8, max_steps=1500)
    gradients, counts = [], []
    while optimizer.has_privacy_budget():
        clip = optimizer.get_clipping_threshold()
        gradients.append(optimizer.dp_step_per_example(np.zeros(40), []) * 20 / clip)
        counts.append(math.log(optimizer.get_clipping_threshold() / clip) / 0.2 * 20)
    assert np.std(counts) == pytest.approx(0.8, rel=0.15)
    assert np.std(gradients) == pytest.approx((1 - 1 / 1.6**2) ** -0.5, rel=0.025)
    assert optimizer.accounting_segments() == (AccountingSegment(1, 0.02, 1500),)
    assert optimizer.consumed_epsilon() == pytest.approx(oracle_epsilon(1, 0.02, 1500), rel=0.005)


@pytest.mark.parametrize("noise", [1.0, None])
def test_too_little_count_noise_is_named(noise):
    with pytest.raises(ValueError, match="count_noise"):
        make(adaptive_clipping=True, count_noise=0.5, noise_multiplier=noise, target_epsilon=1)


@pytest.mark.parametrize("value", [math.nan, math.inf, -1, 0, "1"])
@pytest.mark.parametrize(
    "name",
    [
        "target_epsilon",
        "target_delta",
        "noise_multiplier",
        "l2_norm_clip",
        "batch_size",
        "dataset_size",
        "max_steps",
        "accounting_method",
        "target_quantile",
        "clip_learning_rate",
        "count_noise",
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        replace(CONFIG, **{name: value})


@pytest.mark.parametrize(
    "settings",
    [
        {"target_delta": 1},
        {"l2_norm_clip": 1e7},
        {"batch_size": 1001},
        {"dataset_size": None},
        {"max_steps": 2.5},
        {"max_steps": None, "noise_multiplier": None},
        {"base": SGD},
    ],
)
def test_settings_that_cannot_work_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        make(**settings)


@pytest.mark.parametrize("stabilizer", [0, -1e-8, math.nan, math.inf])
def test_adam_refuses_a_stabilizer_that_would_spoil_its_steps(stabilizer):
    with pytest.raises(ValueError, match="stabilizer"):
        Adam(0.1, stabilizer=stabilizer)


@pytest.mark.parametrize(
    ("name", "member", "noise"),
    [
        ("basic", "BASIC", 27.62),
        ("advanced", "ADVANCED_COMPOSITION", 6.98),
        ("zCDP", "ZCDP", 6.74),
        ("Moments", "FEDERATED_MOMENTS_ACCOUNTANT", 1.337),
        ("RDP", "RENYI_DP", 1.216),
        ("pld", None, 1.150),
    ],
)
def test_each_method_calibrates_by_its_own_accountant(name, member, noise):
    for method in (name, dp.FederatedCompositionMethod[member] if member else name.upper()):
        settings = {"noise_multiplier": None, "target_epsilon": 3, "max_steps": 1000}
        config = make(accounting_method=method, **settings).config
        assert config.accountant() is ACCOUNTANTS[name.lower()]
        assert config.noise_multiplier == pytest.approx(noise, rel=0.005)


def test_batches_are_poisson_samples():
    batches = list(poisson_batches(50, 2, 10_000))
    sizes = np.array([len(batch) for batch in batches])
    assert (len(batches), sizes.min()) == (10_000, 0)
    assert sizes.var() == pytest.approx(50 * 0.04 * 0.96, rel=0.13)
    np.testing.assert_allclose(np.bincount(np.concatenate(batches)), np.full(50, 400), atol=160)
    with pytest.raises(ValueError, match="batch_size"):
        poisson_batches(50, 51)
