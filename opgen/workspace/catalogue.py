"""The catalogue's operators, and what a copy of one leaves behind."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from opgen.backends.package import Port
from opgen.resources import CATALOGUE, LIBRARY
from opgen.spec.edit import without_platforms
from opgen.workspace.loading import spellings
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files


def catalogue_specs() -> dict[str, Path]:
    return dict(sorted((yaml_files(LIBRARY) | yaml_files(CATALOGUE)).items()))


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
