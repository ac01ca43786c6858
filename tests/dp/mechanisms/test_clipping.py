import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hushfed.dp.mechanisms.clipping import (
    MAX_CLIP,
    MIN_CLIP,
    check_clip,
    clip_factors,
    squared_norms,
)

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
clips = st.floats(MIN_CLIP, MAX_CLIP)


def exact_square(vector):
    return sum(Fraction(float(value)) ** 2 for value in vector)


@pytest.mark.parametrize("clip", [0, -1, 9e-7, 1.1e6, math.nan, math.inf, -math.inf])
def test_a_clip_out_of_range_is_refused_by_name(clip):
    with pytest.raises(ValueError, match="clip must be between"):
        check_clip(clip)
    with pytest.raises(ValueError, match="clip must be between"):
        clip_factors(np.ones(0), clip, terms=1)


@both_dtypes
@pytest.mark.parametrize("clip", [1e-6, 1, 1e6])
def test_short_records_are_untouched_and_long_ones_reach_the_clip(dtype, clip):
    squares = (np.array([0, 0.5, 0.999, 2, 1e6]) * clip).astype(dtype) ** 2
    before = squares.copy()
    factors = clip_factors(squares, clip, terms=1)
    assert factors.dtype == dtype
    assert factors[:3].tolist() == [1, 1, 1]
    np.testing.assert_allclose(factors[3:], [0.5, 1e-6], rtol=10 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(squares, before)


@both_dtypes
def test_a_square_that_means_nothing_gets_zero(dtype):
    squares = np.array([np.nan, np.inf, -np.inf, -1e-30, 0.25], dtype)
    assert clip_factors(squares, 1, terms=1).tolist() == [0, 0, 0, 0, 1]


@both_dtypes
def test_the_smallest_factor_is_not_subnormal(dtype):
    (factor,) = clip_factors(np.array([np.finfo(dtype).max]), MIN_CLIP, terms=1)
    assert factor > np.finfo(dtype).smallest_normal


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_other_precisions_are_refused(dtype):
    with pytest.raises(ValueError, match="float32 or float64"):
        clip_factors(np.ones(1, dtype), 1, terms=1)


@both_dtypes
@given(data=st.data(), clip=clips)
def test_any_scaled_record_is_within_the_clip_in_exact_arithmetic(dtype, data, clip):
    rows = data.draw(arrays(dtype, (8, 5)))
    with np.errstate(all="ignore"):
        squares = squared_norms(rows)
    for row, factor in zip(rows, clip_factors(squares, clip, terms=5), strict=True):
        if np.isfinite(row).all():
            assert exact_square(row * factor) <= Fraction(clip) ** 2
        else:
            assert factor == 0


@both_dtypes
@given(clip=clips, seed=st.integers(0, 1000))
def test_records_a_rounding_away_from_the_clip_stay_within_it(dtype, clip, seed):
    rows = np.random.default_rng(seed).normal(size=(10, 7))
    rows = (rows * clip / np.linalg.norm(rows, axis=1, keepdims=True)).astype(dtype)
    scaled = rows * clip_factors(squared_norms(rows), clip, terms=7)[:, None]
    assert max(map(exact_square, scaled)) <= Fraction(clip) ** 2


@both_dtypes
def test_the_margin_covers_a_sum_that_drops_every_small_term(dtype):
    row = np.full(2000, 0.99 * np.sqrt(np.finfo(dtype).eps / 2), dtype)
    row[0] = 1
    squares = np.cumsum(row**2)[-1:]
    assert squares == 1
    assert exact_square(row * clip_factors(squares, 1, terms=len(row))) <= 1


@both_dtypes
def test_a_squared_norm_is_not_lowered_by_underflow(dtype):
    row = np.full(100, np.sqrt(np.finfo(dtype).smallest_subnormal) / 2, dtype)
    assert not np.square(row).any()
    assert Fraction(float(squared_norms(row[None])[0])) >= exact_square(row)
