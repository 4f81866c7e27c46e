"""Names and constants as CANN and C++ spell them."""

import math
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from opgen.naming import CPP_KEYWORDS, Scope, camel_case, words
from opgen.recipes.operator import Operator

# The lower-case words of the templates and of the generated aclnn source, and macros of the compiler and its libraries.
_TAKEN = CPP_KEYWORDS | words("""
    alloca assert bfloat16_t block_idx block_num column columns complex core count errno executor ge gert half i386
    int32_t int64_t linux major math_errhandling minor opgen pipe row size_t std stderr stdin stdout stream tile tiling
    typeof uint8_t uint32_t uint64_t unix workspace workspace_size
""")
_OWN = words("column columns count half row tile")
_PREFIX = "opgen"
# Where CANN's tools would disagree on the words of a type, as in `OpgenAB`, or take its ending for a variant's.
_UNSAFE_BREAKS = re.compile(r"(?<=_[a-z])_(?=[a-z](?![a-z]))|_(?=apt$)")


@dataclass(frozen=True)
class CannDtype:
    size: int
    graph: str  # in `ge::`
    kernel: str
    acl: str
    host: str  # what holds one value in a program without CANN's types


# In the order of `Dtype` in op_kernel/common/tile_layout.h.
DTYPES = {
    "float32": CannDtype(4, "DT_FLOAT", "float", "ACL_FLOAT", "float"),
    "float16": CannDtype(2, "DT_FLOAT16", "half", "ACL_FLOAT16", "aclFloat16"),
    "bfloat16": CannDtype(2, "DT_BF16", "bfloat16_t", "ACL_BF16", "uint16_t"),
    "int8": CannDtype(1, "DT_INT8", "int8_t", "ACL_INT8", "int8_t"),
    "uint8": CannDtype(1, "DT_UINT8", "uint8_t", "ACL_UINT8", "uint8_t"),
    "int16": CannDtype(2, "DT_INT16", "int16_t", "ACL_INT16", "int16_t"),
    "int32": CannDtype(4, "DT_INT32", "int32_t", "ACL_INT32", "int32_t"),
    "int64": CannDtype(8, "DT_INT64", "int64_t", "ACL_INT64", "int64_t"),
    "bool": CannDtype(1, "DT_BOOL", "bool", "ACL_BOOL", "uint8_t"),
    "float8_e4m3fn": CannDtype(1, "DT_FLOAT8_E4M3FN", "fp8_e4m3fn_t", "ACL_FLOAT8_E4M3FN", "uint8_t"),
    "float8_e5m2": CannDtype(1, "DT_FLOAT8_E5M2", "fp8_e5m2_t", "ACL_FLOAT8_E5M2", "uint8_t"),
}


class CppScope(Scope):
    """Hands out lower-case names. CANN makes an upper-case macro of each input's, and the templates use camel case."""

    def __init__(self, *reserved: str, is_member: bool = False) -> None:
        """A member of a struct hides none of the templates' own words."""
        super().__init__({*_TAKEN - (_OWN if is_member else set()), *reserved})

    def claim(self, wanted: str) -> str:
        plain = "_".join(re.findall("[a-z0-9]+", wanted.lower()))
        return super().claim(plain if plain[:1].isalpha() else f"value{plain}")


def entry_name(operator: Operator) -> str:
    """The kernel's function and its folder in ops-nn, and in camel case the operator's type.

    CANN knows a type by its name alone, and an installed one hides any other of that name from every program. So the
    prefix keeps it apart from CANN's own, and the namespace from those of other workspaces.
    """
    whole = "_".join(dict.fromkeys([_PREFIX, operator.namespace])) + "_" + camel_case(operator.name)
    return _UNSAFE_BREAKS.sub("", re.sub(r"(?<!^)(?=[A-Z])", "_", camel_case(whole)).lower())


def braced(items: Iterable[object]) -> str:
    """An initialiser list."""
    return "{" + ", ".join(str(item).lower() if isinstance(item, bool) else str(item) for item in items) + "}"


def as_float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def float_literal(value: float) -> str:
    """The shortest text of the nearest float32."""
    value = as_float32(value)
    if not math.isfinite(value):
        return {math.inf: "__builtin_inff()", -math.inf: "-__builtin_inff()"}.get(value, '__builtin_nanf("")')
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return f"{next(short for short in candidates if as_float32(short) == value)!r}f"
