"""The spec that `new-op` means to write, as text that has not reached the disk."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent
from typing import Any

from opgen.errors import InputError, Location, Problem, TextError, as_input_error
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.reading import parse_formula
from opgen.naming import check_argument_name, check_operator_name, reference_function
from opgen.recipes.operator import implied_schema
from opgen.spec.document import shown
from opgen.spec.edit import UNSET, renamed, with_values
from opgen.spec.evidence import is_evidence
from opgen.spec.schema import Schema
from opgen.spec.values import dtype_name
from opgen.workspace.aten import (
    Family,
    aten_schema,
    decomposed_family,
    guessed_arguments,
    listed_family,
    native_reference,
    own_family,
)
from opgen.workspace.catalogue import find_spec, narrowed, unsigned, with_schema_line
from opgen.workspace.loading import spellings
from opgen.workspace.porting import signed, with_added_platform
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files

_INTEGERS = ("int8", "uint8", "int16", "int32", "int64", "bool")


@dataclass(frozen=True)
class Request:
    """The options of `new-op`."""

    name: str
    formula: str | None = None
    schema: str | None = None
    aten: str | None = None
    like: str | None = None
    dtypes: Sequence[str] = ()
    platforms: Sequence[str] = ()
    tensors: Sequence[str] = ()

    @property
    def declarations(self) -> dict[str, str]:
        parts = [text.partition(":") for text in self.tensors]
        if not all(name.strip() and colon for name, colon, _ in parts):
            raise InputError('--tensor takes a name, a dtype and the sizes, as in "at: int[tokens]"')
        declared = {name.strip(): text.strip() for name, _, text in parts}
        if len(declared) < len(parts):
            raise InputError("--tensor declares one name twice; keep one")
        return declared


def new_spec(workspace: Workspace, request: Request) -> SpecSource:
    with as_input_error():
        check_operator_name(request.name)
        dtypes = list(dict.fromkeys(dtype_name(part) for text in request.dtypes for part in text.split(",")))
    draft = _copied(workspace, request, request.like) if request.like else _written(workspace, request, dtypes)
    existing = yaml_files(workspace.specs).get(request.name)
    if existing is None:
        return signed(workspace, draft, spellings(draft.document, workspace.profiles))
    source = SpecSource.read(existing)
    if not _holds(source.document.data, draft.document.data):
        raise InputError(f"{shown(existing)} exists and says something else; edit it and run `opgen generate`")
    return source


def _holds(existing: dict[str, object], wanted: dict[str, object]) -> bool:
    """Whether the spec on disk is this one, perhaps with keys and platforms added since."""
    listed, needed = existing.get("platforms"), wanted["platforms"]
    has_platforms = isinstance(listed, dict | list) and isinstance(needed, dict | list) and set(needed) <= set(listed)
    return has_platforms and all(
        existing.get(key) == wanted[key] for key in wanted if key not in ("platforms", "summary")
    )


@dataclass(frozen=True)
class _Body:
    """What says what an operator is."""

    schema: str
    definition: Sequence[str]  # the lines after the schema
    cases: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    other_dtypes: Sequence[str] = ()  # beside the workspace's
    settings: str = ""  # of each platform


def _written(workspace: Workspace, request: Request, dtypes: Sequence[str]) -> SpecSource:
    path, platforms = workspace.specs / f"{request.name}.yaml", _wanted_platforms(workspace, request)
    files = SpecSource.read_folder(path)
    if request.aten is not None:
        body = _of_aten(workspace, request, request.aten, platforms)
    elif request.formula is not None:
        body = _Body(_schema(request), [f"formula: {_block(request.formula.strip())}"])
    elif request.schema is not None and "reference.py" in files:
        body = _Body(request.schema.strip(), ["recipe: reference"])
    else:
        raise InputError(
            f'say what `{request.name}` computes: --formula "x * sigmoid(x)", --aten OP, --like OP, or --schema with a '
            f"function `{reference_function(request.name)}` in {shown(path.with_suffix('') / 'reference.py')}"
        )
    tensors = [f"  {_scalar(tensor)}: {_scalar(text)}" for tensor, text in request.declarations.items()]
    lines = [
        f"name: {_scalar(request.name)}",
        f"schema: {_scalar(body.schema)}",
        *(["tensors:", *tensors] if tensors else ()),
        *body.definition,
        f"dtypes: [{', '.join(dtypes or [*workspace.settings.dtypes, *body.other_dtypes])}]",
        "platforms:",
        *(f"  {platform}:{body.settings}" for platform in platforms),
        *body.cases,
    ]
    return SpecSource(path, with_schema_line(workspace, "\n".join(lines) + "\n"), {**body.files, **files})


def _of_aten(workspace: Workspace, request: Request, aten: str, platforms: Sequence[str]) -> _Body:
    if request.schema is not None:
        raise InputError("--aten reads the schema from torch; leave out --schema")
    native, family = aten_schema(aten), None
    if request.formula is not None:
        family = own_family(native, request.formula.strip())
    elif not request.tensors:
        family = listed_family(native) or decomposed_family(native)
    if family is None:
        return _delegating(request.name, native)
    keys = _keys_of(workspace, family, request, platforms)
    cases = _as_yaml({"cases": keys.pop("cases")}) if "cases" in keys else []
    return _Body(str(family.schema), _as_yaml(keys), cases, other_dtypes=_INTEGERS if "recipe" in keys else ())


def _delegating(name: str, native: Schema) -> _Body:
    cases = ["cases:  # a first guess at arguments that the operator takes", "  shapes: [[1, 1], [8, 8], [33, 33]]"]
    if guesses := guessed_arguments(native):
        cases += ["  arguments:", *(f"    {argument}: {value}" for argument, value in guesses.items())]
    files = {"reference.py": native_reference(reference_function(name), native)}
    return _Body(str(native), ["recipe: reference"], cases, files, settings=" {kernel: delegate}")


def _keys_of(workspace: Workspace, family: Family, request: Request, platforms: Sequence[str]) -> dict[str, Any]:
    keys = {"overloads": family.names[1:], **family.keys}
    if request.formula is None and "formula" in keys:
        keys["backward"] = "native"  # its own backward is made of operators that have specs too
    elif any("ascendc" in workspace.profiles[name].kernels for name in platforms):
        keys.pop("numbers", None)  # or the user's formula would get no Ascend C
    return {key: value for key, value in keys.items() if value}


def _as_yaml(keys: Mapping[str, Any]) -> list[str]:
    def flow(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
        return f"[{', '.join(map(flow, value))}]" if isinstance(value, list) else str(value)

    lines = []
    for key, value in keys.items():
        if key in ("tensors", "cases"):
            lines += [f"{key}:", *(f"  {name}: {flow(item)}" for name, item in value.items())]
        else:
            lines.append(f"{key}: {_block(value.strip()) if isinstance(value, str) else flow(value)}")
    return lines


def _schema(request: Request) -> str:
    if request.schema is not None:
        return request.schema.strip()
    declared = {}
    for name, text in request.declarations.items():
        try:
            declared[check_argument_name(name)] = parse_declaration(text)
        except ValueError as error:
            raise InputError(f"--tensor {name}: {error}") from None
    text = str(request.formula)
    try:
        formula = parse_formula(text, declared=declared)
    except TextError as error:
        raise InputError(Problem(str(error), _place("--formula", text, error.offset))) from None
    return str(implied_schema(request.name, formula))


def _place(option: str, text: str, offset: int) -> Location:
    return Location(option, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))


def at_option(problem: Problem, request: Request, draft: SpecSource) -> Problem:
    """A fault in a spec that was never written, moved to the option that it came from."""
    if request.like or draft.path.exists() or not problem.location or problem.location.file != shown(draft.path):
        return problem
    key = str(problem.path[0]) if problem.path else ""
    if text := {"formula": request.formula, "schema": request.schema}.get(key):
        start = len(text) - len(text.lstrip())
        return replace(problem, location=_place(f"--{key}", text, start + problem.offset))
    option = {
        "schema": request.aten and "--aten",
        "dtypes": "--dtype",
        "platforms": "--platform",
        "tensors": "--tensor",
    }.get(key)
    return Problem(f"{option}: {problem.message}" if option else problem.message)


def _block(text: str) -> str:
    """Several lines stay lines."""
    lines = text.split("\n")
    return "|-\n" + indent(text, "  ") if len(lines) > 1 and all(map(str.isprintable, lines)) else _scalar(text)


def _scalar(text: str) -> str:
    """`text` as YAML: plain where that is safe, and otherwise quoted."""
    is_plain = re.fullmatch(r"[\w(]([ -\"$-9;-~]|::)*", text, re.ASCII) and text.lower() != "null" and ": " not in text
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _copied(workspace: Workspace, request: Request, like: str) -> SpecSource:
    if request.formula or request.schema or request.aten or request.dtypes or request.tensors:
        raise InputError("--like copies a spec whole; leave out the options that define it, and edit the copy")
    original = find_spec(workspace, like)
    workspace.package(original)  # its faults are reported at its own lines
    path = workspace.specs / f"{request.name}.yaml"
    old, new = reference_function(like), reference_function(request.name)
    copies = {name: text.replace(old, new) for name, text in original.files.items() if not is_evidence(name)}
    original = unsigned(original)
    if "short_name" in original.document.data:  # or the two would share a hit file
        original = replace(original, text=with_values(original.document, {"short_name": UNSET}))
    text = renamed(original.document, request.name)
    draft = SpecSource(path, with_schema_line(workspace, text), copies | SpecSource.read_folder(path))
    is_own = original.path.exists()
    platforms = workspace.platforms(request.platforms) if is_own else _wanted_platforms(workspace, request)
    for platform in platforms:
        draft = with_added_platform(workspace, draft, platform, None)
    return draft if is_own else narrowed(workspace, draft, platforms)


def _wanted_platforms(workspace: Workspace, request: Request) -> list[str]:
    assumed = [workspace.profile(text).name for text in workspace.settings.platforms]
    return workspace.platforms(request.platforms or assumed)
