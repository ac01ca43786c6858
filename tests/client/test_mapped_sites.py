"""A site keeps its mapping, which cannot widen what it offers or change its unit."""

from types import SimpleNamespace

import numpy as np
import pytest
import tomli_w
from harness.cluster import HUB
from harness.hostile import Target, plan_with, write_table
from support import hushfed, people, study

from hushfed import InputError
from hushfed.cli.steward import offer_facts
from hushfed.client import open_site
from hushfed.client.source import open_source
from hushfed.client.state.folder import SiteFolder
from hushfed.task.data.sources import site_records
from hushfed.task.jobs.screening.counts import ScreeningQuery
from hushfed.task.tables import read_table

CLEAN = people(120)
OWN = {
    "x": CLEAN["x"],
    "Farbe": np.where(CLEAN["colour"] == "red", "rot", "blau"),
    "y": CLEAN["y"],
    "patient_id": np.arange(120) * 7 % 1000,
    "visit": np.arange(120) // 2,
}
COLOUR = {"Farbe": {"name": "colour", "values": {"rot": "red", "blau": "blue"}}}
QUICK = pytest.mark.usefixtures("quick_reading")


def opened(tmp_path, entries=None, data=OWN, **terms):
    path, mapping = write_table(tmp_path / "a.csv", data), entries and {"columns": entries}
    return open_site(tmp_path / "site", path, max_epsilon=1000, mapping=mapping, **terms).policy


def test_a_site_stores_its_mapping_and_reads_and_checks_through_it(tmp_path):
    file = tmp_path / "m.toml"
    file.write_text('columns.Farbe = { name = "colour", values = { rot = "red", blau = "blue" } }')
    Target(tmp_path / "site", OWN, mapping=file)
    file.unlink()
    folder, declared = SiteFolder(tmp_path / "site"), study(where={"colour": "red"})
    records = open_source(folder.propose()).read(declared)
    np.testing.assert_equal(vars(records), vars(site_records(read_table(CLEAN), declared)))
    facts = offer_facts(folder, SimpleNamespace(plan=plan_with(declared, 2), offered=""))
    assert (facts["check"]["usable_rows"], facts["cohort"]) == (len(records), "colour is red")


@QUICK
def test_a_new_mapping_is_changed_data_and_the_offer_follows_its_names(tmp_path):
    plain, mapped, again = opened(tmp_path), opened(tmp_path, COLOUR), opened(tmp_path)
    (tmp_path / "empty.toml").touch()
    cleared = open_site(
        tmp_path / "site", tmp_path / "a.csv", max_epsilon=1000, mapping=tmp_path / "empty.toml"
    ).policy
    assert plain.columns == cleared.columns == ("x", "Farbe", "y", "visit")
    assert mapped.columns == again.columns == ("x", "colour", "y", "visit")
    digests = [open_source(policy).digest for policy in (plain, cleared, mapped, again)]
    assert digests[0] == digests[1] != digests[2] == digests[3]


@QUICK
def test_a_renamed_identifier_is_not_offered(tmp_path):
    assert "score" not in opened(tmp_path, {"patient_id": "score"}).columns
    without_x = {name: values for name, values in OWN.items() if name != "x"}
    assert "x" not in opened(tmp_path, {"patient_id": "x"}, without_x).columns
    assert opened(tmp_path, {"patient_id": "score"}, columns=["score"]).columns == ("score",)


@QUICK
def test_a_renamed_id_that_repeats_is_still_found(tmp_path):
    with pytest.raises(InputError, match="Give --unit score"):
        opened(tmp_path, {"patient_id": "score"}, OWN | {"patient_id": OWN["visit"]})


@QUICK
def test_the_unit_stays_the_column_that_the_ledger_speaks_of(tmp_path):
    mapping = {"columns": COLOUR | {"patient_id": "who"}}
    target = Target(tmp_path / "site", OWN, unit="who", mapping=mapping)
    plan = plan_with(study(unit="who", trust="local"), 2)
    assert len(target.ask(plan, "screening", ScreeningQuery(columns={0: ()})))
    with pytest.raises(InputError, match="spending is for the unit patient_id"):
        opened(tmp_path, {"visit": "who"})
    for entry in ({"values": {"7": "14"}}, {"scale": 2}):
        with pytest.raises(InputError, match="not recode or scale"):
            opened(tmp_path, {"patient_id": {"name": "who"} | entry})
    with pytest.raises(InputError, match="so use that name"):
        opened(tmp_path, {"patient_id": "person"}, unit="patient_id")
    assert opened(tmp_path, {"patient_id": "person"}, unit="person").unit == "person"


def test_a_deployed_site_answers_for_a_cohort_through_its_mapping(cluster):
    (file := cluster.root / "m.toml").write_text(tomli_w.dumps({"columns": COLOUR}))
    data = {"north": write_table(cluster.root / "own.csv", OWN).read_text()}
    cluster.start("north", data=data, terms=("--mapping", str(file)))
    run = cluster.submit(where={"colour": ["red", "green"]}, trust="local", rounds=2)
    cluster.reaches(run, "finished")
    hushfed("verify", cluster.folder(run) / "result")
    assert "no row has 'green'" in cluster.log("north")
    assert "no row has" not in cluster.log(HUB)


def test_arrays_take_no_mapping(tmp_path):
    with pytest.raises(InputError, match="arrays have no columns"):
        open_site(tmp_path, (np.eye(2), [0, 1]), max_epsilon=1, mapping={"columns": COLOUR})
