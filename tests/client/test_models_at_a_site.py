"""What a guarded site's replies show of a model's rounding and of its faults."""

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with
from support import Tap, train

from hushfed import Study
from hushfed.dp.release import Release
from hushfed.protos.messages import Failure
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.jobs.train.metrics.query import EvaluationQuery
from hushfed.task.protocol.plan import Plan

pytestmark = pytest.mark.usefixtures("quick_reading")

WIDTH = 24
LOCAL = Study(input_shape=[WIDTH], model="custom", trust="local", sampling_rate=1, holdout=0)


def torch_regression():
    torch = pytest.importorskip("torch")
    from hushfed.task.torch import TorchModel

    module = torch.nn.Linear(WIDTH, 1)
    return TorchModel(module, lambda outputs, targets: (outputs[:, 0] - targets).square())


def ones(rows):
    return np.ones((rows, WIDTH)), np.zeros(rows)


@pytest.mark.parametrize("kind", ["linear", "torch"])
def test_weights_that_cancel_move_a_reply_by_one_bound_at_most(tmp_path, kind):
    """The order of additions decides whether 2^7 survives, and with it each gradient's sign."""
    model = torch_regression() if kind == "torch" else None
    declared = LOCAL if model else LOCAL.replace(model="linear", task="regression")
    # `max_rows` is below any noised bound on their sizes, so all have one shape of batch.
    sites = [Target(tmp_path / str(n), ones(n), model=model, max_rows=9) for n in range(1, 10)]
    plan, generator, moved = plan_with(declared, 1.0), np.random.default_rng(0), []
    query = TrainingQuery(encoding=Encoding(label=Scale(centre=0, spread=1)), clip=1e-3)
    cancelling = [2.0**70, -(2.0**70), 2.0**7, *[0] * (WIDTH - 3)]
    for seed in range(8):
        weights = np.append(generator.permutation(cancelling), -(2.0**-4))
        replies = [site.ask(plan, "training", query, weights, seed=seed) for site in sites]
        moved += list(np.linalg.norm(np.diff(replies, axis=0), axis=1) / query.clip)
    assert max(moved) == pytest.approx(1, abs=1e-3)


class Counting:
    """Counts for adaptive clipping by itself, and gives NaN for a record with a large input."""

    def initial_parameters(self):
        return np.zeros(WIDTH)

    def clipped_sum_and_count(self, parameters, inputs, targets, clip):
        return np.full(WIDTH, np.nan if (inputs > 100).any() else 0.0), len(inputs)

    def clipped_sum(self, parameters, inputs, targets, clip):
        return self.clipped_sum_and_count(parameters, inputs, targets, clip)[0]

    def predict(self, parameters, inputs):
        return inputs @ parameters


def with_odd_rows(count):
    inputs, targets = ones(20 + count)
    inputs[20:] = 1e3
    return inputs, targets


def test_nan_from_a_model_that_counts_does_not_show_who_is_present(tmp_path):
    plan, query = plan_with(LOCAL, 9), TrainingQuery(encoding=Encoding(), clip=1, count_share=0.1)
    sites = [Target(tmp_path / str(n), with_odd_rows(n), model=Counting()) for n in (1, 0)]
    present, absent = (form(site.ask(plan, "training", query, np.ones(WIDTH))) for site in sites)
    assert present == absent == ("float32", (WIDTH + 1,), True)


def test_scores_for_a_study_with_no_label_send_no_nan_through_the_noise(tmp_path):
    """NaN would come back just when some record is held out."""
    plan = plan_with(LOCAL.replace(holdout=0.5), 9)
    releases = (*plan.releases, Release("evaluation", 9, 1, 1))
    plan = Plan(run=plan.run, study=plan.study, releases=releases)
    site = Target(tmp_path / "a", ones(40), model=Counting())
    reply = site.ask(plan, "evaluation", EvaluationQuery(encoding=Encoding()), np.ones(WIDTH))
    assert isinstance(reply, Failure) or np.isfinite(reply).all()


def test_under_adaptive_clipping_one_nan_record_drops_no_site(tmp_path):
    sites = [
        Target(tmp_path / str(n), with_odd_rows(n), model=Counting(), trust="central").site
        for n in (1, 0)
    ]
    declared = LOCAL.replace(trust="central", adaptive_clipping=True, rounds=3, min_sites=1)
    history = train(Tap(sites), declared, model=Counting()).record.history
    assert [each.absent for each in history] == [()] * 3


@pytest.mark.parametrize("fault", [RuntimeError("the device is lost"), MemoryError("no memory")])
def test_a_fault_of_the_machine_in_pytorch_is_told_and_not_sent_as_zeros(
    tmp_path, monkeypatch, fault
):
    def fail(*_):
        raise fault

    site, weights = Target(tmp_path / "a", ones(5), model=torch_regression()), np.ones(WIDTH + 1)
    plan, query = plan_with(LOCAL, 9), TrainingQuery(encoding=Encoding(), clip=1)
    assert form(site.ask(plan, "training", query, weights)) == ("float32", (WIDTH + 1,), True)
    logged = []
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, record: logged.append(record))
    with monkeypatch.context() as broken:
        broken.setattr("torch.nn.Linear.forward", fail)
        assert form(site.ask(plan, "training", query, weights)) is Failure.SITE_ERROR
    assert any(record.exc_info and str(fault) in str(record.exc_info[1]) for record in logged)
    assert site.offer(plan) is Failure.SITE_ERROR
