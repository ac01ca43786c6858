"""The oracle for PyTorch models: plain autograd in float64, one record at a time."""

import copy

import numpy as np
import torch
from torch import nn

from hushfed.task.torch import TorchModel

LOSS = nn.CrossEntropyLoss(reduction="none")


class Net(nn.Module):
    """A module from its layers and a function of (module, inputs)."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.function(self, inputs)


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def integers(limit, *shape):
    return np.random.default_rng(2).integers(limit, size=shape)


def gradients(module, inputs, targets, loss=LOSS):
    rows = []
    for row in range(len(inputs)):
        twin = copy.deepcopy(module).double()
        record, target = (torch.tensor(values[row : row + 1]) for values in (inputs, targets))
        loss(twin(record), target).sum().backward()
        trained = [p for p in twin.parameters() if p.requires_grad]
        parts = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in trained]
        rows.append(torch.cat([part.flatten() for part in parts]).numpy())
    return np.array(rows)


def assert_matches_loop(module, inputs, targets=None, loss=LOSS, **options):
    """Clips some records and not others, in a plain sum and in a fixed batch. Returns the model."""
    targets = integers(3, len(inputs)) if targets is None else targets
    rows = gradients(module, inputs, targets, loss)
    norms = np.linalg.norm(rows, axis=1)
    clip = max(float(np.median(norms)) * 1.01, 1e-3)
    model = TorchModel(module, loss, **options)
    total = model.clipped_sum(model.initial_parameters(), inputs, targets, clip)
    expected = (clip / np.maximum(norms, clip)) @ rows
    tolerance = 1e-3 if total.dtype == np.float32 else 1e-9
    assert np.linalg.norm(total - expected) <= tolerance * clip, model.reason
    assert_fixed_batch_matches(model, inputs, targets, rows, clip, tolerance)
    return model


def assert_fixed_batch_matches(model, inputs, targets, rows, clip, tolerance):
    """Slots 1 and 2 are padding. Slot 1 and the record in slot 3 hold NaN or an unknown token."""
    inputs, slots = inputs.copy(), np.arange(len(inputs))
    if inputs.dtype.kind == "f":
        inputs[[1, 3]] = np.nan
    elif model.batch_rows(inputs, targets) > 1:  # otherwise the module may raise on it
        inputs[[1, 3]] = 10**6
    present, start = ~np.isin(slots, [1, 2]), model.initial_parameters()
    # A module may ignore its input, or turn NaN into a number.
    alone, counted = model.clipped_sum_and_count(start, inputs[3:4], targets[3:4], clip)
    rows = rows[present & (slots != 3)]
    norms = np.linalg.norm(rows, axis=1)
    total, count = model.batch_sum(start, inputs, targets, clip, present)
    assert total.dtype == np.float64
    expected = (clip / np.maximum(norms, clip)) @ rows + alone
    assert np.linalg.norm(total - expected) <= tolerance * clip, model.reason
    assert count == np.count_nonzero(norms < clip) + counted
    total, count = model.batch_sum(start, inputs, targets, clip, slots < 0)
    assert (total.any(), count) == (False, 0)
