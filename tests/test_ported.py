"""The ported aten operators: their behaviour is in simulated/ported_*.py, and their generation and checks here."""

import shutil
import subprocess
import sys

import pytest
import yaml

FEWEST_CASES = {
    "clone": 48,
    "contiguous": 114,
    "copy_": 78,
    "type_as": 111,
    "dropout": 189,
    "embedding": 174,
    "empty_like": 168,
    "empty_strided": 30,
    "detach": 36,
    "item": 36,
    "_local_scalar_dense": 36,
    "empty": 48,
    "detach_": 36,
    "result_type": 72,
    "sdpa": 397,
    "sdpa_math": 175,
}
CHECKS = ("kernel_level", "op_level", "framework_level", "golden")


@pytest.mark.parametrize(
    ("platform", "topic"),
    [
        ("cambricon", "parity"),
        pytest.param("cpu", "parity", marks=pytest.mark.extended),
        ("cambricon", "dropout"),
        ("cpu", "dropout"),
        ("ascend910b", "attention"),
        ("cambricon", "opinfo"),
        ("cambricon", "models"),
    ],
)
def test_behaviour(repository, platform, topic):
    repository.run_tests(platform, f"ported_{topic}")


@pytest.mark.parametrize("name", FEWEST_CASES)
def test_golden_cases_are_as_many_as_the_hand_written_ports_had(repository, name):
    text = repository.read(f"generated/ops/{name}/goldendata/inputs_spec.yaml")
    assert len({case["id"] for case in yaml.load(text, yaml.CSafeLoader)["cases"]}) >= FEWEST_CASES[name]


def test_every_operator_loads_and_runs_in_one_process_with_no_device(repository):
    script = repository.root / "generated/ops/test_packaging.py"
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.fixture(scope="module")
def ported(shared_project):
    """Every operator, copied from the catalogue."""
    shared_project.opgen("add-platform", *FEWEST_CASES, "-p", "ascend950", "-p", "p800-kunlunxin", "-p", "cpu")
    return shared_project


@pytest.mark.parametrize(
    ("platform", "names"),
    [
        ("ascend950", ["contiguous", "empty_like", "empty_strided", "empty", "detach", "detach_", "result_type"]),
        pytest.param("p800-kunlunxin", ["copy_", "dropout", "item", "sdpa_math"], marks=pytest.mark.extended),
    ],
)
def test_a_covering_subset_verifies(ported, platform, names):
    checks = ported.verify(*names, "--platform", platform)
    assert {checks[name, platform, check]["status"] for name in names for check in CHECKS} == {"pass"}


def test_a_readme_lists_the_declared_differences(ported):
    assert "random bits are not the native" in ported.read("generated/ops/dropout/README.md")
    assert "NotImplementedError" in ported.read("generated/ops/detach_/README.md")


# An operator, a file of its package, an edit that breaks it, and the words of the check that must notice.
SABOTAGE = [
    ("detach", "reference.py", "self.detach()", "self.detach().clone()", "share its first argument's memory|strides"),
    ("empty_like", "reference.py", "self.shape, strides,", "self.shape, self.contiguous().stride(),", "strides"),
    ("item", "reference.py", ".reshape(()).tolist()", ".reshape(()).double().tolist()", "expected"),
    ("clone", "kernel/torch_level.py", ", (self, memory_format))", ", (self, memory_format)).contiguous()", "native"),
    ("dropout", "kernel/torch_level.py", "number(threshold,", "number(threshold // 2,", "True elements"),
    ("dropout", "kernel/torch_level.py", "float(scale)", "1.0", "elements are wrong"),
    (
        "dropout",
        "kernel/torch_level.py",
        "    return RECIPE",
        "    torch.manual_seed(1)\n    return RECIPE",
        "the next call",
    ),
]


def test_each_rule_catches_a_broken_kernel(ported, project):
    for index, (name, path, old, new, _) in enumerate(SABOTAGE):
        shutil.copytree(ported.root / "generated/ops" / name, project.root / f"broken_{index}/ops" / name)
        project.edit(f"broken_{index}/ops/{name}/{path}", old, new)
    script = """
        import ast, pathlib, pytest, sys
        from opgen_runtime.checks.kernel_level import check_kernel
        from opgen_runtime.checks.op_level import check_operator
        from opgen_runtime.checks.subject import Subject

        for index, (name, *_, words) in enumerate(ast.literal_eval(sys.argv[2])):
            subject = Subject.at(pathlib.Path(sys.argv[1], f"broken_{index}", "ops", name), "cpu")
            with pytest.raises(AssertionError, match=words):
                check_kernel(subject), check_operator(subject)
    """
    ported.simulate("cpu", script, project.root, SABOTAGE)


def test_a_new_operator_can_be_a_strided_copy(project):
    spec = """
        name: cast_like
        schema: cast_like(Tensor x, Tensor like) -> Tensor
        recipe: strided_copy
        roles: {source: x, like: like}
        dtypes: [bfloat16, float32, int32]
        platforms: [p800]
    """
    project.write("specs/cast_like.yaml", spec)
    project.opgen("generate")
    checks = project.verify()
    assert {checks["cast_like", "p800-kunlunxin", check]["status"] for check in CHECKS} == {"pass"}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("copy_", "destination: self, source: src", "destination: src, source: self", "marks as `Tensor(a!)`"),
        ("clone", ", memory_format: memory_format", "", "exactly one role"),
        ("clone", "bench:", "tolerance: {rule: metadata}\nbench:", "values unchecked"),
        ("clone", "bench:", "tolerance: {rule: alias}\nbench:", "`alias` rule"),
        ("dropout", "bench:", "tolerance: {rule: bitwise}\nbench:", "`statistical` rule"),
        ("dropout", "aten::native_dropout", "dropout", "start with `aten::`"),
        ("silu_mul", "bench:", "unregistrable: No.\nbench:", "this one is new"),
    ],
)
def test_a_spec_that_cannot_hold_is_refused(repository, project, opgen, name, old, new, message):
    project.write(f"specs/{name}.yaml", repository.read(f"specs/{name}.yaml"))
    project.edit(f"specs/{name}.yaml", old, new)
    assert message in " ".join(opgen("generate", status=2).split())


def test_a_new_chip_keeps_the_vendors_attention_where_the_others_do(project, opgen):
    names = ["clone", "embedding", "item", "sdpa", "sdpa_math"]
    opgen("add-platform", *names, "--platform", "thead-ppu")
    entries = {name: yaml.safe_load(project.read(f"specs/{name}.yaml"))["platforms"]["thead-ppu"] for name in names}
    assert [name for name, entry in entries.items() if entry and "kernel" in entry] == ["sdpa"]
    assert entries["sdpa"]["kernel"] == "delegate"


def test_other_kinds_of_kernel_give_what_native_gives(project, opgen):
    opgen("add-platform", "result_type", "--platform", "cpu", "--kernel", "delegate")
    opgen("add-platform", "empty_like", "clone", "--platform", "cpu", "--kernel", "custom")
    script = """
        import torch
        from ops.clone import clone
        from ops.empty_like import empty_like
        from ops.result_type import result_type

        leaf = torch.ones(2, requires_grad=True)
        assert result_type(leaf, leaf.double()) is torch.float64
        assert not empty_like(leaf).requires_grad
        (3 * clone(leaf)).sum().backward()
        assert leaf.grad.tolist() == [3, 3]
    """
    project.simulate("cpu", script)
