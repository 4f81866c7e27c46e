"""Inside the traced script: each call goes to disk at once, so that even a killed script leaves its trace."""

import atexit
import os
import pickle
import struct
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from opgen.runtime.overloads import find_overload
from opgen.tracing.brief import Brief
from opgen.tracing.calls import Recorder, TracedCall, composing_key
from opgen.tracing.layers import LayerWatch

_COUNT = struct.Struct("q")
_LIBRARIES: list[torch.library.Library] = []  # a Library that nobody holds unregisters itself


class _Log:
    """A process's `.calls` file has each kind of call once, and its `.counts` a number for each."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.is_paused = False
        self._start_over()
        os.register_at_fork(after_in_child=self._start_over)

    def _start_over(self) -> None:
        self._entries: dict[Any, list[int]] = {}
        self._files: list[int] = []

    def note(self, key: Any, call: TracedCall) -> None:
        if self.is_paused:
            return
        if not self._files:
            name = f"{os.getpid()}-{time.monotonic_ns()}"  # another program may get the same id
            paths = (self._folder / f"{name}.{suffix}" for suffix in ("calls", "counts"))
            self._files = [os.open(path, os.O_WRONLY | os.O_CREAT) for path in paths]
        if (entry := self._entries.get(key)) is None:
            entry = self._entries[key] = [len(self._entries) * _COUNT.size, 0]
            os.write(self._files[0], pickle.dumps(call))
        entry[1] += 1
        os.pwrite(self._files[1], _COUNT.pack(entry[1]), entry[0])


def recorded(folder: Path) -> Iterator[tuple[TracedCall, int]]:
    for path in sorted(folder.glob("*.counts")):
        with path.with_suffix(".calls").open("rb") as calls:
            for (count,) in _COUNT.iter_unpack(path.read_bytes()):
                yield pickle.load(calls), count


def start(path: str) -> None:
    folder = Path(path)
    brief, log = Brief.read(folder), _Log(folder)
    recorder = Recorder(log.note)
    _watch_composites(brief, recorder, log)
    torch.nn.modules.module.register_module_forward_pre_hook(LayerWatch(brief.claimants, folder).see)
    recorder.__enter__()
    atexit.register(lambda: _get_current_dispatch_mode() is recorder and recorder.__exit__(None, None, None))


def _watch_composites(brief: Brief, recorder: Recorder, log: _Log) -> None:
    """Autograd takes such an operator apart before a mode sees it, but an override gets it whole."""

    def whole(overload: Any, /, *positional: Any, **named: Any) -> Any:
        if not _get_current_dispatch_mode():  # inside another operator
            return unnoted(overload, *positional, **named)
        return recorder.noted(overload, partial(unnoted, overload), positional, named)

    def unnoted(overload: Any, /, *positional: Any, **named: Any) -> Any:
        was_paused, log.is_paused = log.is_paused, True
        try:
            return overload._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *positional, **named)
        finally:
            log.is_paused = was_paused

    _LIBRARIES.append(library := torch.library.Library("aten", "IMPL"))
    key = f"Autograd{brief.backend_key}"
    for name in brief.overloads:
        if overload := find_overload(name):  # or else another torch has it
            is_whole = composing_key(name, brief.backend_key) == torch.DispatchKey.CompositeImplicitAutograd
            if is_whole and not torch._C._dispatch_has_kernel_for_dispatch_key(name, key):
                library.impl(overload, partial(whole, overload), key)
