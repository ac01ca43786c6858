"""Any `where` keeps the rows that pandas does, or is refused with its cause."""

import operator
from datetime import date, timedelta

import numpy as np
import pandas as pd
import tomli_w
from harness.fuzzing import clear_or_fine, edited, fuzzed, mutated, python_values
from hypothesis import given
from hypothesis import strategies as st

from hushfed import InputError, Study
from hushfed.task.data.cohort import cohort_of
from hushfed.task.study.file import read_study, study_toml
from hushfed.task.study.where import where_text
from hushfed.task.tables import read_table

VALUES = {
    "n": [-1e20, -2.5, -1e-7, 0, 1e-7, 0.1, 1, 1.234, 2, 50, 1500, 2**53, 1e20, 1e300],
    "day": [date(2020, 2, 27) + timedelta(days) for days in (-30_000, -7362, 0, 1, 2, 3, 20_000)],
    "ward": ["icu", "general ward", "1", "2.5", "ünit", "<5", "a,b"],
}
_draw = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {name: _draw.choice(np.array([*own, None]), 300) for name, own in VALUES.items()}
)
FRAME = FRAME.astype({"n": float, "day": "datetime64[s]"}).assign(full=1)
FRAME["day"] += pd.to_timedelta(_draw.choice([0, 1, 86_399], len(FRAME)), "s")
COMPARE = {"at_least": "ge", "above": "gt", "at_most": "le", "below": "lt"}
USUAL = {
    "n": {"at_least": 0, "below": 90.5, "none_of": [1, 2]},
    "day": {"above": date(2020, 1, 1), "at_most": date(2021, 1, 1)},
    "ward": ["icu", 1, True],
}


def conditions(name):
    value = st.sampled_from(VALUES[name])
    listed = st.lists(value, min_size=1, max_size=3, unique=True)
    parts = {"none_of": listed} | (dict.fromkeys(COMPARE, value) if name != "ward" else {})
    some = st.lists(st.sampled_from(list(parts)), min_size=1, max_size=2, unique=True)
    return listed.map(lambda own: {"one_of": own}) | some.flatmap(
        lambda keys: st.fixed_dictionaries({key: parts[key] for key in keys})
    )


def by_pandas(where):
    rows = pd.Series(True, FRAME.index)
    for name, condition in where.items():
        cells, typed = FRAME[name], lambda value: value
        if name == "day":
            cells, typed = cells.dt.normalize(), pd.to_datetime
        rows &= cells.notna()
        for key, value in condition.items():
            if key in COMPARE:
                rows &= getattr(operator, COMPARE[key])(cells, typed(value))
            else:
                rows &= cells.isin(typed(value)) == (key == "one_of")
    return rows.tolist()


def check_usable(declared, folder):
    """It can be applied, shown and stored."""
    rows = cohort_of(table := read_table(FRAME), declared).rows
    cohort_of(table, declared).notes("the table")
    where_text(declared).encode()
    (folder / "stored.toml").write_text(study_toml(declared), "utf-8")
    for again in (
        read_study(folder / "stored.toml"),
        Study.model_validate_json(declared.model_dump_json()),
    ):
        assert again.same_as(declared)
        assert (cohort_of(table, again).rows == rows).all()


def test_it_keeps_the_rows_that_pandas_does(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    tables, accepted = [read_table(FRAME), read_table(tmp_path / "t.csv")], []

    @fuzzed
    @given(
        st.fixed_dictionaries({}, optional={name: conditions(name) for name in VALUES}),
        st.booleans(),
    )
    def check(where, listed):
        keys = {"where": where, "columns": {"n": "number", "day": "date"} if listed else {}}
        (tmp_path / "s.toml").write_text(tomli_w.dumps(keys), "utf-8")
        try:
            studies = Study().replace(**keys), read_study(tmp_path / "s.toml")
        except InputError as error:
            assert "not both" in str(error) or not any(by_pandas(where))  # noqa: PT017
            return
        accepted.append(where)
        for declared, table in zip(studies, tables, strict=True):
            assert cohort_of(table, declared).rows.tolist() == by_pandas(where)

    check()
    assert len(accepted) > 20


def test_from_python_it_is_usable_or_refused(tmp_path):
    @fuzzed
    @given(st.data())
    def check(data):
        where = data.draw(mutated(USUAL, python_values))
        with clear_or_fine(InputError):
            check_usable(Study().replace(where=where), tmp_path)

    check()


def test_from_toml_it_is_usable_or_refused(tmp_path):
    @fuzzed
    @given(edited(tomli_w.dumps({"where": USUAL})))
    def check(text):
        (tmp_path / "s.toml").write_text(text, "utf-8")
        with clear_or_fine(InputError):
            check_usable(read_study(tmp_path / "s.toml"), tmp_path)

    check()
