"""The site has the last word, against a coordinator that asks for whatever it likes."""

import json
import shutil

import pytest
from support import deliver, hushfed, hushfed_json, people, site, study

from hushfed.client.guard import Guard
from hushfed.client.state.folder import SiteFolder
from hushfed.protos.messages import Failure, Request, closes_ledger
from hushfed.task.errors import InputError, Refused
from hushfed.task.protocol.plan import make_plan

SURVEY = "survey", "{}"


def establish(path, new_ledger=False, **settings):
    path.mkdir(exist_ok=True)
    folder = SiteFolder(path)
    policy = folder.propose(**{"trust": "central"} | settings)
    ledger = folder.establish(policy, new_ledger=new_ledger)
    folder.claim(new_ledger=new_ledger)
    return folder, ledger


def send(path, plan, query=("", ""), attempt=0, **settings):
    """Each message meets a site that has just restarted."""
    folder, ledger = establish(path, **settings)
    with ledger:
        member = site(people(20) | {"id": range(20)}, Guard(folder, ledger))
        text = plan if isinstance(plan, str) else plan.text
        reply = deliver(member, Request(text, *query, attempt))
    if reply.has_error():
        return Failure.of(reply)
    return "closing" if closes_ledger(reply) else "ok"


def admitted(path):
    with SiteFolder(path).ledger() as ledger:
        return [account.releases for account in ledger.check()[1]]


def test_an_offer_is_free_and_the_first_query_holds_the_whole_plan(tmp_path):
    plan = make_plan(study())
    assert send(tmp_path, plan, max_epsilon=3) == "ok"
    assert admitted(tmp_path) == []
    assert send(tmp_path, plan, SURVEY, 1) == send(tmp_path, plan, SURVEY, 2) == "ok"
    assert admitted(tmp_path) == [list(plan.releases)]


def test_a_first_run_may_close_the_ledger_and_a_raised_cap_keeps_its_spending(tmp_path):
    first, small = make_plan(study(rounds=200)), make_plan(study(epsilon=0.05))
    assert send(tmp_path, first, max_epsilon=1) == "closing"
    assert send(tmp_path, first, SURVEY, 1) == "ok"
    assert send(tmp_path, small) == Failure.BUDGET
    before = hushfed_json("budget", "--state", tmp_path)
    with pytest.raises(InputError, match="hushfed budget"):
        establish(tmp_path, max_epsilon=2)
    after = hushfed_json("budget", "--state", tmp_path, "--max-epsilon", 2)
    assert (before["closed"], after["closed"]) == (True, False)
    assert (after["order"], after["runs"][0]["epsilon"]) == (
        before["order"],
        before["runs"][0]["epsilon"],
    )
    assert send(tmp_path, small, max_epsilon=1) == "ok"  # as an unchanged service would start it


def test_the_cost_comes_from_the_events_at_the_site_s_own_delta(tmp_path):
    assert send(tmp_path, make_plan(study(delta=1e-3)), max_epsilon=1) == Failure.BUDGET
    lying = json.loads(make_plan(study()).text)
    lying["releases"][0]["noise_multiplier"] = 0.5
    assert send(tmp_path, json.dumps(lying), SURVEY, 1) == Failure.BUDGET
    lying = json.loads(make_plan(study(rounds=1, sampling_rate=1e-6, epsilon=0.1)).text)
    lying["releases"][1]["noise_multiplier"] = 1e-9
    assert send(tmp_path, json.dumps(lying)) == Failure.BUDGET
    assert admitted(tmp_path) == []


def test_queries_outside_the_accepted_plan_are_refused(tmp_path):
    plan = make_plan(study(columns={"colour": "category"}))  # so it has no scales
    assert send(tmp_path, plan, SURVEY, 2, max_epsilon=1) == "ok"
    scales = "scales", '{"knots": {"-1": [0, 1]}}'
    for query, attempt in [
        (SURVEY, 2),
        (SURVEY, 1),
        (SURVEY, 2**62),
        (scales, 3),
        (("survey", "{"), 3),
    ]:
        assert send(tmp_path, plan, query, attempt) == Failure.BAD_QUERY
    assert [send(tmp_path, plan, SURVEY, n) for n in (3, 4, 5)] == ["ok", "ok", Failure.BAD_QUERY]
    same_id = make_plan(study(rounds=11, epsilon=1.1)).model_copy(update={"run": plan.run})
    assert send(tmp_path, same_id, SURVEY, 6) == Failure.BUDGET


def test_a_study_that_names_a_module_is_refused_and_nothing_is_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open(__file__ + '.ran', 'w')\ndef make(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    plan = json.loads(make_plan(study()).text)
    for model in ("planted:make", "custom"):
        plan["study"]["model"] = model
        assert isinstance(send(tmp_path, json.dumps(plan), SURVEY, 1, max_epsilon=3), Failure)
    assert not (tmp_path / "planted.py.ran").exists()
    assert admitted(tmp_path) == []


@pytest.mark.parametrize(("ours", "asked"), [("id", None), (None, "id"), ("id", "other")])
def test_the_study_s_unit_must_be_the_policy_s(tmp_path, ours, asked):
    assert send(tmp_path, make_plan(study(unit=asked)), max_epsilon=3, unit=ours) == Failure.UNIT


def test_a_budget_cannot_be_started_afresh_by_accident(tmp_path):
    settings = {"data": tmp_path / "t.csv", "max_epsilon": 3}
    send(tmp_path / "a", make_plan(study()), SURVEY, 1, **settings)
    with pytest.raises(Refused, match="has its ledger in"):
        establish(tmp_path / "b", **settings)
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    with pytest.raises(Refused, match="has its ledger in"):
        establish(tmp_path / "copy")
    (tmp_path / "a").rename(tmp_path / "moved")
    establish(tmp_path / "moved")[1].close()
    assert len(admitted(tmp_path / "moved")) == 1
    (tmp_path / "moved" / "ledger.sqlite").unlink()
    with pytest.raises(Refused, match="missing"):
        establish(tmp_path / "moved")
    assert establish(tmp_path / "moved", new_ledger=True)[1].entries() == []


def test_join_names_what_it_lacks(tmp_path):
    assert "give the token" in hushfed("join", "--state", tmp_path, expect=2).stderr
    assert "not a token" in hushfed("join", "nonsense", "--state", tmp_path, expect=2).stderr
