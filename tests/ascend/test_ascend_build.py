"""`opgen build`, with stand-ins for CANN's tools that leave the files that a real build leaves."""

import os
import subprocess
import sys

import pytest

from opgen.verify.compiling.check import check_compile
from opgen.workspace.workspace import Workspace

TOOLS = {
    "cmake": """
        echo "$@" >> "$ASCEND_HOME_PATH/calls"
        [[ $1 == --build ]] || exit 0
        [[ $BROKEN ]] && echo "no core for it" && exit 3
        mkdir -p "$2"
        echo 'to=${2#*=}/vendors/opgen; mkdir -p "$to/bin"
              echo "export ASCEND_CUSTOM_OPP_PATH=$to" > "$to/bin/set_env.bash"' > "$2/custom_opp_linux.run"
    """,
    "nm": "echo $SYMBOLS",
    "builder": '[[ $1 == -c ]] && echo "$ASCEND_HOME_PATH/torch_npu" && exit; mkdir -p "$4"; touch "$4/binding.so"',
}
HEADER = "cann/torch_npu/include/third_party/op-plugin/op_plugin/include/npu_cpp_extension.h"
TYPES = ["OpgenGate", "OpgenGateGrad", "OpgenSquare", "OpgenSquareGrad"]
SET_ENV = "build/ascendc/ascend950/set_env.sh"


@pytest.fixture
def toolkit(project, opgen, monkeypatch):
    project.write("specs/gate.yaml", "name: gate\nformula: x * y\nplatforms: [ascend910b, ascend950]\n")
    project.write("specs/square.yaml", "name: square\nformula: x * x\nplatforms: [ascend950, cpu]\n")
    opgen("generate")
    project.write(HEADER, "")
    for name, text in TOOLS.items():
        project.write(f"cann/bin/{name}", f"#!/usr/bin/env bash\n{text}\n").chmod(0o755)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(project.root / "cann"))
    monkeypatch.setenv("PATH", str(project.root / "cann/bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHON", "builder")
    monkeypatch.setenv("SYMBOLS", " ".join(f"aclnn{name} aclnn{name}GetWorkspaceSize" for name in TYPES))


def refusal(project, platform="ascend950", status=1, **environment):
    return project.opgen("build", platform, status=status, environment=environment).stderr


def test_one_package_has_all_the_operators(project, toolkit, opgen):
    assert f"source {SET_ENV}" in opgen("build", "ascend950")

    assert [project.read("cann/calls").count(f"{name}:") for name in TYPES] == [1] * 4
    assert "OpgenGateGrad:opgen_gate_grad:arch35/opgen_gate_grad.cpp" in project.read("cann/calls")
    assert len(list(project.root.rglob("set_env.sh"))) == len(list(project.root.glob("build/*/*/opp/**/*.so"))) == 1
    opgen("generate", "--check")


def test_it_says_what_to_install(project, toolkit):
    assert "CANN 9: install" in refusal(project, ASCEND_HOME_PATH="")
    (project.root / HEADER).unlink()
    assert "torch-npu 2.10 or later" in refusal(project)
    assert not (project.root / "build").exists()


def test_it_stops_at_what_is_wrong(project, toolkit):
    assert "only Ascend C is built" in refusal(project, "cuda", status=2)
    assert "no operator has Ascend C on ascend910_93" in refusal(project, "ascend910_93", status=2)
    assert "does not export aclnnOpgenGate\n" in refusal(project, SYMBOLS="aclnnOpgenGateGetWorkspaceSize")
    assert not (project.root / SET_ENV).exists()
    project.write("build/ascendc/ascend910b/mine.txt", "mine")
    assert "no build has made" in refusal(project, "ascend910b")
    project.write("cann/lib64/libopapi_nn.so", "\0aclnnOpgenGateGetWorkspaceSize\0")
    assert "would hide" in refusal(project)
    project.edit("specs/gate.yaml", "x * y", "x + y")
    assert "run `opgen generate`" in refusal(project)


def test_a_failed_build_leaves_the_last_one(project, toolkit, opgen):
    opgen("build", "ascend950")
    assert "exits with code 3" in refusal(project, BROKEN="1")
    assert (project.root / SET_ENV).exists() and list(project.root.glob("build/*/*/opp/vendors/*/opgen.json"))


def test_the_compile_check_builds_where_cann_is(project, toolkit, monkeypatch):
    def check():
        workspace = Workspace.find(project.root)
        return check_compile(workspace.load()["gate"].port("ascend950"), workspace.package_folder("gate"), None)

    assert (check().status, check().evidence) == ("pass", "compiled")
    assert not (project.root / "build").exists()
    monkeypatch.setenv("BROKEN", "1")
    assert check().status == "fail" and "no core for it" in check().detail
    monkeypatch.delenv("ASCEND_HOME_PATH")
    assert check().status == "not-run"


def test_a_chip_gets_only_a_current_build_and_otherwise_the_way_to_one(project, toolkit, opgen):
    opgen("build", "ascend950")
    script = f"""
import os, subprocess, torch
from ops.gate.kernel import ascend950

def attempt():
    try:
        ascend950.forward(torch.ones(2), torch.ones(2))
    except (RuntimeError, OSError) as error:
        return str(error)

assert "is not built" in attempt() and "opgen build ascend950" in attempt()
shell = ["bash", "-c", "source {SET_ENV}; printf %s $ASCEND_CUSTOM_OPP_PATH"]
os.environ["ASCEND_CUSTOM_OPP_PATH"] = "/another/package:" + subprocess.check_output(shell, text=True)
assert "binding.so" in attempt(), "it should have tried to load the binding"
open("generated/opgen_runtime/ascendc/op_kernel/common/newer.h", "w").close()
assert "built from other sources" in attempt()
"""
    environment = {**os.environ, "PYTHONPATH": "generated"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=project.root, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
