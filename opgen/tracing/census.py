"""A trace's calls by overload: how many the workspace serves, and why not the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from opgen.backends.package import Package
from opgen.tracing.brief import Verdict
from opgen.workspace.aten import Offer, offer


@dataclass(frozen=True)
class Tally:
    name: str
    verdicts: Sequence[Verdict]  # the heaviest first
    reason: str

    @property
    def calls(self) -> int:
        return sum(item.calls for item in self.verdicts)

    @property
    def served(self) -> int:
        return sum(item.calls for item in self.verdicts if item.is_served)

    @property
    def size(self) -> int:
        return sum(map(weight, self.verdicts))

    @property
    def computes(self) -> bool:
        return not self.verdicts[0].idle


def weight(verdict: Verdict) -> int:
    return verdict.calls * verdict.size


class Census:
    def __init__(self, packages: Mapping[str, Package], platform: str) -> None:
        self._packages = packages
        self._platform = platform
        self._owners = {name: package for package in packages.values() for name in package.operator.overloads}
        self._offer = cache(offer)

    def tallies(self, verdicts: Iterable[Verdict]) -> list[Tally]:
        """Those that move the most bytes first."""
        by_name = defaultdict(list)
        for verdict in sorted(verdicts, key=weight, reverse=True):
            by_name[verdict.name].append(verdict)
        tallies = [Tally(name, own, self._reasons(own)) for name, own in by_name.items()]
        return sorted(tallies, key=lambda tally: (not tally.computes, -tally.size, -tally.calls, tally.name))

    def missing(self, verdicts: Iterable[Verdict]) -> Iterator[tuple[Offer, Verdict]]:
        """The calls for which opgen has a spec that the workspace lacks."""
        for verdict in verdicts:
            if verdict.idle or verdict.is_served or verdict.name in self._owners:
                continue
            if (offered := self._offer(verdict.name)).reason:
                yield from self.missing(verdict.inner)
            elif offered.name not in self._packages:
                yield offered, verdict

    def _reasons(self, verdicts: Iterable[Verdict]) -> str:
        counts: Counter[str] = Counter()
        for verdict in verdicts:
            if not verdict.is_served:
                counts[self._reason(verdict)] += verdict.calls
        return "; ".join(reason for reason, _ in counts.most_common(3))

    def _reason(self, verdict: Verdict) -> str:
        if verdict.has_kernel or verdict.idle:
            return verdict.objection or verdict.idle
        if owner := self._owners.get(verdict.name):
            return self.lack(owner.name) or f"{owner.name} has not been generated; run `opgen generate`"
        if not verdict.name.startswith("aten::"):
            return "it is no aten operator"
        if not (offered := self._offer(verdict.name)).reason:
            is_taken = offered.name in self._packages
            return f"the spec {offered.name} does not override it" if is_taken else self.lack(offered.name)
        if part := next((item for item in verdict.inner if not item.is_served), None):
            return f"it calls {part.name.removeprefix('aten::')}: {self._reason(part)}"
        return offered.reason

    def lack(self, operator: str) -> str:
        """Nothing, if the workspace has a spec of this name that lists the platform."""
        if operator not in self._packages:
            return f"no spec yet; --add writes {operator}"
        if self._packages[operator].port(self._platform):
            return ""
        return f"its spec lacks the platform; run `opgen add-platform {operator} --platform {self._platform}`"
