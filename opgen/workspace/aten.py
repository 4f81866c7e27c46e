"""The aten operators that opgen has a spec for, and the overloads that each spec serves."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from opgen.errors import InputError, TextError
from opgen.frontend.formula import Formula
from opgen.frontend.reading import ReadingOptions, parse_formula
from opgen.resources import CATALOGUE
from opgen.spec.document import LOADER
from opgen.spec.parameters import DIMENSIONS, usual_parameters
from opgen.spec.schema import Argument, Schema
from opgen.workspace.torch_files import decomposition, operator_names, overloads_of

Keys = Mapping[str, Any]  # of a spec

_TABLE = Path(__file__).with_name("aten_formulas.yaml")
_GUESSES = {"dim": "-1", "int": "1", "SymInt": "1", "float": "0.5", "Scalar": "0.5", "bool": "false"}
_LONGEST_DECOMPOSITION = 6  # lines


@dataclass(frozen=True)
class Family:
    """The overloads that one kernel serves."""

    schema: Schema  # that the spec defines
    others: Sequence[Schema]
    keys: Keys

    @property
    def names(self) -> list[str]:
        return [schema.qualified_name.removeprefix("aten::") for schema in (self.schema, *self.others)]

    @property
    def option(self) -> str:
        """What `--aten` takes for it."""
        is_usual = aten_schema(self.schema.name) == self.schema
        return self.schema.name + ("" if is_usual else f".{self.schema.overload or 'default'}")


@dataclass(frozen=True)
class Offer:
    """What `new-op` would write for an overload: a spec by `--aten` or by `--like`, or else why it has none."""

    name: str = ""
    aten: str | None = None
    like: str | None = None
    reason: str = ""


@cache
def _table() -> dict[str, Keys]:
    return {name: _keys(entry) for name, entry in yaml.load(_TABLE.read_bytes(), LOADER).items()}


def _keys(entry: Keys | str) -> Keys:
    if isinstance(entry, str):
        return {} if entry == "~" else {"formula": entry}
    return entry


def _parts(text: str) -> tuple[str, str]:
    name, _, overload = re.sub(r"^(torch\.ops\.)?aten(::|\.)", "", text.strip()).partition(".")
    return name, overload


def _stem(name: str) -> str:
    """What an operator shares with its version in place."""
    return name if name.endswith("__") else name.removesuffix("_")


def aten_schema(text: str) -> Schema:
    """`text` is a name such as `gelu`, `aten::softmax.int` or `sum.default`."""
    name, overload = _parts(text)
    overloads = {key: item.schema for key, item in overloads_of(name).items()}
    if not overloads:
        nearest = get_close_matches(name.lower(), operator_names(), n=1)  # there are too many to list
        advice = f"did you mean `{nearest[0]}`?" if nearest else "`opgen list --aten` shows those that need no formula"
        raise InputError(f"unknown aten operator `{name}`; {advice}")
    if overload in overloads:
        return overloads[overload]
    usual = [schema for schema in overloads.values() if not any(map(_is_out, schema.arguments))]
    served = (schema for family in _families(_stem(name)) for schema in (family.schema, *family.others))
    usual = usual if len(usual) == 1 else [schema for schema in served if schema in usual][:1]
    if not overload and usual:
        return usual[0]
    cause = f"has no overload `{overload}`" if overload else "has several overloads"
    choices = [f"  --aten {name}.{key}    {schema}" for key, schema in overloads.items()]
    raise InputError("\n".join([f"aten::{name} {cause}; choose one of", *choices]))


def is_composite(schema: Schema) -> bool:
    return overloads_of(schema.name)[schema.overload or "default"].is_composite


def _is_out(argument: Argument) -> bool:
    return argument.keyword_only and argument.type.is_written


def _relatives(name: str) -> list[Schema]:
    """All that may share a kernel. A composite overload needs none, since it leads to another."""
    declared = (item for key in (_stem(name), f"{_stem(name)}_") for item in overloads_of(key).values())
    return [item.schema for item in declared if not item.is_composite]


def _distance(other: Schema, defined: Schema) -> int | None:
    """How far an overload is from the one that a spec defines, or None if the same kernel cannot serve it."""
    own = [item for item in other.arguments if not _is_out(item)]
    if len(other.results) != len(defined.results) or any(not item.type.is_tensor for item in other.results):
        return None
    if len(own) == len(defined.arguments):
        pairs = list(zip(own, defined.arguments, strict=True))
    else:
        pairs = [(item, match) for item in own if (match := defined.argument(item.name))]
        missing = [item for item in defined.arguments if not other.argument(item.name)]
        is_implied = all(item.default or item.type.is_optional or item.name in DIMENSIONS for item in missing)
        if len(pairs) < len(own) or not is_implied:
            return None
    unlike = [pair for pair in pairs if len({(item.type.base, item.type.suffix) for item in pair}) > 1]
    for given, wanted in unlike:
        is_number = (given.type.base, wanted.type.base) == ("Scalar", "Tensor") and not given.type.is_list
        if not (is_number or (given.name == wanted.name == "dim" and given.type.base == "int")):
            return None
    return len(unlike) + 2 * (len(defined.arguments) - len(own))


def family_around(schemas: Mapping[Schema, Keys]) -> list[Family]:
    """Each overload of their operator goes to the nearest of them."""
    others: dict[Schema, list[Schema]] = {schema: [] for schema in schemas}
    for other in _relatives(next(iter(schemas)).name):
        near = {schema: far for schema in schemas if (far := _distance(other, schema)) is not None}
        if near and other not in schemas:
            others[min(near, key=near.__getitem__)].append(other)
    return [Family(schema, others[schema], keys) for schema, keys in schemas.items()]


@cache
def _families(stem: str) -> list[Family]:
    """Those of the table that this torch has."""
    listed = {}
    for text, keys in _table().items():
        name, overload = _parts(text)
        if _stem(name) == stem and (declared := overloads_of(name).get(overload or "default")):
            listed[declared.schema] = keys
    usable = {schema: found for schema, keys in listed.items() if (found := _with_formula(schema, keys))}
    return family_around(usable) if usable else []


def _with_formula(schema: Schema, keys: Keys) -> Keys | None:
    if "formula" in keys or "recipe" in keys:
        return keys
    text = decomposition(schema)
    return {**keys, "formula": text} if text and read_formula(schema, text) else None


def read_formula(schema: Schema, text: str) -> Formula | None:
    """None if it is no formula without declarations."""
    with suppress(TextError, ValueError):
        return parse_formula(text, usual_parameters(schema, {}, {}), {}, ReadingOptions(is_override=True))
    return None


def all_families() -> Iterator[Family]:
    for stem in dict.fromkeys(_stem(_parts(text)[0]) for text in _table()):
        yield from _families(stem)


def listed_family(schema: Schema) -> Family | None:
    return next((item for item in _families(_stem(schema.name)) if schema in (item.schema, *item.others)), None)


def decomposed_family(schema: Schema) -> Family | None:
    """For an operator that the table lacks. Nobody has held its formula to torch, which `verify` then does."""
    text = None if is_composite(schema) or any(item.type.alias for item in schema.arguments) else decomposition(schema)
    formula = read_formula(schema, text) if text and text.count("\n") < _LONGEST_DECOMPOSITION else None
    if not formula or len(formula.parameters) < len(schema.arguments) or formula.result_count != len(schema.results):
        return None
    return family_around({schema: {"formula": text}})[0]


def own_family(schema: Schema, text: str) -> Family:
    """For a formula of the user's. Unless it writes, it defines the overload that gives new tensors."""
    formula = read_formula(schema, text)
    if formula and not formula.written:
        functional = [item for item in _relatives(schema.name) if not any(at.type.alias for at in item.arguments)]
        if schema not in functional:
            schema = next((item for item in functional if _distance(schema, item) == 0), schema)
    if is_composite(schema):
        return Family(schema, (), {"formula": text})
    listed = listed_family(schema)
    numbers = listed.keys.get("numbers", ()) if listed and listed.schema == schema else ()
    numbers = [name for name in numbers if formula and name in formula.parameters]
    return family_around({schema: {"formula": text, "numbers": numbers}})[0]


def spec_name(family: Family) -> str:
    stem = _stem(family.schema.name)
    is_first = family.schema == _families(stem)[0].schema
    words = ["aten", stem.strip("_"), *([] if is_first else [family.schema.overload.lower() or "all"])]
    return "_".join(words)


@cache
def catalogued() -> dict[str, str]:
    """The overrides in the catalogue that have generated kernels, by their qualified names."""
    found = {}
    for path in sorted(CATALOGUE.glob("*.yaml")):
        text = path.read_text("utf-8")
        if (match := re.search(r'(?m)^schema: "?(aten::[\w.]+)', text)) and "recipe: reference" not in text:
            found[match[1]] = path.stem
    return found


def offer(overload: str) -> Offer:
    """`overload` is a qualified name, such as `aten::mul.Tensor` or `aten::neg`."""
    name, key = _parts(overload)
    if like := catalogued().get(overload.removesuffix(".default")):
        return Offer(like, like=like)
    declared = overloads_of(name).get(key or "default") if "::" not in name else None
    if declared and (family := listed_family(declared.schema)):
        return Offer(spec_name(family), aten=family.option)
    if name.startswith("_foreach_"):
        return Offer(reason="it is the vendor's own, or else calls the operator for each tensor")
    if re.fullmatch(r"_?(\w+_)?(add|badd)?b?m[mv]|matmul|linear", name):
        return Offer(reason="it is a matrix product, which is left to the vendor")
    if declared and not any(item.type.base == "Tensor" for item in declared.schema.arguments):
        return Offer(reason="it has no tensor for a formula to start from")
    return Offer(reason="opgen has no formula for it")


def inner_offer(schema: Schema) -> Offer | None:
    """For the operator to which torch hands a composite one's work, as `softmax` calls `_softmax`."""
    offers = (offer(f"aten::{prefix}{schema.name}") for prefix in ("_", "native_") if is_composite(schema))
    return next((item for item in offers if not item.reason), None)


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
