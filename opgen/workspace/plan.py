"""What a run would do to the disk, worked out before anything is written."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from opgen import __version__
from opgen.backends.package import Package
from opgen.naming import DEFAULT_PACKAGE, DEFAULT_RUNTIME
from opgen.render.package import render_package, render_starters
from opgen.render.renderer import BANNER_MARK
from opgen.render.shared import render_index, render_runtime
from opgen.spec.profile import Profiles
from opgen.workspace.manifest import MANIFEST, Manifest, digest, has_conflict_markers, manifest_text
from opgen.workspace.workspace import SpecSource, Workspace

MERGED = "left by a merge"  # the one conflict that needs no `--force`
_MOST_BYTES_IN_MEMORY = 16 << 20
_RUNTIME = re.compile(rf"\b{DEFAULT_RUNTIME}\b")


@dataclass(frozen=True, slots=True)
class Change:
    path: Path
    stored: range | None  # where the plan keeps the new content; None removes the file
    existed: bool
    conflict: str = ""  # why the file that is there is not opgen's to replace

    @property
    def verb(self) -> str:
        return "remove" if self.stored is None else "update" if self.existed else "create"


@dataclass
class Plan:
    workspace: Workspace
    changes: list[Change] = field(default_factory=list)  # in the order of writing
    unchanged: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # the index files that are someone else's
    obstacles: dict[Path, str] = field(default_factory=dict)  # what not even `--force` may move
    operators: set[str] = field(default_factory=set)
    _other_versions: set[str] = field(default_factory=set)
    _clear_folders: set[Path] = field(default_factory=set)

    @property
    def conflicts(self) -> list[Change]:
        return [change for change in self.changes if change.conflict]

    @property
    def version_note(self) -> str:
        """The cause of drift, if that is another release of opgen."""
        versions = " and ".join(sorted(self._other_versions))
        return versions and f"opgen {versions} generated these files, and this is opgen {__version__}"

    def content(self, change: Change) -> bytes:
        stored = change.stored or range(0)
        self._store.seek(stored.start)
        return self._store.read(len(stored))

    def add_user_file(self, path: Path, content: str | bytes) -> None:
        """A file that people own, which the command is meant to write."""
        content = content.encode() if isinstance(content, str) else content
        if self._is_reachable(path) and not (path.exists() and path.read_bytes() == content):
            self.changes.append(Change(path, self._keep(content), path.exists()))

    def add_draft(self, draft: SpecSource) -> None:
        # The spec comes after its files, so a kill never leaves one that lacks them.
        for name, text in draft.files.items():
            if not (path := draft.path.with_suffix("") / name).exists():
                self.add_user_file(path, text)
        self.add_user_file(draft.path, draft.text)

    def add_runtime(self, profiles: Profiles) -> None:
        self.add_folder(self.workspace.runtime, render_runtime(profiles))

    def add_package(self, package: Package) -> None:
        workspace = self.workspace
        for name, text in render_starters(workspace.renderer, package).items():
            self.add_user_file(workspace.specs / package.name / name, text)
        files = self._importing_runtime(render_package(workspace.renderer, package))
        self.add_folder(workspace.package_folder(package.name), files)

    def add_generated(self, packages: Iterable[Package], are_all: bool = False) -> None:
        """Add the shared files and those of the `packages`, which are not kept in memory.

        If they `are_all` that the workspace has, packages whose spec is gone are removed.
        """
        workspace = self.workspace
        self.add_runtime(workspace.profiles)
        for package in packages:
            self.operators.add(package.name)
            self.add_package(package)
        for folder in self._obsolete_folders() if are_all else ():
            self.add_folder(folder, {})
        self.add_folder(workspace.index, self._importing_runtime(render_index(workspace.renderer)), shared=True)

    def _obsolete_folders(self) -> Iterator[Path]:
        """Those of operators whose spec is gone, and all that was generated under another `package`."""
        workspace = self.workspace
        yield from (folder for folder in _generated_in(workspace.index) if folder.name not in self.operators)
        for runtime in _generated_in(workspace.output, "*_runtime"):
            if runtime not in (workspace.runtime, workspace.index):
                package = DEFAULT_PACKAGE if runtime.name == DEFAULT_RUNTIME else runtime.name.removesuffix("_runtime")
                yield from (*_generated_in(workspace.output / package), workspace.output / package, runtime)

    def _importing_runtime(self, files: Mapping[str, str]) -> Mapping[str, str]:
        """Code is written against one name for the runtime, so that a kernel or a record fits any workspace."""
        if (runtime := self.workspace.runtime.name) == DEFAULT_RUNTIME:
            return files
        return {name: _RUNTIME.sub(runtime, text) if name.endswith(".py") else text for name, text in files.items()}

    def add_folder(self, folder: Path, files: Mapping[str, str], shared: bool = False) -> None:
        """Make `folder` hold `files`. In a `shared` folder, someone else's file of the same name is left alone."""
        recorded, digests = Manifest.read(folder), {}
        self._other_versions |= {recorded.version} - {__version__}
        for name in sorted({*files, *recorded.files}):
            path, text = folder / name, files.get(name)
            if not self._is_reachable(path):
                continue
            found = path.read_bytes() if path.exists() else None
            if shared and found is not None and name not in recorded.files and BANNER_MARK.encode() not in found:
                self.skipped.append(path)
                continue
            if text is not None:
                digests[name] = digest(text.encode())
            self._compare(path, found, text, recorded.files.get(name, ()))
        # Written last, so that after a kill each file matches either the old manifest or the new rendering.
        if self._is_reachable(path := folder / MANIFEST):
            found = path.read_bytes() if path.exists() else None
            self._compare(path, found, manifest_text(digests) if digests else None, [digest(found or b"")])

    def _compare(self, path: Path, found: bytes | None, text: str | None, recorded: Collection[str]) -> None:
        """`recorded` has a digest from each side, if the branches of a merge have both changed the file."""
        if found is not None and text is not None and digest(found) == digest(text.encode()):
            self.unchanged.append(path)
        elif found is not None or text is not None:
            if found is None or digest(found) in recorded:
                conflict = ""
            elif len(recorded) > 1 or (recorded and has_conflict_markers(found)):
                conflict = MERGED
            else:
                conflict = "edited by hand" if recorded else "not written by opgen"
            stored = None if text is None else self._keep(text.encode())
            self.changes.append(Change(path, stored, found is not None, conflict))

    @cached_property
    def _store(self) -> IO[bytes]:
        """Thousands of operators yield more text than should be held in memory."""
        return SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)

    def _keep(self, content: bytes) -> range:
        start = self._store.seek(0, os.SEEK_END)
        return range(start, start + self._store.write(content))

    def _is_reachable(self, path: Path, is_file: bool = True) -> bool:
        root = self.workspace.root
        if not is_file and (path == root or path in self._clear_folders):
            return True
        if not self._is_reachable(path.parent, is_file=False):
            return False
        if path.is_symlink() and (is_file or not path.resolve().is_relative_to(root.resolve())):
            self.obstacles[path] = "a link that opgen will not write through"
        elif path.exists() and path.is_dir() == is_file:
            self.obstacles[path] = "a folder where a file goes" if is_file else "a file where a folder goes"
        elif not is_file:
            self._clear_folders.add(path)
        return path not in self.obstacles


def _generated_in(folder: Path, pattern: str = "*") -> list[Path]:
    return sorted(manifest.parent for manifest in folder.glob(f"{pattern}/{MANIFEST}"))
