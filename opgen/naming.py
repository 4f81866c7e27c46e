"""Every identifier that opgen derives from a name, and the names that it must refuse."""

import keyword
import re
import sys
from collections.abc import Iterable

LONGEST_NAME = 64
DEFAULT_PACKAGE = "ops"
DEFAULT_RUNTIME = "opgen_runtime"  # which is also what templates and users' kernels import it as
FLOATING_DTYPES = ("float16", "bfloat16", "float32", "float64")
FLOAT8_DTYPES = ("float8_e4m3fn", "float8_e5m2")
DTYPES = (*FLOATING_DTYPES, *FLOAT8_DTYPES, "int8", "uint8", "int16", "int32", "int64", "bool")
DTYPE_ALIASES = {
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "float": "float32",
    "fp64": "float64",
    "double": "float64",
    "long": "int64",
}


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CPP_KEYWORDS = words("""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor
    xor_eq
""")
# An operator is an attribute of its own package and of `torch.ops.<namespace>`, and a folder beside opgen's in specs/.
_TAKEN_BY_PACKAGE = words("""
    _dir ascendc definition example goldendata kernel main name operator platforms reference register register_a1
    reports script templates test test_packaging
""")
# Generated code and its tests import these, and the output folder comes first on their path.
_TAKEN_BY_IMPORTS = words("numpy opgen opgen_runtime pytest register specs tasks torch triton yaml")
_TAKEN_BY_PYTORCH = words("Ellipsis NoneType __debug__")
# The functions that torch wraps round an operator have these parameters, so no keyword can get past them.
TAKEN_BY_WRAPPERS = words("interpreter keyset op self vmap_function")


def _check_identifier(name: str, kind: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} cannot name {kind}: use ASCII letters, digits and `_`, and no digit first")
    if len(name) > LONGEST_NAME:
        raise ValueError(f"`{name[:20]}...` cannot name {kind}: the limit is {LONGEST_NAME} characters")
    if keyword.iskeyword(name) or name in _TAKEN_BY_PYTORCH:
        raise ValueError(f"`{name}` cannot name {kind}: it is a keyword of Python or of PyTorch's schemas")


def check_argument_name(name: str) -> str:
    _check_identifier(name, "an argument")
    return name


def check_operator_name(name: str) -> str:
    _check_identifier(name, "an operator")
    if name in CPP_KEYWORDS:
        raise ValueError(f"`{name}` cannot name an operator: it is a C++ keyword")
    if name.startswith("__") or not name.lstrip("_")[:1].isalpha():
        raise ValueError(f"`{name}` cannot name an operator: start with a letter, after one `_` at most")
    if name.lower() in _TAKEN_BY_PACKAGE:
        raise ValueError(f"`{name}` cannot name an operator: the generated package uses that name itself")
    return name


def check_namespace(name: str) -> str:
    _check_identifier(name, "a namespace")
    if name in CPP_KEYWORDS | words("aten prim prims higher_order load_library import_module loaded_libraries _"):
        raise ValueError(f"`{name}` cannot name a namespace: PyTorch or C++ uses that name itself")
    return name


def check_package_name(name: str) -> str:
    _check_identifier(name, "a package")
    if name in _TAKEN_BY_IMPORTS or name in sys.stdlib_module_names:
        raise ValueError(f"`{name}` cannot name a package: it would hide the module or folder of that name")
    return name


def runtime_name(package: str) -> str:
    """Each package has a runtime of its own, so that installing or removing one leaves the others whole."""
    return DEFAULT_RUNTIME if package == DEFAULT_PACKAGE else f"{package}_runtime"


def check_platform_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise ValueError(f"{name!r} cannot name a platform: use lower-case letters, digits, `-` and `_`")
    _check_identifier(platform_module(name), "a platform")
    if name == "platform" or re.match(r"custom(_|$)|.*_level(_|$)", platform_module(name)):
        raise ValueError(f"`{name}` cannot name a platform: a file in `kernel/` has that name")
    return name


def platform_module(platform: str) -> str:
    return platform.replace("-", "_")


def backend_file(platform: str) -> str:
    """The platform's own module, inside an operator's package."""
    return f"kernel/{platform_module(platform)}.py"


def kernel_module(kernel: str, *variant: str) -> str:
    """The module of a kernel source. Platforms with the same `variant` flags share it."""
    return "_".join((kernel, "level", *variant))


def reference_function(operator: str) -> str:
    return f"{operator}_reference"


def profile_variable(operator: str) -> str:
    return f"{operator.upper()}_PROFILE"


def camel_case(operator: str) -> str:
    """A class name. Edge underscores become words, so that `copy_` and `copy` stay apart."""
    stem = "".join(part[:1].upper() + part[1:] for part in operator.split("_"))
    return ("Internal" if operator.startswith("_") else "") + stem + ("Inplace" if operator.endswith("_") else "")


def collision_key(operator: str) -> str:
    """Two operators with one key would share a class name, a variable or, on some disks, a folder."""
    return camel_case(operator).lower()


class Scope:
    """Hands out identifiers that differ from each other and from the words of the code around them."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._numbers: dict[str, int] = {}

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._numbers[wanted] = self._numbers.get(wanted, 1) + 1
            name = f"{wanted}_{self._numbers[wanted]}"
        self._taken.add(name)
        return name
