"""The files of one operator's package."""

from opgen.lowering.kernel import Source
from opgen.lowering.package import Package
from opgen.lowering.signature import signature_of
from opgen.naming import Scope, backend_file
from opgen.render.renderer import Renderer
from opgen.render.reports import Standing, performance_files
from opgen.spec.evidence import DEVICE_CHECKS, LEVELS
from opgen.spec.profile import GAPS

_REPORTS = ("REPORT.md", "reports/")


def render_starters(renderer: Renderer, package: Package) -> dict[str, str]:
    """The first text of each file in `specs/<op>/` that the user is about to own."""
    sources = [source for port in package.ports for source in port.kernel.sources if source.starts]
    return {source.starts: renderer.text(source, _kernel_context(package)) for source in sources}


def _kernel_context(package: Package) -> dict[str, object]:
    """Kernel sources never see the list of platforms, so adding one cannot change them."""
    return {"operator": package.operator, "signature": signature_of(package.operator)}


def render_package(renderer: Renderer, package: Package) -> dict[str, str]:
    operator = package.operator
    shared = _kernel_context(package)
    names = [argument.name for argument in operator.schema.arguments]
    whole = {
        **shared,
        "package": package,
        "ports": package.ports,
        "gaps": GAPS,
        "operator_variable": Scope(names).claim("OPERATOR"),
        "needs_torch": "=torch." in signature_of(operator).public,
    }
    origin = f"the spec of {operator.name}"
    sources = renderer.folder("package")
    reports = [source for source in sources if source.path.startswith(_REPORTS)]
    files = {source.path: renderer.render(source, whole, origin) for source in sources if source not in reports}
    for source in (
        package.reference,
        *package.shared,
        *(source for port in package.ports for source in port.kernel.sources),
    ):
        if source.path not in files:
            files[source.path] = renderer.render(source, shared, origin)
    for port in package.ports:
        backend = Source(backend_file(port.name), "platform/backend.py.jinja", {"port": port})
        files[backend.path] = renderer.render(backend, shared, origin)
    # Reports come last, since a record is fresh only for the files as they are above.
    standings = [Standing.of(package, port, files.__getitem__) for port in package.ports]
    recorded = {**whole, "standings": standings, "levels": LEVELS, "checks": (*DEVICE_CHECKS, "performance")}
    reports += [Source(f"reports/{item.name}.md", "platform/report.md.jinja", {"standing": item}) for item in standings]
    files |= {source.path: renderer.render(source, recorded, origin) for source in reports}
    return files | dict(performance_files(package, standings))
