"""`kernel: custom`: the user's file starts as the generated source, and is theirs from then on."""

import pytest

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

    project.edit("specs/twice/cambricon.py", "out = 2 * x", "out = 3 * x")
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


def test_results_may_share_memory_and_lie_in_any_order(project):
    kernel = """
    def forward(target, x, y):
        return x, (x * 2).t().contiguous().t(), (x * 2).flatten().view(x.shape)

    def backward(target, needs, first, second, third, x, y):
        return first if not (second.any() or third.any()) else first + 2 * (second + third), None
    """
    project.write("specs/odd/cpu.py", kernel)
    project.write("specs/odd.yaml", "name: odd\nformula: x, x * 2, x * 2 + 0 * y\nplatforms: {cpu: {kernel: custom}}\n")
    project.opgen("generate")
    script = """
    import torch
    from ops.odd import odd

    x, y = torch.ones(2, 3, requires_grad=True), torch.ones(2, 3, requires_grad=True)
    results = odd(x, y)
    assert all(result.is_contiguous() for result in results)
    sum(result.mul_(3).sum() for result in results).backward()
    assert x.eq(1).all() and x.grad.eq(15).all()

    # This is what a compiled graph calls.
    incoming = [torch.ones(2, 3), torch.zeros(2, 3), torch.zeros(2, 3)]
    of_x, of_y = torch.ops.opgen_backward.odd_gradients(incoming, x.detach(), y.detach(), [True] * 3, [True, True])
    assert of_x.eq(1).all() and of_x.data_ptr() != incoming[0].data_ptr() and of_y.eq(0).all()
    """
    project.simulate("cpu", script)


def test_a_kept_buffer_and_a_backward_that_misreads_needs_fail(project):
    kernel = """
    KEPT = {}

    def forward(target, x, y):
        result = x + y
        return KEPT.setdefault((result.shape, result.dtype), result).copy_(result)

    def backward(target, needs, grad, x, y):
        return (grad.sum_to_size(x.shape), grad.sum_to_size(y.shape)) if needs[0] else (None, None)
    """
    project.write("specs/plus/cpu.py", kernel)
    project.write("specs/plus.yaml", "name: plus\nformula: x + y\ndtypes: [fp32]\nplatforms: {cpu: {kernel: custom}}\n")
    project.opgen("generate")
    script = """
    import pytest
    from ops.plus.kernel import custom_cpu
    from ops.plus.test import kernel_level, op_level

    with pytest.raises(AssertionError, match="two calls return the same memory"):
        kernel_level.run("cpu")
    custom_cpu.forward = lambda target, x, y: x + y
    with pytest.raises(AssertionError, match="argument 0 frozen"):
        op_level.run("cpu")
    """
    project.simulate("cpu", script)


@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [
        ("def forwards(target, x): ...", "forward(target, x)"),
        ("def forward(x): ...", "forward(target, x)"),
        ("def forward(*all): ...\ndef backward(target, grad, x): ...", "backward(target, needs, grad"),
    ],
)
def test_a_function_that_cannot_be_called_is_a_spec_error(project, opgen, kernel, wanted):
    project.write("specs/twice/cpu.py", kernel)
    project.write("specs/twice.yaml", "name: twice\nformula: 2 * x\nplatforms:\n  cpu: {kernel: custom}\n")

    line = kernel.count("\n") + 1
    assert f"specs/twice/cpu.py:{line}:1: a custom kernel must define `{wanted}" in opgen("generate", status=2)


def test_an_ascend_c_kernel_hands_over_its_class(project):
    project.opgen("new-op", "twice", "--formula", "2 * x", "--dtype", "fp32", "-p", "ascend910b", "-p", "ascend910_93")
    project.edit("specs/twice.yaml", "ascend910b:", "ascend910b:\n    kernel: custom")
    assert "give both the same `kernel`" in project.opgen("generate", status=2).stderr

    project.edit("specs/twice.yaml", "ascend910_93:", "ascend910_93:\n    kernel: custom")
    project.opgen("generate")
    project.edit("specs/twice/ascendc/op_kernel/twice.h", "2.0f", "3.0f")
    project.opgen("generate")

    assert project.simulate("ascend910b", CALL.replace("mlu", "npu")).stdout.split() == ["3.0", "2.0"]
