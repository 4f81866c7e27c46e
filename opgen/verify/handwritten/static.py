"""The checks of a hand-written package that only read its files."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opgen.naming import platform_module
from opgen.spec.document import text_of
from opgen.spec.evidence import LEVELS
from opgen.spec.profile import Profile
from opgen.verify.links import broken_links, links_that_flagos_refuses
from opgen.verify.results import Check, verdict

_CORE_FILES = ("README.md", "REPORT.md", "__init__.py", "reference.py", "register.py", "example.py")
_CORE_FOLDERS = ("kernel", "test")
_PLACEHOLDER = re.compile(r"\bmy_op")  # the operator's name in FlagOS-OP's template


def check_files(folder: Path) -> Check:
    faults = [f"{name} is missing or empty; write it" for name in _CORE_FILES if not text_of(folder / name).strip()]
    for name in _CORE_FOLDERS:
        if not any(text_of(path).strip() for path in (folder / name).rglob("*.py")):
            faults.append(f"{name}/ is missing or has no Python in it; write it")
    for path in sorted(folder.rglob("*.py")):
        name = path.relative_to(folder).as_posix()
        try:
            ast.parse(path.read_bytes())
        except (SyntaxError, ValueError) as error:
            faults.append(f"{name} does not parse: {error}")
        if _PLACEHOLDER.search(text_of(path)) and not _PLACEHOLDER.match(folder.name):
            faults.append(f"{name} still has the template's `my_op`; put `{folder.name}` in its place")
    levels = [f"test/{level}.py" for level in LEVELS if not (folder / "test" / f"{level}.py").is_file()]
    notes = (f"the three test levels also need {', '.join(levels)}",) if levels else ()
    return replace(verdict(folder.name, "files", faults, "the eight core pieces are there"), notes=notes)


def check_platform_docs(folder: Path, profiles: Iterable[Profile]) -> Check:
    words = set(map(platform_module, _words_of_code(folder)))
    vendors = {vendor: names for vendor, names in _spellings(profiles).items() if names & words}
    faults, success = [], "it names one vendor at most, so it needs no PLATFORM.md; no broken link"
    if len(vendors) > 1:
        success = f"PLATFORM.md covers {', '.join(vendors)}; no broken link"
        for name in ("PLATFORM.md", "MERGE.md"):
            if not text_of(folder / name).strip():
                faults.append(f"{name} is missing or empty, and a package for {' and '.join(vendors)} needs it")
        if text := platform_module(text_of(folder / "PLATFORM.md").lower()):
            unmentioned = [vendor for vendor, names in vendors.items() if not any(name in text for name in names)]
            faults += [f"PLATFORM.md says nothing of {vendor}; add a section for it" for vendor in unmentioned]
    faults += dict.fromkeys([*broken_links(folder), *links_that_flagos_refuses(folder)])
    return verdict(folder.name, "platform_docs", faults, success)


def _spellings(profiles: Iterable[Profile]) -> dict[str, set[str]]:
    """The words that mean each vendor. A platform that is named for its device type shares that with others."""
    spellings: dict[str, set[str]] = {}
    for profile in profiles:
        names = {profile.vendor, profile.name, *profile.aliases} - ({profile.name} & {profile.device})
        spellings.setdefault(profile.vendor, set()).update(platform_module(name) for name in names)
    return spellings


def _words_of_code(folder: Path) -> Iterator[str]:
    """Where a package names its platforms: in its kernels' file names, and in the strings of `register.py`."""
    yield from (path.stem for path in (folder / "kernel").rglob("*.py"))
    with suppress(SyntaxError, ValueError):  # `files` reports it
        for node in ast.walk(ast.parse(text_of(folder / "register.py"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
