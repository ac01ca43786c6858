"""One batch's clipped sum, against each of Opacus's modes. Both sides try each thread count.

Opacus is timed up to the clipped sum and no further: no noise, optimizer step or flattening.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import THREAD_COUNTS, Row, Timing, require, side_by_side, speedup, time_call
from hushfed.task.model import Array, Vector
from hushfed.task.models.network import Network

BATCH = 256
CLIP = 1.0
MODES = ("hooks", "ghost", "ew", "functorch")

Trials = dict[str, Callable[[], float]]


def run() -> Iterator[Row]:
    require("opacus")
    with warnings.catch_warnings():
        # PyTorch warns about Opacus's hooks on every first layer.
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        yield compare("linear, 100 features", Network(100, 2, dtype=np.float32), 10)
        yield compare("linear, 100 features", Network(100, 2, dtype=np.float64), None)
        yield compare("784-256-10 MLP", Network(784, 10, [256], dtype=np.float32), 2)


def compare(name: str, network: Network, target: float | None) -> Row:
    """Opacus always computes in float32."""
    import torch

    # Records of many lengths, so that the check covers clipped and unclipped ones.
    generator = np.random.default_rng(0)
    lengths = generator.uniform(0, 5, (BATCH, 1)) / np.sqrt(network.features)
    inputs = (generator.normal(size=(BATCH, network.features)) * lengths).astype(network.dtype)
    targets = generator.integers(network.classes or 2, size=BATCH)
    parameters = generator.normal(0, 0.05, network.size).astype(network.dtype)

    our_sum = partial(network.clipped_sum, parameters, inputs, targets, CLIP)
    peer_sums = {mode: opacus_sum(mode, network, parameters, inputs, targets) for mode in MODES}
    for mode, peer_sum in peer_sums.items():
        peer_sum()  # Checking the second call shows that nothing carries over.
        theirs = np.concatenate([part.T.ravel() for part in peer_sum()])
        if not np.linalg.norm(our_sum() - theirs) <= 1e-3 * np.linalg.norm(theirs):
            raise RuntimeError(f"{name}: Opacus's {mode} mode gives another sum")

    def time_ours(threads: int) -> float:
        with threadpool_limits(threads, user_api="blas"):
            return time_call(our_sum)

    def time_peer(mode: str, threads: int) -> float:
        torch.set_num_threads(threads)
        return time_call(peer_sums[mode])

    ours: Trials = {f"threads={n}": partial(time_ours, n) for n in THREAD_COUNTS}
    peers: Trials = {
        f"Opacus {require('opacus')}, float32, {mode}, threads={n}": partial(time_peer, mode, n)
        for mode in MODES
        for n in THREAD_COUNTS
    }
    seconds = side_by_side(ours | peers)
    our_best, peer_best = (Timing(*min((seconds[k], k) for k in side)) for side in (ours, peers))
    case = f"Clipped sum, {name}, batch {BATCH}, {network.dtype}"
    return speedup(case, our_best, peer_best, target)


def opacus_sum(
    mode: str, network: Network, parameters: Vector, inputs: Array, targets: Array
) -> Callable[[], list[Array]]:
    """A function that gives the same network's clipped sum, as each layer's weights and bias."""
    import torch
    from opacus.grad_sample import prepare_module
    from opacus.optimizers import get_optimizer_class
    from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

    binary = network.classes == 2
    widths = (network.features, *network.hidden, 1 if binary else network.classes or 1)
    layers: list[torch.nn.Module] = []
    rest = torch.tensor(parameters, dtype=torch.float32)
    for fan_in, fan_out in pairwise(widths):
        layer = torch.nn.Linear(fan_in, fan_out)
        weights, bias, rest = rest.tensor_split([fan_in * fan_out, (fan_in + 1) * fan_out])
        layer.load_state_dict({"weight": weights.reshape(fan_in, fan_out).T, "bias": bias})
        layers += [layer, torch.nn.Tanh()]
    module = torch.nn.Sequential(*layers[:-1]) if network.hidden else layers[0]

    ghost = mode == "ghost"
    settings = {"max_grad_norm": CLIP} if ghost else {}
    model = prepare_module(module, mode, loss_reduction="sum", **settings)
    optimizer = get_optimizer_class("flat", distributed=False, grad_sample_mode=mode)(
        torch.optim.SGD(module.parameters()),
        noise_multiplier=0.0,
        max_grad_norm=CLIP,
        expected_batch_size=BATCH,
        loss_reduction="sum",
    )
    loss = (torch.nn.BCEWithLogitsLoss if binary else torch.nn.CrossEntropyLoss)(reduction="sum")
    criterion = DPLossFastGradientClipping(model, optimizer, loss, "sum") if ghost else loss
    rows = torch.tensor(inputs, dtype=torch.float32)
    labels = torch.tensor(targets, dtype=torch.float32 if binary else torch.int64)
    trained = optimizer.params

    def clipped_sum() -> list[Array]:
        optimizer.zero_grad(set_to_none=True)
        criterion(model(rows).squeeze(1), labels).backward()
        optimizer.clip_and_accumulate()
        return [(p.grad if ghost else p.summed_grad).numpy() for p in trained]

    return clipped_sum
