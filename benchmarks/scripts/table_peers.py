"""Train one model on a CSV file, and save its predictions for another file's rows.

Each model imports only its own library. The private peers train in one place on every row, spend
the whole budget on the model, and get exact bounds, categories and scales at no cost in privacy.
Hushfed pays for its encoding and its evaluation, across three sites.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

CLASSES = "classification"
MOST_CATEGORIES = 255  # that scikit-learn's boosting takes

Predictions = dict[str, Any]  # "values", and for classes the name of each column in "classes"


class Unsupported(Exception):
    """The library refuses this kind of table. The text says why."""


def hushfed(args: argparse.Namespace, **settings: str) -> Predictions:
    from hushfed import simulate

    shared = {key: getattr(args, key) for key in ("label", "task", "epsilon", "delta", "seed")}
    run = simulate(args.data, rows_are_people=True, **shared, **settings)
    if args.task == CLASSES:
        return {"values": run.probabilities(args.test), "classes": run.study.classes}
    return {"values": run.predict(args.test)}


def dp_ebm(args: argparse.Namespace) -> Predictions:
    from interpret.privacy import DPExplainableBoostingClassifier, DPExplainableBoostingRegressor

    train, labels, test = _read(args)
    numbers = train.select_dtypes("number")
    # It refuses missing values, so they get a bin of their own below the others.
    below = numbers.min() - (numbers.max() - numbers.min()) / 16
    train, test = train.fillna(below), test.fillna(below)
    settings = {
        "feature_types": ["continuous" if name in numbers else "nominal" for name in train],
        "privacy_bounds": {name: (train[name].min(), train[name].max()) for name in numbers},
        "epsilon": args.epsilon,
        "delta": args.delta,
        "random_state": args.seed,
        "n_jobs": 1,  # it has one bag, so workers would only add their start-up
    }
    if args.task == CLASSES:
        model = DPExplainableBoostingClassifier(**settings)
    else:
        model = DPExplainableBoostingRegressor(
            **settings, privacy_target_min=labels.min(), privacy_target_max=labels.max()
        )
    try:
        model.fit(train, labels)
    except Exception as error:  # Its native code raises no narrower type.
        refused = "DetermineLinkFunction" in str(error) or "Multiclass not supported" in str(error)
        if not (refused and args.task == CLASSES and len(set(labels)) > 2):
            raise
        raise Unsupported("it takes only two classes") from None
    return _predict(model, test)


def dp_logistic(args: argparse.Namespace) -> Predictions:
    from diffprivlib.models import LogisticRegression

    train, labels, test = _read(args)
    train, test = _encode(train, train), _encode(test, train)
    # Clipping the longer half of the rows costs less than the noise for the longest would.
    usual = np.median(np.linalg.norm(train, axis=1))
    train, test = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=usual) for rows in (train, test)
    )
    # At the default C of 1, the noise in its objective costs up to 0.3 in AUC.
    model = LogisticRegression(epsilon=args.epsilon, data_norm=1, C=0.03, random_state=args.seed)
    return _predict(model.fit(train, labels), test)


def dp_linear(args: argparse.Namespace) -> Predictions:
    from diffprivlib.models import LinearRegression

    train, labels, test = _read(args)
    # Its noise grows with the square of the number of features, so categories are left out.
    train = train.select_dtypes("number")
    train, test = _encode(train, train), _encode(test, train)
    ends = labels.min(), labels.max()
    model = LinearRegression(
        epsilon=args.epsilon, bounds_X=_bounds(train), bounds_y=ends, random_state=args.seed
    )
    return {"values": model.fit(train, labels).predict(test).clip(*ends)}


def dp_forest(args: argparse.Namespace) -> Predictions:
    from diffprivlib.models import RandomForestClassifier

    train, labels, test = _read(args)
    train, test = _encode(train, train, one_hot=False), _encode(test, train, one_hot=False)
    # Given any labels but 0, 1, 2..., its leaves count none of them, and vote at random.
    classes, codes = np.unique(labels, return_inverse=True)
    model = RandomForestClassifier(
        n_estimators=int(np.clip(len(train) // 100, 10, 100)),  # each tree has rows of its own
        epsilon=args.epsilon,
        max_depth=7,
        bounds=_bounds(train),
        classes=np.arange(len(classes)),
        random_state=args.seed,
    )
    return {"values": model.fit(train, codes).predict_proba(test), "classes": classes}


def boosting(args: argparse.Namespace) -> Predictions:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    train, labels, test = _read(args)
    texts = dict.fromkeys(train.select_dtypes(exclude="number"), "category")
    train, test = train.astype(texts), test.astype(texts)
    for name in texts:
        commonest = train[name].value_counts().index[:MOST_CATEGORIES]
        for rows in train, test:
            rows[name] = rows[name].cat.set_categories(commonest)
    kind = HistGradientBoostingClassifier if args.task == CLASSES else HistGradientBoostingRegressor
    # Left alone, it stops early only on large tables, and overfits the small ones.
    model = kind(early_stopping=True, random_state=args.seed)
    return _predict(model.fit(train, labels), test)


def _read(args: argparse.Namespace) -> tuple[Any, Any, Any]:
    """The rows to train on, their labels, and the test rows. A missing text is a category."""
    import pandas as pd

    kind = {args.label: str if args.task == CLASSES else float}
    train, test = (pd.read_csv(path, dtype=kind) for path in (args.data, args.test))
    labels = train.pop(args.label).to_numpy(kind[args.label])
    for name in train.select_dtypes(exclude="number"):
        for rows in train, test:
            rows[name] = rows[name].astype("string").fillna("missing").astype(object)
    return train, labels, test[train.columns]


def _encode(rows: Any, train: Any, *, one_hot: bool = True) -> Any:
    """Numbers are standardised and clamped, and are the mean where they are missing."""
    numbers, blocks = train.select_dtypes("number"), []
    for name, column in train.items():
        if name in numbers:
            scores = (rows[name] - column.mean()) / (column.std() or 1)
            blocks.append(scores.fillna(0).clip(-3, 3) / 2)
        else:
            shares = column.value_counts(normalize=True)
            codes = shares.index.get_indexer(rows[name])
            indicators = codes[:, None] == np.arange(len(shares))
            blocks.append(indicators - shares.to_numpy() if one_hot else codes)
    return np.column_stack(blocks).astype(float)


def _bounds(inputs: Any) -> tuple[Any, Any]:
    return inputs.min(axis=0), inputs.max(axis=0)


def _predict(model: Any, rows: Any) -> Predictions:
    if hasattr(model, "classes_"):
        return {"values": model.predict_proba(rows), "classes": model.classes_.astype(str)}
    return {"values": model.predict(rows)}


MODELS: dict[str, Callable[[argparse.Namespace], Predictions]] = {
    "default": hushfed,
    "additive": partial(hushfed, model="additive"),
    "linear": partial(hushfed, model="linear"),
    "DP-EBM": dp_ebm,
    "logistic regression": dp_logistic,
    "linear regression": dp_linear,
    "random forest": dp_forest,
    "boosting": boosting,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    for option in ("--data", "--test", "--label", "--task", "--out"):
        parser.add_argument(option, required=True)
    for option in ("--epsilon", "--delta"):
        parser.add_argument(option, type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    args = parser.parse_args()
    try:
        np.savez(args.out, **MODELS[args.model](args))
    except Unsupported as reason:
        np.savez(args.out, refusal=str(reason))


if __name__ == "__main__":
    main()
