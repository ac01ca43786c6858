"""Chooses how to get per-record gradients, from made-up records of the public shape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from hushfed.task.data.inputs import described
from hushfed.task.data.made_up import made_up
from hushfed.task.data.memory import keep_freed_memory
from hushfed.task.errors import InputError
from hushfed.task.model import Array
from hushfed.task.torch.faults import is_machine_fault
from hushfed.task.torch.gradients import add_clipped
from hushfed.task.torch.inputs import Inputs
from hushfed.task.torch.interception import is_batched
from hushfed.task.torch.micro_batch import bytes_held, micro_batch
from hushfed.task.torch.passes import (
    Batched,
    GradientMethod,
    Loop,
    LossFunction,
    PassResult,
    Scoring,
    outputs,
    spans,
)
from hushfed.task.torch.template import Template

BATCHED: tuple[GradientMethod, ...] = ("fast", "vmap")
# Several, so that a trial shows records being mixed, and the memory that each further one takes.
TRIAL_RECORDS = 3
# A method may differ from the loop by this share: far above float32's rounding of about 1e-7.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Choice:
    """The method chosen for a module, why, the pass that runs it, and the records in each pass."""

    method: GradientMethod
    reason: str
    run: Batched | Loop
    micro_batch: int


class _UnsuitableMethod(Exception):
    """A method does not suit this module."""


def choose(
    template: Template, loss: LossFunction, like_inputs: Array, like_targets: Array
) -> Choice:
    """Choose the first of the methods fast, vmap and loop that works on made-up records.

    Raises InputError if even the loop fails.
    """
    template.check_layers()
    template.check_trainable()
    keep_freed_memory()
    inputs = template.inputs(made_up(like_inputs, TRIAL_RECORDS))
    targets = template.targets(made_up(like_targets, TRIAL_RECORDS))
    # A layer that starts at zero, as in LoRA, would hide the gradients of those before it.
    start = template.flat().cpu().numpy()
    parameters = template.shaped(start + np.random.default_rng(0).normal(0, 0.01, start.shape))
    loop = Loop(template, loss)
    try:
        loop(parameters, inputs[:1].clone(), targets[:1].clone())
        # Compare in eval mode, where dropout is off.
        without_dropout = Loop(template, loss, evaluate=True)
        expected = [
            without_dropout(parameters, inputs[row].clone(), targets[row].clone())
            for row in spans(TRIAL_RECORDS, 1)
        ]
    except Exception as error:
        if isinstance(error, InputError) or is_machine_fault(error):
            raise
        raise InputError(
            f"the module or its loss fails on a made-up record ({described(like_inputs)}): "
            f"{summary(error)}"
        ) from error

    faults: dict[GradientMethod, str] = {}
    for method, last in _candidates(template.module):
        faults.pop(method, None)
        run, trial = (
            Batched(template, loss, intercept=method == "fast", channels_last=last)
            for _ in range(2)
        )
        on_first = partial(_on_first, trial, parameters, inputs, targets)
        try:
            for_one = bytes_held(on_first, 1)
            # A first call may fill a cache. A second must change nothing, not even a count.
            before = _state(trial.module)
            held = (bytes_held(on_first, TRIAL_RECORDS) - for_one) // (TRIAL_RECORDS - 1)
            for name, state in _state(trial.module).items():
                if state != before[name]:
                    raise _UnsuitableMethod(f"layer {name!r} changes from call to call")
            records = micro_batch(template.module, on_first, held)
            trial.module.eval()
            _compare(template, on_first(TRIAL_RECORDS), expected)
        except Exception as error:
            faults[method] = f"not {method}: {summary(error)}"
            continue
        reason = "; ".join(
            [*faults.values(), "vmap keeps the records apart, and a trial matches the loop"]
        )
        return Choice(method, reason, run, records)
    return Choice("loop", "; ".join(faults.values()), loop, 1)


def choose_scoring(template: Template, like_inputs: Array) -> Scoring:
    """Predict under vmap if that works on made-up records. Eval mode may run other code.

    Raises InputError if even one record alone fails.
    """
    template.check_layers()
    inputs = template.inputs(made_up(like_inputs, TRIAL_RECORDS))
    try:
        like = outputs(template.copy({}).eval(), inputs[:1].clone()).cpu().numpy()
    except Exception as error:
        if is_machine_fault(error):
            raise
        raise InputError(f"the module fails on a made-up record: {error}") from error
    together = Scoring(template, True, like)
    try:
        together({}, inputs)
    except Exception as error:
        if is_machine_fault(error):
            raise
        return Scoring(template, False, like)
    return together


def _candidates(module: nn.Module) -> Iterator[tuple[GradientMethod, bool]]:
    """Each method to try, and whether with the channels last, which a `view` can refuse.

    That layout saves copies around max pooling, and costs more than it saves around GroupNorm.
    """
    kinds = {type(layer) for layer in module.modules()}
    for method in BATCHED:
        if method == "fast" and nn.MaxPool2d in kinds and nn.GroupNorm not in kinds:
            yield method, True
        yield method, False


def _state(module: nn.Module) -> dict[str, list[object]]:
    """A summary of each layer's attributes, to show whether a call changes them.

    One trial is enough: vmap refuses to branch on a record, so every call writes the same ones.
    """

    def digest(name: str, value: object) -> object:
        if is_batched(value):
            raise _UnsuitableMethod(f"layer {name!r} keeps a record's values between calls")
        if isinstance(value, Tensor):
            return value._version, repr(value.detach().sum().item())
        return repr(value) if isinstance(value, int | float | str) else type(value)

    return {
        name: [digest(name, value) for value in tree_leaves(vars(layer))]
        for name, layer in module.named_modules()
    }


def _compare(template: Template, result: PassResult, expected: list[PassResult]) -> None:
    """Raise unless a pass gives the loop's clipped sum.

    The clip is the shortest gradient's norm, so that the sums depend on every record's norm.
    """
    norms = [float(sum(g.squares() for g in one.gradients.values())) ** 0.5 for one in expected]
    if not np.isfinite(norms).all():
        raise _UnsuitableMethod("made-up records give no finite gradient to compare")
    clip = float(np.clip(min(norms), 1e-6, 1e6))
    ours, theirs = (template.split(torch.zeros_like(template.flat())) for _ in range(2))
    for totals, parts in ((ours, [result]), (theirs, expected)):
        for part in parts:
            add_clipped(totals, part.gradients, part.losses.isfinite(), clip, template.dtype)
    for name in ours:
        if not (ours[name] - theirs[name]).norm() <= TOLERANCE * (theirs[name].norm() + clip / 100):
            raise _UnsuitableMethod(f"the gradient of {name} differs from the loop's")


def _on_first(
    run: Batched, parameters: Mapping[str, Tensor], inputs: Inputs, targets: Tensor, records: int
) -> PassResult:
    """A pass on copies of the first records, as a module may change its input."""
    return run(parameters, inputs[:records].clone(), targets[:records].clone())


def summary(error: Exception) -> str:
    return str(error).strip().split("\n")[0].split(". ")[0] or type(error).__name__
