"""A workspace's folders, and its specs and profiles loaded into packages."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from opgen.backends.package import Package
from opgen.errors import InputError, Location, Problem, as_input_error, unknown
from opgen.naming import backend_file, collision_key, runtime_name
from opgen.render.renderer import Renderer
from opgen.resources import CATALOGUE
from opgen.spec.base import validate
from opgen.spec.document import Document, normalised, parse_document, read_text, shown
from opgen.spec.profile import Profile, Profiles, VendorModule
from opgen.workspace.loading import Loading, misnamed
from opgen.workspace.settings import Settings, find_settings

# Yields the items of a long loop, and may show how far it has come.
Track = Callable[[Collection[Any]], Iterable[Any]]

_OWN_FILE_ENDINGS = (".py", ".h", ".md", ".json")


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
    _last: list[tuple[SpecSource, Package]] = field(default_factory=list, compare=False, init=False)

    @classmethod
    def find(cls, start: Path) -> "Workspace":
        return cls(*find_settings(start))

    @property
    def specs(self) -> Path:
        return self.root / self.settings.specs

    @property
    def output(self) -> Path:
        return self.root / self.settings.output

    @property
    def index(self) -> Path:
        """The package that holds the operators."""
        return self.output / self.settings.package

    @property
    def runtime(self) -> Path:
        return self.output / runtime_name(self.settings.package)

    def no_specs_error(self) -> InputError:
        return InputError(f"there are no specs in {shown(self.specs)}; start one with `opgen new-op`")

    def package_folder(self, operator: str) -> Path:
        return self.index / operator

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.settings.language, self.specs / "templates", import_name=self.settings.package)

    @cached_property
    def profiles(self) -> Profiles:
        return self.profiles_with({})

    def profiles_with(self, drafts: Mapping[Path, str]) -> Profiles:
        """The workspace's own profiles, `drafts` among them, replace the catalogue's of the same name."""
        own = yaml_files(self.specs / "platforms") | {path.stem: path for path in drafts}
        profiles, problems = list[Profile](), list[Problem]()
        for path in (yaml_files(CATALOGUE / "platforms") | own).values():
            try:
                document = parse_document(path, drafts.get(path) or read_text(path))
                profile = validate(Profile, document)
                clashes = Profiles(profiles).clashes([profile.name, *profile.aliases])
                problems += misnamed(document)
                problems += [document.problem(clash, ("aliases",)) for clash in clashes]
                profiles.append(profile if path.is_relative_to(CATALOGUE) else _with_known_module(profile))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return Profiles(profiles)

    def profile(self, name: str) -> Profile:
        with as_input_error():
            return self.profiles.named(name)

    def platforms(self, names: Iterable[str]) -> list[str]:
        """The platforms that the values of `--platform` mean, each once."""
        with as_input_error():
            return list(dict.fromkeys(profile.name for name in names for profile in self.profiles.all_named(name)))

    def load(self, names: Iterable[str] = ()) -> dict[str, Package]:
        return {package.name: package for package in self.packages(self.spec_files(names))}

    def spec_files(self, names: Iterable[str] = ()) -> list[Path]:
        """Of the operators that a command names, or of all."""
        files = yaml_files(self.specs)
        check_operators(wanted := dict.fromkeys(names) or files, files)
        return [files[name] for name in wanted]

    def packages(self, specs: Collection[Path | SpecSource], track: Track = iter) -> Iterator[Package]:
        """Each of these in turn; no other spec is read. All the problems are raised at the end."""
        names = [item.stem if isinstance(item, Path) else item.name for item in specs]
        owners = {collision_key(name): name for name in yaml_files(self.specs).keys() - names}
        problems = list[Problem]()
        for item in track(specs):
            try:
                source = SpecSource.read(item) if isinstance(item, Path) else item
                package = self.package(source)
            except InputError as error:
                problems += error.problems
                continue
            if (other := owners.setdefault(collision_key(name := source.name), name)) != name:
                message = f"`{name}` and `{other}` differ too little: their classes or folders would have one name"
                problems.append(source.document.problem(message, ("name",)))
            if not problems:
                yield package
        if problems:
            raise InputError(*problems)

    def package(self, source: SpecSource) -> Package:
        """The last is kept, since a command that has written a spec then describes it."""
        if not (self._last and self._last[0][0] is source):
            previous = partial(self._generated_kernel, source.name)
            loading = Loading(source.document, source.files, self.profiles, self.settings.namespace, previous)
            self._last[:] = [(source, loading.package())]
        return self._last[0][1]

    def _generated_kernel(self, operator: str, platform: str) -> str:
        backend = self.package_folder(operator) / backend_file(platform)
        found = re.search(rb'kernel="(\w+)"', backend.read_bytes()) if backend.is_file() else None
        return found[1].decode() if found else ""


def check_operators(names: Iterable[str], known: Collection[str]) -> None:
    if missing := [unknown("operator", name, known) for name in names if name not in known]:
        raise InputError(*missing)


def _with_known_module(profile: Profile) -> Profile:
    """What makes a vendor's module unsafe holds on each of its chips, whether or not a user's profile says so."""
    if profile.module is None or (known := _known_modules().get(profile.module.name)) is None:
        return profile
    stated = {key: getattr(profile.module, key) for key in profile.module.model_fields_set}
    return profile.model_copy(update={"module": known.model_copy(update=stated)})


@cache
def _known_modules() -> dict[str, VendorModule]:
    paths = yaml_files(CATALOGUE / "platforms").values()
    profiles = [validate(Profile, parse_document(path, read_text(path))) for path in paths]
    return {profile.module.name: profile.module for profile in profiles if profile.module}
