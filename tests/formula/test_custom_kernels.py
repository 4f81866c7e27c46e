"""`kernel: custom`: the user's file starts as the generated source, and is theirs from then on."""

CALL = """
    import torch
    from ops.twice import twice

    x = torch.ones(3).to("mlu").requires_grad_()
    result = twice(x)
    result.sum().backward()
    print(result[0].item(), x.grad[0].item())
"""


def test_starts_from_the_generated_kernel_and_is_never_rewritten(project):
    project.opgen("new-op", "twice", "--formula", "2 * x", "-p", "cambricon")
    generated = project.read("generated/ops/twice/kernel/triton_level.py")

    project.edit("specs/twice.yaml", "cambricon:", "cambricon: {kernel: custom}")
    project.opgen("generate")
    assert project.read("specs/twice/cambricon.py") == generated[generated.index('"""') :]
    project.opgen("generate", "--check")
    assert project.simulate("cambricon", CALL).stdout.split() == ["2.0", "2.0"]

    project.edit("specs/twice/cambricon.py", "2.0 * x", "3.0 * x")
    edited = project.read("specs/twice/cambricon.py")
    project.edit("specs/twice.yaml", "2 * x", "x + x")
    project.opgen("generate", "--force")
    assert project.read("specs/twice/cambricon.py") == edited
    assert project.simulate("cambricon", CALL).stdout.split() == ["3.0", "2.0"]
    assert project.verify(status=1)["twice", "cambricon", "kernel_level"]["status"] == "fail"


def test_without_a_backward_the_reference_gives_the_gradient(project):
    project.write("specs/twice/reference.py", "def reference(x):\n    return 2 * x\n")
    project.write("specs/twice/cambricon.py", "def forward(target, x):\n    return x.detach() + x.detach()\n")
    spec = "name: twice\nschema: twice(Tensor x) -> Tensor\nrecipe: reference\nplatforms: {mlu: {kernel: custom}}\n"
    project.write("specs/twice.yaml", spec)
    project.opgen("generate")

    assert project.simulate("cambricon", CALL).stdout.split() == ["2.0", "2.0"]


def test_a_file_without_a_forward_is_a_spec_error(project):
    project.write("specs/twice/cpu.py", "def forwards(target, x): ...\n")
    project.write("specs/twice.yaml", "name: twice\nformula: 2 * x\nplatforms:\n  cpu: {kernel: custom}\n")

    assert "must define `forward(target, x)`" in project.opgen("generate", status=2).stderr


def test_an_ascend_c_kernel_hands_over_its_class(project):
    project.opgen("new-op", "twice", "--formula", "2 * x", "--dtype", "fp32", "-p", "ascend910b", "-p", "ascend910_93")
    project.edit("specs/twice.yaml", "ascend910b:", "ascend910b:\n    kernel: custom")
    assert "give both the same `kernel`" in project.opgen("generate", status=2).stderr

    project.edit("specs/twice.yaml", "ascend910_93:", "ascend910_93:\n    kernel: custom")
    project.opgen("generate")
    project.edit("specs/twice/ascendc/op_kernel/twice.h", "2.0f", "3.0f")
    project.opgen("generate")

    assert project.simulate("ascend910b", CALL.replace("mlu", "npu")).stdout.split() == ["3.0", "2.0"]
