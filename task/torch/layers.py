"""Layers whose per-record gradients follow from their input and their output's gradient.

Each rule takes the arguments of its `torch.nn.functional` namesake, with one more leading axis
on the input for the records. It returns None for settings that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv1d_weight, conv2d_weight, conv3d_weight

from hushfed.task.torch.gradients import (
    ChannelsLast,
    Dense,
    Outer,
    RecordGradients,
    TableRows,
    ghost_is_cheaper,
)

FromOutput = Callable[[Tensor], RecordGradients]

# Up to this many in a group, a wide convolution is faster with its channels last.
FEW_CHANNELS = 4
# Patches are quick to copy if they hold runs of at least this many neighbouring values.
LONG_RUN = 8
# Patches overlap, so only about this many bytes of them are copied at once.
PATCH_BYTES = 2**22

_WEIGHT_GRADIENTS: dict[int, Callable[..., Tensor]] = {
    1: conv1d_weight,
    2: conv2d_weight,
    3: conv3d_weight,
}


@dataclass(frozen=True)
class LayerOutput:
    """A layer's output, the shape to view it in, and how its gradient gives the parameters'.

    The output itself is no view, as a later change in place would cut a view out of the graph.
    """

    output: Tensor
    shape: tuple[int, ...]
    weight: FromOutput
    bias: FromOutput | None = None


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> LayerOutput | None:
    if weight.dim() != 2:
        return None
    records, (width, features) = len(input), weight.shape
    rows = input.reshape(-1, features)
    return LayerOutput(
        F.linear(rows, weight, bias),
        (*input.shape[:-1], width),
        lambda g: Outer(g.reshape(records, -1, width), rows.view(records, -1, features)),
        lambda g: _over_positions(g.reshape(records, -1, width)),
    )


def convolution(
    convolve: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> LayerOutput:
    records, (width, channels, *kernel) = len(input), weight.shape
    axes = len(kernel)
    images = input.reshape(-1, *input.shape[-axes - 1 :])
    output = convolve(images, weight, bias, stride, padding, dilation, groups)

    def each_axis(setting: int | Sequence[int]) -> list[int]:
        values = [setting] if isinstance(setting, int) else list(setting)
        return values * (axes // len(values))

    def of_weight(g: Tensor) -> RecordGradients:
        steps, gaps = each_axis(stride), each_axis(dilation)
        spans = [gap * (size - 1) for gap, size in zip(gaps, kernel, strict=True)]
        padded, margins = images, each_axis(0 if isinstance(padding, str) else padding)
        if padding == "same":
            padded = F.pad(images, [n for span in spans[::-1] for n in (span // 2, -(-span // 2))])
        # With few positions, a record's patches are no larger than its gradient.
        few_positions, is_last = g.numel() // records // width <= width, g.stride(1) == 1
        if groups == 1 and (few_positions or (is_last and kernel[-1] * channels >= LONG_RUN)):
            patches = padded.movedim(1, -1).contiguous()
            if any(margins):
                patches = F.pad(patches, [n for m in (0, *margins[::-1]) for n in (m, m)])
            for axis in range(axes):
                patches = patches.unfold(1 + axis, spans[axis] + 1, steps[axis])[..., :: gaps[axis]]
            # The kernel before the channel, so that a copy takes long runs of neighbouring values.
            patches = torch.unflatten(patches.movedim(1 + axes, -1), 0, (records, -1))
            held = _from_patches(_by_channel(g, records), patches, weight[0].numel())
            return ChannelsLast(held, (width, math.prod(kernel), channels))
        # Side by side, the records are the groups of one wide convolution.
        last = is_last and channels <= FEW_CHANNELS
        wide, wide_g = (_side_by_side(t, records, last) for t in (padded, g))
        size = (records * width, channels, *kernel)
        each = _WEIGHT_GRADIENTS[axes](wide, size, wide_g, steps, margins, gaps, records * groups)
        return Dense(each.reshape(records, -1))

    shape = (*input.shape[: -axes - 1], *output.shape[1:])
    return LayerOutput(output, shape, of_weight, lambda g: Dense(_by_channel(g, records).sum(2)))


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> LayerOutput | None:
    if max_norm is not None or scale_grad_by_freq:
        return None
    height, width = weight.shape
    tokens = input.reshape(len(input), -1).contiguous()

    def of_weight(g: Tensor) -> RecordGradients:
        g = g.reshape(*tokens.shape, width)
        if padding_idx is not None:
            g = g.masked_fill((tokens == padding_idx % height)[..., None], 0)
        return TableRows.merged(tokens, g, height)

    return LayerOutput(F.embedding(tokens.flatten(), weight), (*input.shape, width), of_weight)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> LayerOutput:
    def summed(values: Tensor) -> RecordGradients:
        return _over_positions(values.reshape(len(input), -1, weight.numel()))

    return LayerOutput(
        F.layer_norm(input, normalized_shape, weight, bias, eps),
        input.shape,
        lambda g: summed(F.layer_norm(input, normalized_shape, eps=eps).mul_(g)),
        summed,
    )


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5
) -> LayerOutput:
    images = input.flatten(0, 1)

    def summed(values: Tensor) -> RecordGradients:
        return Dense(_by_channel(values, len(input)).sum(2))

    return LayerOutput(
        F.group_norm(images, num_groups, weight, bias, eps),
        input.shape,
        lambda g: summed(F.group_norm(images, num_groups, eps=eps).mul_(g)),
        summed,
    )


def _over_positions(values: Tensor) -> RecordGradients:
    """The sum of (records, positions, width). PyTorch is slow to sum a single position."""
    return Dense(values[:, 0] if values.shape[1] == 1 else values.sum(1))


def _from_patches(g: Tensor, patches: Tensor, size: int) -> RecordGradients:
    """`g` is (records, channels, positions), and `patches` has `size` values for each position."""
    records, width, positions = g.shape
    if ghost_is_cheaper(positions, width, size):
        return Outer(g.mT, patches.reshape(records, positions, size))
    each = g.new_empty(records, width, size)
    step = max(PATCH_BYTES // patches[0].nbytes, 1)
    for first in range(0, records, step):
        some = slice(first, first + step)
        torch.bmm(g[some], patches[some].reshape(-1, positions, size), out=each[some])
    return Dense(each.flatten(1))


def _side_by_side(images: Tensor, records: int, channels_last: bool) -> Tensor:
    """(images of a record, every record's channels, *position)."""
    apart = torch.unflatten(images, 0, (records, -1)).transpose(0, 1)
    if channels_last:
        return apart.movedim((1, 2), (-2, -1)).contiguous().flatten(-2).movedim(-1, 1)
    return apart.flatten(1, 2)


def _by_channel(images: Tensor, records: int) -> Tensor:
    """(records, channels, positions), where a record may hold several images."""
    values = images.reshape(records, len(images) // records, images.shape[1], -1)
    return values.transpose(1, 2).flatten(2)


# Each function's rule, and the names of its leading arguments.
RULES: dict[Any, tuple[Callable[..., LayerOutput | None], tuple[str, ...]]] = {
    F.linear: (linear, ("input", "weight", "bias")),
    F.embedding: (embedding, ("input", "weight")),
    F.layer_norm: (layer_norm, ("input", "normalized_shape", "weight", "bias")),
    F.group_norm: (group_norm, ("input", "num_groups", "weight", "bias")),
    **{
        convolve: (
            partial(convolution, convolve),
            ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
        )
        for convolve in (torch.conv1d, torch.conv2d, torch.conv3d)
    },
}
