import numpy as np
import pytest
from support import people

import hushfed
from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.readings import _digest
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.ranges import ANCHOR, standing_out
from hushfed.task.encoding.survey import CELL_LOWS


def encoding(rows=20_000, model="linear", **columns):
    generator = np.random.default_rng(0)
    table = people(rows) | {name: make(generator, rows) for name, make in columns.items()}
    return hushfed.simulate(table, label="y", model=model, rounds=1, seed=0).result.facts.encoding


@pytest.mark.long(after=2)
@pytest.mark.parametrize(
    ("centre", "spread"), [(0, 1), (-122, 2), (2015, 3), (3e-6, 1e-6), (1.7e9, 1e6), (0, 1e12)]
)
def test_scales_are_learned_at_any_magnitude(centre, spread):
    scale = encoding(v=lambda g, n: g.normal(centre, spread, n)).numbers["v"]
    assert abs(scale.centre - centre) < 0.3 * spread
    assert 0.7 * spread < scale.spread < 1.6 * spread


def test_a_column_of_mostly_zeros_keeps_its_large_values_apart():
    scale = encoding(v=lambda g, n: g.uniform(2e3, 1e4, n) * (g.random(n) < 0.08)).numbers["v"]
    assert 1200 < scale.spread < 2500


def test_one_extreme_record_and_one_rare_category_leave_no_trace():
    found = encoding(
        v=lambda g, n: np.append(g.normal(size=n - 1), 1e15),
        c=lambda g, n: np.append(g.choice(["a", "b"], n - 1), "rare"),
    )
    assert found.numbers["v"].spread < 2
    buckets = {name: int.from_bytes(_digest(name)[:4]) % 512 for name in ("a", "b", "rare")}
    assert {buckets["a"], buckets["b"]} <= set(found.categories["c"])
    assert buckets["rare"] not in found.categories["c"]


def test_often_missing_numbers_get_a_flag():
    found = encoding(v=lambda g, n: np.where(g.random(n) < 0.3, np.nan, g.normal(size=n)))
    assert (found.numbers["v"].flag_missing, found.numbers["x"].flag_missing) == (True, False)


@pytest.mark.parametrize(("centre", "spread"), [(-122, 2), (3e-6, 1e-6), (1.7e9, 1e6), (0, 1e12)])
def test_an_axis_follows_its_column_and_no_one_record(centre, spread):
    found = encoding(
        model="additive",
        v=lambda g, n: np.append(g.normal(centre, spread, n - 1), 1e15),
        c=lambda g, n: np.append(g.choice(["a", "b"], n - 1), "rare"),
    )
    axes = {axis.column: axis for axis in found.axes}
    knots, shares = (np.array(axes["v"].knots) - centre) / spread, axes["v"].shares[:-2]
    assert abs(knots @ shares) < 0.3
    assert 0.7 < np.sqrt(knots**2 @ shares) < 1.6
    assert max(axes["v"].knots) < 1e14
    a, b, rare = (int.from_bytes(_digest(name)[:4]) % 512 for name in ("a", "b", "rare"))
    assert set(axes["c"].codes[:2]) == {a, b}
    assert rare not in axes["c"].codes


def test_a_histogram_that_noise_made_all_negative_still_gives_a_scale():
    found = Distribution.between(-3, 3, count=20, deviation=50)
    found.absorb(Noised(np.full(len(found.knots) + 1, -5.0), 50), last=True)
    centre, spread = found.centre_and_spread()
    assert abs(centre) < 1 < spread < 3


def test_too_few_records_names_the_columns_to_declare():
    with pytest.raises(hushfed.InputError, match=r"too few records.*categories for x, colour"):
        hushfed.simulate(people(20), label="y", seed=0)


def test_a_faint_cell_of_tiny_or_huge_values_is_not_taken_for_a_rare_flag_s_scale():
    scores = np.zeros(len(CELL_LOWS))
    zero = len(scores) // 2
    scores[[zero, zero + 1, -3]] = 50, 3.5, 5
    assert standing_out(scores, ANCHOR).nonzero()[0].tolist() == [zero]
