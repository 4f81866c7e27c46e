"""The forward keeps for the backward only what the gradients read, as torch does."""

import pytest

FORMULAS = {
    "turned": "a, b = x.chunk(2, -1)\ncat([-b, a], -1) * w",
    "added": "x + tanh(w)",
    "divided": "x + w * (7 // x.detach().long())",
    "layer": "gelu(x @ w.T)",
    "looked_up": "w[(x.detach()[:, 1].sign() * 9 - 8).long()] + x",
}
SCRIPT = """
    import os
    import weakref

    import torch
    from torch.nn.functional import gelu

    from ops.added import added
    from ops.divided import divided
    from ops.layer import layer
    from ops.looked_up import looked_up
    from ops.turned import turned

    def is_kept(function, w_needs_gradient):
        leaf = torch.rand(4, 4).add(1).to(os.environ["OPGEN_DEVICE"]).requires_grad_()
        w, x = leaf.detach().cos().requires_grad_(w_needs_gradient), leaf * 2
        memory = weakref.ref(x.untyped_storage())
        result = function(x, w)
        del x
        kept, leaves = memory() is not None, [leaf, w][: 1 + w_needs_gradient]
        first = torch.autograd.grad(result.square().sum(), leaves, retain_graph=True)
        again = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(item.square().sum() for item in again), leaves)
        return kept, [item.cpu() for item in (*first, *second)]

    for ours, theirs, kept in [
        (turned, lambda x, w: torch.cat([-x[:, 2:], x[:, :2]], -1) * w, (False, True)),
        (added, lambda x, w: x + w.tanh(), (False, False)),
        (divided, lambda x, w: x + w * (7 / x.long()).floor(), (True, True)),
        (layer, lambda x, w: gelu(x @ w.T), (True, True)),
        (looked_up, lambda x, w: w[[1] * 4] + x, (True, True)),
    ]:
        for w_needs_gradient in (False, True):
            found, expected = ((torch.manual_seed(0), is_kept(item, w_needs_gradient))[1] for item in (ours, theirs))
            assert found[0] == kept[w_needs_gradient], (ours, w_needs_gradient)
            torch.testing.assert_close(found[1], expected[1], rtol=1e-4, atol=1e-4)
"""


@pytest.fixture(scope="module")
def workspace(shared_project):
    for name, formula in FORMULAS.items():
        tensors = 'tensors: {x: "float[rows, width]", w: "float[others, width]"}\n' * (name in ("layer", "looked_up"))
        schema = f"schema: {name}(Tensor x, Tensor w) -> Tensor\n"
        text = formula.replace("\n", "\n  ")
        spec = f"name: {name}\n{schema}{tensors}formula: |\n  {text}\nplatforms: [cpu, cuda, cambricon]\n"
        shared_project.write(f"specs/{name}.yaml", spec)
    shared_project.opgen("generate")
    return shared_project


@pytest.mark.parametrize("platform", ["cpu", "cuda", "cambricon"])
def test_a_tensor_that_no_gradient_reads_is_freed(workspace, platform):
    workspace.simulate(platform, SCRIPT)
