"""How many records one pass may take, from the memory that passes on made-up records need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hushfed.task.torch.gradients import written_bytes
from hushfed.task.torch.passes import PassResult

MICRO_BATCH_BYTES = 2**26
# `bytes_held` misses what a pass frees on its way, such as a frozen body's outputs.
MOST_RECORDS = 256
# A pass has a fixed cost, which is most of a small module's time unless this many records share it.
MOST_SMALL_RECORDS = 4096

# One pass on that many made-up records.
Trial = Callable[[int], PassResult]


def bytes_held(trial: Trial, records: int) -> int:
    """What one pass saves for going backward, and the gradients that it then keeps."""
    saved: dict[int, int] = {}

    def note(value: Tensor) -> Tensor:
        saved[value.untyped_storage()._cdata] = value.untyped_storage().nbytes()
        return value.detach()

    with saved_tensors_hooks(note, lambda value: value):
        result = trial(records)
    kept = sum(map(written_bytes, result.gradients.values()))
    return sum(saved.values()) + kept + result.intercepted_bytes


def micro_batch(module: nn.Module, trial: Trial, held: int) -> int:
    """The records that fit, if a pass holds `held` more bytes for each."""
    # A large model is read once a micro-batch, so it needs larger ones.
    room = max(MICRO_BATCH_BYTES, 2 * sum(p.nbytes for p in module.parameters()))
    fitting = room // max(held, 1)
    if fitting <= MOST_RECORDS:
        return max(fitting, 1)
    made = max(_bytes_made(trial, 3) - _bytes_made(trial, 2), 1)
    return min(fitting, max(MICRO_BATCH_BYTES // made, MOST_RECORDS), MOST_SMALL_RECORDS)


def _bytes_made(trial: Trial, records: int) -> int:
    """The size of all the tensors that one pass makes, as if none were freed."""
    with (tally := _Tally()):  # type: ignore[no-untyped-call]
        trial(records)
    return tally.size


class _Tally(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True
    size = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or PyTorch imports its compiler, which takes a second."""
        return False

    def __torch_dispatch__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not getattr(func, "is_view", False):
            made = (value for value in tree_leaves(result) if isinstance(value, Tensor))
            self.size += sum(value.numel() * value.element_size() for value in made)
        return result
