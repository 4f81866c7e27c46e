"""`register_a1`. The tests themselves are in simulated/registration.py."""

import pytest


@pytest.mark.parametrize("platform", ["cpu", "cambricon"])
def test_contract_holds_for_an_override_and_a_new_operator(project, opgen, platform):
    listed = [f"--platform={name}" for name in ("cpu", "cuda", "p800", "cambricon", "ascend910")]
    opgen("add-platform", "embedding", "rms_norm", "silu_mul", *listed)
    opgen("add-platform", "silu_mul", "--platform", "ascend950")
    opgen("new-op", "host_only", "--formula", "2 * x", "--platform", "cpu")
    project.run_tests(platform, "registration")
