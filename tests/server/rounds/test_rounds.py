"""The strategy and the client, over real Flower messages."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common.serde import message_to_proto
from flwr.serverapp.strategy import Strategy
from support import Tap, people, site, study, train

import hushfed
from hushfed.client import Site
from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.messages import Failure, Request, reply_with, sum_in
from hushfed.protos.vectors import pack, unpack
from hushfed.server import PrivateStrategy, server_app
from hushfed.task.data.records import array_records, table_records
from hushfed.task.data.sums import plain_total
from hushfed.task.errors import Refused
from hushfed.task.jobs.train.gradients import ClippedGradients
from hushfed.task.protocol.plan import make_plan
from hushfed.task.tables import read_table


class Still:
    """A model whose gradients are all zero."""

    def initial_parameters(self):
        return np.zeros(20_000)

    def clipped_sum(self, parameters, inputs, targets, clip):
        return np.zeros_like(parameters)

    def predict(self, parameters, inputs):
        return np.zeros(len(inputs))


def is_training(message):
    return message.metadata.message_type == "train"


def test_replies_differ_only_inside_the_sum_when_a_row_is_added():
    plan, seen, first = make_plan(study()), [], Tap([site(people(100))])
    train(first, plan)
    for rows in (100, 101):  # both get the same queries, which in a run follow the noise
        grid = Tap([site(people(rows))])
        list(grid.send_and_receive(message for message, _ in first.exchanges))
        seen.append([])
        for _, reply in grid.exchanges:
            proto = message_to_proto(reply)
            for field in ("created_at", "ttl", "run_id", "src_task_id", "dst_task_id"):
                proto.metadata.ClearField(field)
            for record in proto.content.items:
                for item in record.array_record.items:
                    item.value.data = bytes(len(item.value.data))
            seen[-1].append(proto.SerializeToString(deterministic=True))
    assert len(seen[0]) == 1 + sum(release.count for release in plan.releases)
    assert seen[0] == seen[1]


def test_an_empty_sample_is_a_normal_round():
    ledger, grid = Ledger(None), Tap([site(people(20), random=SecureRandom(0))])
    run = train(grid, study(sampling_rate=0.01), ledger)
    assert any(not sum_in(reply).any() for message, reply in grid.exchanges if is_training(message))
    assert sum(entry.release.purpose == "training" for entry in ledger.entries()) == 10
    assert not any(round.absent for round in run.record.history)
    assert np.isfinite(run.parameters).all()
    assert run.parameters[:-1].any()


@pytest.mark.parametrize("answering", [1, 4])
def test_every_coordinate_has_the_planned_noise_however_many_answer(answering):
    def drop(message, reply):
        late = is_training(message) and reply.metadata.src_node_id >= 2 + answering
        return [] if late else [reply]

    declared = study(model="custom", rounds=1, clip=2.0)
    released = []
    strategy = PrivateStrategy(
        declared,
        Ledger(None),
        model=Still(),
        random=SecureRandom(0),
        on_release=lambda *given: released.append(given),
    )
    strategy.start(Tap([site(people(50), model=Still()) for _ in range(4)], drop))
    (noise,) = (answer.total for purpose, answer in released if purpose == "training")
    assert noise.std() == pytest.approx(
        2.0 * strategy.plan.release("training").noise_multiplier, rel=0.02
    )
    assert np.count_nonzero(noise) > len(noise) - 5
    assert len(strategy.run().record.history[0].absent) == 4 - answering


@pytest.mark.long(after=2)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda values, message: reply_with(values * np.nan, message),
        lambda values, message: reply_with(values + 1e300, message),
        lambda values, message: reply_with(values[:-1], message),
        lambda values, message: Message(RecordDict(), reply_to=message),
        lambda values, message: Message(RecordDict({"sum": ConfigRecord()}), reply_to=message),
        lambda values, message: Failure.SITE_ERROR.reply_to(message),
    ],
)
def test_a_bad_reply_is_dropped_and_the_rest_count(spoil, monkeypatch):
    # Or the time that a round takes would decide whether the bad site joins the next stage.
    monkeypatch.setattr("hushfed.server.rounds.troubles._LONGEST_REST", 0)
    monkeypatch.setattr("hushfed.server.rounds.troubles._REST_PER_DELAY", 0)

    def run_with(replace):
        def change(message, reply):
            bad = is_training(message) and reply.metadata.src_node_id == 3
            return replace(message, reply) if bad else [reply]

        grid = Tap([site(people(rows), random=SecureRandom(rows)) for rows in (200, 90)], change)
        return train(grid, study(), enrolled=lambda: {2: "good", 3: "bad"}, random=SecureRandom(0))

    spoilt = run_with(lambda message, reply: [spoil(sum_in(reply), message)])
    assert {round.absent for round in spoilt.record.history} == {("bad",)}
    assert (spoilt.parameters == run_with(lambda *_: []).parameters).all()


def test_repeated_and_stale_replies_are_not_added():
    kept = []

    def echo(message, reply):
        kept.append(reply)
        return [*kept[-2:], reply]

    def parameters(*change):
        grid = Tap([site(people(200), random=SecureRandom(1))], *change)
        return train(grid, study(), random=SecureRandom(2)).parameters

    assert (parameters(echo) == parameters()).all()


def test_a_non_finite_record_adds_zero_even_in_a_careless_custom_model():
    class Careless(Still):
        def initial_parameters(self):
            return np.zeros(2)

        def clipped_sum(self, parameters, inputs, targets, clip):
            return inputs.sum(axis=0)

    inputs = np.tile([0.5, 0.25], (9, 1))
    inputs[4] = np.nan
    run = hushfed.simulate((inputs, np.arange(9) % 2), model=Careless(), classes=[0, 1], rounds=1)
    records = array_records(inputs, np.arange(9) % 2, run.study)
    assert plain_total(
        ClippedGradients(*run.result.fitted(), 1.0), records, np.arange(len(records)), repr
    ).tolist() == [
        4.0,
        2.0,
    ]


def test_numpy_s_global_seed_changes_nothing():
    def sums_and_parameters():
        np.random.seed(0)  # noqa: NPY002
        grid = Tap([site(people(300), key=b"same")])
        run = train(grid, study(model="linear"))
        return next(sum_in(r) for m, r in grid.exchanges if is_training(m)), run.parameters

    for one, other in zip(sums_and_parameters(), sums_and_parameters(), strict=True):
        assert (one != other).all()


def test_when_the_budget_runs_out_the_last_model_is_saved_with_the_reason(tmp_path):
    grid = Tap([site(people(3000), key=b"hold-outs", random=SecureRandom(0))])
    train(grid, study(), num_rounds=50, random=SecureRandom(1)).save(tmp_path / "run")
    run = hushfed.load(tmp_path / "run")
    assert len(run.record.history) == 10
    assert "budget ran out" in run.record.stopped
    assert (run.predict(people(300)) == people(300)["y"]).mean() > 0.7


def test_a_run_that_stops_early_reports_its_planned_epsilon():
    run = train(Tap([site(people(300))]), study(), num_rounds=2)
    assert run.record.history[-1].epsilon < 0.8 < 0.99 < run.epsilon


def test_no_query_goes_out_before_its_charge_is_on_disk(tmp_path):
    def look(message, reply):
        with Ledger(tmp_path / "ledger") as other:
            assert len(other.entries()) == Request.of(message).attempt
        if Request.of(message).attempt == 5:
            ledger.close()
        return [reply]

    ledger, grid = Ledger(tmp_path / "ledger"), Tap([site(people(30))], look)
    with pytest.raises(LedgerError):
        train(grid, study(), ledger)
    assert len(grid.exchanges) == 1 + 5


def test_cells_and_exceptions_stay_at_the_site():
    class Leaky(Still):
        def clipped_sum(self, parameters, inputs, targets, clip):
            if inputs[:, -1].any():  # never in the rehearsal
                raise RuntimeError("SECRET")
            return 0 * parameters

    columns = people(50) | {"x": ["SECRET"] * 50}
    for settings, model in (({}, None), ({"model": "custom"}, Leaky())):
        grid = Tap([site(columns, model=model)])
        PrivateStrategy(
            study(sampling_rate=1, rounds=1, **settings), Ledger(None), model=model
        ).start(grid)
        wire = b"".join(message_to_proto(r).SerializeToString() for _, r in grid.exchanges)
        assert b"SECRET" not in wire
        assert not any(reply.has_error() for _, reply in grid.exchanges)


def test_a_site_whose_table_does_not_fit_refuses_before_any_charge():
    ledger = Ledger(None)
    with pytest.raises(Refused, match="node-2: its data does not fit"):
        train(Tap([site({"y": ["no"]})]), study(), ledger)
    assert not ledger.entries()


@pytest.mark.parametrize(
    "label", [{}, {"classes": ["no", "yes", "?!"]}, {"classes": None, "label_range": [0, 1]}]
)
def test_a_site_with_no_usable_row_answers_like_any_other(label):
    grid = Tap([site(people(5) | {"y": ["other"] * 5})])
    train(grid, study(**label))
    assert not any(reply.has_error() for _, reply in grid.exchanges)


def test_a_second_study_with_its_columns_in_another_order_is_read_anew():
    member, columns = site(people(3000) | {"z": 1000 + people(3000)["x"]}), ["x", "z"]
    for order in (columns, columns[::-1]):
        run = train(Tap([member]), study(columns=dict.fromkeys(order, "number"), epsilon=8))
        x = next(axis for axis in run.result.facts.encoding.axes if axis.column == "x")
        assert abs(np.dot(x.knots, x.shares[:-2])) < 1


def test_a_run_with_no_answered_round_gives_no_model():
    grid = Tap([site(people(30))], lambda message, reply: [] if is_training(message) else [reply])
    with pytest.raises(hushfed.InputError, match="no site answered"):
        train(grid, study(rounds=1))


def test_a_site_reads_its_data_once():
    reads = []
    member = Site(lambda s: (reads.append(1), table_records(read_table(people(30)), s)[0])[1], None)
    train(Tap([member]), study())
    assert reads == [1]


def test_flower_s_own_loop_and_server_app_drive_the_strategy():
    grid = Tap([site(people(2000))])
    strategy = PrivateStrategy(study(), Ledger(None))
    result = Strategy.start(strategy, grid, ArrayRecord(), 10)
    assert np.array_equal(result.arrays.to_numpy_ndarrays()[0], strategy.run().parameters)
    assert 0.5 < result.train_metrics_clientapp[10]["epsilon"] <= 1
    runs = []
    app = server_app(lambda _: PrivateStrategy(study(), Ledger(None)), runs.append)
    app(grid, Context(1, 1, {}, RecordDict(), {}))
    assert len(runs[0].record.history) == 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectors_are_the_arrays_that_flower_makes(dtype):
    vector = np.arange(5, dtype=dtype)
    assert pack(vector)["vector"].data == ArrayRecord([vector])["0"].data
    assert unpack(pack(vector)).dtype == dtype
