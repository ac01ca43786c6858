import csv
import io
import subprocess
import sys

import pandas as pd
import pytest
from support import hushfed, hushfed_json, people

TWENTY_ROWS = "x,y\n" + "1.5,a\n2,b\n" * 10


@pytest.fixture
def frame():
    return pd.DataFrame(people(3000)).round(2).assign(patient_id=range(3000))


def test_with_no_argument_it_trains_on_an_example_that_it_calls_made_up(tmp_path):
    done = hushfed("simulate", cwd=tmp_path)
    assert "made-up" in done.stderr
    assert "ε so far" in done.stderr
    assert "ε = 1, δ = 1e-06" in done.stdout
    (folder,) = (tmp_path / "runs").iterdir()
    assert len((folder / "history.csv").read_text().splitlines()) == 1 + 40


def test_from_a_sample_to_predictions(tmp_path, frame):
    frame["y"] = frame["y"].replace({"yes": "=1+1"})
    frame.to_csv(tmp_path / "site.csv", index=False)
    done = hushfed("init", "site.csv", "--label", "Y", cwd=tmp_path)
    assert "treated as public" in done.stderr
    assert "Left out 'patient_id'" in done.stderr
    assert "red" not in (tmp_path / "study.toml").read_text().split("[columns]")[1]
    hushfed("init", "site.csv", "--label", "y", cwd=tmp_path, expect=2)

    found = hushfed_json("check", "study.toml", "--data", "site.csv", cwd=tmp_path)
    assert (found["usable_rows"], found["unused_columns"]) == (3000, ["patient_id"])
    planned = hushfed_json("plan", "study.toml", cwd=tmp_path)
    arguments = "study.toml", "--data", "site.csv", "--out", "run", "--compare", "--seed", 0
    result = hushfed_json("simulate", *arguments, cwd=tmp_path)
    assert (result["releases"], result["epsilon"]) == (planned["releases"], planned["epsilon"])
    assert result["comparison"]["no privacy, site-1 alone"]["auc"] > 0.85
    assert not any(b"no privacy" in path.read_bytes() for path in (tmp_path / "run").iterdir())

    rows = list(csv.reader(io.StringIO(hushfed("predict", "run", "site.csv", cwd=tmp_path).stdout)))
    assert rows[0] == ["prediction", "probability_=1+1", "probability_no"]
    assert {row[0] for row in rows[1:]} == {"'=1+1", "no"}
    assert (frame["y"] == [row[0].lstrip("'") for row in rows[1:]]).mean() > 0.8


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_model(tmp_path, frame):
    frame.to_csv(tmp_path / "clean.csv", index=False)
    messy = frame[["y", "patient_id", "colour", "x"]].rename(columns={"x": " X "})
    messy["colour"] = messy["colour"].str.upper()
    body = messy.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "messy.csv").write_bytes(f"\ufeffExport\r\n\r\n{body};;;\r\n".encode())
    frame.to_parquet(tmp_path / "table.parquet")
    weights = set()
    for name in ("clean.csv", "messy.csv", "table.parquet"):
        arguments = "--data", name, "--label", "y", "--seed", 1, "--rounds", 5, "--out", name[0]
        assert "No guarantee" in hushfed("simulate", *arguments, cwd=tmp_path).stdout
        weights.add((tmp_path / name[0] / "model.safetensors").read_bytes())
    assert len(weights) == 1


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("", [], "empty"),
        ("x,z\n1,a\n2,b\n", [], "'y'"),
        ("x,y\n" + "1.5,a\n2,a\n" * 10, [], "only one class"),
        ("x,y\n1.5,a\n2,b\n", [], "fewer than 10 units"),
        (TWENTY_ROWS, ["--seed", "0"], "too few records"),
        (TWENTY_ROWS, ["--epsilon", "nan"], "epsilon"),
        (TWENTY_ROWS, ["--test", "t.csv"], "also training data"),
        (TWENTY_ROWS, ["--out", "."], "never overwritten"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(tmp_path, content, arguments, cause):
    (tmp_path / "t.csv").write_text(content)
    done = hushfed(
        "simulate", "--data", "t.csv", "--label", "y", *arguments, cwd=tmp_path, expect=2
    )
    assert cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("hushfed.cli", "numpy flwr pydantic"), ("hushfed.dp", "flwr duckdb hushfed.task")],
)
def test_light_imports_stay_light(module, heavy):
    script = f"import sys, {module}; print(*set({heavy.split()}) & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


def test_every_command_that_reads_a_table_stops_at_an_id_that_repeats(tmp_path, frame):
    frame.assign(patient_id=frame["patient_id"] // 3).to_csv(tmp_path / "t.csv", index=False)
    init = "init", "t.csv", "--label", "y", "--ignore", "patient_id"
    simulate = "simulate", "--data", "t.csv", "--label", "y", "--rounds", 1
    check = "check", "plain.toml", "--data", "t.csv"
    (tmp_path / "plain.toml").write_text(
        'label = "y"\nclasses = ["no", "yes"]\ncolumns = { x = "number" }'
    )
    for command in (init, simulate, check):
        message = hushfed(*command, cwd=tmp_path, expect=2).stderr
        assert "--unit patient_id" in message
        assert "--rows-are-people" in message
        hushfed(*command, "--rows-are-people", cwd=tmp_path)
    assert hushfed_json(*check, "--unit", "patient_id", cwd=tmp_path)["units"] == 1000
    assert hushfed_json("check", "study.toml", "--data", "t.csv", cwd=tmp_path)["units"] == 3000


def test_init_writes_the_same_study_with_one_odd_person_as_without(tmp_path, frame):
    frame["empty"] = None
    frame.to_csv(tmp_path / "without.csv", index=False)
    odd = {"x": "refused", "y": "kuru", "patient_id": 3000, "empty": "7", "own": "1"}
    pd.concat([frame, pd.DataFrame([odd])]).to_csv(tmp_path / "with.csv", index=False)
    notes = [
        hushfed("init", f"{name}.csv", "--label", "y", "--out", name, cwd=tmp_path).stderr
        for name in ("without", "with")
    ]
    assert ["list `classes`" in text for text in notes] == [False, True]
    assert (tmp_path / "with").read_text() == (tmp_path / "without").read_text()
    assert 'read_from_data = ["columns", "label"]' in (tmp_path / "with").read_text()
