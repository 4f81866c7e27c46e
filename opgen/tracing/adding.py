"""`trace --add`: drafts of the specs that a trace has found missing, with its shapes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from opgen.errors import InputError
from opgen.spec.edit import with_values
from opgen.tracing.brief import CallGroup, Shape, Sighting
from opgen.tracing.census import weight
from opgen.workspace.aten import Offer
from opgen.workspace.drafts import Request, new_spec
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files

_BENCH = re.compile(r"^bench:.*\n( .*\n)*", re.MULTILINE)
_TIMED_SHAPES = 3
_MOST_TESTED_ELEMENTS = 8192  # cases also run in simulation, where a real model's tensors would take hours


@dataclass
class Additions:
    drafts: list[SpecSource] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # the reason, by operator


def additions(
    workspace: Workspace, platform: str, calls: Iterable[tuple[Offer, CallGroup]], sightings: Iterable[Sighting]
) -> Additions:
    shapes: dict[Request, list[Sequence[Shape]]] = defaultdict(list)
    sizes: dict[Request, Mapping[str, int]] = defaultdict(dict)
    for offer, group in sorted(calls, key=lambda pair: -weight(pair[1])):
        request = Request(offer.name, aten=offer.aten, like=offer.like, platforms=(platform,))
        shapes[request].append(group.shapes)
    for sighting in sightings:
        if sighting.operator:
            request = Request(sighting.operator, like=sighting.operator, platforms=(platform,))
            shapes[request].append([sighting.shape] if sighting.shape else [])
            sizes[request] = sighting.sizes

    found, taken = Additions(), set(yaml_files(workspace.specs))
    for request in sorted(shapes, key=lambda request: request.name):
        if request.name not in taken:
            taken.add(request.name)
            try:
                draft = new_spec(workspace, request)
                found.drafts.append(_with_shapes(workspace, draft, shapes[request], sizes[request]))
            except InputError as error:
                found.refused[request.name] = error.problems[0].message
    return found


def _with_shapes(
    workspace: Workspace, draft: SpecSource, calls: Sequence[Sequence[Shape]], sizes: Mapping[str, int]
) -> SpecSource:
    """A spec's shape is that of one of its tensors, most often the first. Its own arguments may rule a shape out."""
    first = 0
    if draft.document.data.get("recipe") == "gather":  # whose shape is that of the indices
        first, sizes = 1, dict(zip(("rows", "width"), calls[0][0], strict=True))
    unbenched = replace(draft, text=_BENCH.sub("", draft.text)).document
    for place in (first, first + 1):
        shapes = list(dict.fromkeys(call[place] for call in calls if len(call) > place and call[place]))
        for shape in shapes[:_TIMED_SHAPES]:
            timed = [item for item in shapes if len(item) == len(shape)][:_TIMED_SHAPES]
            bench = {"shapes": timed, "sizes": sizes} if sizes else {"shapes": timed}
            changes = {"cases": {"shapes": [*_own_shapes(draft), _smaller(shape)]}, "bench": bench}
            with suppress(InputError):
                workspace.package(changed := replace(draft, text=with_values(unbenched, changes)))
                return changed
    workspace.package(draft)
    return draft


def _own_shapes(draft: SpecSource) -> list[object]:
    cases = draft.document.data.get("cases")
    own = cases.get("shapes", []) if isinstance(cases, dict) else []
    return [own] if own and not isinstance(own[0], list) else own


def _smaller(shape: Shape) -> list[int]:
    """With the same width, which is what decides a kernel's schedule."""
    sizes = list(shape)
    while math.prod(sizes) > _MOST_TESTED_ELEMENTS and (longest := max(sizes[:-1], default=1)) > 1:
        sizes[sizes.index(longest)] = -(-longest // 2)
    return sizes
