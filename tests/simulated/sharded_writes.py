"""Operators that write, on DTensors. A written tensor keeps its placement, or the write would go to a copy."""

import pytest
import torch
from ranks import on_ranks
from standin import DEVICE, assert_close
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from written_arguments import CALLS, left_by, loss_of, ours, torchs

WHOLE, ROWS, COLUMNS = Replicate(), Shard(0), Shard(1)
SERVED = [
    ("descend", [ROWS, WHOLE, ROWS]),
    ("descend without momentum", [COLUMNS, ROWS]),
    ("descend", [WHOLE, ROWS, WHOLE]),
    ("store", [ROWS, COLUMNS, COLUMNS, COLUMNS, WHOLE]),
    ("add_norm_", [ROWS, ROWS, ROWS]),
    ("activate", [ROWS, WHOLE]),
    ("track", [WHOLE, WHOLE]),
]
REFUSED = [
    ("store", [WHOLE, WHOLE, ROWS, ROWS, WHOLE]),
    ("add_norm_", [COLUMNS, COLUMNS, WHOLE]),
    ("descend", [ROWS, ROWS, WHOLE]),
    ("track", [ROWS, ROWS]),
]


def distributed(call, placements):
    mesh = init_device_mesh(DEVICE, (2,))
    return [distribute_tensor(item, mesh, [way]) for item, way in zip(CALLS[call][0](), placements, strict=True)]


def with_gradient(function, arguments):
    leaf = arguments[0].requires_grad_()
    values = left_by(function, [leaf.clone(), *arguments[1:]])
    return [*values, *torch.autograd.grad(loss_of(values), leaf)]


def test_a_write_lands_in_the_tensor_or_is_refused():
    def run(rank):
        for call, placements in SERVED:
            for way in (left_by, with_gradient):
                observed, expected = way(ours(call), distributed(call, placements)), way(torchs(call), CALLS[call][0]())
                for actual, wanted in zip(observed, expected, strict=True):
                    assert_close(actual.full_tensor(), wanted, rtol=1e-4, atol=1e-5)
        for call, placements in REFUSED:
            with pytest.raises(RuntimeError, match="cannot write"):
                ours(call)(*distributed(call, placements))

    on_ranks(2, run)
