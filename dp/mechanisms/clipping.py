"""The bound on one record: norms in, scale factors out (Abadi et al. 2016, Algorithm 1)."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Within this range a norm that underflows is far below the clip, and in float32 or float64 no
# factor is subnormal, where rounding could double it.
MIN_CLIP = 1e-6
MAX_CLIP = 1e6


def check_clip(clip: float) -> None:
    """Raise ValueError unless the clip lies in [MIN_CLIP, MAX_CLIP]."""
    if not MIN_CLIP <= clip <= MAX_CLIP:
        raise ValueError(f"clip must be between {MIN_CLIP:g} and {MAX_CLIP:g}, not {clip}")


def squared_norms(rows: NDArray[np.floating]) -> NDArray[np.floating]:
    """Each row's squared L2 norm, plus the most that underflow can have taken from it.

    So these may be multiplied together: a tiny row cannot hide a huge one behind a zero. A row
    that overflows gives infinity, and NumPy warns of it unless the caller's `errstate` says not.
    """
    squares: NDArray[np.floating] = np.vecdot(rows, rows)
    squares += _underflow(rows.shape[-1], rows.dtype)
    return squares


@np.errstate(all="ignore")
def clip_factors(squares: NDArray[np.floating], clip: float, *, terms: int) -> NDArray[np.floating]:
    """For each record's squared norm, a factor in [0, 1] that brings the record within `clip`.

    `squares` is float32 or float64, as computed, and `terms` is at least the number of roundings
    that any one value met on its way into it: for a plain sum of squares, the vector's length.
    The bound then holds for the exact norm of the record, once scaled in that precision.

    A square that is NaN, infinite or negative gets 0. As 0 × NaN is NaN, leave such a record out
    instead of multiplying it.
    """
    limit, zero = _limits(float(clip), terms, squares.dtype)
    factors: NDArray[np.floating] = np.fmax(limit / np.maximum(np.sqrt(squares), limit), zero)
    return factors


# These constants are cached arrays because converting a scalar costs NumPy as much as the
# arithmetic on a whole batch of norms.
@lru_cache
def _underflow(length: int, dtype: np.dtype[np.floating]) -> NDArray[np.floating]:
    return np.array(length * np.finfo(dtype).smallest_normal, dtype)


@lru_cache
def _limits(
    clip: float, terms: int, dtype: np.dtype[np.floating]
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """The longest computed norm that is surely within the clip, and zero."""
    check_clip(clip)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"squared norms must be float32 or float64, not {dtype}")
    # A rounding loses at most eps / 2 of a square, so eps / 4 of a norm. Allow twice that, and
    # a few more for computing the factor and for the caller's scaling.
    limit = clip * (1 - float(np.finfo(dtype).eps)) ** (terms / 2 + 4)
    return np.array(limit, dtype), np.zeros((), dtype)
