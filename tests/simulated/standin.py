"""The platform that these tests run beside. `Project.run_tests` starts them under `opgen simulate`."""

import os

import pytest
import torch

DEVICE = os.environ["OPGEN_DEVICE"]
PLATFORM = os.environ.get("OPGEN_SIMULATED", DEVICE)  # the CPU and a real GPU stand for themselves
BACKEND_KEY = "CPU" if PLATFORM == "cpu" else "PrivateUse1"
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def only_on(*platforms):
    return pytest.mark.skipif(PLATFORM not in platforms, reason=f"is about {', '.join(platforms)}")


def draw(*shape, dtype=torch.float32, seed=0, requires_grad=False):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(DEVICE, dtype).requires_grad_(requires_grad)


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype).to(DEVICE)


def exact(value):
    """A float64 copy on the host, with no history, for references to start from."""
    return value.detach().cpu().to(torch.float64, copy=True).requires_grad_(value.requires_grad)


def assert_close(actual, expected, **tolerances):
    """Within the rounding of `actual`'s dtype, with NaN in the same places."""
    expected = expected.detach().cpu().to(actual.dtype)
    torch.testing.assert_close(actual.detach().cpu(), expected, equal_nan=True, **tolerances)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)
