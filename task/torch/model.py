"""A PyTorch module and its loss, behind the `Model` protocol."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hushfed.dp.mechanisms.clipping import check_clip
from hushfed.task.errors import InputError
from hushfed.task.model import Array, Vector
from hushfed.task.torch.choice import MOST_RECORDS, Choice, choose, made_up
from hushfed.task.torch.gradients import add_clipped
from hushfed.task.torch.passes import GradientMethod, Loss, PassResult, for_each_record, outputs
from hushfed.task.torch.randomness import fresh_randomness
from hushfed.task.torch.template import Template

T = TypeVar("T")

# PyTorch's generator and the warning filters belong to the whole process.
_LOCK = threading.RLock()


class TorchModel:
    """A `Model` and `CountingModel` for an unmodified module, which is copied and never changed.

    `loss(outputs, targets)` gives one loss for each record. The vector holds the trainable
    parameters in the module's order. Layers train in the mode that they are in now, so one put
    in `eval()` stays frozen. At most `micro_batch` records are in memory at once; by default,
    as many as fit in about 64 MiB, or in twice the module's size if that is more.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        *,
        device: torch.device | str | None = None,
        micro_batch: int | None = None,
    ) -> None:
        if micro_batch is not None and micro_batch < 1:
            raise InputError(f"micro_batch must be at least 1, not {micro_batch}")
        self._template = Template(module, device)
        self._loss = loss
        self._micro_batch = micro_batch
        self._choices: dict[object, Choice] = {}
        self.method: GradientMethod | None = None
        self.reason = "not prepared yet"

    def initial_parameters(self) -> Vector:
        return self._template.flat().cpu().numpy()

    def prepare(self, inputs: Array, targets: Array) -> None:
        """Set `method` and `reason` from the arrays' shapes and dtypes, or raise InputError."""
        self._choice(inputs, targets)

    def clipped_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        """The sum of clipped gradients, as `Model.clipped_sum` describes."""
        return self.clipped_sum_and_count(parameters, inputs, targets, clip)[0]

    def clipped_sum_and_count(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float
    ) -> tuple[Vector, int]:
        check_clip(clip)
        if len(inputs) != len(targets):
            raise InputError("inputs and targets must have one row for each record")
        template, choice = self._template, self._choice(inputs, targets)
        values = template.shaped(parameters)
        total = torch.zeros(len(parameters), dtype=template.dtype, device=template.device)
        totals, within = template.split(total), 0

        def run(rows: slice) -> PassResult:
            return choice.run(
                values, template.inputs(inputs[rows]), template.targets(targets[rows])
            )

        step = 1 if choice.method == "loop" else self._micro_batch or choice.micro_batch
        with self._running():
            for result in _surviving(run, 0, len(inputs), step):
                within += add_clipped(totals, result.gradients, result.losses.isfinite(), clip)
                del result  # before the next micro-batch is made
        return total.cpu().numpy(), within

    def predict(self, parameters: Vector, inputs: Array) -> Array:
        """The module's outputs in eval mode. A record that it fails on gets NaN."""
        template = self._template
        template.check_layers()
        values = template.shaped(parameters)

        def alone(records: Tensor) -> Tensor:
            return outputs(template.copy(values).eval(), records)

        def together(records: Tensor) -> Tensor:
            each = partial(outputs, template.copy(values).eval())
            return for_each_record(each, records[:, None])[:, 0]

        with self._running():
            trial = template.inputs(made_up(inputs, 1))
            try:
                like = alone(trial.clone()).cpu().numpy()
            except Exception as error:
                raise InputError(f"the module fails on a made-up record: {error}") from error
            run, step = together, self._micro_batch or MOST_RECORDS
            try:
                together(trial)
            except Exception:
                run, step = alone, 1
            scores = np.full((len(inputs), *like.shape[1:]), np.nan, like.dtype)

            def fill(rows: slice) -> None:
                scores[rows] = run(template.inputs(inputs[rows])).cpu().numpy()

            list(_surviving(fill, 0, len(inputs), step))
        return scores

    def state_dict(self, parameters: Vector) -> dict[str, Tensor]:
        """All weights and buffers, on the CPU, for the plain class's `load_state_dict`."""
        module = self._template.copy(self._template.shaped(parameters))
        return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}

    def _choice(self, inputs: Array, targets: Array) -> Choice:
        key = (inputs.shape[1:], inputs.dtype, targets.shape[1:], targets.dtype)
        if key not in self._choices:
            with self._running():
                self._choices[key] = choose(self._template, self._loss, inputs, targets)
        choice = self._choices[key]
        self.method, self.reason = choice.method, choice.reason
        return choice

    @contextmanager
    def _running(self) -> Iterator[None]:
        with (
            _LOCK,
            warnings.catch_warnings(action="ignore"),
            fresh_randomness(self._template.device),
            torch.enable_grad(),
        ):
            yield


def _surviving(run: Callable[[slice], T], start: int, stop: int, step: int) -> Iterator[T]:
    """Run even batches of at most `step`. Halve one that fails, and leave out a lone record."""
    count = -((start - stop) // step)
    for part in range(count):
        first, last = (start + (stop - start) * k // count for k in (part, part + 1))
        try:
            yield run(slice(first, last))
            continue
        except Exception:
            size = last - first
        if size > 1:
            yield from _surviving(run, first, last, (size + 1) // 2)
