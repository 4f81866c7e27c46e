"""`opgen export`, into a stand-in for a checkout of ops-nn."""

import re
import shutil
import subprocess

import pytest

from opgen.sim.ascend.layout import layout_faults
from opgen.sim.ascend.model import ChipModel
from opgen.sim.environment import ascendc_settings
from opgen.workspace.workspace import Workspace

SPEC = "name: gate\nformula: x * sigmoid(x) * y\nplatforms: [ascend910b, ascend910_93, ascend950]\n"
FOLDER = "ops-nn/experimental/activation/opgen_gate"
# Walks the folders as ops-nn does, and prints what they ask of its functions.
OPS_NN = """
cmake_minimum_required(VERSION 3.16)
project(ops_nn NONE)
foreach(name add_kernel_sources add_modules_sources add_graph_plugin_sources add_modules_ut_sources AddOpTestCase)
    file(WRITE ${CMAKE_BINARY_DIR}/${name}.cmake "function(${name})\\nmessage(\\"${name} \\${ARGN}\\")\\nendfunction()")
    include(${CMAKE_BINARY_DIR}/${name}.cmake)
endforeach()
file(GLOB listings experimental/*/opgen_gate/*/CMakeLists.txt)
foreach(listing IN LISTS listings)
    get_filename_component(folder ${listing} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
"""


@pytest.fixture
def export(project, opgen):
    project.write("specs/gate.yaml", SPEC)
    project.write("ops-nn/CMakeLists.txt", OPS_NN)
    project.write("ops-nn/cmake/variables.cmake", 'set(OP_CATEGORY_LIST "activation" "norm")\n')
    project.write("ops-nn/experimental/activation/gate/op_host/gate_def.cpp", "OP_ADD(Gate);\n")
    return lambda *names, status=0: opgen("export", *(names or ["gate"]), "--to", "ops-nn", status=status)


@pytest.mark.parametrize("platform", ["ascend910b", "ascend950"])
def test_a_folder_is_whole_and_passes_its_unit_tests(project, export, platform):
    export()
    assert not (project.root / "generated").exists()

    model = ChipModel(**ascendc_settings(Workspace.find(project.root).profiles[platform]))
    outcomes = dict(model.unit_tests(project.root / FOLDER))
    assert len(outcomes) >= 5 and not any(outcomes.values()), outcomes


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize(
    ("soc", "source", "tested"),
    [("ascend910_93", "opgen_gate.cpp", "ascend910_9391"), ("ascend950", "arch35/opgen_gate.cpp", "ascend950pr_9599")],
)
def test_cmake_finds_the_source_and_the_unit_tests_of_the_soc(project, export, soc, source, tested):
    export()
    options = [f"-DASCEND_COMPUTE_UNIT={soc}", "-DOP_KERNEL_UT=ON", "-DOP_HOST_UT=ON"]
    result = subprocess.run(["cmake", "-B", "b", *options], cwd=project.root / "ops-nn", capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert re.findall(rf"KERNEL_SRC;(\S+);COMPUTE_UNITS.*;{soc}\b", result.stderr) == [source]
    assert (project.root / FOLDER / "op_kernel" / source).is_file()
    assert re.findall(r"AddOpTestCase opgen_gate;(\w+)", result.stderr) == [tested]
    assert "add_modules_ut_sources" in result.stderr


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("mkdir standalone; touch standalone/CMakeLists.txt", "would configure standalone/"),
        ("rm tests/CMakeLists.txt", "passes over tests/"),
        ("sed -i s/OpgenGate/Gate/ op_host/config/*/*", "in a folder gate/"),
        ("mv op_host/opgen_gate_def.cpp op_host/gate_def.cpp", "looks for op_host/opgen_gate_def.cpp"),
        ("mkdir -p ../../norm/opgen_gate", "has the same name"),
    ],
)
def test_the_model_knows_what_breaks_ops_nn(project, export, change, fault):
    export()
    subprocess.run(change, shell=True, cwd=project.root / FOLDER, check=True)
    [found] = layout_faults(project.root / FOLDER, "ascend950")
    assert fault in found


def test_a_rerun_updates_only_its_own_files(project, export):
    export()
    project.write(f"{FOLDER}/NOTES.md", "mine")
    before = project.snapshot()
    assert "up to date" in export() and project.snapshot() == before

    project.edit("specs/gate.yaml", ", ascend950", "")
    export()
    assert not (project.root / FOLDER / "op_kernel/arch35").exists() and project.read(f"{FOLDER}/NOTES.md") == "mine"

    project.edit(f"{FOLDER}/README.md", "# ", "# My ")
    project.edit("specs/gate.yaml", "* y", "+ y")
    before = project.snapshot()
    assert "README.md: edited by hand" in export(status=1) and project.snapshot() == before


def test_a_new_category_moves_the_folder(project, export):
    export()
    project.write("specs/gate.yaml", SPEC + "category: norm\n")
    export()
    assert [path.parent.name for path in project.root.glob("ops-nn/experimental/*/opgen_gate")] == ["norm"]

    project.write("specs/gate.yaml", SPEC + "category: nrom\n")
    assert "would not build it" in export(status=2)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (f"{FOLDER}/README.md", "theirs"),
        ("ops-nn/experimental/norm/opgen_gate_grad/CMakeLists.txt", ""),
        ("ops-nn/norm/opgen_gate/CMakeLists.txt", ""),
        ("ops-nn/norm/other/op_host/other_def.cpp", "OP_ADD(OpgenGate);"),
    ],
)
def test_a_name_that_is_taken_is_refused_and_nothing_is_written(project, export, path, text):
    project.write(path, text)
    before = project.snapshot()
    assert "has that name" in export(status=1) and project.snapshot() == before


def test_an_operator_cannot_take_the_name_of_anothers_backward(project, export):
    project.write("specs/gate_grad.yaml", SPEC.replace("gate", "gate_grad"))
    assert "gate_grad would be OpgenGateGrad" in export("gate", "gate_grad", status=1)
    export()
    assert "has that name" in export("gate_grad", status=1)


def test_an_earlier_export_with_other_shared_headers_is_named(project, export):
    project.write("specs/other.yaml", SPEC.replace("gate", "other"))
    export("other")
    header = next(project.root.glob("ops-nn/experimental/activation/opgen_other/op_host/common/*"))
    header.write_text("// of another release")
    assert "opgen_other has other shared headers" in export()


def test_what_cannot_be_exported_is_said(project, export, opgen):
    project.write("specs/plain.yaml", "name: plain\nformula: x * x\nplatforms: [cpu]\n")
    assert "plain has no Ascend C kernel" in export("plain", status=2)
    assert "is not a folder" in opgen("export", "gate", "--to", "absent", status=2)
    assert "has no experimental/" in opgen("export", "gate", "--to", "specs", status=2)
