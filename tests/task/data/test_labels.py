"""A label's classes are read, and predicted, as they were written."""

import numpy as np
import pytest

from hushfed import InputError, Study, simulate
from hushfed.task.data.declare import declare_tables
from hushfed.task.tables import read_table


def declared(*sites, **settings):
    tables = [
        read_table({"x": np.linspace(0, 1, 20 * len(labels)), "y": labels * 20}, name=f"site {i}")
        for i, labels in enumerate(map(str.split, sites))
    ]
    return declare_tables(Study().replace(label="y", **settings), tables)[0]


@pytest.mark.parametrize(
    "sites",
    [
        ["no yes", "0 1"],
        ["no yes", "0"],
        ["no yes", "N Y", "no yes"],
        ["alive dead", "A D"],
        ["0 1", "1 2"],
        ["0 1", "-1 1"],
        ["1 2", "01 02"],
        ["low mid high", "1 2 3"],
        ["no yes 0 1"],
        ["True False yes no unknown"],
        ["M F male female"],
    ],
)
def test_a_label_that_is_coded_in_two_ways_is_refused(sites):
    with pytest.raises(InputError, match="'y' is coded in more than one way"):
        declared(*sites)


def test_the_refusal_names_each_table_and_declared_classes_lift_it():
    with pytest.raises(InputError, match="'no', 'yes' in site 0, but '0', '1' in site 1"):
        declared("no yes", "0 1")
    assert declared("0 1", "1 2", classes=[0, 1, 2]).classes == ("0", "1", "2")


@pytest.mark.parametrize(
    ("sites", "classes"),
    [
        (["no yes", "NO Yes"], 2),
        (["no", "yes"], 2),
        (["no yes", "no yes maybe"], 3),
        (["0 1", "2 3"], 4),
        (["0 1", "1 2", "0 2"], 3),
        (["a b", "c d", "b c"], 4),
        (["+ - 0 ++"], 4),
    ],
)
def test_sites_may_see_different_classes(sites, classes):
    assert len(declared(*sites).classes) == classes


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        ("01", "02", ["01", "02"]),
        ("007", "7", ["007", "7"]),
        ("1e3", "2e3", ["1e3", "2e3"]),
        ("1.0", "-2", [1, -2]),
    ],
)
def test_classes_are_predicted_as_written(low, high, expected):
    x = np.random.default_rng(0).normal(size=3000)
    data = {"x": x, "y": np.where(x < 0, low, high)}
    run = simulate(data, label="y", epsilon=8, rounds=20, seed=0)
    assert run.predict({"x": [-2, 2]}).tolist() == expected


def test_many_codes_with_zeros_in_front_are_classes():
    codes = [f"{number:03}" for number in range(1, 13)] + ["7"]
    assert sorted(declared(" ".join(codes)).classes) == sorted(codes)


def test_a_padded_measurement_is_a_number_unless_that_merges_two_spellings():
    padded = " ".join(f"{number:03}" for number in range(200))
    assert declared(padded).regression
    with pytest.raises(InputError, match=r"both '007' and '7'.*--task"):
        declared(f"{padded} 7")
    assert declared(f"{padded} 7", task="regression").regression
