"""A script to trace: a training step of a tiny family. With `--check`, it also runs on the workspace's kernels."""

import os
import sys

import torch
from families import assert_same, build, step


def train(model):
    results = step(model)
    # A larger epsilon, or the step of a gradient that is all rounding would be its sign.
    torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3).step()
    return results | {f"new {name}": item.detach().cpu() for name, item in model.named_parameters()}


family, device = sys.argv[1], os.environ["OPGEN_DEVICE"]
native = train(build(family, device))
if "--check" in sys.argv:
    import ops

    for is_patched in (False, True):
        model = build(family, device)
        assert not (is_patched and ops.patch(model).left)
        with ops.register_all() as registrations:
            assert_same(train(model), native)
        print(registrations.counter["n"], registrations.counter.get("reasons"))
