"""The environment of a Python process that runs generated code, on the chip or on its stand-in."""

import json
import os
from pathlib import Path

from opgen.sim.build import device_library
from opgen.spec.profile import Profile

SETTINGS_VARIABLE = "OPGEN_STAND_IN"
_STARTUP = Path(__file__).with_name("startup")
# Torch refuses to rename PrivateUse1 to one of its own device types.
_BUILT_IN_DEVICES = ("cuda", "xpu", "mps", "hpu", "mtia", "xla", "hip", "ipu", "maia")
_OTHER_NAME = "standin"


def stand_in_device(profile: Profile) -> str:
    return _OTHER_NAME if profile.device in _BUILT_IN_DEVICES else profile.device


def real_environment(profile: Profile | None, output: Path) -> dict[str, str]:
    """With the output folder importable."""
    paths = [str(output), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    # A profile's variables yield to the shell's, as they do in a user's process.
    defaults, chip = (profile.environment, {"OPGEN_DEVICE": profile.device}) if profile else ({}, {})
    return {**defaults, **os.environ, **chip, "PYTHONPATH": os.pathsep.join(paths)}


def ascendc_settings(profile: Profile) -> dict[str, object] | None:
    """The arguments of the Ascend C model."""
    if not (profile.ascendc and profile.memory and profile.tiling):
        return None
    return {"chip": profile.ascendc.model_dump(), "ub_size": profile.memory.size, "cores": profile.tiling.programs}


def simulated_environment(profile: Profile, output: Path) -> dict[str, str]:
    """Every Python started in it has the stand-in, which is built here on first use. The CPU stands for itself."""
    environment = real_environment(profile, output)
    if profile.device == "cpu":
        return environment
    device = stand_in_device(profile)
    settings = {
        "library": str(device_library()),
        "device": device,
        "device_name": profile.device_name.example or profile.title,
        "module": profile.module and profile.module.name,
        "formats": profile.module and profile.module.formats and profile.module.formats.model_dump(),
        "grid_limit": profile.grid_limit,
        "dtypes": profile.dtypes,
        "contracts": profile.has_warps,  # a GPU, whose compiler is Triton's own
        "ascendc": ascendc_settings(profile),
        "refuses": [refusal.model_dump() for refusal in profile.refuses],
    }
    return environment | {
        SETTINGS_VARIABLE: json.dumps(settings),
        "OPGEN_SIMULATED": profile.name,
        "OPGEN_DEVICE": device,
        "PYTHONPATH": os.pathsep.join([str(_STARTUP), environment["PYTHONPATH"]]),
        "TRITON_INTERPRET": "1",
        # No real chip may take the stand-in's place, or be mistaken for the platform.
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "CUDA_VISIBLE_DEVICES": "",
    }
