"""A model named as `module:function`, on data that is not a table."""

import csv
import io

import numpy as np
import pytest
from harness.cluster import HUB
from support import hushfed, hushfed_json

import hushfed as api
from hushfed.protos.admin_pb2 import InviteRequest

MODULE = """
import numpy as np
import torch
from hushfed.task.torch import TorchModel

def make():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 3))
    return TorchModel(module, torch.nn.CrossEntropyLoss(reduction="none"))

def dataset():
    arrays = np.load("b.npz")
    return torch.utils.data.TensorDataset(*map(torch.from_numpy, (arrays["X"], arrays["y"])))
"""
STUDY = 'model = "mine:make"\ninput_shape = [2, 2]\nclasses = [0, 1, 2]\nrounds = 40\nepsilon = 3'


def write_files(folder):
    pytest.importorskip("torch")
    (folder / "mine.py").write_text(MODULE)
    (folder / "study.toml").write_text(STUDY)
    for seed, name in enumerate("abc"):
        inputs = np.random.default_rng(seed).normal(size=(2000, 2, 2)).astype(np.float32)
        np.savez(folder / name, X=inputs, y=inputs.reshape(-1, 4)[:, :3].argmax(axis=1))


def test_simulate_and_predict(tmp_path):
    write_files(tmp_path)
    data = "--data", "a.npz", "--data", "mine:dataset", "--test", "c.npz", "--out", "run"
    result = hushfed_json("simulate", "study.toml", *data, "--seed", 0, cwd=tmp_path)
    assert result["metrics"]["test"]["accuracy"] > 0.85
    assert "--allow-model" in hushfed("predict", "run", "c.npz", cwd=tmp_path, expect=2).stderr
    done = hushfed("predict", "run", "c.npz", "--allow-model", "mine:make", cwd=tmp_path)
    predicted = [int(row["prediction"]) for row in csv.DictReader(io.StringIO(done.stdout))]
    right = np.mean(predicted == np.load(tmp_path / "c.npz")["y"])
    assert right == result["metrics"]["test"]["accuracy"]

    evaluate = "simulate", "--job", "evaluate", "--run", "run", "--data", "c.npz", "--epsilon", 100
    assert "--model mine:make" in hushfed(*evaluate, cwd=tmp_path, expect=2).stderr
    evaluate += "--model", "mine:make", "--seed", 0
    scores = hushfed_json(*evaluate, cwd=tmp_path)["metrics"]["private"]
    assert scores["accuracy"]["value"] == pytest.approx(right, abs=0.005)


@pytest.mark.long
def test_a_deployment_loads_it_only_where_it_is_allowed(cluster):
    write_files(cluster.root)
    allow = "--allow-model", "mine:make"
    cluster.spawn(HUB, "coordinator", "--listen", cluster.address, *allow)
    for name, options in (
        ("a", ["a.npz", *allow]),
        ("b", ["mine:dataset", *allow]),
        ("c", ["c.npz"]),
    ):
        with cluster.administration() as hub:
            token = hub.Invite(InviteRequest(name=name, hours=1)).text
        cluster.spawn(name, "join", token, "--max-epsilon", 9, "--data", *options)
    cluster.until(lambda: len(cluster.connected()) == 3)
    train = "train", "study.toml", "--state", HUB
    assert (
        "--allow-model" in hushfed(*train, "--model", "os:abort", cwd=cluster.root, expect=2).stderr
    )
    assert "c: it does not allow" in hushfed(*train, cwd=cluster.root, expect=3).stderr
    result = hushfed_json(*train, "--min-sites", 2, "--out", "run", cwd=cluster.root)
    assert result["sites"] == ["a", "b"]
    assert result["metrics"]["private"]["accuracy"]["value"] > 0.7
    evaluate = "train", "--state", HUB, "--job", "evaluate", "--run", "run", "--site"
    assert "c: it does not allow" in hushfed(*evaluate, "c", cwd=cluster.root, expect=3).stderr
    scores = hushfed_json(*evaluate, "a", cwd=cluster.root)["metrics"]["private"]
    assert scores["accuracy"]["value"] > 0.7


SEVERAL = """
import numpy as np
import torch
from hushfed.task.torch import TorchModel

class Both(torch.nn.Linear):
    def forward(self, image, age):
        return super().forward(torch.cat([image.flatten(1) / 128 - 1, age[:, None]], 1))

def make():
    torch.manual_seed(0)
    return TorchModel(Both(4, 2), torch.nn.CrossEntropyLoss(reduction="none"))

def dataset():
    arrays = dict(np.load("b.npz"))
    age, image = arrays["age"].tolist(), arrays["image"].astype(int)
    return torch.utils.data.StackDataset(label=arrays["labels"], age=age, image=image)
"""
SEVERAL_STUDY = """
model = "mine:make"
classes = [0, 1]
rounds = 20
sampling_rate = 0.3
learning_rate = 0.3
epsilon = 8

[inputs]
image = { shape = [1, 3], type = "uint8" }
age = { shape = [], type = "float32" }
"""


@pytest.mark.long
def test_several_inputs_are_checked_deployed_and_predicted_from(cluster):
    pytest.importorskip("torch")
    root, allow = cluster.root, ("--allow-model", "mine:make")
    (root / "mine.py").write_text(SEVERAL)
    (root / "study.toml").write_text(SEVERAL_STUDY)
    for seed, name in enumerate("abc"):
        random = np.random.default_rng(seed)
        image, age = random.integers(256, size=(1500, 1, 3), dtype="u1"), random.normal(size=1500)
        labels = (image[:, 0, 0] / 64 - 2 + age > 0).astype(int)  # either alone gives about 0.76
        np.savez(root / name, image=image, age=age, **({} if name == "c" else {"labels": labels}))
    np.savez(root / "scaled", image=image / 255, age=age, labels=labels)
    check = "check", "study.toml", "--data"
    assert hushfed_json(*check, "a.npz", cwd=root)["usable_rows"] == 1500
    assert "'image' as uint8" in hushfed(*check, "scaled.npz", cwd=root, expect=2).stderr

    cluster.spawn(HUB, "coordinator", "--listen", cluster.address, *allow)
    for name, data in (("a", "a.npz"), ("b", "mine:dataset")):
        with cluster.administration() as hub:
            token = hub.Invite(InviteRequest(name=name, hours=1)).text
        cluster.spawn(name, "join", token, "--max-epsilon", 9, "--data", data, *allow)
    cluster.until(lambda: len(cluster.connected()) == 2)
    result = hushfed_json("train", "study.toml", "--state", HUB, "--out", "run", cwd=root)
    assert result["sites"] == ["a", "b"]
    assert api.load(root / "run").study.trust != "central"  # so the sites used fixed batches
    hushfed("verify", "run", cwd=root)
    predicted = hushfed_json("predict", "run", "c.npz", *allow, cwd=root)["prediction"]
    assert np.mean(np.array(predicted, int) == labels) > 0.85


def test_bad_arrays_and_models_are_named_before_anything_is_spent(tmp_path):
    class Narrow:
        def initial_parameters(self):
            return np.zeros(2)

        def predict(self, parameters, inputs):
            return inputs @ parameters

        def clipped_sum(self, parameters, inputs, targets, clip):
            return 0 * parameters

    np.savez(tmp_path / "odd", a=np.zeros(3))
    np.savez(tmp_path / "pickled", inputs=np.array([{}]))
    for data, settings, cause in [
        (tmp_path / "odd.npz", {}, "named inputs and targets"),
        (tmp_path / "pickled.npz", {}, "pickle"),
        ("no_such_module:load", {}, "No module named"),
        ((np.zeros((40, 3)), np.arange(40) % 2), {"model": Narrow()}, r"shape \(2, 3\)"),
    ]:
        with pytest.raises(api.InputError, match=cause):
            api.simulate(data, **settings)
