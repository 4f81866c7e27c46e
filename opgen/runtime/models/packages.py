"""The operators that a workspace has generated."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..operator import Operator


@dataclass(frozen=True)
class Packages:
    import_name: str  # such as `ops`

    @property
    def folder(self) -> Path:
        return Path(sys.modules[self.import_name].__path__[0])

    def names(self) -> list[str]:
        """Hand-written packages may lie beside them, and have no manifest."""
        return sorted(path.parent.name for path in self.folder.glob("*/.opgen-manifest.json"))

    def operator(self, name: str) -> Operator:
        operator: Operator = importlib.import_module(f"{self.import_name}.{name}.definition").OPERATOR
        return operator

    def function(self, name: str) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(importlib.import_module(f"{self.import_name}.{name}"), name)
        return function
