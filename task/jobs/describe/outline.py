"""A number's outline for everyone: where to count and clip it, and what that leaves out."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx, ndtr

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.ranges import ANCHOR, ANYWHERE, APART, NEIGHBOUR
from hushfed.task.jobs.describe.sums import FRACTION_WEIGHT, LARGEST, TINY
from hushfed.task.model import Floats

# Beyond the bulk, edges lie at these multiples of its reach from the median.
_LADDER = np.array([1.35, 1.8, 2.4, 3.3, 5, *(8 * 1.7 ** np.arange(23))])
_ZERO, _ONE = (-TINY, 0.0), (1 - 2.0**-53, 1.0)  # the edges of cells that hold one value
ROW_EDGES = tuple(np.unique(np.append(0, np.floor(1.3 ** np.arange(50)))).tolist())
_SMALL = 1e-30  # edges nearer to zero than this are those of the cell for zero
_MOST_CELLS = 190
_SHOWS_ONE = 0.35  # noise below this hardly hides even one value
_BODY = np.array([-1.15, 0, 1.15])  # the normal scores of the quantiles that show the skew
_TWOS = 2.5  # in deviations of the noise: this many twos make a number a count, and not a flag
_MORE_SKEW = 0.33
_MOST_SKEW = 2.7, 1.5  # beyond these, a mean and then a deviation rest on values that no one saw
_LEAST_EXCESS = 0.55  # of an end's distance from the median


def cell_count(rows: float, deviation: float, each: float) -> int:
    """As many cells as can have `each` deviations of the noise."""
    return int(np.clip(rows / (each * deviation), 4, _MOST_CELLS))


def outline_edges(
    found: Distribution, units: float, deviation: float, span: tuple[float, float]
) -> tuple[float, ...]:
    """At quantiles in the bulk of the values that are not zero, and ever wider apart beyond it.

    The cells end with `span`, the least and the greatest value that the cohort admits.
    """
    values = found.quantiles((np.arange(2000) + 0.5) / 2000)
    mostly_zero = (values == 0).mean() > 0.5
    values = values[values != 0] if values.any() else np.array(found.ends)
    cells = cell_count(units * len(values) / 2000, deviation, 9)
    tail = max(1 / (cells + 2), min(20 * deviation / units, 0.15))
    bulk = np.quantile(values, np.linspace(tail, 1 - tail, cells + 1))
    middle = float(np.median(bulk))
    least = (bulk[-1] - bulk[0]) / 8 or (found.ends[1] - found.ends[0]) / 100
    below, above = max(middle - bulk[0], least), max(bulk[-1] - middle, least)
    edges = _rounded(np.concatenate([middle - below * _LADDER, bulk, middle + above * _LADDER]))
    ones = _ONE if mostly_zero or (bulk[0] > -1 and bulk[-1] < 4) else ()
    low, high = math.nextafter(span[0], -math.inf), span[1]
    low = low if abs(low) > _SMALL else 0.0 if low >= 0 else -TINY if span[0] == 0 else -_SMALL
    high = high if abs(high) > _SMALL else 0.0 if high <= 0 else _SMALL
    edges = np.clip([*edges, *_ZERO, *ones], low, high).clip(-LARGEST, LARGEST)
    return tuple(np.unique(edges).tolist())


@dataclass(frozen=True)
class Tail:
    """What may lie beyond one end.

    Attributes:
        share: The share of values there.
        mean, square: Their mean distance from the end, and its mean square. Either may be infinite.
    """

    share: float = 0
    mean: float = 0
    square: float = 0


class NumberOutline:
    """What a number's part of the noised `Outlines` shows. `limits` is any declared range.

    Attributes:
        seen: Whether the cells show where any values lie. If not, nothing else here holds.
        whole: Whether its values seem to be whole numbers.
        flag: Whether they seem to be 0 or 1.
        declared: Whether a declared range bounds what is below the ends, and what is above.
        ends: Where to clip it. The lower one is just below the values.
    """

    def __init__(
        self, edges: tuple[float, ...], release: Noised, limits: tuple[float, float] | None
    ) -> None:
        self._deviation = deviation = max(release.deviation, 0.05)
        cuts, counts, fractions = np.array(edges), release.total[1:-3], release.total[-1]
        self.whole = bool(fractions < 3 * deviation < FRACTION_WEIGHT * counts.sum() / 3)
        possible = np.diff(np.floor(cuts)) > 0 if self.whole else np.ones(len(counts), bool)
        if self.whole:
            cuts, counts = np.unique(np.floor(cuts)), counts[possible]
        scores = counts / deviation
        self.seen = bool(scores.max(initial=0) > ANCHOR + 0.3) and not _blurred(cuts, scores)
        if not self.seen:
            return
        first, last = np.flatnonzero(scores >= min(ANYWHERE, scores.max()))[[0, -1]]
        if (firm := np.flatnonzero(scores >= APART)).size:
            held = np.flatnonzero(scores >= ANYWHERE + _growth(cuts, firm[0], firm[-1]).clip(0, 1))
            first, last = held[[0, -1]]
        # Noise in a far cell would ruin the moments. Real values there are seen beyond the ends.
        doubted = scores - _growth(cuts, first, last)
        binary = (cuts[1:] == 0) | (cuts[1:] == 1)
        near = ~binary & (cuts[1:] > 0) & (cuts[1:] < 10)
        self.flag = bool(
            self.whole
            and binary[first] & binary[last] & (np.diff(cuts)[binary] == 1).all()
            and scores[near][:1].sum() < _TWOS
            and scores[near].sum() < 3 * math.sqrt(max(near.sum(), 1))
        )
        signless = cuts[first + 1] >= 0  # no negative value stands out
        lowest, highest = limits or (-math.inf, math.inf)
        self._limits = (
            max(lowest if cuts[first + 1] >= lowest else -math.inf, 0 if signless else -math.inf),
            highest if cuts[last] < highest else math.inf,
        )
        self.declared = self._limits[0] == lowest > -math.inf, self._limits[1] < math.inf
        while first and cuts[first] >= self._limits[0] and _goes_on(doubted[:first][::-1]):
            first -= 1
        while _goes_on(doubted[last + 1 :]):
            last += 1
        # One more cell each way has little in it, but that little is far out.
        if deviation > _SHOWS_ONE:
            first -= bool(first and cuts[first] >= self._limits[0])
            last += bool(last + 1 < len(scores) and cuts[last + 1] < self._limits[1])
        self._edges, self._masses = cuts[first : last + 2], counts[first : last + 1].clip(1e-9)
        self.ends = float(self._edges[0]), float(self._edges[-1])
        self.count = float(self._masses.sum())
        self._zeros = (self._edges[1:] == 0) & (self._edges[:-1] >= (-1 if self.whole else -TINY))

    def quantiles(self, shares: Floats, *, zeros: bool = True) -> Floats:
        """With each cell's values spread evenly over it."""
        ends = np.append(0, np.where(self._zeros & (not zeros), 1e-9, self._masses).cumsum())
        return np.asarray(np.interp(shares * ends[-1], ends, self._edges))

    @cached_property
    def points(self) -> Floats:
        """Values that stand for all of them in an average."""
        values = self.quantiles((np.arange(2000) + 0.5) / 2000)
        return np.ceil(values) if self.whole else values

    def edges(self, cells: int) -> tuple[float, ...]:
        """About that many cells with equal shares, and one for zero if it is common."""
        if self.flag:
            return -1.0, 0.0, 1.0
        zeros = self._masses[self._zeros].sum()
        apart = zeros > ANCHOR * self._deviation
        cells = max(round(cells * (1 - apart * zeros / self.count)), 3)
        shares = np.linspace(0, 1, cells + 1)
        inner = self.quantiles(
            np.sort([*shares, shares[1] / 3, 1 - shares[1] / 3]), zeros=not apart
        )
        edges = np.array([*_rounded(inner)[1:-1], *(_ZERO if apart else ())])
        if self.whole:
            edges = np.append(edges.round(), [-1] * bool(apart))
        return tuple(np.unique([*edges.clip(*self.ends), *self.ends]).tolist())

    def tail(self, side: int) -> Tail:
        """Below the ends for 0, and above for 1.

        No count can show how far a few values reach. So the tail is taken to be at most a shifted
        lognormal one, somewhat more skewed than the values that are not zero, and to hold at least
        as many as the noise hides. With a declared range, all of it is taken to be at the limit.
        """
        sign, others = 2 * side - 1, float(self._masses[~self._zeros].sum())
        room = max(sign * (self._limits[side] - self.ends[side]), 0)
        share, mean, square = self._deviation / self.count, math.inf, math.inf
        if others > 12 * self._deviation:
            back, middle, out = sign * self.quantiles(ndtr(sign * _BODY), zeros=False)
            reach = max(sign * self.ends[side] - middle, TINY)
            ratio = max(out - middle, TINY) / max(middle - back, TINY)
            skew = max(math.log(ratio) / _BODY[-1], 0) + _MORE_SKEW + 4 * self._deviation / others
            if skew < _MOST_SKEW[0]:
                scale = max(out - middle, 1e-6 * reach) / math.expm1(skew * _BODY[-1])
                end = math.log1p(reach / scale) / skew
                share = max(share, float(ndtr(-end)) * others / self.count)
                # The first two moments of exp(skew (Z - end)), for a normal Z above `end`.
                first, second = erfcx((end - skew * np.array([1, 2])) / 2**0.5) / erfcx(
                    end / 2**0.5
                )
                mean = max((scale + reach) * (first - 1), _LEAST_EXCESS * reach)
                if skew < _MOST_SKEW[1]:
                    square = max((scale + reach) ** 2 * (second - 2 * first + 1), 4 * mean**2)
                mean *= max(skew, 1) ** 2  # such a tail may be a power law in some group
        if self.declared[side]:
            mean, square = room, room * room
        return Tail(share * bool(room), min(mean, room), min(square, min(mean, room) * room))

    def beyond(self, cap: float) -> Tail:
        """The values above a cap that is within the ends."""
        tail, gaps = self.tail(1), (self.points - cap).clip(0)
        share = float((gaps > 0).mean()) + tail.share
        far = self.ends[1] - cap + min(tail.mean, 4 * self.ends[1])
        return Tail(share, (float(gaps.mean()) + tail.share * far) / max(share, TINY), math.inf)


def _blurred(cuts: Floats, scores: Floats) -> bool:
    """Whether most values but zero are in one cell that spans orders of magnitude.

    The rough scale was then far off, and any figure would be made up from that cell's edges.
    """
    held = np.where((scores >= APART) & (cuts[1:] != 0), scores, 0)
    nearer, further = np.sort(np.abs(cuts[held.argmax() :][:2]))
    return bool(2 * held.max() > held.sum() and further > 1e4 * max(nearer, 1))


def _growth(cuts: Floats, first: int, last: int) -> Floats:
    """For each cell: the log of the factor by which it would widen those from `first` to `last`."""
    widths = np.maximum(cuts[1:], cuts[last + 1]) - np.minimum(cuts[:-1], cuts[first])
    # A cell for one value has no width of its own, so there the cells beside it give the scale.
    near = np.sort(widths)[: last - first + 3]
    return np.asarray(np.log(widths / (near[0] if first < last else near[-1])).clip(0))


def _goes_on(scores: Floats) -> bool:
    """Whether the next cell, or the next few together, seem to hold something."""
    sums = scores[:3].cumsum()
    return bool((sums > NEIGHBOUR * np.sqrt(1 + np.arange(len(sums)))).any())


def _rounded(values: Floats) -> Floats:
    """Rising, each with the digits that tell it from the next. Common values are round ones."""
    values = np.unique(np.where(np.abs(values) < _SMALL, 0, values).clip(-LARGEST, LARGEST))
    gaps = np.minimum(np.diff(values, prepend=-LARGEST), np.diff(values, append=LARGEST))
    digits = -np.floor(np.log10(gaps.clip(1e-30))).astype(int)
    return np.unique(
        [round(v, n) + 0.0 for v, n in zip(values.tolist(), digits.tolist(), strict=True)]
    )
