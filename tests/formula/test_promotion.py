"""Results have the dtype that torch gives them, step by step."""

import json

import pytest

FORMULAS = ["x * n + 1.5", "x * exp(n)", "x + n * 0.5", "x + n * 2 + 0.5", "x + n / 2", "sigmoid(x + n)"]

SCRIPT = """
    import itertools, json, os, sys, torch
    from ops.mixed import mixed
    from ops.mixed.reference import mixed_reference

    dtypes = [torch.bfloat16, torch.float16, torch.float32, torch.int32]
    for x_dtype, n_dtype, shape in itertools.product(dtypes[1:], dtypes, [(), (3,)]):
        x, n = torch.tensor([1, 2, 3], dtype=x_dtype), torch.full(shape, 2, dtype=n_dtype)
        results = mixed(x.to(os.environ["OPGEN_DEVICE"]), n.to(os.environ["OPGEN_DEVICE"]))
        for text, result, reference in zip(json.loads(sys.argv[1]), results, mixed_reference(x, n), strict=True):
            expected = eval(text, vars(torch), {"x": x, "n": n})
            assert result.dtype == reference.dtype == expected.dtype, (text, x_dtype, n_dtype, shape, result.dtype)
            torch.testing.assert_close(result.cpu(), expected, rtol=2e-2, atol=0)
"""


@pytest.mark.parametrize("platform", ["cpu", "cambricon"])
def test_integers_and_tensors_without_dimensions(project, platform):
    project.opgen("new-op", "mixed", "--formula", ", ".join(FORMULAS), "--platform", platform)

    project.simulate(platform, SCRIPT, json.dumps(FORMULAS))
