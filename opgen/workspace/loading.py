"""A spec taken through every stage that can refuse it, so that one run reports all that is wrong."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from opgen.backends.package import Package, lower, shared_sources
from opgen.errors import FileError, InputError, Problem, SpecError, in_line_order
from opgen.recipes.operator import resolve
from opgen.spec.base import keys, validate
from opgen.spec.document import Document, shown
from opgen.spec.evidence import read_records
from opgen.spec.model import Spec
from opgen.spec.profile import Profiles

# The later stages can do without these, unlike the keys that say what the operator is.
_DISPENSABLE = ("summary", "dtypes", "cases", "bench", "tolerance")


def spellings(document: Document, profiles: Profiles) -> dict[str, str]:
    """How the spec spells each of the known platforms that it lists."""
    listed, found = document.data.get("platforms"), {}
    for text in listed if isinstance(listed, dict | list) else ():
        with suppress(ValueError):
            found[profiles.named(str(text)).name] = text
    return found


def misnamed(document: Document) -> list[Problem]:
    name = document.data["name"]
    message = f"the name is `{name}`, so call the file {name}.yaml"
    return [] if name == document.path.stem else [document.problem(message, ("name",))]


@dataclass
class Loading:
    document: Document
    files: Mapping[str, str]
    profiles: Profiles
    namespace: str
    previous_kernel: Callable[[str], str]  # of a platform
    problems: list[Problem] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # faulty keys; what follows from their absence is no news

    def package(self) -> Package:
        try:
            spec: Spec | None = validate(Spec, self.document, {"profiles": self.profiles})
        except InputError as error:
            self.problems += error.problems
            spec = self._sound_part()
        self._check_dispatch_keys()
        package = self._lowered(spec) if spec else None
        if package is None or self.problems:
            raise InputError(*in_line_order(self.problems))
        return package

    def _lowered(self, spec: Spec) -> Package | None:
        self.problems += misnamed(self.document)
        try:
            operator = resolve(spec, self.namespace, self.files)
        except SpecError as error:
            self._report(error)
            return None
        ports = []
        for name, entry in spec.platforms.items():
            try:
                previous = self.previous_kernel(name) if entry.kernel == "custom" else ""
                ports.append(lower(operator, self.profiles[name], entry, previous))
            except SpecError as error:
                self._report(error)
        try:
            records = read_records(self.document.path.with_suffix(""), self.files, spec.platforms)
            return Package(operator, tuple(ports), records, shared_sources(operator, ports))
        except SpecError as error:
            self._report(error)
            return None
        except InputError as error:
            self.problems += error.problems
            return None

    def _sound_part(self) -> Spec | None:
        """The spec without its faulty keys and platforms, unless the operator depends on one of them."""
        faulty_platforms = set()
        for problem in self.problems:
            key, *rest = problem.path or ("name",)
            meant = get_close_matches(str(key), keys(Spec), n=1)
            if key == "platforms" and rest:
                faulty_platforms.add(rest[0])
            elif meant and meant[0] not in _DISPENSABLE:
                return None
            else:
                self.left_out |= {str(key), *meant}
        data: dict[str, Any] = {key: value for key, value in self.document.data.items() if key not in self.left_out}
        listed = data["platforms"] if isinstance(data["platforms"], dict) else dict.fromkeys(data["platforms"])
        data["platforms"] = {name: entry for name, entry in listed.items() if name not in faulty_platforms}
        try:
            return validate(Spec, replace(self.document, data=data), {"profiles": self.profiles})
        except InputError:
            return None

    def _check_dispatch_keys(self) -> None:
        """These depend on the profile alone, so they are checked even when the operator is at fault."""
        listed = self.document.data.get("platforms")
        for name, text in spellings(self.document, self.profiles).items():
            entry = listed[text] if isinstance(listed, dict) else None
            if isinstance(entry, dict) and isinstance(key := entry.get("dispatch_key"), str):
                try:
                    self.profiles[name].dispatch_key(key)
                except ValueError as error:
                    self._report(SpecError(str(error), "platforms", name, "dispatch_key"))

    def _report(self, error: SpecError) -> None:
        if isinstance(error, FileError):
            file = shown(self.document.path.with_suffix("") / error.place.file)
            self.problems.append(Problem(str(error), replace(error.place, file=file)))
            return
        path = error.path
        if path[:1] == ("platforms",) and path[1:]:
            path = ("platforms", spellings(self.document, self.profiles)[str(path[1])], *path[2:])
        if self.left_out.isdisjoint(path):
            self.problems.append(self.document.problem(str(error), path))
