"""A table, and encodings and weights for it that validate but that no honest run would give."""

import numpy as np

from hushfed import Study
from hushfed.task.data.records import table_features
from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.tables import read_table

NUMBERS = [f"x{n}" for n in range(5)]
COLUMNS = dict.fromkeys(NUMBERS, "number") | {"ward": "category"}
ROWS = 301
WARDS = table_features(
    read_table({"ward": list("abcdefgh")}), Study(columns={"ward": "category"})
).codes[:, 0]
CANCELLING = [2.0**70, -(2.0**70), 2.0**7, 0, 0]


def table(generator, rows=ROWS):
    columns = {name: generator.normal(size=rows).round(3) for name in NUMBERS}
    wards, labels = generator.choice(list("abcdefgh"), rows), generator.integers(3, size=rows)
    return columns | {"ward": wards, "y": labels, "who": [f"p{n}" for n in range(rows)]}


def odd_weights(generator, size):
    kinds = [
        lambda: generator.normal(size=size) * 10.0 ** generator.integers(-45, 39),
        lambda: generator.choice(CANCELLING, size),
        lambda: generator.choice([32, -32, 2.0**-20, 0], size),
        lambda: generator.choice([np.nan, np.inf, -np.inf, 1e308, 1, 0, 0, 0], size),
    ]
    with np.errstate(over="ignore"):
        return kinds[generator.integers(len(kinds))]().astype(generator.choice(["f4", "f8"]))


def one_of(generator, *options):
    return options[generator.integers(len(options))]


def odd_range(generator):
    return one_of(generator, (0, 1), (1, -1), (-1e308, 1e308), (0, 5e-324))


def odd_scale(generator):
    return Scale(
        centre=generator.choice([0, -1e20, 1e308]),
        spread=generator.choice([1e-40, 1, 1e9, 1e40]),
        clamp=generator.choice([2.0**-9, 4]),
        flag_missing=generator.random() < 0.3,
        declared_range=one_of(generator, None, odd_range(generator)),
        usual_range=one_of(generator, None, odd_range(generator)),
    )


def odd_knots(generator):
    return one_of(
        generator, (0, 1e-100), (-1e30, 1e30), (-1e30, 0, 1e-29, 1), np.linspace(-3, 3, 72).tolist()
    )


def odd_axis(generator, column):
    if column == "ward":  # with repeats, and the code for missing
        codes = generator.choice([*WARDS, 0, 512], one_of(generator, 1, 8, 60)).tolist()
        kind, cells = {"codes": codes}, len(codes) + 1
    else:
        knots, usual = odd_knots(generator), one_of(generator, None, odd_range(generator))
        kind, cells = {"knots": knots, "usual_range": usual}, len(knots) + 2
    shares = generator.choice(one_of(generator, [0], [0, 5e-324, 1], [1e-9, 0.1, 0.3]), cells)
    return Axis(column=column, shares=shares.tolist(), doubt=one_of(generator, 1e-9, 1), **kind)


def odd_encoding(generator, declared):
    if declared.model == "additive":  # a column may have several axes, and pair with itself
        columns = generator.choice(["x0", "x1", "x2", "ward"], 3)
        terms = [generator.integers(3, size=one_of(generator, 1, 2)).tolist() for _ in range(4)]
        axes = [odd_axis(generator, column) for column in columns]
        return Encoding(axes=axes, terms=terms, label=odd_scale(generator))
    return Encoding(
        numbers=dict.fromkeys(NUMBERS, odd_scale(generator)),
        categories={"ward": generator.integers(513, size=generator.integers(600)).tolist()},
        label=odd_scale(generator),
    )
