"""Finding the workspace, and reading `[tool.opgen]`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationError

from opgen.errors import InputError, Location, Problem
from opgen.naming import DEFAULT_PACKAGE, check_namespace, check_package_name
from opgen.spec.base import Model, describe
from opgen.spec.document import read_text, shown
from opgen.spec.values import Dtypes, as_list, choice
from opgen.translation import LANGUAGES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _folder(text: str) -> str:
    if Path(text).is_absolute() or ".." in Path(text).parts:
        raise ValueError(f"`{text}` is outside the workspace; give a folder below the one that holds pyproject.toml")
    return text


class Settings(Model):
    specs: Annotated[str, AfterValidator(_folder)] = "specs"
    output: Annotated[str, AfterValidator(_folder)] = "generated"
    package: Annotated[str, AfterValidator(check_package_name)] = DEFAULT_PACKAGE
    namespace: Annotated[str, AfterValidator(check_namespace)] = "opgen"
    language: Annotated[str, choice("language", LANGUAGES)] = "en"
    platforms: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ("cpu", "cuda")
    dtypes: Dtypes = ("float16", "bfloat16", "float32")


def find_settings(start: Path) -> tuple[Path, Settings]:
    """The nearest folder upward whose pyproject.toml has `[tool.opgen]`, else `start`, with its settings."""
    for folder in (start, *start.parents):
        if settings := read_settings(folder):
            return folder, settings
    return start, Settings()


def read_settings(folder: Path) -> Settings | None:
    path = folder / "pyproject.toml"
    # Another project's file is none of our business, even when it is broken.
    if not (path.is_file() and b"opgen" in path.read_bytes()):
        return None
    text = read_text(path).removeprefix("\ufeff")
    table = _table(path, text)
    return None if table is None else _settings(path, text, table)


def _table(path: Path, text: str) -> Any:
    try:
        return tomllib.loads(text).get("tool", {}).get("opgen")
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        location = Location(shown(path), *map(int, place.groups() if place else ()))
        raise InputError(Problem(f"not valid TOML: {error}", location)) from None


def _settings(path: Path, text: str, table: Any) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        problems = []
        for details in error.errors():
            key = re.escape(str(details["loc"][0])) if details["loc"] else "opgen"
            place = re.compile(rf"^[ \t]*{key}\s*=", re.MULTILINE).search(text, max(text.find("[tool.opgen]"), 0))
            line = text.count("\n", 0, place.start()) + 1 if place else 1
            problems.append(Problem(describe(Settings, details), Location(shown(path), line)))
        raise InputError(*problems) from None
