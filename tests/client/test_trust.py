"""`distributed` and `local` trust, against a coordinator that may be lying."""

import math
import threading
import time
from contextlib import suppress
from statistics import median

import numpy as np
import pytest
from harness.cluster import HUB
from scipy import stats
from support import Tap, attempts_before_rounds, deliver, hushfed_json, people, site, study, train

import hushfed
from hushfed.client import client_app
from hushfed.client.connection import serve
from hushfed.client.guard import Guard
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.identity import Identity, enrol
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.masks import Pair, Ring, add_masks
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.keys import derived_key, fingerprint, signed
from hushfed.protos.messages import Failure, Request, sum_in
from hushfed.protos.token import Token
from hushfed.server import PrivateStrategy
from hushfed.server.service.coordinator import coordinator
from hushfed.task.errors import Refused
from hushfed.task.protocol.plan import make_plan
from hushfed.task.protocol.receipt import Signature
from hushfed.task.protocol.roster import MAX_ROWS, Roster
from hushfed.task.study.file import study_toml
from hushfed.task.tables import read_table

SURVEY = "{}"
PLAN = make_plan(study(trust="distributed", columns={"colour": "category"}))
PEERS = [site(people(9), key=name) for name in (b"b", b"c", b"d")]
PINS = [fingerprint(peer.identity.public_key()) for peer in PEERS]

pytestmark = pytest.mark.usefixtures("quick_reading")


def guarded(path, rows=9, model=None, **policy):
    """A site as it is after a start or a restart."""
    path.mkdir(exist_ok=True)
    folder = SiteFolder(path)
    ledger = folder.establish(
        folder.propose(**{"max_epsilon": 9, "max_rows": 1000, "peers": PINS} | policy)
    )
    return site(people(rows), Guard(folder, ledger), key=b"a", model=model)


def roster_of(members, honest):
    return Roster(
        keys=[member.masker(PLAN).signed_key for member in members], honest=[honest] * len(members)
    )


def ask(member, roster, attempt=1, query=SURVEY, plan=PLAN):
    request = Request(plan.text, "survey", query, attempt, None, roster.text if roster else "")
    reply = deliver(member, request)
    return Failure.of(reply) if reply.has_error() else sum_in(reply)


def answered(result):
    return isinstance(result, np.ndarray)


def test_an_attempt_number_must_rise_even_across_a_restart(tmp_path):
    member = guarded(tmp_path)
    roster = roster_of([member, *PEERS], 3)
    assert answered(ask(member, roster, 2))
    for again in (member, guarded(tmp_path)):
        assert ask(again, roster, 2) is ask(again, roster, 1) is Failure.BAD_QUERY
    assert answered(ask(guarded(tmp_path), roster, 3))


def test_a_roster_that_cannot_be_counted_on_is_refused_before_any_charge(tmp_path):
    member = guarded(tmp_path, min_roster=3)
    good = roster_of([member, *PEERS], 3)
    own, peer, *rest = good.keys
    swapped = peer.model_copy(update={"public": rest[0].public[::-1]})
    other_run = PEERS[0].masker(make_plan(PLAN.study)).signed_key
    for roster in (
        None,
        roster_of(PEERS, 2),  # without it
        roster_of([member, PEERS[0]], 1),  # too small
        roster_of([member, *PEERS], 4),  # too large an m
        Roster(keys=[own, peer, peer, peer], honest=[3] * 4),
        Roster(keys=[own, swapped, *rest], honest=[3] * 4),
        Roster(keys=[own, other_run, *rest], honest=[3] * 4),
    ):
        assert ask(member, roster) is Failure.ROSTER
    assert SiteFolder(tmp_path).ledger().entries()[1:] == []  # bar the count of its units
    assert answered(ask(member, good))


def test_only_pinned_peers_count_as_honest(tmp_path):
    pins = [fingerprint(derived_key(name).public_key()).upper() for name in (b"b", b"c")]
    member = guarded(tmp_path, peers=pins)
    assert ask(member, roster_of([member, *PEERS], 3)) is Failure.ROSTER
    assert answered(ask(member, roster_of([member, *PEERS], 2)))


@pytest.mark.parametrize(
    ("policy", "asked"),
    [("distributed", "central"), ("local", "central"), ("local", "distributed")],
)
def test_a_weaker_trust_mode_is_refused(tmp_path, policy, asked):
    member = guarded(tmp_path, trust=policy)
    assert ask(member, None, plan=make_plan(study(trust=asked))) is Failure.TRUST
    assert answered(ask(member, None, plan=make_plan(study(trust="local"))))


@pytest.mark.parametrize("lie", [None, "roster", "m", "query", "attempt"])
def test_masks_cancel_only_if_every_site_was_told_the_same(lie):
    roster = roster_of(PEERS, 2)
    told = {
        "roster": {"roster": Roster(keys=roster.keys[::-1], honest=[2] * 3)},
        "m": {"roster": roster_of(PEERS, 1)},
        "query": {"query": "{ }"},
        "attempt": {"attempt": 2},
    }.get(lie, {})
    replies = [ask(PEERS[0], **{"roster": roster} | told), *(ask(p, roster) for p in PEERS[1:])]
    total = roster.ring(PLAN.releases[0].noise_multiplier, 2**0.5).decode(sum(replies))
    assert (np.median(np.abs(total)) < 100) == (lie is None)


@pytest.mark.parametrize(
    ("sites", "rows", "bits"), [(4, 1000, 32), (4, 2_400_000, 32), (1000, MAX_ROWS, 64)]
)
def test_the_largest_legal_total_decodes_exactly(sites, rows, bits):
    share = 2.0 if bits == 32 else 0.05
    ring = Ring.holding(sites * rows, 1.0, share, share * sites**0.5, sites)
    assert ring.bits == bits
    total, secret = np.zeros(2, ring.dtype), bytes(32)
    for index in range(sites):
        reply, names = (
            ring.encode(np.array([1.0, -1.0]) * rows),
            [(index + d) % sites for d in (0, 1, -1)],
        )
        own, *peers = (name.to_bytes(4) for name in names)
        add_masks(reply, [Pair(secret, own, peer) for peer in peers], b"")
        total += reply
    assert ring.decode(total).tolist() == [sites * rows, -sites * rows]


def test_a_total_that_could_not_fit_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        Ring.holding(10_000 * MAX_ROWS, 1.0, 1e-4, 1e-2, 10_000)


class Steady:
    """Every record's gradient is the same unit vector."""

    def __init__(self, seconds_a_record=0):
        self.direction, self.seconds_a_record = (
            np.arange(64) / np.linalg.norm(np.arange(64)),
            seconds_a_record,
        )

    def initial_parameters(self):
        return np.zeros(64)

    def clipped_sum(self, parameters, inputs, targets, clip):
        time.sleep(len(inputs) * self.seconds_a_record)
        return len(inputs) * clip * self.direction

    def predict(self, parameters, inputs):
        return np.zeros(len(inputs))


@pytest.mark.long(after=1)
@pytest.mark.parametrize(("trust", "louder"), [("distributed", 1.5**0.5), ("local", 3**0.5)])
def test_over_real_sockets_a_reply_hides_its_sum_and_the_total_is_as_planned(
    tmp_path_factory, trust, louder
):
    rounds, replies, totals = 400, [], []
    declared = study(
        trust=trust,
        model="custom",
        rounds=rounds,
        sampling_rate=1,
        holdout=0,
        epsilon=100,
        min_sites=3,
    )

    def run_site(token, seed):
        member = site(people(50), model=Steady(), random=SecureRandom(seed))
        with suppress(Refused):
            serve(
                client_app(lambda _: member),
                enrol(Identity.for_token(token), token),
            )

    with coordinator(tmp_path_factory.mktemp("hub"), "127.0.0.1:0", None) as hub:
        for seed in range(3):
            token = Token.parse(hub.gateway.invite(str(seed), hub.address, 1))
            threading.Thread(target=run_site, args=(token, seed), daemon=True).start()
        grid, exchange = hub.gateway.grid, hub.gateway.grid.send_and_receive

        def tapped(messages, timeout):
            for reply in exchange(messages, timeout=timeout):
                if reply.metadata.message_type == "train" and reply.metadata.src_node_id == 2:
                    replies.append(sum_in(reply))
                yield reply

        grid.send_and_receive = tapped
        strategy = PrivateStrategy(
            declared,
            Ledger(None),
            model=Steady(),
            enrolled=hub.gateway.registry.names,
            on_release=lambda _, total: totals.append(total),
        )
        strategy.start(grid)
        for seed in range(3):
            hub.gateway.revoke(str(seed))

    sigma = strategy.plan.release("training").noise_multiplier
    noise = np.array([total.total for total in totals[-rounds:]]) - 150 * Steady().direction
    assert totals[-1].deviation == pytest.approx(louder * sigma)
    assert np.abs(noise.mean(axis=0)).max() < 4.5 * louder * sigma / math.sqrt(rounds)
    assert noise.std(axis=0) == pytest.approx(np.full(64, louder * sigma), rel=0.16)
    assert noise.std() == pytest.approx(louder * sigma, rel=0.02)
    if trust == "distributed":
        counts = np.bincount(np.array(replies).view(np.uint8).ravel(), minlength=256)
        assert stats.chisquare(counts).pvalue > 1e-6
    else:
        assert (np.array(replies) - 50 * Steady().direction).std() == pytest.approx(sigma, rel=0.02)


def test_no_sum_is_sent_before_the_tick_that_the_largest_site_would_need(tmp_path):
    """Only a lower bound is asserted, so a slow machine cannot fail it."""
    declared = study(trust="local", model="custom", rounds=3, sampling_rate=1, holdout=0)
    times = []

    def clocked(message, reply):
        times.append(time.time() - message.metadata.created_at)
        return [reply]

    member = guarded(tmp_path, rows=1, model=Steady(1e-3), max_rows=50)
    train(Tap([member], clocked), declared, model=Steady())
    assert min(times[-3:]) > 50 * 1e-3


def test_a_site_that_objects_to_the_roster_is_named_and_no_one_is_charged(tmp_path):
    ledger, members = Ledger(None), [guarded(tmp_path, min_roster=5), *PEERS]
    with pytest.raises(Refused, match="node-2: it does not trust enough"):
        train(Tap(members), study(trust="distributed", min_sites=4), ledger)
    assert ledger.entries() == SiteFolder(tmp_path).ledger().entries()[1:] == []


@pytest.mark.parametrize("fault", ["silent on the roster", "unusable key"])
def test_one_faulty_site_does_not_hold_up_the_others(fault):
    members = [site(people(9)) for _ in range(4)]

    def change(message, reply):
        silent = fault.startswith("silent") and Request.of(message).roster
        return [] if silent and reply.metadata.src_node_id == 2 else [reply]

    if fault == "unusable key":
        masker = members[0].masker(PLAN)
        key = masker.signed_key.model_copy(update={"public": "00" * 32})
        signature = Signature(**signed(members[0].identity, key.statement(PLAN.key)))
        masker.signed_key = key.model_copy(update={"signature": signature})
    strategy = PrivateStrategy(PLAN, Ledger(None))
    strategy.attendance.form(Tap(members, change), 1)
    assert list(strategy.attendance.names) == [3, 4, 5]


@pytest.mark.long
def test_a_site_killed_in_mid_round_costs_one_attempt_and_the_run_goes_on(cluster):
    cluster.start("east", "north", "south")
    # The witness counts its size, and then each sum and its noise. This is the third round's sum.
    cluster.hold("north", held := 1 + 2 * (attempts_before_rounds(study()) + 2) + 1)
    run = cluster.submit(trust="distributed", min_sites=2)
    cluster.until(lambda: cluster.made("north") == held)
    cluster.kill("north")
    cluster.reaches(run, "finished")
    record = cluster.record(run)
    assert [r["absent"] for r in record["history"]] == [[]] * 2 + [["north"]] * 8
    planned = sum(release["count"] for release in record["releases"])
    assert len(cluster.entries(HUB)) == len(cluster.entries("east")) == planned
    assert record["observers"]["coordinator"] == record["epsilon"] > record["observers"]["public"]


def test_plan_gives_epsilon_for_each_observer_and_each_mode_s_noise(tmp_path):
    (tmp_path / "s.toml").write_text(study_toml(study(min_sites=10)))
    central, local = (
        hushfed_json("plan", "s.toml", "--trust", t, cwd=tmp_path) for t in ("central", "local")
    )
    assert central["observers"]["coordinator"] is None
    assert local["observers"]["public"] < local["observers"]["another_site"] < 0.4
    assert local["observers"]["coordinator"] == local["epsilon"]
    assert local["noise_by_trust"] == pytest.approx(
        {"central": 1, "distributed": (10 / 9) ** 0.5, "local": 10**0.5}
    )


@pytest.mark.parametrize("trust", ["distributed", "local"])
def test_adaptive_clipping_and_evaluation_work_in_every_mode(trust):
    run = hushfed.simulate(
        people(20_000), label="y", trust=trust, adaptive_clipping=True, clip=50, rounds=60, seed=0
    )
    assert run.record.history[-1].clip < 2
    assert run.metrics["private"]["accuracy"]["value"] == pytest.approx(0.85, abs=0.12)


@pytest.mark.long
def test_on_adult_distributed_trust_costs_almost_no_accuracy(real_tables):
    data, test = (read_table(real_tables / f"adult-{part}.csv") for part in ("train", "test"))

    def auc(trust):
        runs = (
            hushfed.simulate(data, test=test, label="income", sites=10, trust=trust, seed=s)
            for s in range(3)
        )
        return median(run.metrics["test"]["auc"] for run in runs)

    found = {trust: auc(trust) for trust in ("central", "distributed", "local")}
    print(found)
    assert found["distributed"] > found["central"] - 0.003
