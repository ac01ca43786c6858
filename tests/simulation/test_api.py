import json

import numpy as np
import pandas as pd
import pytest
from support import DECLARED, independent_epsilon, people

import hushfed
from hushfed import InputError
from hushfed.simulation.simulate import prepare

PAIR = np.zeros((6, 2)), np.arange(6) % 2


def site_labels(data, **settings):
    simulation = prepare(data, label="y", seed=0, **settings)
    return {
        name: site.prepared(simulation.plan)[0].records for name, site in simulation.sites.items()
    }


def test_a_saved_run_predicts_the_same_and_is_never_overwritten(tmp_path):
    frame = pd.DataFrame(people(4000))
    run = hushfed.simulate(frame, label="y", rounds=30, seed=0)
    assert 0.98 <= independent_epsilon(run.releases, run.delta) <= run.epsilon <= 1
    run.save(tmp_path / "run")
    loaded = hushfed.load(tmp_path / "run")
    assert (loaded.probabilities(frame) == run.probabilities(frame)).all()
    assert loaded.summary() == run.summary()
    assert (loaded.predict(frame) == frame["y"]).mean() > 0.8
    assert loaded.predict([{"X": 3, "Colour": "RED"}]).tolist() == ["yes"]
    with pytest.raises(InputError, match="never overwritten"):
        run.save(tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", b"{", "damaged"),
        ("run.json", b"[]", "damaged"),
        ("run.json", json.dumps({"format": 99}).encode(), "upgrade"),
        ("model.safetensors", b"junk", "damaged"),
    ],
)
def test_a_damaged_run_folder_is_refused(tmp_path, name, content, cause):
    hushfed.simulate(people(100), label="y", columns=DECLARED, rounds=1).save(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        hushfed.load(tmp_path)


@pytest.mark.long(after=3)
@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("classes", [2, 3, None])
def test_arrays_train_every_model(model, classes):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(6000, 3)).astype(np.float32)
    targets = inputs[:, :classes].argmax(axis=1) if classes else 50 + 10 * inputs[:, 0]
    pairs = [(inputs[:3000], targets[:3000]), (inputs[3000:5000], targets[3000:5000])]
    run = hushfed.simulate(pairs, model=model, test=(inputs[5000:], targets[5000:]), seed=0)
    assert run.metrics["test"]["accuracy" if classes else "r2"] > 0.9
    assert run.predict(inputs[:7]).shape == (7,)


def test_integer_targets_from_zero_are_classes_however_many():
    pairs = tuple((np.zeros((120, 4, 4)), np.arange(120) % 12) for _ in range(2))
    run = hushfed.simulate(pairs, rounds=1, seed=np.int64(0))
    assert (len(run.study.classes), len(run.record.sites)) == (12, 2)


def test_balanced_weights_find_a_rare_class_at_the_same_cost():
    generator = np.random.default_rng(0)
    rare = generator.random(30_000) < 0.01
    table = {"x": generator.normal(size=30_000) + 1.5 * rare, "y": rare}
    plain, balanced = (
        hushfed.simulate(table, label="y", class_weights=weights, seed=0)
        for weights in (None, "balanced")
    )
    assert plain.predict(table)[rare].mean() < 0.2
    assert balanced.predict(table)[rare].mean() > 0.65
    assert balanced.releases == plain.releases


def test_sites_come_from_a_column_an_even_split_or_a_skewed_one():
    table = people(4000) | {"who": np.arange(4000) // 4}
    assert list(site_labels(table, site_column="colour")) == ["blue", "red"]
    even = site_labels(table, sites=4).values()
    assert all(850 < len(records) < 1150 for records in even)
    assert np.ptp([records.labels.mean() for records in even]) < 0.1
    skewed = [r for r in site_labels(table, sites=8, skew=0.1).values() if len(r)]
    assert np.ptp([records.labels.mean() for records in skewed]) > 0.8
    for split in ({"sites": 5}, {"sites": 5, "skew": 0.5}):
        parts = site_labels(table, unit="who", **split).values()
        assert sum(len(np.unique(records.units)) for records in parts) == 1000


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        ([], {"label": "y"}, "no data"),
        (people(50), {}, "name the label"),
        (people(50), {"label": "y", "epsilom": 1}, "did you mean 'epsilon'"),
        (people(50), {"label": "y", "sites": 0}, "sites"),
        (people(50), {"label": "y", "ignore": ["colur"]}, "colur"),
        (people(50), {"label": "y", "classes": ["a", "b"]}, "no row"),
        (people(50), {"label": "y", "classes": ["yes", "b"]}, "only one class"),
        ([people(50), people(50)], {"label": "y", "sites": 5}, "several sites already"),
        ((np.zeros((50, 2)), np.arange(40) % 2), {}, "50 inputs"),
        ({"a": "t.csv", "b": "./t.csv"}, {}, "given twice"),
        ({"a": "t.csv", "b": "u.csv"}, {"test": "t.csv"}, "also training data"),
        (PAIR, {"test": (PAIR[0], PAIR[1])}, "also training data"),
        (people(50), {"label": "y", "model": "mlp", "hidden": [8192] * 3}, "shrink"),
    ],
)
def test_bad_input_names_its_cause(data, settings, cause):
    with pytest.raises(InputError, match=cause):
        hushfed.simulate(data, **settings)


def test_a_file_whose_name_could_be_a_function_s_is_read_as_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "export.py").write_text("open('imported', 'w')")
    with pytest.raises(hushfed.InputError, match=r"export:final\.csv"):
        hushfed.simulate("export:final.csv", label="y")
    for name in ("export:final.csv", "export:final"):
        (tmp_path / name).write_text("x,y\n" + "1,a\n2,b\n" * 500)
        assert len(hushfed.simulate(name, label="y", rounds=1, epsilon=9).predict(name)) == 1000
    assert not (tmp_path / "imported").exists()
