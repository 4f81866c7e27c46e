"""`new-op --aten`: our kernel serves what the formula covers, and the native kernel all the rest."""

import pytest


@pytest.mark.parametrize(
    ("name", "message"),
    [("norm", "--aten norm.Scalar"), ("gelu.Tensor", "--aten gelu.default"), ("sofmax", "did you mean `softmax`")],
)
def test_a_name_that_is_ambiguous_or_unknown_is_refused(project, name, message):
    assert message in project.opgen("new-op", "mine", "--aten", name, status=2).stderr
    assert project.snapshot() == {}


def test_calls_outside_the_formula_go_to_the_native_kernel(project):
    for name, aten, formula in [
        ("norm", "rms_norm", "input * rsqrt(mean(input * input) + eps) * weight"),
        ("soft", "aten::softmax.int", "e = exp(self - amax(self)); e / sum(e)"),
        ("smooth", "gelu", "gelu(self)"),
        ("plus", "add.Tensor", "self + alpha * other"),
    ]:
        project.opgen("new-op", name, "--aten", aten, "--formula", formula, "-p", "cambricon")
    script = """
    import importlib, pytest, torch
    import torch.nn.functional as F

    torch.manual_seed(0)
    x, weight = torch.randn(4, 6), torch.randn(6)
    calls = [
        ("norm", "n", lambda x, w: F.rms_norm(x, (6,), w, 1e-5)),
        ("norm", "fallback", lambda x, w: F.rms_norm(x, (6,), None, 1e-5)),
        ("norm", "fallback", lambda x, w: F.rms_norm(x, (6,), w)),
        ("norm", "n", lambda x, w: F.rms_norm(x, (4, 6), w.expand(4, 6), 1e-5)),
        ("soft", "n", lambda x, w: x.softmax(-1)),
        ("soft", "n", lambda x, w: x.softmax(1)),
        ("soft", "n", lambda x, w: x.softmax(0)),
        ("soft", "fallback", lambda x, w: x.softmax(-1, dtype=torch.float64)),
        ("smooth", "n", lambda x, w: F.gelu(x.t())),
        ("smooth", "fallback", lambda x, w: F.gelu(x, approximate="tanh")),
        ("smooth", "fallback", lambda x, w: F.gelu(x.double())),
        ("plus", "n", lambda x, w: torch.add(x, w, alpha=2)),
        ("plus", "n", lambda x, w: x + 0.1),
        ("plus", "n", lambda x, w: x + w.long()),
        ("plus", "n", lambda x, w: x.clone().add_(w, alpha=2)),
    ]
    for name, route, call in calls:
        ours, native, counter = x.to("mlu").requires_grad_(), x.clone().requires_grad_(), {}
        with importlib.import_module(f"ops.{name}").register_a1(counter=counter):
            result = call(ours, weight.to("mlu"))
        expected = call(native, weight)
        assert counter == {route: 1}, (name, route, counter)
        assert result.stride() == expected.stride()
        result.square().sum().backward(), expected.square().sum().backward()
        torch.testing.assert_close((result.cpu(), ours.grad.cpu()), (expected, native.grad))

    # The formula could broadcast this weight, but the native operator refuses it.
    with importlib.import_module("ops.norm").register_a1(), pytest.raises(RuntimeError, match="normalized_shape"):
        F.rms_norm(x.to("mlu"), (6,), weight[:1].to("mlu"), 1e-5)
    """
    project.simulate("cambricon", script)


def test_verify_holds_the_formula_to_the_native_operator(project):
    formula = "gelu(self, approximate='tanh')"
    project.opgen("new-op", "smooth", "--aten", "gelu", "--formula", formula, "-p", "cpu")

    wrong = project.verify(status=1)["smooth", "cpu", "op_level"]
    assert wrong["status"] == "fail"
    assert "native" in wrong["detail"]

    project.edit("specs/smooth.yaml", "dtypes:", "when: {approximate: tanh}\ndtypes:")
    project.opgen("generate")
    assert project.verify()["smooth", "cpu", "op_level"]["status"] == "pass"


def test_a_formula_that_is_right_only_at_the_default_fails(project):
    project.opgen("new-op", "plus", "--aten", "add.Tensor", "--formula", "alpha * self + other", "-p", "cpu")
    script = "from ops.plus.test.op_level import run; run('cpu')"

    assert "beside the native operator" in project.simulate("cpu", script, status=1).stderr


def test_without_a_formula_it_starts_as_a_delegate_that_verifies(project):
    project.opgen("new-op", "running_total", "--aten", "cumprod", "-p", "cambricon")

    check = project.verify()["running_total", "cambricon", "op_level"]

    assert check["status"] == "pass"
    assert "vendor's operator did not run" in check["detail"]


@pytest.mark.parametrize(
    ("aten", "way"),
    [("softmax.int", "--aten _softmax "), ("dropout", "--like dropout "), ("cumprod", "--formula")],
)
def test_a_delegate_says_how_to_get_a_kernel(opgen, aten, way):
    assert way in opgen("new-op", "mine", "--aten", aten, "-p", "cambricon")


def test_a_sort_verifies_with_its_out_overloads(project, opgen):
    opgen("new-op", "in_order", "--aten", "sort", "-p", "cpu", "--dtype", "float16")
    assert project.verify()["in_order", "cpu", "op_level"]["status"] == "pass"


def test_operators_with_an_out_or_a_list_verify_untouched(project, opgen):
    opgen("new-op", "add_into", "--aten", "nextafter.out", "-p", "cambricon", "-p", "cpu", "--dtype", "float32")
    opgen("new-op", "join", "--aten", "block_diag", "-p", "cambricon", "--dtype", "float32")

    checks = project.verify()

    levels = ("kernel_level", "op_level", "framework_level", "golden")
    assert {checks[name, "cambricon", level]["status"] for name in ("add_into", "join") for level in levels} == {"pass"}
    assert checks["add_into", "cpu", "performance"]["status"] == "pass"


def test_a_kernel_must_write_the_argument_that_it_is_given_to_write(project, opgen):
    opgen("new-op", "add_into", "--aten", "nextafter.out", "-p", "cpu", "--dtype", "float32")
    project.edit("specs/add_into.yaml", "delegate", "custom")
    project.write("specs/add_into/cpu.py", "def forward(target, self, other, out):\n    return self.nextafter(other)\n")
    opgen("generate")
    script = "from ops.add_into.test.kernel_level import run; run('cpu')"

    assert "the argument `out` that it writes" in project.simulate("cpu", script, status=1).stderr
