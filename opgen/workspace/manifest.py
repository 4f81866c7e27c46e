"""The record, in each generated folder, of what opgen wrote there."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from opgen import __version__

MANIFEST = ".opgen-manifest.json"
_ENTRY = re.compile(rb'(".+"): "([0-9a-f]{16})"')


def digest(content: bytes) -> str:
    """A checkout with CRLF line ends is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def has_conflict_markers(content: bytes) -> bool:
    return all(re.search(rb"(?m)^%s{7} " % mark, content) for mark in (b"<", b">"))


def manifest_text(digests: Mapping[str, str]) -> str:
    return json.dumps({"format": 1, "opgen": __version__, "files": dict(sorted(digests.items()))}, indent=2) + "\n"


@dataclass(frozen=True)
class Manifest:
    files: Mapping[str, set[str]] = field(default_factory=dict)  # digests, by path: one, but for a merge
    version: str = __version__  # of the opgen that wrote them

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """In a merge conflict it speaks for both sides. If it is missing or broken, it vouches for no file."""
        files: dict[str, set[str]] = {}
        try:
            content = (folder / MANIFEST).read_bytes()
            if has_conflict_markers(content):
                entries, version = [(json.loads(name), value.decode()) for name, value in _ENTRY.findall(content)], None
            else:
                data = json.loads(content)
                entries, version = data["files"].items(), data.get("opgen")
            for name, value in entries:
                if _stays_inside(name):
                    files.setdefault(name, set()).add(str(value))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return cls()
        return cls(files, str(version or __version__))


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts
