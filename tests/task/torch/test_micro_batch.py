"""How many records a pass takes, by default."""

import numpy as np
import pytest

pytest.importorskip("torch")

from torch import nn
from torch_support import LOSS, Net, integers, normal

from hushfed.task.torch import TorchModel


def passes_over(records, body):
    """The passes that one sum takes with a frozen `body` and a small head."""
    calls = []

    def forward(m, x):
        calls.append("pass")
        return m.head(m.body(x))

    model = TorchModel(Net(forward, body=body.requires_grad_(False), head=nn.Linear(6, 3)), LOSS)
    inputs, targets = normal(records, 6), integers(3, records)
    model.prepare(inputs, targets)
    calls.clear()
    model.clipped_sum(model.initial_parameters(), inputs, targets, 1.0)
    return len(calls)


def test_a_small_module_takes_thousands_of_records_at_once():
    assert passes_over(8000, nn.Linear(6, 6)) == 2


def test_what_a_frozen_body_frees_on_its_way_counts():
    wide = nn.Sequential(nn.Linear(6, 2**15), nn.ReLU(), nn.Linear(2**15, 6))  # 256 KiB a record
    assert passes_over(500, wide) == 2


def test_the_sum_does_not_depend_on_the_micro_batch():
    module, inputs, targets = nn.Linear(6, 3), normal(4000, 6), integers(3, 4000)
    models = TorchModel(module, LOSS), TorchModel(module.double(), LOSS, micro_batch=100)
    start = models[0].initial_parameters()
    at_once, in_parts = (model.clipped_sum(start, inputs, targets, 1.0) for model in models)
    np.testing.assert_allclose(at_once, in_parts, atol=0.02)
