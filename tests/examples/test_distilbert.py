import csv

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")
pytest.importorskip("transformers", reason="needs transformers, and downloads DistilBERT")
pytest.importorskip("peft", reason="needs peft")

HEAD = 769 * 3


@pytest.mark.long
def test_a_head_on_the_frozen_body_labels_unseen_sentences(example):
    run = example("distilbert").main(["--sentences=300", "--tokens=12", "--seed=0"])
    assert len(run.parameters) == HEAD
    assert run.metrics["test"]["auc"] > 0.75  # chance is 0.5
    assert 2.99 < run.epsilon <= 3


@pytest.mark.long
def test_lora_on_a_csv_sends_only_the_adapters_and_the_head(example, tmp_path):
    distilbert, path = example("distilbert"), tmp_path / "notes.csv"
    with path.open("w", newline="") as file:
        odd = [("", "skin"), ("long " * 600, "chest"), ("a label that is not listed", "eyes")]
        csv.writer(file).writerows([("text", "label"), *distilbert.made_up("train", 40), *odd])
    classes = ["--classes", "chest", "skin", "stomach"]
    run = distilbert.main([f"--csv={path}", *classes, "--lora", "--rounds=2", "--seed=0"])
    assert len(run.parameters) == HEAD + 6 * 2 * (2 * 4 * 768)  # layers, projections, A and B
    assert run.result.fitted()[0].model.method == "fast"
    assert np.isfinite(run.parameters).all()
    assert list(run.metrics) == ["private"]  # nothing exact about a user's rows


def test_a_sentences_vector_ignores_padding_and_other_sentences(example):
    embed = example("distilbert").Classifier(3, lora=False).embed
    tokens = torch.tensor([[101, 2016, 102, 0, 0], [101, 2002, 2038, 2018, 102]])
    mask = tokens.sign()
    alone = embed(tokens[:1, :3], mask[:1, :3])
    torch.testing.assert_close(embed(tokens, mask)[:1], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "cause"), [([], "needs --classes"), (["--classes", "a", "b"], "text and label")]
)
def test_a_csv_needs_its_columns_and_declared_classes(example, tmp_path, capsys, options, cause):
    path = tmp_path / "notes.csv"
    path.write_text("sentence,label\nhello,a\n")
    with pytest.raises(SystemExit, match="2"):
        example("distilbert").main([f"--csv={path}", *options])
    assert cause in capsys.readouterr().err
