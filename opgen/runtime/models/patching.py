"""`patch`: the workspace's fused operators, put into a model."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from functools import cache, partial

import torch
from torch import nn

from ..profiles import present_profiles
from .claims import claims_of
from .fused import Fused
from .hub import keepers
from .packages import Packages
from .place import Swap
from .survey import Absent, Excluded, Finding, survey
from .trial import Candidate


class Patch(AbstractContextManager["Patch"]):
    """What `patch` did. The model stays patched, even if this is dropped, until `close()` or the end of its `with`."""

    def __init__(self, model: nn.Module, findings: Iterable[Finding]) -> None:
        self._findings = list(findings)
        self.replaced = {item.path: item.operator for item in self._findings if item.fused}
        self.left = {item.path: item.reason for item in self._findings if not item.fused}
        self._swaps: list[Swap] = []
        for item in self._findings:
            if item.place and item.fused:
                self._make(item.place.swap(item.layer, item.fused))  # a later one may go around it
        for swap in keepers(model) if self._swaps else ():
            self._make(swap)

    def _make(self, swap: Swap) -> None:
        swap.make()
        self._swaps.append(swap)

    @property
    def fallbacks(self) -> dict[str, int]:
        """For each operator, how many calls it has left to the layer's own code."""
        counts: Counter[str] = Counter()
        for fused in {id(item.fused): item.fused for item in self._findings if item.fused}.values():
            counts[fused.name] += fused.declined
        return dict(+counts)

    def close(self) -> None:
        for swap in reversed(self._swaps):
            swap.undo()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        kinds = Counter(
            (not item.fused, type(item.layer).__name__, item.operator or item.reason) for item in self._findings
        )
        lines = [
            f"left {count} {layer}: {detail}" if is_left else f"replaced {count} {layer} with {detail}"
            for (is_left, layer, detail), count in sorted(kinds.items())
        ]
        return "\n".join(lines) or "no operator claims a layer of this model"


def patch(packages: Packages, model: nn.Module, exclude: Collection[str] | None = ()) -> Patch:
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch takes a torch.nn.Module, and this is a {type(model).__name__}")
    candidate_on = cache(partial(_candidate, packages, frozenset(packages.names())))
    claims, excluded = claims_of(packages), [exclude] if isinstance(exclude, str) else list(exclude or ())
    for name in excluded:
        if name not in claims:
            raise ValueError(f"{name!r} claims no layer; these do: {', '.join(claims)}")

    def candidate(name: str, layer: nn.Module) -> Candidate:
        if name in excluded:
            raise Excluded
        return candidate_on(name, next((item.device for item in layer.parameters()), None))

    return Patch(model, survey(model, claims, candidate))


def _candidate(packages: Packages, names: frozenset[str], name: str, device: torch.device | None) -> Candidate:
    """A model is often patched before it moves, so a layer on the host is tried on the chip, if there is a kernel."""
    if name not in names:
        raise Absent
    operator = packages.operator(name)
    profiles = [profile for profile in present_profiles() if profile.name in operator.backends.listings]
    if (named := operator.backends.named()) and named.name in operator.backends.listings and not named.absence():
        profiles.insert(0, named)
    if profiles and (device is None or device.type in ("cpu", "meta")):
        device = torch.device(profiles[0].device)
    if device is None or all(profile.device != device.type for profile in profiles):
        raise Absent
    backends = {profile.device: operator.backends.load(profile) for profile in reversed(profiles)}
    arguments = operator.schema.arguments
    fused = Fused(
        name,
        packages.function(name),
        required=[item.name for item in arguments if not item.has_default_value()],
        optional=[item.name for item in arguments if item.has_default_value() and not item.kwarg_only],
        served=frozenset((kind, dtype) for kind, backend in backends.items() for dtype in backend.TARGET.dtypes),
    )
    return Candidate(
        fused,
        reference=lambda *given: operator.composed(*operator.bind(*given)),
        kernel=lambda *given: operator.serve(backends[device.type], operator.bind(*given)),
        device=device,
        dtypes=backends[device.type].TARGET.dtypes,
    )
