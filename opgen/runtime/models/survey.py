"""Finds the places in a model that operators claim, and holds a trial for each kind of layer."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from torch import nn

from ..dispatch import run_inside
from .attention import CalledRotary, HookedRotary, NormAndRotary
from .claims import Claims
from .fused import Fused
from .layers import Experts, GatedMlp, WholeLayer
from .loss import CausalLoss, HeadAndLoss
from .place import Misfit, Place
from .residual import ResidualNorm
from .trial import Candidate, tried

# Each part of a layer gets the first of these that an operator fits.
PLACES: tuple[Place, ...] = (
    WholeLayer(),
    GatedMlp("gated_mlp", "gate_proj", "up_proj"),
    GatedMlp("gate_up", "gate_up_proj"),
    Experts(),
    NormAndRotary(),
    HookedRotary(),
    CalledRotary(),
    ResidualNorm(),
    CausalLoss(),
    HeadAndLoss(),
)


@dataclass(frozen=True)
class Finding:
    path: str
    layer: nn.Module
    reason: str = ""  # why no operator fits
    place: Place | None = None
    fused: Fused | None = None

    @property
    def operator(self) -> str:
        return self.fused.name if self.fused else ""


class Absent(Misfit):
    """The workspace has no kernel of the operator for the layer's device."""


class Excluded(Misfit):
    """The caller wants the operator left out, and so needs no word of the layers that it claims."""


def survey(model: nn.Module, claims: Claims, candidate: Callable[[str, nn.Module], Candidate]) -> Iterator[Finding]:
    kinds: dict[object, Finding | None] = {}
    parts = dict.fromkeys(place.part for place in PLACES)
    for (path, layer), part in product(model.named_modules(), parts):
        claimed = {
            place: names
            for place in PLACES
            if place.part == part and (names := [name for name in claims if place.is_claimed(layer, claims[name])])
        }
        if claimed:
            kind = part, _kind(layer, {name for place in claimed for name in _members(place, layer)})
            if kind not in kinds:
                kinds[kind] = _first_fit(layer, claimed, candidate)
            if finding := kinds[kind]:
                yield replace(finding, path=".".join(filter(None, (path, part))), layer=layer)


def _first_fit(
    layer: nn.Module, claimed: Mapping[Place, list[str]], candidate: Callable[[str, nn.Module], Candidate]
) -> Finding | None:
    reasons, absent, is_excluded = [], [], False
    for place, names in claimed.items():
        if obstacle := place.obstacle(layer):
            return Finding("", layer, obstacle)
        for name in names:
            try:
                fused = run_inside(tried, (place, layer, candidate(name, layer)))  # so that no override takes part
                return Finding("", layer, place=place, fused=fused)
            except Excluded:
                is_excluded = True
            except Absent:
                absent.append(name)
            except Misfit as misfit:
                reasons.append(f"{name}: {misfit}")
    if is_excluded and not reasons:
        return None
    if absent:
        reasons.append(f"no kernel of {' or '.join(dict.fromkeys(absent))} is here, which `opgen trace --add` adds")
    return Finding("", layer, "; ".join(dict.fromkeys(reasons)))


def _members(place: Place, layer: nn.Module) -> Collection[str]:
    return layer._modules if place.members is None else place.members


def _kind(layer: nn.Module, members: Collection[str] | None = None) -> tuple[object, ...]:
    """Layers of one kind run the same code with the same settings. A layer that knows its index is a kind alone."""
    settings = tuple(
        (name, value if isinstance(value, bool | int | float | str | None) else id(value))
        for name, value in vars(layer).items()
        if not name.startswith("_") or callable(value)
    )
    parameters = tuple((item.shape, item.device) for item in layer.parameters(recurse=False))
    children = (child for name, child in layer.named_children() if members is None or name in members)
    return type(layer), settings, parameters, tuple(map(_kind, children))
