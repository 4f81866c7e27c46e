"""A CANN operator of this package, once `opgen build` has built it."""

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ..target import Target
from .build import BINDING, RECORD, SHARED, source_digest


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
            return model.load(self._folder, SHARED)
        installed, record = self._installed(platform)
        torch.ops.load_library(str(installed / BINDING))
        return getattr(getattr(torch.ops, record["namespace"]), self._name).default

    def _installed(self, platform: str) -> tuple[Path, Any]:
        """The package that CANN will take the operator from, which is the first that has it, and its record."""
        subject = f"the Ascend C kernel of {self._folder.parent.name}"
        advice = (
            f"On the machine with the {platform} and CANN, run `opgen build {platform}`, "
            "source the set_env.sh that it names, and start Python again."
        )
        for installed in map(Path, filter(None, os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(os.pathsep))):
            record = json.loads((installed / RECORD).read_bytes()) if (installed / RECORD).is_file() else {}
            if (digest := record.get("operators", {}).get(self._name)) == source_digest(self._folder):
                return installed, record
            if digest:
                raise RuntimeError(
                    f"{subject} in {installed} was built from other sources. {advice} "
                    "If that build is another workspace's, give each workspace its own `namespace`."
                )
        raise RuntimeError(f"{subject} is not built, or ASCEND_CUSTOM_OPP_PATH does not list its build. {advice}")
