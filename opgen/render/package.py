"""The files of one operator's package."""

import json
from collections.abc import Iterable, Mapping
from itertools import filterfalse

from opgen.backends.definition import definition_of
from opgen.backends.kernel import Source
from opgen.backends.package import Package, Port
from opgen.naming import Scope, backend_file
from opgen.render.fallbacks import passed_on, refused
from opgen.render.fingerprint import PortCode
from opgen.render.renderer import Renderer, kernel_context
from opgen.render.reports import Standing, performance_files
from opgen.render.starters import kernel_labels, starter_notes
from opgen.resources import CATALOGUE
from opgen.spec.evidence import DEVICE_CHECKS, LEVELS
from opgen.spec.profile import GAPS


def render_starters(renderer: Renderer, package: Package) -> dict[str, str]:
    """The first text of each file in `specs/<op>/` that the user is about to own."""
    sources = [source for port in package.ports for source in port.kernel.sources if source.starts]
    return {source.starts: renderer.text(source, kernel_context(package)) for source in sources}


def render_package(renderer: Renderer, package: Package) -> dict[str, str]:
    files = _code_files(renderer, package)
    standings = []
    for port in package.ports:
        record = package.records.get(port.name)
        is_fresh = record is not None and record.fingerprint == port_code(renderer, package, port, files).fingerprint
        standings.append(Standing(port, record, is_fresh))
    starters = starter_notes(renderer, package)
    described = {
        **_package_context(package),
        "gaps": GAPS,
        "starters": starters,
        "kernels": kernel_labels(package, starters),
        "passed_on": passed_on(package),
        "refused": refused(package),
        "unlisted": _unlisted_platform(package),
        "standings": standings,
        "levels": LEVELS,
        "checks": (*DEVICE_CHECKS, "performance"),
    }
    reports = [Source(f"reports/{item.name}.md", "platform/report.md.jinja", {"standing": item}) for item in standings]
    for sources, context in (
        ([*renderer.folder("package"), *reports], described),
        (package.shared, kernel_context(package)),
    ):
        files |= rendered(renderer, package, filter(_is_document, sources), context)
    if replaces := package.operator.spec.replaces:
        files["replaces.json"] = json.dumps(replaces) + "\n"
    return files | dict(performance_files(package, standings))


def port_code(renderer: Renderer, package: Package, port: Port, files: Mapping[str, str] | None = None) -> PortCode:
    """What the spec yields for one platform. `files` saves rendering the package's code again."""
    return PortCode.of(port, _code_files(renderer, package.narrowed(port)), files or _code_files(renderer, package))


def _code_files(renderer: Renderer, package: Package) -> dict[str, str]:
    kernels = [source for port in package.ports for source in port.kernel.sources]
    backends = [Source(backend_file(port.name), "platform/backend.py.jinja", {"port": port}) for port in package.ports]
    sources = [package.reference, *filterfalse(_is_document, package.shared), *kernels, *backends]
    common = filterfalse(_is_document, renderer.folder("package"))
    files = rendered(renderer, package, common, _package_context(package))
    return files | rendered(renderer, package, sources, kernel_context(package))


def _package_context(package: Package) -> dict[str, object]:
    operator = package.operator
    return {
        **kernel_context(package),
        "package": package,
        "ports": package.ports,
        "operator_variable": Scope(argument.name for argument in operator.schema.arguments).claim("OPERATOR"),
        "definition": definition_of(operator),
    }


def _unlisted_platform(package: Package) -> str | None:
    """One that opgen ships, for MERGE.md to take as its example."""
    shipped = sorted(path.stem for path in (CATALOGUE / "platforms").glob("*.yaml"))
    return next((name for name in reversed(shipped) if not package.port(name)), None)


def _is_document(source: Source) -> bool:
    return source.path.endswith(".md")


def rendered(
    renderer: Renderer, package: Package, sources: Iterable[Source], context: Mapping[str, object]
) -> dict[str, str]:
    """Where platforms share a path, the first source has it."""
    files: dict[str, str] = {}
    for source in sources:
        if source.path not in files:
            own = source.copied_from or source.starts
            origin = f"{package.name}/{own}, beside the spec" if own else f"the spec of {package.name}"
            files[source.path] = renderer.render(source, context, origin)
    return files
