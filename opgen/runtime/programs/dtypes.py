"""The rules that give a formula's dtypes from those of a call, and what its numbers become in them."""

import math
from functools import cache, lru_cache, reduce

import torch


def promote(left: torch.dtype, right: torch.dtype, left_rank: int = 1, right_rank: int = 1) -> torch.dtype:
    """A tensor without dimensions yields to one with them, unless it is of a higher kind."""
    if (left_rank > 0) == (right_rank > 0):
        return torch.promote_types(left, right)
    strong, weak = (left, right) if left_rank > 0 else (right, left)
    return torch.promote_types(strong, weak) if _kind(weak) > _kind(strong) else strong


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def default() -> torch.dtype:
    return torch.get_default_dtype()


def floating(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else default()


def numeric(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype == torch.bool else dtype


def summed(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.int64


def tested(*sources: torch.dtype) -> torch.dtype:
    return reduce(torch.promote_types, [dtype for dtype in sources if dtype.is_floating_point] or [default()])


def held(dtype: torch.dtype, wide: torch.dtype = torch.float32) -> torch.dtype:
    return wide if dtype.is_floating_point else torch.int32 if dtype == torch.bool else dtype


@lru_cache(maxsize=256, typed=True)
def rounded(number: float, dtype: torch.dtype) -> float:
    """As a tensor of that dtype would be compared with it."""
    return (
        torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).item()
        if dtype.is_floating_point
        else number
    )


def on_number(function: str, number: float) -> float:
    """One of torch's functions that Python lacks."""
    value = torch.tensor(float(number), dtype=torch.float64, device="cpu")
    if function == "gelu_tanh":
        return torch.nn.functional.gelu(value, approximate="tanh").item()
    return float((getattr(torch, function, None) or getattr(torch.nn.functional, function))(value))


@cache
def limit(dtype: torch.dtype, name: str) -> float:
    """`lowest` and `highest` lose to every value, in a maximum and in a minimum."""
    if dtype.is_floating_point:
        return {"lowest": -math.inf, "highest": math.inf}.get(name) or float(getattr(torch.finfo(dtype), name))
    if dtype == torch.bool:
        return name in ("highest", "max")
    return getattr(torch.iinfo(dtype), {"lowest": "min", "highest": "max"}.get(name, name))  # type: ignore[no-any-return]
