"""The generated operator folders: their plan, what a new SoC changes, and their build."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from opgen.render.package import port_code
from opgen.sim.ascend.model import Model
from opgen.sim.ascend.sources import folder_library
from opgen.sim.environment import ascendc_settings
from opgen.workspace.workspace import Workspace

FOLDER = "generated/ops/silu_mul/ascendc"
SPEC = "name: silu_mul\nformula: x * sigmoid(x) * y\n"
# Stands in for the functions of ops-nn, and prints what the folder asks of them.
OPS_NN = """
cmake_minimum_required(VERSION 3.16)
project(ops_nn NONE)
foreach(name add_kernel_sources add_modules_sources add_graph_plugin_sources add_modules_ut_sources AddOpTestCase)
    file(WRITE ${CMAKE_BINARY_DIR}/${name}.cmake "function(${name})\\nmessage(\\"${name} \\${ARGN}\\")\\nendfunction()")
    include(${CMAKE_BINARY_DIR}/${name}.cmake)
endforeach()
add_subdirectory(generated/ops/silu_mul/ascendc)
"""


def write_spec(project, *platforms, head=SPEC):
    project.write("specs/silu_mul.yaml", head + "platforms:\n" + "".join(f"  {line}\n" for line in platforms))


def test_adding_a_soc_leaves_the_other_kernels_as_they_were(project, opgen):
    write_spec(project, "ascend910b:")
    opgen("generate")
    before = project.snapshot()
    kernels = [path for path in before if re.search(r"ascendc\w*/op_kernel/.*\.(h|cpp)$|/kernel/ascend", path)]

    opgen("add-platform", "silu_mul", "--platform", "ascend950")
    opgen("add-platform", "silu_mul", "--platform", "ascend910_93")

    after = project.snapshot()
    assert len(kernels) > 12 and [path for path in kernels if after[path] != before[path]] == []
    for name in ("op_kernel/arch35/silu_mul.cpp", "op_host/silu_mul_tiling_arch35.cpp"):
        assert f"{FOLDER}/{name}" in after.keys() - before.keys()
    assert "Atlas A5" in project.read(f"{FOLDER}/README.md") and "Atlas A3" in project.read(f"{FOLDER}/README.md")


def test_a_socs_settings_are_among_its_own_sources(project, opgen):
    def fingerprints(entry):
        write_spec(project, "ascend910b:", f"ascend910_93: {entry}")
        opgen("generate")
        workspace = Workspace.find(project.root)
        package = workspace.load()["silu_mul"]
        return [port_code(workspace.renderer, package, port).fingerprint for port in package.ports]

    before, after = fingerprints("{tiling: {block: 256}}"), fingerprints("{tiling: {block: 256, buffers: 1}}")
    assert before[0] == after[0] and before[1] != after[1]


def test_each_soc_lists_a_binary_for_each_of_its_dtypes(project, opgen):
    write_spec(project, "ascend910b: {dtypes: [float16]}", "ascend950:")
    opgen("generate")

    def binaries(soc):
        listing = json.loads(project.read(f"{FOLDER}/op_host/config/{soc}/silu_mul_binary.json"))
        return [entry["bin_filename"] for entry in listing["op_list"]]

    assert binaries("ascend910b") == ["SiluMul_float16"]
    assert binaries("ascend950") == ["SiluMul_float16", "SiluMul_bfloat16", "SiluMul_float32"]


@pytest.mark.parametrize(("soc", "tested"), [("ascend910_93", "ascend910_9391"), ("ascend950", "ascend950pr_9599")])
def test_cmake_picks_the_source_and_the_unit_test_of_the_soc(project, opgen, soc, tested):
    write_spec(project, "ascend910b:", "ascend910_93:", "ascend950:")
    opgen("generate")
    project.write("CMakeLists.txt", OPS_NN)
    options = [f"-DASCEND_COMPUTE_UNIT={soc}", "-DENABLE_TEST=ON", "-DOP_KERNEL_UT=ON"]
    try:
        result = subprocess.run(["cmake", "-B", "build", *options], cwd=project.root, capture_output=True, text=True)
    except FileNotFoundError:
        pytest.skip("needs cmake")

    assert result.returncode == 0, result.stderr
    assert "KERNEL_SRC;silu_mul.cpp;COMPUTE_UNITS;ascend910_93;ascend910b\n" in result.stderr
    assert "KERNEL_SRC;arch35/silu_mul.cpp;COMPUTE_UNITS;ascend950\n" in result.stderr
    assert re.findall(r"AddOpTestCase silu_mul;(\w+)", result.stderr) == [tested]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_the_950s_unit_test_links_its_kernel_when_the_type_is_not_the_folders_name(project, opgen):
    opgen("add-platform", "embedding", "--platform", "ascend950")
    # Here ops-nn falls back on `<op>.cpp`, which is the 910B's kernel or no file at all.
    script = """
        cmake_minimum_required(VERSION 3.16)
        project(ops_nn NONE)
        function(AddOpTestCase name)
            add_custom_target(opkernel_${name} SOURCES arch35/test_${name}.cpp /copied/${name}/${name}.cpp)
        endfunction()
        add_subdirectory(generated/ops/embedding/ascendc/tests/ut/op_kernel)
        get_target_property(sources opkernel_embedding SOURCES)
        file(WRITE ${CMAKE_BINARY_DIR}/sources "${sources}")
    """
    project.write("CMakeLists.txt", script)
    options = ["-DASCEND_COMPUTE_UNIT=ascend950", "-DOP_KERNEL_UT=ON"]
    subprocess.run(["cmake", "-B", "build", *options], cwd=project.root, check=True)

    test, kernel = project.read("build/sources").split(";")
    assert test.endswith("arch35/test_embedding.cpp")
    assert (project.root / "generated/ops/embedding/ascendc/op_kernel/arch35/embedding.cpp").samefile(kernel)


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (["add-platform", "embedding"], "OpgenEmbedding"),
        (["new-op", "rms_norm", "--like", "rms_norm"], "OpgenRmsNorm"),
        (["new-op", "gelu", "--formula", "gelu(x)"], "OpgenGelu"),
        (["new-op", "swish_gate", "--formula", "silu(x) * y"], "SwishGate"),
    ],
)
def test_a_type_never_hides_one_of_canns(project, opgen, arguments, wanted):
    opgen(*arguments, "--platform", "ascend950")
    [listing] = project.root.glob("generated/ops/*/ascendc/op_host/config/ascend950/*.json")
    assert json.loads(listing.read_bytes())["op_type"] == wanted


def test_the_category_says_where_the_folder_goes(project, opgen):
    write_spec(project, "ascend950:", head=SPEC + "category: vfusion\n")
    opgen("generate")
    for page in (f"{FOLDER}/README.md", "generated/ops/silu_mul/MERGE.md"):
        assert "experimental/vfusion/silu_mul" in project.read(page)

    project.edit("specs/silu_mul.yaml", "vfusion", "../elsewhere")
    assert "silu_mul.yaml:3:11: '../elsewhere' is no category" in opgen("generate", status=2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("ascend950: {tiling: {block: 16384}}", r"input queue 2 × 2 × 65536 B .* usable 245760 B .* fits is 6\d\d\d"),
        ("ascend950: {ub: {size: 2KiB}}", r"64 elements: .* usable 2048 B"),
        ("ascend910b: {ub: {size: 248KiB}}", "more than the 192 KiB"),
        ("ascend910b: {tiling: {block: 100}}", "multiple of 64"),
        ("ascend910b: {tiling: {buffers: 9}}", "8 buffers at most"),
    ],
)
def test_a_plan_that_cannot_work_is_a_spec_error(project, opgen, entry, message):
    write_spec(project, entry)
    assert re.search(rf"silu_mul\.yaml:4:\d+: .*{message}", opgen("generate", status=2))
    assert not (project.root / "generated").exists()


def test_a_formula_that_selects_keeps_out_of_the_910s_scratch(project, opgen):
    write_spec(project, "ascend910b: {ub: {size: 192KiB}}", head="name: silu_mul\nformula: relu(x) * y\n")
    assert "192 KiB − 8 KiB = 188416 B" in opgen("generate", status=2)


def test_two_profiles_of_one_soc_must_agree(project, opgen):
    opgen("new-platform", "small", "--like", "ascend910b")
    write_spec(project, "ascend910b:", "small:")
    opgen("generate")
    write_spec(project, "ascend910b:", "small: {tiling: {buffers: 1}}")
    assert "is built as ascend910b too" in opgen("generate", status=2)


@pytest.mark.parametrize(
    ("platform", "entry", "usable"),
    [
        ("ascend910b", "{}", 196352 - 8192),
        ("ascend910b", "{ub: {size: 184KiB}, tiling: {buffers: 3}}", 184 << 10),
        ("ascend950", "{ub: {size: query, reserve: 200KiB}, tiling: {buffers: 1}}", 48 << 10),
        ("ascend950", "{tiling: {block: 1024, programs: 5}}", 240 << 10),
    ],
)
def test_explain_shows_the_plan_that_the_host_makes(project, opgen, platform, entry, usable):
    write_spec(project, f"{platform}: {entry}")
    opgen("generate")
    shown = re.search(
        r"Forward UB, float32 +(\d+) elements: .* = (\d+) B", opgen("explain", "silu_mul", "-p", platform)
    )

    plan = host_plan(project, platform)

    assert (plan["block"], plan["used"], plan["usable"]) == (int(shown[1]), int(shown[2]), usable)
    assert plan["cores"] == (5 if "programs" in entry else 40)
    assert plan["block"] == 1024 or "block" not in entry


def host_plan(project, platform):
    """What the generated tiling decides for a large float32 call on 40 cores."""
    profile = Workspace.find(project.root).profiles[platform]
    model, folder = Model(**ascendc_settings(profile)), project.root / FOLDER
    data = "SiluMulArch35TilingData" if profile.ascendc.regbase else "SiluMulTilingData"
    probe = "".join(f'#include "op_host/{path.name}"\n' for path in sorted(folder.glob("op_host/*_tiling*.cpp")))
    probe += f"""
        #pragma GCC visibility push(default)
        extern "C" {{
        int block, used, usable, cores;
        void probe() {{
            const model::Tensor tensor{{{{{{}}, {{4096, 4096}}}}, ge::DT_FLOAT}};
            gert::TilingContext context{{{{{{tensor, tensor}}, {{tensor}}}}, {{model::CurrentChip()}}}};
            model::registered.tiling(&context);
            const auto& plan = *context.GetTilingData<{data}>();
            block = plan.block, usable = plan.maxUbSize, cores = context.cores;
            used = plan.buffers * (plan.inputBytes + plan.resultBytes) + plan.workBytes;
        }}
        }}"""
    library = model.open(folder_library(folder, probe))
    model.cores = 40
    model.run(library.probe)
    return {name: ctypes.c_int.in_dll(library, name).value for name in ("block", "used", "usable", "cores")}


@pytest.fixture
def toolkit(project, opgen):
    """A stand-in for CANN's tools, which leaves the files that a real build leaves."""
    write_spec(project, "ascend910b:", "ascend950:")
    opgen("generate")
    tools = {
        "cmake": """
            echo "$@" >> "$ASCEND_HOME_PATH/calls"
            [[ $1 == --build ]] || exit 0
            mkdir -p "$2"
            echo 'to=${2#*=}/vendors/silu_mul; mkdir -p "$to/bin"
                  echo "export ASCEND_CUSTOM_OPP_PATH=$to" > "$to/bin/set_env.bash"' > "$2/custom_opp_linux.run"
        """,
        "nm": "echo $SYMBOLS",
        "builder": 'mkdir -p "$4"; touch "$4/binding.so"',
    }
    for name, text in tools.items():
        project.write(f"cann/bin/{name}", f"#!/usr/bin/env bash\n{text}\n").chmod(0o755)
    return {
        "ASCEND_HOME_PATH": str(project.root / "cann"),
        "PATH": f"{project.root}/cann/bin{os.pathsep}{os.environ['PATH']}",
        "PYTHON": "builder",
        "SYMBOLS": " ".join(
            f"aclnnSiluMul{grad}{phase}" for grad in ("", "Grad") for phase in ("", "GetWorkspaceSize")
        ),
    }


def build(project, soc, environment):
    return subprocess.run([project.root / FOLDER / "build.sh", soc], env=environment, capture_output=True, text=True)


def test_the_build_stops_at_what_is_missing(project, toolkit):
    assert "set_env.sh" in build(project, "ascend950", {**toolkit, "ASCEND_HOME_PATH": ""}).stderr
    assert "lists only ascend910b, ascend950" in build(project, "ascend910_93", toolkit).stderr
    assert (
        "does not export aclnnSiluMul\n"
        in build(project, "ascend950", {**toolkit, "SYMBOLS": "aclnnSiluMulGetWorkspaceSize"}).stderr
    )
    project.write("cann/lib64/libopapi_nn.so", "\0aclnnSiluMulGetWorkspaceSize\0")
    assert "would hide" in build(project, "ascend950", toolkit).stderr
    assert not (project.root / FOLDER / "build" / "sources.sha256").exists()


def test_the_compile_check_runs_the_build_where_cann_is(project, toolkit):
    before = project.snapshot()
    result = project.opgen("verify", "--json", "-p", "ascend950", environment=toolkit)

    [check] = [check for check in json.loads(result.stdout)["checks"] if check["check"] == "compile"]
    assert (check["status"], check["evidence"]) == ("pass", "compiled")
    assert "SiluMul:arch35/silu_mul.cpp;SiluMulGrad:arch35/silu_mul_grad.cpp" in project.read("cann/calls")
    assert [path for path in project.snapshot().keys() - before.keys() if "/ascendc" in path] == []


def test_a_chip_gets_only_a_current_build_and_otherwise_the_way_to_one(project, toolkit):
    script = f"""
import os, subprocess, sys, torch
from ops.silu_mul.kernel import ascend950

def attempt():
    try:
        ascend950.forward(torch.ones(2), torch.ones(2))
    except (RuntimeError, OSError) as error:
        return str(error)

assert "is not built" in attempt() and "ascendc/build.sh" in attempt()
subprocess.run(["{FOLDER}/build.sh", "Ascend950PR_9599"], check=True)
assert "CANN cannot find" in attempt()
shell = ["bash", "-c", "source {FOLDER}/build/set_env.sh; printf %s $ASCEND_CUSTOM_OPP_PATH"]
os.environ["ASCEND_CUSTOM_OPP_PATH"] = subprocess.check_output(shell, text=True)
assert "binding.so" in attempt(), "it should have tried to load the binding"
torch.library.define("opgen_ascendc::silu_mul", "() -> ()")
assert "another package has loaded" in attempt()
open("{FOLDER}_grad/op_kernel/arch35/silu_mul_grad.h", "a").write("// newer")
assert "built from other sources" in attempt()
"""
    environment = {**os.environ, **toolkit, "PYTHONPATH": "generated"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=project.root, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
