"""`verify --package` on small hand-written packages, sound and with faults planted in them."""

import pytest

from opgen.verify.handwritten.static import check_platform_docs

REGISTER = """
import sys
from pathlib import Path

import torch

if __package__:
    from .kernel.torch_level import backward, forward
else:
    sys.path.insert(0, str(Path(__file__).parent))
    from kernel.torch_level import backward, forward

PLATFORMS = ("cambricon", "cpu")
_LIB = None


class Silu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return forward(x)

    @staticmethod
    def backward(context, grad):
        return backward(grad, *context.saved_tensors)


def register_a1(dispatch_key="AutogradPrivateUse1", counter=None, platform=None):
    global _LIB
    if platform not in PLATFORMS:
        raise RuntimeError(f"unknown platform {platform}")

    def silu_aten(x):
        if counter is not None:
            counter["n"] = counter.get("n", 0) + 1
        return Silu.apply(x)

    _LIB = torch.library.Library("aten", "IMPL")
    backend = dispatch_key.removeprefix("Autograd")
    for key in ("Autograd" + backend, backend):
        _LIB.impl("silu", silu_aten, key)
    return _LIB
"""
KERNEL = """
import torch
from flag_gems.runtime import torch_device_fn


def forward(x):
    with torch_device_fn.device(x.device):
        out = (x.float() * x.float().sigmoid()).to(x.dtype)
    return out


def backward(grad, x):
    gate = x.float().sigmoid()
    return (grad * gate * (1 + x * (1 - gate))).to(x.dtype)
"""
FILES = {
    "README.md": "# silu\n\nSee the [report](REPORT.md#results).\n",
    "REPORT.md": '<a id="results"></a>\n\n## Results\n',
    "__init__.py": "from .register import register_a1\n",
    "reference.py": "from torch.nn.functional import silu as silu_reference\n",
    "example.py": "print('silu')\n",
    "test/op_level.py": "def run(profile): ...\n",
    "register.py": REGISTER,
    "kernel/torch_level.py": KERNEL,
}


@pytest.fixture
def verify(project):
    for name, text in FILES.items():
        project.write(f"ops/silu/{name}", text)

    def run(*edits, status=1, platform="cambricon"):
        for name, old, new in edits:
            project.edit(f"ops/silu/{name}", old, new)
        before = project.snapshot()
        checks = project.verify("--package", "ops/silu", "--platform", platform, status=status)
        assert project.snapshot() == before
        return {name: (check["status"], check["detail"]) for (_, _, name), check in checks.items()}

    return run


def assert_fails(check, *phrases):
    status, detail = check
    assert status == "fail"
    assert [phrase for phrase in phrases if phrase not in detail] == [], detail


def test_a_sound_package_passes_and_its_own_levels_are_not_run(verify):
    checks = verify(status=0)
    assert {name: status for name, (status, _) in checks.items()} == {
        **dict.fromkeys(("files", "packaging", "platform_docs", "op_level"), "pass"),
        **dict.fromkeys(("kernel_level", "framework_level"), "not-run"),
    }
    assert "aten::silu" in checks["op_level"][1]


def test_faults_of_registration_are_each_named_with_a_cure(verify):
    checks = verify(
        ("register.py", "    global _LIB\n", ""),
        ("register.py", '("Autograd" + backend, backend)', "[dispatch_key]"),
        ("register.py", "Silu.apply(x)", "forward(x.detach())"),
        ("register.py", 'counter["n"] = counter.get("n", 0) + 1', 'counter["n"] += 1'),
        ("register.py", "counter=None, platform=None", "platform=None, counter=None"),
    )
    assert_fails(checks["op_level"], "garbage collection", "module global", "an empty `counter`")
    assert_fails(checks["op_level"], "never reached under inference_mode;", "both AutogradPrivateUse1 and PrivateUse1")
    assert_fails(checks["op_level"], "no grad_fn", "torch.autograd.Function")
    assert_fails(checks["packaging"], "platform=None, counter=None", "callers expect")
    assert "values are wrong" not in checks["op_level"][1]


def test_faults_of_the_kernel_are_found_although_one_load_mode_is_broken(verify):
    checks = verify(
        ("kernel/torch_level.py", "    return out\n", "    out.view(-1)[65536:] = 0\n    return out\n"),
        ("kernel/torch_level.py", "(1 + x * (1 - gate))", "(1 + x * gate)"),
        ("register.py", "if __package__:", "if False:"),
        ("register.py", "sys.path.insert(0, str(Path(__file__).parent))", "pass"),
    )
    assert_fails(checks["op_level"], "values are wrong", "float32[70001]", "gradients are wrong")
    assert_fails(checks["op_level"], "raises where the native operator does not", "kernel/torch_level.py:8")
    assert_fails(checks["packaging"], "loaded as a package: it does not load", "No module named 'kernel'", "relatively")


def test_a_kernel_that_crashes_fails_and_the_other_checks_still_report(verify, project):
    project.write("ops/silu/kernel/ascend910.py", "my_op = 1\n")
    (project.root / "ops/silu/REPORT.md").unlink()
    crash = "    if x.numel() > 9999:\n        __import__('os')._exit(0)\n    return out\n"
    checks = verify(("kernel/torch_level.py", "    return out\n", crash))
    assert_fails(checks["op_level"], "float32[70001]", "exited with code 0")
    assert_fails(checks["files"], "REPORT.md is missing", "ascend910.py still has the template's `my_op`")
    assert_fails(checks["platform_docs"], "PLATFORM.md is missing", "MERGE.md is missing", "links to REPORT.md#results")
    assert checks["packaging"][0] == "pass"


def test_links_are_held_to_the_rule_of_their_ci(project):
    project.write("other page.md", '## Heading\n<a id="Spot"></a>\n')
    project.write("other.md", '## Heading\n<a id="Spot"></a>\n')
    right = "[a](other.md#Spot) [b](#own) [c](https://example.com/x#y)\n```\n[d](fenced.md)\n```\n## Own\n"
    project.write("README.md", right)
    assert check_platform_docs(project.root, []).status == "pass"
    for link in ("[a](other.md#heading)", "[a](other.md#spot)", "`table[i](x)`", "[a](other%20page.md)"):
        project.write("README.md", right + link)
        assert check_platform_docs(project.root, []).status == "fail", link


@pytest.mark.parametrize(
    ("parameters", "key", "is_sound"),
    [
        ("dispatch_key='AutogradCUDA', counter=None, platform=None", "AutogradCUDA", True),
        ("dispatch_key='AutogradPrivateUse1', counter=None, platform=None, impl=None", "AutogradCUDA", True),
        ("dispatch_key='AutogradCUDA', counter=None, platform=None", "AutogradPrivateUse1", False),
        ("dispatch_key='AutogradCUDA', counter=None, platform=None, *, impl", "AutogradCUDA", False),
    ],
)
def test_the_default_key_may_be_the_chips_own(parameters, key, is_sound):
    from opgen.verify.handwritten.tasks import faults_of_signature

    assert (faults_of_signature(eval(f"lambda {parameters}: None"), [key]) == []) == is_sound


def test_a_package_for_the_p800_loads_with_its_own_default_key(verify):
    edits = [("register.py", '="AutogradPrivateUse1"', '="AutogradCUDA"'), ("register.py", '"cambricon"', '"p800"')]
    assert verify(*edits, status=0, platform="p800")["packaging"][0] == "pass"


def test_a_name_without_its_overload_is_never_called(verify):
    checks = verify(("register.py", 'impl("silu"', 'impl("softmax"'))
    assert_fails(checks["op_level"], "never called", "`softmax.int`")


def test_an_operator_that_cannot_be_registered_is_not_judged(verify):
    checks = verify(("register.py", "    global _LIB\n", "    raise NotImplementedError('no kernel')\n"), status=0)
    assert checks["op_level"] == ("not-run", "register_a1 says that the operator cannot be registered: no kernel")


@pytest.mark.parametrize("arguments", [["nowhere", "-p", "cpu"], ["."], [".", "-p", "cpu", "--record"]])
def test_bad_usage(project, arguments):
    assert "--package" in project.opgen("verify", "--package", *arguments, status=2).stderr
