"""One call of an operator in one grad mode, and how its outcome differs from the native operator's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from opgen.verify.handwritten.samples import Sample

MODES: dict[str, Any] = {
    "grad mode": torch.enable_grad,
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
}
_FLOAT32_ERROR = 1e-4
_ROUNDINGS = 4
_SMALLEST_SCALE = 0.01


def placed(sample: Sample, device: str, widened: bool = False) -> Sample:
    """Fresh copies on the device, with the same strides."""

    def place(item: Any) -> Any:
        if isinstance(item, torch.device):
            return torch.device(device)
        if not isinstance(item, torch.Tensor):
            return item
        storage = item.detach().as_strided([item.untyped_storage().nbytes() // item.element_size()], [1], 0)
        dtype = torch.float64 if widened and item.is_floating_point() else item.dtype
        copy = storage.to(device, dtype, copy=True)
        return copy.as_strided(item.shape, item.stride(), item.storage_offset()).detach()

    return sample.map(place)


@dataclass(eq=False)
class Attempt:
    """It is set up before anything is registered, and judged after that is undone, as both copy tensors."""

    overload: Any
    arguments: Sample
    mode: str
    incoming: Sequence[torch.Tensor | None] = ()  # a gradient for each result
    leaves: list[torch.Tensor] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    gradients: Sequence[torch.Tensor | None] = ()

    def __post_init__(self) -> None:
        if self.mode != "grad mode":
            return
        self.leaves = [tensor.requires_grad_() for tensor in self.arguments.tensors if tensor.is_floating_point()]
        alias = self.overload._schema.arguments[0].alias_info if self.leaves else None
        if alias and alias.is_write:  # a leaf may not be changed in place
            first, *others = self.arguments.positional
            self.arguments = Sample((first.clone(), *others), self.arguments.named)

    def forward(self) -> None:
        with MODES[self.mode]():
            self.results = tree_leaves(self.overload(*self.arguments.positional, **self.arguments.named))

    @property
    def is_cut(self) -> bool:
        pairs = zip(self.results, self.incoming, strict=False)
        return any(grad is not None and not getattr(result, "requires_grad", False) for result, grad in pairs)

    def backward(self) -> None:
        pairs = [(result, grad) for result, grad in zip(self.results, self.incoming, strict=False) if grad is not None]
        if pairs:
            results, grads = zip(*pairs, strict=True)
            self.gradients = torch.autograd.grad(results, self.leaves, grads, allow_unused=True)

    @property
    def aliases(self) -> list[bool]:
        """For each result, whether it shares memory with an argument."""
        inputs = {tensor.untyped_storage().data_ptr() for tensor in self.arguments.tensors if tensor.numel()}
        return [torch.is_tensor(item) and item.untyped_storage().data_ptr() in inputs for item in self.results]


@dataclass(frozen=True)
class NativeOutcome:
    """What the native operator does with a sample."""

    native: Attempt
    exact: Attempt | None  # on the CPU in float64, which tells how much of a difference is the native rounding
    is_random: bool
    is_uninitialised: bool

    @classmethod
    def take(cls, overload: Any, sample: Sample, device: str, mode: str) -> "NativeOutcome":
        """Raises whatever the native operator does, for a sample that is not valid."""
        native, state = Attempt(overload, placed(sample, device), mode), _random_state(device)
        native.forward()
        is_random = not torch.equal(state, _random_state(device))
        native.incoming = [_gradient_for(item) if native.leaves else None for item in native.results]
        try:
            native.backward()
        except RuntimeError:
            native.incoming = ()  # this device has no native gradient to compare with
        exact = None
        with suppress(RuntimeError):
            incoming = [grad if grad is None else grad.cpu().double() for grad in native.incoming]
            wide = Attempt(overload, placed(sample, "cpu", widened=True), mode, incoming)
            wide.forward()
            wide.backward()
            exact = wide
        return cls(native, exact, is_random, is_uninitialised="empty" in overload.name())

    def differences(self, ours: Attempt) -> Iterator[tuple[str, str]]:
        """Each as its kind, and the evidence."""
        native, exact = self.native, self.exact or self.native
        if list(map(_form, ours.results)) != list(map(_form, native.results)):
            found, wanted = (", ".join(map(_form, attempt.results)) for attempt in (ours, native))
            yield "form", f"it returns {found}, and native {wanted}"
            return
        if ours.aliases != native.aliases:
            yield "aliasing", f"its result is {'a view of' if any(ours.aliases) else 'apart from'} its input"
        for result, expected in zip(ours.results, native.results, strict=True):
            if torch.is_tensor(result) and _strides(result) != _strides(expected):
                is_promised = expected.is_contiguous() or self.is_uninitialised
                yield "strides" if is_promised else "layout", f"{result.stride()}, and native {expected.stride()}"
        if self.is_random or self.is_uninitialised:
            return
        comparisons: dict[str, Any] = {
            "values": (ours.results, native.results, exact.results),
            "inputs": (ours.arguments.tensors, native.arguments.tensors, exact.arguments.tensors),
            "gradients": (ours.gradients, native.gradients, exact.gradients),
        }
        for kind, sides in comparisons.items():
            yield from ((kind, difference) for difference in map(_difference, *sides) if difference)


def _random_state(device: str) -> torch.Tensor:
    module = torch.get_device_module(device)
    return torch.get_rng_state() if module is torch.cpu else module.get_rng_state(torch.device(device))


def _gradient_for(result: Any) -> torch.Tensor | None:
    if not (torch.is_tensor(result) and result.requires_grad):
        return None
    return torch.randn(result.shape, dtype=result.dtype).to(result.device)


def _form(item: Any) -> str:
    return f"{item.dtype}{list(item.shape)} on {item.device.type}" if torch.is_tensor(item) else type(item).__name__


def _strides(tensor: torch.Tensor) -> list[int]:
    """Those that say where an element is."""
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    return [stride for stride, size in pairs if size > 1 and tensor.numel()]


def _difference(ours: Any, native: Any, exact: Any) -> str:
    if not (torch.is_tensor(ours) or torch.is_tensor(native)):
        return "" if repr(ours) == repr(native) else f"it is {ours!r}, and native {native!r}"
    # An input that has no part in the result has no gradient, or one of zeros.
    like = (ours if native is None else native).detach().cpu().to_dense()
    ours, native = (
        torch.zeros_like(like) if item is None else item.detach().cpu().to_dense() for item in (ours, native)
    )
    relative = absolute = 0.0
    if native.is_floating_point() and native.numel():
        relative = max(_ROUNDINGS * torch.finfo(native.dtype).eps, _FLOAT32_ERROR)
        scale = float(native.double().nan_to_num(0, 0, 0).abs().mean())
        absolute = relative * max(scale, _SMALLEST_SCALE)
        if exact is not None:
            rounding = (native.double() - exact.detach().cpu().to_dense()).nan_to_num(0, 0, 0)
            absolute += _ROUNDINGS * float(rounding.abs().max())
    wrong = ~torch.isclose(ours, native, relative, absolute, equal_nan=True)
    if not wrong.any():
        return ""
    errors = (ours.double() - native.double()).abs().nan_to_num(torch.inf).masked_fill(~wrong, 0)
    worst = tuple(int(index) for index in torch.unravel_index(errors.argmax(), errors.shape)) if errors.dim() else ()
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ, and the worst, at {list(worst)}, "
        f"is {ours[worst].item():.6g} where native has {native[worst].item():.6g}"
    )
