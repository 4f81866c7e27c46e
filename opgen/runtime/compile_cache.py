"""Keeps torch.compile's caches on disk from outliving an operator's code.

They know an operator only by its name, yet hold what was traced through it: the layout of its results, and a backward
that came from its reference.
"""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any


class CodeVersion:
    def __init__(self, operator: str, folder: Path) -> None:
        self._operator = operator
        # Read on import, since the files may be generated again while this process runs.
        self._digest = _digest([*folder.glob("*.py"), *folder.glob("kernel/**/*.py")])

    def announce(self) -> None:
        """Put it into the key of whatever is compiled from now on."""
        config: Any = sys.modules.get("torch._inductor.config")
        if config:
            # Despite its name, this is torch's table of versions for code that a graph only names.
            version = {self._operator: self._digest + _runtime_digest()}
            config.unsafe_marked_cacheable_functions = config.unsafe_marked_cacheable_functions | version


@cache
def _runtime_digest() -> str:
    return _digest(Path(__file__).parent.rglob("*.py"))


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]
