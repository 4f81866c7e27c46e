"""The forward keeps for the backward only what the gradients read, as torch does."""

import pytest

FORMULAS = {
    "turned": "a, b = x.chunk(2, -1)\ncat([-b, a], -1) * w",
    "added": "x + tanh(w)",
    "divided": "x + w * (7 // x.detach().long())",
    "layer": "gelu(x @ w.T)",
    "normed": "F.layer_norm(x, x.shape[-1:]) * w",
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
UNPACKED = """
    import os

    import torch
    from torch.nn.functional import gelu, layer_norm

    from ops.layer import layer
    from ops.normed import normed

    x, w, incoming = torch.randn(3, 5, 5, generator=torch.Generator().manual_seed(0))
    for ours, theirs in [(normed, lambda x, w: layer_norm(x, [5]) * w), (layer, lambda x, w: gelu(x @ w.T))]:
        leaves = [item.to(os.environ["OPGEN_DEVICE"]).requires_grad_() for item in (x, w)]
        with torch.autograd.graph.saved_tensors_hooks(lambda t: torch.stack([t, t * 0], -1), lambda t: t[..., 0]):
            result = ours(*leaves)
        found = [item.cpu() for item in torch.autograd.grad(result, leaves, incoming.to(result.device))]
        torch.testing.assert_close(found, list(torch.func.vjp(theirs, x, w)[1](incoming)), rtol=1e-4, atol=1e-4)
"""
SWING = "(x - x.mean(-1, keepdim=True)).cumsum(-1).abs().amax(-1)"
SWINGS = f"""
    import os

    import torch

    from ops.swing import swing

    x = torch.randn(8, 8192, generator=torch.Generator().manual_seed(0)).requires_grad_()
    found = torch.autograd.grad(swing(x.to(os.environ["OPGEN_DEVICE"])).sum(), x)
    torch.testing.assert_close(found, torch.autograd.grad({SWING}.sum(), x), rtol=1e-4, atol=1e-4)
"""
PEAK = """
    from itertools import accumulate

    import torch

    from ops.normed import normed

    x, w = torch.randn(256, 1024, requires_grad=True), torch.randn(1024, requires_grad=True)
    result = normed(x, w)
    with torch.profiler.profile(profile_memory=True) as profile:
        result.backward(x.detach())
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
    assert 1 <= peak / x.nbytes < 7.5, peak / x.nbytes
"""


@pytest.fixture(scope="module")
def workspace(shared_project):
    for name, formula in FORMULAS.items():
        tensors = 'tensors: {x: "float[rows, width]", w: "float[others, width]"}\n' * (name in ("layer", "looked_up"))
        schema = f"schema: {name}(Tensor x, Tensor w) -> Tensor\n"
        text = formula.replace("\n", "\n  ")
        spec = f"name: {name}\n{schema}{tensors}formula: |\n  {text}\nplatforms: [cpu, cuda, cambricon]\n"
        shared_project.write(f"specs/{name}.yaml", spec)
    shared_project.write("specs/swing.yaml", f"name: swing\nformula: {SWING}\nplatforms: [cuda]\n")
    shared_project.opgen("generate")
    return shared_project


@pytest.mark.parametrize("platform", ["cpu", "cuda", "cambricon"])
def test_a_tensor_that_no_gradient_reads_is_freed(workspace, platform):
    workspace.simulate(platform, SCRIPT)


@pytest.mark.parametrize("platform", ["cuda", "cambricon"])
def test_a_hook_may_give_a_kept_tensor_back_in_another_layout(workspace, platform):
    workspace.simulate(platform, UNPACKED)


def test_a_maximum_is_not_kept_if_the_backward_adds_its_candidates_up_again(workspace):
    workspace.simulate("cuda", SWINGS)


def test_a_kernel_of_torchs_operators_frees_its_values_as_it_goes(workspace):
    workspace.simulate("cpu", PEAK)
