"""`predict` on a million rows, beside DuckDB reading the same file and writing three columns."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import hushfed
from benchmarks.harness import HUSHFED, Row, Timing, run_process, side_by_side
from benchmarks.scale import LABEL, ROWS, write_table

TRAINING_ROWS = 30_000
TURNS = 3
# The most times DuckDB's. Importing and DuckDB's own reading already take nearly twice.
MOST = {"csv": 5, "parquet": 6}
# A prediction depends on every column, so the peer must read them all.
PEER = """
import sys, duckdb
duckdb.execute(f'''
    COPY (
        SELECT if(chance < 0.5, 'no', 'yes'), round(1 - chance, 8), round(chance, 8)
        FROM (SELECT hash(*COLUMNS(*)) / 2 ** 64 AS chance FROM '{sys.argv[1]}')
    ) TO '/dev/stdout' (FORMAT csv)
''')
"""


def run() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_table(sample := folder / "sample.csv", TRAINING_ROWS)
        run_process(
            HUSHFED, "simulate", "--data", sample, "--label", LABEL, "--out", folder / "run"
        )
        write_table(text := folder / "rows.csv", ROWS)
        duckdb.read_csv(text).write_parquet(str(folder / "rows.parquet"))
        for ending, most in MOST.items():
            file = folder / f"rows.{ending}"
            ours = partial(_seconds, HUSHFED, "predict", folder / "run", file)
            theirs = partial(_seconds, sys.executable, "-c", PEER, file)
            took = side_by_side({"ours": ours, "theirs": theirs}, TURNS)
            ratio = took["ours"] / took["theirs"]
            yield Row(
                f"`predict`, {ROWS:,} rows of {ending}, whole process",
                str(Timing(took["ours"])),
                str(Timing(took["theirs"], f"DuckDB {duckdb.__version__}")),
                f"{ratio:.1f} times as long",
                f"at most {most}",
                ratio <= most,
            )
        saved = hushfed.load(folder / "run")
        for source, rows in (("a CSV file", text), ("a data frame", duckdb.read_csv(text).df())):
            start = time.perf_counter()
            saved.predict_proba(rows)
            took_here = Timing(time.perf_counter() - start)
            yield Row(f"`Run.predict_proba`, {ROWS:,} rows of {source}", str(took_here))


def _seconds(*command: str | Path) -> float:
    finished = run_process(*command)
    if (lines := finished.output.count("\n")) != ROWS + 1:
        raise RuntimeError(f"{command[0]} wrote {lines:,} lines")
    return finished.seconds
