"""Private text classification with DistilBERT, across three sites.

Only what is trained is sent and noised: a linear head, and with --lora the adapters too.
"""

import argparse
import csv
import itertools
import random
from collections.abc import Mapping
from pathlib import Path

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import hushfed
from hushfed.task.torch import TorchModel

PRETRAINED = "distilbert/distilbert-base-uncased"
Rows = list[tuple[str, str]]  # text and label

COMPLAINTS = {
    "chest": ["a dry cough", "shortness of breath", "wheezing", "asthma", "bronchitis"],
    "skin": ["an itchy rash", "red blisters", "peeling skin", "acne", "a sunburn"],
    "stomach": ["nausea", "belly cramps", "vomiting", "indigestion", "constipation"],
}
OPENINGS = {
    "train": ["She reports", "He has had", "Came in with", "Complains of", "Seen for"],
    "test": ["He describes", "Troubled by"],  # so that no test sentence occurs in training
}
ENDINGS = ["since Monday", "for a week", "at night", "after a trip", "again", "on and off"]


def made_up(split: str, count: int) -> Rows:
    rows = [
        (" ".join(words), label)
        for label, complaints in COMPLAINTS.items()
        for words in itertools.product(OPENINGS[split], complaints, ENDINGS)
    ]
    return random.Random(0).choices(rows, k=count)


def read(path: Path) -> Rows:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        if not {"text", "label"} <= set(reader.fieldnames or ()):
            raise hushfed.InputError(f"{path} needs the columns text and label")
        return [(row["text"], row["label"]) for row in reader]


class Classifier(nn.Module):
    """A linear head on DistilBERT's vector for a sentence."""

    def __init__(self, classes: int, lora: bool) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(PRETRAINED, attn_implementation="eager")
        self.body.requires_grad_(False)
        if lora:
            inject_adapter_in_model(LoraConfig(r=4, target_modules=["q_lin", "v_lin"]), self.body)
        self.head = nn.Linear(self.body.config.dim, classes)
        self.eval()

    def embed(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """One vector for each sentence, which depends on no other sentence."""
        states = self.body(input_ids, attention_mask=attention_mask).last_hidden_state
        total = (states * attention_mask[..., None]).sum(1)
        return nn.functional.layer_norm(total, total.shape[1:])

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.head(self.embed(input_ids, attention_mask))


def train(rows: Rows, test: Rows | None, options: argparse.Namespace) -> hushfed.Run:
    classes: list[str] = options.classes
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    classifier = Classifier(len(classes), options.lora)

    def arrays(rows: Rows) -> tuple[Mapping[str, Tensor] | Tensor, list[int]]:
        known = [(text, classes.index(label)) for text, label in rows if label in classes]
        if not known:
            raise hushfed.InputError(f"no row has a label among {classes}")
        texts, targets = map(list, zip(*known, strict=True))
        # A fixed length, since that of the longest text is private.
        shape = {"padding": "max_length", "truncation": True, "max_length": options.tokens}
        inputs = tokenizer(texts, return_tensors="pt", return_token_type_ids=False, **shape)
        if options.lora:
            return inputs, targets
        # A frozen body gives the same vector in every round.
        parts = inputs["input_ids"].split(64), inputs["attention_mask"].split(64)
        return torch.cat(list(map(classifier.embed, *parts))), targets

    module = classifier if options.lora else classifier.head
    return hushfed.simulate(
        arrays(rows),
        sites=3,
        model=TorchModel(module, nn.CrossEntropyLoss(reduction="none")),
        classes=list(range(len(classes))),
        test=None if test is None else arrays(test),
        holdout=0.1 if test is None else 0,
        epsilon=3,
        delta=1e-5,
        rounds=options.rounds,
        sampling_rate=0.1,
        clip=1,
        optimizer="sgd",
        learning_rate=0.05,
        momentum=0.9,
        seed=options.seed,
    )


def main(arguments: list[str] | None = None) -> hushfed.Run:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lora", action="store_true", help="also train rank-4 adapters")
    parser.add_argument("--csv", type=Path, help="text and label columns; one row for each person")
    parser.add_argument("--classes", nargs="+", help="the labels to learn, which are public")
    parser.add_argument("--tokens", type=int, default=16, help="cut or pad texts to this length")
    parser.add_argument("--sentences", type=int, default=1000, help="how many to make up")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seed", type=int, help="repeatable, and so without a guarantee")
    options = parser.parse_args(arguments)
    if options.csv and not options.classes:
        parser.error("--csv needs --classes")
    options.classes = options.classes or list(COMPLAINTS)
    if options.seed is not None:
        torch.manual_seed(options.seed)

    try:
        if options.csv:
            run = train(read(options.csv), None, options)
        else:
            count = options.sentences
            run = train(made_up("train", count), made_up("test", count // 5), options)
    except (hushfed.InputError, OSError, UnicodeError, csv.Error) as error:
        parser.error(str(error))
    print(f"Trained {len(run.parameters):,} parameters: {run}")
    return run


if __name__ == "__main__":
    main()
