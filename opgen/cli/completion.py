"""What the shell offers for an operator or a platform. File names are enough, so a broken spec does no harm."""

from collections.abc import Callable
from pathlib import Path

from opgen.errors import InputError
from opgen.resources import CATALOGUE, LIBRARY
from opgen.workspace.workspace import Workspace, yaml_files


def own_operator() -> list[str]:
    return _names(lambda specs: [specs])


def any_operator() -> list[str]:
    return _names(lambda specs: [specs, CATALOGUE, LIBRARY])


def any_platform() -> list[str]:
    return _names(lambda specs: [specs / "platforms", CATALOGUE / "platforms"])


def _names(folders: Callable[[Path], list[Path]]) -> list[str]:
    try:
        return sorted({name for folder in folders(Workspace.find(Path.cwd()).specs) for name in yaml_files(folder)})
    except InputError:
        return []
