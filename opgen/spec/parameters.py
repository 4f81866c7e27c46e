"""A schema's arguments as a formula reads them.

The runtime arranges an override's tensors so that the dimensions which a call names are one, at a known place. So to
the formula, `dim` and `keepdim` are constants.
"""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opgen.frontend.declarations import Declaration
from opgen.frontend.formula import Parameter
from opgen.spec.schema import Argument, Schema
from opgen.spec.values import dtype_name

# What `when` may have in place of a value. The last two depend on the first tensor.
ANY, LAST_DIMENSION, LAST_SIZE = "any", "last_dimension", "last_size"
DIMENSIONS = ("dim", "dims")

_KINDS = {"Tensor": "tensor", "float": "float", "Scalar": "float", "int": "int", "SymInt": "int", "bool": "bool"}

When = Mapping[str, Sequence[str]]


def parameter_of(argument: Argument) -> Parameter:
    kind = "other" if argument.type.is_list else _KINDS.get(argument.type.base, "other")
    return Parameter(kind, argument.type.is_optional)


def literal(argument: Argument, text: str) -> object:
    """A value of `when`, as plain data. Raises ValueError."""
    if text in (ANY, LAST_DIMENSION, LAST_SIZE) or (argument.type.base == "str" and text != "None"):
        return text.strip("'\"")
    try:
        if text != "None" and argument.type.base == "ScalarType":
            return {"constant": dtype_name(text)}
        if text.endswith("_format") and argument.type.base == "MemoryFormat":
            return {"constant": text}
        return float(text) if text.lstrip("-") == "inf" else ast.literal_eval(text.capitalize())
    except (SyntaxError, ValueError):
        raise ValueError(f"`{text}` is no value for `{argument.type} {argument.name}`") from None


def place_of_dimension(declared: Mapping[str, Declaration]) -> int:
    """A list of indices picks whole slices, so what follows the dimension stays behind it. Otherwise it comes last."""
    return -2 if any("int" in item.dtype and not item.has_leading for item in declared.values()) else -1


def usual_parameters(schema: Schema, declared: Mapping[str, Declaration], when: When) -> dict[str, Parameter]:
    """Of an override, in the calls that have the first value of each constant, and no dtype or number to go by."""
    parameters = {item.name: _of_override(item, schema, declared, when) for item in schema.arguments}
    return {
        name: Parameter("constant", constants=(None,)) if item.is_dtype else replace(item, constants=item.constants[:1])
        for name, item in parameters.items()
    }


def all_parameters(
    schema: Schema, declared: Mapping[str, Declaration], when: When, numbers: Collection[str]
) -> dict[str, Parameter]:
    return {
        item.name: replace(_of_override(item, schema, declared, when), takes_numbers=item.name in numbers)
        for item in schema.arguments
    }


def _of_override(argument: Argument, schema: Schema, declared: Mapping[str, Declaration], when: When) -> Parameter:
    name, kind = argument.name, argument.type.base
    values = tuple(literal(argument, text) for text in when.get(name, ()) if text not in (ANY, LAST_DIMENSION))
    if kind == "ScalarType":
        return Parameter("tensor", is_dtype=True)
    if values and kind != "Tensor" and LAST_SIZE not in values:
        return Parameter("constant", constants=values)
    if name in DIMENSIONS or name == "keepdim":
        constant = True if name == "keepdim" else place_of_dimension(declared)
        return Parameter("constant", constants=((constant,) if name == "dims" else constant,))
    if kind == "str" and argument.default:
        return Parameter("constant", constants=(literal(argument, argument.default),))
    if argument.type.is_list and name.endswith("sizes") and schema.argument("dim"):
        return Parameter("sizes")  # a shape, of which a kernel gets the size along `dim`
    return parameter_of(argument)
