"""A spec with one more platform, as text that has not reached the disk."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from opgen.errors import InputError, Problem, as_input_error
from opgen.spec.edit import with_platform
from opgen.spec.evidence import is_evidence
from opgen.spec.values import KERNELS, one_of
from opgen.workspace.catalogue import catalogue_specs, narrowed, unsigned
from opgen.workspace.git import signature
from opgen.workspace.loading import spellings
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files


def with_added_platform(workspace: Workspace, source: SpecSource, platform: str, kernel: str | None) -> SpecSource:
    """`source` itself, if it lists the platform already and with that kernel."""
    name = workspace.profile(platform).name
    with as_input_error():
        kernel = kernel and one_of("kernel", KERNELS, kernel)
    if not isinstance(source.document.data.get("platforms", {}), dict | list):
        return source  # loading it reports that, with all else that is wrong
    if is_listed := name in spellings(source.document, workspace.profiles):
        with suppress(InputError):  # another kernel may be the cure
            if kernel is None or ((port := workspace.package(source).port(name)) and port.kind == kernel):
                return source
    elif original := _original_of(workspace, source):
        return _with_port_of(workspace, source, with_added_platform(workspace, original, name, kernel), name)
    ported = with_settings(workspace, source, name, {"kernel": kernel} if kernel else {})
    if not (kernel or is_listed) and "delegate" in source.text and _should_delegate(workspace, ported, name):
        return with_settings(workspace, source, name, {"kernel": "delegate"})
    return ported


def _original_of(workspace: Workspace, source: SpecSource) -> SpecSource | None:
    """The catalogue's operator, if `source` is an earlier copy of it that differs in its platforms alone."""
    path = catalogue_specs().get(source.name)
    if path is None or path == source.path or not source.path.exists():
        return None
    original = unsigned(SpecSource.read(path))
    meanings = [
        (item.document.data | {"platforms": None}, item.files.get("reference.py")) for item in (source, original)
    ]
    return original if meanings[0] == meanings[1] else None


def _with_port_of(workspace: Workspace, source: SpecSource, original: SpecSource, platform: str) -> SpecSource:
    """So platforms that are added one by one get the settings and kernels that they would have got together."""
    port = narrowed(workspace, original, [platform])
    listed = port.document.data["platforms"]
    assert isinstance(listed, dict)
    files = {name: text for name, text in port.files.items() if not is_evidence(name)}
    (settings,) = listed.values()
    return replace(with_settings(workspace, source, platform, settings or {}), files=files | dict(source.files))


def _should_delegate(workspace: Workspace, source: SpecSource, platform: str) -> bool:
    """Whether the platform would get a kernel that others pass over for the vendor's.

    A `torch` kernel is only the definition, and a vendor's own plain product or attention is usually the faster.
    """
    try:
        package = workspace.package(source)
    except InputError:
        return False  # generating reports it
    port = package.port(platform)
    multiplies = (formula := package.operator.recipe.formula) and formula.multiplies
    if port is None or not (port.kind == "torch" or multiplies) or port.profile.kernels[0] == "torch":
        return False
    others = {other.kind for other in package.ports if other is not port}
    return "delegate" in port.alternatives and "delegate" in others and "torch" not in others


def with_settings(
    workspace: Workspace, source: SpecSource, platform: str, settings: Mapping[str, object]
) -> SpecSource:
    """The spec with `settings`, such as `{"tiling": {"block": 512}}`, merged into the platform's entry."""
    spelling = spellings(source.document, workspace.profiles).get(platform, platform)
    return replace(source, text=with_platform(source.document, spelling, settings or None))


def signed(workspace: Workspace, source: SpecSource, platforms: Iterable[str]) -> SpecSource:
    """In a git repository, the ports among these that the spec on disk lacks get whoever commits as their author."""
    on_disk = spellings(SpecSource.read(source.path).document, workspace.profiles) if source.path.exists() else {}
    for platform in platforms:
        if platform not in on_disk and (author := signature(workspace.root, platform)):
            source = with_settings(workspace, source, platform, {"author": author})
    return source


@contextmanager
def placing_errors(workspace: Workspace) -> Iterator[None]:
    """A fault in a platform's entry that is not on disk has no line to point at, and names its operator instead."""
    try:
        yield
    except InputError as error:
        raise InputError(*(_placed(workspace, problem) for problem in error.problems)) from None


def _placed(workspace: Workspace, problem: Problem) -> Problem:
    if problem.location is None or problem.path[:1] != ("platforms",) or not problem.path[1:]:
        return problem
    name = Path(problem.location.file).stem
    own = yaml_files(workspace.specs).get(name)
    listed = SpecSource.read(own).document.data.get("platforms") if own else None
    if isinstance(listed, dict | list) and problem.path[1] in listed:
        return problem
    return Problem(f"{name}: {problem.message}")
