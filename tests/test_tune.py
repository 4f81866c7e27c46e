"""`opgen tune`, as far as it goes without a chip. tests/gpu/ runs all of it."""

from dataclasses import replace

import pytest

from opgen.verify import tuning
from opgen.verify.sites import Site, Sites

SPEC = """\
name: f
formula: x * rsqrt(mean(x * x))
platforms:
  cpu:
  cambricon: {tiling: {buffers: 3}}  # ours
bench: {shapes: [[3, 40]]}
"""


@pytest.fixture
def timed(project, opgen, monkeypatch):
    """Stands in for the chip: a function from a candidate to its microseconds, or to why it fails."""
    project.write("specs/f.yaml", SPEC)
    opgen("generate")

    def use(outcome):
        def measured(site, folder, listed, dtype):
            results = [outcome(item) for item in listed]
            fields = [{"failure": it} if isinstance(it, str) else {"microseconds": {"case": it}} for it in results]
            return [replace(item, **found) for item, found in zip(listed, fields, strict=True)]

        monkeypatch.setattr(Sites, "locate", lambda self, profile, device: Site("", 1))
        monkeypatch.setattr(tuning, "measured", measured)

    return use


def test_the_fastest_right_tiling_that_fits_is_written(project, opgen, timed):
    def outcome(candidate):
        tiling = candidate.tilings["tiling"]
        assert tiling["block"] * 4 * 3 * 3 <= 496 << 10
        return "a wrong result" if tiling["block"] == 2048 else tiling["block"] + tiling["programs"]

    timed(outcome)
    before = project.snapshot()
    assert "The fastest is `tiling: {block: 4096, programs: 64}`" in opgen("tune", "f", "-p", "mlu", "--dry-run")
    assert project.snapshot() == before
    assert "{block: 2048, programs: 64} fails: a wrong result" in opgen("tune", "f", "-p", "mlu")
    assert project.read("specs/f.yaml") == SPEC.replace("buffers: 3", "buffers: 3, block: 4096, programs: 64")
    assert "block=4096, programs=64" in project.read("generated/ops/f/kernel/cambricon.py")


@pytest.mark.parametrize(("outcome", "status"), [(lambda item: 99.0 if item.settings else 100.0, 0), (repr, 1)])
def test_noise_or_failure_changes_nothing(project, opgen, timed, outcome, status):
    timed(outcome)
    before = project.snapshot()
    opgen("tune", "f", "-p", "cambricon", status=status)
    assert project.snapshot() == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["f", "-p", "cambricon"], 1, "`torch_mlu` is not installed"),
        (["f", "-p", "cpu"], 2, "only a Triton or Ascend C kernel"),
        (["f", "-p", "cuda"], 2, "add-platform"),
        (["g", "-p", "cpu"], 2, "`g`"),
        (["f", "-p", "cambricon", "--dtype", "int8"], 2, "float16"),
    ],
)
def test_what_cannot_be_tuned_is_left_alone(project, opgen, timed, arguments, status, message):
    before = project.snapshot()
    assert message in opgen("tune", *arguments, status=status)
    assert project.snapshot() == before


def test_a_tiling_that_computes_wrongly_gets_no_time(project, timed):
    script = """
    from dataclasses import asdict
    from pathlib import Path
    from opgen_runtime.checks import tuning
    from opgen_runtime.checks.subject import Subject
    from opgen_runtime.checks.timing import Pace
    from opgen_runtime.launch import loops

    tuning._PACE = Pace(warmup=0, iterations=1, fewest=1)
    subject = Subject.at(Path("generated/ops/f").resolve(), "cambricon")
    own = asdict(subject.backend.TARGET.tiling)
    whole_tiles = loops.tiles
    loops.tiles = lambda size, tile: size // tile if tile == 16 else whole_tiles(size, tile)  # loses the tail
    candidates = [{"tiling": own}, {"tiling": own | {"block": 16, "capacity": 16}}]
    right, wrong = tuning.try_tilings(subject, subject.inputs.bench[:1], candidates)["trials"]
    assert not right["failure"] and len(right["microseconds"]) == 2, right
    assert wrong["failure"] and not wrong["microseconds"], wrong
    """
    project.simulate("cambricon", script)
