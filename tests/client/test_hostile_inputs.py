"""What a study's inputs, and one odd record in a site's arrays or file, can do at that site."""

from unittest.mock import Mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from harness.hostile import Target, plan_with

from hushfed import Study
from hushfed.protos.messages import Failure
from hushfed.task.errors import InputError
from hushfed.task.tables import read_table

pytestmark = pytest.mark.usefixtures("quick_reading")

Y = np.arange(2000) % 2
PIXELS = {"image": np.ones((len(Y), 1000), np.uint8), "age": np.ones(len(Y))}


def plan(**keys):
    return plan_with(Study(classes=[0, 1], trust="local", **keys), 50)


def one_input(name, shape, kind):
    return plan(inputs={name: {"shape": shape, "type": kind}})


@pytest.mark.parametrize("data", [(PIXELS, Y), {"x": Y, "y": Y}], ids=["arrays", "table"])
def test_made_up_shapes_do_not_make_a_site_wait(tmp_path, monkeypatch, data):
    monkeypatch.setattr("hushfed.client.site.reading_tick", ticks := Mock(return_value=0))
    target = Target(tmp_path / "site", data)
    for offer in one_input("image", [10**6], "uint8"), plan(input_shape=[10**6]):
        assert target.offer(offer) is Failure.DATA_MISMATCH
    ticks.assert_not_called()


def test_wider_types_must_fit_in_memory(tmp_path, monkeypatch):
    target = Target(tmp_path / "site", (PIXELS, Y))
    monkeypatch.setattr("hushfed.client.site.check_memory", lambda job: None)  # the model's
    monkeypatch.setattr("hushfed.task.data.memory.memory_limit", lambda: 280 << 20)
    assert target.offer(one_input("image", [1000], "float64")) is Failure.MEMORY
    assert not isinstance(target.offer(one_input("image", [1000], "uint8")), Failure)


@pytest.mark.parametrize("first", ["17", "x17"])
def test_no_study_can_try_a_field_of_text_as_numbers(tmp_path, first):
    records = np.rec.fromarrays([Y, [first, *["x12"] * (len(Y) - 1)]], names=["age", "mrn"])
    target = Target(tmp_path / "site", (records, Y))
    assert target.offer(one_input("mrn", [], "float32")) is Failure.DATA_MISMATCH
    assert not isinstance(target.offer(one_input("age", [], "float32")), Failure)


@pytest.mark.parametrize("usual", [12, 0.5, np.nan, True])
@pytest.mark.parametrize("odd", ["n/a", "17"])
def test_one_odd_cell_does_not_decide_which_inputs_a_site_has(tmp_path, usual, odd):
    """NumPy turns all of the field into text. Left out, it would be refused to a study for free."""
    parts = {"age": Y, "dose": [odd, *[usual] * (len(Y) - 1)]}
    for inputs in parts, np.rec.fromarrays([*parts.values()], names=[*parts]):
        with pytest.raises(InputError, match="'dose' holds numbers as text"):
            Target(tmp_path / "site", (inputs, Y))


def test_an_input_that_is_no_number_is_refused_before_any_study(tmp_path):
    with pytest.raises(InputError, match="must be numbers in every example"):
        Target(tmp_path / "site", (np.array([[None], [1.0]]), Y[:2]))


@pytest.mark.parametrize("first", [0.0, -0.0])
@pytest.mark.parametrize("code", [0.0, -0.0])
def test_one_negative_zero_takes_no_label_from_the_other_rows(tmp_path, first, code):
    readstat = pytest.importorskip("pyreadstat", reason="needs the extra hushfed[stats]")
    frame, labels = pd.DataFrame({"smokes": [first, 0, 0, 1, 0, 1]}), {code: "no", 1: "yes"}
    readstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels={"smokes": labels})
    read = read_table(tmp_path / "a.sav").categories("smokes")
    assert [read.keys[n] for n in read.codes] == ["no", "no", "no", "yes", "no", "yes"]


@pytest.mark.parametrize("note", [None, "called back"])
def test_a_note_before_a_record_does_not_offer_its_cells_as_columns(tmp_path, note):
    book = openpyxl.Workbook()
    book.active.append([None, "ward", "sex"])
    for n in range(40):
        book.active.append([None if n else note, ("east", "west")[n % 2], "fmm"[n % 3]])
    book.save(tmp_path / "a.xlsx")
    assert Target(tmp_path / "site", tmp_path / "a.xlsx").site.policy.columns == ("ward", "sex")
