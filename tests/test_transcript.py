"""A formula's reference is its own text as plain torch, respelt only where the language is more lenient."""

import runpy

import pytest
import torch

X = torch.tensor([[-1.5, 0.0, 2.0, 2.0], [3.0, -0.25, 0.5, 1.0]], dtype=torch.bfloat16)


def reference_of(opgen, project, formula):
    opgen("new-op", "f", "--formula", formula, "-p", "cpu")
    return runpy.run_path(str(project.root / "generated/ops/f/reference.py"))["f_reference"]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("silu(x) * sum(x)", lambda x: torch.nn.functional.silu(x) * x.sum(-1, keepdim=True)),
        ("a, b = chunk(x, 2); a - amax(b)", lambda x: x[:, :2] - x[:, 2:].amax(-1, keepdim=True)),
        ("where(x > 0, 1.0, 0.5) * x", lambda x: torch.where(x > 0, x, x / 2)),
        ("where(x > 0, 1.0, 0.5)", lambda x: (0.5 + 0.5 * (x > 0)).to(x.dtype)),
        ("(1 - (x > 0)) * 0.5 * x", lambda x: x.clamp(max=0) / 2),
        ("x - (x > 1)", lambda x: x - (x > 1).to(x.dtype)),
        ("where(x, 2.0, x)", lambda x: torch.where(x != 0, 2.0, x)),
        ("maximum(0.25, x) * sqrt(4.0)", lambda x: x.clamp(min=0.25) * 2),
        ("clamp(x, 0, abs(x) / 2)", lambda x: x.relu() / 2),
        ("torch = x * 2; exp = exp(torch); exp", lambda x: (x * 2).exp()),
    ],
)
def test_values_and_dtypes(opgen, project, formula, expected):
    torch.testing.assert_close(reference_of(opgen, project, formula)(X), expected(X), rtol=0, atol=0)


def test_torch_decides_the_promotion(opgen, project):
    reference = reference_of(opgen, project, "x * exp(-(t - u) / 60)")
    result = reference(torch.ones(1, dtype=torch.float16), torch.tensor([1800000050]), torch.tensor([1800000000]))
    assert result.dtype == torch.float32 and result.item() == pytest.approx(0.4346, abs=1e-4)
