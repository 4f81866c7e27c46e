"""New operators on DTensors, against their formulas in torch on whole tensors."""

import itertools
import subprocess
import sys

import pytest
import torch
from ranks import on_ranks
from standin import DEVICE, assert_close, draw
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh

from ops.add_rms_norm import add_rms_norm
from ops.leading import leading
from ops.rms_norm import rms_norm
from ops.silu_mul import silu_mul
from ops.swiglu import swiglu
from ops.total import total

WHOLE = Replicate()


def normalised(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def gated(x, y):
    return torch.nn.functional.silu(x) * y


# Ours, torch's, and the arguments' shapes. Two ranks share 3 and 5 unevenly.
CALLS = [
    (rms_norm, normalised, [(2, 3, 4), (4,)]),
    (
        add_rms_norm,
        lambda x, residual, weight: (normalised(x + residual, weight), x + residual),
        [(3, 4), (3, 4), (4,)],
    ),
    (silu_mul, gated, [(2, 3, 5), (2, 1, 5)]),
    (swiglu, lambda x: gated(*x.chunk(2, -1)), [(3, 8)]),
    (total, lambda x: (x * x).sum(-1, keepdim=True), [(3, 4)]),
    (lambda x: leading(x, 1), lambda x: 2 * x[:1], [(4, 2)]),
    (lambda x: leading(x, 3), lambda x: 2 * x[:3], [(4, 2)]),
]


def outcome(function, leaves):
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    gradients = torch.autograd.grad(results, wanted, [2 * result.detach() for result in results])
    return [*results, *gradients]


def drawn(shapes):
    return [draw(*shape, seed=seed, requires_grad=True) for seed, shape in enumerate(shapes)]


def check(mesh, ours, torchs, shapes, placements, wanted=None):
    whole = [item.requires_grad_(not wanted or wanted[index]) for index, item in enumerate(drawn(shapes))]
    leaves = [distribute_tensor(item, mesh, way) for item, way in zip(whole, placements, strict=True)]
    for actual, expected in zip(outcome(ours, leaves), outcome(torchs, whole), strict=True):
        assert actual.shape == expected.shape
        assert_close(actual.full_tensor(), expected, rtol=1e-4, atol=1e-5)


def test_any_placement_gives_torchs_results_and_gradients():
    def run(rank):
        mesh = init_device_mesh(DEVICE, (2,))
        for ours, torchs, shapes in CALLS:
            choices = [[[WHOLE], *([Shard(axis)] for axis, size in enumerate(shape) if size > 1)] for shape in shapes]
            for placements in itertools.product(*choices):
                check(mesh, ours, torchs, shapes, placements)
        for wanted in ([True, False], [False, True]):
            check(mesh, *CALLS[0], [[Shard(1)], [WHOLE]], wanted)

    on_ranks(2, run)


def test_a_mesh_of_two_dimensions_and_a_rank_with_no_rows():
    def run(rank):
        check(init_device_mesh(DEVICE, (2, 2)), *CALLS[0], [[Shard(0), Shard(1)], [Shard(0), WHOLE]])
        check(init_device_mesh(DEVICE, (4,)), rms_norm, normalised, [(5, 4), (4,)], [[Shard(0)], [WHOLE]])

    on_ranks(4, run)


@pytest.mark.parametrize("prepare", [lambda function: function, torch.compile(backend="aot_eager", fullgraph=True)])
def test_sharded_rows_stay_where_they_are(prepare):
    def run(rank):
        mesh, (x, weight) = init_device_mesh(DEVICE, (2,)), drawn([(2, 6, 4), (4,)])
        leaves = distribute_tensor(x, mesh, [Shard(1)]), distribute_tensor(weight, mesh, [WHOLE])
        function = prepare(lambda x, weight: rms_norm(x, weight))
        with torch.profiler.profile() as profile:
            observed = outcome(function, leaves)
        assert [event.name for event in profile.events() if "c10d" in event.name] == []
        assert [item.placements for item in observed] == [(Shard(1),), (Shard(1),), (Partial(),)]
        assert_close(observed[2].full_tensor(), outcome(normalised, (x, weight))[2], rtol=1e-4, atol=1e-5)

    on_ranks(2, run)


def test_a_first_call_in_inference_mode_sums_a_partial_argument():
    def run(rank):
        x, weight = drawn([(3, 4), (4,)])
        mesh = init_device_mesh(DEVICE, (2,))
        arguments = DTensor.from_local(x + rank, mesh, [Partial()]), DTensor.from_local(weight, mesh, [WHOLE])
        with torch.inference_mode():
            result = rms_norm(*arguments)
        assert_close(result.full_tensor(), normalised(2 * x + 1, weight))

    on_ranks(2, run)


def test_a_plain_call_imports_neither_dtensor_nor_the_compiler():
    script = """if True:
        import sys, torch
        from ops.rms_norm import rms_norm

        rms_norm(torch.ones(2, 3, requires_grad=True), torch.ones(3)).sum().backward()
        assert not {"torch.distributed.tensor", "torch._inductor", "sympy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
