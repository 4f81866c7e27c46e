"""The schemas of the installed torch's aten operators, read from its data files without importing it."""

import re
from importlib.util import find_spec
from pathlib import Path

from opgen.errors import InputError, unknown
from opgen.spec.schema import Argument, Schema, parse_schema

_FUNCTIONS = "packaged/ATen/native/native_functions.yaml"
_GUESSES = {"dim": "-1", "int": "1", "SymInt": "1", "float": "0.5", "Scalar": "0.5", "bool": "false"}


def aten_schema(text: str) -> Schema:
    """`text` is a name such as `gelu`, `aten::softmax.int` or `sum.default`."""
    name, _, overload = re.sub(r"^(torch\.ops\.)?aten(::|\.)", "", text.strip()).partition(".")
    declared = _declarations()
    if name not in declared:
        raise InputError(unknown("aten operator", name, declared if len(name) > 2 else ()).split("; choose")[0])
    overloads = {schema.overload or "default": schema for schema in map(parse_schema, declared[name])}
    if overload in overloads:
        return overloads[overload]
    usual = [schema for schema in overloads.values() if not any(map(_is_out, schema.arguments))]
    if not overload and len(usual) == 1:
        return usual[0]
    cause = f"has no overload `{overload}`" if overload else "has several overloads"
    choices = [f"  --aten {name}.{key}    {schema}" for key, schema in overloads.items()]
    raise InputError("\n".join([f"aten::{name} {cause}; choose one of", *choices]))


def _is_out(argument: Argument) -> bool:
    return argument.keyword_only and argument.type.is_written


def _declarations() -> dict[str, list[str]]:
    package = find_spec("torchgen")
    if package is None or package.origin is None:
        raise InputError("--aten reads the schema from torch, which is not installed; install it, or give --schema")
    declared: dict[str, list[str]] = {}
    text = (Path(package.origin).parent / _FUNCTIONS).read_text("utf-8")
    for match in re.finditer(r"^- func: ((\w+).*?)\s*(?:#.*)?$", text, re.MULTILINE):
        declared.setdefault(match[2], []).append(f"aten::{match[1]}")
    return declared


def guessed_arguments(schema: Schema) -> dict[str, str]:
    """A first value, as YAML, for each argument that is no tensor and has no default."""
    guesses = {}
    for argument in schema.arguments:
        guess = _GUESSES.get(argument.name) or _GUESSES.get(argument.type.base)
        if guess and argument.default is None and not argument.type.is_optional:
            size = "last" if argument.name.endswith(("shape", "size")) else guess
            guesses[argument.name] = f"{{value: [{size}]}}" if argument.type.is_list else guess
    return guesses


def native_reference(function: str, schema: Schema) -> str:
    """The first text of `specs/<op>/reference.py` for an operator that starts as a delegate."""
    target = f"torch.ops.aten.{schema.name}.{schema.overload or 'default'}"
    return (
        '"""What the operator means. Tests, golden data and gradients come from this, so make it independent."""\n\n'
        "import torch\n\n\n"
        f"def {function}(*arguments, **keywords):\n"
        f"    return {target}(*arguments, **keywords)\n"
    )
