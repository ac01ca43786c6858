"""Each kind of file gives the run that its clean CSV gives, and a site reads it once."""

import gzip
import json
import sqlite3

import numpy as np
import pytest
from harness.formats import patients, rows_of, save, write_workbook
from harness.hostile import write_table
from support import hushfed, hushfed_json, people

from hushfed import Study, simulate
from hushfed.client import open_site
from hushfed.client.source import open_source
from hushfed.protos.messages import Refusal
from hushfed.task.data import reader
from hushfed.task.data.sources import site_records
from hushfed.task.errors import InputError
from hushfed.task.tables import read_table

PATIENTS = patients()
SETTINGS = {"label": "died", "seed": 1, "epsilon": 8, "rounds": 4, "model": "linear"}
STUDY = Study(
    label="died",
    classes=["no", "yes"],
    columns={"age": "number", "seen": "date", "ward": {"categories": ["Gériatrie", "Urgences"]}},
)
FILES = [
    *((f"north.{ending}", None) for ending in ("csv.gz", "xlsx", "xls", "dta", "sav", "xpt")),
    ("north.txt", "utf-16"),
    ("north.csv", "cp1252"),
]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = save(tmp_path_factory.mktemp("clean") / "north.csv", PATIENTS)
    run = simulate(path, **SETTINGS)
    return run, run.probabilities(path)


@pytest.mark.parametrize(("name", "written"), FILES)
def test_a_file_gives_the_run_of_its_clean_csv(tmp_path, clean, name, written):
    path = save(tmp_path / name, PATIENTS, written or "utf-8")
    given = {"encoding": written} if written == "cp1252" else {}
    run = simulate(path, **SETTINGS, **given)
    assert run.study == clean[0].study
    np.testing.assert_array_equal(run.parameters, clean[0].parameters)
    np.testing.assert_array_equal(run.probabilities(path, **given), clean[1])


@pytest.mark.parametrize("ignore", [[], ["score"]])
def test_a_repeated_column_that_is_not_used_changes_nothing(tmp_path, clean, ignore):
    path = save(tmp_path / "north.csv", PATIENTS | dict.fromkeys(["score", "Score"], range(240)))
    run = simulate(path, ignore=ignore, **SETTINGS)
    np.testing.assert_array_equal(run.parameters, clean[0].parameters)


def test_sheets_and_gzipped_files_name_their_sites(tmp_path):
    book = write_workbook(tmp_path / "a.xlsx", North=rows_of(PATIENTS), South=rows_of(PATIENTS))
    files = [f"{book}#North", f"{book}#South", save(tmp_path / "West.csv.gz", PATIENTS)]
    assert simulate(files, **SETTINGS).record.sites == ("North", "South", "West")


@pytest.mark.long
def test_a_deployed_site_trains_on_text_in_its_encoding(cluster):
    text = write_table(cluster.root / "own.csv", people(120)).read_text()
    cluster.start("north", data={"north": text}, terms=("--encoding", "latin-1"))
    cluster.reaches(cluster.submit(trust="local", rounds=2), "finished")
    assert "read as iso8859-1" in (cluster.root / "north.out").read_text()


def test_every_command_takes_an_encoding(tmp_path):
    save(tmp_path / "a.csv", PATIENTS, "cp1252")
    for command in (
        ["init", "a.csv", "--label", "died"],
        ["check", "study.toml", "--data", "a.csv"],
        ["simulate", "study.toml", "--data", "a.csv", "--rounds", "2", "--out", "run"],
        ["predict", "run", "a.csv"],
    ):
        hushfed(*command, "--encoding", "cp1252", cwd=tmp_path)
    assert "--encoding cp1252" in hushfed(*command, cwd=tmp_path, expect=2).stderr


def test_check_reads_a_database_through_a_function(tmp_path):
    with sqlite3.connect(tmp_path / "ward.db") as database:
        database.execute("CREATE TABLE visits (ag, died)")
        rows = zip(PATIENTS["age"], PATIENTS["died"], strict=True)
        database.executemany("INSERT INTO visits VALUES (?, ?)", rows)
    database.close()
    (tmp_path / "export.py").write_text(
        "import sqlite3\n"
        "def visits():\n"
        "    database = sqlite3.connect('ward.db')\n"
        "    database.row_factory = sqlite3.Row\n"
        "    return [dict(row) for row in database.execute('SELECT * FROM visits')]\n"
    )
    (tmp_path / "study.toml").write_text(
        'label = "died"\nclasses = ["no", "yes"]\n[columns]\nage = "number"'
    )
    check = "check", "study.toml", "--data", "export:visits"
    assert "ag" in hushfed_json(*check, cwd=tmp_path, expect=2)["proposed_mapping"]
    (tmp_path / "mapping.toml").write_text('[columns]\nag = "age"')
    found = hushfed_json(*check, "--mapping", "mapping.toml", cwd=tmp_path)
    assert (found["rows"], found["columns"][0]["missing"]) == (240, PATIENTS["age"].count(None))


@pytest.mark.parametrize("name", ["a.xlsx#South", "a.sav", "a.csv"])
def test_a_site_does_not_parse_a_slow_file_for_a_study(tmp_path, monkeypatch, name):
    monkeypatch.setattr("hushfed.client.source.read_apart", reader._read)
    path = tmp_path / name.partition("#")[0]
    if path.suffix == ".xlsx":
        write_workbook(path, North=rows_of(patients(20)), South=rows_of(PATIENTS))
    else:
        save(path, PATIENTS, "cp1252")
    site = open_site(tmp_path / "site", tmp_path / name, max_epsilon=1, encoding="cp1252")
    monkeypatch.setattr("hushfed.client.source.read_apart", None)  # nor twice when it starts
    source = open_source(site.policy)
    monkeypatch.setattr("hushfed.task.tables.sources._read_file", None)
    expected = site_records(read_table(PATIENTS), STUDY)
    np.testing.assert_equal(vars(source.read(STUDY)), vars(expected))
    path.write_bytes(b"")
    with pytest.raises(Refusal, match="has changed"):
        source.read(STUDY)


@pytest.mark.parametrize(("written", "given"), [("cp1252", "Windows-1252"), ("utf-16", None)])
def test_a_site_keeps_its_first_encoding(tmp_path, monkeypatch, written, given):
    monkeypatch.setattr("hushfed.client.source.read_apart", reader._read)
    path, state = save(tmp_path / "a.csv", PATIENTS, written), tmp_path / "site"
    open_site(state, path, max_epsilon=1, encoding=given)
    assert json.loads((state / "policy.json").read_text())["encoding"] == written
    assert open_site(state, path, max_epsilon=1).policy.encoding == written
    save(path, PATIENTS, "utf-16" if given else "utf-8")
    with pytest.raises(InputError, match=f"not {written.upper()} text"):
        open_site(state, path, max_epsilon=1)


@pytest.mark.parametrize(
    ("name", "written"), [("a.csv", "utf-8"), ("a.csv.gz", "utf-8"), ("a.csv", "utf-8-sig")]
)
def test_utf8_that_is_given_as_cp1252_is_refused_before_a_run(tmp_path, clean, name, written):
    path = save(tmp_path / name, PATIENTS, written)
    for start in (
        lambda: simulate(path, **SETTINGS, encoding="cp1252"),
        lambda: simulate(path, STUDY, encoding="cp1252"),
        lambda: clean[0].predict(path, encoding="cp1252"),
        lambda: open_site(tmp_path / "site", path, max_epsilon=1, encoding="cp1252"),
    ):
        with pytest.raises(InputError, match=r"is UTF-8 text.*--encoding utf-8"):
            start()


def test_only_the_check_minds_the_encoding_and_plain_ascii_passes_it(tmp_path):
    table = read_table(save(tmp_path / "a.csv", PATIENTS), encoding="cp1252")
    assert len(site_records(table, STUDY)) == len(PATIENTS["age"])
    plain = read_table(save(tmp_path / "b.csv", {"a": [1, 2], "b": [3, 4]}), encoding="cp1252")
    plain.check_encoding()


@pytest.mark.parametrize("ending", ["xlsx", "sav"])
def test_a_gzipped_file_that_is_not_text_is_not_blamed_on_its_encoding(tmp_path, ending):
    content = save(tmp_path / f"a.{ending}", PATIENTS).read_bytes()
    (tmp_path / "a.gz").write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match="Unpack it first"):
        read_table(tmp_path / "a.gz")
