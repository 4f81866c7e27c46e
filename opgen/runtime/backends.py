"""The facade's work: from a device or a platform's name to that platform's module in `kernel/`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast

import torch

from .loading import module_at
from .profiles import Profile, known_profiles, present_profiles, profile_named, profile_of
from .target import Target


class Backend(Protocol):
    """A module `kernel/<platform>.py`."""

    TARGET: Target
    forward: Callable[..., Any]
    backward: Callable[..., Sequence[torch.Tensor | None]] | None


@dataclass(frozen=True)
class Listing:
    module: str
    dispatch_key: str


@dataclass(frozen=True)
class Backends:
    folder: Path  # of the operator
    variable: str  # the environment variable that names a platform
    listings: Mapping[str, Listing]
    short_name: str  # in `<short_name>_aten`, and in the variable that names the hit file

    @property
    def hit_file_variable(self) -> str:
        return f"A1_{self.short_name.upper()}_COUNT_FILE"

    @property
    def device_types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(known_profiles()[name].device for name in self.listings))

    @property
    def dispatch_keys(self) -> dict[str, str]:
        """By platform, and by device type for the first platform that has it."""
        profiles = [known_profiles()[name] for name in self.listings]
        by_device = {profile.device: self.dispatch_key_of(profile) for profile in reversed(profiles)}
        return by_device | {profile.name: self.dispatch_key_of(profile) for profile in profiles}

    def require_listed(self, profile: Profile) -> Listing:
        if profile.name not in self.listings:
            name = self.folder.name
            raise RuntimeError(
                f"{name} has no kernel for {profile.name}, only for {', '.join(self.listings)}; "
                f"run `opgen add-platform {name} --platform {profile.name}`"
            )
        return self.listings[profile.name]

    def load(self, profile: Profile) -> Backend:
        module = self.require_listed(profile).module
        try:
            return cast(Backend, module_at(self.folder, f"kernel.{module}"))
        except ModuleNotFoundError as error:
            if error.name != "triton":
                raise
            cure = "install your vendor's build of it, or `pip install triton` for CUDA and for simulation"
            raise RuntimeError(f"the {profile.name} kernel of {self.folder.name} needs Triton: {cure}") from error

    def named(self, platform: object = None) -> Profile | None:
        """The platform that the caller names, by text or by a profile object, else the one in the variable."""
        name = getattr(platform, "name", platform) or os.environ.get(self.variable)
        if not name:
            return None
        try:
            return profile_named(str(name), self.listings)
        except RuntimeError:
            # A profile of FlagOS-OP's may have a name that opgen cannot know.
            if vendor := getattr(platform, "vendor", None):
                return profile_named(vendor, self.listings)
            raise

    def choose(self, platform: object = None) -> Profile:
        """The named platform, else the first listed one that is present."""
        if profile := self.named(platform):
            return profile
        present = present_profiles()
        return next((profile for profile in present if profile.name in self.listings), present[0])

    def test_place(self, platform: object = None, device: str | None = None) -> tuple[Profile, str]:
        """Where tests run. The device is `device`, else `<OP>_TEST_DEVICE`, else that of the profile object."""
        wished = os.environ.get(f"{self.folder.name.upper()}_TEST_DEVICE")
        if (wanted := device or wished) and not self.named(platform):
            return self.profile_for(wanted), wanted
        profile = self.choose(platform)
        # One variable serves a run over several platforms, so it leaves those of another device type alone.
        others = {item.device for item in known_profiles().values()} - {profile.device}
        choices = (wished, getattr(platform, "torch_device", None))
        fitting = [str(item) for item in choices if item and str(item).partition(":")[0] not in others]
        return profile, device or next(iter(fitting), profile.device)

    def profile_for(self, device: torch.device | str) -> Profile:
        kind = device.type if isinstance(device, torch.device) else device.partition(":")[0]
        named = self.named()
        if named and named.device == kind:
            return named
        candidates = [profile for profile in known_profiles().values() if profile.device == kind]
        usable = any(profile.absence() is None for profile in candidates)
        if usable and (profile := profile_of(torch.device(device))):
            return profile
        if usable:
            raise RuntimeError(f"no profile recognises this {kind} device; name its platform in {self.variable}")
        # With no such device to look at, its type is all there is to go by.
        if listed := [profile for profile in candidates if profile.name in self.listings] or candidates:
            return min(listed, key=lambda profile: bool(profile.module))
        name = self.folder.name
        raise RuntimeError(f"{name} has no kernel for `{kind}` devices; `opgen add-platform {name}` adds a platform")

    def get_backend(self, device_type: torch.device | str) -> Backend:
        return self.load(self.profile_for(device_type))

    def dispatch_key_for(self, device: torch.device | str) -> str:
        profile = self.profile_for(device)
        return self.dispatch_key_of(profile)

    def dispatch_key_of(self, profile: Profile) -> str:
        key = self.require_listed(profile).dispatch_key
        return key.replace("CUDA", "PrivateUse1") if profile.simulated else key

    def synchronize(self, device: torch.device | str) -> None:
        self.profile_for(device).synchronize(device)
