"""Finds out, from a made-up record, whether the loss trains each class as it will be scored."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hushfed.task.data.made_up import made_up
from hushfed.task.errors import InputError
from hushfed.task.model import Array
from hushfed.task.torch.faults import is_machine_fault
from hushfed.task.torch.index_check import IndexCheck
from hushfed.task.torch.passes import LossFunction
from hushfed.task.torch.template import Template

_SURE = 1e3  # a logit at which a loss that has a minimum has long reached it


def check_classes(
    template: Template, loss: LossFunction, inputs: Array, targets: Array, names: Sequence[str]
) -> None:
    """Refuse a class that the loss cannot take, or that it trains towards another's score.

    `targets` has a row for each of `names`. Of `inputs`, only the shape and dtype are read.
    """
    with torch.no_grad(), IndexCheck():
        outputs = template.inputs(made_up(inputs, 1)).passed_to(template.copy({}).eval())
    for position, name in enumerate(names):
        target = template.targets(targets[position : position + 1])
        if fault := _fault(loss, outputs, target, position, len(names)):
            kind = getattr(loss, "__name__", type(loss).__name__)
            raise InputError(
                f"the loss ({kind}) {fault.format(repr(name))}. Targets reach it unchanged, and "
                f"the module's scores are read as logits, in the order of the classes: number "
                f"them from 0 to {len(names) - 1}, and use a loss for logits. If the label is a "
                'measurement, set task="regression".'
            )


def _fault(
    loss: LossFunction, outputs: Any, target: Tensor, position: int, classes: int
) -> str | None:
    plain = isinstance(outputs, Tensor)
    scores = torch.zeros_like(outputs).requires_grad_() if plain else outputs
    value = _loss_at(loss, scores, target)
    if not value.isfinite():
        # Some losses have no value at zero, whatever the class.
        usable = plain and _loss_at(loss, outputs, target).isfinite()
        return None if usable else "cannot take the class {}, which would never be learned"
    if not (plain and value.requires_grad):
        return None
    (slope,) = torch.autograd.grad(value, scores, allow_unused=True, materialize_grads=True)
    if slope.numel() == 1 and classes == 2:
        side, sign = (1, "positive") if position else (-1, "negative")
        if not side * slope.item() < 0:
            return f"does not train the class {{}} towards a {sign} score"
        if _loss_at(loss, torch.full_like(outputs, side * _SURE), target) < -_SURE / 10:
            return "falls without limit for the class {}"
    elif slope.numel() == classes and slope.flatten()[position] > slope.min():
        return "trains the class {} towards the score of another"
    return None


def _loss_at(loss: LossFunction, scores: Any, target: Tensor) -> Tensor:
    """One record's loss, or NaN if the loss cannot take it."""
    try:
        with IndexCheck() as check:
            value = loss(scores.clone() if isinstance(scores, Tensor) else scores, target.clone())
        return check.nan_if_bad_index(value.sum())
    except Exception as error:
        if is_machine_fault(error):
            raise
        return torch.tensor(torch.nan)
