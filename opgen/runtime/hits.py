"""Where the calls that a kernel serves are counted: the caller's counter, `CALL_COUNT`, and a file for each process."""

import json
import mmap
import os
from collections import UserDict
from functools import cache
from pathlib import Path

from .dispatch import Counter

_DIGITS = 20


@cache
def call_count(operator: str) -> dict[str, int]:
    """An operator's `CALL_COUNT`. There is one in a process, however often its `register.py` is loaded."""
    return {operator: 0}


class HitFile:
    """`<base>.<pid>`, which holds `{operator: hits}` as JSON from the first hit on.

    The file is mapped into memory, and the number has a fixed width. So a hit makes no system call, and none is lost
    when a server kills its workers.
    """

    def __init__(self, base: Path, operator: str) -> None:
        base.parent.mkdir(parents=True, exist_ok=True)
        self._base = base
        self._head = f"{{{json.dumps(operator)}: ".encode()
        self._number = slice(len(self._head), len(self._head) + _DIGITS)
        self._start_over()
        os.register_at_fork(after_in_child=self._start_over)

    def _start_over(self) -> None:
        self._hits = 0
        self._memory: mmap.mmap | None = None

    def add(self) -> None:
        if self._memory is None:
            with Path(f"{self._base}.{os.getpid()}").open("w+b", buffering=0) as file:
                file.write(self._head + b"0".rjust(_DIGITS) + b"}\n")
                self._memory = mmap.mmap(file.fileno(), 0)
        self._hits += 1
        self._memory[self._number] = b"%*d" % (_DIGITS, self._hits)


_hit_file = cache(HitFile)  # a second registration goes on counting in the same file


class Hits(UserDict[str, int]):
    """The caller's counter, which passes each call that the kernel serves on to `CALL_COUNT` and the hit file."""

    def __init__(self, operator: str, counter: Counter | None, file_variable: str) -> None:
        self.data = {} if counter is None else counter  # type: ignore[assignment]
        self.get = self.data.get  # type: ignore[method-assign]  # UserDict's own takes three Python calls
        self._operator = operator
        self._calls = call_count(operator)
        base = os.environ.get(file_variable)
        self._file = _hit_file(Path(base).absolute(), operator) if base else None

    def __setitem__(self, key: str, value: int) -> None:
        self.data[key] = value
        if key == "n":
            self._calls[self._operator] = self._calls.get(self._operator, 0) + 1
            if self._file:
                self._file.add()
