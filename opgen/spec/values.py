"""The small values that specs and profiles share, each accepted as people spell it."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from opgen.errors import unknown
from opgen.naming import DTYPE_ALIASES, DTYPES

KERNELS = ("triton", "ascendc", "torch", "delegate", "custom")


def dtype_name(text: str) -> str:
    name = text.strip().lower().removeprefix("torch.")
    return one_of("dtype", DTYPES, DTYPE_ALIASES.get(name, name))


def one_of(kind: str, choices: Sequence[str], text: str) -> str:
    for choice in choices:
        if choice.lower() == text.strip().lower():
            return choice
    raise ValueError(unknown(kind, text, choices))


def choice(kind: str, choices: Sequence[str]) -> AfterValidator:
    return AfterValidator(partial(one_of, kind, choices))


def byte_count(text: Any) -> int:
    """`184KiB`, `184 KB` and `188416` are one size: on-chip memory is never counted in thousands."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*(?:([km])i?)?b?", str(text).strip().lower())
    if not match:
        raise ValueError(f"`{text}` is no size; write bytes, or a figure such as `184KiB`")
    return int(float(match[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[match[2]])


def format_bytes(count: int) -> str:
    return f"{count >> 10} KiB" if count and count % 1024 == 0 else f"{count} B"


def as_list(value: Any) -> Any:
    """One value stands for a list of it."""
    return [value] if isinstance(value, str | dict) else value


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    if not values:
        raise ValueError("the list is empty; name at least one dtype")
    return tuple(dict.fromkeys(values))


def _comma_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


Dtype = Annotated[str, AfterValidator(dtype_name)]
Dtypes = Annotated[tuple[Dtype, ...], BeforeValidator(_comma_list), AfterValidator(_distinct)]
KernelKind = Annotated[str, choice("kernel", KERNELS)]
Bytes = Annotated[int, BeforeValidator(byte_count)]
Count = Annotated[int, Field(gt=0, lt=1 << 31)]
