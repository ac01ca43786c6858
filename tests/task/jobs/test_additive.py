"""The additive model through whole runs, held against the best that any model could do."""

import numpy as np
import pytest
from scipy.special import softmax
from support import Tap, independent_epsilon, site, study, train

import hushfed
from hushfed.dp.accounting.method_names import METHODS
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.protos.messages import Request
from hushfed.server import PrivateStrategy
from hushfed.task.jobs.train import learner
from hushfed.task.jobs.train.additive.signal import Signal

WARDS = np.array(["north", "south", "east"])
DECLARED = {"x": {"range": [-2, 2]}, "ward": {"categories": WARDS.tolist()}}
LEARNED = {"x": "number", "ward": "category"}
LABELS = {
    "two classes": {"classes": [0, 1]},
    "many classes": {"classes": [0, 1, 2]},
    "regression": {"classes": None, "task": "regression"},
}


def curved(label, rows, seed=0, columns=("x", "ward")):
    """A table that no line fits, and each row's true probabilities or mean."""
    random = np.random.default_rng(seed)
    x, ward = random.uniform(-2, 2, rows), random.integers(3, size=rows)
    score = ("x" in columns) * (x**2 - 1.3) + ("ward" in columns) * (ward - 1.0)
    if label == "regression":
        truth = 50 + 10 * score
        y = truth + random.normal(0, 5, rows)
    else:
        truth = softmax(score[:, None] * np.arange(len(LABELS[label]["classes"])), axis=1)
        y = (truth.cumsum(axis=1) < random.random((rows, 1))).sum(axis=1)
    return {"x": x, "ward": WARDS[ward], "y": y}, truth


def explained(run, table, truth):
    """The share of the truth's variance that the model has found."""
    found = run.probabilities(table) if run.study.classes else run.predict(table)
    return 1 - np.square(found - truth).mean() / truth.var(axis=0).mean()


def simulated(table, label="two classes", columns=DECLARED, sites=1, **settings):
    settings = {"rounds": 20} | LABELS[label] | settings
    run = hushfed.simulate(table, label="y", columns=columns, sites=sites, seed=0, **settings)
    assert run.study.model == "additive"
    return run


def pairs_of(run):
    encoding = run.result.facts.encoding
    return [{encoding.axes[n].column for n in term} for term in encoding.terms if len(term) == 2]


@pytest.mark.long(after=2)
@pytest.mark.parametrize("columns", [LEARNED, DECLARED], ids=["learned", "declared"])
@pytest.mark.parametrize("label", LABELS)
def test_it_finds_a_curve_and_predicts_the_same_once_saved(label, columns, tmp_path):
    run, (table, truth) = simulated(curved(label, 6000)[0], label, columns), curved(label, 2000, 1)
    assert explained(run, table, truth) > 0.95
    run.save(tmp_path / "run")
    assert (hushfed.load(tmp_path / "run").predict(table) == run.predict(table)).all()


@pytest.mark.long(after=1)
@pytest.mark.parametrize("columns", [LEARNED, DECLARED], ids=["learned", "declared"])
@pytest.mark.parametrize("name", ["x", "ward"])
def test_one_column_is_enough(name, columns):
    table, truth = curved("two classes", 6000, columns=[name])
    assert explained(simulated(table, columns={name: columns[name]}), table, truth) > 0.95


@pytest.mark.parametrize("column", [LEARNED["ward"], DECLARED["ward"]], ids=["learned", "declared"])
def test_categories_alone_can_interact(column):
    first, second = np.random.default_rng(0).integers(3, size=(2, 6000))
    truth = 10.0 * (first == second)
    table = {"a": WARDS[first], "b": WARDS[second], "y": truth}
    run = simulated(table, "regression", {"a": column, "b": column})
    assert explained(run, table, truth) > 0.95


def test_a_pair_is_found_among_more_than_are_kept():
    def table(seed):
        random = np.random.default_rng(seed)
        columns = dict(zip("abcdefgh", random.uniform(-1, 1, (8, 10_000)), strict=True))
        truth = columns["a"] + 3 * columns["c"] * columns["g"]  # neither matters alone
        return columns | {"y": truth + random.normal(0, 0.3, len(truth))}, truth

    run = simulated(table(0)[0], "regression", {name: {"range": [-1, 1]} for name in "abcdefgh"})
    assert {"c", "g"} in pairs_of(run)
    assert len(pairs_of(run)) < 8 * 7 / 2
    assert explained(run, *table(1)) > 0.9


def test_units_of_several_rows_give_the_model_of_the_rows():
    table, truth = curved("two classes", 24_000)
    who = np.random.default_rng(1).integers(6000, size=len(truth))
    run = simulated(table | {"who": who}, unit="who")
    assert run.result.facts.rows_per_unit > 4
    assert explained(run, table, truth) > 0.9


@pytest.mark.parametrize("label", ["two classes", "many classes"])
def test_a_class_s_weight_moves_the_decision_and_not_the_probabilities(label):
    table, _ = curved(label, 3000)
    plain, weighted = (simulated(table, label, class_weights=w) for w in (None, {1: 3}))
    chances = plain.probabilities(table)
    assert (weighted.probabilities(table) == chances).all()
    chances[:, 1] *= 3
    assert (weighted.predict(table).astype(int) == chances.argmax(axis=1)).all()
    assert (weighted.predict(table) != plain.predict(table)).any()


@pytest.mark.parametrize("trust", TRUSTS)
def test_it_plans_for_the_noise_that_it_gets(trust, monkeypatch):
    planned, released = [], []

    def signal(declared, shares, noise, units):
        planned.append(noise)
        return Signal(declared, shares, noise, units)

    def keep(stage, release):
        released.extend([release.deviation] * (stage == "training"))

    monkeypatch.setattr(learner, "Signal", signal)
    declared = study(columns=DECLARED, classes=[0, 1], trust=trust, min_sites=3)
    sites = [site(curved("two classes", 3000, n)[0], random=SecureRandom(n)) for n in range(3)]
    strategy = PrivateStrategy(declared, Ledger(None), on_release=keep, random=SecureRandom(3))
    strategy.start(Tap(sites))
    variance = {"central": 1, "distributed": 3 / 2, "local": 3}[trust]
    noise = strategy.plan.release("training").noise_multiplier * variance**0.5
    assert planned == pytest.approx([noise])
    assert released == pytest.approx([noise] * declared.rounds, rel=1e-3)  # the bound is 1
    assert explained(strategy.run(), *curved("two classes", 2000, 9)) > 0.9


@pytest.mark.long(after=1)
@pytest.mark.parametrize("method", METHODS)
def test_every_accounting_method_gives_a_model_within_the_budget(method):
    table, truth = curved("two classes", 10_000)
    run = simulated(table, accounting=method)
    assert independent_epsilon(run.releases, run.delta) <= run.epsilon * (1 + 1e-6)
    assert 0.98 < run.epsilon <= 1
    assert explained(run, table, truth) > (0.5 if method in ("basic", "advanced") else 0.95)


@pytest.mark.parametrize(
    ("rounds", "rate", "least"),
    [(1, 1, 0.8), (2, 0.5, 0.8), (9, 0.3, 0.9), (10, 0.3, 0.9), (200, 0.05, 0.95)],
)
def test_rounds_and_the_sampling_rate_are_honoured(rounds, rate, least):
    table, truth = curved("two classes", 10_000)
    member, sizes = site(table, random=SecureRandom(0)), []
    sample = member.random.sample
    member.random.sample = lambda units, chance: sizes.append(chance) or sample(units, chance)
    declared = study(columns=DECLARED, classes=[0, 1], rounds=rounds, sampling_rate=rate)
    run = train(Tap([member]), declared, random=SecureRandom(1))
    (training,) = (release for release in run.releases if release["purpose"] == "training")
    assert (training["count"], training["sampling_rate"]) == (rounds, rate)
    assert len(run.record.history) == rounds
    assert [chance for chance in sizes if chance != 1] == [rate] * rounds * (rate < 1)
    assert bool(pairs_of(run)) == (rounds >= 10)
    assert explained(run, table, truth) > least


LOST = {
    "the first rounds": ("training", range(5)),
    "the search for pairs": ("training", range(6, 8)),
    "every other round": ("training", range(0, 30, 2)),
    "all rounds after the search begins": ("training", range(7, 30)),
    "one attempt at the scales": ("scales", [0]),
    "all the scales": ("scales", range(3)),
}


@pytest.mark.long(after=2)
@pytest.mark.parametrize(
    ("lost", "columns"),
    [*((lost, LEARNED) for lost in LOST), ("all the scales", DECLARED)],
    ids=[*LOST, "all the scales, declared"],
)
def test_lost_attempts_still_leave_a_model(lost, columns, monkeypatch):
    monkeypatch.setattr("hushfed.server.rounds.troubles._LONGEST_REST", 0)
    monkeypatch.setattr("hushfed.server.rounds.attendance.MOST_FAILURES", 99)  # or it would pause
    (stage, numbers), seen = LOST[lost], []

    def lose(message, reply):
        if Request.of(message).stage != stage or Request.of(message).dry:
            return [reply]
        seen.append(message)
        return [] if len(seen) - 1 in numbers else [reply]

    table, truth = curved("two classes", 10_000)
    declared = study(columns=columns, classes=[0, 1], rounds=30)
    run = train(Tap([site(table, random=SecureRandom(0))], lose), declared, random=SecureRandom(1))
    assert len(seen) > max(numbers)
    assert explained(run, table, truth) > 0.9
