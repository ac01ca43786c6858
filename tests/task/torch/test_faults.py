"""A fault that no record caused reaches the caller, and one that a record caused does not."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch_support import LOSS, Net, integers, normal

from hushfed.task.torch import TorchModel
from hushfed.task.torch.interception import is_batched

ROWS, CLASSES = normal(8, 6), integers(3, 8)
CALLS = {
    "clipped_sum": lambda model, start: model.clipped_sum(start, ROWS, CLASSES, 1.0),
    "predict": lambda model, start: model.predict(start, ROWS),
    "batch_sum": lambda model, start: model.batch_sum(start, ROWS, CLASSES, 1.0, CLASSES < 0),
    "batch_predict": lambda model, start: model.batch_predict(start, ROWS),
}


def failing(*, loop=False, only_under_vmap=False, prepared=True):
    """A model, its parameters, and a list of errors for its next passes to raise."""
    errors = []

    def forward(m, x):
        if errors and (is_batched(x) or not only_under_vmap):
            raise errors.pop()
        return m.a(x * float(x.max()) if loop else x)

    torch.manual_seed(0)
    model = TorchModel(Net(forward, a=nn.Linear(6, 3)), LOSS, micro_batch=1)
    if prepared:
        model.batch_rows(ROWS, CLASSES)
    return model, model.initial_parameters(), errors


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("options", [{}, {"loop": True}, {"only_under_vmap": True}])
def test_a_lasting_fault_is_raised(call, options):
    model, start, errors = failing(**options)
    errors += [RuntimeError("the device is lost")] * 100
    with pytest.raises(RuntimeError, match="lost"):
        CALLS[call](model, start)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("kind", [MemoryError, torch.OutOfMemoryError, torch.AcceleratorError])
def test_a_passing_fault_of_the_machine_is_raised(call, prepared, kind):
    model, start, errors = failing(prepared=prepared)
    errors.append(kind())
    with pytest.raises(kind):
        CALLS[call](model, start)


@pytest.mark.parametrize("call", ["clipped_sum", "predict"])
def test_a_passing_fault_costs_a_loop_no_record(call):
    model, start, errors = failing(loop=True)
    expected = CALLS[call](model, start)
    errors.append(MemoryError())
    np.testing.assert_array_equal(CALLS[call](model, start), expected)


def test_a_record_that_asks_for_too_much_memory_adds_zero():
    def forward(m, x):
        torch.empty(2**58 if x.max() > 100 else 1)
        return m.a(x)

    model, rows = TorchModel(Net(forward, a=nn.Linear(6, 3)), LOSS), ROWS.copy()
    rows[0], start = 101, model.initial_parameters()
    expected = model.clipped_sum(start, rows[1:], CLASSES[1:], 1.0)
    np.testing.assert_array_equal(model.clipped_sum(start, rows, CLASSES, 1.0), expected)


def test_weights_that_fail_every_record_do_not_tell_that_there_is_one():
    module = nn.Sequential(nn.Linear(6, 1), nn.Sigmoid(), nn.Flatten(0))
    model = TorchModel(module, nn.BCELoss(reduction="none"))
    for records in (0, 1):
        assert not model.clipped_sum(np.full(7, np.nan), ROWS[:records], np.ones(records), 1).any()
