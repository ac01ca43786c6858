"""A PyTorch module and its loss, behind the `Model` protocol."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from hushfed.dp.mechanisms.clipping import check_clip
from hushfed.task.data.sums import surviving
from hushfed.task.errors import InputError
from hushfed.task.model import Array, Vector
from hushfed.task.torch.choice import MOST_RECORDS, Choice, choose, made_up
from hushfed.task.torch.gradients import add_clipped
from hushfed.task.torch.passes import (
    GradientMethod,
    LossFunction,
    PassResult,
    for_each_record,
    outputs,
)
from hushfed.task.torch.randomness import fresh_randomness
from hushfed.task.torch.template import Template

# PyTorch's generator and the warning filters belong to the whole process.
_LOCK = threading.RLock()


class TorchModel:
    """An unmodified PyTorch module and its loss, as a `Model` and a `CountingModel`.

    Args:
        module: Called as `module(inputs)`. It is copied and never changed. Its parameters with
            `requires_grad` form the flat vector, in the module's order. Layers train in the mode
            that they are in now, so one put in `eval()` keeps its stored statistics.
        loss: Called as `loss(outputs, targets)`, to give one loss for each record.
        device: Where to compute. By default, where the module is.
        micro_batch: The most records in memory at once. By default, as many as fit in about
            64 MiB, or in twice the module's size if that is more, up to 256.

    Attributes:
        method: How each record's gradient is computed: "fast", "vmap" or "loop". It is None
            until `prepare` or the first sum.
        reason: Why that method was chosen.

    Raises:
        InputError: If `module` is no `nn.Module`, has a lazy parameter or none to train, or its
            trainable ones are not all float32 or all float64 on one device; or if `micro_batch`
            is below 1.

    Example:
        >>> model = TorchModel(nn.Linear(4, 3), nn.CrossEntropyLoss(reduction="none"))
        >>> inputs, targets = np.ones((5, 4)), np.zeros(5, int)
        >>> total = model.clipped_sum(model.initial_parameters(), inputs, targets, clip=0.1)
        >>> total.shape, bool(np.linalg.norm(total) <= 5 * 0.1), model.method
        ((15,), True, 'fast')
    """

    def __init__(
        self,
        module: nn.Module,
        loss: LossFunction,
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
        """The module's trainable parameters as they were given, in one flat vector."""
        return self._template.flat().cpu().numpy()

    def prepare(self, inputs: Array, targets: Array) -> None:
        """Choose how to compute gradients, and set `method` and `reason`. It reads no record.

        Args:
            inputs: An array with the inputs' dtype, and their shape after the first axis.
            targets: The same for the targets.

        Raises:
            InputError: If a layer cannot work on one record at a time, as BatchNorm in training
                cannot, or the module or its loss fails on a made-up record.
        """
        self._choice(inputs, targets)

    def clipped_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        """Sum the records' gradients, each first scaled to an L2 norm of at most `clip`.

        Args:
            parameters: The flat vector at which to take the gradients.
            inputs: The records' inputs, along the first axis. Floats, booleans and uint8 reach
                the module in its float type, without rescaling, and other integers as int64.
            targets: The records' targets. Floats reach the loss in the module's float type, and
                the rest as int64.
            clip: The largest L2 norm that one record's share may have, from 1e-6 to 1e6.

        Returns:
            A vector of the shape of `parameters`. A record adds zero if its loss or gradient is
            not finite, its token or class is out of range, or the module raises on it.

        Raises:
            InputError: If `prepare` would, `parameters` has the wrong shape, or `inputs` and
                `targets` differ in length.
            ValueError: If `clip` is out of range.
        """
        return self.clipped_sum_and_count(parameters, inputs, targets, clip)[0]

    def clipped_sum_and_count(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float
    ) -> tuple[Vector, int]:
        """Compute `clipped_sum`, and count the records that needed no clipping.

        Args:
            parameters, inputs, targets, clip: As in `clipped_sum`, whose errors it also raises.

        Returns:
            The sum and the count.
        """
        check_clip(clip)
        if len(inputs) != len(targets):
            raise InputError("inputs and targets must have one row for each record")
        template, choice = self._template, self._choice(inputs, targets)
        values = template.shaped(parameters)
        total = torch.zeros(len(parameters), dtype=template.dtype, device=template.device)
        totals, within = template.split(total), 0

        def run(some_inputs: Array, some_targets: Array) -> PassResult:
            return choice.run(values, template.inputs(some_inputs), template.targets(some_targets))

        step = 1 if choice.method == "loop" else self._micro_batch or choice.micro_batch
        with self._running():
            for result in surviving(
                lambda rows: run(inputs[rows.start : rows.stop], targets[rows.start : rows.stop]),
                _batches(len(inputs), step),
                lambda _: run(made_up(inputs, 1), made_up(targets, 1)),
            ):
                within += add_clipped(totals, result.gradients, result.losses.isfinite(), clip)
                del result  # before the next micro-batch is made
        return total.cpu().numpy(), within

    def predict(self, parameters: Vector, inputs: Array) -> Array:
        """Score each record, with the module in eval mode.

        Args:
            parameters: The flat vector to predict with.
            inputs: The records' inputs, as in `clipped_sum`.

        Returns:
            The module's outputs, or their `.logits`, with a row for each record. A record that
            the module fails on gets NaN.

        Raises:
            InputError: If `parameters` has the wrong shape, a layer cannot work on one record at
                a time, or the module fails on a made-up record.
        """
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

            def fill(batch: range) -> None:
                rows = slice(batch.start, batch.stop)
                scores[rows] = run(template.inputs(inputs[rows])).cpu().numpy()

            list(surviving(fill, _batches(len(inputs), step), lambda _: alone(trial)))
        return scores

    def state_dict(self, parameters: Vector) -> dict[str, Tensor]:
        """Turn a flat vector into what the plain module's `load_state_dict` takes.

        Args:
            parameters: The flat vector, such as a run's `parameters`.

        Returns:
            Copies of all weights and buffers, frozen ones included, on the CPU.

        Raises:
            InputError: If `parameters` has the wrong shape.
        """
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


def _batches(records: int, most: int) -> list[range]:
    """Of nearly equal sizes, so that the last is not a short one."""
    count = -(-records // most)
    return [range(records * k // count, records * (k + 1) // count) for k in range(count)]
