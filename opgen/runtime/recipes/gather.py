"""A call of a gather: its checks, and the parts of its backward that no kernel language changes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..dispatch import Arguments
from ..target import Target, Unsupported
from .base import Recipe


class Gather(Recipe):
    is_linear = True

    def __init__(
        self,
        table: int,
        indices: int,
        padding_index: int | None = None,
        scale_by_frequency: int | None = None,
        sparse: int | None = None,
    ) -> None:
        """Built from the position of the argument that plays each role."""
        self.table, self.indices = table, indices
        self.padding_index, self.scale_by_frequency, self.sparse = padding_index, scale_by_frequency, sparse
        self.unread = (table,)

    def _operands(self, arguments: Arguments) -> tuple[torch.Tensor, torch.Tensor, int, bool]:
        padding_index = -1 if self.padding_index is None else arguments[self.padding_index]
        scales = self.scale_by_frequency is not None and arguments[self.scale_by_frequency]
        return arguments[self.table], arguments[self.indices], padding_index, scales

    def forward(self, target: Target, compute: Callable[..., Any], arguments: Arguments) -> Any:
        table, indices = arguments[self.table], arguments[self.indices]
        if not (table.dtype in target.dtypes and table.nbytes and indices.ndim):  # a formula takes more than ATen
            require(target, table, indices)
            check_indices(table, indices)
        return compute(target, table, indices, -1, False)  # only the gradient depends on the options

    def backward(
        self,
        target: Target,
        differentiate: Callable[..., Any],
        needs: Sequence[bool],
        grad: torch.Tensor,
        arguments: Arguments,
    ) -> tuple[Any, Any]:
        if self.sparse is not None and arguments[self.sparse]:
            gradient = sparse_gradient(target, grad, *self._operands(arguments))
        else:
            gradient = differentiate(target, (True, False), grad, *self._operands(arguments))[0]
        return (gradient, None) if self.table < self.indices else (None, gradient)

    def delegated(self, target: Target, forward: Callable[..., torch.Tensor], arguments: Arguments) -> torch.Tensor:
        """By a vendor's operator that is called as `aten::index_select` is."""
        table, indices = arguments[self.table], arguments[self.indices]
        require(target, table, indices)
        return shaped(forward(table, 0, indices.reshape(-1)), indices)

    def delegated_backward(
        self,
        target: Target,
        backward: Callable[..., torch.Tensor],
        needs: Sequence[bool],
        grad: torch.Tensor,
        arguments: Arguments,
    ) -> tuple[Any, Any]:
        def differentiate(target: Target, needs: Sequence[bool], *operands: Any) -> tuple[torch.Tensor, None]:
            return delegated_gradient(target, backward, *operands), None

        return self.backward(target, differentiate, needs, grad, arguments)

    def fake(self, arguments: Arguments) -> Any:
        table = arguments[self.table]
        return table.new_empty((*arguments[self.indices].shape, table.shape[-1]))

    def traffic(self, arguments: Arguments, results: Sequence[torch.Tensor]) -> int:
        """Only the rows that are picked are read."""
        return int(arguments[self.indices].nbytes) + 2 * results[0].nbytes


def require(target: Target, table: torch.Tensor, indices: torch.Tensor) -> None:
    target.require_dtype(table.dtype)
    if table.dim() != 2 or indices.dtype not in (torch.int64, torch.int32) or indices.device != table.device:
        raise Unsupported("a gather takes a table of two dimensions, and int32 or int64 indices on the same device")
    if target.lacks("device_assert"):
        check_indices(table, indices)


def check_indices(table: torch.Tensor, indices: torch.Tensor) -> None:
    if indices.numel() and not table.shape[0]:
        raise RuntimeError("index_select(): self indexing axis dim should be positive")  # as ATen words it
    if indices.numel() and bool(((indices < 0) | (indices >= table.shape[0])).any()):
        raise IndexError("index out of range in self")  # as ATen words it


def shaped(rows: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """`rows` in the shape of the indices. It is not tracked as a view, so callers may change it in place."""
    result: torch.Tensor = torch.ops.aten._unsafe_view(rows.contiguous(), (*indices.shape, rows.shape[-1]))
    return result


def shares(table: torch.Tensor, indices: torch.Tensor, padding_index: int, scale_by_frequency: bool) -> torch.Tensor:
    """How much of its gradient each index passes to the table, as a column."""
    flat = indices.reshape(-1)
    share = (flat != padding_index).to(accumulator(table.dtype))
    if scale_by_frequency:
        counts = share.new_zeros(table.shape[0]).index_add_(0, flat, torch.ones_like(share))
        share = share / counts.index_select(0, flat)
    return share.unsqueeze(1)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """A bfloat16 sum of ones stops growing at 256."""
    return torch.promote_types(dtype, torch.float32)


def sparse_gradient(
    target: Target, grad: torch.Tensor, table: torch.Tensor, indices: torch.Tensor, padding_index: int, scale: bool
) -> torch.Tensor:
    # A vendor's kernel may return something instead of failing, so the refusal has to be ours.
    if target.lacks("sparse_gradients"):
        raise NotImplementedError(f"sparse gradients are not supported on {target.platform}; use sparse=False")
    gradient: torch.Tensor = torch.ops.aten.embedding_backward(
        grad, indices, table.shape[0], padding_index, scale, True
    )
    return gradient


def delegated_gradient(
    target: Target,
    backward: Callable[..., torch.Tensor],
    grad: torch.Tensor,
    table: torch.Tensor,
    indices: torch.Tensor,
    padding_index: int,
    scale_by_frequency: bool,
) -> torch.Tensor:
    """The dense gradient from a vendor's operator that is called as `aten::embedding_backward` is."""
    if not grad.numel():
        return table.new_zeros(table.shape)
    grad = grad.to(accumulator(table.dtype))
    if scale_by_frequency and target.lacks("scale_grad_by_freq"):
        grad, scale_by_frequency = grad * shares(table, indices, padding_index, True).view(*indices.shape, 1), False
    return backward(grad, indices, table.shape[0], padding_index, scale_by_frequency, False).to(table.dtype)
