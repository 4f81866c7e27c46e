"""Where the calls that a kernel serves are counted: the caller's counter, `CALL_COUNT`, and a file for each process."""

import json
import os
from collections import UserDict
from functools import cache
from pathlib import Path
from typing import Any

from .dispatch import Counter, count

_MOST_REASONS = 100  # one may hold a shape, and a server meets any number of those
_WIDTH = 80  # of the number, so that the text covers whatever another counter has written


@cache
def call_count(operator: str) -> dict[str, int]:
    """An operator's `CALL_COUNT`. There is one in a process, however often its `register.py` is loaded."""
    return {operator: 0}


class HitFile:
    """`<base>.<pid>`, which holds `{operator: hits}` as JSON from the first hit on.

    Each hit is one write of the whole text, so none is lost when a server kills its workers, and the file is whole
    again after anyone else has rewritten it, as one of FlagOS-OP's counters does.
    """

    def __init__(self, base: Path, operator: str) -> None:
        base.parent.mkdir(parents=True, exist_ok=True)
        self._base = base
        self._text = f"{{{json.dumps(operator)}: %{_WIDTH}d}}\n".encode()
        self._start_over()
        os.register_at_fork(after_in_child=self._start_over)

    def _start_over(self) -> None:
        self._hits = 0
        self._descriptor: int | None = None

    def add(self) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(f"{self._base}.{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._hits += 1
        os.pwrite(self._descriptor, self._text % self._hits, 0)


_hit_file = cache(HitFile)  # a second registration goes on counting in the same file


class Hits(UserDict[str, int]):
    """The caller's counter, which passes each call that the kernel serves on to `CALL_COUNT` and the hit file."""

    def __init__(self, operator: str, counter: Counter | None, file_variable: str) -> None:
        self.data = {} if counter is None else counter  # type: ignore[assignment]
        self.get = self.data.get  # type: ignore[method-assign]  # UserDict's own takes three Python calls
        self.fallbacks: dict[str, int] = {}  # by reason; the caller's counter holds only the two totals
        self._operator = operator
        self._calls = call_count(operator)
        base = os.environ.get(file_variable)
        self._file = _hit_file(Path(base).absolute(), operator) if base else None

    def fall_back(self, reason: str) -> None:
        count(self.data, "fallback")
        has_room = reason in self.fallbacks or len(self.fallbacks) < _MOST_REASONS
        count(self.fallbacks, reason if has_room else "other reasons")

    def __setitem__(self, key: str, value: int) -> None:
        self.data[key] = value
        if key == "n":
            self._calls[self._operator] = self._calls.get(self._operator, 0) + 1
            if self._file:
                self._file.add()


class ItemisedHits(Hits):
    """For a counter that several operators share: beside the totals, it has `served` and `reasons` by operator."""

    def fall_back(self, reason: str) -> None:
        self.fallbacks = self._table("reasons").setdefault(self._operator, {})
        super().fall_back(reason)

    def __setitem__(self, key: str, value: int) -> None:
        super().__setitem__(key, value)
        if key == "n":
            count(self._table("served"), self._operator)

    def _table(self, key: str) -> dict[str, Any]:
        return self.data.setdefault(key, {})  # type: ignore[arg-type, return-value]
