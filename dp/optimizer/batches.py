"""Batches: drawing them as the accountant assumes, and summing them within a bound."""

import bisect
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.checks import check_count
from hushfed.dp.mechanisms.clipping import clip_factors, squared_norms
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.optimizer.plain import FloatArray

_BLOCK_VALUES = 2**16  # a block stays in the cache between its norms and its sum
# Each block adds once to the total, so very long rows still share that cost.
_LEAST_BLOCK_ROWS = 8


def poisson_batches(
    dataset_size: int, batch_size: float, steps: int | None = None
) -> Iterator[NDArray[np.intp]]:
    """Draw batches as the accountant assumes: each example joins each batch independently.

    Keep the batches and their sizes secret. Step on empty batches too: skipping them would tell
    that they were empty. There is no seed.

    Args:
        dataset_size: The number of examples.
        batch_size: The mean size of a batch.
        steps: How many batches to draw. By default there is no end.

    Returns:
        An iterator that gives each batch as an array of indices.

    Raises:
        ValueError: If `dataset_size` or `steps` is negative or not an integer, or `batch_size`
            is not above 0 and at most `dataset_size`.

    Example:
        >>> data = np.arange(1000)
        >>> len([data[batch] for batch in poisson_batches(len(data), 50, steps=3)])
        3
    """
    rate = sampling_rate(dataset_size, batch_size)
    if steps is not None:
        check_count("steps", steps)
    random = SecureRandom()
    step_numbers = itertools.count() if steps is None else range(steps)
    return (random.sample(dataset_size, rate) for _ in step_numbers)


def sampling_rate(dataset_size: int, batch_size: float) -> float:
    check_count("dataset_size", dataset_size)
    if not 0 < batch_size <= dataset_size:
        raise ValueError(
            f"batch_size must be above 0 and at most dataset_size ({dataset_size}), "
            f"not {batch_size!r}"
        )
    return float(batch_size) / int(dataset_size)


def largest_batch(dataset_size: int, rate: float, steps: int) -> int:
    """The largest batch that has a chance of at least 2^-64 in `steps` Poisson samples."""
    from scipy.special import betainc  # slow to import, and no accountant needs it

    def implausible(size: int) -> bool:
        # The binomial's upper tail is a regularised incomplete beta function.
        return bool(steps * betainc(size, dataset_size - size + 1, rate) < 2.0**-64)

    return bisect.bisect_left(range(1, dataset_size + 1), True, key=implausible)


@np.errstate(all="ignore")
def clipped_sum(rows: FloatArray, clip: float) -> tuple[FloatArray, FloatArray]:
    """The sum of the clipped rows, and their norms before: infinite where out of range or NaN.

    It works in float64, where the allowance for rounding stays negligible at any length. A row
    that is not finite adds zero.
    """
    count, length = rows.shape
    total, norms = np.zeros(length), np.empty(count)
    height = max(_BLOCK_VALUES // max(length, 1), _LEAST_BLOCK_ROWS)
    for start in range(0, count, height):
        block: FloatArray = rows[start : start + height].astype(np.float64, copy=False)
        squares = squared_norms(block)
        norms[start : start + height] = squares
        if not squares.max() < np.inf:
            block = _within_range(block, ~np.isfinite(squares), clip)
            squares = squared_norms(block)
        total += clip_factors(squares, clip, terms=length) @ block
    return total, np.fmin(np.sqrt(norms), np.inf)


def _within_range(block: FloatArray, out_of_range: NDArray[np.bool_], clip: float) -> FloatArray:
    """A copy with each marked row scaled to a largest value of `clip`, or 0 if not finite."""
    block, rows = block.copy(), block[out_of_range]
    block[out_of_range] = np.nan_to_num(rows / np.abs(rows).max(axis=1, keepdims=True) * clip)
    return block
