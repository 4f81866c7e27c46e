"""What only a real GPU shows: compiled kernels, the fast launcher, streams, graphs and asserts."""

import math
import os
import shutil
import subprocess
import sys

import on_cuda
import pytest
import torch
from on_cuda import NEEDS_CUDA, REFERENCES, assert_close, check, inputs_of, normal, ours, with_gradients

pytestmark = NEEDS_CUDA
EACH_OPERATOR = pytest.mark.parametrize("name", REFERENCES)

EACH_CALL = pytest.mark.parametrize(
    ("name", "shape"), [*((name, (2000, 256)) for name in REFERENCES), ("embedding", (70000, 1024))]
)


def assert_identical(found, wanted):
    assert all(torch.equal(first, second) for first, second in zip(found, wanted, strict=True))


@EACH_OPERATOR
@pytest.mark.parametrize("shape", [(4001, 33), (9001, 100), (700, 5000), (1100, 20001), (5, 40000), (1100, 33000)])
def test_results_and_gradients(name, shape):
    check(name, inputs_of(name, *shape))


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
@pytest.mark.parametrize("columns", [257, 768, 3071, 3073, 5120, 6152])
def test_rows_that_leave_part_of_their_tile_out(name, columns):
    x, *rest = inputs_of(name, 601, columns)
    check(name, [x, *rest])
    check(name, [x.t().contiguous().t(), *rest])


@pytest.mark.parametrize("rows", [50, 140000])
@pytest.mark.parametrize("count", [1, 1023, 1024, 32767, 32768])
def test_every_row_of_a_table_gets_its_gradient(rows, count):
    table, ids = normal(rows, 64), (rows ** torch.rand(count, device="cuda")).long() - 1
    torch.full_like(table, math.nan)  # what the allocator hands out next
    check("embedding", [table, ids])


@pytest.mark.parametrize("columns", [100, 40000])
def test_nan_and_infinity_pass_through_the_hardware_maximum(columns):
    x = normal(5, columns)
    x[0, 1], x[1, -1], x[2, :-3], x[3] = math.nan, math.inf, -math.inf, -math.inf
    assert_close(ours("softmax")(x), x.double().softmax(-1))


def test_a_subnormal_probability_is_not_flushed_to_zero():
    x = torch.tensor([[0.0, -80.0, -90.0, -200.0]], device="cuda")
    torch.testing.assert_close(ours("softmax")(x).double(), x.double().softmax(-1), rtol=1e-4, atol=1e-45)


@EACH_OPERATOR
def test_a_cached_launch_is_not_reused_for_a_misaligned_tensor(name):
    inputs = inputs_of(name, 64, 256)
    check(name, inputs)
    shifted = [item.new_empty(item.numel() + 1).as_strided(item.shape, item.stride(), 1).copy_(item) for item in inputs]
    check(name, shifted)
    check(name, inputs)


@EACH_CALL
def test_a_side_stream_repeats_every_bit_and_waits_for_nothing(name, shape):
    inputs = inputs_of(name, *shape)
    expected = with_gradients(ours(name), inputs)
    late = [torch.zeros_like(item) for item in inputs]
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    torch.use_deterministic_algorithms(True)
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)  # a launch on any other stream would read zeros
            found = with_gradients(ours(name), [item.copy_(value) for item, value in zip(late, inputs, strict=True)])
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.use_deterministic_algorithms(False)
    torch.cuda.synchronize()
    assert_identical(found, expected)


@EACH_CALL
def test_a_captured_graph_replays_on_new_values(name, shape):
    static, fresh = inputs_of(name, *shape), inputs_of(name, *shape)
    expected, graph = with_gradients(ours(name), fresh), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = with_gradients(ours(name), static)
    for item, value in zip(static, fresh, strict=True):
        item.copy_(value)
    graph.replay()
    assert_identical(found, expected)


def test_each_replay_of_dropout_draws_a_new_mask():
    x, graph = normal(256, 256), torch.cuda.CUDAGraph()
    ours("dropout")(x, 0.5, True)
    with torch.cuda.graph(graph):
        _, mask = ours("dropout")(x, 0.5, True)
    graph.replay()
    first = mask.clone()
    graph.replay()
    assert abs((first == mask).float().mean() - 0.5) < 0.01


@pytest.mark.parametrize("index", [3, -1, 2**32])
def test_a_bad_index_is_a_device_side_assert(index):
    """The assert ends the process's use of the GPU, so it gets a process of its own."""
    script = (
        "import torch; from on_cuda import normal, ours; table = normal(3, 5)\n"
        f"for last in 2, {index}:\n"
        "    ours('embedding')(table, torch.tensor([0, last], device='cuda')); torch.cuda.synchronize(); print(last)"
    )
    folder = on_cuda.OUTPUT.parent / "tests" / "gpu"
    result = subprocess.run([sys.executable, "-uc", script], cwd=folder, capture_output=True, text=True, check=False)
    assert result.stdout.split()[0] == "2" and result.returncode
    assert "device-side assert" in result.stderr and "index out of range" in result.stdout + result.stderr


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_no_kernel_reads_or_writes_outside_its_tensors():
    command = ["compute-sanitizer", "--error-exitcode", "9", sys.executable, on_cuda.__file__]
    # Without the cache, each tensor is an allocation of its own, whose edges the sanitizer knows.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "every kernel ran" in result.stdout and "ERROR SUMMARY: 0 errors" in result.stdout


def test_tune_replaces_a_slow_tiling(project):
    spec = (
        "name: f\nformula: x * y\nplatforms:\n  cuda: {tiling: {block: 16}}  # slow\nbench: {shapes: [[1024, 1024]]}\n"
    )
    project.write("specs/f.yaml", spec)
    project.opgen("generate")
    table = project.opgen("tune", "f", "--platform", "cuda").stdout
    assert "as it is" in table and "fails" not in table
    assert "block: 16}" not in project.read("specs/f.yaml") and "# slow" in project.read("specs/f.yaml")
    project.opgen("generate", "--check")
