"""The known platforms, and which of them this machine has. No device is touched until one is asked about."""

import importlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import torch

# Set by `opgen simulate`: the platform that the stand-in device plays, and that device's type.
SIMULATED_VARIABLE = "OPGEN_SIMULATED"
DEVICE_VARIABLE = "OPGEN_DEVICE"


@dataclass(frozen=True)
class Profile:
    name: str
    vendor: str
    aliases: tuple[str, ...]
    device: str
    dispatch_keys: tuple[str, ...]  # the first is the default
    module: str | None
    module_source: str | None
    device_pattern: str
    synchronization: str
    environment: dict[str, str]
    missing: tuple[str, ...]
    format_query: str = ""  # the module's function that gives a tensor's format
    plain_formats: tuple[int, ...] = ()
    family: str = ""  # a name for this chip and its siblings
    tag: str = ""  # stands for the name in the ids of benchmarks
    simulated: bool = False

    @property
    def torch_device(self) -> str:
        return self.device

    @property
    def dispatch_key(self) -> str:
        return self.dispatch_keys[0]

    @property
    def backend_key(self) -> str:
        return self.dispatch_key.removeprefix("Autograd")

    def summary(self) -> str:
        return f"{self.name} on {'a simulated ' if self.simulated else ''}{self.device}"

    def absence(self) -> str | None:
        """Why this platform cannot run here, or None if it can."""
        if self.module and not self._import_module():
            return f"`{self.module}` is not installed. {self.module_source}"
        if self.device == "cpu":
            return None
        backend = getattr(torch, self.device, None)
        if backend is None or not backend.is_available():
            return f"torch finds no `{self.device}` device."
        if self.device == "cuda" and (borrower := _borrower_of_cuda()):
            return f"`torch.cuda` has been made to stand for `torch.{borrower}`."
        found = profile_of(torch.device(self.device))
        # A chip that no profile recognises may still be named by hand.
        return None if found is None or found.name == self.name else f"the `{self.device}` device is {found.name}."

    def is_present(self) -> bool:
        return self.absence() is None and profile_of(torch.device(self.device)) is self

    def recognises(self, device: torch.device) -> bool:
        if device.type != self.device or (self.module and not self._import_module()):
            return False
        if not self.device_pattern:
            return True
        return bool(re.search(self.device_pattern, getattr(torch, self.device).get_device_name(device.index or 0)))

    def _import_module(self) -> bool:
        assert self.module
        if not sys.modules.get(self.module) and importlib.util.find_spec(self.module) is None:
            return False
        for name, value in self.environment.items():
            os.environ.setdefault(name, value)
        importlib.import_module(self.module)
        return True

    def synchronize(self, device: torch.device | str | None = None, result: object = None) -> None:
        """Wait for the device. A chip that drops unread work also has one element of `result` read back."""
        if self.synchronization != "none":
            getattr(torch, self.device).synchronize(device)
        if self.synchronization == "read_back":
            tensor = result[0] if isinstance(result, tuple | list) and result else result
            if not isinstance(tensor, torch.Tensor) or not tensor.numel():
                tensor = torch.zeros((), device=device or self.device)
            tensor[(0,) * tensor.dim()].item()


def _borrower_of_cuda() -> str | None:
    """`transfer_to_npu` and its like put their own device's functions in `torch.cuda`, for scripts that name it."""
    if getattr(torch.cuda.is_available, "__globals__", None) is vars(torch.cuda):
        return None
    device = torch._C._get_privateuse1_backend_name()
    return device if hasattr(torch, device) and getattr(torch, device).is_available() else None


@cache
def known_profiles() -> dict[str, Profile]:
    entries = json.loads(Path(__file__).with_name("profiles.json").read_bytes())
    return {entry["name"]: _profile(entry) for entry in entries}


def _profile(entry: dict[str, Any]) -> Profile:
    entry.update({key: tuple(entry[key]) for key in ("aliases", "dispatch_keys", "missing", "plain_formats")})
    profile = Profile(**entry)
    if os.environ.get(SIMULATED_VARIABLE) != profile.name:
        return profile
    # The stand-in is always a PrivateUse1 device, without sparse tensors or asserts. The chip's own keys stay valid.
    keys = [re.sub("CUDA", "PrivateUse1", key) for key in profile.dispatch_keys]
    return replace(
        profile,
        simulated=True,
        device=os.environ[DEVICE_VARIABLE],
        dispatch_keys=tuple(dict.fromkeys([*keys, *profile.dispatch_keys])),
        missing=(*profile.missing, "device_assert", "sparse_gradients"),
    )


def profile_named(name: str, preferred: Collection[str] = ()) -> Profile:
    """A name for several chips means the one that is present, and on a machine with none a `preferred` one."""
    chips = _chips_named(name.strip())
    if not chips:
        nearest = get_close_matches(_spelling(name), known_profiles(), n=1)
        advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known_profiles())}"
        raise RuntimeError(f"unknown platform {name!r}; {advice}")
    if len(chips) == 1 or not (usable := [chip for chip in chips if chip.absence() is None]):
        return min(chips, key=lambda chip: chip.name not in preferred)
    if present := next(filter(Profile.is_present, usable), None):
        return present
    device, names = usable[0].device, ", ".join(chip.name for chip in chips)
    raise RuntimeError(
        f"{name!r} means one of {names}, and this {device} device, {getattr(torch, device).get_device_name(0)}, is "
        "none of them; `opgen new-platform` describes another chip"
    )


def _chips_named(name: str) -> list[Profile]:
    profiles, spelling = known_profiles().values(), _spelling(name)
    chips = [profile for profile in profiles if spelling in map(_spelling, (profile.name, *profile.aliases))]
    chips += [item for item in profiles if item.family and _spelling(item.family) == spelling and item not in chips]
    chips = chips or [profile for profile in profiles if profile.vendor == spelling]
    # FlagOS-OP names each software stack on a chip by a suffix, as in `thead-ppu-c2`.
    chip, _, stack = name.rpartition("-")
    return chips or (_chips_named(chip) if chip and stack[:1].isalpha() else [])


def profile_of(device: torch.device) -> Profile | None:
    """Several chips share a device type, so the profile that demands the most of one wins."""
    matches = [profile for profile in known_profiles().values() if profile.recognises(device)]
    return max(matches, key=lambda item: (item.simulated, bool(item.device_pattern), bool(item.module)), default=None)


def present_profiles() -> list[Profile]:
    """The platforms that this machine is recognised to have, accelerators first."""
    return sorted(filter(Profile.is_present, known_profiles().values()), key=lambda profile: profile.device == "cpu")


def require_present(profile: Profile) -> Profile:
    if reason := profile.absence():
        raise RuntimeError(
            f"{profile.name} is not present: {reason} To run without it, use `opgen simulate {profile.name} SCRIPT`."
        )
    return profile


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")
