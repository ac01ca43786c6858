"""Keeps one record's bad index from failing a batch, or from reaching another record's rows."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from hushfed.task.errors import InputError

# The names of each function's leading arguments.
_INDEXING: dict[Any, tuple[str, ...]] = {
    F.embedding: ("input", "weight"),
    torch.embedding: ("weight", "indices"),
    F.cross_entropy: ("input", "target"),
    F.nll_loss: ("input", "target"),
}


class IndexCheck(TorchFunctionMode):
    """Replaces an unknown token or class with 0, and notes that the record must add nothing.

    Left alone, it would end a CUDA context. And vmap stacks the records' embedding tables, so a
    token past the end of one would train the next.
    """

    def __init__(self) -> None:
        self._faults: list[Tensor] = []

    def __enter__(self) -> Self:
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def nan_if_bad_index(self, result: Tensor) -> Tensor:
        """The record's result, or NaN if it had a bad index."""
        for fault in self._faults:
            result = result.masked_fill(fault, torch.nan)
        return result

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if names := _INDEXING.get(func):
            kwargs, args = dict(zip(names, args, strict=False)) | kwargs, args[len(names) :]
            self._replace_unknown(kwargs)
            args = (*(kwargs.pop(name) for name in names), *args)
        return self.call(func, types, args, kwargs)

    def call(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        return func(*args, **kwargs)

    def _replace_unknown(self, named: dict[str, Any]) -> None:
        if named.get("max_norm") is not None:
            raise InputError("an embedding with max_norm rewrites the rows that records use")
        if "target" in named:
            name, count = "target", named["input"].shape[min(1, named["input"].dim() - 1)]
        else:
            name, count = "indices" if "indices" in named else "input", len(named["weight"])
        indices = named[name]
        if not indices.is_floating_point():
            unknown = indices.clamp(0, count - 1) != indices
            if "ignore_index" in named:
                unknown &= indices != named["ignore_index"]
            self._faults.append(unknown.any())
            named[name] = indices.masked_fill(unknown, 0)
