"""`register_all`: every operator of a workspace at once."""

from collections.abc import Collection, Mapping, MutableMapping
from contextlib import AbstractContextManager, ExitStack
from difflib import get_close_matches
from typing import Any

from ..hits import ItemisedHits
from ..operator import Operator
from ..profiles import Profile, present_profiles, profile_named, require_present
from ..registration import Registration, open_at, places_of
from .packages import Packages


class Registrations(AbstractContextManager["Registrations"]):
    """They stay registered, even if this is dropped, until `close()` or the end of its `with` block."""

    def __init__(self, registered: Mapping[str, Registration], skipped: Mapping[str, str], counter: Any) -> None:
        self.registered = registered
        self.skipped = skipped  # the reason, for each operator that could not be registered
        self.counter = counter

    def close(self) -> None:
        for registration in reversed(list(self.registered.values())):
            registration.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        served, passed_on = self.counter.get("n", 0), self.counter.get("fallback", 0)
        lines = [f"{len(self.registered)} operators have served {served} calls, and passed on {passed_on}"]
        for name, reasons in self.counter.get("reasons", {}).items():
            lines += [f"{name} passed on {count}: {reason}" for reason, count in reasons.items()]
        return "\n".join([*lines, *(f"{name} is not registered: {reason}" for name, reason in self.skipped.items())])


def register_all(
    packages: Packages,
    platform: object,
    counter: MutableMapping[str, Any] | None,
    include: Collection[str] | None,
    exclude: Collection[str] | None,
) -> Registrations:
    names = packages.names()
    wanted, unwanted = _known(packages, names if include is None else include), _known(packages, exclude or ())
    operators = {name: packages.operator(name) for name in wanted if name not in unwanted}
    profile = _profile(platform, operators.values())
    skipped = {name: reason for name, operator in operators.items() if (reason := _obstacle(operator, profile))}
    if skipped and include is not None:
        raise RuntimeError("\n".join(f"{name} cannot be registered: {reason}" for name, reason in skipped.items()))
    operators = {name: operator for name, operator in operators.items() if name not in skipped}
    owners: dict[tuple[str, str], str] = {}
    for name, operator in operators.items():
        operator.backends.load(profile)
        for place in places_of(operator, profile):
            if (owner := owners.setdefault(place, name)) != name:
                raise RuntimeError(f"{owner} and {name} both override {place[0]}; put one of them in `exclude`")

    counter = {} if counter is None else counter
    registered = {}
    with ExitStack() as undoing:
        for name, operator in operators.items():
            for earlier in open_at(places_of(operator, profile)):
                undoing.callback(earlier.open)
            hits = ItemisedHits(name, counter, operator.backends.hit_file_variable)
            registered[name] = undoing.enter_context(Registration(operator, profile, hits))
        undoing.pop_all()
    return Registrations(registered, skipped, counter)


def _known(packages: Packages, given: Collection[str]) -> list[str]:
    names, found = packages.names(), list[str]()
    for name in [given] if isinstance(given, str) else given:
        if not (meant := [name] if name in names else _overriding(packages, str(name))):
            nearest = get_close_matches(str(name), names, n=1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else "`opgen list` shows its operators"
            raise ValueError(f"the workspace has no operator {name!r}; {advice}")
        found += meant
    return found


def _overriding(packages: Packages, aten: str) -> list[str]:
    """The specs of an aten operator or overload, named as a trace does."""
    wanted = f"aten::{aten.removeprefix('aten::')}"
    return [
        name
        for name in packages.names()
        if any(wanted in (overload, overload.partition(".")[0]) for overload in packages.operator(name).names)
    ]


def _profile(platform: object, operators: Collection[Operator]) -> Profile:
    """The named platform, else the first that is present and has a kernel: a chip, before the CPU."""
    listed = {name for operator in operators for name in operator.backends.listings}
    if platform:
        first = next(iter(operators), None)
        named = first.backends.named(platform) if first else profile_named(str(getattr(platform, "name", platform)))
        assert named
        return require_present(named)
    present = present_profiles()
    if profile := next((item for item in present if item.name in listed or not listed), None):
        return profile
    raise RuntimeError(
        f"the workspace has kernels for {', '.join(sorted(listed))}, and this machine has {present[0].name}; "
        f"to run without the chip, use `opgen simulate {min(listed)} SCRIPT`"
    )


def _obstacle(operator: Operator, profile: Profile) -> str:
    if profile.name not in operator.backends.listings:
        return f"it has no kernel for {profile.name}; run `opgen add-platform {operator.name} -p {profile.name}`"
    return operator.unregistrable
