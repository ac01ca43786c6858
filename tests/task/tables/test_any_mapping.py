"""Any mapping gives the cells that exact arithmetic does, or is refused with its cause."""

from fractions import Fraction

import numpy as np
import pytest
import tomli_w
from harness.fuzzing import clear_or_fine, edited, fuzzed, mutated, python_values
from hypothesis import given
from hypothesis import strategies as st

from hushfed import InputError
from hushfed.task.tables import read_table
from hushfed.task.tables.mapping import SiteMapping, as_mapping

CELLS = {"a": ["1", "2.5", "x", "", "1e308", "9"], "b": ["M", "F", "NA", "", "m", "2020-01-01"]}
USUAL = {
    "columns": {
        "a": {"name": "c", "missing": [9], "values": {"x": 2.5}, "scale": "5/9", "offset": -32},
        "b": {"values": {"M": "male", "F": True}},
    }
}
NUMBERS = [0, 1, -1, 9, 57, 1500, 0.1, 1.234, -0.125, 2.5, 1234.567, 1e-7, 1e20]
numbers = st.sampled_from(NUMBERS)


def check_usable(given):
    mapping = as_mapping(given)
    assert SiteMapping.model_validate_json(mapping.model_dump_json()).same_as(mapping)
    table = read_table(CELLS, mapping=mapping)
    for column in table.columns:
        assert len(table.numbers(column)) == len(table.categories(column).codes) == 6


@fuzzed
@given(
    codes=st.dictionaries(numbers, st.none() | numbers, max_size=4),
    scale=numbers.filter(bool) | st.sampled_from(["5/9", "1/18.016", "-1 / 3"]),
    offset=numbers,
    decimal=st.sampled_from(".,"),
)
def test_numbers_are_those_of_exact_arithmetic(codes, scale, offset, decimal):
    def exact(number):
        above, _, below = str(number).partition("/")
        return Fraction(above.strip()) / Fraction(below.strip() or 1)

    entry = {
        "missing": [old for old, new in codes.items() if new is None],
        "values": {old: new for old, new in codes.items() if new is not None},
        "scale": scale,
        "offset": offset,
    }
    cells = [np.format_float_positional(n, trim="-").replace(".", decimal) for n in NUMBERS]
    table = read_table({"v": cells}, decimal=decimal, mapping={"columns": {"v": entry}})
    expected = [
        np.nan if n is None else float(exact(n) * exact(scale) + exact(offset))
        for n in (codes.get(old, old) for old in NUMBERS)
    ]
    np.testing.assert_equal(table.numbers("v"), expected)


@fuzzed
@given(st.data())
def test_from_python_it_is_usable_or_refused(data):
    mapping = data.draw(mutated(USUAL, python_values))
    with clear_or_fine(InputError):
        check_usable(mapping)


def test_from_toml_it_is_usable_or_refused(tmp_path):
    @fuzzed
    @given(edited(tomli_w.dumps(USUAL)))
    def check(text):
        (tmp_path / "m.toml").write_text(text, "utf-8")
        with clear_or_fine(InputError):
            check_usable(tmp_path / "m.toml")

    check()


def test_a_path_that_no_file_can_have_is_named():
    with pytest.raises(InputError, match="no mapping can be at the path"):
        as_mapping("\0")
