"""Finds out, from made-up values, whether a record or a choice of weights can make a pass raise."""

import copy
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from hushfed.task.data.inputs import joined, separate
from hushfed.task.data.made_up import made_up
from hushfed.task.errors import InputError
from hushfed.task.model import Array
from hushfed.task.torch.choice import Choice, choose, choose_scoring, summary
from hushfed.task.torch.faults import is_machine_fault
from hushfed.task.torch.passes import LossFunction, Scoring, spans
from hushfed.task.torch.template import Template

# 1e30 is finite in float32, and its square is not. Integers take the nearest that their type has.
EXTREMES = (0.0, -1.0, 2.0, 1e4, -1e4, 1e30, -1e30, np.inf, -np.inf, np.nan)


def provoked_error(
    template: Template, choice: Choice, scoring: Scoring | None, inputs: Array, targets: Array
) -> Exception | None:
    """The first error that extreme records or weights cause. Reads only shapes and dtypes.

    The template must be on the CPU: on a GPU, such an error would end the context.
    """
    batched = choice.method != "loop" and (scoring is None or scoring.batched)

    def run(parameters: dict[str, Tensor], some_inputs: Array, some_targets: Array) -> None:
        for rows in spans(len(some_inputs), choice.micro_batch if batched else 1):
            given = template.inputs(some_inputs[rows]), template.targets(some_targets[rows])
            choice.run(parameters, *given)
            if scoring:
                scoring(parameters, template.inputs(some_inputs[rows]))

    start = template.flat().numpy()
    odd_inputs, odd_targets = _extreme(inputs), _extreme(targets)
    try:
        run(template.start(), odd_inputs, made_up(targets, len(odd_inputs)))
        run(template.start(), made_up(inputs, len(odd_targets)), odd_targets)
        for name in separate(inputs):  # a mask of zeros, say, could hide another input's values
            one_odd = made_up(inputs, len(odd_inputs))
            one_odd[name] = odd_inputs[name]
            run(template.start(), one_odd, made_up(targets, len(one_odd)))
        for value in EXTREMES:
            run(template.shaped(np.full_like(start, value)), odd_inputs, odd_targets)
        for scale in (1, 1e4):
            weights = np.random.default_rng(0).standard_normal(len(start), start.dtype) * scale
            run(template.shaped(weights), odd_inputs, odd_targets)
    except Exception as error:
        if batched and is_machine_fault(error):
            raise
        run(template.start(), made_up(inputs, 1), made_up(targets, 1))  # or no value is to blame
        return error
    return None


def check_device(template: Template, loss: LossFunction, inputs: Array, targets: Array) -> None:
    """Refuse a module that could end its device's context, by probing a copy on the CPU."""
    on_cpu = Template(template.module, "cpu")
    loss = copy.deepcopy(loss).cpu() if isinstance(loss, nn.Module) else loss
    with _OnlyOnCpu():
        choice, scoring = choose(on_cpu, loss, inputs, targets), None
        with suppress(InputError):  # it never predicts, whatever the records hold
            scoring = choose_scoring(on_cpu, inputs)
        error = provoked_error(on_cpu, choice, scoring, inputs, targets)
    if error:
        callers = [
            frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)
        ]
        layers = [type(caller).__name__ for caller in callers if isinstance(caller, nn.Module)]
        raise InputError(
            f"{layers[-1] if layers else 'the loss or the backward pass'} raises on some records "
            f"or weights ({summary(error)}), which on {template.device} could stop the site and so "
            f"reveal a record: change it, or run {type(template.module).__name__} with device='cpu'"
        ) from error


class _OnlyOnCpu(TorchFunctionMode):
    """Stops a probe before it reaches a tensor that stayed on the device, as in a closure."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, Tensor) and not value.is_cpu:
                raise InputError(
                    f"the model must be checked on the CPU, but keeps a tensor on {value.device}: "
                    "make that a buffer of the module, or of a loss that is an nn.Module"
                )
        return func(*args, **(kwargs or {}))


def _extreme(like: Array) -> Array:
    """An ordinary record, one filled with each extreme, and mixtures of the small and of all."""
    if parts := separate(like):
        return joined({name: _extreme(part) for name, part in parts.items()})
    shape, random = like.shape[1:], np.random.default_rng(0)
    mixtures = random.choice(EXTREMES[:3], shape), random.choice(EXTREMES, shape)
    rows = np.array([made_up(like, 1)[0], *(np.full(shape, v) for v in EXTREMES), *mixtures])
    if like.dtype.kind in "iu":
        limits = np.iinfo(like.dtype)
        rows = np.nan_to_num(rows).clip(limits.min, min(limits.max, 2**62))
    with np.errstate(over="ignore"):
        return rows.astype(like.dtype)
