"""A `where` can pick one person. Whether they are there changes nothing but a bounded sum."""

from unittest.mock import Mock

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with, scoring
from support import people, study

from hushfed import Study
from hushfed.client import site as site_module
from hushfed.client.clock import reading_tick
from hushfed.client.source import open_source
from hushfed.protos.messages import Failure
from hushfed.task.data import readings
from hushfed.task.jobs.evaluate.saved import SavedModel
from hushfed.task.jobs.table import job_for
from hushfed.task.models.rehearsal import declared_encoding
from hushfed.task.tables import mapping, table

pytestmark = pytest.mark.usefixtures("quick_reading")

ROWS = 120
COLUMNS = people(ROWS) | {"dose": np.arange(ROWS) / 8, "who": [f"p{n}" for n in range(ROWS)]}
NOBODY, ONE, EVERYONE = {"dose": [99]}, {"dose": [1]}, {"dose": {"at_least": 0}}


@pytest.mark.long(after=3)
@pytest.mark.parametrize("unit", [None, "who"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "mlp", "holdout": 0.3, "columns": {"x": "number"}},
        {"job": "estimate"},
        {"job": "describe"},
        {"job": "evaluate", "model": "linear", "by": "colour"},
    ],
)
def test_the_cohort_s_size_changes_no_refusal_shape_or_tick(tmp_path, monkeypatch, unit, settings):
    ticks = Mock(return_value=0)
    monkeypatch.setattr(site_module, "reading_tick", ticks)
    monkeypatch.setattr("hushfed.client.clock._fastest", lambda work: (work(), 0)[1])
    target, seen, sums = Target(tmp_path / "site", COLUMNS, unit=unit, max_rows=200), [], []
    for size, where in ((0, NOBODY), (1, ONE), (ROWS, EVERYONE)):
        declared = study(where=where, unit=unit, trust="local", **settings)
        if declared.job == "evaluate":  # its trials' zeros need not be the saved parameters
            declared = scoring(declared, SavedModel(encoding=declared_encoding(declared)), [1])
        plan = plan_with(declared, 2)
        assert not isinstance(target.offer(plan), Failure)
        data, schedule = target.site.prepared(plan)
        assert len(data.records) == size
        shown, found = [ticks.call_args.args[1:]], {}
        for stage, (query, parameters) in questions(declared).items():
            asked = data.statistic(stage, query.model_dump_json(), parameters)
            reply = target.ask(plan, stage, query, parameters, seed=0)
            assert form(reply) == ("float32", (asked.statistic.size,), True)
            shown.append((stage, form(reply), schedule.of(asked)))
            total = data.total(asked, target.site.random, schedule.of(asked)[0])
            found[stage] = np.linalg.norm(total) / asked.statistic.bound
        seen.append(shown)
        sums.append(found)
    assert seen[0] == seen[1] == seen[2]
    assert max(sums[0].values()) == 0 < max(sums[1].values()) <= 1
    assert target.site.fault is None


def questions(declared):
    return {stage: (q.query, q.parameters) for stage, q in job_for(declared).trials().items()}


@pytest.mark.parametrize("job", ["describe", "evaluate"])
def test_classes_without_a_label_are_refused_whoever_is_in_the_cohort(tmp_path, job):
    """Every row would fail the survey, and each takes time to drop."""
    target = Target(tmp_path / "site", COLUMNS, max_rows=200)
    for where in (NOBODY, ONE):
        settings = {"classes": [0, 1], "columns": {"x": "number"}, "model": "linear"}
        declared = Study(job=job, where=where, trust="local", **settings)
        if job == "evaluate":
            declared = scoring(declared, SavedModel(encoding=declared_encoding(declared)), [1])
        assert target.offer(plan_with(declared, 2)) is Failure.DATA_MISMATCH


def test_a_site_must_offer_the_columns_of_where(tmp_path):
    target = Target(tmp_path / "site", COLUMNS, columns=["x", "colour", "y"])
    for where in (NOBODY, ONE, {"who": "p1"}, {"no such": 1}):
        assert target.offer(plan_with(study(where=where, trust="local"), 2)) == Failure.COLUMN


def test_only_the_site_s_own_log_tells_of_an_empty_cohort(tmp_path, caplog):
    target = Target(tmp_path / "site", COLUMNS)
    offers = [target.offer(plan_with(study(where=w, trust="local"), 2)) for w in (ONE, NOBODY)]
    assert offers[0].content == offers[1].content
    assert caplog.text.count("no row has '99'") == caplog.text.count("cohort is empty") == 1
    assert "no usable label" not in caplog.text


def test_the_tick_for_reading_allows_for_conditions_on_dates():
    def tick(where):
        return reading_tick(plan_with(study(where=where), 9), 400_000, 2)

    assert tick(ONE) == tick(EVERYONE) == 4
    assert tick({"day": {"below": "2020-01-01"}}) == tick({"day": "2020-01-01"}) == 8


@pytest.mark.parametrize("entry", [{}, {"scale": 2}, {"missing": [3]}])
def test_no_condition_makes_a_site_parse_or_map_many_texts(tmp_path, monkeypatch, entry):
    monkeypatch.setattr(readings, "_FEW_TEXTS", 20)
    columns = COLUMNS | {"cost": [f"${n}" for n in range(ROWS)]}
    terms = {"mapping": {"columns": {"cost": entry}}, "columns": list(columns)}
    source = open_source(Target(tmp_path / "site", columns, **terms).site.policy)
    parsers = [Mock(wraps=table.read_number), Mock(wraps=table.text_key)]
    for module in (table, mapping):
        monkeypatch.setattr(module, "read_number", parsers[0])
        monkeypatch.setattr(module, "text_key", parsers[1])
    for condition in ({"at_most": 0}, {"none_of": "free"}):
        assert len(source.read(study(where={"cost": condition})))
    if entry:
        source.read(study(where={"cost": "2020-01-01"}))
    assert sum(parser.call_count for parser in parsers) < 20
