"""The files that all of a workspace's operators share: the runtime and the index."""

import json
from collections.abc import Sequence

from opgen.lowering.package import Package
from opgen.render.renderer import Renderer, with_banner
from opgen.resources import RUNTIME
from opgen.spec.profile import Profile, Profiles


def runtime_profile(profile: Profile) -> dict[str, object]:
    """The part of a profile that generated code reads."""
    return {
        **profile.model_dump(
            include={"name", "vendor", "aliases", "device", "dispatch_keys", "environment", "missing"}
        ),
        "module": profile.module and profile.module.name,
        "module_source": profile.module and profile.module.source,
        "device_pattern": profile.device_name.pattern,
        "synchronization": profile.synchronize,
    }


def render_runtime(profiles: Profiles) -> dict[str, str]:
    paths = {path.relative_to(RUNTIME).as_posix(): path for path in RUNTIME.rglob("*.py")}
    files = {name: with_banner(name, paths[name].read_text("utf-8"), "its own runtime") for name in sorted(paths)}
    # Every known platform is listed, so that a chip is never mistaken for a similar one that the specs do list.
    listed = [runtime_profile(profiles[name]) for name in sorted(profiles)]
    return files | {"profiles.json": json.dumps(listed, indent=2) + "\n"}


def render_index(renderer: Renderer, packages: Sequence[Package]) -> dict[str, str]:
    context = {"packages": sorted(packages, key=lambda package: package.name)}
    return {source.path: renderer.render(source, context, "the specs") for source in renderer.folder("index")}
