"""The tables that pick a lowering, and an operator lowered for each of its platforms."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from opgen.backends import ascendc, custom, delegate, generated, reference
from opgen.backends.kernel import Kernel, Lowering, Platform, Source
from opgen.errors import SpecError
from opgen.recipes.operator import Operator
from opgen.spec.evidence import Record
from opgen.spec.model import PlatformEntry
from opgen.spec.profile import Profile
from opgen.translation import Phrase

_ON_EVERY_CHIP = ("bool", "int32", "int64", "float32")  # whatever its profile lists, since any kernel computes in them
_FROM_FORMULA: dict[str, Lowering] = {
    "ascendc": ascendc.lower,
    "triton": generated.lower_triton,
    "torch": generated.lower_torch,
}


@dataclass(frozen=True)
class Port:
    """An operator on one platform."""

    platform: Platform
    kind: str
    alternatives: tuple[str, ...]
    dispatch_key: str
    kernel: Kernel
    obstacle: str = ""  # why its formula has no Ascend C, on a chip that runs that

    @property
    def name(self) -> str:
        return self.platform.name

    @property
    def profile(self) -> Profile:
        return self.platform.profile

    @property
    def is_ascend_c(self) -> bool:
        """Whether the kernel is Ascend C, generated or the user's own."""
        return any(source.is_body for source in self.kernel.sources)

    @property
    def gaps(self) -> list[str]:
        """The chip's missing features that this kernel has to work round."""
        return [feature for feature in self.profile.missing if feature in self.kernel.features]


@dataclass(frozen=True)
class Package:
    operator: Operator
    ports: tuple[Port, ...]
    records: Mapping[str, Record] = field(default_factory=dict)  # by platform
    shared: tuple[Source, ...] = ()  # what `shared_sources` gives

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def reference(self) -> Source:
        return reference.source(self.operator)

    def port(self, platform: str) -> Port | None:
        return next((port for port in self.ports if port.name == platform), None)

    def narrowed(self, port: Port) -> "Package":
        """As it would be with no other platform."""
        return Package(self.operator, (port,), shared=shared_sources(self.operator, [port]))


def lower(operator: Operator, profile: Profile, entry: PlatformEntry, previous_kernel: str = "") -> Port:
    platform = replace(_platform(operator, profile, entry), previous_kernel=previous_kernel)
    own = _lowerings(operator, profile)
    lowerings: dict[str, Lowering] = {**own, "custom": partial(custom.lower, generated=own)}
    slowness = ascendc.slowness(operator) if "ascendc" in own and entry.kernel in (None, "triton") else ""
    kinds = [kind for kind in lowerings if not (kind == "ascendc" and slowness)]
    kind = entry.kernel or _default_kind(operator, platform, kinds)
    if kind not in lowerings:
        message = f"the {operator.recipe.name} recipe has no `{kind}` kernel on {profile.name}"
        if kind in profile.kernels and (reason := obstacle(operator, kind)):
            message = f"there is no `{kind}` kernel, since {reason}"
        raise platform.error(f"{message}; choose from {', '.join(lowerings)}", "kernel")
    kernel = lowerings[kind](operator, platform)
    if operator.spec.formula and not operator.recipe.has_backward and kind == "ascendc":
        kernel = replace(kernel, has_backward=False)
    for key in ("tiling", "ub"):
        if getattr(entry, key).model_fields_set and not kernel.tilings:
            raise platform.error(f"a `{kind}` kernel has no tiles, so `{key}` would do nothing; remove it", key)
    unusable = (kind,) if delegate.delegate_of(operator, platform) else (kind, "delegate")
    alternatives = tuple(other for other in lowerings if other not in unusable)
    reason = obstacle(operator, "ascendc") if "ascendc" in profile.kernels and operator.spec.formula else ""
    if reason := reason or slowness:
        kernel = replace(kernel, bindings={**kernel.bindings, Phrase("Why not Ascend C"): reason})
    return Port(platform, kind, alternatives, _dispatch_key(platform), kernel, reason)


def _default_kind(operator: Operator, platform: Platform, kinds: Sequence[str]) -> str:
    """A Triton launch in the middle of a vendor's operator has crashed the chip, so the spec has to ask for one."""
    module, entry = platform.profile.module, platform.entry
    is_nested = module is not None and operator.schema.qualified_name in module.calls
    wants_tiles = entry.tiling.model_fields_set or entry.ub.model_fields_set
    return "torch" if kinds[0] == "triton" and "torch" in kinds and is_nested and not wants_tiles else kinds[0]


def generated_kernels(operator: Operator, port: Port) -> Iterator[tuple[str, Kernel]]:
    """Each kernel that opgen could write in place of the port's, with its kind."""
    for kind, lowering in _lowerings(operator, port.profile).items():
        with suppress(SpecError):
            yield kind, lowering(operator, port.platform)


def _lowerings(operator: Operator, profile: Profile) -> dict[str, Lowering]:
    table = {
        **(_FROM_FORMULA if operator.recipe.formula else {"torch": reference.lower_torch}),
        "delegate": delegate.lower,
    }
    kinds = [kind for kind in profile.kernels if kind in table and not obstacle(operator, kind)]
    named = operator.spec.formula.needed_dtypes if operator.spec.formula else ()
    refuses = "float8_casts" in profile.missing and any(dtype.startswith("float8") for dtype in named)
    return {kind: table[kind] for kind in kinds if not (kind == "triton" and refuses)}


def obstacle(operator: Operator, kind: str) -> str:
    """Why opgen cannot write the operator's formula as this kind of kernel, if it cannot."""
    if kind != "ascendc" or not (formula := operator.recipe.formula):
        return ""
    if open_ended := [name for name, item in formula.parameters.items() if item.is_dtype or item.takes_numbers]:
        return Phrase("the formula leaves the type of `{name}` to each call", name=open_ended[0])
    return ascendc.obstacle(operator)


def shared_sources(operator: Operator, ports: Sequence[Port]) -> tuple[Source, ...]:
    """The kernel files that several platforms make together."""
    groups = {
        port.kernel.shared: [item.platform for item in ports if item.kernel.shared is port.kernel.shared]
        for port in ports
    }
    return tuple(source for shared, platforms in groups.items() if shared for source in shared(operator, platforms))


def _platform(operator: Operator, profile: Profile, entry: PlatformEntry) -> Platform:
    possible = tuple(dtype for dtype in operator.spec.dtypes if dtype in profile.dtypes)
    platform = Platform(profile, entry, entry.dtypes or possible)
    if not possible:
        raise platform.error(f"{profile.name} has none of the operator's dtypes; it has {', '.join(profile.dtypes)}")
    named = operator.spec.formula.needed_dtypes if operator.spec.formula else ()
    if lacking := [dtype for dtype in named if dtype not in (*profile.dtypes, *_ON_EVERY_CHIP)]:
        advice = (
            f"if your chip has it, list it under `dtypes` in your own profile, "
            f"which `opgen new-platform NAME --like {profile.name}` starts"
        )
        raise platform.error(f"the formula needs {' and '.join(lacking)}, which {profile.name} lacks; {advice}")
    for dtype in platform.dtypes:
        if dtype not in possible:
            message = f"{dtype} is not among the operator's dtypes that {profile.name} has: {', '.join(possible)}"
            raise platform.error(message, "dtypes")
    return platform


def _dispatch_key(platform: Platform) -> str:
    try:
        return platform.profile.dispatch_key(platform.entry.dispatch_key)
    except ValueError as error:
        raise platform.error(str(error), "dispatch_key") from None
