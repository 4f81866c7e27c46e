"""The launches that an operator makes on a platform, for its own cases and for those grown until tiles are full.

No kernel runs, so this takes a moment, and needs to know nothing of the recipe or of a user's own kernel.
"""

import importlib
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

try:
    import triton.language as tl
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction
except ModuleNotFoundError as error:
    raise RuntimeError("this needs Triton: install your vendor's build of it, or `pip install triton`") from error

from opgen.verify.compiling.launch import RecordedLaunch, representatives
from opgen.verify.compiling.sources import expression, standalone

_ALIGNMENT = 16
_SMALLEST_GROWTH = 4096  # for a kernel that has no tiling plan
_SQUARE_SIDE = 256
_MOST_ELEMENTS = 1 << 22
_FLOAT8_NAMES = {"float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
_ABBREVIATIONS = {"bfloat": "bf", "float": "fp", "uint": "u", "int": "i", "bool": "i1"}

_signature = cache(inspect.signature)


def record(folder: str, platform: str, device: str | None, every: bool = False) -> dict[str, Any]:
    """A worker's job. It leaves Triton unable to launch, so the process is of no use afterwards."""
    subjects = importlib.import_module(f"{os.environ['OPGEN_RUNTIME']}.checks.subject")
    subject = subjects.Subject.at(Path(folder), platform, device)
    seen: dict[str, RecordedLaunch] = {}
    obstacles: dict[str, str] = {}

    def run(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **named: Any) -> None:
        try:
            launch = _described(kernel, arguments, named)
        except TypeError as error:
            obstacles[kernel.fn.__name__] = str(error)
        else:
            traits = launch.types, launch.constants, launch.folded, launch.aligned, launch.tuples
            seen[repr((id(kernel), traits))] = launch

    JITFunction.run = InterpretedFunction.run = run
    # In Triton 3.5, an interpreted `kernel[grid]` does not go through `run`.
    InterpretedFunction.__getitem__ = lambda kernel, grid: partial(run, kernel, grid=grid, warmup=False)
    for arguments in _calls(subject):
        # What kernels would have written is garbage, and a grown call may be invalid. The levels judge errors.
        with suppress(Exception):
            _call(subject, arguments)
    launches = list(seen.values()) if every else representatives(seen.values())
    return {"launches": [asdict(launch) for launch in launches], "obstacles": obstacles}


def _call(subject: Any, arguments: Sequence[Any]) -> None:
    if subject.backend.backward is None:
        subject.backend.forward(*arguments)
        return
    if subject.operator.written:  # in the layout that the case gives, which a clone may lose
        subject.backend.forward(*arguments)
    inputs = [item.requires_grad_() for item in arguments if torch.is_tensor(item) and item.is_floating_point()]
    operator = subject.operator
    # Autograd lets no operator write to a leaf.
    given = [item.clone() if at in operator.written and item is not None else item for at, item in enumerate(arguments)]
    results = operator.serve(subject.backend, tuple(given))
    outputs = [*(results if isinstance(results, tuple | list) else [results]), *(given[at] for at in operator.written)]
    outputs = [item for item in outputs if item is not None and item.requires_grad]
    torch.autograd.grad(outputs, inputs, [item.new_empty(item.shape) for item in outputs], allow_unused=True)


def _calls(subject: Any) -> Iterator[Sequence[Any]]:
    target = subject.backend.TARGET
    tilings = [tiling for tiling in (target.tiling, target.backward_tiling) if tiling]
    widths = {size for tiling in tilings for size in (tiling.block, tiling.capacity) if size} or {_SMALLEST_GROWTH}
    for case in subject.cases:
        if case.draw or case.is_special:
            continue
        arguments = case.placed(case.values(), subject.device)
        yield arguments
        if shape := max((item.shape for item in arguments if torch.is_tensor(item)), key=len, default=None):
            wide = [{shape[-1]: width} for width in sorted({*widths, max(widths) + 1})]
            tall = [{size: max(*widths, _SMALLEST_GROWTH) // max(shape[-1], 1) * 2} for size in shape[-2:-1]]
            square = [dict.fromkeys(shape[-2:], _SQUARE_SIDE)]
            for growth in (*wide, *tall, *square):
                if all(1 < old < new for old, new in growth.items()):
                    with suppress(OverflowError):
                        yield [_grown(item, growth) for item in arguments]


def _grown(item: Any, growth: Mapping[int, int]) -> Any:
    """Sizes that were equal stay equal, and a tensor keeps the order of its strides and its gaps."""
    if isinstance(item, list):
        return [growth.get(size, size) if isinstance(size, int) else size for size in item]
    if not torch.is_tensor(item):
        return item
    shape, strides = [growth.get(size, size) for size in item.shape], [0] * item.dim()
    order = sorted((stride, dimension) for dimension, stride in enumerate(item.stride()) if stride)
    length = order[0][0] if order else 1
    for _, dimension in sorted(order, key=lambda pair: (pair[0], -pair[1])):
        strides[dimension], length = length, length * shape[dimension]
    if length > _MOST_ELEMENTS:
        raise OverflowError
    storage = item.new_empty(length) if item.is_floating_point() else item.new_zeros(length)  # 0 is a valid index
    return storage.as_strided(shape, strides).detach()


def _described(kernel: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> RecordedLaunch:
    """Specialised as Triton would: on the value 1, and on what 16 divides."""
    signature = _signature(kernel.fn)
    bound = signature.bind(*arguments, **{name: named[name] for name in named if name in signature.parameters})
    bound.apply_defaults()
    general = getattr(kernel, "do_not_specialize", None) or getattr(kernel, "kwargs", {}).get("do_not_specialize") or ()
    types, constants, folded, aligned, tuples = {}, {}, {}, [], {}
    for position, (name, value) in enumerate(bound.arguments.items()):
        annotation = signature.parameters[name].annotation
        is_special = type(value) is int and name not in general and position not in general
        if "constexpr" in str(annotation):
            constants[name] = expression(getattr(value, "value", value))
        elif isinstance(value, tuple):
            tuples[name] = expression(_like(value))
        elif value is None or isinstance(value, tl.constexpr) or (is_special and value == 1):
            folded[name] = expression(getattr(value, "value", value))
        else:
            types[name] = _type_name(annotation.name) if isinstance(annotation, tl.dtype) else _type_of(value)
            address = value.data_ptr() if torch.is_tensor(value) else value if is_special else 1
            aligned += [] if address % _ALIGNMENT else [name]
    options = {name: value for name, value in named.items() if name not in signature.parameters}
    return RecordedLaunch(kernel.fn.__name__, standalone(kernel.fn), types, constants, folded, aligned, options, tuples)


def _like(item: Any) -> Any:
    """With the least of the integers that Triton compiles the same code for."""
    if type(item) is not int or item == 1:
        return tuple(map(_like, item)) if isinstance(item, tuple) else item
    return (3 if item % _ALIGNMENT else _ALIGNMENT) + (0 if _type_of(item) == "i32" else 2**32)


def _type_of(value: Any) -> str:
    if torch.is_tensor(value):
        return "*" + _type_name(str(value.dtype).removeprefix("torch."))
    if type(value) is int:
        return "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
    if isinstance(value, bool | float):
        return "i1" if isinstance(value, bool) else "fp32"
    raise TypeError(f"a {type(value).__name__} cannot be handed to a compiler in another process")


def _type_name(dtype: str) -> str:
    kind = dtype.rstrip("0123456789")
    return _FLOAT8_NAMES.get(dtype) or _ABBREVIATIONS.get(kind, kind) + dtype.removeprefix(kind)
