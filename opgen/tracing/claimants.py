"""The operators that `patch` would try on a model, whether the workspace has them yet or only the catalogue."""

import json
from collections.abc import Mapping

from opgen.backends.package import Package
from opgen.backends.signature import signature_of
from opgen.naming import reference_function
from opgen.resources import RUNTIME
from opgen.tracing.brief import Claimant
from opgen.workspace.catalogue import catalogue_specs, narrowed
from opgen.workspace.workspace import SpecSource, Workspace


def claimants(workspace: Workspace, packages: Mapping[str, Package]) -> dict[str, Claimant]:
    claims = {name: list(item.operator.spec.replaces) for name, item in packages.items() if item.operator.spec.replaces}
    for name, layers in json.loads((RUNTIME / "models" / "claims.json").read_bytes()).items():
        claims.setdefault(name, layers)
    return {
        name: _claimant(workspace, packages.get(name) or _from_catalogue(workspace, name), layers)
        for name, layers in claims.items()
    }


def _from_catalogue(workspace: Workspace, name: str) -> Package:
    """For the CPU alone, since the other platforms' kernels take time to print."""
    return workspace.package(narrowed(workspace, SpecSource.read(catalogue_specs()[name]), ["cpu"]))


def _claimant(workspace: Workspace, package: Package, layers: list[str]) -> Claimant:
    operator = package.operator
    source = workspace.renderer.text(package.reference, {"operator": operator, "signature": signature_of(operator)})
    arguments = [item for item in operator.schema.arguments if not item.keyword_only]
    required = [item.name for item in arguments if item.default is None]
    optional = [item.name for item in arguments if item.default is not None]
    return Claimant(source, reference_function(package.name), required, optional, layers)
