"""A row of units or a second header is refused, and a record never is."""

import pandas as pd
import pytest
from support import hushfed

from hushfed import InputError, Study, simulate
from hushfed.task.data.reader import TableFile, read_apart
from hushfed.task.data.records import labelled
from hushfed.task.data.sources import source_reader
from hushfed.task.tables import read_table

RECORDS = [f"{20 + i % 17}.5,2020-01-{1 + i % 28:02},{'MF'[i % 3 == 0]},{i % 2}" for i in range(60)]
STUDY = {"label": "y", "classes": [0, 1], "columns": {"bmi": "number"}}
CAUSE = "row 1 looks like a row of units or a second header"


def written(folder, first, copies=1):
    path = folder / "site.csv"
    path.write_text("\n".join(["bmi,seen,sex,y", first, *RECORDS * copies]))
    return path


@pytest.mark.parametrize(
    "first", ["kg/m2,,,", "[kg/m²],yyyy-mm-dd,-,0/1", "%,,,", "BMI,Date seen,Sex,Readmitted"]
)
def test_units_and_second_headers_are_refused_from_any_source(tmp_path, first):
    path = written(tmp_path, first)
    for source in (path, pd.read_csv(path)):
        with pytest.raises(InputError, match=f"{CAUSE}.* under 'bmi'"):
            simulate(source, label="y")


def test_a_long_file_is_checked_too(tmp_path):
    with pytest.raises(InputError, match=CAUSE):
        read_table(written(tmp_path, "kg/m2,,,", copies=3000)).check_first_row()


def test_a_second_header_above_categories_alone_is_refused():
    table = read_table({"X1": ["sex", *"MF" * 20], "Y": ["died", *["no", "yes"] * 20]})
    with pytest.raises(InputError, match=f"{CAUSE}.*'sex' under 'X1'"):
        table.check_first_row()


@pytest.mark.parametrize(
    "first", ["ask,n.k.,F,", "ask,never,other,1", ">90,,,", ",,other,", "?,,,"]
)
def test_an_odd_record_is_kept(tmp_path, first):
    table = read_table(written(tmp_path, first))
    table.check_first_row()
    assert len(table) == 61


def test_init_and_check_name_the_cause(tmp_path):
    written(tmp_path, "kg/m2,,,")
    (tmp_path / "s.toml").write_text('label = "y"\nclasses = [0, 1]\n[columns]\nbmi = "number"')
    for command in ("init site.csv --label y", "check s.toml --data site.csv"):
        assert CAUSE in hushfed(*command.split(), cwd=tmp_path, expect=2).stderr


def test_a_site_refuses_the_file_when_it_starts_and_never_for_a_study(tmp_path):
    path, study = written(tmp_path, "kg/m2,,,"), Study().replace(**STUDY)
    with pytest.raises(InputError, match=CAUSE):
        read_apart(TableFile(data=path))
    for records in read_apart(TableFile(data=path, study=study))[1], source_reader(path)[1](study):
        assert labelled(records, study).sum() == 60
