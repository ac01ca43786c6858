"""A run reads new rows as it read its own."""

import json
from datetime import date, timedelta

import numpy as np
import pytest
from support import hushfed_json

from hushfed import InputError, load, simulate
from hushfed.task.tables import read_table

RANDOM = np.random.default_rng(0)
DAYS = [date(2020, 1, 1) + timedelta(int(day)) for day in RANDOM.integers(0, 365, 3000)]
DOSES = RANDOM.uniform(1, 9, 3000)
DATA = {
    "seen": [day.strftime("%m/%d/%Y") for day in DAYS],
    "dose": [f"{dose:.3f}".replace(".", ",") for dose in DOSES],
    "y": [day.month / 12 + dose / 9 > 1.1 for day, dose in zip(DAYS, DOSES, strict=True)],
}
SETTINGS = {"label": "y", "epsilon": 8, "rounds": 30, "seed": 0}
PLAIN = {"seen": ["2020-01-12", "2020-12-01"], "dose": [4.125, 5.125]}
AS_TRAINED = {"seen": ["01/12/2020", "12/01/2020"], "dose": ["4,125", "5,125"]}
OTHERWISE = {"seen": ["12/01/2020", "01/12/2020"], "dose": ["4.125", "5.125"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading") / "run"
    simulate(DATA, date_order="mdy", decimal=",", **SETTINGS).save(folder)
    return folder


def test_the_settings_are_remembered_and_can_be_overridden(folder):
    run, other = load(folder), {"decimal": ".", "date_order": "dmy"}
    right = run.probabilities(PLAIN)
    assert (run.probabilities(AS_TRAINED) == right).all()
    assert (run.probabilities(OTHERWISE, **other) == right).all()
    assert (run.probabilities(read_table(OTHERWISE, **other)) == right).all()
    assert run.predict(AS_TRAINED).tolist() == [False, True]
    assert run.predict(OTHERWISE, **other).tolist() == [False, True]
    assert "mdy" not in (folder / "study.toml").read_text()
    assert json.loads((folder / "run.json").read_text())["date_order"] == "mdy"


def test_the_command_does_the_same(folder, tmp_path):
    right = load(folder).probabilities(PLAIN)[:, 1]
    for rows, options in ((AS_TRAINED, ""), (OTHERWISE, "--decimal . --date-order dmy")):
        lines = ["seen|dose", *map("|".join, zip(*rows.values(), strict=True))]
        (tmp_path / "new.csv").write_text("\n".join(lines))
        found = hushfed_json("predict", str(folder), "new.csv", *options.split(), cwd=tmp_path)
        assert found["probability_True"] == pytest.approx(right, abs=1e-7)


def test_a_table_that_was_opened_with_settings_passes_them_on():
    run = simulate(read_table(DATA, date_order="mdy", decimal=","), **SETTINGS)
    assert (run.probabilities(AS_TRAINED) == run.probabilities(PLAIN)).all()


@pytest.mark.parametrize(
    ("given", "asked"),
    [({"decimal": ","}, 'date_order="mdy"'), ({"date_order": "mdy"}, 'decimal=","')],
)
def test_an_error_names_the_keyword(given, asked):
    with pytest.raises(InputError, match=asked):
        simulate(DATA, **given, **SETTINGS)
