"""What the first program of each launch shows: the cost of interpreting a call, and where a grid stops growing.

A kernel that caps its grid at a number of its own and has no loop goes wrong only at sizes that take minutes to
interpret. Sampling finds such a size in a moment, and only then is it run.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ...dispatch import QuietMode, run_inside
from ...gradients import as_tuple
from ..expected import is_floating
from .attack import Attack, dtype_of
from .base import Axis, Base

if TYPE_CHECKING:
    from ..subject import Subject

_MOST_ACCESSES = 4000  # loads and stores of a tile: about a second
_LARGE = 1 << 20  # elements
_MOST_SAMPLED = 1 << 26  # elements


def _samples(subject: "Subject", attack: Attack) -> list[Any]:
    """Empty on a chip, and for a kernel that is not Triton's."""
    accesses = getattr(getattr(torch, subject.device.type), "triton_accesses", None)
    if accesses is None or subject.backend.TARGET.kernel not in ("triton", "custom"):
        return []

    def blank(name: str, tensor: Any) -> torch.Tensor:
        make = torch.empty if dtype_of(tensor).is_floating_point else torch.zeros  # 0 is a valid index
        return make(tensor["shape"], dtype=dtype_of(tensor), device=subject.device)

    arguments = replace(attack, arguments=attack.each_tensor(blank)).values()
    with accesses.sampled() as samples, _WithoutData(), torch.no_grad():
        try:
            results = as_tuple(run_inside(subject.backend.forward, arguments))
            if subject.backend.backward is not None:
                needs = tuple(is_floating(arguments[position]) for position in subject.operator.tensor_positions)
                written = (arguments[position] for position in subject.operator.written)  # each has a gradient too
                run_inside(subject.backend.backward, (needs, *results, *written, *arguments))
        except Exception:  # noqa: BLE001  # later launches meet earlier ones' garbage; a fault shows in a whole run
            return list(samples[:-1])
    return list(samples)


class _WithoutData(QuietMode):
    """Torch's own operators only allocate their results, where the tensors are large."""

    def __torch_dispatch__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        call = args, kwargs or {}
        large = [item for item in tree_leaves(call) if isinstance(item, torch.Tensor) and item.numel() > _LARGE]
        if not large or function.is_view or "empty" in function.name():
            return function(*call[0], **call[1])
        if function._schema.is_mutable:
            return args[0]
        positional, named = tree_map_only(torch.Tensor, partial(_blank_like, "meta"), call)
        results = function(*positional, **{key: item for key, item in named.items() if key != "device"})
        return tree_map_only(torch.Tensor, partial(_blank_like, large[0].device), results)


def _blank_like(device: Any, tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def is_affordable(subject: "Subject", attack: Attack) -> bool:
    return sum(sample.programs * sample.accesses for sample in _samples(subject, attack)) <= _MOST_ACCESSES


def past_caps(base: Base) -> Iterator[Attack]:
    """For each axis, a size just past the one from which a launch does no more work."""
    if not _samples(base.subject, base.case):
        return
    for axis in base.axes:
        size = 1 << 26
        while size > axis.size and base.work({**base.thin, axis: size}) > _MOST_SAMPLED:
            size //= 2
        if _stalls(base, axis, size // 2, size):
            while size > 4 * axis.size and _stalls(base, axis, size // 4, size // 2):
                size //= 2
            yield base.resized({**base.thin, axis: size // 2 + size // 32 + 1}).named("capped")


def _stalls(base: Base, axis: Axis, smaller: int, larger: int) -> bool:
    before, after = (_samples(base.subject, base.resized({**base.thin, axis: size})) for size in (smaller, larger))
    return len(before) == len(after) and any(
        second.is_whole and second.span > first.span and second.programs * second.lanes <= first.programs * first.lanes
        for first, second in zip(before, after, strict=True)
    )
