"""An operator's Ascend C as whole folders of CANN ops-nn."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from opgen.backends.ascendc.folder import ExportedFolder
from opgen.backends.ascendc.port import folders_of
from opgen.backends.package import Package
from opgen.render.package import rendered
from opgen.render.renderer import Renderer, kernel_context, with_banner
from opgen.render.shared import ascendc_files


def render_exported(renderer: Renderer, package: Package) -> Iterator[tuple[ExportedFolder, dict[str, str]]]:
    """Each folder, with its files."""
    ports = [port for port in package.ports if port.is_ascend_c]
    kernels = [source for port in ports for source in port.kernel.sources]
    for folder in folders_of(package.operator, [port.platform for port in ports], kernels):
        files = rendered(renderer, package, folder.sources, kernel_context(package))
        yield folder, files | _included_headers(files)


def _included_headers(files: Mapping[str, str]) -> dict[str, str]:
    shared = {
        PurePosixPath(path).name: (path.removeprefix("ascendc/"), text)
        for path, text in ascendc_files().items()
        if "/common/" in path
    }
    found, texts = dict[str, str](), list(files.values())
    for text in texts:
        for name in re.findall(r'#\s*include\s*"(?:.*/)?(.+?)"', text):
            if name in shared:
                path, header = shared.pop(name)
                found[path] = with_banner(path, header, "its own runtime")
                texts.append(header)
    return found
