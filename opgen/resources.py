"""Where the files that ship with opgen are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the data inside the package; a checkout keeps it beside the package.
_DATA = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent

TEMPLATES = _DATA / "templates"
COMPILED_TEMPLATES = _DATA / ".template_cache"
CATALOGUE = _DATA / "specs"
LIBRARY = CATALOGUE / "library"  # more of the catalogue's operators, which opgen's own repository does not generate
RUNTIME = _PACKAGE / "runtime"
