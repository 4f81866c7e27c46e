"""The catalogue's operators, and what a copy of one leaves behind."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from opgen.backends.package import Port
from opgen.resources import CATALOGUE, LIBRARY
from opgen.spec.document import normalised
from opgen.spec.edit import UNSET, with_values, without_platforms
from opgen.spec.evidence import is_evidence
from opgen.spec.json_schema import SCHEMA_FILE
from opgen.workspace.loading import spellings
from opgen.workspace.workspace import SpecSource, Workspace, check_operators, yaml_files

_SCHEMA_COMMENT = "# yaml-language-server: $schema="


def catalogue_specs() -> dict[str, Path]:
    return dict(sorted((yaml_files(LIBRARY) | yaml_files(CATALOGUE)).items()))


def find_spec(workspace: Workspace, name: str) -> SpecSource:
    return find_specs(workspace, [name])[0]


def find_specs(workspace: Workspace, names: Sequence[str]) -> list[SpecSource]:
    """The workspace's spec of each name, or else the catalogue's as it would be once copied in."""
    own, catalogue = yaml_files(workspace.specs), catalogue_specs()
    check_operators(names, own | catalogue)
    return [SpecSource.read(own[name]) if name in own else _imported(workspace, catalogue[name]) for name in names]


def _imported(workspace: Workspace, original: Path) -> SpecSource:
    """Records and authors speak for the catalogue, and stay there. Its platforms guide a port, until `narrowed`."""
    source, path = unsigned(SpecSource.read(original)), workspace.specs / original.name
    files = {name: text for name, text in source.files.items() if not is_evidence(name)}
    return SpecSource(path, with_schema_line(workspace, source.text), files | SpecSource.read_folder(path))


def unsigned(source: SpecSource) -> SpecSource:
    """Whoever made a port has not made its copy."""
    listed = source.document.data.get("platforms")
    entries = listed.items() if isinstance(listed, dict) else ()
    authors = {name: {"author": UNSET} for name, entry in entries if isinstance(entry, dict) and entry.get("author")}
    return replace(source, text=with_values(source.document, {"platforms": authors})) if authors else source


def with_schema_line(workspace: Workspace, text: str) -> str:
    """The text of a new spec, under the comment that tells an editor where the JSON Schema is."""
    if _SCHEMA_COMMENT in text:
        return text
    place = Path(os.path.relpath(workspace.runtime / SCHEMA_FILE, workspace.specs)).as_posix()
    return f"{_SCHEMA_COMMENT}{quote(place)}\n{normalised(text)}"


def narrowed(workspace: Workspace, copy: SpecSource, platforms: Collection[str]) -> SpecSource:
    """The copy with only these of its platforms, and without the files that only the others use."""
    listed = spellings(copy.document, workspace.profiles)
    unwanted = [text for name, text in listed.items() if name not in platforms]
    if copy.files:
        ports = workspace.package(copy).ports
        unused = _own_files(ports) - _own_files(port for port in ports if port.name in platforms)
        copy = replace(copy, files={name: text for name, text in copy.files.items() if name not in unused})
    return replace(copy, text=without_platforms(copy.document, unwanted))


def _own_files(ports: Iterable[Port]) -> set[str]:
    return {source.copied_from for port in ports for source in port.kernel.sources}
