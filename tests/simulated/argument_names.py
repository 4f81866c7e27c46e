"""Operators whose arguments have the names of generated code's own variables. See test_names.py for their specs."""

import importlib
from pathlib import Path

import pytest
import torch
from standin import DEVICE, assert_close, exact


def expected_of(x, y, *others):
    return x * y.sigmoid() / x.tanh().sum(-1, keepdim=True) + y * sum(n * item for n, item in enumerate(others, 2))


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("name", sorted(path.stem for path in Path("specs").glob("f*.yaml")))
def test_every_route_takes_the_arguments_by_name(name, device):
    function = getattr(importlib.import_module(f"ops.{name}"), name)
    torch.manual_seed(0)
    arguments = {
        item.name: 0.5 + index if str(item.type) == "float" else (torch.rand(2, 3) + 0.5).to(device).requires_grad_()
        for index, item in enumerate(getattr(torch.ops.opgen, name).default._schema.arguments)
    }
    tensors = {key: value for key, value in arguments.items() if torch.is_tensor(value)}
    scalars = {key: value for key, value in arguments.items() if key not in tensors}
    wide = [exact(value) for value in tensors.values()]
    expected = expected_of(*wide, *scalars.values())
    gradients = torch.autograd.grad(expected.sum(), wide)

    for create_graph in (False, True):  # the fused backward, and then the reference
        out = function(**arguments)
        assert_close(out, expected)
        found = torch.autograd.grad(out.sum(), list(tensors.values()), create_graph=create_graph)
        assert_close(torch.stack(found), torch.stack(gradients))
    with torch.inference_mode():
        assert_close(function(**arguments), expected)
    assert function(*(value.to("meta") for value in tensors.values()), **scalars).shape == (2, 3)
    assert_close(torch.vmap(lambda *rows: function(*rows, **scalars))(*tensors.values()), expected)
