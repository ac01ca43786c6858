"""`hushfed`, watched from outside its ledgers: python witness.py FILE ARGUMENT...

FILE gains a byte for each sum that a site computes, or each total that a coordinator noises.
While FILE.hold holds a number that this count has reached, the process keeps that result back.
MORE_JOBS is JSON that names jobs to add to the table.
A site reads its table without starting a process for that, unless READ_APART is set.
"""

import json
import os
import pkgutil
import runpy
import sys
import time
from pathlib import Path

from hushfed.client import source
from hushfed.client.data import SiteData
from hushfed.dp import gate
from hushfed.task.data import reader
from hushfed.task.jobs.table import JOBS


def watched(function, tally):
    def held():
        try:
            return tally.stat().st_size >= int(tally.with_suffix(".hold").read_text())
        except FileNotFoundError:
            return False

    def call(*arguments):
        result = function(*arguments)
        with tally.open("ab") as file:
            file.write(b".")
        while held():
            time.sleep(0.01)
        return result

    return call


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    tally = Path(sys.argv.pop(1))
    gate.add_noise, SiteData.total = watched(gate.add_noise, tally), watched(SiteData.total, tally)
    if not os.environ["READ_APART"]:
        source.read_apart = reader._read
    JOBS.update(
        {k: pkgutil.resolve_name(v) for k, v in json.loads(os.environ["MORE_JOBS"]).items()}
    )
    runpy.run_module("hushfed", run_name="__main__")
