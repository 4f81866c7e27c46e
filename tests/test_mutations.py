"""Faults planted in generated packages. Each must fail the check that is meant to see it, and not only `drift`."""

import io
import json
import subprocess
import sys
from hashlib import sha256

import pytest
import torch

PLATFORM = "cambricon"
# A right kernel for `x * y`, which takes the generated one's place. Each mutant differs from it in one line.
KERNEL = """
import triton
import triton.language as tl


@triton.jit
def product(x, y, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    value = tl.load(x + offsets, mask=mask).to(tl.float32) * tl.load(y + offsets, mask=mask).to(tl.float32)
    tl.store(out + offsets, value, mask=mask)


def forward(x, y):
    shape = torch.broadcast_shapes(x.shape, y.shape)
    out = torch.empty(shape, dtype=torch.result_type(x, y), device=x.device)
    left, right = x.expand(shape).contiguous(), y.expand(shape).contiguous()
    if count := out.numel():
        product[(triton.cdiv(count, 4096),)](left, right, out, count, BLOCK=4096)
    return out


generated_backward = backward


def backward(needs, grad, x, y):
    return generated_backward(needs, grad, x, y)
"""
STORE = "tl.store(out + offsets, value, mask=mask)"
TRUNCATED = "(value.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)"
GRADIENTS = "return generated_backward(needs, grad, x, y)"
KERNEL_MUTANTS = {
    "writes_nothing": (STORE, "pass", "is nan"),
    "returns_zeros": (STORE, STORE.replace("value", "value * 0"), "elements are wrong"),
    "drops_the_tail": (
        "offsets < count",
        "offsets < (count if count < 32 else count // 32 * 32)",
        "elements are wrong",
    ),
    "ignores_strides": (
        "x.expand(shape).contiguous()",
        "x if x.shape == shape else x.expand(shape).contiguous()",
        "wrong",
    ),
    "truncates_bf16": (STORE, STORE.replace("value", TRUNCATED), "elements are wrong"),
    "overruns": (STORE, STORE.replace("mask=mask", "mask=offsets <= count"), "writes out of bounds"),
    "changes_its_input": (STORE, f"{STORE}; tl.store(x + offsets, value, mask=mask)", "changed"),
    "wrong_gradient": (GRADIENTS, GRADIENTS.replace("grad,", "grad * 1.05,"), "gradient"),
    "cut_gradient": (GRADIENTS, f"{GRADIENTS}[0], None", "gradient"),
}
# As such registrations are written by hand: right, but for one line each.
REGISTRATION = """
import warnings

import torch

KEPT = []


def register_a1(dispatch_key="AutogradPrivateUse1", counter=None, platform=None):
    def kernel(self):
        counter["n"] = counter.get("n", 0) + 1
        return self * -1

    warnings.simplefilter("ignore")
    library = torch.library.Library("aten", "IMPL")
    library.close = lambda: None
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        library.impl("neg", kernel, key)
    KEPT.append(library)
    return library
"""
REGISTRATION_MUTANTS = {
    "lost_registration": ("KEPT.append(library)", "pass", "grad mode reached the kernel 0 times"),
    "autograd_key_only": (', "PrivateUse1")', ",)", "inference_mode reached the kernel 0 times"),
}
GOLDEN_MUTANTS = {"tampered_data": "has changed since it was made", "tampered_index_too": "elements are wrong"}


def append(project, name, text):
    project.write(name, project.read(name) + text)


def mutated(source, old, new):
    assert old in source
    return source.replace(old, new)


def tamper(project, operator, with_index):
    folder = project.root / "generated/ops" / operator
    subprocess.run([sys.executable, folder / "script/gen_golden.py"], check=True, capture_output=True)
    index = json.loads((folder / "goldendata/index.json").read_bytes())
    entry = index["files"][0]
    path, content = folder / "goldendata" / entry["file"], io.BytesIO()
    stored = torch.load(path)
    stored["inputs"][0] += 1
    torch.save(stored, content)
    path.write_bytes(content.getvalue())
    if with_index:
        entry["sha256_16"] = sha256(content.getvalue()).hexdigest()[:16]
        (folder / "goldendata/index.json").write_text(json.dumps(index))


@pytest.fixture(scope="module")
def checks(shared_project):
    """All the mutants are verified in one run, beside the kernel that they were made from."""
    project, rest = shared_project, f"dtypes: [bfloat16]\nplatforms: {{{PLATFORM}: {{kernel: torch}}}}\n"
    for name in ("unchanged", *KERNEL_MUTANTS, *GOLDEN_MUTANTS):
        project.write(f"specs/{name}.yaml", f"name: {name}\nformula: x * y\n{rest}")
    for name in REGISTRATION_MUTANTS:
        project.write(
            f"specs/{name}.yaml", f"name: {name}\nschema: aten::neg(Tensor self) -> Tensor\nformula: -self\n{rest}"
        )
    project.opgen("generate")
    append(project, f"generated/ops/unchanged/kernel/{PLATFORM}.py", KERNEL)
    for name, (old, new, _) in KERNEL_MUTANTS.items():
        append(project, f"generated/ops/{name}/kernel/{PLATFORM}.py", mutated(KERNEL, old, new))
    for name, (old, new, _) in REGISTRATION_MUTANTS.items():
        append(project, f"generated/ops/{name}/register.py", mutated(REGISTRATION, old, new))
    tamper(project, "tampered_data", with_index=False)
    tamper(project, "tampered_index_too", with_index=True)
    return project.verify(status=1)


def assert_caught(checks, operator, check, words):
    found = checks[operator, PLATFORM, check]
    assert (found["status"], found["evidence"]) == ("fail", "simulated"), found
    assert words in found["detail"]


@pytest.mark.extended
def test_the_kernel_that_the_mutants_are_made_from_passes(checks):
    failed = [key[2] for key, check in checks.items() if key[0] == "unchanged" and check["status"] == "fail"]
    assert failed == ["drift"]


@pytest.mark.parametrize("name", KERNEL_MUTANTS)
def test_kernel_level_catches(checks, name):
    assert_caught(checks, name, "kernel_level", KERNEL_MUTANTS[name][2])


@pytest.mark.parametrize(
    "name", ["writes_nothing", "returns_zeros", "drops_the_tail", "ignores_strides", "truncates_bf16"]
)
def test_golden_data_catches_wrong_values_too(checks, name):
    assert checks[name, PLATFORM, "golden"]["status"] == "fail"


@pytest.mark.parametrize("name", ["wrong_gradient", "cut_gradient"])
def test_op_level_catches_bad_gradients_too(checks, name):
    assert_caught(checks, name, "op_level", "gradient")


@pytest.mark.parametrize("name", REGISTRATION_MUTANTS)
def test_op_level_catches(checks, name):
    assert_caught(checks, name, "op_level", REGISTRATION_MUTANTS[name][2])
    assert checks[name, PLATFORM, "kernel_level"]["status"] == "pass"


@pytest.mark.parametrize("name", GOLDEN_MUTANTS)
def test_golden_catches(checks, name):
    assert_caught(checks, name, "golden", GOLDEN_MUTANTS[name])
    assert checks[name, None, "drift"]["status"] == "pass"


def test_a_failure_shows_the_case_the_worst_element_and_a_command_that_reproduces_it(checks, shared_project):
    detail, _, command = checks["returns_zeros", PLATFORM, "kernel_level"]["detail"].partition("; to reproduce: ")
    assert "-bfloat16-" in detail
    assert "the worst, at [" in detail
    program, *arguments = command.strip("`").split()
    assert program == "opgen"
    assert "--case" in arguments
    assert detail in shared_project.opgen(*arguments, status=1).stdout
