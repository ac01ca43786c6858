"""Train a private logistic regression in one place with Opacus, and print its test AUC as JSON.

Opacus gets every advantage: columns are encoded from exact statistics at no cost in privacy, there
is no private evaluation, noise comes from PyTorch's fast insecure generator, nothing is saved, and
batches are gathered in one step instead of row by row through a DataLoader.
"""

import argparse
import json

import numpy as np
import pandas as pd
import torch
from opacus.accountants.utils import get_noise_multiplier
from opacus.grad_sample import prepare_module
from opacus.optimizers import get_optimizer_class
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

CLIP = 1.0


def encode(table: pd.DataFrame, train: pd.DataFrame) -> torch.Tensor:
    """As for Hushfed's `linear`: numbers standardised, clamped and halved; categories one-hot."""
    blocks = []
    for name, column in train.items():
        if pd.api.types.is_numeric_dtype(column):
            scores = (table[name].to_numpy() - column.mean()) / column.std()
            blocks.append(scores.clip(-4, 4)[:, None] / 2)
        else:
            categories = pd.Index(column.unique())
            blocks.append(categories.get_indexer(table[name])[:, None] == range(len(categories)))
    return torch.from_numpy(np.hstack(blocks, dtype=np.float32))


def fit(inputs: torch.Tensor, targets: torch.Tensor, args: argparse.Namespace) -> torch.Tensor:
    """The weights, averaged over the last steps. The bias does not affect the AUC."""
    count, features = inputs.shape
    layer = torch.nn.Linear(features, 1)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    ghost = args.mode == "ghost"
    model = prepare_module(layer, args.mode, **({"max_grad_norm": CLIP} if ghost else {}))
    optimizer = get_optimizer_class("flat", distributed=False, grad_sample_mode=args.mode)(
        torch.optim.Adam(layer.parameters(), lr=0.3 / features**0.5),
        noise_multiplier=get_noise_multiplier(
            target_epsilon=args.epsilon,
            target_delta=args.delta,
            sample_rate=args.sampling_rate,
            steps=args.rounds,
            accountant=args.accountant,
        ),
        max_grad_norm=CLIP,
        expected_batch_size=round(args.sampling_rate * count),
    )
    loss = torch.nn.BCEWithLogitsLoss()
    criterion = DPLossFastGradientClipping(model, optimizer, loss) if ghost else loss

    average = torch.zeros(features)
    for _ in range(args.rounds):
        (sample,) = torch.where(torch.rand(count) < args.sampling_rate)
        optimizer.zero_grad(set_to_none=True)
        criterion(model(inputs.index_select(0, sample))[:, 0], targets[sample]).backward()
        optimizer.step()
        average.lerp_(layer.weight.detach()[0], min(1, 20 / args.rounds))
    return average


def auc(scores: torch.Tensor, positive: pd.Series) -> float:
    """From ranks (Mann and Whitney), since importing scikit-learn would slow this process."""
    ranks = pd.Series(scores.numpy()).rank()[positive]
    return float((ranks.mean() - (len(ranks) + 1) / 2) / (len(scores) - len(ranks)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--data", "--test", "--label", "--mode", "--accountant"):
        parser.add_argument(option, required=True)
    for option in ("--epsilon", "--delta", "--sampling-rate"):
        parser.add_argument(option, type=float, required=True)
    for option in ("--rounds", "--threads"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    train, test = pd.read_csv(args.data), pd.read_csv(args.test)
    labels = train.pop(args.label)
    positive = labels.max()
    targets = torch.tensor((labels == positive).to_numpy(), dtype=torch.float32)
    weights = fit(encode(train, train), targets, args)
    score = auc(encode(test, train) @ weights, test[args.label] == positive)
    print(json.dumps({"metrics": {"test": {"auc": score}}}))


if __name__ == "__main__":
    main()
