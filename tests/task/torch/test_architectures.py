"""Clipped sums equal a per-record loop, for the modules that have tripped other tools."""

import pytest

pytest.importorskip("torch")

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_support import Net, assert_matches_loop, integers, normal

ROWS, SEQUENCES, IMAGES = normal(7, 6), normal(7, 5, 6), normal(7, 4, 6, 6)
TOKENS = integers(9, 7, 5)


def head(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


def tied_embedding():
    table, out = nn.Embedding(9, 6), nn.Linear(6, 9)
    out.weight = table.weight
    return head(table, nn.Tanh(), out)


def twice(width):
    layer = nn.Linear(width, width)
    return head(nn.Linear(6, width), layer, nn.Tanh(), layer)


def frozen_batch_norm():
    norm = nn.BatchNorm2d(4)
    norm(torch.randn(8, 4, 2, 2) + 1)
    return head(nn.Conv2d(4, 4, 3), norm.eval())


def biases_only():
    module = nn.Sequential(nn.Linear(6, 4), nn.LayerNorm(4), nn.Linear(4, 3))
    for layer in module:
        layer.weight.requires_grad_(False)
    return module


def using(function, **parts):
    return head(Net(function, a=nn.Linear(6, 6), **parts))


def encoder(**options):
    return nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0, **options)


def masked_attention(m, tokens):
    return m.encoder(m.table(tokens), src_key_padding_mask=(tokens == 0) & (torch.arange(5) > 0))


def without_gradient(m, x):
    with torch.no_grad():
        first = m.a(x)
    return m.a(first.tanh())


def remembering(m, x):
    x, m.last = x + getattr(m, "last", 0), x
    return m.a(x)


def running_mean(m, x):
    m.norm.running_mean.add_(x.mean(0))
    return m.a(x - m.norm.running_mean)


def counting(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.a(x * min(m.calls, 50) if m.training else x)


def codebook(m, x):
    m.code.data.add_(x.mean(0))
    return m.a(x - m.code)


FAST = {
    "tied weights": (tied_embedding, TOKENS),
    "called twice": (lambda: twice(6), SEQUENCES),
    "called twice, by ghost norms": (lambda: twice(96), SEQUENCES),
    "reused by F.linear": (lambda: using(lambda m, x: F.linear(m.a(x), m.a.weight)), ROWS),
    "reused by matmul": (lambda: using(lambda m, x: m.a(x) @ m.a.weight), SEQUENCES),
    "computed weight": (lambda: using(lambda m, x: F.linear(x, m.a.weight.tanh())), ROWS),
    "batch mean": (lambda: using(lambda m, x: m.a(x - x.mean(0) / 2)), ROWS),
    "batch flipped": (lambda: using(lambda m, x: m.a(x) * x.flip(0)), ROWS),
    "padding_idx": (lambda: head(nn.Embedding(9, 4, padding_idx=-2)), TOKENS),
    "sparse embedding": (lambda: head(nn.Embedding(9, 4, sparse=True)), TOKENS),
    "scaled by frequency": (lambda: head(nn.Embedding(9, 4, scale_grad_by_freq=True)), TOKENS),
    "broadcast positions": (
        lambda: using(lambda m, x: m.a(x + m.at(torch.arange(5)[None])), at=nn.Embedding(5, 6)),
        SEQUENCES,
    ),
    "bare parameter": (
        lambda: using(lambda m, x: m.a(x + m.at), at=nn.Parameter(torch.randn(5, 6))),
        SEQUENCES,
    ),
    "sequence first": (
        lambda: using(lambda m, x: m.e(x.transpose(0, 1)).transpose(0, 1), e=encoder()),
        SEQUENCES,
    ),
    "padding mask": (
        lambda: using(
            masked_attention, table=nn.Embedding(9, 6), encoder=encoder(batch_first=True)
        ),
        TOKENS,
    ),
    "cross attention": (
        lambda: using(
            lambda m, x: m.e(x, m.a(x), x)[0], e=nn.MultiheadAttention(6, 2, batch_first=True)
        ),
        SEQUENCES,
    ),
    "ReLU in place": (lambda: head(nn.Linear(6, 4), nn.ReLU(inplace=True)), SEQUENCES),
    "residual in place": (lambda: using(lambda m, x: m.a(x).add_(x).relu_()), SEQUENCES),
    "no_grad": (lambda: using(without_gradient), ROWS),
    "unused output": (lambda: using(lambda m, x: (m.a(x), x)[1]), ROWS),
    "frozen BatchNorm": (frozen_batch_norm, IMAGES),
    "biases only": (biases_only, ROWS),
    "RMSNorm": (lambda: head(nn.RMSNorm(6)), SEQUENCES),
    "InstanceNorm": (lambda: head(nn.InstanceNorm2d(4, affine=True)), IMAGES),
    "pooling, then view": (
        lambda: using(
            lambda m, x: F.max_pool2d(m.c(x), 2, 1).view(len(x), -1), c=nn.Conv2d(4, 3, 2)
        ),
        IMAGES,
    ),
    "Conv3d": (lambda: head(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 2, padding=1)), IMAGES),
    "transposed convolution": (lambda: head(nn.ConvTranspose2d(4, 2, 3)), IMAGES),
    "convolution by ghost norms": (lambda: head(nn.Conv2d(4, 64, (3, 4), 3, 1, (2, 1))), IMAGES),
    "several images a record": (
        lambda: using(
            lambda m, x: m.c(x.reshape(-1, 2, 6, 6)).reshape(len(x), -1),
            c=nn.Sequential(nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.Conv2d(4, 64, 4)),
        ),
        IMAGES,
    ),
}
OTHER = {
    "GRU": (lambda: using(lambda m, x: m.r(x)[0], r=nn.GRU(6, 4, batch_first=True)), SEQUENCES),
    "LSTM": (lambda: using(lambda m, x: m.r(x)[0], r=nn.LSTM(6, 4, batch_first=True)), SEQUENCES),
    "EmbeddingBag": (lambda: head(nn.EmbeddingBag(9, 4)), TOKENS),
    "weight norm": (lambda: head(nn.utils.parametrizations.weight_norm(nn.Linear(6, 4))), ROWS),
    "checkpoint": (lambda: using(lambda m, x: checkpoint(m.a, x, use_reentrant=False)), ROWS),
}
LOOP = {
    # Made-up inputs are never negative, so no trial takes the branch.
    "branch": (lambda: using(lambda m, x: m.a(x * x.mean(0) if x.min() < 0 else x)), ROWS),
    "remembers a record": (lambda: using(remembering), ROWS),
    "counts its calls": (lambda: using(counting), ROWS),
    "writes to a frozen parameter": (
        lambda: using(codebook, code=nn.Parameter(torch.zeros(6), requires_grad=False)),
        ROWS,
    ),
    "running mean": (lambda: using(running_mean, norm=nn.BatchNorm1d(6).eval()), ROWS),
}


def built(build, inputs):
    torch.manual_seed(0)
    module = build()
    sample = torch.tensor(inputs[:1])
    with torch.no_grad():
        module(sample.float() if sample.is_floating_point() else sample)
    return module


@pytest.mark.parametrize("name", [*FAST, *OTHER, *LOOP])
def test_matches_the_loop(name):
    build, inputs = (FAST | OTHER | LOOP)[name]
    model = assert_matches_loop(built(build, inputs), inputs, micro_batch=4)
    if name not in OTHER:
        assert model.method == ("fast" if name in FAST else "loop"), model.reason


@st.composite
def modules(draw):
    """Random stacks on (channels, length) records, with random layers frozen."""
    torch.manual_seed(0)
    one_of = lambda *values: draw(st.sampled_from(values))  # noqa: E731
    tokens = draw(st.booleans())
    layers = [nn.Embedding(9, 6, padding_idx=one_of(None, 0))] if tokens else []
    inputs = TOKENS if tokens else SEQUENCES
    for _ in range(draw(st.integers(1, 5))):
        _, channels, length = nn.Sequential(*layers).double()(torch.tensor(inputs)).shape
        bias, groups = draw(st.booleans()), one_of(1, channels)
        match one_of("linear", "twice", "convolution", "same", "layer", "group", "activation"):
            case "linear":
                layers += [nn.Linear(length, one_of(3, 8, 64), bias)]
            case "twice":
                layers += [nn.Linear(length, length, bias), nn.Tanh()] * 2
            case "convolution":
                sizes = one_of(1, 3), one_of(1, 2, 5), one_of(2, 3), one_of(1, 2)
                layers += [nn.Conv1d(channels, groups * one_of(1, 3), *sizes, groups, bias)]
            case "same":
                mode = one_of("zeros", "replicate")
                layers += [nn.Conv1d(channels, 48, one_of(2, 3), 1, "same", padding_mode=mode)]
            case "layer":
                layers += [nn.LayerNorm(one_of([length], [channels, length]), 0.1, bias=bias)]
            case "group":
                layers += [nn.GroupNorm(groups, channels, 0.1)] if length > 1 else []
            case "activation":
                layers += [nn.Identity(), one_of(nn.GELU(), nn.Softmax(1))]
    for layer in layers:
        layer.requires_grad_(one_of(True, True, False))
    module = head(*layers).double()
    module(torch.tensor(inputs))
    return module, inputs


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=60, deadline=None, derandomize=True)
@given(modules(), st.sampled_from([1, 3, None]))
def test_random_modules_match_the_loop(case, micro_batch):
    model = assert_matches_loop(*case, micro_batch=micro_batch)
    assert model.method == "fast", model.reason


def test_a_wrong_rule_falls_back_to_vmap(monkeypatch):
    from hushfed.task.torch.gradients import Outer

    squares = Outer.squares
    monkeypatch.setattr(Outer, "squares", lambda self: squares(self) * 0.9)
    model = assert_matches_loop(nn.Linear(6, 3), ROWS)
    assert model.method == "vmap"
    assert "weight differs from the loop" in model.reason


@pytest.mark.parametrize("lora", [False, True])
def test_distilbert(lora):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 9, "dim": 8, "hidden_dim": 16, "n_layers": 1, "n_heads": 2}
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(num_labels=3, initializer_range=0.3, **sizes)
    bert = transformers.DistilBertForSequenceClassification(config)
    if lora:
        peft = pytest.importorskip("peft")
        bert = peft.get_peft_model(bert, peft.LoraConfig(r=2, target_modules=["q_lin", "v_lin"]))
    module = Net(lambda m, x: m.bert(x, attention_mask=x != 0).logits, bert=bert).eval()
    model = assert_matches_loop(module, TOKENS)
    assert model.method == "fast", model.reason
