"""Templates that were compiled when opgen was built. Compiling them on each run would be a third of `new-op`."""

import hashlib
import sys
from functools import cache
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class Precompiled(jinja2.FileSystemBytecodeCache):
    """Only a build writes it. Jinja passes over an entry whose template has changed since."""

    def __init__(self, folder: Path, kind: str, writable: bool) -> None:
        super().__init__(str(folder), f"{kind}-%s")
        self._writable = writable

    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        """Without the file's path, which installing changes."""
        return super().get_cache_key(f"{_compiler()} {name}")

    def dump_bytecode(self, bucket: Bucket) -> None:
        if self._writable:
            super().dump_bytecode(bucket)


@cache
def _compiler() -> str:
    """All else that compiled code depends on: Python, Jinja, and our settings and filters."""
    settings = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{sys.implementation.cache_tag} {jinja2.__version__} {hashlib.sha256(settings).hexdigest()}"
