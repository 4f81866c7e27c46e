"""What a result was measured on."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from ..profiles import Profile

_PACKAGES = ("triton", "triton_ascend", "flag_gems", "vllm_fl", "vllm")


def environment(profile: Profile, device: torch.device | str) -> dict[str, str]:
    """The chip's name, and the versions of the packages that are installed."""
    place = torch.empty(0, device=device).device
    chip = _processor() if place.type == "cpu" else getattr(torch, place.type).get_device_name(place.index or 0)
    found = {"chip": str(chip), "python": platform.python_version(), "torch": str(torch.__version__)}
    for name in filter(None, (profile.module, *_PACKAGES)):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", listing.read_text("utf-8") if listing.exists() else "", re.MULTILINE)
    return named[1] if named else platform.machine()
