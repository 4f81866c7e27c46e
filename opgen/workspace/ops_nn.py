"""Writing operator folders into a checkout of CANN ops-nn, where nearly everything is someone else's."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from opgen.backends.ascendc.folder import ExportedFolder
from opgen.backends.package import Package
from opgen.errors import BlockedError, InputError, unknown
from opgen.render.exported import render_exported
from opgen.render.renderer import BANNER_MARK, Renderer
from opgen.spec.document import shown, text_of
from opgen.workspace.manifest import MANIFEST
from opgen.workspace.plan import Plan
from opgen.workspace.settings import Settings
from opgen.workspace.workspace import Workspace
from opgen.workspace.writer import STAGED

_PLACES = ("*", "experimental/*")  # of the categories
_SIGNS = ("experimental", "cmake", "CMakeLists.txt", "build.sh")


class Export:
    """Each folder has a manifest, as a generated one has, so a rerun knows its own files and any edit to them."""

    def __init__(self, checkout: Path) -> None:
        if not checkout.is_dir():
            raise InputError(f"{checkout} is not a folder; name a checkout of CANN ops-nn")
        if any(checkout.glob("[!.]*")) and not any((checkout / name).exists() for name in _SIGNS):
            raise InputError(f"{checkout} has no experimental/; name the root of a checkout of CANN ops-nn")
        self.root = checkout.resolve()
        self.plan = Plan(Workspace(self.root, Settings(output="experimental")))
        self.folders: dict[Path, str] = {}  # with the operator that each is of
        self._headers: dict[str, str] = {}

    def add(self, renderer: Renderer, packages: Iterable[Package]) -> None:
        """Raises if anything is in the way."""
        faults = list[str]()
        for package in packages:
            for folder, files in render_exported(renderer, package):
                faults += self._add_folder(package.name, folder, files)
        blocked = {change.path: change.conflict for change in self.plan.conflicts} | self.plan.obstacles
        faults += [f"{shown(path)}: {reason}; move or delete it" for path, reason in blocked.items()]
        if faults:
            raise BlockedError("\n  ".join(["Nothing was written, because these are in the way:", *faults]))

    @property
    def outdated(self) -> list[Path]:
        """Earlier exports with other shared headers. ops-nn links them all into one library, where they would mix."""
        exported = (manifest.parent for manifest in self.root.glob(f"experimental/*/*/{MANIFEST}"))
        return [
            folder
            for folder in sorted(exported)
            if any(text_of(folder / name) not in ("", text) for name, text in self._headers.items())
        ]

    def _add_folder(self, operator: str, folder: ExportedFolder, files: Mapping[str, str]) -> Iterator[str]:
        if self._categories and folder.category not in self._categories:
            message = unknown("category", folder.category, self._categories)
            raise InputError(f"{operator}: ops-nn would not build it: {message}")
        path = self.root / "experimental" / folder.category / folder.name
        # CMake's targets take the folder's name, whatever its category.
        namesakes = [found for place in _PLACES for found in self.root.glob(f"{place}/{folder.name}")]
        own = [found for found in namesakes if self._is_export_of(operator, found)]
        holders = {*namesakes, *self._types.get(folder.type, ())} - {*own}
        taken = [f"{shown(found)} has that name" for found in sorted(holders) if not _is_bare(found)]
        taken += [f"so is one of {other}" for found, other in self.folders.items() if found.name == folder.name]
        yield from (f"{operator} would be {folder.type}, and {fault}; rename the operator" for fault in taken)
        if not taken:
            self.folders[path] = operator
            self._headers |= {name: text for name, text in files.items() if "/common/" in name}
            for place in dict.fromkeys([path, *own]):
                self.plan.add_folder(place, files if place == path else {})

    def _is_export_of(self, operator: str, folder: Path) -> bool:
        """The first file that an export writes says so, even if a kill came before the manifest."""
        banner = f"{BANNER_MARK} from the spec of {operator}."
        is_experimental = folder.is_relative_to(self.root / "experimental")
        return is_experimental and any(banner in text_of(folder / name) for name in ("CMakeLists.txt", "README.md"))

    @cached_property
    def _categories(self) -> list[str]:
        listed = re.search(r"set\(OP_CATEGORY_LIST([^)]*)\)", text_of(self.root / "cmake" / "variables.cmake"))
        return re.findall(r"\w+", listed[1]) if listed else []

    @cached_property
    def _types(self) -> dict[str, list[Path]]:
        """The folders that define each."""
        found: dict[str, list[Path]] = {}
        for path in (path for place in _PLACES for path in self.root.glob(f"{place}/*/op_host/*_def*.cpp")):
            for name in re.findall(r"\bOP_ADD\(\s*(\w+)", text_of(path)):
                found.setdefault(name, []).append(path.parents[1])
        return found


def _is_bare(path: Path) -> bool:
    """A folder with no file, but for those that a killed run was about to rename."""
    return path.is_dir() and all(item.is_dir() or item.name.endswith(STAGED) for item in path.rglob("*"))
