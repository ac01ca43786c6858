"""One odd record, and the sites' sizes, leave no trace in what a coordinator keeps or shows."""

import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy
from harness.cluster import HUB, Cluster
from harness.viewer import get
from support import attempts_before_rounds, hushfed, people, study

from hushfed import load

CATEGORY = "heliotrope"
EXTREME = 7.654321e27
# Above every round, bucket and year, and below every port that the system hands out.
ROWS = {"north": 10_243, "coast": 12_619}
COUNTS = [*ROWS.values(), sum(ROWS.values())]

NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?!\w)")
GROUPED = re.compile(r"(?<![\w.,])\d{1,3}(?:,\d{3})+(?!\d)")
HASH = re.compile(r"(?<![\w.])(?=\d*[a-f])[0-9a-f]{16,}(?!\w)")


def numbers_in(text):
    """Whole tokens, by value: digits inside a hash or after a decimal point are no number."""
    text = HASH.sub(" ", text)
    return [float(found.replace(",", "")) for found in NUMBER.findall(text) + GROUPED.findall(text)]


def numbers_of(path):
    """Binary files are decoded, as their bytes could spell anything. Any other must be text."""
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "numpy") as file:
            arrays = [file.get_tensor(name) for name in list(file.keys())]
            found = numbers_in(" ".join((file.metadata() or {}).values()))
        for array in arrays:
            text = array.dtype == np.uint8
            found += numbers_in(array.tobytes().decode()) if text else array.ravel().tolist()
        return found
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            return numbers_in(" ".join(database.iterdump()))
    if path.suffix in (".sqlite-wal", ".sqlite-shm"):  # read with their database
        return []
    return numbers_in(path.read_text())


def traces(folder):
    """(file, what was found in it). It opens databases, so give it a copy."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    found = {(path.name, CATEGORY) for path in files if CATEGORY.encode() in path.read_bytes()}
    for path in files:
        numbers = np.abs(numbers_of(path))
        found |= {(path.name, count) for count in COUNTS if count in numbers}
        if np.isclose(numbers, EXTREME, rtol=0.01).any():
            found.add((path.name, EXTREME))
    return found


def table(rows, seed, odd):
    records = [list(row) for row in zip(*people(rows, seed).values(), strict=True)]
    if odd:
        records[rows // 2] = [EXTREME, CATEGORY, "yes"]
    return "x,colour,y\n" + "".join(",".join(map(str, row)) + "\n" for row in records)


def collect(cluster, folder, *paths):
    shutil.copytree(cluster.root / HUB, folder, ignore=shutil.ignore_patterns("admin.sock"))
    (folder / "log").write_text(cluster.log(HUB))
    (folder / "status").write_text(str(cluster.overview()))
    for path in ("", "metrics", *paths):
        response = get(cluster.overview().page + path)
        assert response.status == 200
        (folder / f"served-{path.replace('/', '-')}").write_text(response.text)


def deploy(folder):
    """Copy what the coordinator keeps and shows, and a site's files. Gives the noised count."""
    kept = folder / "kept"
    data = {name: table(rows, rows, odd=name == "north") for name, rows in ROWS.items()}
    with Cluster() as cluster:
        cluster.read_apart = True
        cluster.start(*ROWS, data=data)
        # Nothing is declared, and the odd record is in every round.
        columns = {"x": "number", "colour": "category"}
        held = attempts_before_rounds(study(columns=columns)) + 6
        cluster.hold(HUB, held)  # in mid-training, while there is a checkpoint
        run = cluster.submit(columns=columns, sampling_rate=1, holdout=1e-9, min_sites=2)
        cluster.until(lambda: cluster.made(HUB) == held)
        collect(cluster, kept / "during")
        cluster.let_go(HUB)
        cluster.reaches(run, "finished")
        collect(cluster, kept / "after", f"runs/{run}/report.html")
        fetch = "train", "--attach", run, "--out", kept / "run", "--state", cluster.root / HUB
        done = hushfed(*fetch)
        (kept / "printed").write_text(done.stdout + done.stderr)
        (folder / "site").mkdir()
        for name in ("north.csv", "north.log"):
            shutil.copy(cluster.root / name, folder / "site")
        return load(kept / "run").metrics["private"]["people"]


@pytest.mark.long
def test_a_deployment_keeps_and_shows_no_trace(tmp_path):
    for folder in (tmp_path / name for name in "abc"):
        # About one run in forty, the noised count or an end of its interval is the true one.
        if COUNTS[2] not in deploy(folder).values():
            break
    kept = folder / "kept"
    searched = {path.name for path in kept.rglob("*")}
    assert {"checkpoint.safetensors", "ledger.sqlite", "run.json", "report.html"} <= searched
    assert traces(kept) == set()
    at_the_site = {("north.csv", CATEGORY), ("north.csv", EXTREME), ("north.log", ROWS["north"])}
    assert traces(folder / "site") >= at_the_site


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('{"rows":10243}', [10_243]),
        ("<td>12,619</td>", [12_619]),
        ("It has 10243.", [10_243]),
        ("1,22862,0.5", [22_862]),
        ('rows{site="north"} 1.0243e+04', [10_243]),
        ('{"max": -7.654e+27}', [EXTREME]),
        (f"{EXTREME:,.0f}", [EXTREME]),
        (f"cannot read '{CATEGORY}'", [CATEGORY]),
        ("0.10243 10243.5 110243 ab10243c 0000000007654e24", []),
    ],
)
def test_the_search_finds_a_copy_in_text_and_not_chance_digits(tmp_path, text, found):
    (tmp_path / "file").write_text(text)
    assert traces(tmp_path) == {("file", what) for what in found}


def test_the_search_finds_a_copy_in_weights_and_in_a_database(tmp_path):
    arrays = {"weights": np.float32([0.5, EXTREME]), "count": np.float64([ROWS["north"]])}
    safetensors.numpy.save_file(arrays, tmp_path / "a.safetensors", {"note": '{"rows": 12619}'})
    with closing(sqlite3.connect(tmp_path / "b.sqlite")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE entries (a, b, c)")
        database.execute("INSERT INTO entries VALUES (?, ?, ?)", (CATEGORY, EXTREME, COUNTS[2]))
        database.commit()
        found = traces(tmp_path)
    assert found == {
        *(("a.safetensors", what) for what in (EXTREME, *ROWS.values())),
        *(("b.sqlite", what) for what in (EXTREME, COUNTS[2])),
        ("b.sqlite-wal", CATEGORY),
    }
