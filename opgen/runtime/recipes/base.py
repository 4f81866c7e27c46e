"""What an operator asks of its recipe."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..dispatch import Arguments, is_alias_of
from ..gradients import as_tuple, unpacked
from ..target import Unfused
from .strides import Shape, dense_strides


class Split(NamedTuple):
    """An axis along which a call may be cut into calls that need nothing of each other.

    It gives the dimension of each tensor that runs along the axis, or None if every part has the whole tensor.
    """

    arguments: Sequence[int | None]  # the tensors among them
    results: Sequence[int | None]


class Recipe:
    unread: tuple[int, ...] = ()  # the positions of the tensors whose values the backward does not read
    reach: Mapping[str, Sequence[int]] = {}  # the outputs that a tensor's gradient comes from, unless that is all
    fixed_dtypes: Sequence[torch.dtype] = ()  # that it takes whatever the spec's `dtypes` are
    lowered: Sequence[int] = ()  # the positions of the tensors that autocast rounds to its dtype
    is_linear = False  # if so, the gradients depend on no floating-point argument
    takes_numbers = False  # in the place of an override's tensors
    has_native_backward = False  # whether an override leaves all of autograd to torch
    is_random = False  # if so, the recipe has `draws` and `replay`
    is_only_planned = False  # whether a Triton kernel's backward does no more than run a plan, on all its tensors
    floats_set_shapes = False  # whether a result's shape may depend on a `float` argument

    def fake(self, arguments: Arguments) -> Any:
        """Uninitialised results with the kernel's shapes, dtypes and strides, or None if only the reference knows."""
        return None

    def fuses(self, arguments: Arguments) -> bool:
        """Whether the shapes are ones that a kernel serves."""
        return True

    def is_spelt_out(self, arguments: Arguments) -> bool:
        """Whether an override's reference speaks of this call. If not, the native operator does."""
        return True

    def wanted(self, needs: Sequence[bool], incoming: Sequence[Any]) -> tuple[bool, ...]:
        """The gradients that are needed, and that some incoming one reaches."""
        return tuple(needs)

    def constant_outputs(self, needs: tuple[bool, ...], count: int) -> Sequence[int]:
        """Those of the results, and then of the written arguments, that no tensor which needs a gradient reaches."""
        return ()

    def unread_for(self, needs: tuple[bool, ...]) -> Sequence[int]:
        """The positions of the tensors whose values these gradients do not depend on."""
        return self.unread

    def widened(self, arguments: Arguments) -> Arguments:
        """In the dtypes that a kernel computes in."""
        return arguments

    def batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> Sequence[Any] | None:
        """The arguments of one call that serves a whole vmap batch, which is their first dimension, if there is one."""
        return None

    def splits(self, arguments: Sequence[Any]) -> Sequence[Split]:
        """The ways to cut a call. Of each tensor, there is only the `shape` and the `dtype`."""
        return []

    def traffic(self, arguments: Arguments, results: Sequence[torch.Tensor]) -> int:
        """The bytes that a forward call has to read and write. A result that is an argument counts once."""
        tensors = {id(item): item for item in (*arguments, *results) if isinstance(item, torch.Tensor)}
        return sum(tensor.nbytes for tensor in tensors.values())

    def with_history(self, forward: Callable[..., Any], arguments: Arguments) -> Any:
        """The results of a kernel that has no backward, with their gradient, or None to leave that to the reference."""
        return None

    def draws(self, arguments: Arguments, results: Any) -> tuple[torch.Tensor, float]:
        """The mask that a call drew, and each element's chance of being True."""
        raise NotImplementedError

    def replay(self, results: Any) -> Callable[..., Any]:
        """The operator as it is with the draws that gave `results`."""
        raise NotImplementedError

    def compose(self, reference: Callable[..., Any], arguments: Arguments) -> Any:
        """The results that the kernel would give, from torch's operators."""
        return self.conform(reference(*arguments), arguments)

    def conform(self, results: Any, arguments: Arguments) -> Any:
        """Someone else's results, as `fake` promises them: contiguous, and sharing memory with nothing."""
        taken = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        fresh = []
        for result in as_tuple(results):
            shared = result._is_view() or shares_memory(result, taken)
            fresh.append(result.clone(memory_format=torch.contiguous_format) if shared else result.contiguous())
            taken.append(fresh[-1])
        return unpacked(fresh)

    def settle(self, results: Any, arguments: Arguments) -> Any:
        """`conform` for a custom kernel. Its results have no history, so they are copied only where they must be."""
        values = as_tuple(results)
        if not all(isinstance(value, torch.Tensor) for value in values):
            raise TypeError(f"the custom kernel's `forward` must return tensors, and returned {results!r}")
        return unpacked(unshared(values, arguments, self.result_strides(arguments)))

    def result_strides(self, arguments: Arguments) -> Mapping[Shape, Shape]:
        """The strides that `fake` gives a result of each shape. Any other is contiguous."""
        return {}


def unshared(
    values: Iterable[torch.Tensor], others: Iterable[object], strides: Mapping[Shape, Shape]
) -> list[torch.Tensor]:
    """What an operator may return: dense tensors that are no views, and share memory with nothing."""
    taken = [other for other in others if isinstance(other, torch.Tensor)]
    start = len(taken)
    for value in values:
        wanted = strides.get(value.shape) or dense_strides(value.shape)
        if value.stride() != wanted or value.storage_offset() or shares_memory(value, taken):
            taken.append(value.new_empty_strided(value.shape, wanted).copy_(value))
        else:
            taken.append(value.detach() if value._is_view() else value)
    return taken[start:]


def shares_memory(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    return any(is_alias_of(tensor, other) for other in others)


def require_usual_version(source: torch.Tensor) -> None:
    """Outside inference mode nothing hides the in-place steps of ATen's kernels from a result's version counter."""
    if source.is_inference() and not torch.is_inference_mode_enabled():
        raise Unfused("the source is an inference tensor, and this is not inference mode")
