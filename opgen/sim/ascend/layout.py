"""What the build of ops-nn demands of a folder, where a fault would break it or silently leave something out."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

# ops-nn adds every subfolder that has a CMakeLists.txt, whatever the folder's own says.
_SUBFOLDERS = ("op_api", "op_graph", "op_host", "op_kernel", "framework", "tests")


def layout_faults(folder: Path, soc: str) -> Iterator[str]:
    for listing in sorted(folder.glob("*/CMakeLists.txt")):
        if listing.parent.name not in _SUBFOLDERS:
            yield f"ops-nn would configure {listing.parent.name}/ as a part of itself"
    for place in ("op_host", "op_kernel", "tests"):
        if not (folder / place / "CMakeLists.txt").is_file():
            yield f"ops-nn passes over {place}/, which has no CMakeLists.txt"
    binaries = f"op_host/config/{soc}/{folder.name}_binary.json"
    for name in (binaries, f"op_host/{folder.name}_def.cpp", f"tests/ut/op_kernel/test_{folder.name}.cpp"):
        if not (folder / name).is_file():
            yield f"ops-nn looks for {name}, after the folder's name"
    for listing in folder.glob(f"op_host/config/{soc}/*_binary.json"):
        name = json.loads(listing.read_bytes())["op_type"]
        if (derived := re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()) != folder.name:
            yield f"ops-nn looks for the kernel of {name} in a folder {derived}/"
    for other in folder.parents[1].glob(f"*/{folder.name}"):
        if other != folder:
            yield f"{other} has the same name, which CMake's targets take"
