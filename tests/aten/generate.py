"""Writes a workspace with a spec for every aten operator that opgen has a formula for, or for those that are named.

python tests/aten/generate.py FOLDER PLATFORM [OPERATOR...]
"""

import os
import sys
from pathlib import Path

from opgen.cli.common import commit, current_workspace
from opgen.workspace.aten import all_families, spec_name
from opgen.workspace.drafts import Request, new_spec


def main(folder, platform, *names):
    (Path(folder) / "specs").mkdir(parents=True, exist_ok=True)
    (Path(folder) / "pyproject.toml").write_text("[tool.opgen]\n")  # or a workspace above it would be taken
    os.chdir(folder)
    workspace = current_workspace()
    families = [family for family in all_families() if not names or family.option in names]
    requests = [Request(spec_name(family), aten=family.option, platforms=[platform]) for family in families]
    commit(workspace, [new_spec(workspace, request) for request in requests])


if __name__ == "__main__":
    main(*sys.argv[1:])
