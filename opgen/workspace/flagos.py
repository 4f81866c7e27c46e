"""What a FlagOS-OP repository has to add to its own lists for the operators that opgen has put in its `ops/`."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from opgen.backends.package import Package, Port
from opgen.naming import backend_file
from opgen.spec.document import read_text, shown
from opgen.workspace.plan import Plan

CATALOG = "ops/catalog.yaml"
PERF_REGISTRY = "common/perf_registry.py"


def entries_to_add(plan: Plan) -> Iterator[str]:
    """Paragraphs for the user, after `plan` has been carried out. Those two files are theirs, and are only read."""
    root = plan.workspace.output
    catalog, registry = root / CATALOG, root / PERF_REGISTRY
    if not (plan.skipped or catalog.is_file()):
        return
    created = {change.path for change in plan.changes if change.verb == "create"}
    packages = plan.workspace.load(sorted(plan.operators)).values()
    folders = {package.name: root / "ops" / package.name for package in packages}
    new = {name for name, folder in folders.items() if folder / "example.py" in created}
    ported = {
        package.name
        for package in packages
        if any(folders[package.name] / backend_file(port.name) in created for port in package.ports)
    }

    contents = _parsed(read_text(catalog)) if catalog.is_file() else {}
    listed = {entry.get("directory", entry.get("name")) for entry in _entries(contents.get("operators"))}
    missing = {*folders} - listed if catalog.is_file() else new
    if entries := [_catalog_entry(package, contents) for package in packages if package.name in missing | ported]:
        text = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, default_flow_style=None, width=1000)
        yield f"Add to `operators` in {shown(catalog)}, keeping only the platforms whose tests have run on the chip:"
        yield textwrap.indent(text.rstrip(), "  ")

    providers = read_text(registry) if registry.is_file() else ""
    missing = {name for name in folders if f"ops/{name}/example.py" not in providers} if providers else new
    if names := [package.name for package in packages if package.name in missing]:
        yield f"Add to PROVIDERS in {shown(registry)}:"
        yield "\n".join(f'    ("ops.{name}", ROOT / "ops/{name}/example.py"),' for name in names)


def _parsed(text: str) -> Mapping[str, Any]:
    """A catalog that cannot be read lists nothing. It is not opgen's, so it does not stop a run."""
    try:
        return _mapping(yaml.safe_load(text))
    except yaml.YAMLError:
        return {}


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _entries(value: object) -> list[Mapping[str, Any]]:
    return [_mapping(item) for item in value] if isinstance(value, list) else []


def _catalog_entry(package: Package, catalog: Mapping[str, Any]) -> dict[str, object]:
    families = _mapping(catalog.get("platform_families"))
    platforms: dict[str, dict[str, Any]] = {}
    for port in package.ports:
        if profiles := _their_profiles(port, families):
            entry = platforms.setdefault(port.profile.vendor, {"profiles": [], "implementation": port.kind})
            entry["profiles"] = list(dict.fromkeys(entry["profiles"] + profiles))
    if _has_evidence_by_profile(catalog):
        for entry in platforms.values():
            entry["evidence"] = [{"profile": name, "level": "C0"} for name in entry["profiles"]]
    kinds = dict.fromkeys(entry["implementation"] for entry in platforms.values())
    return {
        "name": package.name,
        "directory": package.name,
        "group": next(iter(_mapping(catalog.get("operator_groups"))), "core"),
        "purpose": package.operator.summary,
        "route": f"A1 · {' / '.join(kinds)}" if kinds else "A1",
        "key_result": f"See ops/{package.name}/REPORT.md.",
        "evidence": "C0",
        "platforms": platforms,
    }


def _has_evidence_by_profile(catalog: Mapping[str, Any]) -> bool:
    ports = [port for entry in _entries(catalog.get("operators")) for port in _mapping(entry.get("platforms")).values()]
    return any(isinstance(_mapping(port).get("evidence"), list) for port in ports)


def _their_profiles(port: Port, families: Mapping[str, Any]) -> list[str]:
    """The catalog takes only the profiles that it already has, under its own names for them."""
    profile = port.profile
    if not families:
        return [] if profile.device == "cpu" else [profile.name]
    current = _mapping(families.get(profile.vendor)).get("current_profiles") or ()
    return [name for name in current if name in (profile.name, profile.family, *profile.aliases)][:1]
