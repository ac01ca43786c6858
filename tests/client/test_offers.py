"""A site refuses what it cannot do before anything is charged, even the count of its size."""

import json
import os
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from harness.hostile import Target, plan_with, write_table
from support import deliver, people, study

from hushfed.protos.messages import Failure, Request
from hushfed.task.data import memory
from hushfed.task.jobs.table import job_for

pytestmark = pytest.mark.usefixtures("quick_reading")
TRUSTS = "central", "local", "distributed"


def ledger_is_empty(target):
    with target.site.guard.folder.ledger() as ledger:
        return not list(ledger.entries())


def as_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("trust", TRUSTS)
@pytest.mark.parametrize(
    "change",
    [
        lambda path: write_table(path, people(101)),
        lambda path: path.write_text(path.read_text().replace("red", "RED", 1)),
        lambda path: path.unlink(),
        lambda path: (path.unlink(), path.mkdir()),
        as_a_pipe,
    ],
    ids=["longer", "as long", "deleted", "a folder", "a pipe"],
)
def test_a_table_that_has_changed(tmp_path, trust, change):
    target = Target(tmp_path / "site", people(100), trust="central")
    change(tmp_path / "site.csv")
    assert target.offer(plan_with(study(trust=trust), 5)) is Failure.DATA_CHANGED
    assert ledger_is_empty(target)


def test_a_table_that_was_saved_again_as_it_was_has_not_changed(tmp_path):
    target = Target(tmp_path / "site", people(100))
    (tmp_path / "site.csv").unlink()
    write_table(tmp_path / "site.csv", people(100))
    assert not isinstance(target.offer(plan_with(study(trust="local"), 5)), Failure)
    assert not ledger_is_empty(target)


def test_a_small_table_is_neither_parsed_nor_hashed_in_its_short_tick(tmp_path, monkeypatch):
    """Either would take longer for one person's long notes."""
    target = Target(tmp_path / "site", people(100))
    path = tmp_path / "site.csv"
    path.write_bytes(path.read_bytes())
    assert not isinstance(target.offer(plan_with(study(trust="local"), 50)), Failure)
    for slow in ("tables.Table.reading", "tables.Table.keys"):
        monkeypatch.setattr(f"hushfed.task.{slow}", Mock(side_effect=AssertionError))
    monkeypatch.setattr("hushfed.client.source._digest", Mock(side_effect=AssertionError))
    for kind in ("number", "date", "category"):
        columns = {name: {"kind": kind, "missing": ["?"]} for name in ("x", "colour")}
        plan = plan_with(
            study(
                trust="local",
                columns=columns,
                where={"x": {"at_least": 0}} if kind == "number" else {},
            ),
            50,
        )
        assert len(target.site.prepared(plan)[0].records) > 30


def test_no_row_decides_the_tick_for_reading_or_how_the_others_are_read(tmp_path, monkeypatch):
    """One row more, and the site no longer holds its table in memory."""
    monkeypatch.setattr("hushfed.client.source._MOST_HELD_CELLS", 100 * len(rows := people(101)))
    monkeypatch.setattr("hushfed.client.site.reading_tick", ticks := Mock(return_value=0))
    plan, found = plan_with(study(trust="local"), 5), []
    for count in (100, 101):
        target = Target(tmp_path / str(count), {name: own[:count] for name, own in rows.items()})
        found.append(target.site.prepared(plan)[0].records)
    assert [call.args[3] for call in ticks.mock_calls] == [False, False]
    assert np.array_equal(found[0].numbers, found[1].numbers[:100], equal_nan=True)
    assert np.array_equal(found[0].codes, found[1].codes[:100])


@pytest.mark.parametrize("trust", TRUSTS)
def test_a_model_that_does_not_fit(tmp_path, monkeypatch, trust):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2**30)
    target = Target(tmp_path / "site", people(100), trust="central")
    for hidden in ([4096, 4096], [8192] * 16):
        plan = plan_with(study(trust=trust, model="mlp", hidden=hidden), 5)
        assert target.offer(plan) is Failure.MEMORY
    assert ledger_is_empty(target)
    assert not isinstance(target.offer(plan_with(study(trust=trust, model="mlp"), 5)), Failure)


def test_a_reply_takes_no_more_than_its_job_said(tmp_path):
    declared = study(trust="local", model="mlp", hidden=[3000, 3000])
    target, job = Target(tmp_path / "site", people(20)), job_for(declared)
    question = job.trials()["training"]
    tracemalloc.start()
    try:
        reply = target.ask(plan_with(declared, 5), "training", question.query, question.parameters)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(reply) == len(question.parameters)
    assert peak < job.memory_needed() < 3 * peak


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "123456\n"}),
        ("0::/", {"memory.max": "123456\n"}),
        ("5:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "123456\n"}),
    ],
)
def test_a_container_s_limit_counts(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.memory_limit() == 123456


def test_an_offer_with_countless_faults_is_logged_in_a_few_lines(tmp_path, caplog):
    target, plan = Target(tmp_path / "site", people(100)), plan_with(study(trust="distributed"), 50)
    target.offer(plan)
    assert target.offer(plan, '{"keys":[],"honest":[' + "0," * 100_000 + "0]}") is not None
    query = '{"encoding":{},"knots":[' + '"",' * 100_000 + "0]}"
    assert Failure.of(deliver(target.site, Request(plan.text, "scores", query, 1))) is not None
    assert caplog.text.count("refused a request") == 2
    assert len(caplog.text) < 5000


def changed(plan, **study):
    fields = json.loads(plan.text)
    return json.dumps(fields | {"study": fields["study"] | study})


@pytest.mark.parametrize(
    "make",
    [
        lambda _: {"encoding": {"categories": {"k" * 20_000: [""] * 10_000}}},
        lambda _: {"encoding": {}, "knots": [""] * 100_000},
        lambda _: {"encoding": {"categories": dict.fromkeys(map(str, range(40_000)), 0)}},
        lambda plan: changed(plan, columns={"k" * 20_000: {"categories": [[]] * 5000}}),
        lambda plan: changed(plan, read_from_data=[0] * 100_000),
    ],
)
def test_a_small_request_with_countless_faults_takes_little_memory(tmp_path, make):
    target, plan = Target(tmp_path / "site", people(100)), plan_with(study(trust="local"), 50)
    target.offer(plan)
    text = make(plan)
    query = isinstance(text, dict)
    request = Request(plan.text, "scores", json.dumps(text), 1) if query else Request(text)
    tracemalloc.start()
    try:
        assert Failure.of(deliver(target.site, request)) is Failure.BAD_QUERY
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


def test_a_refused_request_cannot_write_a_line_of_its_own_in_the_log(tmp_path, caplog):
    target, plan = Target(tmp_path / "site", people(100)), plan_with(study(trust="local"), 50)
    forged = "x\nINFO accepted run \x1b[2K"
    long_name = json.loads(plan.text)
    long_name["releases"][0] |= {"purpose": forged * 10_000, "count": 0}
    for text in changed(plan, columns={forged: {"kind": "?"}}), json.dumps(long_name):
        caplog.clear()
        assert Failure.of(deliver(target.site, Request(text))) is Failure.BAD_QUERY
        (line,) = caplog.messages
        assert "accepted run" in line
        assert line.isprintable()
        assert len(line) < 500
