"""The record, in each generated folder, of what opgen wrote there."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from opgen import __version__

MANIFEST = ".opgen-manifest.json"


def digest(content: bytes) -> str:
    """A checkout with CRLF line ends is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


@dataclass(frozen=True)
class Manifest:
    files: Mapping[str, str] = field(default_factory=dict)  # digests, by path
    version: str = __version__  # of the opgen that wrote them

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """A manifest that is missing or broken, as by a merge conflict, vouches for no file."""
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
            files = {name: str(value) for name, value in data["files"].items() if _stays_inside(name)}
            return cls(files, str(data.get("opgen", __version__)))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return cls()

    def text(self) -> str:
        data = {"format": 1, "opgen": self.version, "files": dict(sorted(self.files.items()))}
        return json.dumps(data, indent=2) + "\n"


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts
