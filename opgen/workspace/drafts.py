"""The specs that `new-op` and `add-platform` mean to write, as text that has not reached the disk."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent
from typing import Any
from urllib.parse import quote

from opgen.errors import InputError, Location, Problem, TextError, as_input_error
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.reading import parse_formula
from opgen.naming import check_argument_name, check_operator_name, reference_function
from opgen.recipes.operator import implied_schema
from opgen.spec.document import normalised, shown
from opgen.spec.edit import UNSET, renamed, with_platform, with_values
from opgen.spec.evidence import is_evidence
from opgen.spec.json_schema import SCHEMA_FILE
from opgen.spec.values import KERNELS, dtype_name, one_of
from opgen.workspace.aten import (
    Family,
    aten_schema,
    decomposed_family,
    guessed_arguments,
    listed_family,
    native_reference,
    own_family,
)
from opgen.workspace.catalogue import catalogue_specs, narrowed
from opgen.workspace.git import signature
from opgen.workspace.loading import spellings
from opgen.workspace.workspace import SpecSource, Workspace, check_operators, yaml_files

_SCHEMA_COMMENT = "# yaml-language-server: $schema="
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


def _written(workspace: Workspace, request: Request, dtypes: Sequence[str]) -> SpecSource:
    name, settings = request.name, workspace.settings
    path = workspace.specs / f"{name}.yaml"
    files = SpecSource.read_folder(path)
    settings_of_each, cases, family = "", [], None
    platforms = _wanted_platforms(workspace, request)
    if request.aten is not None:
        if request.schema is not None:
            raise InputError("--aten reads the schema from torch; leave out --schema")
        native = aten_schema(request.aten)
        if request.formula is not None:
            family = own_family(native, request.formula.strip())
        elif not request.tensors:
            family = listed_family(native) or decomposed_family(native)
        request = replace(request, schema=str(family.schema if family else native))
    if family:
        keys = _keys_of(workspace, family, request, platforms)
        dtypes = dtypes or [*settings.dtypes, *(_INTEGERS if "recipe" in keys else ())]
        cases = _as_yaml({"cases": keys.pop("cases")}) if "cases" in keys else []
        definition = "\n".join(_as_yaml(keys))
    elif request.formula is not None:
        definition = f"formula: {_block(request.formula.strip())}"
    elif request.aten is not None:
        definition, settings_of_each = "recipe: reference", " {kernel: delegate}"
        files = {"reference.py": native_reference(reference_function(name), native), **files}
        cases = ["cases:  # a first guess at arguments that the operator takes", "  shapes: [[1, 1], [8, 8], [33, 33]]"]
        if guesses := guessed_arguments(native):
            cases += ["  arguments:", *(f"    {argument}: {value}" for argument, value in guesses.items())]
    elif request.schema is not None and "reference.py" in files:
        definition = "recipe: reference"
    else:
        raise InputError(
            f'say what `{name}` computes: --formula "x * sigmoid(x)", --aten OP, --like OP, or --schema with a '
            f"function `{reference_function(name)}` in {shown(path.with_suffix('') / 'reference.py')}"
        )
    lines = [
        f"name: {_scalar(name)}",
        f"schema: {_scalar(_schema(request))}",
        *["tensors:"] * bool(request.tensors),
        *(f"  {_scalar(tensor)}: {_scalar(text)}" for tensor, text in request.declarations.items()),
        definition,
        f"dtypes: [{', '.join(dtypes or settings.dtypes)}]",
        "platforms:",
        *(f"  {platform}:{settings_of_each}" for platform in platforms),
        *cases,
    ]
    return SpecSource(path, with_schema_line(workspace, "\n".join(lines) + "\n"), files)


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
    original = _unsigned(original)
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


def signed(workspace: Workspace, source: SpecSource, platforms: Iterable[str]) -> SpecSource:
    """In a git repository, the ports among these that the spec on disk lacks get whoever commits as their author."""
    on_disk = spellings(SpecSource.read(source.path).document, workspace.profiles) if source.path.exists() else {}
    for platform in platforms:
        if platform not in on_disk and (author := signature(workspace.root, platform)):
            source = with_settings(workspace, source, platform, {"author": author})
    return source


def _unsigned(source: SpecSource) -> SpecSource:
    """Whoever made a port has not made its copy."""
    listed = source.document.data.get("platforms")
    entries = listed.items() if isinstance(listed, dict) else ()
    signed = {name: {"author": UNSET} for name, entry in entries if isinstance(entry, dict) and entry.get("author")}
    return replace(source, text=with_values(source.document, {"platforms": signed})) if signed else source


def with_schema_line(workspace: Workspace, text: str) -> str:
    """The text of a new spec, under the comment that tells an editor where the JSON Schema is."""
    if _SCHEMA_COMMENT in text:
        return text
    place = Path(os.path.relpath(workspace.runtime / SCHEMA_FILE, workspace.specs)).as_posix()
    return f"{_SCHEMA_COMMENT}{quote(place)}\n{normalised(text)}"


def find_spec(workspace: Workspace, name: str) -> SpecSource:
    return find_specs(workspace, [name])[0]


def find_specs(workspace: Workspace, names: Sequence[str]) -> list[SpecSource]:
    """The workspace's spec of each name, or else the catalogue's as it would be once copied in."""
    own, catalogue = yaml_files(workspace.specs), catalogue_specs()
    check_operators(names, own | catalogue)
    return [SpecSource.read(own[name]) if name in own else _imported(workspace, catalogue[name]) for name in names]


def _imported(workspace: Workspace, original: Path) -> SpecSource:
    """Records and authors speak for the catalogue, and stay there. Its platforms guide a port, until `narrowed`."""
    source, path = _unsigned(SpecSource.read(original)), workspace.specs / original.name
    files = {name: text for name, text in source.files.items() if not is_evidence(name)}
    return SpecSource(path, with_schema_line(workspace, source.text), files | SpecSource.read_folder(path))


def with_added_platform(workspace: Workspace, source: SpecSource, platform: str, kernel: str | None) -> SpecSource:
    """`source` itself, if it lists the platform already and with that kernel."""
    name = workspace.profile(platform).name
    with as_input_error():
        kernel = kernel and one_of("kernel", KERNELS, kernel)
    if not isinstance(source.document.data.get("platforms"), dict | list):
        return source  # loading it reports that, with all else that is wrong
    if is_listed := name in spellings(source.document, workspace.profiles):
        with suppress(InputError):  # another kernel may be the cure
            if kernel is None or ((port := workspace.package(source).port(name)) and port.kind == kernel):
                return source
    elif original := _original_of(workspace, source):
        return _with_port_of(workspace, source, with_added_platform(workspace, original, name, kernel), name)
    ported = with_settings(workspace, source, name, {"kernel": kernel} if kernel else {})
    if not (kernel or is_listed) and "delegate" in source.text and _should_delegate(workspace, ported, name):
        return with_settings(workspace, source, name, {"kernel": "delegate"})
    return ported


def _original_of(workspace: Workspace, source: SpecSource) -> SpecSource | None:
    """The catalogue's operator, if `source` is an earlier copy of it that differs in its platforms alone."""
    path = catalogue_specs().get(source.name)
    if path is None or path == source.path or not source.path.exists():
        return None
    original = _unsigned(SpecSource.read(path))
    meanings = [
        (item.document.data | {"platforms": None}, item.files.get("reference.py")) for item in (source, original)
    ]
    return original if meanings[0] == meanings[1] else None


def _with_port_of(workspace: Workspace, source: SpecSource, original: SpecSource, platform: str) -> SpecSource:
    """So platforms that are added one by one get the settings and kernels that they would have got together."""
    port = narrowed(workspace, original, [platform])
    listed = port.document.data["platforms"]
    assert isinstance(listed, dict)
    files = {name: text for name, text in port.files.items() if not is_evidence(name)}
    (settings,) = listed.values()
    return replace(with_settings(workspace, source, platform, settings or {}), files=files | dict(source.files))


def _should_delegate(workspace: Workspace, source: SpecSource, platform: str) -> bool:
    """Whether the platform would get a kernel that others pass over for the vendor's.

    A `torch` kernel is only the definition, and a vendor's own plain product or attention is usually the faster.
    """
    try:
        package = workspace.package(source)
    except InputError:
        return False  # generating reports it
    port = package.port(platform)
    multiplies = (formula := package.operator.recipe.formula) and formula.multiplies
    if port is None or not (port.kind == "torch" or multiplies) or port.profile.kernels[0] == "torch":
        return False
    others = {other.kind for other in package.ports if other is not port}
    return "delegate" in port.alternatives and "delegate" in others and "torch" not in others


def with_settings(
    workspace: Workspace, source: SpecSource, platform: str, settings: Mapping[str, object]
) -> SpecSource:
    """The spec with `settings`, such as `{"tiling": {"block": 512}}`, merged into the platform's entry."""
    spelling = spellings(source.document, workspace.profiles).get(platform, platform)
    return replace(source, text=with_platform(source.document, spelling, settings or None))
