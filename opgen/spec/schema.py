"""PyTorch's operator schemas, parsed without torch."""

import ast
import math
import re
from dataclasses import dataclass

from opgen.errors import TextError, unknown
from opgen.naming import words

_TYPES = words("""
    Tensor int SymInt float bool SymBool str Scalar ScalarType Layout Device DeviceIndex MemoryFormat Generator
    Storage Stream QScheme Dimname
""")
_HEAD = re.compile(r"\s*(?:(?P<namespace>\w+)::)?(?P<name>\w+)(?:\.(?P<overload>\w+))?\s*\(")
_TYPE = re.compile(r"\s*(?P<base>\w+)(?:\((?P<alias>[^()]*)\))?(?P<suffix>\??(?:\[\d*\]\??)*)")
_NAME = re.compile(r"\s*(\w+)")
_DEFAULT = re.compile(r"""\s*=\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\[[^\]]*\]|[\w.+-]+)""")
_NAMED_DEFAULTS = {
    "Mean": "1",
    "long": "torch.int64",
    "float": "torch.float32",
    "strided": "torch.strided",
    "contiguous_format": "torch.contiguous_format",
}
# The defaults that both Python and torch's own parser take, by type.
_WHOLE = r"-?(0|[1-9]\d*)"
_NUMBER = rf"{_WHOLE}|-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?"
_DEFAULT_FORMS = {
    "int": f"{_WHOLE}|Mean",
    "SymInt": _WHOLE,
    "DeviceIndex": _WHOLE,
    "float": _NUMBER,
    "Scalar": f"{_NUMBER}|True|False",
    "bool": "True|False",
    "str": r"""["']([ -\[\]-~]|\\[\\"'abfnrtv])*["']""",
    "ScalarType": "long|float",
    "Layout": "strided",
    "MemoryFormat": "contiguous_format",
}


def _is_default(base: str, text: str) -> bool:
    if base not in _DEFAULT_FORMS or not re.fullmatch(_DEFAULT_FORMS[base], text, re.ASCII):
        return False
    if re.fullmatch(_WHOLE, text):
        return len(text) <= 20 and -(2**63) <= int(text) < 2**63
    return not re.fullmatch(_NUMBER, text) or math.isfinite(float(text))


@dataclass(frozen=True)
class Type:
    base: str
    alias: str = ""  # as in `Tensor(a!)`
    suffix: str = ""  # `?` and `[]`, as written

    @property
    def is_tensor(self) -> bool:
        return self.base == "Tensor" and not self.is_list

    @property
    def is_list(self) -> bool:
        return "[" in self.suffix

    @property
    def is_optional(self) -> bool:
        return self.suffix.endswith("?")

    @property
    def is_written(self) -> bool:
        return "!" in self.alias

    def takes(self, default: str) -> bool:
        if default == "None":
            return self.is_optional
        if self.is_list and default.startswith("["):
            items = [item.strip() for item in default[1:-1].split(",")] if default[1:-1].strip() else []
            return all(item not in _NAMED_DEFAULTS and _is_default(self.base, item) for item in items)
        # One value stands for all those of a list of fixed length.
        return "[]" not in self.suffix and _is_default(self.base, default)

    def __str__(self) -> str:
        return self.base + (f"({self.alias})" if self.alias else "") + self.suffix


@dataclass(frozen=True)
class Argument:
    """An argument, or a result, whose name may be empty."""

    name: str
    type: Type
    default: str | None = None
    keyword_only: bool = False

    @property
    def python_default(self) -> str | None:
        """The default as Python source. Raises ValueError unless it is one that the type can have."""
        if self.default is None:
            return None
        if not self.type.takes(self.default):
            raise ValueError(f"`{self.default}` is no default for `{self.type} {self.name}`")
        if self.default in _NAMED_DEFAULTS:
            return _NAMED_DEFAULTS[self.default]
        value = ast.literal_eval(self.default)
        return repr(tuple(value) if isinstance(value, list) else value)

    def __str__(self) -> str:
        return f"{self.type} {self.name}".rstrip() + (f"={self.default}" if self.default is not None else "")


@dataclass(frozen=True)
class Schema:
    name: str
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...]
    namespace: str = ""
    overload: str = ""

    @property
    def is_override(self) -> bool:
        return self.namespace == "aten"

    @property
    def qualified_name(self) -> str:
        prefix = f"{self.namespace}::" if self.namespace else ""
        return prefix + self.name + (f".{self.overload}" if self.overload else "")

    @property
    def tensors(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.arguments if argument.type.is_tensor)

    def argument(self, name: str) -> Argument | None:
        return next((argument for argument in self.arguments if argument.name == name), None)

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        if keywords := [index for index, argument in enumerate(self.arguments) if argument.keyword_only]:
            parts.insert(keywords[0], "*")
        results = ", ".join(map(str, self.results))
        if len(self.results) != 1:
            results = f"({results})"
        return f"{self.qualified_name}({', '.join(parts)}) -> {results}"


def parse_schema(text: str) -> Schema:
    cursor = _Cursor(text)
    head = cursor.expect(_HEAD, "a name and `(`, as in `scale(Tensor x, float factor=2.0) -> Tensor`")
    arguments = cursor.arguments(names_required=True)
    cursor.expect(r"\s*->", "`->` and the result's type")
    results = cursor.arguments(names_required=False) if cursor.take(r"\s*\(") else (cursor.argument(False, False),)
    cursor.expect(r"\s*\Z", "the end of the schema; several results go in parentheses")
    return Schema(head["name"], arguments, results, head["namespace"] or "", head["overload"] or "")


class _Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self.text, self.position):
            self.position = match.end()
        return match

    def expect(self, pattern: str | re.Pattern[str], what: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise TextError(f"the schema does not parse: expected {what}", self._next_visible())

    def _next_visible(self) -> int:
        return len(self.text) - len(self.text[self.position :].lstrip())

    def arguments(self, names_required: bool) -> tuple[Argument, ...]:
        arguments: list[Argument] = []
        keyword_only = False
        while not self.take(r"\s*\)"):
            if arguments:
                self.expect(r"\s*,", "`,` or `)`")
            keyword_only = keyword_only or bool(self.take(r"\s*\*\s*,"))
            start = self._next_visible()
            argument = self.argument(names_required, keyword_only)
            if argument.name and any(other.name == argument.name for other in arguments):
                raise TextError(f"the schema has two arguments called `{argument.name}`", start)
            arguments.append(argument)
        return tuple(arguments)

    def argument(self, name_required: bool, keyword_only: bool) -> Argument:
        kind = self.expect(_TYPE, "a type, such as `Tensor` or `float`")
        if kind["base"] not in _TYPES:
            raise TextError(unknown("type", kind["base"], sorted(_TYPES)), kind.start("base"))
        name = self.expect(_NAME, "the argument's name") if name_required else self.take(_NAME)
        default = self.take(_DEFAULT) if name_required else None
        parsed = Type(kind["base"], kind["alias"] or "", kind["suffix"])
        return Argument(name[1] if name else "", parsed, default[1] if default else None, keyword_only)
