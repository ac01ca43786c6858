"""Convolutions around max pooling, where images keep their channels last."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch_support import LOSS, Net, assert_matches_loop, integers, normal

from hushfed.task.torch import TorchModel


def pooled(inputs, *layers, dtype=torch.float32):
    torch.manual_seed(0)
    module = nn.Sequential(*layers, nn.Tanh(), nn.MaxPool2d(2, 1), nn.Flatten(), nn.LazyLinear(3))
    module.to(dtype)(torch.tensor(inputs[:1], dtype=dtype))
    return module


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("channels", "width", "options"),
    [
        (1, 16, {"stride": 2, "padding": 2}),
        (3, 8, {"padding": "same", "dilation": 2}),
        (4, 8, {"groups": 4}),
        (8, 8, {"padding": (1, 0)}),
        (8, 96, {"stride": (4, 3), "padding": (0, 1), "dilation": (1, 2)}),
    ],
)
def test_matches_the_loop(channels, width, options, dtype):
    images = normal(7, channels, 9, 10)
    module = pooled(images, nn.Conv2d(channels, width, (3, 2), **options), dtype=dtype)
    assert assert_matches_loop(module, images, micro_batch=4).method == "fast"


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize("room", [1, 25_000])
def test_patches_copied_a_few_records_at_a_time(images, room, monkeypatch):
    monkeypatch.setattr("hushfed.task.torch.layers.PATCH_BYTES", room)
    records = normal(7, images * 3, 9, 10)
    layer = nn.Conv2d(3, 4, 3, padding=(1, 0), dilation=(1, 2))
    apart = Net(lambda m, x: m.c(x.reshape(-1, 3, 9, 10)).reshape(len(x), -1, 9, 6), c=layer)
    model = assert_matches_loop(pooled(records, apart), records)
    assert (model.method, "not" in model.reason) == ("fast", False)


@pytest.mark.parametrize("side", [4, 9])
def test_a_convolution_called_twice(side):
    images, layer = normal(7, 16, side, side), nn.Conv2d(16, 16, 3, padding=1)
    assert assert_matches_loop(pooled(images, layer, nn.Tanh(), layer), images).method == "fast"


def test_a_view_of_an_image_stays_fast():
    images = normal(7, 3, 6, 6)
    viewed = Net(lambda m, x: m.c(x).view(len(x), 2, 8, 4), c=nn.Conv2d(3, 4, 3))
    model = assert_matches_loop(pooled(images, viewed), images)
    assert (model.method, "not" in model.reason) == ("fast", False)


@pytest.mark.parametrize("records", [2, 17, 32])
@pytest.mark.parametrize(("channels", "width"), [(1, 1), (1, 16), (3, 5), (4, 16), (3, 64)])
def test_a_non_finite_record_leaves_its_neighbours_alone(channels, width, records):
    images, classes = normal(records, channels, 9, 9), integers(3, records)
    model = TorchModel(pooled(images, nn.Conv2d(channels, width, 3)), LOSS)
    start = model.initial_parameters()
    for row in (0, records // 2, records - 1):
        spoiled = images.copy()
        spoiled[row] = np.nan
        expected = model.clipped_sum(start, np.delete(images, row, 0), np.delete(classes, row), 1)
        np.testing.assert_allclose(
            model.clipped_sum(start, spoiled, classes, 1), expected, atol=1e-5
        )
