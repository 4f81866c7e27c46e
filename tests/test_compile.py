"""The `compile` check, through real compilers. Huawei's is used only where a developer has installed it."""

import pytest

from opgen.verify.compiling.check import check_compile
from opgen.verify.compiling.compilers import Compiler
from opgen.verify.compiling.launch import RecordedLaunch
from opgen.verify.sites import Sites
from opgen.workspace.workspace import Workspace

SPEC = """
name: twice
schema: twice(Tensor x) -> Tensor
formula: x * 2
dtypes: [float16, float32]
platforms:
  cuda: {kernel: custom}
  cambricon: {kernel: custom}
  ascend910b: {kernel: custom}
"""
KERNEL = """
import torch
import triton
import triton.language as tl

FACTOR = tl.constexpr(2.0)


@triton.jit
def scaled(values):
    return values * FACTOR


@triton.jit
def twice_kernel(source, destination, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for _ in range(count // count):
        values = tl.load(source + offsets, mask=offsets < count)
        tl.store(destination + offsets, scaled(values), mask=offsets < count)


def forward(target, x):
    x, block = x.contiguous(), 1024
    out = torch.empty_like(x)
    if x.numel():
        twice_kernel[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), BLOCK=block)
    return out
"""
# The interpreter is Python and runs this, but no Triton compiler takes it.
BREAKING = KERNEL.replace("\n\n\ndef forward", "\n        break\n\n\ndef forward")
needs_huawei = pytest.mark.skipif(not Compiler("ascend").is_installed, reason="`opgen install-compiler ascend910b`")


@pytest.fixture(scope="module")
def compiled(shared_project):
    """The check of one platform, with `kernel` in its file on disk. The stand-ins start once."""
    shared_project.write("specs/twice.yaml", SPEC)
    for platform in ("cuda", "cambricon", "ascend910b"):
        shared_project.write(f"specs/twice/{platform}.py", KERNEL)
    shared_project.opgen("generate")
    workspace = Workspace.find(shared_project.root)
    package, located = workspace.load()["twice"], {}
    with Sites(workspace, 120) as sites:

        def check(platform, kernel=KERNEL):
            shared_project.write(f"generated/ops/twice/kernel/custom_{platform}.py", kernel)
            port = package.port(platform)
            if platform not in located:
                located[platform] = sites.locate(port.profile, None)
            return check_compile(port, workspace.package_folder("twice"), located[platform])

        yield check


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("opgen.verify.compiling.compilers.cache_folder", lambda: tmp_path)


def test_cuda_fuses_no_multiply_add_that_would_spoil_an_exact_difference(project, opgen):
    """The compiler gets the option. `test_fused_sums.py` has the results."""
    spoiled = ["x * x - y * y", "e = exp(x); amax(e) - e", "p = x * y; where(p >= y, -p + y, x)", "amax(x * y + x)"]
    harmless = ["x * y + x", "x - mean(x)"]
    for index, formula in enumerate(spoiled + harmless):
        opgen("new-op", f"f{index}", "--formula", formula, "--dtype", "float32", "-p", "cuda")
    workspace = Workspace.find(project.root)
    with Sites(workspace, 120) as sites:
        site = sites.locate(workspace.profile("cuda"), None)
        for index, formula in enumerate(spoiled + harmless):
            answer = site.ask(
                "opgen.verify.compiling.recording:record", folder=str(workspace.package_folder(f"f{index}"))
            )
            own = [launch for launch in answer.report["launches"] if launch["kernel"].startswith(f"f{index}")]
            assert {launch["options"].get("enable_fp_fusion", True) for launch in own} == {formula in harmless}, formula


def test_verify_compiles_generated_kernels_for_cuda(project):
    project.opgen("new-op", "square", "--formula", "x * x", "--dtype", "float16", "-p", "cuda", "-p", "cpu")
    checks = project.verify("--platform", "cuda")
    check = checks["square", "cuda", "compile"]
    assert (check["status"], check["evidence"]) == ("pass", "compiled")
    assert "sm_90" in check["detail"] and "of 2 kernels" in check["detail"]


def test_verdicts_are_cached_by_content(compiled, empty_cache, monkeypatch):
    first = compiled("cuda")
    assert first.status == "pass"
    with monkeypatch.context() as patch:
        patch.delattr(Compiler, "_run")
        assert compiled("cuda", KERNEL + "\n# the host's code is no part of a kernel\n") == first
    broken = compiled("cuda", KERNEL.replace("tl.constexpr(2.0)", 'tl.constexpr("two")'))
    assert broken.status == "fail" and "values * FACTOR" in broken.detail


def test_what_only_the_interpreter_takes_is_rejected(compiled):
    for platform in ("cuda", "cambricon"):
        check = compiled(platform, BREAKING)
        assert check.status == "fail" and "twice_kernel on fp" in check.detail and "break" in check.detail


def test_a_fault_that_only_a_large_input_reaches_is_found(compiled):
    check = compiled(
        "cuda", KERNEL.replace("x.contiguous(), 1024", "x.contiguous(), 3000 if x.numel() > 20000 else 64")
    )
    assert check.status == "fail" and "BLOCK=3000" in check.detail


def test_without_the_vendors_compiler_it_is_not_run(compiled, empty_cache):
    assert compiled("cambricon").status == "not-run"
    check = compiled("ascend910b")
    assert check.status == "not-run" and "opgen install-compiler ascend910b" in check.detail


@needs_huawei
def test_huaweis_compiler_reports_an_overflow_with_its_numbers(compiled):
    assert compiled("ascend910b").status == "pass"
    check = compiled("ascend910b", KERNEL.replace("1024", "131072"))
    assert check.status == "fail" and "UB overflow" in check.detail and "196608 bytes" in check.detail


def test_a_helper_is_found_where_an_interpreted_function_is_no_kernel_interface(project):
    """As in Triton 3.5."""
    project.write("kernels.py", KERNEL)
    script = """
        from triton.runtime import interpreter

        class InterpretedFunction:
            def __init__(self, fn, **options):
                self.fn = fn

        interpreter.InterpretedFunction = InterpretedFunction
        from kernels import scaled, twice_kernel
        from opgen.verify.compiling.sources import standalone

        assert type(scaled) is InterpretedFunction
        (source,) = standalone(twice_kernel.fn).values()
        assert "def scaled(" in source and "FACTOR = " in source
    """
    project.simulate("cpu", script, environment={"TRITON_INTERPRET": "1"})


def test_install_compiler_says_where_there_is_none(project):
    assert "ascend910b" in project.opgen("install-compiler", "cambricon", status=2).stderr
    assert "only Triton" in project.opgen("install-compiler", "cuda").stdout


@pytest.fixture(scope="module")
def ascend_sites(tmp_path_factory, repository):
    """Shipped operators with `kernel: triton` on the 910B, and its stand-in."""
    project = type(repository)(tmp_path_factory.mktemp("ascend"))
    names = ["rms_norm", "embedding", "type_as", "swiglu_quant", "rope", "moe_gate", "kv_cache_write"]
    project.opgen("add-platform", *names, "-p", "ascend910b", "--kernel", "triton")
    workspace = Workspace.find(project.root)
    with Sites(workspace, 120) as sites:
        yield workspace, sites.locate(workspace.profile("ascend910b"), None)


@pytest.mark.parametrize("name", ["rms_norm", "embedding"])
def test_launches_for_the_910b_keep_to_what_its_compiler_was_seen_to_take(ascend_sites, name):
    workspace, site = ascend_sites
    task, folder = "opgen.verify.compiling.recording:record", workspace.package_folder(name)
    launches = [RecordedLaunch(**item) for item in site.ask(task, folder=str(folder), every=True).report["launches"]]
    forward = [launch for launch in launches if launch.kernel == f"{name}_forward"]
    strided = [launch for launch in forward if any(key.endswith("column_stride") for key in launch.types)]
    assert max(launch.tile for launch in strided) * 8 <= max(launch.tile for launch in forward)
    gathers = [launch for launch in launches if launch.kernel.startswith("embedding")]
    assert name != "embedding" or min(launch.sizes["ROWS"] for launch in gathers) == 2


def test_the_launches_of_an_operator_that_writes_are_recorded(ascend_sites):
    workspace, site = ascend_sites
    answer = site.ask("opgen.verify.compiling.recording:record", folder=str(workspace.package_folder("kv_cache_write")))
    assert {launch["kernel"].split("_")[3] for launch in answer.report["launches"]} == {"forward", "backward"}


@needs_huawei
@pytest.mark.parametrize("name", ["rms_norm", "embedding", "type_as", "swiglu_quant", "rope", "moe_gate"])
def test_huaweis_compiler_accepts_shipped_kernels(ascend_sites, name):
    workspace, site = ascend_sites
    check = check_compile(workspace.load()[name].port("ascend910b"), workspace.package_folder(name), site)
    assert (check.status, check.notes) == ("pass", ()), check.detail
