"""The files that `init` means to write, from a cookiecutter template. It is rendered in a scratch folder."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from zlib import crc32

from cookiecutter.config import BUILTIN_ABBREVIATIONS
from cookiecutter.exceptions import CookiecutterException
from cookiecutter.main import cookiecutter
from cookiecutter.repository import determine_repo_dir
from jinja2 import TemplateError

from opgen.errors import InputError
from opgen.naming import DEFAULT_PACKAGE, check_namespace, check_package_name
from opgen.render.prose import translated_template
from opgen.resources import TEMPLATES

# With these keys in cookiecutter.json, Python of the template's choosing is imported.
_IMPORTING_KEYS = {"_extensions", "template", "templates"}
_LONGEST_STEM = 40


@dataclass(frozen=True)
class Scaffold:
    files: dict[str, bytes]
    has_hooks: bool = False


def package_for(folder: Path) -> str:
    """A new workspace is named after its folder, unless that would hide a module or is no name."""
    name = _project(folder).replace("-", "_")[:_LONGEST_STEM]
    if not folder.name.isascii():  # what tells it from other folders has been dropped
        name += f"_{crc32(bytes(Path(folder.name))) & 0xFFFF:04x}"
    with suppress(ValueError):
        installed = find_spec(check_namespace(check_package_name(name)))
        if name != DEFAULT_PACKAGE and not (installed and installed.origin):
            return name
    return f"my_{name}"


def _project(folder: Path) -> str:
    return "-".join(re.findall("[a-z0-9]+", folder.name.lower())) or "operators"


def own_scaffold(folder: Path, package: str, language: str) -> Scaffold:
    files = rendered_scaffold(str(TEMPLATES / "workspace"), folder, package, language).files
    documents = {name: content.decode() for name, content in files.items() if name.endswith(".md")}
    return Scaffold(files | {name: translated_template(text, language).encode() for name, text in documents.items()})


def rendered_scaffold(
    template: str, folder: Path, package: str, language: str, run_hooks: bool = False, ask: bool = False
) -> Scaffold:
    """`template` is a folder, a zip file or a git URL."""
    context = {"project": _project(folder), "package": package, "language": language, "opgen_source": installed_from()}
    with TemporaryDirectory() as scratch:
        try:
            source = Path(determine_repo_dir(template, BUILTIN_ABBREVIATIONS, Path(scratch, "clones"), None, True)[0])
            importing = _IMPORTING_KEYS & set(json.loads((source / "cookiecutter.json").read_bytes()))
            if importing and not run_hooks:
                key = min(importing)
                raise InputError(f"`{key}` in {template} can run its own code; if you trust it, add --run-hooks")
            made = cookiecutter(
                str(source),
                no_input=not ask,
                extra_context=context,
                output_dir=Path(scratch, "output"),
                default_config={"replay_dir": scratch, "cookiecutters_dir": scratch},
                accept_hooks=run_hooks,
            )
        except (CookiecutterException, CalledProcessError, TemplateError, ValueError) as error:
            raise InputError(f"cannot use the template {template}: {error}") from None
        paths = [path.relative_to(made) for path in sorted(Path(made).rglob("*")) if path.is_file()]
        files = {path.as_posix(): (made / path).read_bytes() for path in paths if ".git" not in path.parts}
        return Scaffold(files, has_hooks=(source / "hooks").is_dir())


def installed_from() -> str:
    """The URL that pip took this opgen from, if other machines can reach it. Pip records it without credentials."""
    try:
        origin = json.loads(metadata.distribution("opgen").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    url: str = origin.get("url", "file:")
    if url.startswith("file:") or "?" in url:  # a query may hold a token
        return ""
    return f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
