"""A PyTorch module and its loss, behind the `Model` protocol."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np
import torch
from torch import Tensor, nn

from hushfed.dp.mechanisms.clipping import check_clip
from hushfed.task.data.made_up import made_up
from hushfed.task.errors import InputError
from hushfed.task.model import Array, Vector
from hushfed.task.torch.choice import Choice, choose, choose_scoring
from hushfed.task.torch.classes import check_classes
from hushfed.task.torch.faults import without_failing_records
from hushfed.task.torch.gradients import add_clipped
from hushfed.task.torch.micro_batch import MOST_RECORDS
from hushfed.task.torch.passes import (
    GradientMethod,
    LossFunction,
    PassResult,
    Scoring,
    spans,
)
from hushfed.task.torch.probe import check_device, provoked_error
from hushfed.task.torch.randomness import fresh_randomness
from hushfed.task.torch.subnormals import flushed_subnormals
from hushfed.task.torch.template import Template

# PyTorch's generator and the warning filters belong to the whole process.
_LOCK = threading.RLock()


class TorchModel:
    """An unmodified PyTorch module and its loss, as a `Model`, `CountingModel` and `BatchModel`.

    Args:
        module: Called as `module(inputs)`, or with several inputs by name or in order. It is
            copied and never changed. Its parameters with `requires_grad` form the flat vector, in
            the module's order. Layers train in the mode that they are in now, so one put in
            `eval()` keeps its stored statistics.
        loss: Called as `loss(outputs, targets)`, to give one loss for each record.
        device: Where to compute. By default, where the module is.
        micro_batch: The most records in memory at once. By default, as many as fit in about
            64 MiB, or in twice the module's size if that is more, up to 4,096. Predictions and
            fixed batches take up to 256.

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
        self._scorings: dict[object, Scoring] = {}
        self._batch_rows: dict[object, int] = {}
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

    def check_classes(self, inputs: Array, targets: Array, names: Sequence[str]) -> None:
        """Check that the loss trains each class as it will be scored. It reads no record.

        Args:
            inputs: As in `prepare`.
            targets: A row for each class, with the target that its records have.
            names: The classes, in the order of the module's scores.

        Raises:
            InputError: If the loss cannot take a class, as cross-entropy cannot take -1, or
                trains it towards the score of another.
        """
        with self._running():
            check_classes(self._template, self._loss, inputs, targets, names)

    def clipped_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        """Sum the records' gradients, each first scaled to an L2 norm of at most `clip`.

        Args:
            parameters: The flat vector at which to take the gradients.
            inputs: The records' inputs, along the first axis. Floats, booleans and uint8 reach
                the module in its float type, without rescaling, and other integers as int64.
                Several inputs are the fields of a structured array, whose booleans stay booleans.
                Each is passed by its name, or in order if they are named "0", "1" and so on.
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
        with _flushed_if_alone(inputs):
            return self._sum(parameters, inputs, targets, clip, None)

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
        template, scoring = self._template, self._scoring(inputs)
        values, scores = template.shaped(parameters), scoring.blank(len(inputs))

        def fill(rows: slice) -> None:
            scores[rows] = scoring(values, template.inputs(inputs[rows]))

        def control() -> None:
            scoring(template.start(), template.inputs(made_up(inputs, 1)))

        batches = spans(len(inputs), self._micro_batch or MOST_RECORDS if scoring.batched else 1)
        with self._running(), _flushed_if_alone(inputs):
            list(without_failing_records(fill, batches, control, batched=scoring.batched))
        return scores

    def batch_rows(self, inputs: Array, targets: Array) -> int:
        """The most rows for `batch_sum` and `batch_predict`. It reads no record.

        Args:
            inputs, targets: As in `prepare`.

        Returns:
            The size of a micro-batch. It is 1 if vmap cannot train or predict with the module, or
            if extreme made-up records or weights make it raise.

        Raises:
            InputError: If `prepare` would, or the module can raise and is not on the CPU.
        """
        key = _kind(inputs, targets)
        if key not in self._batch_rows:
            with self._running(), flushed_subnormals():
                self._batch_rows[key] = self._probed_rows(inputs, targets)
        return self._batch_rows[key]

    def batch_sum(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float, present: Array
    ) -> tuple[Vector, int]:
        """Compute `clipped_sum_and_count` in one pass, with the same work for every row.

        Args:
            parameters, inputs, targets, clip: As in `clipped_sum`, whose errors it also raises.
            present: For each row, whether it is a record. The others add zero.

        Returns:
            The sum, added up in float64, and the count among the rows that are present. If the
            module raises on any row, so does this.
        """
        if np.shape(present) != (len(inputs),):
            raise InputError("present must have one value for each row")
        with flushed_subnormals():
            return self._sum(parameters, inputs, targets, clip, present)

    def batch_predict(self, parameters: Vector, inputs: Array) -> Array:
        """Compute `predict` in one pass, with the same work for every row.

        Args:
            parameters, inputs: As in `predict`, whose errors it also raises.

        Returns:
            The scores. If the module raises on any row, so does this.
        """
        template, scoring = self._template, self._scoring(inputs)
        with self._running(), flushed_subnormals():
            values, scores = template.shaped(parameters), scoring.blank(len(inputs))
            for rows in spans(len(inputs), len(inputs) if scoring.batched else 1):
                scores[rows] = scoring(values, template.inputs(inputs[rows]))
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

    def _sum(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float, present: Array | None
    ) -> tuple[Vector, int]:
        """`present` is given for a fixed batch."""
        check_clip(clip)
        if len(inputs) != len(targets):
            raise InputError("inputs and targets must have one row for each record")
        template, choice = self._template, self._choice(inputs, targets)
        values, fixed = template.shaped(parameters), present is not None
        dtype = torch.float64 if fixed else template.dtype
        total = torch.zeros(len(parameters), dtype=dtype, device=template.device)
        totals, within = template.split(total), 0

        def run(rows: slice) -> tuple[PassResult, Tensor]:
            given = template.inputs(inputs[rows]), template.targets(targets[rows])
            result = choice.run(values, *given)
            usable = result.losses.isfinite()
            if present is not None:
                usable &= torch.from_numpy(np.array(present[rows], bool)).to(usable.device)
            return result, usable

        def control() -> None:
            """With the module's own weights, since the caller's could be the cause."""
            given = template.inputs(made_up(inputs, 1)), template.targets(made_up(targets, 1))
            choice.run(template.start(), *given).losses.cpu()

        batched = choice.method != "loop"
        most = len(inputs) if fixed else self._micro_batch or choice.micro_batch
        batches = spans(len(inputs), most if batched else 1)
        with self._running():
            for result, usable in (
                map(run, batches)
                if fixed
                else without_failing_records(run, batches, control, batched=batched)
            ):
                within += add_clipped(
                    totals, result.gradients, usable, clip, template.dtype, fixed=fixed
                )
                del result  # before the next micro-batch is made
        return total.cpu().numpy(), within

    def _probed_rows(self, inputs: Array, targets: Array) -> int:
        """The search for a row that raised would be a visible delay, so such a module gets 1."""
        template, on_cpu = self._template, self._template.device.type == "cpu"
        if not on_cpu:
            check_device(template, self._loss, inputs, targets)
        choice, scoring = self._choice(inputs, targets), None
        with suppress(InputError):  # it never predicts, whatever the records hold
            scoring = self._scoring(inputs)
        if choice.method == "loop" or (scoring and not scoring.batched):
            return 1
        if on_cpu and provoked_error(template, choice, scoring, inputs, targets):
            return 1
        return self._micro_batch or min(choice.micro_batch, MOST_RECORDS)

    def _scoring(self, inputs: Array) -> Scoring:
        key = _kind(inputs)
        if key not in self._scorings:
            with self._running():
                self._scorings[key] = choose_scoring(self._template, inputs)
        return self._scorings[key]

    def _choice(self, inputs: Array, targets: Array) -> Choice:
        key = _kind(inputs, targets)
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


def _flushed_if_alone(inputs: Array) -> AbstractContextManager[None]:
    """A site gives one record at a time to a module that cannot take fixed batches."""
    return flushed_subnormals() if len(inputs) == 1 else nullcontext()


def _kind(*arrays: Array) -> object:
    """All that is public about records: their shapes and types."""
    return tuple((array.shape[1:], array.dtype) for array in arrays)
