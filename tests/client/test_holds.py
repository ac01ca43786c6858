"""A site is charged for what it answers, and a hold that it has freed is never answered."""

import json
import math
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache

import dp_accounting
import numpy as np
import pytest
from harness.hostile import Target
from support import (
    Tap,
    attempts_before_rounds,
    deliver,
    hushfed,
    hushfed_json,
    people,
    study,
    train,
)

from hushfed.client.guard import Guard
from hushfed.client.state.accounts import SiteLedger
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.head import LedgerBehind
from hushfed.client.state.size import count_release
from hushfed.dp.cap import Spent, Verdict
from hushfed.dp.ledger import Entry, Ledger, LedgerError
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release
from hushfed.protos.keys import new_key
from hushfed.protos.messages import Failure, Refusal, Request, text_in
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.protocol.receipt import Receipt, TermsUsed

KEY, STUDY = new_key(), study(accounting="rdp")


class Process:
    """One process's view of a state folder. A refusal is returned."""

    def __init__(self, path, max_epsilon=3, **terms):
        path.mkdir(exist_ok=True)
        self.folder = SiteFolder(path)
        policy = self.folder.propose(max_epsilon=max_epsilon, trust="central", **terms)
        self.ledger, self.cap = self.folder.establish(policy), policy.cap
        self.guard = Guard(self.folder, self.ledger)

    def offer(self, plan):
        return outcome(lambda: self.guard.admit(plan, offer=True))

    def dry_run(self, plan):
        return outcome(lambda: self.guard.admit(plan, offer=False))

    def query(self, plan, attempt, stage="training"):
        terms = TermsUsed(trust="central")
        return outcome(lambda: self.guard.charge(plan, stage, attempt, terms).attempt)

    def receipt(self, plan, result="", last=False):
        return outcome(lambda: self.guard.receipt(plan, KEY, None, result, last=last))

    def count(self, plan, data):
        return outcome(lambda: self.guard.size_bound(plan, 10, data, SecureRandom()))

    def taking(self, share, attempts=4):
        """A plan that takes this share of the cap, in equal attempts."""
        noise = math.sqrt(attempts * self.cap.order / (2 * share * self.cap.divergence_allowed))
        return plan_of(Release("training", noise, 1.0, attempts))

    def share_charged(self):
        return 1 - self.cap.share_left(self.folder.spent())


def outcome(call):
    try:
        return call()
    except Refusal as refusal:
        return refusal.failure


def plan_of(*releases):
    return Plan(run=SecureRandom().key()[:8].hex(), study=STUDY, releases=releases)


def edit(path, *statement):
    with closing(sqlite3.connect(path / "ledger.sqlite", isolation_level=None)) as database:
        return database.execute(*statement).fetchall()


def test_the_last_receipt_frees_the_rest_and_ends_the_run(tmp_path):
    site = Process(tmp_path)
    plan = site.taking(0.8)
    assert site.receipt(plan, last=True) is Failure.BAD_QUERY
    assert site.query(plan, 1) == 1
    during, last = site.receipt(plan), site.receipt(plan, last=True)
    assert (during.ended, last.ended, last.answered, last.result) == (None, True, 1, None)
    for receipt, shares in ((during, (0.2, 0.6, 0.2)), (last, (0.2, 0, 0.8))):
        found = receipt.share_charged, receipt.share_held, receipt.share_left
        assert found == pytest.approx(shares, abs=1e-6)
    later = [site.receipt(plan, result, last=True) for result in ("", "aa" * 32, "bb" * 32)]
    assert [receipt.result for receipt in later] == [None, "aa" * 32, "aa" * 32]
    assert {receipt.head for receipt in later} == {last.head}
    for process in (site, Process(tmp_path)):
        assert process.offer(plan) is process.query(plan, 2) is Failure.ENDED
        assert process.dry_run(plan) is Failure.ENDED


def test_only_another_plan_s_first_answer_ends_a_run(tmp_path):
    site, other = Process(tmp_path), Process(tmp_path)
    first, second = site.taking(0.8), site.taking(0.55)
    site.query(first, 1)
    assert other.offer(second) is other.dry_run(second) is Verdict.FITS
    assert other.query(second, 99) is Failure.BAD_QUERY
    assert other.query(site.taking(0.81), 1) is Failure.BUDGET
    assert site.query(first, 2) == 2
    assert other.query(second, 1) == 1
    assert site.query(first, 3) is Failure.ENDED
    assert site.receipt(first).ended
    assert site.share_charged() == pytest.approx(0.4 + 0.55 / 4)


def test_a_first_run_that_only_pld_admits_frees_nothing(tmp_path):
    site, plan = Process(tmp_path, 1), make_plan(study(rounds=200))
    assert site.offer(plan) is Verdict.FITS_ALONE
    site.query(plan, 1)
    last = site.receipt(plan, last=True)
    assert (last.ended, last.share_charged, last.share_left) == (True, 1, 0)
    assert site.query(plan, 2) is Failure.ENDED
    assert site.offer(site.taking(1e-6)) is Failure.BUDGET
    hushfed("budget", "--state", tmp_path, "--max-epsilon", 2)
    assert site.offer(site.taking(1e-6)) is Verdict.FITS
    whole = sum(
        oracle(r.noise_multiplier, r.sampling_rate, site.cap.order) * r.count for r in plan.releases
    )
    assert site.folder.spent().divergence == pytest.approx(whole, rel=1e-5)


def test_pld_admits_nothing_after_a_freed_run_however_little_it_cost(tmp_path):
    site, alone = Process(tmp_path, 1), make_plan(study(rounds=200))
    assert site.folder.spent() == Spent(0, untouched=True)
    site.query(tiny := site.taking(1e-9), 1)
    assert site.offer(alone) is Failure.BUDGET
    site.receipt(tiny, last=True)
    assert site.offer(alone) is site.query(alone, 1) is Failure.BUDGET


def test_a_count_at_an_offer_takes_nothing_that_the_run_under_way_holds(tmp_path):
    site = Process(tmp_path)
    running, offered = site.taking(0.999), site.taking(0.1)
    site.query(running, 1)
    assert site.count(offered, "table") == site.folder.policy().max_rows
    site.receipt(running, last=True)
    assert site.count(offered, "table") < 1000
    assert site.share_charged() == pytest.approx(0.999 / 4 + 0.004)


def test_an_approved_run_id_serves_one_plan(tmp_path):
    site = Process(tmp_path, ask=True)
    plan = site.taking(0.1)
    assert site.offer(plan.with_trust(None)) is Failure.WAITING
    site.folder.studies.decide(plan.run, "approved")
    site.query(plan, 1)
    assert site.offer(plan.with_trust("local")) is Failure.DECLINED
    site.receipt(plan, last=True)
    assert site.offer(plan.with_trust("local")) is Failure.DECLINED


@cache
def oracle(noise, rate, order):
    accountant = dp_accounting.rdp.RdpAccountant([order])
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    return float(accountant.compose(event)._rdp[0])


class Model:
    """The rules, with `dp_accounting`'s divergences."""

    def __init__(self, cap):
        self.cap, self.charged, self.current = cap, 0.0, None
        self.answers, self.ended = {}, set()

    def cost(self, *releases):
        order = self.cap.order
        return sum(r.count * oracle(r.noise_multiplier, r.sampling_rate, order) for r in releases)

    def fits(self, more):
        rdp = dp_accounting.rdp.compute_epsilon(
            [self.cap.order], [self.charged + more], self.cap.delta
        )
        return rdp[0] <= self.cap.epsilon

    def unused(self, plan):
        used = Counter(self.answers.get(plan.key, {}).values())
        return [replace(r, count=r.count - used[r.purpose]) for r in plan.releases]

    def offer(self, plan):
        if plan.key in self.ended:
            return Failure.ENDED
        fits = plan is self.current or self.fits(self.cost(*plan.releases))
        return Verdict.FITS if fits else Failure.BUDGET

    def query(self, plan, attempt, stage):
        if (verdict := self.offer(plan)) is not Verdict.FITS:
            return verdict
        (left,) = (r for r in self.unused(plan) if r.purpose == stage)
        latest = max(self.answers.get(plan.key, [0]))
        if not (left.count and latest < attempt <= sum(r.count for r in plan.releases)):
            return Failure.BAD_QUERY
        if plan is not self.current:
            self.end(self.current)
        self.current = plan
        self.answers.setdefault(plan.key, {})[attempt] = stage
        self.charged += self.cost(replace(left, count=1))
        return attempt

    def end(self, plan):
        if plan and plan is self.current:
            self.ended.add(plan.key)
            self.current = None

    def count(self, plan):
        cost = self.cost(count_release(self.cap))
        futures = [self.unused(plan), self.unused(self.current) if self.current else []]
        if all(self.fits(cost + self.cost(*future)) for future in futures):
            self.charged += cost


@pytest.mark.long(after=1)
@pytest.mark.parametrize("seed", range(6))
def test_any_interleaving_agrees_with_a_model_of_the_rules(tmp_path, seed):
    generator = np.random.default_rng(seed)
    sites = [Process(tmp_path), Process(tmp_path)]
    model, answered, seen = Model(sites[0].cap), set(), set()

    def new_plan():
        (survey,) = sites[0].taking(generator.uniform(0.01, 0.3), 2).releases
        training = Release("training", generator.uniform(3, 9), generator.choice([0.1, 0.3]), 5)
        return plan_of(replace(survey, purpose="survey"), training)

    plans = [new_plan()]
    for step in range(300):
        site = sites[which := generator.integers(2)]
        plan = plans[-min(generator.geometric(0.6), len(plans))]
        action = generator.choice(
            ["query", "offer", "receipt", "last", "plan", "restart", "count"],
            p=[0.6, 0.1, 0.08, 0.04, 0.08, 0.07, 0.03],
        )
        if action == "query":
            attempt = max(model.answers.get(plan.key, [0])) + int(
                generator.choice([-1, 0, 1, 1, 2])
            )
            stage = str(generator.choice(["survey", "training"]))
            reply = site.query(plan, attempt, stage)
            assert reply == model.query(plan, attempt, stage)
            seen.add(reply)
            if not isinstance(reply, Failure):
                assert (plan.key, attempt) not in answered
                answered.add((plan.key, attempt))
        elif action == "offer":
            assert site.offer(plan) is site.dry_run(plan) is model.offer(plan)
        elif action in ("receipt", "last"):
            receipt = site.receipt(plan, last=action == "last")
            model.end(plan if action == "last" else None)
            if plan.key in model.answers:
                due = len(model.answers[plan.key]), plan.key in model.ended
                assert (receipt.answered, bool(receipt.ended)) == due
            else:
                assert receipt is Failure.BAD_QUERY
        elif action == "plan":
            plans.append(new_plan())
        elif action == "restart":
            site.ledger.close()
            sites[which] = site = Process(tmp_path)
        elif site.offer(plan) is Verdict.FITS:
            site.count(plan, f"table {step}")
            model.count(plan)
        assert site.ledger.balance().charged.divergence == pytest.approx(model.charged, rel=1e-5)
        assert model.fits(model.cost(*model.unused(model.current)) if model.current else 0)
    assert seen > {Failure.ENDED, Failure.BUDGET, Failure.BAD_QUERY}
    assert [account.key for account in sites[0].ledger.check()[1]] == list(model.answers)


def test_writers_that_race_answer_no_attempt_twice(tmp_path):
    sites = [Process(tmp_path) for _ in range(3)]
    plan = sites[0].taking(0.5, 40)
    with ThreadPoolExecutor(3) as pool:
        replies = pool.map(lambda site: [site.query(plan, n) for n in range(1, 41)], sites)
    answered = [n for own in replies for n in own if n is not Failure.BAD_QUERY]
    assert sorted(answered) == list(range(1, 41))
    assert sites[0].share_charged() == pytest.approx(0.5)


def test_a_backup_from_before_the_end_answers_nothing(tmp_path):
    site = Process(tmp_path / "site")
    site.query(plan := site.taking(0.5), 1)
    shutil.copytree(tmp_path / "site", tmp_path / "backup")
    started_early = Process(tmp_path / "backup")
    site.receipt(plan, last=True)
    with pytest.raises(LedgerBehind):
        started_early.query(plan, 2)
    with pytest.raises(LedgerBehind):
        Process(tmp_path / "backup")


def with_history(path, runs):
    site = Process(path)
    plans = [site.taking(0.5 / runs) for _ in range(runs)]
    for plan in plans:
        site.query(plan, 1)
    site.ledger.close()
    return plans


def test_no_damage_to_one_row_frees_budget_or_revives_a_run(tmp_path):
    plans = with_history(tmp_path / "site", 5)
    spent = SiteFolder(tmp_path / "site").spent()
    rows = [
        (table, change, row)
        for table, change in (("entries", "count = count + 1"), ("notes", "node = node || ' '"))
        for (row,) in edit(tmp_path / "site", f"SELECT rowid FROM {table}")
    ]
    statements = [
        f"{start} WHERE rowid = {row}"
        for table, change, row in rows
        for start in (f"DELETE FROM {table}", f"UPDATE {table} SET {change}")
    ]
    for number, statement in enumerate(statements):
        edit(copy := shutil.copytree(tmp_path / "site", tmp_path / str(number)), statement)
        for plan in plans[:-1]:
            try:
                site = Process(copy)
                assert (site.offer(plan), site.folder.spent()) == (Failure.ENDED, spent)
            except LedgerError:
                pass
        with pytest.raises(LedgerError), SiteFolder(copy).ledger() as ledger:
            ledger.check()


def test_totals_that_the_head_does_not_vouch_for_are_checked_in_full(tmp_path):
    with_history(tmp_path, 3)
    with SiteFolder(tmp_path).ledger() as ledger:
        wrong = json.loads(ledger._notes.get("balance")) | {"settled": {"divergence": 0}}
        ledger._append((Entry("", "carry", Release("", 0, 0, 0)),), {"balance": json.dumps(wrong)})
    with pytest.raises(LedgerError, match="totals are not its entries'"):
        Process(tmp_path)


@pytest.mark.parametrize(("runs", "attempts"), [(2, 3000), (1000, 2)])
def test_a_run_s_work_does_not_grow_with_history(tmp_path, monkeypatch, runs, attempts):
    """Work is counted in SQLite's own steps, with the ledger opened anew for each message."""
    steps, connect = Counter(), sqlite3.connect

    def counting(path, **options):
        database = connect(path, **options)
        database.set_progress_handler(lambda: steps.update([path.parent.name]), 1)
        return database

    for name, history in (("new", (1, 1)), ("old", (runs, attempts))):
        site = Process(tmp_path / name)
        whole = Release("training", 1e4, 1.0, history[1])
        with site.ledger as ledger:
            ledger.append(
                *(
                    Entry(f"{run:016x}:0", "charge", replace(whole, count=1), attempt)
                    if attempt
                    else Entry(f"{run:016x}:0", "hold", whole)
                    for run in range(history[0])
                    for attempt in range(history[1] + 1)
                )
            )
        Process(tmp_path / name)
    monkeypatch.setattr(sqlite3, "connect", counting)
    for path in (tmp_path / "new", tmp_path / "old"):
        plan = site.taking(0.1)
        assert Process(path).offer(plan) is Verdict.FITS
        assert [Process(path).query(plan, n) for n in (1, 2, 3)] == [1, 2, 3]
        assert Process(path).receipt(plan, last=True).ended
    assert steps["old"] < 1.5 * steps["new"]


def test_totals_follow_entries_that_were_written_without_them(tmp_path):
    (plan,) = with_history(tmp_path, 1)
    with Ledger(tmp_path / "ledger.sqlite") as ledger:
        ledger.append(Entry(plan.key, "charge", replace(plan.releases[0], count=1), 2))
    site = Process(tmp_path)
    assert (site.query(plan, 2), site.query(plan, 3)) == (Failure.BAD_QUERY, 3)
    with SiteLedger(tmp_path / "ledger.sqlite", 2 * site.cap.order) as other:
        assert other.balance().charged.divergence == pytest.approx(
            2 * site.folder.spent().divergence
        )


def test_budget_shows_what_is_charged_and_what_is_held(tmp_path):
    site = Process(tmp_path)
    first, second = site.taking(0.4), site.taking(0.6)
    for plan, attempt in ((first, 1), (second, 1), (second, 3)):
        site.query(plan, attempt)
    budget = hushfed_json("budget", "--state", tmp_path)
    shares = [budget[f"share_{part}"] for part in ("charged", "held", "left")]
    assert shares == pytest.approx([0.4, 0.3, 0.3])
    charged = [0.4 * site.cap.divergence_allowed]
    due = dp_accounting.rdp.compute_epsilon([site.cap.order], charged, site.cap.delta)[0]
    assert budget["spent_epsilon"] == pytest.approx(due)
    keys = "answered", "planned", "share", "share_held", "ended"
    assert [[run[key] for key in keys] for run in budget["runs"]] == [
        pytest.approx([1, 4, 0.1, 0, True]),
        pytest.approx([2, 4, 0.3, 0.3, False]),
    ]
    text = hushfed("budget", "--state", tmp_path).stdout
    assert f"40.0% is charged, and 30.0% is held for run {second.run}" in text
    assert "2 of 4" in text


@pytest.mark.usefixtures("quick_reading")
def test_a_default_run_stopped_after_a_tenth_of_its_training_costs_under_half(tmp_path):
    columns = {"x": "number", "colour": "category"}
    declared = study(columns=columns, rounds=type(STUDY)().rounds)
    target = Target(tmp_path / "site", people(2000), max_epsilon=3, trust="central")
    plans, rounds = [], make_plan(declared).rounds

    def stop(message, reply):
        request = Request.of(message)
        plans.append(request.plan)
        if request.attempt == attempts_before_rounds(declared) + rounds // 10:
            raise InterruptedError
        return [reply]

    with pytest.raises(InterruptedError):
        train(Tap([target.site], stop), declared)
    reply = deliver(target.site, Request(plans[-1], receipt=True, last=True))
    last = Receipt.model_validate_json(text_in(reply, "receipt"))
    whole = target.site.policy.cap.share_of(last.releases)
    assert 0.1 * whole < 1 - last.share_left < 0.5 * whole


def test_a_copy_from_mid_run_frees_nothing_on_another_machine(tmp_path, monkeypatch):
    site = Process(tmp_path / "site")
    plan = site.taking(0.6)
    assert site.query(plan, 1) == 1
    shutil.copytree(tmp_path / "site", tmp_path / "copy")
    assert [site.query(plan, attempt) for attempt in (2, 3)] == [2, 3]

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another machine"))
    restored = Process(tmp_path / "copy")
    assert restored.offer(restored.taking(0.6)) is Failure.BUDGET
    assert restored.receipt(plan, last=True).share_charged == pytest.approx(0.6)
    assert restored.ledger.check()[0].charged == restored.folder.spent()
