import math
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushfed.task.errors import InputError
from hushfed.task.model import Model
from hushfed.task.models.network import Network

FEATURES = 4

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
every_loss = pytest.mark.parametrize("classes", [None, 2, 3])
every_depth = pytest.mark.parametrize("hidden", [(), (5,), (3, 2)], ids=str)

clips = st.floats(1e-6, 1e6) | st.integers(-6, 6).map(lambda power: 10.0**power)
EXTREMES = [math.nan, math.inf, -math.inf, 1e308, -1e308, 1e153, 1e38, 1e19, 1e-45, 1e-320, 0.0]
extremes = st.sampled_from(EXTREMES) | st.floats() | st.floats(-1e15, 1e15) | st.floats(-3, 3)


def batch(network, count=12):
    """Parameters, inputs and targets that float32 holds exactly."""
    generator = np.random.default_rng(0)
    parameters, inputs, targets = (
        generator.normal(size=shape).astype(np.float32).astype(float)
        for shape in (network.size, (count, network.features), count)
    )
    if network.classes:
        targets = generator.integers(network.classes, size=count)
    return parameters, inputs, targets


def scores_of(network, parameters, row):
    outputs = network.classes if (network.classes or 0) > 2 else 1
    for fan_in, fan_out in pairwise((network.features, *network.hidden, outputs)):
        weights, bias, parameters = np.split(parameters, [fan_in * fan_out, (fan_in + 1) * fan_out])
        scores = row @ weights.reshape(fan_in, fan_out) + bias
        row = np.tanh(scores)
    assert len(parameters) == 0
    return scores


def loss_of(network, parameters, row, target):
    scores = scores_of(network, parameters, row)
    if network.classes is None:
        return (scores[0] - target) ** 2 / 2
    logits = np.append(0, scores) if network.classes == 2 else scores
    return np.log(np.exp(logits).sum()) - logits[target]


def gradient_of(network, parameters, row, target):
    """By the complex step (Squire and Trapp 1998), which shares nothing with backpropagation."""
    steps = parameters + 1e-30j * np.eye(len(parameters))
    return np.array([loss_of(network, step, row, target).imag * 1e30 for step in steps])


def assert_equals_loop(network, by_worst_label=False):
    parameters, inputs, targets = batch(network)
    gradients = [gradient_of(network, parameters, *r) for r in zip(inputs, targets, strict=True)]
    norms = [math.hypot(*gradient) for gradient in gradients]
    if by_worst_label:
        for n, row in enumerate(inputs):
            scores = scores_of(network, parameters, row)
            unlikely = (np.append(0, scores) if network.classes == 2 else scores).argmin()
            norms[n] = max(norms[n], math.hypot(*gradient_of(network, parameters, row, unlikely)))
    for clip in (1e-6, np.mean(norms), 1e6):
        expected = sum(g * clip / max(clip, n) for g, n in zip(gradients, norms, strict=True))
        total = network.clipped_sum(parameters, inputs, targets, clip)
        assert total.dtype == network.dtype
        tolerance = 1e-4 if network.dtype == np.float32 else 1e-11
        assert math.dist(total, expected) <= tolerance * math.hypot(*expected)


@both_dtypes
@every_loss
@every_depth
def test_clipped_sum_equals_a_per_example_loop(dtype, classes, hidden):
    assert_equals_loop(Network(FEATURES, classes, hidden, dtype=dtype))


@both_dtypes
@every_depth
@pytest.mark.parametrize("classes", [2, 3])
def test_a_record_can_be_scaled_as_if_it_had_its_least_likely_class(dtype, hidden, classes):
    network = Network(FEATURES, classes, hidden, by_worst_label=True, dtype=dtype)
    assert_equals_loop(network, by_worst_label=True)


@both_dtypes
@every_loss
@every_depth
@given(
    row=st.lists(extremes, min_size=FEATURES, max_size=FEATURES),
    target=st.integers(0, 2) | extremes,
    worst=st.booleans(),
    scale=st.sampled_from([0, 1e-20, 1]),
    clip=clips,
    place=st.integers(0, 12),
)
def test_one_record_moves_the_sum_by_at_most_the_clip(
    dtype, classes, hidden, row, target, worst, scale, clip, place
):
    network = Network(FEATURES, classes, hidden, by_worst_label=worst, dtype=dtype)
    parameters, inputs, targets = batch(network)
    parameters *= scale
    alone = network.clipped_sum(parameters, np.array([row]), np.array([target]), clip)
    assert math.hypot(*alone) <= clip

    before = network.clipped_sum(parameters, inputs, targets, clip)
    inputs = np.insert(inputs, place, row, axis=0)
    targets = np.insert(targets.astype(float), place, target)
    after = network.clipped_sum(parameters, inputs, targets, clip)
    # Adding up the batch rounds too, differently with and without the record.
    assert math.dist(after, before) <= clip * (1 + 10 * len(inputs) * float(np.finfo(dtype).eps))


def test_an_error_whose_square_underflows_does_not_hide_a_huge_input():
    network = Network(1, None, dtype=np.float32)
    total = network.clipped_sum(np.zeros(2), np.array([[1e19]]), np.array([1e-23]), 1e-6)
    assert 0 < math.hypot(*total) <= 1e-6


@pytest.mark.parametrize(
    ("parameters", "expected"), [([15], [-1]), ([0, 15, 0], [1, -2, 1])], ids=["two", "three"]
)
def test_a_nearly_perfect_prediction_keeps_its_precision(parameters, expected):
    network = Network(0, max(2, len(parameters)), dtype=np.float32)
    total = network.clipped_sum(np.array(parameters), np.empty((1, 0)), np.array([1]), 1e-6)
    np.testing.assert_allclose(total, math.exp(-15) * np.array(expected), rtol=1e-5)


def assert_adds_zero(network, row, target):
    parameters, inputs, targets = batch(network)
    assert not network.clipped_sum(parameters, np.array([row]), np.array([target]), 1).any()
    expected = network.clipped_sum(parameters, inputs, targets, 1)
    inputs, targets = np.vstack([row, inputs]), np.append(target, targets)
    with np.errstate(all="raise"):
        total = network.clipped_sum(parameters, inputs, targets, 1)
        assert len(network.predict(parameters, inputs)) == len(inputs)
    np.testing.assert_allclose(total, expected, rtol=0, atol=100 * np.finfo(network.dtype).eps)


@both_dtypes
@every_loss
@every_depth
def test_a_record_that_is_not_finite_adds_zero(dtype, classes, hidden):
    network = Network(FEATURES, classes, hidden, dtype=dtype)
    for value in (math.nan, math.inf, -math.inf, 1e308):
        assert_adds_zero(network, [1, value, 0, 1e-320], 1)
        assert_adds_zero(network, [1, 2, 0, 1], value)


@every_depth
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("worst", [False, True])
def test_a_target_that_is_no_class_adds_zero(hidden, classes, worst):
    network = Network(FEATURES, classes, hidden, by_worst_label=worst)
    for target in (-1, classes, 2**63 - 1, -(2**63), 0.5, 1e-320, math.nan, math.inf):
        assert_adds_zero(network, [1, 2, 0, 1], target)


@both_dtypes
@every_loss
def test_a_confident_mistake_is_clipped_and_not_lost(dtype, classes):
    network = Network(1, classes, dtype=dtype)
    parameters = np.arange(1.0, network.size + 1)
    total = network.clipped_sum(parameters, np.array([[1e5]]), np.array([0]), 1)
    assert math.hypot(*total) == pytest.approx(1, rel=1e-5)


@every_loss
@every_depth
def test_an_empty_batch_gives_zeros(classes, hidden):
    network = Network(FEATURES, classes, hidden)
    parameters, inputs, targets = batch(network, count=0)
    assert network.clipped_sum(parameters, inputs, targets, 1).tolist() == [0] * network.size
    assert network.predict(parameters, inputs).shape == (0, 3 if classes == 3 else 1)


@every_loss
@every_depth
def test_predict_gives_raw_scores(classes, hidden):
    network = Network(FEATURES, classes, hidden)
    parameters, inputs, _ = batch(network)
    expected = np.array([scores_of(network, parameters, row) for row in inputs])
    np.testing.assert_allclose(network.predict(parameters, inputs), expected, strict=True)


@every_loss
@every_depth
def test_arguments_are_left_alone_and_results_are_not_reused(classes, hidden):
    network = Network(FEATURES, classes, hidden)
    parameters, inputs, targets = batch(network)
    inputs[0] = math.nan
    for array in (parameters, inputs, targets):
        array.flags.writeable = False
    first = network.clipped_sum(parameters, inputs, targets, 1)
    assert not np.shares_memory(first, network.clipped_sum(parameters, inputs, targets, 1))
    assert not np.shares_memory(inputs, network.predict(parameters, inputs))


def test_per_example_gradients_are_never_built():
    network = Network(200, 10, [200])
    parameters, inputs, targets = batch(network, count=200)
    tracemalloc.start()
    network.clipped_sum(parameters, inputs, targets, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(inputs) * parameters.nbytes / 10


def test_a_linear_network_is_a_model_that_starts_at_zero():
    network = Network(FEATURES, 3)
    assert isinstance(network, Model)
    assert not isinstance(object(), Model)
    assert network.initial_parameters().tolist() == [0] * 15


def test_a_perceptron_starts_from_seeded_glorot_weights():
    first, again, other = (Network(100, 2, [50], seed=s).initial_parameters() for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert first[:5000].var() == pytest.approx(2 / 150, rel=0.05)
    assert not first[5000:5050].any()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"features": -1}, "features"),
        ({"classes": 1}, "two classes"),
        ({"hidden": [4, 0]}, "hidden layer"),
        ({"dtype": np.float16}, "float32 or float64"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, cause):
    with pytest.raises(InputError, match=cause):
        Network(**{"features": FEATURES, "classes": 2} | settings)


def test_bad_arguments_are_refused_by_name():
    network = Network(FEATURES, 2)
    parameters, inputs, targets = batch(network)
    with pytest.raises(InputError, match="parameters"):
        network.clipped_sum(np.append(parameters, 0), inputs, targets, 1)
    with pytest.raises(InputError, match="inputs"):
        network.clipped_sum(parameters, inputs[:, 1:], targets, 1)
    for wrong in (targets[:1], targets[:, None]):
        with pytest.raises(InputError, match="targets"):
            network.clipped_sum(parameters, inputs, wrong, 1)
    with pytest.raises(ValueError, match="clip"):
        network.clipped_sum(parameters, inputs[:0], targets[:0], math.nan)
