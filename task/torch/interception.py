"""Inside vmap, runs known layers on the whole batch and keeps what their gradients need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# The private names that vmap itself is built on. A public vmap rule costs more than a small layer.
from torch._C._functorch import _add_batch_dim, _remove_batch_dim, current_level
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.func import debug_unwrap
from torch.nn import functional as F
from torch.overrides import redispatch_function

from hushfed.task.torch.index_check import IndexCheck
from hushfed.task.torch.layers import RULES, FromOutput


@dataclass(frozen=True)
class LayerCall:
    """One intercepted call of a layer.

    The gradient of its output arrives at `edge`. `uses` names each trained parameter, with the
    function that turns that gradient into the parameter's own for each record.
    """

    edge: GradientEdge
    uses: list[tuple[str, FromOutput]]
    size: int  # of the output, in bytes


def is_batched(value: object) -> bool:
    return isinstance(value, Tensor) and debug_unwrap(value, recurse=False) is not value


class LayerInterceptor(IndexCheck):
    """Intercepts the calls of known layers under vmap, and lists them in `found`.

    `given` has each record's own view of the parameters, and `shared` their one common value. A
    known layer that is handed a parameter uses the shared one. Any other use goes through the
    record's own view, whose gradient autograd writes out. So no use is missed.

    With `channels_last`, images stay in the CPU's faster layout from one layer to the next.
    """

    def __init__(
        self,
        given: Mapping[str, Tensor],
        shared: Mapping[str, Tensor],
        records: int,
        channels_last: bool,
    ) -> None:
        super().__init__()
        self.found: list[LayerCall] = []
        self._names = {id(value): name for name, value in given.items()}
        self._shared = shared
        self._records = records
        self._channels_last = channels_last
        self._level = current_level()

    def call(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        result = None
        if func is F.multi_head_attention_forward:
            with self:  # to see the linear layers inside it
                return redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if current_level() != self._level:  # the module's own vmap
            pass
        elif func in RULES:
            result = self._layer(func, args, kwargs)
        elif func is F.scaled_dot_product_attention:
            result = self._attention(*args, **kwargs)
        elif func is F.max_pool2d:
            result = self._max_pool(*args, **kwargs)
        elif func is F.cross_entropy:
            result = self._cross_entropy(*args, **kwargs)
        return func(*args, **kwargs) if result is None else result

    def _layer(self, func: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
        rule, leading = RULES[func]
        named = dict(zip(leading, args, strict=False)) | kwargs
        trained = {}
        for role in ("weight", "bias"):
            if name := self._names.get(id(named.get(role))):
                trained[role] = name
                named[role] = self._shared[name]
            elif is_batched(named.get(role)):
                return None
        if not trained or named.get("weight") is None:
            return None
        if self._channels_last and func is torch.conv2d and named["weight"].is_cpu:
            # The output follows the weight. `contiguous` would skip one with a single channel.
            named["weight"] = named["weight"].to(memory_format=torch.channels_last)
        applied = rule(**named | {"input": self._stacked(named["input"])})
        if applied is None:
            return None
        output = applied.output
        if output.requires_grad:
            uses = [(name, getattr(applied, role)) for role, name in trained.items()]
            self.found.append(LayerCall(get_gradient_edge(output), uses, output.nbytes))
        return _add_batch_dim(output.view(applied.shape), 0, self._level)

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor | None:
        """vmap would call the fused kernel once for each record."""
        if dropout_p or any(t.dim() != 4 or len(t) != len(query) for t in (query, key, value)):
            return None
        if attn_mask is not None:
            attn_mask = attn_mask[(None,) * (4 - attn_mask.dim())].expand(len(query), -1, -1, -1)
            attn_mask = self._stacked(attn_mask).flatten(0, 1)
        q, k, v = (self._stacked(t).flatten(0, 1) for t in (query, key, value))
        output = F.scaled_dot_product_attention(q, k, v, attn_mask, 0.0, is_causal, **options)
        return self._unstacked(output)

    def _max_pool(self, input: Tensor, *args: Any, **options: Any) -> Tensor | None:
        """The CPU pools several times as fast with the channels last."""
        if input.dim() != 4 or not input.is_cpu:
            return None
        images = self._stacked(input).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        pooled = F.max_pool2d(images, *args, **options)
        return self._unstacked(pooled if self._channels_last else pooled.contiguous())

    def _cross_entropy(self, input: Tensor, target: Tensor, **options: Any) -> Tensor | None:
        """vmap's own rule takes as long as a small network."""
        if options["reduction"] != "none" or input.dim() < 2:
            return None
        if any(options[name] is not None for name in ("size_average", "reduce")):
            return None
        if is_batched(options["weight"]):
            return None
        scores, classes = (self._stacked(t).flatten(0, 1) for t in (input, target))
        return self._unstacked(F.cross_entropy(scores, classes, **options))

    def _unstacked(self, rows: Tensor) -> Tensor:
        return _add_batch_dim(torch.unflatten(rows, 0, (self._records, -1)), 0, self._level)

    def _stacked(self, value: Tensor) -> Tensor:
        """Every record's value along a new first axis. One that all share is repeated."""
        return _remove_batch_dim(value, self._level, self._records, 0)
