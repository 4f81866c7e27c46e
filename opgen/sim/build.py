"""Shared libraries built with the host's C++ compiler, and cached by what went into them."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from opgen.errors import BlockedError

_DEVICE_SOURCE = Path(__file__).with_name("device.cpp")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opgen"


@contextmanager
def making(entry: Path) -> Iterator[None]:
    """One process at a time makes an entry of the cache, so look again for it once inside."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise BlockedError(
            f"simulation needs a C++20 compiler, and there is no `{command[0]}`; install g++, or set CXX"
        )
    return command


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_whole(library: Path) -> bool:
    """Loading a damaged library kills the process without a word."""
    try:
        return _digest(library.read_bytes()).encode() == library.with_suffix(".digest").read_bytes()
    except FileNotFoundError:
        return False


def shared_library(name: str, fingerprint: bytes, arguments: Sequence[str]) -> Path:
    """Compile `arguments`, unless a whole library with this `fingerprint` of the sources is in the cache."""
    library = cache_folder() / f"{name}-{_digest(fingerprint)}.so"
    if _is_whole(library):
        return library
    with making(library):
        if not _is_whole(library):
            partial = library.with_suffix(".partial")
            command = [*_compiler(), "-std=c++20", "-shared", "-fPIC", *arguments, "-o", str(partial)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if result.returncode:
                raise BlockedError(f"the C++ compiler failed on {name}:\n{result.stderr[:4000]}")
            library.with_suffix(".digest").write_text(_digest(partial.read_bytes()), "ascii")
            partial.replace(library)
    return library


def torch_folder() -> Path:
    """Found without importing torch, which takes a second."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise BlockedError("running operators needs torch; install opgen with its `sim` extra, or your vendor's torch")
    return Path(spec.origin).parent


def device_library() -> Path:
    folder = torch_folder()
    # The headers lie beside the libraries. Conda keeps both in its prefix, and leaves only links in torch's folder.
    headers = (folder / "lib" / "libc10.so").resolve().parents[1] / "include"
    # There is no run path: torch has loaded its libraries by then, so one build serves every copy of this torch.
    arguments = ["-O1", str(_DEVICE_SOURCE), f"-I{headers}", f"-L{folder / 'lib'}", "-lc10", "-ltorch_cpu"]
    return shared_library("device", _DEVICE_SOURCE.read_bytes() + (folder / "version.py").read_bytes(), arguments)
