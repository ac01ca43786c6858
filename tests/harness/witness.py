"""`hushfed`, watched from outside its ledgers: python witness.py FILE ARGUMENT...

FILE gains a byte for each sum that a site computes, or each total that a coordinator noises.
While FILE.hold holds a number that this count has reached, the process keeps that result back.
FILE.answers gains a line for each attempt that a site answers. FILE.fault names a stage and an act.
One answer in that stage is kept back until FILE.waiting is removed; then "flap" drops the link, and
"lie" spoils the sum.
MORE_JOBS is JSON that names jobs to add to the table.
A site reads its table without starting a process for that, unless READ_APART is set.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path

from hushfed.client import answer, connection, source
from hushfed.client.data import SiteData
from hushfed.dp import gate
from hushfed.protos.frames import FrameError
from hushfed.task.data import reader
from hushfed.task.jobs.table import JOBS


def watched(function, tally):
    def held():
        try:
            return tally.stat().st_size >= int(tally.with_suffix(".hold").read_text("utf-8"))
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


def add_faults(tally):
    release, to_frames, flapping = answer._release, connection.to_frames, []
    fault, waiting = tally.with_suffix(".fault"), tally.with_suffix(".waiting")

    def faulty_release(site, plan, request):
        values = release(site, plan, request)
        if request.dry:
            return values
        with tally.with_suffix(".answers").open("a", encoding="utf-8") as file:
            file.write(f"{plan.key} {request.stage} {request.attempt}\n")
        stage, _, act = (fault.read_text("utf-8") if fault.exists() else "").partition(" ")
        if stage != request.stage:
            return values
        fault.rename(waiting)
        while waiting.exists():
            time.sleep(0.01)
        flapping.extend([act] * (act == "flap"))
        return values[::-1] * 100_000 if act == "lie" else values

    def faulty_frames(message):
        if flapping:
            raise FrameError(flapping.pop())
        return to_frames(message)

    answer._release, connection.to_frames = faulty_release, faulty_frames


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    tally = Path(sys.argv.pop(1))
    gate.add_noise, SiteData.total = watched(gate.add_noise, tally), watched(SiteData.total, tally)
    add_faults(tally)
    if not os.environ["READ_APART"]:
        source.read_apart = reader._read
    JOBS.update(json.loads(os.environ["MORE_JOBS"]))
    runpy.run_module("hushfed", run_name="__main__")
