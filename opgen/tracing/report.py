"""What `opgen trace` prints."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill

from opgen.tracing.brief import Examination, Sighting
from opgen.tracing.census import Census, Tally
from opgen.translation import counted

_SHOWN_TENSORS = 2
_PRODUCTS = re.compile(r"^aten::\w*(mm|mv|matmul|attention|convolution)(\b|_)")


def as_json(tallies: Sequence[Tally]) -> dict[str, object]:
    keys = ("name", "calls", "served", "computes", "reason")
    return {"format": 1, "operators": [{key: getattr(tally, key) for key in keys} for tally in tallies]}


def operator_table(tallies: Sequence[Tally], microseconds: Mapping[str, tuple[float, float]]) -> list[list[str]]:
    rows = [["Operator", "Moved", "Calls", "Served", "Heaviest shapes", "Dtypes", "Ours, µs", "Native, µs", "Why not"]]
    for tally in tallies:
        if tally.computes:
            times = [f"{value:.1f}" for value in microseconds.get(tally.name, ())] or ["", ""]
            counts = [_bytes(tally.size), str(tally.calls), str(tally.served)]
            dtypes = " ".join(dict.fromkeys(dtype for group in tally.groups for dtype in group.dtypes))
            rows.append([_short(tally.name), *counts, _shapes(tally), dtypes, *times, tally.reason])
    return rows if microseconds else [[*row[:6], row[-1]] for row in rows]


def _short(name: str) -> str:
    return name.removeprefix("aten::")


def _bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} TiB"


def _shapes(tally: Tally) -> str:
    shapes, others = tally.groups[0].shapes, len({tuple(group.shapes) for group in tally.groups}) - 1
    shown = ["×".join(map(str, shape)) or "[]" for shape in shapes[:_SHOWN_TENSORS]]
    shown += ["…"] if len(shapes) > _SHOWN_TENSORS else []
    return ", ".join(shown) + (f" (+{others})" if others else "")


def summary(tallies: Sequence[Tally], examination: Examination, device: str) -> Iterator[str]:
    if idle := [f"{_short(tally.name)} {tally.calls}" for tally in tallies if not tally.computes]:
        yield fill(f"Views, allocation and metadata: {', '.join(idle)}.", 120)
    if examination.on_host or examination.transfers:
        calls, copies = counted(examination.on_host, "call"), counted(examination.transfers, "copy", "copies")
        yield f"Not listed: {calls} on the host, and {copies} to or from it."
    if computing := [tally for tally in tallies if tally.computes]:
        others = [tally for tally in computing if not _PRODUCTS.search(tally.name)]
        aside = f", or {_share(others)} without matrix products" if 0 < len(others) < len(computing) else ""
        yield f"Of the calls that compute, the workspace serves {_share(computing)}{aside}."
    else:
        yield f'Nothing was computed on `{device}`. Move the model and its inputs there, with `.to("{device}")`.'


def _share(tallies: Sequence[Tally]) -> str:
    calls, served = sum(tally.calls for tally in tallies), sum(tally.served for tally in tallies)
    return f"{served} of {calls} ({100 * served // calls}%)"


def layer_table(sightings: Sequence[Sighting], census: Census) -> list[list[str]]:
    kinds = Counter((item.kind, item.operator, item.reason or census.lack(item.operator)) for item in sightings)
    rows = [[kind, str(count), operator, reason] for (kind, operator, reason), count in kinds.items()]
    return [["Layer", "Count", "ops.patch fuses it with", "Why not"], *rows]
