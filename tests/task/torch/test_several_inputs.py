"""A module with several inputs: its clipped sums, and every way to give it data."""

import copy

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.utils.data import StackDataset, TensorDataset
from torch_support import LOSS

import hushfed
from hushfed import InputError, Study, simulate
from hushfed.dp.ledger import Ledger
from hushfed.task.data.arrays import loaded
from hushfed.task.data.sources import source_reader
from hushfed.task.torch import TorchModel

RANDOM, ROWS = np.random.default_rng(0), 600
# The odd sizes leave the later fields of a record unaligned.
IMAGE = RANDOM.integers(256, size=(ROWS, 1, 3, 3), dtype=np.uint8)
AGE = RANDOM.normal(size=ROWS).astype(np.float32)
TOKENS = RANDOM.integers(7, size=(ROWS, 5))
HIDDEN = np.arange(5) > RANDOM.integers(5, size=(ROWS, 1))
Y = (IMAGE[:, 0, 0, 0] / 64 - 2 + AGE > 0).astype(int)
NAMED = {"image": IMAGE, "age": AGE}
DECLARED = {
    "image": {"shape": [1, 3, 3], "type": "uint8"},
    "age": {"shape": [], "type": "float32"},
}


class Both(nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(10, 2)

    def forward(self, image, age):
        return super().forward(torch.cat([image.flatten(1) / 128 - 1, age[:, None]], 1))


class Mixed(nn.Module):
    def __init__(self, branches=False):
        super().__init__()
        torch.manual_seed(0)
        self.branches = branches
        self.words, self.look = nn.Embedding(7, 4), nn.Conv2d(1, 1, 2)
        self.attend, self.head = nn.MultiheadAttention(4, 2, batch_first=True), nn.Linear(9, 2)

    def forward(self, image, tokens, hidden, age):
        words = self.words(tokens)
        words = self.attend(words, words, words, key_padding_mask=hidden)[0][:, 0]
        if self.branches and age > 0:
            words = -words
        return self.head(torch.cat([words, self.look(image / 255).flatten(1), age[:, None]], 1))


def assert_sums_match_autograd(module, parts, loss=LOSS):
    """The oracle gets each example's tensors by name, straight from the user's own arrays."""
    rows, targets = [], Y[: len(next(iter(parts.values())))]
    for row, target in enumerate(targets):
        twin = copy.deepcopy(module)
        one = {name: torch.tensor(values[row : row + 1]) for name, values in parts.items()}
        one = {
            n: t.double() if t.dtype in (torch.uint8, torch.float32) else t for n, t in one.items()
        }
        loss(twin(**one), torch.tensor([target])).backward()
        rows.append(torch.cat([p.grad.flatten() for p in twin.parameters()]).numpy())
    norms = np.linalg.norm(rows, axis=1)
    clip = 1.01 * float(np.median(norms))
    clipped = np.array(rows) * (clip / np.maximum(norms, clip))[:, None]

    model, present = TorchModel(module, loss), np.arange(len(targets)) % 3 != 1
    start = model.initial_parameters()
    for given in (tuple(parts.values()), dict(reversed(parts.items()))):
        records = source_reader(loaded((given, targets)))[1](declared_for(given))
        total = model.clipped_sum(start, records.inputs, targets, clip)
        np.testing.assert_allclose(total, clipped.sum(0), atol=1e-9)
        batch = records.in_slots(np.where(present, np.arange(len(targets)), -1))
        total, count = model.batch_sum(start, batch.inputs, batch.targets, clip, batch.present)
        np.testing.assert_allclose(total, clipped[present].sum(0), atol=1e-9)
        assert count == (norms[present] < clip).sum()
    return model, records.inputs


def declared_for(given):
    parts = given.items() if isinstance(given, dict) else enumerate(given)
    inputs = {name: {"shape": part.shape[1:], "type": part.dtype.name} for name, part in parts}
    return Study(model="custom", inputs=inputs)


@pytest.mark.parametrize(("branches", "method"), [(False, "fast"), (True, "loop")])
def test_sums_match_autograd_on_one_example_at_a_time(branches, method):
    parts = {"image": IMAGE[:9], "tokens": TOKENS[:9], "hidden": HIDDEN[:9], "age": AGE[:9]}
    model, inputs = assert_sums_match_autograd(Mixed(branches).double(), parts)
    assert model.method == method

    start, rest = model.initial_parameters(), np.arange(2, 9)
    inputs["tokens"][0], inputs["age"][1] = 10**6, np.nan
    total = model.batch_sum(start, inputs, Y[:9], 1.0, np.ones(9, bool))[0]
    np.testing.assert_allclose(total, model.clipped_sum(start, inputs[rest], Y[rest], 1), atol=1e-9)


def test_so_do_those_of_a_hugging_face_model_with_its_attention_mask():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(
        vocab_size=7, max_position_embeddings=5, dim=8, hidden_dim=8, n_heads=2, n_layers=1
    )
    module = transformers.DistilBertForSequenceClassification(config).double().eval()
    parts = {"input_ids": TOKENS[:7], "attention_mask": (~HIDDEN[:7]).astype(int)}
    model, inputs = assert_sums_match_autograd(module, parts, lambda y, t: LOSS(y.logits, t))
    assert model.method == "fast"
    assert model.batch_rows(inputs, Y) > 1


def test_an_error_that_one_input_hides_from_another_is_found():
    class Gated(nn.Linear):
        def forward(self, place, keep):
            return self.weight.T[place * (keep == 1) * (place != keep)]

    inputs = loaded(({"place": TOKENS[:, 0], "keep": Y}, Y))[0]
    assert TorchModel(Gated(7, 2), LOSS).batch_rows(inputs, Y) == 1


def trained(data, module=None, **settings):
    model = TorchModel(module or Both(), LOSS)
    usual = {"epsilon": 30, "rounds": 12, "sampling_rate": 1, "learning_rate": 0.3, "seed": 1}
    return simulate(data, model=model, **usual | settings)


@pytest.fixture(scope="module")
def run():
    return trained((NAMED, Y))


def examples(make):
    return torch.utils.data.Subset(list(map(make, IMAGE, AGE, Y)), range(ROWS))


def saved(folder, *arrays, **named):
    np.savez(folder / "site.npz", *arrays, **named)
    return folder / "site.npz"


def hugging_face(_):
    datasets = pytest.importorskip("datasets", reason="needs Hugging Face's datasets")
    columns = {"text": ["a note"] * ROWS, "image": IMAGE.tolist(), "age": AGE.tolist(), "label": Y}
    return datasets.Dataset.from_dict(columns)


FORMS = {
    "a tuple": lambda _: ((IMAGE, AGE), Y),
    "a list of tensors": lambda _: ([torch.tensor(IMAGE), torch.tensor(AGE)], torch.tensor(Y)),
    "a triple": lambda _: (IMAGE, AGE, Y),
    "one dict": lambda _: {"labels": Y, **NAMED},
    "items ((a, b), y)": lambda _: examples(lambda image, age, y: ((image, age), y)),
    "items (dict, y)": lambda _: examples(lambda image, age, y: ({"image": image, "age": age}, y)),
    "items (a, b, y)": lambda _: TensorDataset(*map(torch.tensor, (IMAGE, AGE, Y))),
    "items that are dicts": lambda _: StackDataset(**NAMED, label=Y),
    "a file by name": lambda folder: saved(folder, **NAMED, labels=Y),
    "a file in order": lambda folder: saved(folder, IMAGE, AGE, targets=Y),
    "Hugging Face's": hugging_face,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run(run, form, tmp_path):
    data = FORMS[form](tmp_path)
    other = trained(data, inputs=DECLARED if form == "Hugging Face's" else None)
    np.testing.assert_array_equal(other.parameters, run.parameters)
    np.testing.assert_array_equal(other.probabilities(data), run.probabilities(NAMED))


def test_the_run_uses_both_inputs_and_is_saved_with_them(run, tmp_path):
    assert (run.predict(NAMED) == Y).mean() > 0.9  # either input alone gives about 0.76
    assert run.study.inputs == Study(inputs=DECLARED).inputs
    assert "columns" in run.study.read_from_data
    run.save(tmp_path / "run")
    assert "array of uint8" in (tmp_path / "run" / "report.html").read_text()
    again = hushfed.load(tmp_path / "run", model=TorchModel(Both(), LOSS))
    rows = StackDataset(id=np.arange(ROWS), age=AGE.astype(float), image=IMAGE.astype(int))
    np.testing.assert_array_equal(again.probabilities(rows), run.probabilities(NAMED))
    scores = simulate((NAMED, Y), job="evaluate", run=again, epsilon=500, seed=1).metrics["private"]
    assert scores["accuracy"]["value"] == pytest.approx((run.predict(NAMED) == Y).mean(), abs=0.01)


def test_inputs_in_order_need_no_targets_to_predict(run):
    ordered, expected = trained(((IMAGE, AGE), Y)), run.probabilities(NAMED)
    bare = TensorDataset(torch.tensor(IMAGE), torch.tensor(AGE))
    for rows in ((IMAGE, AGE), [IMAGE, AGE], bare):
        np.testing.assert_array_equal(ordered.probabilities(rows), expected)
    for count in (1, 2):
        few = ordered.probabilities((IMAGE[:count], AGE[:count]))
        np.testing.assert_allclose(few, expected[:count], atol=1e-6)


def test_sites_may_differ_in_order_and_type_under_a_coordinator_that_is_not_trusted():
    north = {"image": IMAGE[::2], "age": AGE[::2], "labels": Y[::2]}
    south = ({"age": AGE[1::2].astype(float), "image": IMAGE[1::2].astype(int)}, Y[1::2])
    test = ({name: values.copy() for name, values in NAMED.items()}, Y)
    run = trained({"north": north, "south": south}, trust="local", test=test)
    assert run.metrics["test"]["accuracy"] > 0.85


def test_a_dict_with_one_input_is_a_plain_array():
    module = nn.Sequential(nn.Flatten(), nn.Linear(9, 2))
    run = trained(StackDataset(pixels=IMAGE, label=Y), module)
    assert (run.study.input_shape, run.study.inputs) == ((1, 3, 3), {})
    np.testing.assert_array_equal(run.parameters, trained((IMAGE, Y), module).parameters)


def test_a_built_in_model_gets_them_side_by_side():
    image, settings = IMAGE / 255, {"sites": 1, "sampling_rate": 1, "rounds": 5, "seed": 1}
    flat = np.column_stack([image.reshape(ROWS, -1), AGE])
    apart, together = simulate((image, AGE, Y), **settings), simulate((flat, Y), **settings)
    np.testing.assert_allclose(apart.parameters, together.parameters, atol=1e-9)


def test_one_record_cannot_make_a_site_refuse_a_type():
    study = Study(model="custom", inputs=DECLARED)
    odd = examples(lambda image, age, y: {"image": image, "age": age, "label": y})
    odd.dataset[3]["image"] = IMAGE[3] + 0.5  # which makes all of the site's images floats
    kept = source_reader(loaded(odd), at_site=True)[1](study)
    others = source_reader(loaded((NAMED, Y)))[1](study).take(np.delete(np.arange(ROWS), 3))
    assert kept.inputs.tobytes() == others.inputs.tobytes()
    np.testing.assert_array_equal(kept.targets, others.targets)


def dicts(**changes):
    data = examples(lambda image, age, y: {"image": image, "age": age, "label": y})
    data.dataset[5] |= changes
    return data


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (((IMAGE, AGE[:5]), Y), {}, "rows are {'0': 600, '1': 5}"),
        ((NAMED, Y[:100]), {}, "600 inputs, but the targets"),
        (NAMED, {}, "no targets"),
        (StackDataset(**NAMED), {}, r"none of its keys \['image', 'age'\] is `labels`"),
        (StackDataset(**NAMED, label=Y, labels=Y), {}, "could both be the target"),
        (StackDataset(text=["a"] * ROWS, label=Y), {}, "turn text into tokens"),
        (dicts(image=IMAGE[0, :, :2]), {}, "'image' must have one shape"),
        (dicts(age=None), {}, "'age' holds numbers in some examples"),
        (dicts(age="old"), {}, "'age' holds numbers in some examples"),
        (dicts(height=1.8), {}, "must all have the same inputs"),
        (({"image": IMAGE, "years": AGE}, Y), {}, "unexpected keyword argument 'years'"),
        (((IMAGE, AGE), Y), {"inputs": DECLARED}, "inputs are image: .* has 0: uint8"),
        ((IMAGE, Y), {"inputs": DECLARED}, "one input with no name"),
        ((NAMED | {"image": IMAGE / 255}, Y), {"inputs": DECLARED}, "'image' as uint8"),
        ((NAMED, Y), {"input_shape": [1, 3, 3]}, "declare them as `inputs`"),
        ((NAMED, Y), {"input_shape": [9], "inputs": DECLARED}, "give only one"),
        ([(IMAGE, AGE, Y), (IMAGE.copy(), AGE, AGE, Y)], {}, "has 0: .* 2: float32"),
        ([((IMAGE, AGE), Y), (IMAGE, AGE, Y)], {}, "given twice"),
        ((NAMED, Y), {"test": (dict(NAMED), Y)}, "also training data"),
    ],
)
def test_bad_inputs_are_named_before_anything_is_spent(monkeypatch, data, settings, cause):
    monkeypatch.setattr(Ledger, "append", lambda *_, **__: pytest.fail("budget was spent"))
    with pytest.raises(InputError, match=cause):
        trained(data, **settings)
