"""`predict`: its `--keep`, and its notes on rows that are coded another way."""

import csv
import io

import pytest
from support import hushfed as command
from support import hushfed_json, people, study

import hushfed

IDS = ["007", "=1+1", "", "12345678901234567890", "Zoë, M"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keep")
    hushfed.simulate(people(500), study(), seed=0).save(folder / "run")
    rows = [[who, n, "red", "x"] for n, who in enumerate(IDS)]
    with (folder / "new.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["Patient ID", "x", "colour", "prediction"], *rows[:2], []])
        csv.writer(file).writerows(rows[2:])
    return folder


def test_ids_come_through_as_written_beside_their_own_predictions(folder):
    arguments = "predict", "run", "new.csv", "--keep", "patient id", "--keep", "x"
    found = hushfed_json(*arguments, cwd=folder)
    assert (found.pop("patient id"), found.pop("x")) == (IDS, list("01234"))
    assert found == hushfed_json(*arguments[:3], cwd=folder)
    header, *rows = csv.reader(io.StringIO(command(*arguments, cwd=folder).stdout))
    assert header[:3] == ["patient id", "x", "prediction"]
    assert [row[0] for row in rows] == ["007", "'=1+1", *IDS[2:]]


@pytest.mark.parametrize(("name", "message"), [("who", "no column"), ("prediction", "clash")])
def test_a_column_that_cannot_be_kept_is_named(folder, name, message):
    done = command("predict", "run", "new.csv", "--keep", name, cwd=folder, expect=2)
    assert (done.stdout, message in done.stderr) == ("", True)


@pytest.mark.parametrize("model", ["additive", "linear"])
def test_codes_in_place_of_learned_categories_are_noted(tmp_path, caplog, model):
    rows = {"sex": ["male", "female"] * 500, "y": [0, 1] * 500}
    run = hushfed.simulate(rows, label="y", model=model, epsilon=8, rounds=2, seed=0)
    caplog.clear()
    run.predict(rows)
    assert not caplog.messages
    run.predict({"sex": [1, 2]})
    assert "In 'sex' of the table: most values are unrecognised" in caplog.text
    run.save(tmp_path / "run")
    (tmp_path / "new.csv").write_text("sex,id\n1,a\n2,b\n")
    assert command("predict", "run", "new.csv", cwd=tmp_path).stderr.count("unrecognised") == 1
