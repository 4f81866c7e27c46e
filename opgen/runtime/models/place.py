"""A kind of place in a model where a fused operator can go."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from .fused import Fused
from .miniature import Draw


class Misfit(Exception):
    """Why an operator cannot stand in for a layer."""


@dataclass
class Swap:
    """An attribute of one object, which hides that of its class. No class changes, and so no other model does."""

    holder: object
    attribute: str
    value: Callable[..., Any]
    beside: Sequence["Swap"] = ()  # that are made and undone with it
    _earlier: Callable[..., Any] | None = None

    def make(self) -> None:
        self._earlier = vars(self.holder).get(self.attribute)
        vars(self.holder)[self.attribute] = self.value
        for other in self.beside:
            other.make()

    def undo(self) -> None:
        for other in self.beside:
            other.undo()
        if vars(self.holder).get(self.attribute) is self.value:
            del vars(self.holder)[self.attribute]
            if self._earlier:
                vars(self.holder)[self.attribute] = self._earlier


class Place(ABC):
    name: str  # by which an operator claims it
    part = ""  # the child that it is reported as, if it may go beside another place of the layer
    members: Collection[str] | None = None  # the parameters and children that a trial needs, if not all

    def is_claimed(self, layer: nn.Module, patterns: Collection[str]) -> bool:
        return self.name in patterns and self.is_in(layer)

    @abstractmethod
    def is_in(self, layer: nn.Module) -> bool: ...

    def obstacle(self, layer: nn.Module) -> str:
        """Why no operator can go here, if none can."""
        return replaced_forward(layer)

    @abstractmethod
    def swap(self, layer: nn.Module, fused: Fused) -> Swap: ...

    @abstractmethod
    def exercise(self, layer: nn.Module, fused: Fused, draw: Draw) -> Any:
        """Run a miniature of the layer on a small input."""


def replaced_forward(layer: nn.Module) -> str:
    """A kernel from transformers' hub means what the class does, and so gives way."""
    forward = vars(layer).get("forward")
    is_from_hub = "_kernel_repo" in vars(layer) and inspect.isfunction(getattr(forward, "__func__", None))
    return f"the forward of {type(layer).__name__} has been replaced already" if forward and not is_from_hub else ""


def is_hooked(layer: nn.Module) -> bool:
    """A hook, as of a sharded model, must see the layer run."""
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks)


def is_checkpointed(layer: nn.Module) -> bool:
    """transformers checkpoints a layer in the forward of its class, so that has to run."""
    return bool(vars(layer).get("gradient_checkpointing")) and torch.is_grad_enabled()


def has_saving_hooks() -> bool:
    """A checkpoint needs two runs to save the same tensors, and offloading would copy one that is saved twice."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def attribute(layer: nn.Module, name: str) -> Any:
    """`getattr`, which finds a parameter only after it has failed to find anything else."""
    parameters = layer._parameters
    return parameters[name] if name in parameters else getattr(layer, name)


def names_in_forward(layer: nn.Module) -> Collection[str]:
    """The globals and attributes that the forward of its class mentions."""
    code = getattr(inspect.unwrap(type(layer).forward), "__code__", None)
    return code.co_names if code else ()


def is_named(layer: nn.Module, patterns: Collection[str]) -> bool:
    names = (type(layer).__name__, getattr(type(layer), "kernel_layer_name", ""))
    return any(fnmatchcase(name, pattern) for name in filter(None, names) for pattern in patterns)
