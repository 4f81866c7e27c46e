"""The files that all of a workspace's operators share: the runtime and the index."""

import json
from functools import cache

from opgen.render.renderer import Renderer, with_banner
from opgen.resources import RUNTIME, TEMPLATES
from opgen.spec.json_schema import SCHEMA_FILE, spec_schema
from opgen.spec.profile import Profile, Profiles


def runtime_profile(profile: Profile) -> dict[str, object]:
    """The part of a profile that generated code reads."""
    formats = profile.module and profile.module.formats
    return {
        **profile.model_dump(
            include={"name", "vendor", "aliases", "family", "tag", "device", "dispatch_keys", "environment", "missing"}
        ),
        "module": profile.module and profile.module.name,
        "module_source": profile.module and profile.module.source,
        "format_query": formats.query if formats else "",
        "plain_formats": formats.plain if formats else (),
        "device_pattern": profile.device_name.pattern,
        "synchronization": profile.synchronize,
    }


@cache
def ascendc_files() -> dict[str, str]:
    """The headers that every Ascend C operator includes, and the project that builds them, by their runtime paths."""
    folder = TEMPLATES / "ascendc"
    paths = [*folder.glob("*/common/*"), *(path for path in folder.glob("standalone/**/*.*") if path.suffix != ".pyc")]
    return {path.relative_to(TEMPLATES).as_posix(): path.read_text("utf-8") for path in sorted(paths)}


def render_runtime(profiles: Profiles) -> dict[str, str]:
    paths = [*RUNTIME.rglob("*.py"), *RUNTIME.rglob("*.json")]
    code = {path.relative_to(RUNTIME).as_posix(): path.read_text("utf-8") for path in paths}
    files = {
        name: with_banner(name, text, "its own runtime") for name, text in sorted((code | ascendc_files()).items())
    }
    # Every known platform is listed, so that a chip is never mistaken for a similar one that the specs do list.
    listed = [runtime_profile(profiles[name]) for name in sorted(profiles)]
    return files | {"profiles.json": json.dumps(listed, indent=2) + "\n", SCHEMA_FILE: spec_schema(profiles)}


def render_index(renderer: Renderer) -> dict[str, str]:
    """It names no operator, so branches that add different ones share no changed file."""
    return {source.path: renderer.render(source, {}, "the specs") for source in renderer.folder("index")}
