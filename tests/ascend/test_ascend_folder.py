"""The generated operator folders: their size, their names, their plan, and what a new SoC changes."""

import ctypes
import json
import re

import pytest

from opgen.render.package import port_code
from opgen.sim.ascend.model import ChipModel
from opgen.sim.ascend.sources import folder_library
from opgen.sim.environment import ascendc_settings
from opgen.workspace.workspace import Workspace

FOLDER = "generated/ops/silu_mul/ascendc"
SPEC = "name: silu_mul\nformula: x * sigmoid(x) * y\n"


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
    assert len(kernels) > 6 and [path for path in kernels if after[path] != before[path]] == []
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

    assert binaries("ascend910b") == ["OpgenSiluMul_float16_0", "OpgenSiluMul_uint8_1"]
    assert [name.split("_")[1] for name in binaries("ascend950")] == ["float16", "bfloat16", "float32", "uint8"]


def test_a_package_holds_only_what_is_its_own(project, opgen):
    platforms = ["cpu", "cuda", "cambricon", "p800-kunlunxin", "ascend910b", "ascend910_93", "ascend950"]
    opgen("add-platform", "rms_norm", "silu_mul", *(f"--platform={name}" for name in platforms))
    files = project.snapshot()

    own = [text for path, text in files.items() if path.startswith("generated/ops/rms_norm/")]
    assert len(own) <= 100 and sum(text.count(b"\n") for text in own) <= 4500
    headers = [text.partition(b"\n")[2] for path, text in files.items() if path.endswith(".h")]
    assert len(set(headers)) == len(headers)


@pytest.mark.parametrize(
    ("name", "namespace", "wanted"),
    [
        ("segment_sum", "opgen", "OpgenSegmentSum"),
        ("segment_sum", "acme_ops", "OpgenAcmeOpsSegmentSum"),
        ("mix_a_b", "opgen", "OpgenMixAb"),
        ("top_k", "opgen", "OpgenTopK"),
        ("embedding", "acme", "OpgenAcmeEmbedding"),
    ],
)
def test_a_type_hides_none_of_canns_or_of_another_workspace(project, opgen, name, namespace, wanted):
    project.write("pyproject.toml", f'[tool.opgen]\nnamespace = "{namespace}"\n')
    command = ["add-platform", name] if name == "embedding" else ["new-op", name, "--formula", "x * x"]
    opgen(*command, "--platform", "ascend950")
    [listing] = project.root.glob("generated/ops/*/ascendc/op_host/config/ascend950/*.json")
    assert json.loads(listing.read_bytes())["op_type"] == wanted


def test_a_users_body_serves_its_generation_alone_and_under_any_namespace(project, opgen):
    write_spec(project, "ascend910b: {kernel: custom}", "ascend950:")
    opgen("generate")
    project.edit("specs/silu_mul/ascendc/op_kernel/silu_mul.h", "Mul(out", "Add(out")
    project.write("pyproject.toml", '[tool.opgen]\nnamespace = "renamed"\n')
    opgen("generate")

    def passes(platform):
        model = ChipModel(**ascendc_settings(Workspace.find(project.root).profiles[platform]))
        return not dict(model.unit_tests(project.root / FOLDER))["OpgenRenamedSiluMulKernelTest.GivesTheRightValues"]

    assert passes("ascend950") and not passes("ascend910b")
    write_spec(project, "ascend910b: {kernel: custom}", "ascend910_93:")
    assert "give both the same `kernel`" in opgen("generate", status=2)


def test_the_category_says_where_the_folder_goes(project, opgen):
    write_spec(project, "ascend950:", head=SPEC + "category: vfusion\n")
    opgen("generate")
    assert "experimental/vfusion/opgen_silu_mul" in project.read(f"{FOLDER}/README.md")

    project.edit("specs/silu_mul.yaml", "vfusion", "../elsewhere")
    assert "silu_mul.yaml:3:11: '../elsewhere' is no category" in opgen("generate", status=2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("ascend950: {tiling: {block: 16384}}", r"input queue 2 × 2 × 65536 B .* usable 245760 B .* fits is 7\d\d\d"),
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
        r"Forward UB, float32 +(\d+) elements: .* = (\d+) B", opgen("explain", "silu_mul", "-p", platform, "--no-cost")
    )

    plan = host_plan(project, platform)

    assert (plan["block"], plan["used"]) == (int(shown[1]), int(shown[2])) and plan["used"] <= usable
    assert plan["used"] > 0.95 * usable or "block" in entry
    assert plan["cores"] == (5 if "programs" in entry else 40)
    assert plan["block"] == 1024 or "block" not in entry


def host_plan(project, platform):
    """What the generated tiling decides for a large float32 call on 40 cores."""
    profile = Workspace.find(project.root).profiles[platform]
    model, folder = ChipModel(**ascendc_settings(profile)), project.root / FOLDER
    probe = "".join(f'#include "op_host/{path.name}"\n' for path in sorted(folder.glob("op_host/*_tiling*.cpp")))
    probe += """
        #pragma GCC visibility push(default)
        extern "C" {
        int block, used, cores;
        void probe() {
            const model::Tensor tensor{{{}, {4096, 4096}}, ge::DT_FLOAT};
            gert::TilingContext context{{{tensor, tensor}, {tensor}}, {model::CurrentChip()}};
            model::registered.tiling(&context);
            const auto& plan = context.GetTilingData<OpgenSiluMulTilingData>()->stages[0];
            block = plan.block, cores = context.cores;
            used = plan.buffers * (plan.inputBytes + plan.resultBytes) + plan.workBytes;
        }
        }"""
    library = model.open(folder_library(folder, probe))
    model.cores = 40
    model.run(library.probe)
    return {name: ctypes.c_int.in_dll(library, name).value for name in ("block", "used", "cores")}
