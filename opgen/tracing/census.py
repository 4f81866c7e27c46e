"""A trace's calls by overload: how many the workspace serves, and why not the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from opgen.backends.package import Package
from opgen.tracing.brief import CallGroup
from opgen.workspace.aten import Offer, offer


@dataclass(frozen=True)
class Tally:
    name: str
    groups: Sequence[CallGroup]  # the heaviest first
    reason: str

    @property
    def calls(self) -> int:
        return sum(item.calls for item in self.groups)

    @property
    def served(self) -> int:
        return sum(item.calls for item in self.groups if item.is_served)

    @property
    def size(self) -> int:
        return sum(map(weight, self.groups))

    @property
    def computes(self) -> bool:
        return not self.groups[0].idle


def weight(group: CallGroup) -> int:
    return group.calls * group.size


class Census:
    def __init__(self, packages: Mapping[str, Package], platform: str) -> None:
        self._packages = packages
        self._platform = platform
        self._owners = {name: package for package in packages.values() for name in package.operator.overloads}
        self._offer = cache(offer)

    def tallies(self, groups: Iterable[CallGroup]) -> list[Tally]:
        """Those that move the most bytes first."""
        by_name = defaultdict(list)
        for group in sorted(groups, key=weight, reverse=True):
            by_name[group.name].append(group)
        tallies = [Tally(name, own, self._reasons(own)) for name, own in by_name.items()]
        return sorted(tallies, key=lambda tally: (not tally.computes, -tally.size, -tally.calls, tally.name))

    def missing(self, groups: Iterable[CallGroup]) -> Iterator[tuple[Offer, CallGroup]]:
        """The calls for which opgen has a spec that the workspace lacks."""
        for group in groups:
            if group.idle or group.is_served or group.name in self._owners:
                continue
            if (offered := self._offer(group.name)).reason:
                yield from self.missing(group.inner)
            elif offered.name not in self._packages:
                yield offered, group

    def unported(self, groups: Iterable[CallGroup], fused: Iterable[str] = ()) -> set[str]:
        """The specs that exist for these calls and fused operators, and that do not list the platform."""
        found = {name for name in fused if name in self._packages and self.lack(name)}
        for group in groups:
            owner = self._owners.get(group.name)
            found |= self.unported(() if owner else group.inner, [owner.name] if owner and not group.idle else ())
        return found

    def _reasons(self, groups: Iterable[CallGroup]) -> str:
        counts: Counter[str] = Counter()
        for group in groups:
            if not group.is_served:
                counts[self._reason(group)] += group.calls
        return "; ".join(reason for reason, _ in counts.most_common(3))

    def _reason(self, group: CallGroup) -> str:
        if group.has_kernel or group.idle:
            return group.objection or group.idle
        if owner := self._owners.get(group.name):
            return self.lack(owner.name) or f"{owner.name} has not been generated; run `opgen generate`"
        if not group.name.startswith("aten::"):
            return "it is no aten operator"
        if not (offered := self._offer(group.name)).reason:
            is_taken = offered.name in self._packages
            return f"the spec {offered.name} does not override it" if is_taken else self.lack(offered.name)
        if part := next((item for item in group.inner if not item.is_served), None):
            return f"it calls {part.name.removeprefix('aten::')}: {self._reason(part)}"
        return offered.reason

    def lack(self, operator: str) -> str:
        """Nothing, if the workspace has a spec of this name that lists the platform."""
        if operator not in self._packages:
            return f"no spec yet; --add writes {operator}"
        if self._packages[operator].port(self._platform):
            return ""
        return f"its spec lacks the platform; run `opgen add-platform {operator} --platform {self._platform}`"
