"""What a run would do to the disk, worked out before anything is written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opgen.lowering.package import Package
from opgen.render.package import render_package, render_starters
from opgen.render.renderer import BANNER_MARK, Renderer
from opgen.render.shared import render_index, render_runtime
from opgen.workspace.manifest import MANIFEST, digest, manifest_text, read_manifest
from opgen.workspace.workspace import Workspace


@dataclass(frozen=True)
class Change:
    path: Path
    text: str | None  # None removes the file
    existed: bool
    conflict: str = ""  # why the file that is there is not opgen's to replace

    @property
    def verb(self) -> str:
        return "remove" if self.text is None else "update" if self.existed else "create"


@dataclass
class Plan:
    workspace: Workspace
    changes: list[Change] = field(default_factory=list)  # in the order of writing
    unchanged: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # the index files that are someone else's
    obstacles: dict[Path, str] = field(default_factory=dict)  # what not even `--force` may move

    @property
    def conflicts(self) -> list[Change]:
        return [change for change in self.changes if change.conflict]

    def add_user_file(self, path: Path, text: str) -> None:
        """A spec, or a file beside one, that the command is meant to write."""
        if self._is_reachable(path) and not (path.exists() and path.read_bytes() == text.encode()):
            self.changes.append(Change(path, text, path.exists()))

    def add_folder(self, folder: Path, files: Mapping[str, str], shared: bool = False) -> None:
        """Make `folder` hold `files`. In a `shared` folder, someone else's file of the same name is left alone."""
        recorded, digests = read_manifest(folder), {}
        for name in sorted({*files, *recorded}):
            path, text = folder / name, files.get(name)
            if not self._is_reachable(path):
                continue
            found = path.read_bytes() if path.exists() else None
            if shared and found is not None and name not in recorded and BANNER_MARK.encode() not in found:
                self.skipped.append(path)
                continue
            if text is not None:
                digests[name] = digest(text.encode())
            self._compare(path, found, text, recorded.get(name))
        # Written last, so that after a kill each file matches either the old manifest or the new rendering.
        if self._is_reachable(path := folder / MANIFEST):
            found = path.read_bytes() if path.exists() else None
            self._compare(path, found, manifest_text(digests) if digests else None, digest(found or b""))

    def _compare(self, path: Path, found: bytes | None, text: str | None, recorded: str | None) -> None:
        if found is None:
            self.changes += [] if text is None else [Change(path, text, existed=False)]
        elif text is not None and digest(found) == digest(text.encode()):
            self.unchanged.append(path)
        else:
            conflict = "" if digest(found) == recorded else "edited by hand" if recorded else "not written by opgen"
            self.changes.append(Change(path, text, existed=True, conflict=conflict))

    def _is_reachable(self, path: Path) -> bool:
        root = self.workspace.root
        for step in (path, *path.parents):
            if step == root:
                break
            if step.is_symlink() and (step == path or not step.resolve().is_relative_to(root.resolve())):
                self.obstacles[step] = "a link that opgen will not write through"
            elif step.exists() and step.is_dir() == (step == path):
                self.obstacles[step] = "a folder where a file goes" if step == path else "a file where a folder goes"
            if step in self.obstacles:
                return False
        return True


def plan_generation(
    plan: Plan, packages: Mapping[str, Package], chosen: Iterable[Package], prune: bool = False
) -> Plan:
    """Add the `chosen` packages and the shared files. With `prune`, packages whose spec is gone are removed."""
    workspace, renderer = plan.workspace, Renderer()
    operators = workspace.output / "ops"
    plan.add_folder(workspace.output / "opgen_runtime", render_runtime(workspace.profiles))
    for package in chosen:
        for name, text in render_starters(renderer, package).items():
            plan.add_user_file(workspace.specs / package.name / name, text)
        plan.add_folder(workspace.package_folder(package.name), render_package(renderer, package))
    for manifest in sorted(operators.glob(f"*/{MANIFEST}")) if prune else ():
        if manifest.parent.name not in packages:
            plan.add_folder(manifest.parent, {})
    plan.add_folder(operators, render_index(renderer, list(packages.values())), shared=True)
    return plan
