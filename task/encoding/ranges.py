"""Reading a number's rough range from the survey, whose cells are signed powers of 4."""

import numpy as np
from numpy.typing import NDArray

from hushfed.task.encoding.survey import CELL_HIGHS, CELL_LOWS

# Thresholds, in deviations of the noise.
ANCHOR = 3.2  # a column's fullest cell; a false one gives a harmless constant input
NEIGHBOUR = 1.5  # a cell beside an accepted one
ANYWHERE = 4.2  # any other cell, and the label's anchor
APART = 6.0  # a cell far from the rest, if no flag can take it; a false one ruins the scale
BUCKET = 2.5  # a category's bucket; a false one is an input that is always zero
_FAR = 2.5  # a cell of values far from the rest; a false one only adds a flag that is never set
_CLEAR = 8  # a cell so full that a faint one of the other sign is taken for noise

_ZERO = len(CELL_LOWS) // 2
# Most cells are of such sizes, and so are most false ones.
_UNUSUAL = (np.abs(CELL_LOWS) > 1e7) | (np.abs(CELL_LOWS + CELL_HIGHS) < 1e-4)
Scores = NDArray[np.float64]


def standing_out(scores: Scores, anchor: float) -> NDArray[np.bool_] | None:
    """The cells that stand out, given their counts in deviations. `None` if none does."""
    # Two neighbours, or a cell and its negative, often share a column's bulk.
    pairs = np.maximum(np.append(scores[1:], 0), np.insert(scores[:-1], 0, 0))
    mirrored = scores[::-1] * (CELL_LOWS != CELL_HIGHS)
    evidence = np.maximum(scores, (scores + np.maximum(pairs, mirrored)) / 2**0.5)
    peak = int(np.argmax(np.where(evidence >= evidence.max(), scores, -np.inf)))
    if evidence[peak] < anchor:
        return None
    kept = scores > np.where(_UNUSUAL, APART, ANYWHERE)
    kept[peak] = True
    # Zero says nothing of the tiny values beside it: a false one would be a rare flag's scale.
    beside = np.convolve(kept & (CELL_LOWS != CELL_HIGHS), [1, 1, 1], "same") > 0
    beside |= kept[::-1]
    beside[_ZERO] = True  # zero is a likely value in any column
    return np.asarray(kept | beside & (scores > NEIGHBOUR))


def without_false_sign(scores: Scores, kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Most columns have one sign, and a false cell of the other would double the range."""
    for side in (CELL_LOWS < 0, CELL_HIGHS > 0):
        if scores[~side].max() > _CLEAR and not (scores[side & kept] > ANCHOR).any():
            return np.asarray(kept & ~side)
    return kept


def usual_limit(scores: Scores) -> float | None:
    """The size above which values lie far from the rest, as a code such as 999 for missing does.

    `None` unless a minority of them stand out there, beyond a cell that is empty.
    """
    sizes = (scores[_ZERO + 1 :] + scores[:_ZERO][::-1]) / 2**0.5
    peak = int(sizes.argmax())
    gap = next((n for n in range(peak, len(sizes)) if sizes[n] < NEIGHBOUR), len(sizes))
    far = np.maximum(scores[_ZERO + 1 :], scores[:_ZERO][::-1])[gap + 1 :]
    return float(CELL_HIGHS[_ZERO + 1 + gap]) if (far > _FAR).any() else None
