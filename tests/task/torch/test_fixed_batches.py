"""TorchModel for a coordinator that is not trusted. `assert_matches_loop` checks its sums."""

import sys

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from flwr.app import Context, RecordDict
from torch import nn
from torch.nn import functional as F
from torch_support import LOSS, Net, integers, normal

import hushfed
from hushfed.client import client_app, open_site
from hushfed.dp.ledger import Ledger
from hushfed.server import LocalGrid, PrivateStrategy, server_app
from hushfed.task.errors import InputError
from hushfed.task.model import BatchModel
from hushfed.task.torch import TorchModel, choice
from hushfed.task.torch.micro_batch import MOST_RECORDS
from hushfed.task.torch.probe import check_device
from hushfed.task.torch.subnormals import _set_flushing
from hushfed.task.torch.template import Template

ROWS, CLASSES, EVERY = normal(8, 6), integers(3, 8), np.ones(8, bool)
TOKENS, FLAGS = integers(9, 8, 4), integers(2, 8).astype(float)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["fast", "vmap"])
def method(request, monkeypatch):
    monkeypatch.setattr(choice, "BATCHED", (request.param,))


def linear(function, outputs=3):
    return Net(function, a=nn.Linear(6, outputs))


def moved_by_each_slot(model, parameters, inputs, targets, clip):
    """How far the sum moves, in bounds, when one slot holds padding instead of its record."""
    every = np.ones(len(inputs), bool)
    full = model.batch_sum(parameters, inputs, targets, clip, every)[0]
    scores = model.batch_predict(parameters, inputs)
    for slot in range(len(inputs)):
        present, fewer, their_targets = every.copy(), inputs.copy(), targets.copy()
        present[slot], fewer[slot], their_targets[slot] = False, np.nan if slot % 2 else 0, 0
        others = model.batch_predict(parameters, fewer)[present]
        np.testing.assert_array_equal(others, scores[present])
        total = model.batch_sum(parameters, fewer, their_targets, clip, present)[0]
        yield np.linalg.norm(full - total) / clip


def test_cancelling_weights_break_a_plain_sum_and_not_a_fixed_batch():
    """The order of additions decides whether 2^7 survives, and with it each gradient's sign."""
    model = TorchModel(nn.Linear(24, 1), lambda y, t: (y[:, 0] - t).square(), micro_batch=16)
    inputs, targets, random = np.ones((35, 24)), np.zeros(35), np.random.default_rng(0)

    def crafted():
        return np.append(random.permutation([2.0**70, -(2.0**70), 2.0**7, *[0] * 21]), -(2.0**-4))

    def plain_move(weights):
        sums = [model.clipped_sum(weights, inputs[:n], targets[:n], 1e-3) for n in range(36)]
        return np.linalg.norm(np.diff(sums, axis=0), axis=1).max() / 1e-3

    weights = max((crafted() for _ in range(10)), key=plain_move)
    assert 0.999 < max(moved_by_each_slot(model, weights, inputs, targets, 1e-3)) <= 1 + 1e-9
    if plain_move(weights) < 2:
        pytest.skip("this machine's BLAS rounds a row alike in every batch that was tried")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e2, 1e4, 1e8])
def test_terms_that_cancel_in_a_record_do_not_round_the_others(method, scale, dtype):
    module = Net(lambda m, x: m.a(x)[:, 0] - m.a(x)[:, 1], a=nn.Linear(64, 64)).to(dtype)
    model = TorchModel(module, lambda outputs, targets: (outputs * targets).sum(1))
    inputs, targets = scale * normal(20, 1, 64) + normal(20, 2, 64), normal(20, 64)
    start, slots = model.initial_parameters(), np.arange(20)
    assert max(moved_by_each_slot(model, start, inputs, targets, 1.0)) <= 1 + 1e-9
    shares = [model.batch_sum(start, inputs, targets, 1.0, slots == k)[0] for k in slots]
    total = model.batch_sum(start, inputs, targets, 1.0, slots >= 0)[0]
    assert np.linalg.norm(total - np.sum(shares, axis=0)) < 1e-10


@pytest.mark.parametrize("scale", [0, 1e4, 2.0**70])
def test_hostile_weights_in_a_deep_module(method, scale):
    module = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.MaxPool2d(2, 1), nn.Flatten(2), nn.LayerNorm(9)),
        *(nn.TransformerEncoderLayer(9, 3, 8, 0.0, batch_first=True), nn.Flatten()),
        nn.Linear(36, 3),
    )
    model = TorchModel(module, LOSS)
    weights = model.initial_parameters()
    weights[:36] += scale * np.tile([1, 0, -1, 0], 9)
    images = np.ones((19, 1, 6, 6)) + 1e-6 * normal(19, 1, 6, 6)
    moves = list(moved_by_each_slot(model, weights, images, integers(3, 19), 1e-3))
    assert (0 if scale > 1e4 else 0.999) <= max(moves) <= 1 + 1e-9
    assert model.batch_rows(images, CLASSES) > 1


def test_a_batch_takes_one_pass_and_one_copy_at_most(monkeypatch):
    calls, copy = [], Template.copy
    model = TorchModel(linear(lambda m, x: calls.append("pass") or m.a(x)), LOSS, micro_batch=3)
    assert isinstance(model, BatchModel)
    assert model.batch_rows(ROWS * np.nan, CLASSES + 9) == 3
    monkeypatch.setattr(Template, "copy", lambda *given: calls.append("copy") or copy(*given))
    start = model.initial_parameters()
    calls.clear()
    model.batch_rows(ROWS[:1], CLASSES[:1])
    model.batch_sum(start, ROWS * np.nan, CLASSES, 1.0, ~EVERY)
    scores = model.batch_predict(start, ROWS)
    assert calls == ["pass", "copy", "pass"]
    np.testing.assert_allclose(scores, model.predict(start, ROWS), atol=1e-6)


def test_empty_and_misshapen_batches():
    model = TorchModel(nn.Linear(6, 3), LOSS)
    start = model.initial_parameters()
    total, count = model.batch_sum(start, ROWS[:0], CLASSES[:0], 1.0, EVERY[:0])
    assert (total.shape, total.any(), count) == (start.shape, False, 0)
    assert model.batch_predict(start, ROWS[:0]).shape == (0, 3)
    with pytest.raises(InputError, match="present"):
        model.batch_sum(start, ROWS, CLASSES, 1.0, EVERY[:1])


def indexing():
    return Net(lambda m, x: m.table[x].sum(1), table=nn.Parameter(torch.randn(9, 3)))


def by_cholesky(m, x):
    return m.a(x) @ torch.linalg.cholesky(torch.eye(3) + m.a.bias.diag() / 10)


RAISING = {
    "BCELoss": lambda: (
        nn.Sequential(nn.Linear(6, 1), nn.Sigmoid(), nn.Flatten(0)),
        nn.BCELoss(reduction="none"),
        ROWS,
        FLAGS,
    ),
    "gather": lambda: (nn.Linear(6, 3), lambda y, t: y.gather(1, t[:, None]), ROWS, CLASSES),
    "indexing": lambda: (indexing(), LOSS, TOKENS, CLASSES),
    "EmbeddingBag": lambda: (nn.EmbeddingBag(9, 3), LOSS, TOKENS, CLASSES),
    "cholesky of the weights": lambda: (linear(by_cholesky), LOSS, ROWS, CLASSES),
    "only in eval mode": lambda: (
        linear(lambda m, x: m.a(x) if m.training else m.a(x) + m.a.bias[x[:, :1].long()]),
        LOSS,
        ROWS,
        CLASSES,
    ),
    "one_hot in a loop": lambda: (
        linear(lambda m, x: m.a(x) * float(x.max() > 0)),
        lambda y, t: (y * F.one_hot(t, 3)).sum(1),
        ROWS,
        CLASSES,
    ),
}


@pytest.mark.parametrize("name", RAISING)
def test_a_module_that_can_raise_gets_one_row(name):
    module, loss, *arrays = RAISING[name]()
    assert TorchModel(module, loss).batch_rows(*arrays) == 1


@pytest.mark.parametrize("name", RAISING)
def test_a_module_that_can_raise_is_refused_off_the_cpu(name):
    module, loss, *arrays = RAISING[name]()
    model = TorchModel(module, loss)
    model._template.device = torch.device("meta")  # on which no probe could raise
    with pytest.raises(InputError, match=rf"raises on some.*{type(module).__name__} with") as error:
        model.batch_rows(*arrays)
    assert name != "BCELoss" or str(error.value).startswith("BCELoss")


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_probe_touches_nothing_that_stayed_on_the_device():
    module = nn.Sequential(
        *(nn.Embedding(9, 6), nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)),
        *(nn.Flatten(), nn.Linear(24, 3)),
    )
    check_device(Template(module, None), LOSS, TOKENS, CLASSES)
    weights = torch.ones(3, device="meta")
    with pytest.raises(InputError, match="keeps a tensor on meta"):
        check_device(Template(module, None), lambda y, t: LOSS(y, t) * weights[t], TOKENS, CLASSES)


@pytest.mark.parametrize("training", [True, False])
def test_a_branch_in_either_mode_gets_one_row(training):
    module = linear(lambda m, x: m.a(x * float(x.max()) if m.training == training else x))
    model = TorchModel(module, LOSS)
    assert model.batch_rows(ROWS, CLASSES) == 1
    start = model.initial_parameters()
    np.testing.assert_allclose(model.batch_predict(start, ROWS), model.predict(start, ROWS))


@pytest.mark.parametrize(
    ("module", "loss", "inputs", "targets"),
    [
        (nn.Linear(6, 1), lambda y, t: F.binary_cross_entropy_with_logits(y[:, 0], t), ROWS, FLAGS),
        (nn.Linear(6, 3), LOSS, integers(256, 8, 6).astype(np.uint8), CLASSES.astype(np.int8)),
        (nn.Sequential(nn.Embedding(9, 3), nn.Flatten()), LOSS, TOKENS, CLASSES),
        (nn.Linear(6, 3), LOSS, ROWS.astype(np.float16), CLASSES.astype(bool)),
        (linear(lambda m, x: (m.a(x),)), lambda y, t: LOSS(y[0], t), ROWS, CLASSES),
    ],
)
def test_a_module_that_cannot_raise_gets_a_micro_batch(module, loss, inputs, targets):
    assert TorchModel(module, loss).batch_rows(inputs, targets) == MOST_RECORDS


def test_one_row_that_raises_fails_its_batch_even_as_padding():
    model, tokens = TorchModel(indexing(), LOSS), TOKENS.copy()
    tokens[3, 1] = 9
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        model.batch_sum(model.initial_parameters(), tokens, CLASSES, 1.0, np.arange(8) != 3)
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        model.batch_predict(model.initial_parameters(), tokens)


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, only the calling thread may flush")
@pytest.mark.parametrize("before", [False, True])
def test_every_thread_flushes_subnormals_and_is_put_back(two_threads, before):
    tiny, seen = torch.full((2**18,), 1e-30), []

    def subnormals():
        return int((tiny * 1e-10).view(torch.int32).count_nonzero())

    model = TorchModel(linear(lambda m, x: seen.append(subnormals()) or m.a(x)), LOSS)
    model.batch_rows(ROWS, CLASSES)
    assert subnormals() == len(tiny)
    seen.clear()
    torch.set_flush_denormal(before)
    try:
        model.batch_sum(model.initial_parameters(), ROWS, CLASSES, 1.0, EVERY)
        model.batch_predict(model.initial_parameters(), ROWS)
        assert (seen, subnormals()) == ([0, 0], 0 if before else len(tiny))
    finally:
        _set_flushing(False)


def test_a_guarded_site_learns(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr("hushfed.client.site.reading_tick", lambda *_: 0)
    inputs = normal(4000, 6)
    targets = inputs[:, :3].argmax(1)
    model = TorchModel(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)), LOSS)
    used = set()
    for name in ("batch_sum", "batch_predict"):
        real = getattr(model, name)
        spy = lambda *given, name=name, real=real: used.add(name) or real(*given)  # noqa: E731
        monkeypatch.setattr(model, name, spy)
    site = open_site(
        tmp_path / "site", (inputs, targets), max_epsilon=20, model=model, trust="local"
    )
    study = hushfed.Study(
        input_shape=[6], classes=[0, 1, 2], model="custom", trust="local", epsilon=8, rounds=30
    ).model_copy(update={"min_sites": 1})
    runs = []
    app = server_app(lambda _: PrivateStrategy(study, Ledger(None), model=model), runs.append)
    app(LocalGrid(client_app(lambda _: site), 1), Context(1, 0, {}, RecordDict(), {}))
    assert used == {"batch_sum", "batch_predict"}
    assert (model.predict(runs[0].parameters, inputs).argmax(1) == targets).mean() > 0.8
