"""The profile that `new-platform` means to write: a copy of another, with a comment on each key."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from opgen.errors import InputError, as_input_error
from opgen.naming import check_platform_name
from opgen.spec.base import model_at
from opgen.spec.document import read_text, shown
from opgen.spec.edit import flow
from opgen.spec.profile import Profile
from opgen.spec.values import format_bytes
from opgen.workspace.workspace import Workspace, yaml_files

# These say which chip it is, so they are not copied. Every other key is a claim about the chip.
_IDENTITY = {"format", "name", "title", "aliases", "family", "tag", "sources"}
_SIZES = ("size", "reserve", "prefetch", "cached_row", "shared_memory", "alignment", "withheld")


@dataclass(frozen=True)
class ProfileRequest:
    """The options of `new-platform`."""

    name: str
    like: str
    device: str | None = None
    module: str | None = None


def new_profile(workspace: Workspace, request: ProfileRequest) -> tuple[Path, str]:
    with as_input_error():
        check_platform_name(request.name)
    original = workspace.profile(request.like)
    if (request.device or original.device) == "cpu":
        raise InputError("a new platform needs a device of its own; give --device, or copy an accelerator")
    lines = [
        f"# Copied from {original.name} by `opgen new-platform`. Check each value against the chip, and then",
        "# replace its line under `sources` with where it comes from.",
        "",
        *_commented(Profile, _values(original, request)),
    ]
    path, text = workspace.specs / "platforms" / f"{request.name}.yaml", "\n".join(lines) + "\n"
    if existing := yaml_files(path.parent).get(request.name):
        if read_text(existing) != text:
            raise InputError(f"{shown(existing)} exists and says something else; edit it and run `opgen generate`")
        return existing, text
    if clashes := workspace.profiles.clashes([request.name]):
        raise InputError(f"{clashes[0]}; choose another name")
    workspace.profiles_with({path: text})
    return path, text


def _values(original: Profile, request: ProfileRequest) -> dict[str, Any]:
    copied = original.model_dump(exclude=_IDENTITY)
    # With the original's pattern, the copy would claim the original's chips.
    own: dict[str, Any] = {"device_name": {"pattern": f"(?i){request.name}", "example": request.name}}
    if request.device not in (None, original.device):
        backend = "CUDA" if request.device == "cuda" else "PrivateUse1"
        own |= {"device": request.device, "dispatch_keys": [f"Autograd{backend}", backend]}
        own |= {"module": None, "environment": {}}
    if request.module:
        own["module"] = {"name": request.module, "source": "It comes from the chip's vendor."}
    if not original.module or "module" in own:  # only a shared module shows that the vendor is the same
        own["vendor"] = request.name
    if copied["tiling"]:
        copied["tiling"]["fast_launch"] = False  # a vendor's fork of Triton may lack the internals that it needs
    sources = {key: f"Unverified. Copied from {original.name}." for key in copied if copied[key] and key not in own}
    sources["device_name"] = "Unverified. Guessed from the platform's name."
    return {"name": request.name, "title": request.name, "aliases": (), **copied, **own, "sources": sources}


def _commented(model: type[BaseModel], values: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, field in model.model_fields.items():
        if key not in values:
            continue
        value, inner = values[key], model_at(model, (key,))
        yield from (f"{indent}# {line}" for line in textwrap.wrap(field.description or "", 110))
        if value is None:
            yield f"{indent}{key}:"
        elif value and isinstance(value, dict):
            yield f"{indent}{key}:"
            plain = (f"{indent}  {flow(name)}: {flow(item)}" for name, item in value.items())
            yield from plain if inner is model else _commented(inner, value, f"{indent}  ")
        else:
            yield f"{indent}{key}: {flow(format_bytes(value) if key in _SIZES else value)}"
