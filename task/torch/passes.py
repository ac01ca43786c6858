"""Forward and backward passes in which the module only ever sees a batch of one record."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch._C._functorch import _add_batch_dim, _remove_batch_dim
from torch._functorch.predispatch import lazy_load_decompositions
from torch._functorch.vmap import vmap_increment_nesting

from hushfed.task.errors import InputError
from hushfed.task.model import Array
from hushfed.task.torch.gradients import Dense, RecordGradients, combined
from hushfed.task.torch.index_check import IndexCheck
from hushfed.task.torch.inputs import Inputs
from hushfed.task.torch.interception import LayerCall, LayerInterceptor
from hushfed.task.torch.template import Template

GradientMethod: TypeAlias = Literal["fast", "vmap", "loop"]
LossFunction: TypeAlias = Callable[[Any, Tensor], Tensor]


@dataclass(frozen=True)
class PassResult:
    """Each record's loss and gradients, and the size of the intercepted layers' outputs."""

    losses: Tensor
    gradients: dict[str, RecordGradients]
    intercepted_bytes: int = 0


class Loop:
    """Ordinary autograd on one record, with a new copy of the module each time."""

    def __init__(self, template: Template, loss: LossFunction, *, evaluate: bool = False) -> None:
        self._template, self._loss, self._evaluate = template, loss, evaluate

    def __call__(
        self, parameters: Mapping[str, Tensor], inputs: Inputs, targets: Tensor
    ) -> PassResult:
        module = self._template.copy(parameters)
        if self._evaluate:
            module.eval()
        with IndexCheck() as check:
            loss = _single_loss(self._loss(inputs.passed_to(module), targets))
        if loss.requires_grad:
            torch.autograd.backward(loss)
        gradients: dict[str, RecordGradients] = {
            name: Dense(parameter.grad.to_dense().reshape(1, -1))
            for name, parameter in module.named_parameters()
            if name in parameters and parameter.grad is not None
        }
        return PassResult(check.nan_if_bad_index(loss.detach())[None], gradients)


class Batched:
    """The forward pass under vmap, which has no way to mix records, and one backward pass."""

    def __init__(
        self, template: Template, loss: LossFunction, *, intercept: bool, channels_last: bool
    ) -> None:
        self.module = template.copy({})
        self._loss, self._intercept, self._channels_last = loss, intercept, channels_last
        self._original = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        names = {id(parameter): name for name, parameter in self._original.items()}
        self._places = [
            (layer, attribute, names[id(parameter)])
            for layer in self.module.modules()
            for attribute, parameter in layer._parameters.items()
            if id(parameter) in names
        ]

    def __call__(
        self, parameters: Mapping[str, Tensor], inputs: Inputs, targets: Tensor
    ) -> PassResult:
        records = len(inputs)
        own = {n: p.expand(records, *p.shape).requires_grad_() for n, p in parameters.items()}
        # These put a layer's output in the graph even if its input is not there.
        shared = {n: p.detach().requires_grad_() for n, p in parameters.items()}
        calls: list[LayerCall] = []

        def forward(record: Inputs, target: Tensor, *views: Tensor) -> Tensor:
            given = dict(zip(own, views, strict=True))
            self._install(given)
            mode = (
                LayerInterceptor(given, shared, records, self._channels_last)
                if self._intercept
                else IndexCheck()
            )
            with mode:
                loss = _single_loss(self._loss(record.passed_to(self.module), target))
            calls.extend(mode.found if isinstance(mode, LayerInterceptor) else ())
            return mode.nan_if_bad_index(loss)

        try:
            losses = for_each_record(forward, inputs[:, None], targets[:, None], *own.values())
        finally:
            self._install(self._original)

        # Asking for only these edges makes autograd skip intercepted layers' weight gradients.
        edges: list[Any] = [*own.values(), *(call.edge for call in calls)]
        edge_gradients = torch.autograd.grad(
            losses, edges, torch.ones_like(losses), allow_unused=True
        )
        uses: dict[str, list[RecordGradients]] = defaultdict(list)
        with torch.no_grad():
            for name, gradient in zip(own, edge_gradients, strict=False):
                if gradient is not None:
                    uses[name].append(Dense(gradient.reshape(records, -1)))
            for call, gradient in zip(calls, edge_gradients[len(own) :], strict=True):
                for name, from_output in call.uses if gradient is not None else ():
                    use = from_output(gradient)
                    uses[name] = [combined([*uses[name], use])]
        gradients = {name: only for name, (only,) in uses.items()}
        return PassResult(losses.detach(), gradients, sum(call.size for call in calls))

    def _install(self, parameters: Mapping[str, Any]) -> None:
        for layer, attribute, name in self._places:
            layer._parameters[attribute] = parameters[name]


@dataclass(frozen=True)
class Scoring:
    """A forward pass in eval mode, on one new copy of the module.

    It runs under vmap if `batched`, and otherwise takes one record. `like` is one record's scores.
    """

    template: Template
    batched: bool
    like: Array

    def __call__(self, parameters: Mapping[str, Tensor], inputs: Inputs) -> Array:
        each = partial(outputs, self.template.copy(parameters).eval())
        scores = for_each_record(each, inputs[:, None])[:, 0] if self.batched else each(inputs)
        return scores.cpu().numpy()

    def blank(self, records: int) -> Array:
        return np.full((records, *self.like.shape[1:]), np.nan, self.like.dtype)


def spans(records: int, most: int) -> list[slice]:
    """Batches of nearly equal sizes, so that the last is not a short one."""
    count = -(-records // max(most, 1))
    return [slice(records * k // count, records * (k + 1) // count) for k in range(count)]


def for_each_record(function: Callable[..., Tensor], inputs: Inputs, *stacked: Tensor) -> Tensor:
    """vmap, with the flag raised that tells a library not to branch on a tensor's values.

    Without it, Hugging Face models look for a mask with no padding, which vmap refuses. These are
    the steps of `torch.vmap`, less its walk over nested arguments, which is slower than a small
    layer.
    """
    records = len(inputs)
    lazy_load_decompositions()
    with (
        torch.compiler._compile_session_context(),
        vmap_increment_nesting(records, "different") as level,
    ):
        record = inputs.each(lambda values: _add_batch_dim(values, 0, level))
        result = function(record, *(_add_batch_dim(values, 0, level) for values in stacked))
        return _remove_batch_dim(result, level, records, 0)


@torch.no_grad()
def outputs(module: nn.Module, inputs: Inputs) -> Tensor:
    """The scores of a batch of one record. A Hugging Face model's are its logits."""
    with IndexCheck() as check:
        result = inputs.passed_to(module)
    scores = getattr(result, "logits", result)
    if not isinstance(scores, Tensor) or scores.shape[:1] != (1,):
        raise InputError("to predict, the module must return a tensor with a row for each record")
    return check.nan_if_bad_index(scores)


def _single_loss(loss: Tensor) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise InputError("the loss must return a tensor with one value for each record")
    return loss.reshape(())
