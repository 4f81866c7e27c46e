"""The record, in each generated folder, of what opgen wrote there."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

MANIFEST = ".opgen-manifest.json"


def digest(content: bytes) -> str:
    """A checkout with CRLF line ends is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def manifest_text(digests: Mapping[str, str]) -> str:
    return json.dumps({"format": 1, "files": dict(sorted(digests.items()))}, indent=2) + "\n"


def read_manifest(folder: Path) -> dict[str, str]:
    """A manifest that is missing or broken, as by a merge conflict, vouches for no file."""
    try:
        files = json.loads((folder / MANIFEST).read_bytes())["files"]
        return {name: str(value) for name, value in files.items() if _stays_inside(name)}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts
