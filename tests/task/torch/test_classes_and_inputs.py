"""Each way to set up a classifier is right, or is refused before any budget is spent."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from hushfed import InputError, simulate
from hushfed.dp.ledger import Ledger
from hushfed.task.torch import TorchModel

X = np.random.default_rng(0).normal(size=(2000, 6)).astype("f4")
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
COLUMN = Y.astype("f4")[:, None]
CE, LOGITS = nn.CrossEntropyLoss, nn.BCEWithLogitsLoss


class UnitNorm(nn.Module):
    def forward(self, weight):
        return weight / torch.linalg.matrix_norm(weight, 2)


def net(outputs, *head):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, outputs), *head)


def trained(module, loss, targets, **settings):
    model = TorchModel(module, loss(reduction="none"))
    return model, simulate([(X, targets)], model=model, epsilon=8, rounds=30, seed=1, **settings)


@pytest.fixture
def no_charge(monkeypatch):
    monkeypatch.setattr(Ledger, "append", lambda *_, **__: pytest.fail("budget was spent"))


@pytest.mark.parametrize(
    ("module", "loss", "targets", "cause"),
    [
        (net(2), CE, 2 * Y - 1, "CrossEntropyLoss.*cannot take the class '-1'"),
        (net(1), LOGITS, 2 * COLUMN - 1, "without limit for the class '-1'"),
        (net(1), LOGITS, COLUMN + 1, "class '1' towards a negative score"),
        (net(1), nn.MSELoss, COLUMN, "class '0' towards a negative score"),
        (net(1, nn.Sigmoid()), nn.BCELoss, COLUMN, "Sigmoid or Softmax"),
        (net(2, nn.Sigmoid()), CE, Y, "Sigmoid or Softmax"),
        (net(2, nn.Softmax(1)), CE, Y, "Sigmoid or Softmax"),
        (net(5, parametrizations.spectral_norm(nn.Linear(5, 2))), CE, Y, "'1' uses spectral_norm"),
        (net(5, nn.utils.spectral_norm(nn.Linear(5, 2))), CE, Y, "'1' uses spectral_norm"),
    ],
)
def test_a_model_that_would_be_wrong_is_refused(no_charge, module, loss, targets, cause):
    with pytest.raises(InputError, match=cause):
        trained(module, loss, targets)


def test_classes_in_another_order_than_the_scores_are_refused(no_charge):
    with pytest.raises(InputError, match="class '1' towards the score of another"):
        trained(net(2), CE, Y, classes=[1, 0])


@pytest.mark.parametrize(
    ("module", "loss", "targets"),
    [
        (net(2), CE, Y),
        (net(2), CE, Y.astype(bool)),
        (net(1), LOGITS, COLUMN),
        (net(1), nn.SoftMarginLoss, 2 * COLUMN - 1),
        (net(2, nn.LogSoftmax(1)), nn.NLLLoss, Y),
    ],
)
def test_the_others_are_right(module, loss, targets):
    run = trained(module, loss, targets)[1]
    assert (run.predict(X) == targets.reshape(-1)).mean() > 0.95


def test_a_sigmoid_may_end_a_regression():
    targets = (1 / (1 + np.exp(-X[:, :1]))).astype("f4")
    run = trained(net(1, nn.Sigmoid()), nn.MSELoss, targets)[1]
    assert np.abs(run.predict(X) - targets[:, 0]).mean() < 0.1


def test_an_exact_spectral_norm_holds_and_a_frozen_one_is_allowed():
    frozen = parametrizations.spectral_norm(nn.Linear(5, 2)).requires_grad_(False).eval()
    module = net(5, frozen)
    parametrize.register_parametrization(module[0], "weight", UnitNorm())
    model, run = trained(module, CE, Y)
    module.load_state_dict(model.state_dict(run.parameters))
    assert torch.linalg.matrix_norm(module[0].weight, 2).item() == pytest.approx(1, abs=1e-4)
    assert (run.predict(X) == Y).mean() > 0.9
