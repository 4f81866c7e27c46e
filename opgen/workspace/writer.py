"""Carrying out a plan, so that no error, kill or second run loses anything."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from opgen.errors import BlockedError
from opgen.spec.document import shown
from opgen.workspace.plan import MERGED, Plan
from opgen.workspace.workspace import Track, Workspace

BACKUPS = ".opgen-backups"
STAGED = ".opgen-staged"


@contextmanager
def locked(workspace: Workspace) -> Iterator[None]:
    """Runs take turns. The lock is on the folder itself, so it leaves no file and dies with its process."""
    descriptor = os.open(workspace.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def check(plan: Plan, force: bool = False) -> None:
    edited = {change.path: change.conflict for change in plan.conflicts if not force and change.conflict != MERGED}
    blocked = edited | plan.obstacles
    if not blocked:
        return
    lines = ["Nothing was written, because these are in the way:"]
    lines += [f"  {shown(path)}: {reason}" for path, reason in blocked.items()]
    lines.append("To go on, move or delete them. To keep an edit, put it in the spec or in a `kernel: custom` file.")
    if not plan.obstacles:
        lines.append(f"Or run `opgen generate --force`, which first copies them to {BACKUPS}/.")
    raise BlockedError("\n".join(lines))


def write(plan: Plan, force: bool = False, track: Track = iter) -> Path | None:
    """Returns the folder of backups, if there are any."""
    check(plan, force)
    backups = _back_up(plan) if plan.conflicts else None
    for folder in {path.parent for path in (*plan.unchanged, *(change.path for change in plan.changes))}:
        for leftover in folder.glob(f".*{STAGED}"):
            leftover.unlink()
    _stage(plan, track)
    for change in plan.changes:
        if change.stored is None:
            _remove(change.path, plan.workspace.output)
        else:
            _staged(change.path).replace(change.path)
    return backups


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Into a temporary folder, which needs no plan."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}{STAGED}")


def _stage(plan: Plan, track: Track) -> None:
    """Write every new text beside its file first, so that a full disk stops the run before any file changes."""
    made: list[Path] = []
    try:
        for change in track(plan.changes):
            if change.stored is None:
                continue
            for folder in reversed(list(takewhile(lambda folder: not folder.exists(), change.path.parents))):
                folder.mkdir()
                made.append(folder)
            staged = _staged(change.path)
            staged.write_bytes(content := plan.content(change))
            if change.existed:
                shutil.copymode(change.path, staged)
            if content.startswith(b"#!"):
                staged.chmod(staged.stat().st_mode | 0o111)
    except BaseException:
        for change in plan.changes:
            with suppress(OSError):
                _staged(change.path).unlink()
        for folder in reversed(made):
            with suppress(OSError):
                folder.rmdir()
        raise


def _back_up(plan: Plan) -> Path:
    root = plan.workspace.root
    (root / BACKUPS).mkdir(exist_ok=True)
    if not os.path.lexists(ignored := root / BACKUPS / ".gitignore"):
        ignored.write_text("*\n")
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=root / BACKUPS))
    for change in plan.conflicts:
        copy = folder / change.path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(change.path, copy)
    return folder


def _remove(path: Path, output: Path) -> None:
    path.unlink()
    if path.match("goldendata/inputs_spec.yaml"):
        _remove_golden_data(path.parent)
    for compiled in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
        compiled.unlink()
    with suppress(OSError):
        (path.parent / "__pycache__").rmdir()
    with suppress(OSError):  # a folder that still holds anything stays
        for folder in path.parents:
            if folder == output:
                break
            folder.rmdir()


def _remove_golden_data(folder: Path) -> None:
    """The cache that `verify` made from the cases goes with them. Only what its own index lists is deleted."""
    data, index = folder / "data", folder / "index.json"
    if data.is_symlink():
        return
    with suppress(OSError, ValueError, LookupError, TypeError):  # there is none, or it is not ours
        for entry in json.loads(index.read_bytes())["files"]:
            (data / Path(entry["file"]).name).unlink(missing_ok=True)
        index.unlink()
        data.rmdir()
