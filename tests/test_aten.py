"""`new-op --aten` with no formula: the table, the specs that it gives, and a slice of `make aten`."""

import re
import subprocess
import sys

import pytest
from conftest import REPOSITORY

from opgen.workspace.aten import offer

FOLDER = REPOSITORY / "tests" / "aten"
# FlagOS-OP's five, and one of each other kind.
SLICE = """
    gelu sigmoid _softmax native_layer_norm scatter_
    add pow div.Tensor_mode threshold
    eq masked_fill _to_copy fill_ atan2 silu_backward sum max topk index_select cat slice_backward
"""


@pytest.fixture(scope="module")
def workspace(shared_project):
    command = [sys.executable, FOLDER / "generate.py", shared_project.root, "cambricon", *SLICE.split()]
    subprocess.run(command, check=True, cwd=REPOSITORY, env={"PYTHONPATH": str(REPOSITORY), "PATH": ""})
    return shared_project


def test_a_seeded_slice_of_opinfo_gives_the_native_results_and_errors(workspace):
    printed = workspace.opgen("simulate", "cambricon", FOLDER / "sweep.py", "--calls", "16").stdout

    assert printed.count("ok aten_") == len(SLICE.split())
    assert "0 overloads never served, 0 faults" in printed


def test_calls_that_opinfo_lacks(workspace):
    workspace.run_tests("cambricon", "aten_calls")


def test_every_listed_operator_has_a_valid_spec(project, opgen):
    from opgen.cli.common import current_workspace
    from opgen.workspace.drafts import Request, new_spec

    listed = opgen("list", "--aten")
    overloads, operators = map(int, re.search(r"(\d+) overloads of (\d+) operators", listed).groups())
    assert overloads >= 250 and operators >= 150
    scratch, names = current_workspace(), set()
    for option, served in re.findall(r"(?m)^--aten (\S+) +(.+)", listed):
        (wanted,) = {offer(f"aten::{name}") for name in served.split()}
        assert wanted.aten == option and wanted.name not in names
        names.add(wanted.name)
        package = scratch.package(new_spec(scratch, Request(wanted.name, aten=option, platforms=["cuda"])))
        assert package.ports[0].kind == "triton"
        assert package.operator.overloads == tuple(f"aten::{name}" for name in served.split())


def test_an_overload_without_a_spec_has_a_reason():
    assert offer("aten::copy_").like == "copy_"
    assert "matrix product" in offer("aten::addmm").reason
    assert "no formula" in offer("aten::nonzero").reason


def test_an_operator_outside_the_table_gets_torchs_decomposition(project, opgen):
    opgen("new-op", "slopes", "--aten", "_prelu_kernel_backward", "-p", "cpu", "--dtype", "float32")

    assert "formula: " in project.read("specs/slopes.yaml")
    project.simulate("cpu", "from ops.slopes.test.op_level import run; run('cpu')")


def test_a_formula_that_leaves_out_dim_is_held_to_torch_along_every_one(project, opgen):
    opgen("new-op", "total", "--aten", "sum", "--formula", "sum(self)", "-p", "cpu", "--dtype", "float32")
    script = """
    import torch
    from ops.total import register_a1
    from ops.total.test.kernel_level import run

    run("cpu")
    x, counter = torch.randn(2, 3, 4), {}
    expected = x.sum((0, 2))
    with register_a1("CPU", counter):
        actual = x.sum((0, 2))
    torch.testing.assert_close(actual, expected)
    assert counter == {"n": 1}
    """
    project.simulate("cpu", script)


def test_verify_tries_each_overload(project, opgen):
    opgen("new-op", "step", "--aten", "addcdiv_", "-p", "cambricon", "--dtype", "float32")
    assert "formula: self + value * tensor1 / tensor2" in project.read("specs/step.yaml")
    script = "from ops.step.test.op_level import run; run('cambricon')"
    project.simulate("cambricon", script)

    project.edit("specs/step.yaml", "addcdiv_]", "addcmul_]")
    opgen("generate")
    assert "as aten::addcmul_" in project.simulate("cambricon", script, status=1).stderr
