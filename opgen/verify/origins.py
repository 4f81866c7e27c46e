"""From a line of a copy in the package, to that line in the user's own file in `specs/<op>/`."""

import re
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from opgen.backends.package import Package
from opgen.spec.document import normalised, shown, text_of
from opgen.verify.results import Check
from opgen.workspace.workspace import Workspace

_QUOTED_LINE = re.compile(r"^(.*\S.*)\n *\^$", re.MULTILINE)  # Triton's compiler shows the line, and no file


def at_own_files(check: Check, workspace: Workspace, package: Package) -> Check:
    """Both `path:12` and Python's `"path", line 12` are moved, whoever printed them."""
    sources = [package.reference, *(source for port in package.ports for source in port.kernel.sources)]
    origins = {source.path: source.copied_from for source in sources if source.copied_from}
    if check.status != "fail" or not origins:
        return check
    folder = workspace.package_folder(package.name)
    roots = "|".join(re.escape(f"{root}/") for root in (folder.resolve(), folder))
    places = re.compile(rf'(?:{roots}|(?<![\w/]))({"|".join(map(re.escape, origins))})(:|", line )(\d+)')

    def moved(place: re.Match[str]) -> str:
        original = workspace.specs / package.name / origins[place[1]]
        return f"{shown(original)}{place[2]}{_line_in(original, folder / place[1], int(place[3]))}"

    def found(quote: re.Match[str]) -> str:
        originals = [workspace.specs / package.name / name for name in dict.fromkeys(origins.values())]
        lines = [(path, *item) for path in originals for item in enumerate(text_of(path).split("\n"), 1)]
        matches = [f"{shown(path)}:{number}" for path, number, text in lines if text.strip() == quote[1].strip()]
        return f"at {' or '.join(matches)}:\n{quote[0]}" if matches else quote[0]

    detail = _QUOTED_LINE.sub(found, places.sub(moved, check.detail))
    return check if detail == check.detail else replace(check, detail=detail)


def _line_in(original: Path, copy: Path, line: int) -> int:
    """The copy has a banner, and the user may have edited the original since it was made."""
    copied, own = (normalised(text_of(path)).split("\n") for path in (copy, original))
    for _, _, end, own_start, own_end in SequenceMatcher(None, copied, own, autojunk=False).get_opcodes():
        if line <= end:
            return max(own_end - (end - line), own_start + 1)
    return len(own)
