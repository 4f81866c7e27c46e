"""Finding the fastest tiling of one operator: on a chip that is present or, for Ascend C, by the cost model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from opgen.backends.package import Port
from opgen.errors import BlockedError, InputError
from opgen.verify.modelled import modelled_costs
from opgen.verify.sites import Site
from opgen.workspace.porting import with_settings
from opgen.workspace.workspace import SpecSource, Workspace

NOISE = 0.02  # a smaller gain is no reason to change a spec
_BLOCK_FACTORS = (1 / 4, 1 / 2, 1, 2, 4, 8)


@dataclass(frozen=True)
class TilingTrial:
    settings: Mapping[str, int]  # for the spec's `tiling`; empty for the spec as it is
    source: SpecSource
    tilings: Mapping[str, Mapping[str, int]]
    microseconds: Mapping[str, float] = field(default_factory=dict)
    cycles: Mapping[str, float] = field(default_factory=dict)  # modelled, in their place
    failure: str = ""

    @property
    def figures(self) -> Mapping[str, float]:
        return self.microseconds or self.cycles

    @property
    def score(self) -> float:
        return float("inf") if self.failure else geometric_mean(self.figures.values())


def candidates(workspace: Workspace, source: SpecSource, port: Port) -> list[TilingTrial]:
    """The spec as it is, and then each other tiling that its plan accepts."""
    if port.kind not in ("triton", "ascendc", "custom") or not port.kernel.tilings or port.profile.tiling is None:
        kinds = "only a Triton or Ascend C kernel can be tuned"
        raise InputError(f"{kinds}, and {source.name} has `{port.kind}` on {port.name}")
    found, plans = [TilingTrial({}, source, port.kernel.tilings)], [_plan(port)]
    for settings in _compiled_settings(port) if port.is_ascend_c else _settings(port):
        draft = with_settings(workspace, source, port.name, {"tiling": settings})
        with suppress(InputError):  # the tile does not fit
            planned = workspace.package(draft).port(port.name)
            assert planned
            if _plan(planned) not in plans:
                found.append(TilingTrial(settings, draft, planned.kernel.tilings))
                plans.append(_plan(planned))
    return found


def _plan(port: Port) -> object:
    """Ascend C's layout of UB shows only in its description."""
    return port.kernel.bindings if port.is_ascend_c else port.kernel.tilings


def _compiled_settings(port: Port) -> Iterator[dict[str, int]]:
    """The model knows nothing that would make fewer cores faster, so it leaves their number alone."""
    defaults = port.platform.tiling_defaults
    for buffers in (1, 2, 3):
        yield {"buffers": buffers}
    for factor in _BLOCK_FACTORS[:4]:
        yield from ({"block": int(defaults.block * factor), "buffers": buffers} for buffers in (1, 2))


def _settings(port: Port) -> Iterator[dict[str, int]]:
    """Beside the tile's size, a chip with warps is sensitive to their number, and any other to that of programs."""
    defaults = port.platform.tiling_defaults
    if lanes := defaults.elements_per_warp:
        others = [{"elements_per_warp": count} for count in (max(lanes // 2, 1), lanes, lanes * 2)]
    else:
        others = [{"programs": max(defaults.programs // share, 1)} for share in (1, 8, 64)]
    for factor in _BLOCK_FACTORS:
        yield from ({"block": max(int(defaults.block * factor), 1), **other} for other in others)


def measured(site: Site, folder: str, listed: Sequence[TilingTrial], dtype: str) -> list[TilingTrial]:
    answer = site.ask("tunings", folder=folder, dtype=dtype, candidates=[item.tilings for item in listed])
    if not answer.passed:
        raise BlockedError(f"tuning failed, and nothing was changed: {answer.detail}")
    return [replace(item, **trial) for item, trial in zip(listed, answer.report["trials"], strict=True)]


def modelled(workspace: Workspace, platform: str, listed: Sequence[TilingTrial], dtype: str) -> Iterator[TilingTrial]:
    """Each is compiled and run on the model, so one that breaks a rule of the chip fails."""
    for candidate in listed:
        package = workspace.package(candidate.source)
        port = package.port(platform)
        assert port
        try:
            costs = modelled_costs(workspace, package, port, dtype)
        except BlockedError as error:
            yield replace(candidate, failure=str(error))
        else:
            yield replace(candidate, cycles={call: max(cost.cycles, 1) for call, cost in costs})


def winner(trials: Sequence[TilingTrial]) -> TilingTrial:
    current, best = trials[0], min(trials, key=lambda item: item.score)
    if best.failure:
        raise BlockedError(f"every tiling fails, and nothing was changed: {current.failure}")
    return best if best.score < current.score * (1 - NOISE) else current
