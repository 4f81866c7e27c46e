"""A CANN operator of this package, once `ascendc/build.sh` has built it."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ..target import Target


class Built:
    """Call it with contiguous inputs, the attributes, and the outputs to fill."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        self._find = cache(self._load)

    def __call__(
        self,
        target: Target,
        inputs: Sequence[torch.Tensor],
        attributes: Sequence[float],
        outputs: Sequence[torch.Tensor],
    ) -> None:
        self._find(target.platform, inputs[0].device.type)(inputs, attributes, outputs)

    def _load(self, platform: str, device: str) -> Any:
        # A stand-in device brings a model, which compiles the folder itself.
        if model := getattr(getattr(torch, device, None), "ascendc_model", None):
            return model.load(self._folder)
        library = str(_binding(self._folder.parent, platform).resolve())
        if torch._C._dispatch_has_kernel(self._name) and library not in torch.ops.loaded_libraries:
            raise RuntimeError(
                f"another package has loaded an Ascend C operator with the name of {self._folder}, "
                "and CANN knows an operator by its name alone; rename one of them"
            )
        torch.ops.load_library(library)
        namespace, name = self._name.split("::")
        return getattr(getattr(torch.ops, namespace), name).default


def _binding(package: Path, platform: str) -> Path:
    build = package / "ascendc" / "build"
    record = build / "sources.sha256"  # the last thing that a build writes
    libraries = sorted(build.glob("binding/*.so"))
    if not record.exists() or not libraries or not _is_current(package, record):
        state = "was built from other sources" if record.exists() else "is not built"
        raise RuntimeError(
            f"the Ascend C kernel of {package.name} {state}. On the machine with the {platform} and CANN, run\n"
            f"  bash {package / 'ascendc' / 'build.sh'}\n  source {build / 'set_env.sh'}\nand start Python again."
        )
    paths = [Path(item).resolve() for item in os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(os.pathsep) if item]
    if not any(path.is_relative_to(build.resolve()) for path in paths):
        raise RuntimeError(
            f"CANN cannot find the kernel of {package.name}. Run\n"
            f"  source {build / 'set_env.sh'}\nand start Python again."
        )
    return libraries[0]


def _is_current(package: Path, record: Path) -> bool:
    listed = [line.split(maxsplit=1) for line in record.read_text("utf-8").splitlines()]
    return all(
        (package / name).is_file() and hashlib.sha256((package / name).read_bytes()).hexdigest() == digest
        for digest, name in listed
    )
