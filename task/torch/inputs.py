"""The tensors that a module is called with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Inputs:
    """A tensor for each input, with a row for each record. "0", "1" and so on are positions."""

    tensors: dict[str, Tensor]

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    def __getitem__(self, index: Any) -> "Inputs":
        return self.each(lambda tensor: tensor[index])

    def clone(self) -> "Inputs":
        return self.each(Tensor.clone)

    def each(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs({name: function(tensor) for name, tensor in self.tensors.items()})

    def passed_to(self, module: nn.Module) -> Any:
        """What the module returns for them."""
        positions = sorted(filter(str.isdecimal, self.tensors), key=int)
        named = {name: tensor for name, tensor in self.tensors.items() if name not in positions}
        return module(*(self.tensors[position] for position in positions), **named)
