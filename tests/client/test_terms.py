"""A site's default terms, its pins, and its ledger's head."""

import itertools
import shutil

import pytest
from harness.hostile import Target, plan_with
from hypothesis import given
from hypothesis import strategies as st
from support import Tap, people, site, study, train

from hushfed import InputError
from hushfed.client.state.head import LedgerBehind
from hushfed.client.state.peers import Peers
from hushfed.dp.ledger import Ledger
from hushfed.dp.release import Release
from hushfed.protos.keys import fingerprint, new_key
from hushfed.protos.messages import Failure
from hushfed.server import PrivateStrategy
from hushfed.task.encoding.survey import Survey
from hushfed.task.errors import Refused
from hushfed.task.jobs.encoding_stages import SurveyQuery
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.protocol.roster import Roster, SiteTerms, honest_counts

pytestmark = pytest.mark.usefixtures("quick_reading")

PATIENTS = people(200) | {"mrn": [f"M{n:04}" for n in range(200)]}


def entries(target):
    with target.site.guard.folder.ledger() as ledger:
        return [entry for entry in ledger.entries() if entry.release.purpose != "count"]


def test_by_default_a_site_sends_no_exact_sum(tmp_path):
    target = Target(tmp_path / "a", PATIENTS)
    assert target.ask(plan_with(study(), 1e6), "survey", SurveyQuery()) is Failure.TRUST
    open_plan = plan_with(study().model_copy(update={"trust": None}), 1e6)
    assert target.ask(open_plan, "survey", SurveyQuery()) is Failure.BAD_QUERY
    assert entries(target) == []


@pytest.mark.parametrize(
    ("listed", "asked", "offered"),
    [
        (None, {}, True),
        (None, {"columns": {"MRN": {"categories": ["M0001"]}}}, False),
        (None, {"label": "mrn", "classes": ["M0001", "M0002"]}, False),
        (["X", "y"], {"columns": {"x": "number"}}, True),
        (["x", "y"], {}, False),
    ],
)
def test_a_site_offers_only_its_listed_columns(tmp_path, listed, asked, offered):
    answer = Target(tmp_path / "a", PATIENTS, columns=listed).offer(
        make_plan(study(trust="local", **asked))
    )
    assert (answer if isinstance(answer, Failure) else None) == (
        None if offered else Failure.COLUMN
    )


def test_a_listed_column_must_exist(tmp_path):
    with pytest.raises(InputError, match="no column 'color'; did you mean 'colour'"):
        Target(tmp_path / "a", PATIENTS, columns=["color"])


def test_a_plan_must_have_its_job_s_stages(tmp_path):
    target, plan = Target(tmp_path / "a", PATIENTS), make_plan(study(trust="local"))
    for releases in (
        plan.releases[1:],
        plan.releases[::-1],
        (*plan.releases, Release("more", 9, 1, 1)),
    ):
        assert (
            target.offer(Plan(run=plan.run, study=plan.study, releases=releases))
            is Failure.BAD_QUERY
        )


def test_invented_sites_count_for_nothing(tmp_path):
    target, plan = Target(tmp_path / "a", PATIENTS), make_plan(study(trust="distributed"))
    keys = [
        member.masker(plan).signed_key
        for member in (target.site, *(site(people(1)) for _ in range(20)))
    ]

    def ask(m):
        roster = Roster(keys=keys, honest=[m] + [1] * 20)
        return target.ask(plan, "survey", SurveyQuery(), roster=roster.text)

    assert ask(20) is ask(2) is Failure.ROSTER
    assert entries(target) == []
    assert not isinstance(ask(1), Failure)


@given(
    st.lists(st.tuples(st.sets(st.integers(0, 6)), st.integers(0, 2)), min_size=1, max_size=6),
    st.integers(0, 2),
)
def test_whoever_colludes_each_site_s_honest_peers_add_the_whole_noise(sites, colluders):
    names = [f"{n:064x}" for n in range(7)]
    terms = {
        name: SiteTerms(pinned={names[n] for n in pins}, colluders=own)
        for name, (pins, own) in zip(names, sites, strict=False)
    }
    honest = honest_counts(terms, colluders)
    for name, own in terms.items():
        peers = {peer: m for peer, m in honest.items() if peer != name}
        own.check_shares(honest[name], peers, colluders)
        pinned = own.pinned & peers.keys()
        for gone in itertools.combinations(pinned, min(max(colluders, own.colluders), len(pinned))):
            assert sum(1 / honest[n] for n in pinned - set(gone) | {name}) > 1 - 1e-9


def test_a_site_does_not_count_on_a_peer_that_is_told_to_add_less():
    b, c, d = (f"{n:064x}" for n in range(3))
    terms = SiteTerms(pinned={b, c, d}, colluders=1)
    assert terms.check_shares(3, {b: 3, c: 3, d: 3}, 0).honest == 3
    for peers, colluders in (
        ({b: 3, c: 3, d: 4}, 0),
        ({b: 1, c: 9, d: 9}, 0),
        ({b: 3, c: 3, d: 3}, 2),
    ):
        with pytest.raises(ValueError, match="would not add the rest"):
            terms.check_shares(3, peers, colluders)


@pytest.mark.long(after=2)
@pytest.mark.parametrize(
    ("accepted", "confirmed", "trust", "variance"),
    [
        ("cccc", 0, "central", 1),
        ("cccd", 0, "local", 4),
        ("dddd", 4, "distributed", 4 / 3),
        ("cddd", 3, "distributed", 2),
        ("dddl", 4, "local", 4),
    ],
)
def test_a_study_with_no_trust_gets_the_least_noise_that_all_accept(
    tmp_path, accepted, confirmed, trust, variance
):
    modes = {"c": "central", "d": "distributed", "l": "local"}
    sites = [
        Target(tmp_path / str(n), people(50, n), trust=modes[c]).site
        for n, c in enumerate(accepted)
    ]
    roster = Peers(
        sites={str(n): fingerprint(s.identity.public_key()) for n, s in enumerate(sites)}
    )
    for member in sites[:confirmed]:
        member.guard.folder.keep(roster)
    declared, released = study(min_sites=4, holdout=0).model_copy(update={"trust": None}), []
    run = train(
        Tap(sites), declared, key=new_key(), on_release=lambda _, noised: released.append(noised)
    )
    assert run.study.trust == trust
    planned = run.record.releases[0].noise_multiplier * Survey(declared).bound
    assert released[0].deviation == pytest.approx(planned * variance**0.5)
    assert abs(released[0].total[0] - 200) < 5 * released[0].deviation
    assert run.record.observers["coordinator"] == (None if trust == "central" else run.epsilon)
    used = [receipt.terms for receipt in run.record.receipts.values()]
    assert {terms.trust for terms in used} == {trust}
    if trust == "distributed":
        assert [terms.honest for terms in used] == [3] * confirmed + [1] * (4 - confirmed)
        assert len({terms.roster for terms in used} - {None}) == 1


def test_without_a_site_s_receipt_nothing_is_claimed_against_the_coordinator(tmp_path):
    grid = Tap([Target(tmp_path / "a", people(50)).site, site(people(50))])  # the second signs none
    assert train(grid, study(trust="local"), key=new_key()).record.observers["coordinator"] is None


def test_a_run_that_is_the_whole_cap_still_fits(tmp_path):
    target = Target(tmp_path / "a", PATIENTS, max_epsilon=1, max_rows=1000)
    assert len(train(Tap([target.site]), study(trust="local")).record.history) == 10
    assert target.site.guard.folder.size() is None


def test_a_code_names_one_roster_however_it_is_typed():
    roster = Peers(sites={"a": "aa" * 32, "b": "bb" * 32})
    assert 10 ** len(roster.code.replace("-", "")) > 2**128
    roster.check_code(" " + roster.code.replace("-", " \n"))
    assert Peers(sites=dict(reversed(roster.sites.items()))).code == roster.code
    for other in (
        {"a": "bb" * 32, "b": "aa" * 32},
        {"a": "aa" * 32},
        roster.sites | {"c": "cc" * 32},
    ):
        with pytest.raises(Refused):
            roster.check_code(Peers(sites=other).code)
    with pytest.raises(InputError, match="10 groups of 5"):
        roster.check_code(roster.code[:-1])


@pytest.mark.parametrize("loss", ["a restored copy", "a lost log"])
def test_a_site_whose_ledger_has_gone_back_stops(tmp_path, loss):
    state, copy = tmp_path / "a", tmp_path / "copy"
    target = Target(state, PATIENTS)
    if loss == "a restored copy":
        shutil.copytree(state, copy)
    PrivateStrategy(study(trust="local"), Ledger(None)).start(Tap([target.site]))
    if loss == "a lost log":
        shutil.copytree(state, copy, ignore=shutil.ignore_patterns("*-wal", "*-shm"))
    Target(state, PATIENTS)  # the ledger as it really is opens
    shutil.rmtree(state)
    copy.rename(state)
    with pytest.raises(LedgerBehind, match="has gone back"):
        Target(state, PATIENTS)
