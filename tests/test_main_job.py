"""The three commands of the README, in an empty folder."""


def test_new_operator_and_port_verify_without_an_accelerator(project):
    project.opgen("new-op", "swish_gate", "--formula", "x * sigmoid(1.702 * x) * y", "-p", "cpu", "-p", "cambricon")
    project.opgen("add-platform", "embedding", "--platform", "ascend950")

    checks = project.verify("-p", "cambricon", "-p", "ascend950")

    for operator, platform in [("swish_gate", "cambricon"), ("embedding", "ascend950")]:
        for name in ("kernel_level", "op_level", "framework_level", "golden"):
            check = checks[operator, platform, name]
            assert (check["status"], check["evidence"]) == ("pass", "simulated")
