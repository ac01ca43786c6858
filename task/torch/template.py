"""Our own copy of the user's module, and its parameters as one flat vector."""

import copy
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from hushfed.task.data.inputs import separate
from hushfed.task.errors import InputError
from hushfed.task.model import Array, Vector
from hushfed.task.torch.inputs import Inputs


class Template:
    """The private copy of the user's module, from which each pass makes a copy of its own.

    It is never run itself, so no record leaves a trace in it for the next.
    """

    def __init__(self, module: nn.Module, device: torch.device | str | None) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"the module must be a torch.nn.Module, not {type(module).__name__}")
        for name, parameter in module.named_parameters():
            if nn.parameter.is_lazy(parameter):
                raise InputError(f"{name} has no shape yet: call the module once on made-up inputs")
        # The older weight_norm keeps a computed weight, which deepcopy refuses.
        computed = {
            id(value): value.detach().clone()
            for layer in module.modules()
            for value in vars(layer).values()
            if isinstance(value, Tensor) and not value.is_leaf
        }
        self.module = copy.deepcopy(module, computed)
        if device is not None:
            self.module.to(device)
        self.trainable = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        kinds = {(p.dtype, p.device) for p in self.trainable.values()}
        if not kinds:
            raise InputError("the module has no trainable parameters")
        self.dtype, self.device = kinds.pop()
        if kinds or self.dtype not in (torch.float32, torch.float64):
            raise InputError(
                "trainable parameters must be all float32 or all float64, on one device"
            )
        self.sizes = [p.numel() for p in self.trainable.values()]

    def check_layers(self) -> None:
        """Refuse, by name, a layer that cannot work on one record at a time."""
        for name, layer in self.module.named_modules():
            if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
                fault = "mixes the records of a batch: use GroupNorm, or freeze it with eval()"
            elif isinstance(layer, _NormBase) and layer.training and layer.track_running_stats:
                fault = "keeps statistics of the records: set track_running_stats=False"
            elif isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
                fault = "rewrites the rows that records use: set max_norm=None"
            elif isinstance(layer, torch.jit.ScriptModule):
                fault = (
                    "is TorchScript, whose parameters cannot be replaced: pass the Python module"
                )
            else:
                continue
            raise InputError(f"layer {name!r} ({type(layer).__name__}) {fault}")

    def check_trainable(self) -> None:
        """Refuse a layer that predicts well enough, but would train wrongly."""
        for name, layer in self.module.named_modules():
            if any(weight.requires_grad for weight in _spectrally_normed(layer)):
                raise InputError(
                    f"layer {name!r} uses spectral_norm, whose estimate of the norm is not "
                    "updated as its weight is trained: use weight_norm, or a parametrization "
                    "that divides by torch.linalg.matrix_norm(weight, 2)"
                )

    def copy(self, parameters: Mapping[str, Tensor]) -> nn.Module:
        """A module with copies of these parameters. The others are copied only if written to."""
        copies: dict[int, object] = {
            id(old): nn.Parameter(
                parameters[name].clone() if name in parameters else torch._lazy_clone(old.detach()),
                old.requires_grad,
            )
            for name, old in self.module.named_parameters()
        }
        ours = list(copies.values())
        module = copy.deepcopy(self.module, copies)
        if list(map(id, module.parameters())) != list(map(id, ours)):
            raise InputError("the module's __deepcopy__ must pass its memo on to its parameters")
        return module

    def flat(self) -> Tensor:
        return torch.cat([p.detach().flatten() for p in self.trainable.values()])

    def start(self) -> dict[str, Tensor]:
        """A copy of the parameters as they were given."""
        return {name: p.detach().clone() for name, p in self.trainable.items()}

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Flat views of a vector, by parameter."""
        return dict(zip(self.trainable, flat.split_with_sizes(self.sizes), strict=True))

    def shaped(self, vector: Vector) -> dict[str, Tensor]:
        if np.shape(vector) != (sum(self.sizes),):
            raise InputError(
                f"parameters must have shape ({sum(self.sizes)},), not {np.shape(vector)}"
            )
        parts = self.split(_shared(vector).to(self.device, self.dtype))
        return {name: part.view(self.trainable[name].shape) for name, part in parts.items()}

    def inputs(self, values: Array) -> Inputs:
        """A copy for the module to use. Pixels and flags become floats, and are not rescaled.

        Among several inputs, flags stay as they are: attention would add a mask of floats to its
        scores, and so hide nothing.
        """
        tensors = {}
        for name, field in separate(values).items():
            part = field.copy()  # a field's strides need not be whole values, as PyTorch's must
            tensors[name] = (
                _shared(part).to(self.device) if part.dtype == bool else self._input(part)
            )
        return Inputs(tensors or {"0": self._input(values)})

    def targets(self, values: Array) -> Tensor:
        return self._tensor(values, values.dtype.kind == "f")

    def _input(self, values: Array) -> Tensor:
        return self._tensor(values, values.dtype.kind in "fb" or values.dtype == np.uint8)

    def _tensor(self, values: Array, real: bool) -> Tensor:
        if values.dtype.kind not in "fiub":
            raise InputError(f"a PyTorch model takes arrays of numbers, not of {values.dtype}")
        return _shared(values).to(self.device, self.dtype if real else torch.int64, copy=True)


def _spectrally_normed(layer: nn.Module) -> Iterator[Tensor]:
    """The layer's weights that are under either of PyTorch's two `spectral_norm` functions."""
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, SpectralNorm):
            yield getattr(layer, f"{hook.name}_orig")
    for steps in getattr(layer, "parametrizations", {}).values():
        if any(isinstance(step, _SpectralNorm) for step in steps):
            yield from steps.parameters()


def _shared(values: Array) -> Tensor:
    return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))
