"""Every record's gradient of one parameter, in its cheapest form, and their clipped sum."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import itemgetter
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from hushfed.dp.mechanisms.clipping import clip_factors

# Squares are summed in the module's precision within a block, and in float64 across blocks.
# So at any size, the margin for rounding takes only 3e-5 of the clip in float32.
BLOCK = 256
# At most two such sums are multiplied, and a few roundings follow.
TERMS = 2 * BLOCK + 16
# A gradient counts as no shorter than this share of the terms that cancel in it. Below that,
# rounding could hide its true length.
CANCELLATION = 2.0**-10

# Makes a tensor with a row for each record safe to multiply by the factors, as 0 × NaN is NaN.
Tidy = Callable[[Tensor], Tensor]


def squared_norms(rows: Tensor) -> Tensor:
    """Along the last axis, in float64, plus the most that underflow can have taken."""
    length = rows.shape[-1]
    if length <= BLOCK:
        squares = _block_squares(rows)
    else:
        squares = _block_squares(rows.unfold(-1, BLOCK, BLOCK)).sum(-1)
        if rest := length % BLOCK:
            squares += _block_squares(rows[..., -rest:])
    return squares.add_(length * torch.finfo(rows.dtype).smallest_normal)


def _block_squares(blocks: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(blocks, dim=-1)
    return norms.double().square_()


def ghost_is_cheaper(positions: int, rows: int, columns: int) -> bool:
    """Whether the norm of an `Outer` is cheaper from its two sides than written out."""
    return positions == 1 or 4 * positions * (rows + columns) < rows * columns


@dataclass(frozen=True)
class Dense:
    """The records' gradients written out in full, as (records, size)."""

    values: Tensor

    def squares(self) -> Tensor:
        return squared_norms(self.values)

    def dense(self) -> Tensor:
        return self.values

    def add_to(self, total: Tensor, factors: Tensor, tidy: Tidy) -> None:
        total.addmv_(tidy(self.values).T, factors)


@dataclass(frozen=True)
class Outer:
    """The records' gradients as sums, over positions, of outer products of `left` and `right`.

    Both are (records, positions, width).
    """

    left: Tensor
    right: Tensor

    def cheaper_than_dense(self) -> bool:
        _, positions, rows = self.left.shape
        return ghost_is_cheaper(positions, rows, self.right.shape[2])

    def squares(self) -> Tensor:
        terms = squared_norms(self.left) * squared_norms(self.right)
        if terms.shape[1] == 1:  # Goodfellow 2015, arXiv:1510.01799
            return terms[:, 0]
        # The ghost norm (Li et al. 2022, arXiv:2110.05679). Terms can cancel, which float32
        # would not survive. They cancel in `add_to` as well, so bound and allow for its rounding.
        left, right = self.left.double(), self.right.double()
        norms = ((left @ left.mT) * (right @ right.mT)).sum((1, 2)).clamp_(min=0).sqrt_()
        norms_of_terms = terms.sqrt_().sum(1)
        rounding = 4 * torch.finfo(self.left.dtype).eps * norms_of_terms
        return torch.maximum(norms + rounding, CANCELLATION * norms_of_terms).square_()

    def dense(self) -> Tensor:
        return (self.left.mT @ self.right).flatten(1)

    def add_to(self, total: Tensor, factors: Tensor, tidy: Tidy) -> None:
        left, right, weights = tidy(self.left), tidy(self.right), factors[:, None, None]
        if left.shape[2] <= right.shape[2]:
            left = left * weights
        else:
            right = right * weights
        total.view(left.shape[2], -1).addmm_(left.flatten(0, 1).T, right.flatten(0, 1))


@dataclass(frozen=True)
class TableRows:
    """The records' gradients of an embedding table, as only the rows that each record uses.

    `indices` is (records, positions), and `values` adds a width. A record's values for one row
    are summed at one position, and the others hold zeros.
    """

    indices: Tensor
    values: Tensor
    height: int

    @classmethod
    def merged(cls, indices: Tensor, values: Tensor, height: int) -> "TableRows":
        ordered = indices.sort().values
        slots = torch.searchsorted(ordered, indices)
        slots += torch.arange(len(slots), device=slots.device)[:, None] * slots.shape[1]
        flat = values.flatten(0, 1)
        sums = torch.zeros_like(flat).index_add_(0, slots.flatten(), flat)
        return cls(ordered, sums.view(values.shape), height)

    def squares(self) -> Tensor:
        return squared_norms(self.values.flatten(1))

    def dense(self) -> Tensor:
        table = self.values.new_zeros(len(self.values), self.height, self.values.shape[2])
        places = self.indices[..., None].expand_as(self.values)
        return table.scatter_add_(1, places, self.values).flatten(1)

    def add_to(self, total: Tensor, factors: Tensor, tidy: Tidy) -> None:
        values = (tidy(self.values) * factors[:, None, None]).flatten(0, 1)
        total.view(self.height, -1).index_add_(0, tidy(self.indices).flatten(), values)


@dataclass(frozen=True)
class ChannelsLast:
    """A convolution's gradients, with (outputs, channels, kernel) held with the channels last."""

    held: "RecordGradients"
    shape: tuple[int, int, int]  # as held

    def squares(self) -> Tensor:
        return self.held.squares()

    def dense(self) -> Tensor:
        return torch.unflatten(self.held.dense(), 1, self.shape).mT.flatten(1)

    def add_to(self, total: Tensor, factors: Tensor, tidy: Tidy) -> None:
        part = torch.zeros_like(total)
        self.held.add_to(part, factors, tidy)
        total.view(self.shape[0], self.shape[2], -1).add_(part.view(self.shape).mT)


RecordGradients: TypeAlias = Dense | Outer | TableRows | ChannelsLast


def written_bytes(gradient: RecordGradients) -> int:
    """The size of a gradient that is written out. The other forms share a layer's tensors."""
    if isinstance(gradient, ChannelsLast):
        return written_bytes(gradient.held)
    return gradient.values.nbytes if isinstance(gradient, Dense) else 0


def combined(uses: Sequence[RecordGradients]) -> RecordGradients:
    """The sum over all uses of a parameter, whose norm is not the sum of theirs."""
    outers = [use for use in uses if isinstance(use, Outer)]
    if len(outers) == len(uses) > 1:
        lefts, rights = [use.left for use in outers], [use.right for use in outers]
        uses = [Outer(torch.cat(lefts, 1), torch.cat(rights, 1))]
    if len(uses) == 1 and (not isinstance(uses[0], Outer) or uses[0].cheaper_than_dense()):
        return uses[0]
    return Dense(reduce(torch.add, (use.dense() for use in uses)))


@torch.no_grad()
def add_clipped(
    totals: Mapping[str, Tensor],
    gradients: Mapping[str, RecordGradients],
    usable: Tensor,
    clip: float,
    dtype: torch.dtype,
    *,
    fixed: bool = False,
) -> int:
    """Add each usable record's clipped gradient to `totals`. Counts those within `clip`.

    `dtype` is the module's. In a `fixed` batch `totals` are float64, and no row is taken out, so
    that the work and the other rows' rounding stay the same.
    """
    squares = torch.where(usable, 0.0, torch.nan).double()
    for gradient in gradients.values():
        squares += gradient.squares()
    factors = clip_factors(squares.to(dtype).cpu().numpy(), clip, terms=TERMS)
    weights = torch.from_numpy(factors).to(usable.device)
    tidy: Tidy = _finite_float64
    if not fixed:
        tidy = itemgetter(slice(None) if factors.all() else weights > 0)
    weights = tidy(weights)
    for name, gradient in gradients.items():
        gradient.add_to(totals[name], weights, tidy)
    return int(np.count_nonzero(factors == 1))


def _finite_float64(rows: Tensor) -> Tensor:
    """Only a row whose factor is zero can hold a value that is not finite. Indices stay."""
    return rows.nan_to_num(0, 0, 0).double() if rows.is_floating_point() else rows
