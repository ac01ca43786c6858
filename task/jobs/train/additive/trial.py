"""A made-up additive model as large as a run's will be, for trying a study before any charge."""

import numpy as np

from hushfed.task.encoding.axes import Axis, rounded
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.train.additive.basis import basis_for
from hushfed.task.jobs.train.additive.pairs import likely_pairs, with_pairs
from hushfed.task.model import Floats
from hushfed.task.study import Study

_KNOTS, _CODES = 16, 6


def trial_encoding(study: Study) -> Encoding:
    """With all the pairs that a search tries, since those rounds are the slowest."""
    axes = []
    for name, column in study.columns.items():
        knots = () if column.kind == "category" else tuple(range(_KNOTS))
        codes = () if knots else tuple(range(len(column.categories or range(_CODES))))[:_CODES]
        shares = rounded(np.ones(len(knots) + 2 if knots else len(codes) + 1))
        axes.append(Axis(column=name, knots=knots or None, codes=codes, shares=shares, doubt=0.01))
    curves = Encoding(
        axes=tuple(axes),
        terms=tuple((n,) for n in range(len(axes))),
        label=Scale(centre=0, spread=1),
    )
    return with_pairs(curves, likely_pairs(np.ones(len(axes)), study.scores)[0])


def trial_parameters(study: Study, encoding: Encoding) -> Floats:
    return np.full((study.scores + 1) * basis_for(encoding).size, 0.01)
