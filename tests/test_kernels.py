"""Tiled kernels: their plans here, and their behaviour in simulated/tiled_kernels.py."""

import re

import pytest

TINY = "platforms:\n  cambricon: {kernel: triton, tiling: {block: 16, programs: 3}}\n"


def test_kernels_have_none_of_the_known_faults(project, opgen):
    project.write("specs/capped.yaml", f"name: capped\nformula: silu(x) * y\n{TINY}")
    gather = "schema: lookup(Tensor ids, Tensor table) -> Tensor\nrecipe: gather\nroles: {table: table, indices: ids}"
    project.write("specs/lookup.yaml", f"name: lookup\n{gather}\n{TINY}")
    schema = "scaled(Tensor x, float factor) -> Tensor"
    opgen("new-op", "scaled", "--schema", schema, "--formula", "x * factor", "-p", "cpu", "-p", "cambricon")
    opgen("add-platform", "silu_mul", "embedding", "-p", "cpu", "-p", "cambricon")
    project.edit("specs/embedding.yaml", "cambricon: {kernel: delegate", "cambricon: {kernel: triton")
    opgen("generate")
    project.run_tests("cambricon", "tiled_kernels")


def tiles_of(project, opgen, inputs, entry):
    """The elements of the forward and backward tiles of a formula that needs all its inputs at once."""
    names = [f"x{index}" for index in range(inputs)]
    formula = f"({' + '.join(names)}) * ({' * '.join(reversed(names))})"
    project.write("specs/f.yaml", f"name: f\nformula: {formula}\nplatforms:\n  {entry}\n")
    plan = opgen("explain", "f", "--platform", entry.partition(":")[0])
    sums = re.findall(r"(\d+) elements × (\d+) live values × (\d+) B × (\d+) buffer", plan)
    assert len(sums) == 2, plan
    assert all(int(live) >= inputs for _, live, _, _ in sums)
    return [(int(block), int(block) * int(live) * int(width) * int(buffers)) for block, live, width, buffers in sums]


@pytest.mark.parametrize(
    ("entry", "kibibytes"),
    [
        ("cambricon: {kernel: triton}", 512 - 16),
        ("cambricon: {kernel: triton, tiling: {buffers: 3}}", 512 - 16),
        ("ascend910b: {kernel: triton}", 192 - 8),
        ("ascend910b: {kernel: triton, ub: {size: 64KiB, reserve: 8KiB}}", 64 - 8),
    ],
)
def test_tiles_shrink_to_fit_on_chip_memory_as_operands_grow(project, opgen, entry, kibibytes):
    few, many = (tiles_of(project, opgen, inputs, entry) for inputs in (2, 12))
    assert all(used <= kibibytes << 10 for _, used in few + many)
    assert all(larger > smaller for (larger, _), (smaller, _) in zip(few, many, strict=True))
