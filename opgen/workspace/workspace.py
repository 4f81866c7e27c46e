"""A workspace's folders, and its specs and profiles loaded into packages."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opgen.errors import InputError, KeyPath, Location, Problem, SpecError, unknown
from opgen.lowering.package import Package, lower
from opgen.naming import collision_key, platform_module
from opgen.recipes.operator import resolve
from opgen.resources import CATALOGUE
from opgen.spec.base import validate
from opgen.spec.document import Document, parse_document, read_text, shown
from opgen.spec.model import Spec
from opgen.spec.profile import Profile, Profiles
from opgen.workspace.settings import Settings, find_settings

_OWN_FILE_ENDINGS = (".py", ".md", ".json")


@dataclass(frozen=True)
class SpecSource:
    """A spec and the files in its `specs/<op>/` folder, as they are on disk or are about to be."""

    path: Path
    text: str
    files: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> "SpecSource":
        return cls(path, read_text(path), cls.read_folder(path))

    @staticmethod
    def read_folder(spec: Path) -> dict[str, str]:
        folder = spec.with_suffix("")
        inside = sorted(item for item in folder.rglob("*") if item.suffix in _OWN_FILE_ENDINGS and item.is_file())
        return {item.relative_to(folder).as_posix(): normalised(read_text(item)) for item in inside}

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def document(self) -> Document:
        return parse_document(self.path, self.text)


def normalised(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def yaml_files(folder: Path) -> dict[str, Path]:
    """The YAML files directly in `folder`, by name. Editors' hidden files are passed over."""
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("*")):
        is_yaml = path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")
        if is_yaml and found.setdefault(path.stem, path) != path:
            raise InputError(Problem(f"{found[path.stem].name} has the same name; keep one", Location(shown(path))))
    return found


@dataclass(frozen=True)
class Workspace:
    root: Path
    settings: Settings

    @classmethod
    def find(cls, start: Path) -> "Workspace":
        return cls(*find_settings(start))

    @property
    def specs(self) -> Path:
        return self.root / self.settings.specs

    @property
    def output(self) -> Path:
        return self.root / self.settings.output

    def package_folder(self, operator: str) -> Path:
        return self.output / "ops" / operator

    @cached_property
    def profiles(self) -> Profiles:
        """The workspace's own profiles replace the catalogue's of the same name."""
        profiles, problems = [], list[Problem]()
        for name, path in (yaml_files(CATALOGUE / "platforms") | yaml_files(self.specs / "platforms")).items():
            try:
                document = parse_document(path, read_text(path))
                profiles.append(validate(Profile, document))
                _check_file_name(document, name, profiles[-1].name)
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return Profiles(profiles)

    def profile(self, name: str) -> Profile:
        try:
            return self.profiles.named(name)
        except ValueError as error:
            raise InputError(str(error)) from None

    def load(self, drafts: Iterable[SpecSource] = ()) -> dict[str, Package]:
        """Every operator, with `drafts` in place of what is on disk. All the problems are raised together."""
        sources: dict[str, Path | SpecSource] = {**yaml_files(self.specs), **{draft.name: draft for draft in drafts}}
        packages, problems = dict[str, Package](), list[Problem]()
        owners: dict[str, str] = {}
        for name, item in sources.items():
            try:
                source = SpecSource.read(item) if isinstance(item, Path) else item
                packages[name] = self.package(source)
                if (other := owners.setdefault(collision_key(name), name)) != name:
                    message = f"`{name}` and `{other}` differ too little: their classes or folders would have one name"
                    problems.append(source.document.problem(message, ("name",)))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return packages

    def package(self, source: SpecSource) -> Package:
        document = source.document
        spec = validate(Spec, document, {"profiles": self.profiles})
        _check_file_name(document, source.name, spec.name)
        try:
            operator = resolve(spec, self.settings.namespace, source.files)
        except SpecError as error:
            raise InputError(document.problem(str(error), error.path)) from None
        ports, problems = [], []
        for name, entry in spec.platforms.items():
            try:
                previous = self._generated_kernel(spec.name, name) if entry.kernel == "custom" else ""
                ports.append(lower(operator, self.profiles[name], entry, previous))
            except SpecError as error:
                problems.append(document.problem(str(error), self._as_typed(document, error.path)))
        if problems:
            raise InputError(*problems)
        return Package(operator, tuple(ports))

    def _generated_kernel(self, operator: str, platform: str) -> str:
        backend = self.package_folder(operator) / "kernel" / f"{platform_module(platform)}.py"
        found = re.search(rb'kernel="(\w+)"', backend.read_bytes()) if backend.is_file() else None
        return found[1].decode() if found else ""

    def _as_typed(self, document: Document, path: KeyPath) -> KeyPath:
        """`path` with the platform spelt as the spec spells it."""
        listed = document.data["platforms"]
        assert isinstance(listed, dict | list)
        spellings = {self.profiles.named(text).name: text for text in listed}
        return ("platforms", spellings[str(path[1])], *path[2:]) if path[:1] == ("platforms",) and path[1:] else path


def select(packages: Mapping[str, Package], names: Iterable[str]) -> list[Package]:
    """The operators that a command names, or all of them."""
    wanted = list(dict.fromkeys(names)) or list(packages)
    if missing := [unknown("operator", name, packages) for name in wanted if name not in packages]:
        raise InputError(*missing)
    return [packages[name] for name in wanted]


def _check_file_name(document: Document, stem: str, name: str) -> None:
    if stem != name:
        raise InputError(document.problem(f"the name is `{name}`, so call the file {name}.yaml", ("name",)))
