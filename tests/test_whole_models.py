"""`ops.register_all` and `ops.patch`."""

import json

import pytest
from conftest import REPOSITORY

CLAIMS = json.loads((REPOSITORY / "opgen/runtime/models/claims.json").read_bytes())


@pytest.fixture(scope="module")
def workspace(shared_project):
    specs = {
        "soft_cap": "schema: soft_cap(Tensor x, float cap) -> Tensor\nformula: cap * tanh(x / cap)\nreplaces: Soft*",
        "relu_mul": "formula: relu(gate) * up\nreplaces: gated_mlp",
        "own_tanh": "schema: aten::tanh(Tensor self) -> Tensor\nformula: tanh(self)",
        "other_tanh": "schema: aten::tanh(Tensor self) -> Tensor\nformula: 2 * sigmoid(2 * self) - 1",
    }
    for name, text in specs.items():
        shared_project.write(f"specs/{name}.yaml", f"name: {name}\n{text}\nplatforms: [cambricon]\n")
    shared_project.write("specs/host_only.yaml", "name: host_only\nformula: x + 1\nplatforms: [cpu]\n")
    shared_project.opgen("add-platform", *CLAIMS, "clone", "--platform", "cambricon")
    shared_project.opgen("generate")
    return shared_project


@pytest.mark.parametrize("topic", ["patching", "registering_all"])
def test_on_the_stand_in(workspace, topic):
    workspace.run_tests("cambricon", topic)


def test_both_calls_are_reachable_beside_an_index_that_is_not_opgens(project):
    project.write("pyproject.toml", '[tool.opgen]\noutput = "."\n')
    project.write("ops/__init__.py", "")
    project.write("ops/by_hand/definition.py", "raise ImportError")
    project.opgen("add-platform", "rms_norm", "--platform", "cpu")
    project.simulate(
        "cpu",
        """
        import sys
        import torch
        from ops.whole_model import patch, register_all

        class TinyRMSNorm(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight, self.eps = torch.nn.Parameter(torch.full([4], 3.0)), 1e-6

            def forward(self, x):
                return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight

        assert (without := patch(TinyRMSNorm(), exclude="rms_norm")).replaced == without.left == {}
        with register_all() as registrations, patch(norm := TinyRMSNorm()):
            assert norm(torch.full([2, 4], 5.0)).round().tolist() == [[3] * 4] * 2
        assert registrations.counter["served"] == {"rms_norm": 1} and "transformers" not in sys.modules
        """,
    )
