"""The bound on one record, refusals, and what TorchModel leaves alone."""

import copy
import pickle

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F
from torch_support import LOSS, Net, assert_matches_loop, gradients, integers, normal

from hushfed.task.errors import InputError
from hushfed.task.model import CountingModel, Model
from hushfed.task.torch import TorchModel, choice

ROWS, CLASSES = normal(8, 6), integers(3, 8)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["fast", "vmap", "loop"])
def method(request, monkeypatch):
    """Makes every module take this method."""
    monkeypatch.setattr(choice, "BATCHED", () if request.param == "loop" else (request.param,))
    return request.param


def mlp(*between):
    return nn.Sequential(nn.Linear(6, 5), *between, nn.Tanh(), nn.Linear(5, 3))


def summed(module, inputs, targets, clip=1.0, loss=LOSS):
    model = TorchModel(module, loss)
    return model.clipped_sum(model.initial_parameters(), inputs, targets, clip)


def test_counts_the_records_within_the_clip(method):
    module = mlp()
    model = assert_matches_loop(module, ROWS)
    assert isinstance(model, Model)
    assert isinstance(model, CountingModel)
    assert model.method == method
    clip = np.median(np.linalg.norm(gradients(module, ROWS, CLASSES), axis=1))
    parameters = model.initial_parameters()
    assert model.clipped_sum_and_count(parameters, ROWS, CLASSES, clip)[1] == 4
    total, count = model.clipped_sum_and_count(parameters, ROWS[:0], CLASSES[:0], clip)
    assert (count, total.shape, total.any()) == (0, parameters.shape, False)
    assert model.predict(parameters, ROWS[:0]).shape == (0, 3)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_a_non_finite_record_adds_zero(method, value):
    module = nn.Sequential(nn.Conv2d(1, 2, 2), nn.GroupNorm(1, 2), nn.Flatten(), nn.Linear(8, 3))
    images = normal(8, 1, 3, 3)
    images[0, 0, 1, 1] = value
    expected = summed(module, images[1:], CLASSES[1:])
    np.testing.assert_allclose(summed(module, images, CLASSES), expected, atol=1e-5)


@pytest.mark.parametrize(("token", "target"), [(9, 0), (-1, 0), (2**62, 0), (0, 3), (0, -1)])
def test_an_unknown_token_or_class_adds_zero(method, token, target):
    module = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(8, 3))
    tokens, targets = integers(9, 8, 4), CLASSES.copy()
    tokens[3, 1], targets[3] = token, target
    expected = summed(module, np.delete(tokens, 3, 0), np.delete(targets, 3))
    np.testing.assert_allclose(summed(module, tokens, targets), expected, atol=1e-5)


def test_a_record_that_raises_adds_zero_and_predicts_nan(method):
    module = Net(lambda m, x: m.table[x].sum(1), table=nn.Parameter(torch.randn(9, 3)))
    tokens = integers(9, 8, 4)
    tokens[3, 1] = 9
    expected = summed(module, np.delete(tokens, 3, 0), np.delete(CLASSES, 3))
    np.testing.assert_allclose(summed(module, tokens, CLASSES), expected, atol=1e-5)
    model = TorchModel(module, LOSS)
    scores = model.predict(model.initial_parameters(), tokens)
    assert np.flatnonzero(np.isnan(scores).any(1)).tolist() == [3]


@pytest.mark.parametrize("width", [4, 128])
@pytest.mark.parametrize("scale", [1e2, 1e4, 1e6, 1e8, 1e12])
def test_cancelling_positions_stay_within_the_clip(width, scale):
    """The two large rows are nearly equal, and their output gradients are opposite."""
    module = Net(lambda m, x: m.a(x)[:, 0] - m.a(x)[:, 1], a=nn.Linear(width, width))
    model = TorchModel(module, lambda outputs, targets: (outputs * targets).sum(1))
    rows = scale * normal(20, 1, width) + normal(20, 2, width)
    for record, target in zip(rows[:, None], normal(20, 1, width), strict=True):
        total = model.clipped_sum(model.initial_parameters(), record, target, 1.0)
        assert np.linalg.norm(total.astype(float)) <= 1
    assert model.method == "fast"


@pytest.mark.parametrize("clip", [1e-6, 1.0, 1e6])
def test_no_scale_lifts_a_record_above_the_clip(clip):
    model = TorchModel(nn.Linear(6, 3, bias=False), lambda outputs, t: (outputs * t).sum(1))
    for left in 10.0 ** np.arange(-30, 31, 6):
        for right in 10.0 ** np.arange(-30, 31, 6):
            total = model.clipped_sum(np.zeros(18), ROWS[:1] * left, normal(1, 3) * right, clip)
            assert np.linalg.norm(total.astype(float)) <= clip


def test_a_large_model_loses_little_to_the_rounding_allowance():
    total = summed(nn.Linear(2000, 1000), normal(1, 2000), CLASSES[:1])
    assert 0.9999 <= np.linalg.norm(total.astype(float)) <= 1


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.BatchNorm1d(5), r"'1' \(BatchNorm1d\) mixes"),
        (nn.BatchNorm1d(5, track_running_stats=False).eval(), "'1' .* mixes"),
        (nn.InstanceNorm1d(5, track_running_stats=True), "'1' .* keeps statistics"),
        (nn.Embedding(5, 5, max_norm=1), "'1' .* max_norm"),
        (nn.Linear(4, 5), r"made-up record \(float64 of shape \(6,\)\)"),
        (nn.LazyLinear(5), "1.weight has no shape"),
        (nn.Linear(5, 5).double(), "all float32 or all float64"),
    ],
)
def test_refuses_by_name(layer, words):
    with pytest.raises(InputError, match=words):
        TorchModel(mlp(layer), LOSS).prepare(np.zeros((1, 6)), np.zeros(1, int))


def test_refuses_a_module_that_would_keep_its_first_parameters():
    class Stubborn(nn.Linear):
        def __deepcopy__(self, memo):
            return Stubborn(6, 3)

    with pytest.raises(InputError, match="memo"):
        summed(Stubborn(6, 3), ROWS, CLASSES)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_refuses_torchscript():
    with pytest.raises(InputError, match="TorchScript"):
        summed(torch.jit.script(mlp()), ROWS, CLASSES)


def test_refuses_bad_arguments():
    with pytest.raises(InputError, match="no trainable"):
        TorchModel(mlp().requires_grad_(False), LOSS)
    with pytest.raises(InputError, match="one value for each record"):
        summed(mlp(), ROWS, normal(8, 3), loss=nn.MSELoss(reduction="none"))
    with pytest.raises(InputError, match="one row for each record"):
        summed(mlp(), ROWS, CLASSES[1:])
    with pytest.raises(InputError, match=r"shape \(53,\)"):
        TorchModel(mlp(), LOSS).clipped_sum(np.zeros(3), ROWS, CLASSES, 1.0)
    with pytest.raises(ValueError, match="clip"):
        summed(mlp(), ROWS, CLASSES, np.nan)


def test_the_choice_ignores_the_values():
    model = TorchModel(mlp(), LOSS)
    total = model.clipped_sum(model.initial_parameters(), ROWS * np.nan, CLASSES + 9, 1.0)
    assert (model.method, total.any()) == ("fast", False)


def test_dropout_masks_differ_by_record_and_ignore_the_global_seed(method):
    module = nn.Sequential(nn.Dropout(0.5), nn.Linear(200, 1, bias=False))
    model = TorchModel(module, lambda outputs, _: outputs[:, 0])
    ones, totals = np.ones((40, 200)), []
    for _ in range(2):
        before = torch.manual_seed(0).get_state()
        totals.append(model.clipped_sum(np.ones(200), ones, np.zeros(40), 1e3))
        assert torch.equal(torch.get_rng_state(), before)
    assert model.method == method
    assert not np.array_equal(*totals)
    # Each coordinate is twice a Binomial(40, 1/2) draw. One mask for all would give 0 or 80.
    assert abs(totals[0].mean() - 40) < 3
    assert 4 < totals[0].std() < 9
    assert (model.predict(np.ones(200), ones) == 200).all()


@pytest.mark.parametrize(
    "function",
    [lambda m, x: m.a(x - x.mean(0) / 2), lambda m, x: m.a(x.cumsum(0) * float(x.max()))],
)
def test_predict_keeps_records_apart(function):
    module = Net(function, a=nn.Linear(6, 3)).double()
    model = TorchModel(module, LOSS)
    expected = torch.cat([module(row[None]) for row in torch.tensor(ROWS)]).detach()
    np.testing.assert_allclose(model.predict(model.initial_parameters(), ROWS), expected)


def test_changes_neither_the_module_nor_its_arguments(method):
    module = nn.Sequential(nn.ReLU(inplace=True), mlp())
    before, rows = copy.deepcopy(module.state_dict()), ROWS.astype(np.float32)
    model = TorchModel(module, LOSS)
    parameters = model.initial_parameters() + 1
    parameters.flags.writeable = False
    model.clipped_sum(parameters, rows, CLASSES, 1.0)
    model.predict(parameters, rows)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert all(p.grad is None for p in module.parameters())
    assert np.array_equal(rows, ROWS.astype(np.float32))


def test_sends_only_trainable_parameters_and_exports_all():
    module = mlp(nn.BatchNorm1d(5).eval().requires_grad_(False))
    module[0].requires_grad_(False)
    model = TorchModel(module, LOSS)
    parameters = normal(18).astype(np.float32)
    assert model.initial_parameters().shape == parameters.shape
    plain = mlp(nn.BatchNorm1d(5)).eval()
    plain.load_state_dict(model.state_dict(parameters))
    assert np.array_equal(plain[3].bias.detach(), parameters[15:])
    expected = plain(torch.tensor(ROWS).float()).detach()
    np.testing.assert_allclose(model.predict(parameters, ROWS), expected, atol=1e-5)


def test_takes_pixels_and_survives_pickling():
    module, pixels = mlp(), integers(256, 8, 6).astype(np.uint8)
    model = TorchModel(module, LOSS)
    model.prepare(pixels, CLASSES)
    model = pickle.loads(pickle.dumps(model))
    with torch.no_grad():
        total = model.clipped_sum(model.initial_parameters(), pixels, CLASSES, 1.0)
    assert total.any()
    assert np.array_equal(total, summed(module, pixels.astype(float), CLASSES))


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        (nn.CrossEntropyLoss(torch.tensor([1, 5, 2.0]).double(), reduction="none"), CLASSES),
        (nn.CrossEntropyLoss(reduction="none", label_smoothing=0.1), np.eye(3)[CLASSES]),
        (nn.CrossEntropyLoss(), CLASSES),
        (lambda y, t: F.nll_loss(y.log_softmax(1), t, reduction="none"), CLASSES),
        (lambda y, t: (y[:, 0] - t).square(), normal(8)),
    ],
)
def test_losses(loss, targets):
    assert assert_matches_loop(mlp().double(), ROWS, targets, loss).method == "fast"
