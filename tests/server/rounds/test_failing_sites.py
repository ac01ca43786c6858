"""Sites that lie, fail or leave: what the run spends on them, and what it then says of itself."""

import csv
import io
import json
from collections import Counter

import numpy as np
import pytest
from support import Tap, people, site, study

from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.evidence.verify import verify
from hushfed.protos.messages import Failure, Request, reply_with, sum_in
from hushfed.server import PrivateStrategy
from hushfed.task.errors import Blocked
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import make_plan, parse_plan
from hushfed.task.protocol.roster import parse_roster
from hushfed.task.results.turnout import extent

NAMES = {2: "east", 3: "north", 4: "south"}
TRUSTS = "central", "local", "distributed"
LEARNED = {"columns": {"x": "number", "colour": "category"}, "model": "linear"}
STAGES = [stage.name for stage in job_for(study(**LEARNED)).stages]


class Paused(Exception):
    pass


class Fleet(Tap):
    """Three sites. `fault` gives north's replies to a query, and `away` has any that are gone."""

    def __init__(self, fault=lambda request, message, reply: [reply], rows=1000):
        def change(message, reply):
            request = Request.of(message)
            north = reply.metadata.src_node_id == 3 and request.stage
            return fault(request, message, reply) if north else [reply]

        sites = [site(people(rows, n), key=b"k%d" % n, random=SecureRandom(n)) for n in NAMES]
        super().__init__(sites, change)
        self.away = set()

    def get_node_ids(self):
        return [node for node in super().get_node_ids() if node not in self.away]


def strategy_for(ledger=None, *, pauses=30, checkpoint=None, plan=None, **settings):
    """It gives up after so many pauses, with the last reason."""
    said = []

    def pause(reason):
        said.append(reason)
        if not len(said) % pauses:
            raise Paused(reason)

    return PrivateStrategy(
        plan or study(**LEARNED | {"min_sites": 3, "epsilon": 3} | settings),
        ledger or Ledger(None),
        enrolled=lambda: NAMES,
        pause=pause,
        checkpoint=checkpoint,
        random=SecureRandom(0),
    )


def finished(grid, **settings):
    strategy = strategy_for(**settings)
    strategy.start(grid)
    return strategy.run()


def warnings(run):
    return {warning["code"]: warning["message"] for warning in run.warnings}


def auc(run):
    from sklearn.metrics import roc_auc_score

    new = people(3000, 9)
    return roc_auc_score(new["y"] == "yes", run.probabilities(new)[:, 1])


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr("hushfed.server.rounds.troubles._LONGEST_REST", 0)
    monkeypatch.setattr("hushfed.server.rounds.troubles._REST_PER_DELAY", 0)


def lying_once(stage, cell, turn=1):
    """North adds 1e5 bounds to one value, under the masks if there are any."""
    seen = Counter()

    def fault(request, message, reply):
        seen[request.stage] += not request.dry
        if request.dry or (request.stage, seen[stage]) != (stage, turn):
            return [reply]
        plan, values = parse_plan(request.plan), sum_in(reply).copy()
        found = next(s for s in job_for(plan.study).stages if s.name == stage)
        query = found.query.model_validate_json(request.query)
        lie = np.zeros(len(values))
        lie[cell] = 1e5 * (bound := found.statistic(query, request.parameters).bound)
        if request.roster:
            ring = parse_roster(request.roster).ring(plan.release(stage).noise_multiplier, bound)
            lie = ring.encode(lie)
        return [reply_with(values + lie.astype(values.dtype), message)]

    return fault


@pytest.mark.long(after=6)
@pytest.mark.parametrize("trust", TRUSTS)
@pytest.mark.parametrize("stage", STAGES)
def test_an_impossible_sum_is_dropped_and_reported(trust, stage):
    run = finished(Fleet(lying_once(stage, cell=1)), trust=trust)
    said = warnings(run)["impossible_sum"]
    named = trust == "local" or stage == "screening" or (trust, stage) == ("central", "survey")
    assert said.startswith("north" if named else "A site")
    assert f"in {stage}." in said
    assert auc(run) > 0.88


@pytest.mark.parametrize("trust", TRUSTS)
@pytest.mark.parametrize("turn", [1, 3])
def test_a_false_count_is_dropped_even_if_it_comes_first(trust, turn):
    run = finished(Fleet(lying_once("survey", cell=0, turn=turn)), trust=trust)
    assert "in survey." in warnings(run)["impossible_sum"]
    assert run.metrics["private"]["people"]["value"] == pytest.approx(3000, abs=100)


def test_after_a_restart_the_noised_count_still_rules_out_a_total(tmp_path):
    grid, ledger = Fleet(lying_once("training", 1, turn=5)), Ledger(None)
    first = strategy_for(ledger, checkpoint=tmp_path / "state")
    first.start(grid, num_rounds=2)
    first.save()
    run = finished(grid, ledger=ledger, checkpoint=tmp_path / "state", plan=first.plan)
    assert [r.number for r in run.record.history if r.lost] == [5]


@pytest.mark.long(after=3)
@pytest.mark.parametrize("trust", TRUSTS)
@pytest.mark.parametrize("rows", [1, 30, 3000])
def test_honest_sites_are_never_accused(trust, rows):
    for settings in ({"epsilon": 0.1}, {"epsilon": 200, "sampling_rate": 1, "clip": 1e-3}):
        grid, strategy = Fleet(rows=rows), strategy_for(trust=trust, **settings)
        try:
            strategy.start(grid)
        except ValueError as error:
            assert "too few" in str(error).lower()  # noqa: PT017
        assert not any(Request.of(message).dry for message, _ in grid.exchanges)
        assert not any(past.lost or past.absent for past in strategy.history)


def test_under_central_trust_no_exact_sum_is_held_to_a_count():
    """Whether a site that came back with one usable row is dropped would tell of that row."""
    members = [site(people(1000)), site(people(1000, 1)), site(people(1) | {"y": ["?"]})]

    def mend(message, reply):
        if Request.of(message).stage == "scales":
            members[2] = site(people(1))
        return [reply]

    assert finished(Tap(members, mend), trust="central", screening="off").warnings == []


def always_silent(stage, *, in_dry_runs):
    def fault(request, message, reply):
        return [] if request.stage == stage and (in_dry_runs or not request.dry) else [reply]

    return fault


@pytest.mark.parametrize("trust", TRUSTS)
@pytest.mark.parametrize(("in_dry_runs", "wasted"), [(True, 1), (False, 3)])
def test_a_site_that_always_fails_pauses_the_run_and_is_named(trust, in_dry_runs, wasted):
    strategy = strategy_for(trust=trust)
    with pytest.raises(Paused, match="north: it"):
        strategy.start(Fleet(always_silent("training", in_dry_runs=in_dry_runs)))
    assert strategy.rounds_used == wasted


def test_the_last_attempt_at_the_survey_waits_until_the_site_is_restarted():
    broken = [True]

    def fault(request, message, reply):
        return [Failure.SITE_ERROR.reply_to(message) if broken and not request.dry else reply]

    grid, strategy = Fleet(fault), strategy_for(trust="distributed")
    for away in (set(), set(), {3}):
        grid.away = away
        with pytest.raises(Paused, match="north: offline" if away else "north: it failed.*restart"):
            strategy.start(grid)
        assert strategy.gate.attempt == 2
    grid.away, broken[:] = set(), []
    strategy.start(grid)
    assert "2 of 3 in survey" in warnings(strategy.run())["attempts_lost"]
    assert auc(strategy.run()) > 0.88


def test_totals_that_are_always_impossible_pause_the_run():
    def garbage(request, message, reply):
        spoil = request.stage == "training" and not request.dry
        return [reply_with(sum_in(reply)[::-1].copy(), message) if spoil else reply]

    strategy = strategy_for(trust="distributed")
    with pytest.raises(Paused, match="north: the total was larger"):
        strategy.start(Fleet(garbage))
    assert strategy.rounds_used == 3


def test_with_a_site_to_spare_the_run_goes_on_and_says_who_took_part(tmp_path):
    def fault(request, message, reply):
        return [] if request.stage in STAGES[STAGES.index("training") :] else [reply]

    run = finished(Fleet(fault), trust="distributed", min_sites=2)
    assert extent(run.record) == "across 2 of 3 sites in 9 of 10 rounds"
    said = warnings(run)
    assert "1 of 10 in training (a site was missing" in said["attempts_lost"]
    assert said["partial_figures"].endswith("have east, south in all 3; north in none.")
    stages = {stage["stage"]: stage for stage in run.summary()["stages"]}
    assert stages["survey"]["sites"] == {"east": 3, "north": 3, "south": 3}
    assert stages["training"]["sites"] == {"east": 9, "north": 0, "south": 9}
    assert run.summary()["rounds"] == 9

    files = {name: content.decode("utf-8", "replace") for name, content in run.files().items()}
    history = list(csv.DictReader(io.StringIO(files["history.csv"])))
    assert [row["counted"] for row in history] == ["0"] + ["1"] * 9
    assert "north: its reply never came" in history[0]["why"]
    assert "evaluation,3,3,3," in files["stages.csv"]
    assert json.loads(files["report.json"])["measured"]["warnings"] == said
    assert "across 2 of 3 sites in 9 of 10 rounds" in files["report.html"]
    assert said["partial_figures"] in files["report.html"]
    run.save(tmp_path / "run")
    assert not verify(tmp_path / "run").problems


def test_an_undisturbed_run_has_no_warning():
    run = finished(Fleet(), trust="distributed")
    assert (run.warnings, extent(run.record)) == ([], "across 3 sites in 10 rounds")


def test_when_every_evaluation_reply_is_lost_the_run_says_so():
    def change(message, reply):
        request = Request.of(message)
        return [] if request.stage == "evaluation" and not request.dry else [reply]

    grid, strategy = Fleet(), strategy_for(min_sites=1)
    grid.change = change
    with pytest.raises(Paused):
        strategy.start(grid)
    strategy.end(grid, "it was cancelled")
    assert {"no_figures", "stopped_early"} <= warnings(strategy.run()).keys()
    assert not strategy.run().metrics["private"]


def test_sites_that_refuse_or_are_offline_are_named(monkeypatch):
    monkeypatch.setattr("hushfed.server.rounds.attendance._GRACE_SECONDS", 0)
    grid = Fleet()
    grid.away = {4}
    grid.change = lambda message, reply: [
        Failure.BUDGET.reply_to(message) if reply.metadata.src_node_id == 3 else reply
    ]
    run = finished(grid, min_sites=1)
    assert run.summary()["left_out"] == {"north": Failure.BUDGET.reason, "south": "offline"}
    assert f"north ({Failure.BUDGET.reason}), south (offline)" in warnings(run)["sites_left_out"]


def test_a_link_that_drops_between_the_offer_and_the_roster_is_waited_for():
    grid, dropped = Fleet(), []

    def change(message, reply):
        if Request.of(message).roster and reply.metadata.src_node_id == 3 and not dropped:
            dropped.append(grid.away.add(3))
            return []
        return [reply]

    grid.change, strategy = change, strategy_for(trust="distributed")
    with pytest.raises(Paused, match="north: offline"):
        strategy.start(grid)
    grid.away.clear()
    strategy.start(grid)
    assert strategy.run().warnings == []


def test_epsilon_so_far_is_the_same_after_a_crash_at_any_round(tmp_path):
    plan, ledger, grid = make_plan(study(rounds=45)), Ledger(None), Fleet(rows=100)
    resumed = {"ledger": ledger, "checkpoint": tmp_path / "state", "plan": plan}
    strategy, shown = strategy_for(**resumed), []
    for _ in range(15):
        strategy.start(grid, num_rounds=3)
        shown.append(strategy.epsilon)
        strategy = strategy_for(**resumed)  # with no last save
        assert strategy.epsilon == shown[-1] >= strategy.gate.spent_epsilon()
    assert shown == sorted(shown)
    assert [past.number for past in strategy.history] == list(range(1, 46))


@pytest.mark.parametrize("damage", ["truncated", "one bit", "missing"])
def test_a_run_waits_for_its_checkpoint_to_be_restored(damage, tmp_path):
    path, grid = tmp_path / "state", Fleet(rows=100)
    resumed = {"ledger": Ledger(None), "checkpoint": path, "plan": make_plan(study())}
    strategy = strategy_for(**resumed)
    strategy.start(grid, num_rounds=4)
    strategy.save()
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]) if damage == "one bit" else whole[:-9])
    if damage == "missing":
        path.unlink()
    with pytest.raises(Blocked, match="restore it"):
        finished(grid, **resumed)
    path.write_bytes(whole)
    assert len(finished(grid, **resumed).record.counted_rounds) == 10
