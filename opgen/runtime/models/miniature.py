"""Cheap copies of layers, for trials. They read no weight, so a model may be sharded, quantised or not yet loaded."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

_MODULE_STATE = frozenset(vars(nn.Module()))


@dataclass
class Draw:
    """Seeded tensors on the host, which it keeps so that their gradients can be compared."""

    inputs: torch.dtype
    parameters: torch.dtype
    leaves: list[torch.Tensor] = field(default_factory=list)
    _generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32, device="cpu")

    def parameter(self, *shape: int) -> nn.Parameter:
        self.leaves.append(parameter := nn.Parameter(self.normal(*shape).to(self.parameters)))
        return parameter

    def tokens(self, width: int, scales: Sequence[float] = (1e-3, 1, 30)) -> torch.Tensor:
        """Two sequences. A tiny token shows where an epsilon goes, and a huge one shows a clamp."""
        values = self.normal(2, len(scales), width) * torch.tensor(scales, dtype=torch.float32, device="cpu")[:, None]
        self.leaves.append(values.to(self.inputs).requires_grad_())
        return self.leaves[-1]


class _Projection(nn.Module):
    """Stands for a linear layer. It adds nothing up, so an error is not averaged away."""

    def __init__(self, in_features: int, out_features: int, draw: Draw) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = draw.normal(out_features).to(draw.inputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        columns = torch.arange(self.out_features, device="cpu") * self.in_features // self.out_features
        return x[..., columns].to(self.weight.dtype) * self.weight


def miniature(layer: nn.Module, draw: Draw, members: Collection[str] | None = None) -> nn.Module:
    """The layer's code and settings, with random parameters and no hooks. `members` are the only ones to keep."""
    if members is None and isinstance(getattr(layer, "in_features", None), int):
        return _Projection(layer.in_features, layer.out_features, draw)  # type: ignore[arg-type]
    small = object.__new__(type(layer))
    nn.Module.__init__(small)
    vars(small).update({name: value for name, value in vars(layer).items() if name not in _MODULE_STATE})
    for name in ("forward", "gradient_checkpointing"):  # the class's own then apply
        vars(small).pop(name, None)
    if "_kernel_funcs" in vars(small):
        vars(small)["_kernel_funcs"] = {name: type(hook)() for name, hook in vars(layer)["_kernel_funcs"].items()}
    for name, parameter in layer._parameters.items():
        if members is None or name in members:
            small._parameters[name] = None if parameter is None else draw.parameter(*parameter.shape)
    for name, buffer in layer._buffers.items():
        if members is None or name in members:
            small._buffers[name] = None if buffer is None else buffer.to("cpu", copy=True)
    for name, child in layer._modules.items():
        if members is None or name in members:
            small._modules[name] = None if child is None else miniature(child, draw)
    return small
