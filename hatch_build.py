"""The build step that compiles opgen's templates. The result only saves time: opgen works the same without it."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileTemplates(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        self._scratch = TemporaryDirectory()
        try:
            from opgen.render.renderer import Renderer
            from opgen.resources import COMPILED_TEMPLATES

            folder = COMPILED_TEMPLATES if version == "editable" else Path(self._scratch.name)
            Renderer(compile_into=folder).compile_all()
        except (ImportError, OSError) as error:  # a build without its requirements, or in a read-only checkout
            self.app.display_warning(f"the templates are left uncompiled: {error}")
            return
        if version != "editable":
            build_data["force_include"][str(folder)] = f"opgen/_data/{COMPILED_TEMPLATES.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
