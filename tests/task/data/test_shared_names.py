"""A name that is read from data becomes public only if many units share it."""

import re

import numpy as np
import pytest
from support import people

import hushfed
from hushfed import InputError
from hushfed.simulation.simulate import prepare
from hushfed.task.data.declare import declare_arrays, declare_tables
from hushfed.task.study import Study
from hushfed.task.tables import MANY_UNITS, read_table

ROWS = 1200
USUAL = {"x": 0.5, "colour": "red", "y": "yes", "hospital": "north", "extra": None, "who": "new"}


def patients(odd=None, rows=1):
    table = people(ROWS) | {
        "hospital": ["north", "south"] * (ROWS // 2),
        "extra": [None] * ROWS,
        "who": [f"p{i}" for i in range(ROWS)],
    }
    added = USUAL | (odd or {})
    return {name: [*cells, *[added[name]] * rows * bool(odd)] for name, cells in table.items()}


def declared(*tables, **settings):
    return declare_tables(Study(label="y", **settings), [read_table(t) for t in tables])[0]


def wording(folder):
    """Each text file's words. Numbers, hashes and signatures differ from run to run."""
    texts = {p.name: p.read_text() for p in folder.iterdir() if p.suffix != ".safetensors"}
    return {
        name: set(re.findall(r"(?<![\w+/])[A-Za-z]{4,}(?![\w+/=])", t)) for name, t in texts.items()
    }


@pytest.mark.parametrize(("unit", "rows"), [(None, 1), ("who", 30)])
@pytest.mark.parametrize(
    "odd",
    [
        {"y": "kuru"},
        {"y": "YES"},
        {"hospital": "Atlantis"},
        {"hospital": "NORTH"},
        {"extra": "Atlantis"},
        {"x": "Atlantis"},
    ],
)
@pytest.mark.long(after=3)
def test_one_odd_person_leaves_no_trace_in_a_run_folder(tmp_path, odd, unit, rows):
    for name, table in {"without": patients(), "with": patients(odd, rows)}.items():
        settings = {"unit": unit, "site_column": "hospital", "rounds": 2, "epsilon": 8, "seed": 0}
        run = hushfed.simulate(table, label="y", **settings)
        run.save(tmp_path / name)
        assert run.record.sites == ("north", "south")
        assert run.study.read_from_data == ("columns", "label", "sites")
    with_, without = tmp_path / "with", tmp_path / "without"
    assert (with_ / "study.toml").read_text() == (without / "study.toml").read_text()
    assert wording(with_) == wording(without)
    (text,) = odd.values()
    assert not any(text.encode() in path.read_bytes() for path in with_.iterdir())


@pytest.mark.parametrize("units", [MANY_UNITS - 1, MANY_UNITS])
def test_units_are_summed_over_the_sources(units):
    odd = {"y": "maybe", "extra": 1.5}
    study = declared(patients(odd, 4), patients(odd, units - 4))
    assert ("maybe" in study.classes) == ("extra" in study.columns) == (units == MANY_UNITS)


def test_the_holder_is_told_what_was_dropped(caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, r: caplog.handler.emit(r))
    prepare(patients({"y": "kuru", "hospital": "Atlantis"}), label="y", site_column="hospital")
    assert "list `classes`" in caplog.text
    assert "share their site" in caplog.text


def test_what_is_typed_is_kept():
    table = patients({"y": "kuru", "extra": 1})
    study = declared(table, classes=["kuru", "no", "yes"], columns={"extra": "number"})
    assert (study.classes[0], list(study.columns), study.read_from_data) == ("kuru", ["extra"], ())
    assert declared(table, class_weights={"Kuru": 2}).classes == ("Kuru", "no", "yes")


def test_a_spelling_that_few_share_is_not_used():
    labels = ["Yes"] * 20 + ["YES"] + ["No"] * 5 + ["NO"] * 5
    assert declared({"x": [0.5] * 31, "y": labels}).classes == ("no", "Yes")


def test_one_shared_class_is_not_enough():
    with pytest.raises(InputError, match=r"fewer than two classes.*list `classes`"):
        declared({"x": [0.5] * 59, "y": ["no"] * 50 + ["yes"] * 9})


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        ([0, 1] * 50, [0.5, 0.25]),
        (list(range(10)) * 20, [55, 56]),
        ([0, 1, 2] * 30, ["ask", "n.k.", "?!"]),
        ([True, False] * 50, [2]),
        (["None", "unknown"] * 50, [3]),
        (["None", "unknown"] * 50, ["2020-01-02"]),
        (list(range(300)), [7, 10**6, 0.5]),
        ([i / 7 for i in range(100)], ["ask"] * 9),
    ],
)
def test_a_few_odd_values_change_no_kind(cells, odd):
    def study(values):
        return declared({"x": values, "z": [0.5] * len(values), "y": values})

    assert study(cells + odd) == study(cells)


def test_a_larger_source_in_which_one_unit_fills_a_column_does_not_decide_its_kind():
    small = {name: cells[:100] for name, cells in patients().items()} | {"extra": [1.5] * 100}
    assert declared(patients({"extra": "ask"}), small).columns["extra"].kind == "number"


@pytest.mark.parametrize("model", ["linear", "custom"])
@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("odd", [12, 500, 10**6, -1])
def test_one_odd_target_changes_no_classes(model, classes, odd):
    targets = np.append(np.arange(240) % classes, odd)
    study, notes = declare_arrays(Study(model=model), [(np.zeros((241, 2)), targets)])
    assert study.classes == tuple(map(str, range(classes)))
    assert study.read_from_data == ("label",)
    assert "list `classes`" in notes[-1]
