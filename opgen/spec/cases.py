"""The keys of a spec that say what to test: `cases`, `tolerance` and `bench`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from opgen.spec.base import Model
from opgen.spec.values import Count, Dtype, Dtypes, as_list, choice

LAYOUTS = ("contiguous", "transposed", "sliced", "padded", "expanded", "channels_last")
RULES = ("tolerance", "bitwise", "metadata", "alias", "statistical")

Size = Annotated[int, Field(ge=0, lt=1 << 40)]
Shape = tuple[Size, ...]
Allowance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _alternatives(value: Any) -> Any:
    """A bare value is short for `{value: ...}`, and one alternative for a list of it."""
    options = value if isinstance(value, list) and value else [value]
    return [
        option if isinstance(option, dict) else {"value": "None" if option is None else option} for option in options
    ]


def _shapes(value: Any) -> Any:
    is_one_shape = isinstance(value, list) and value and not any(isinstance(item, list) for item in value)
    return [value] if is_one_shape else value


class TensorCase(Model):
    """One way to fill a tensor. Sizes may be numbers, names from `sizes`, `last` or `leading`."""

    shape: tuple[str, ...] | None = Field(None, description="By default the case's shape.")
    dtype: Dtype | None = Field(None, description="By default the case's dtype.")
    range: tuple[str, str] | None = Field(None, description="Values are drawn from low up to, but not including, high.")
    layout: Annotated[str, choice("layout", LAYOUTS)] | None = Field(None, description="How the tensor lies in memory.")
    special: bool | None = Field(None, description="Whether to plant NaN, infinities and zeros.")
    distinct: bool | None = Field(None, description="Whether no whole number of the range is drawn twice.")
    include: Annotated[tuple[str, ...], BeforeValidator(as_list)] | None = Field(
        None, description="Values that must occur, such as an index that is ignored."
    )


class ArgumentCase(TensorCase):
    """One way to fill an argument."""

    items: tuple[TensorCase, ...] | None = Field(None, description="The tensors of a list. By default three alike.")
    value: Any = Field(None, description="The value of an argument that is no tensor.")


class CaseGroup(Model):
    """Cases for every combination of shape, sizes, dtype, alternatives of each argument and seed."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")] = Field(
        "spec", description="The start of each case's id."
    )
    shapes: Annotated[tuple[Shape, ...], BeforeValidator(_shapes)] = Field(
        (), description="One shape, or a list of them."
    )
    sizes: dict[str, Annotated[tuple[Size, ...], BeforeValidator(as_list)]] = Field(
        {}, description="Named sizes, for the shapes of arguments."
    )
    dtypes: Dtypes | None = Field(None, description="By default all of the operator's.")
    seeds: Count = Field(1, description="Random draws of each case.")
    arguments: dict[
        str, Annotated[tuple[ArgumentCase, ...], BeforeValidator(_alternatives, json_schema_input_type=Any)]
    ] = Field({}, description="How to fill each argument: a value, the keys of a tensor, or a list of alternatives.")


class Cases(CaseGroup):
    """Its `arguments` hold in every case, the recipe's own included."""

    groups: tuple[CaseGroup, ...] = Field((), description="More cases, each group with its own shapes and arguments.")


class Tolerance(Model):
    rule: Annotated[str, choice("rule", RULES)] | None = Field(None, description="By default the recipe's.")
    relative: dict[Dtype, Allowance] = Field({}, description="A share of each expected value, by dtype.")
    absolute: dict[Dtype, Allowance] = Field({}, description="By dtype.")
