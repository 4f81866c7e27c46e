"""`explain --ir` shows the programs, and the tile IR of exactly the kernels that the port has."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("platform", ["cuda", "p800"])
@pytest.mark.parametrize("name", ["layer_norm", "dropout"])
def test_it_lists_each_kernel_of_the_port(project, opgen, name, platform):
    listing = opgen("explain", name, "-p", platform, "--no-cost", "--ir")
    assert listing.startswith(opgen("explain", name, "-p", platform, "--no-cost")) and not project.snapshot()

    opgen("add-platform", name, "-p", platform)
    (module,) = project.root.glob(f"generated/ops/{name}/kernel/triton_*.py")
    kernels = re.findall(r"@triton.jit\ndef (\w+)", module.read_text("utf-8"))
    assert re.findall(r"^Kernel (\w+)", listing, re.MULTILINE) == kernels
    assert ("Backward program" in listing) == any("backward" in kernel for kernel in kernels)


def test_each_branch_has_its_program_and_an_operator_may_have_none(opgen):
    schema = "f(Tensor x, Tensor? bias) -> Tensor"
    opgen("new-op", "f", "--schema", schema, "--formula", "-x if bias is None else x + bias", "-p", "cpu")

    titles = re.findall(r"^Forward program, (.*)", opgen("explain", "f", "-p", "cpu", "--ir"), re.MULTILINE)
    assert sorted(titles) == ["bias is None", "bias is not None"]
    assert "no IR" in opgen("explain", "detach", "-p", "cpu", "--ir")


def test_no_other_command_pays_for_the_printers():
    script = "import sys, opgen.cli; assert 'opgen.schedule.printer' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
