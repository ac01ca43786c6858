"""The modules of the PyTorch benchmark, and each method's way to one batch's gradient."""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial

import torch
from opacus.grad_sample import prepare_module
from opacus.optimizers import get_optimizer_class
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import Tensor, nn
from torch.nn import functional as F

from hushfed.task.torch import TorchModel

CLIP = 1.0
Method = Callable[[], Sequence[Tensor]]


class Block(nn.Module):
    """From plain layers, as Opacus refuses `nn.MultiheadAttention`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.project(x).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self, tokens: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(tokens, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        positions = torch.arange(x.shape[1]).repeat(len(x), 1)  # Opacus needs a row for each record
        return self.head(self.blocks(self.tokens(x) + self.positions(positions)).mean(1))


def case(name: str, images: int = 256) -> tuple[nn.Module, Tensor, Tensor]:
    """A module, and one batch: that many images, or 32 texts."""
    torch.manual_seed(0)
    module: nn.Module
    if "MLP" in name:
        module = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
        inputs = torch.rand(images, 784)
    elif "CNN" in name:  # Tramèr and Boneh's, for Fashion-MNIST
        module = nn.Sequential(
            *(nn.Conv2d(1, 16, 8, 2, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
            *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
            *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
        )
        inputs = torch.rand(images, 1, 28, 28)
    else:
        module, inputs = Transformer(5000, 64, 128), torch.randint(5000, (32, 64))
    return module, inputs, torch.randint(10, (len(inputs),))


def checked_methods(module: nn.Module, inputs: Tensor, targets: Tensor) -> dict[str, Method]:
    """Raises RuntimeError unless all the private methods give one sum in the default layout."""
    methods = {"Hushfed": hushfed(module, inputs, targets)}
    (ours,) = methods["Hushfed"]()
    layouts = {"": module}
    if inputs.dim() == 4:
        layouts[", channels last"] = copy.deepcopy(module).to(memory_format=torch.channels_last)
    for layout, laid_out in layouts.items():
        for name, peer in PEERS.items():
            method = peer(copy.deepcopy(laid_out), inputs, targets)
            method()  # Checking the second call shows that nothing carries over.
            theirs = torch.cat([part.flatten() for part in method()])
            if (ours - theirs).norm() <= 1e-3 * theirs.norm():
                methods[name + layout] = method
            elif layout:
                print(f"Left out {name}{layout}: it gives another sum.", file=sys.stderr)
            else:
                raise RuntimeError(f"{name} gives another sum")
        methods["no privacy" + layout] = partial(plain, laid_out, inputs, targets)
    return methods


def hushfed(module: nn.Module, inputs: Tensor, targets: Tensor) -> Method:
    model = TorchModel(module, nn.CrossEntropyLoss(reduction="none"))
    arguments = model.initial_parameters(), inputs.numpy(), targets.numpy(), CLIP
    model.prepare(*arguments[1:3])
    return lambda: [torch.from_numpy(model.clipped_sum(*arguments))]


def plain(module: nn.Module, inputs: Tensor, targets: Tensor) -> Sequence[Tensor]:
    loss = F.cross_entropy(module(inputs), targets, reduction="sum")
    return torch.autograd.grad(loss, list(module.parameters()))


def opacus(mode: str, module: nn.Module, inputs: Tensor, targets: Tensor) -> Method:
    ghost = mode == "ghost"
    settings = {"max_grad_norm": CLIP} if ghost else {}
    model = prepare_module(module, mode, loss_reduction="sum", **settings)
    optimizer = get_optimizer_class("flat", distributed=False, grad_sample_mode=mode)(
        torch.optim.SGD(module.parameters()),
        noise_multiplier=0.0,
        max_grad_norm=CLIP,
        expected_batch_size=len(inputs),
        loss_reduction="sum",
    )
    loss = nn.CrossEntropyLoss(reduction="sum")
    criterion = DPLossFastGradientClipping(model, optimizer, loss, "sum") if ghost else loss

    def clipped_sum() -> Sequence[Tensor]:
        criterion(model(inputs), targets).backward()
        optimizer.clip_and_accumulate()
        sums = [p.grad if ghost else p.summed_grad for p in optimizer.params]
        optimizer.zero_grad(set_to_none=True)
        return sums

    return clipped_sum


def vmap(module: nn.Module, inputs: Tensor, targets: Tensor) -> Method:
    parameters = {name: p.detach() for name, p in module.named_parameters()}

    def loss(values: dict[str, Tensor], record: Tensor, target: Tensor) -> Tensor:
        scores = torch.func.functional_call(module, values, record[None])
        return F.cross_entropy(scores, target[None])

    each = torch.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))

    def clipped_sum() -> Sequence[Tensor]:
        gradients = [g.flatten(1) for g in each(parameters, inputs, targets).values()]
        norms = torch.stack([g.norm(dim=1) for g in gradients]).norm(dim=0)
        factors = (CLIP / norms).clamp(max=1)
        return [factors @ g for g in gradients]

    return clipped_sum


PEERS: dict[str, Callable[[nn.Module, Tensor, Tensor], Method]] = {
    "Opacus hooks": partial(opacus, "hooks"),
    "Opacus ghost": partial(opacus, "ghost"),
    "vmap": vmap,
}
