"""Any name either works or is refused before anything is written."""

import ast
import keyword

import pytest

from opgen.naming import TAKEN_BY_WRAPPERS, check_argument_name, check_operator_name

PLATFORMS = ("--platform", "cpu", "--platform", "cambricon")
# What torch's wrappers call their own parameters, and words that its schema parser knows.
TORCH_WORDS = "cls args kwargs dispatch_keys info in_dims ctx func fn inf nan Tensor int Mean long strided"
GROUP = 24
NO_IDENTIFIERS = ["1x", "x\n", "foo-bar", "a b", "", "../x", "a/b", "/x", ".", "é", "x" * 300]
TAKEN = ["class", "None", "delete", "__init__", "_", "register", "register_a1", "kernel", "platforms", "test_packaging"]


@pytest.mark.parametrize("name", NO_IDENTIFIERS + TAKEN)
def test_a_name_that_would_break_is_refused(project, opgen, name):
    report = opgen("new-op", name, "--formula", "2 * x", status=2)
    assert "cannot name an operator" in report
    assert len(report.splitlines()) == 1
    assert list(project.root.iterdir()) == []


@pytest.mark.parametrize(("first", "second"), [("add", "Add"), ("a_b", "ab"), ("copy_", "copy_inplace")])
def test_names_that_would_collide_are_refused(project, opgen, first, second):
    opgen("new-op", first, "--formula", "2 * x", "--platform", "cpu")
    before = project.snapshot()
    report = opgen("new-op", second, "--formula", "2 * x", status=2)
    assert f"`{first}`" in report and f"`{second}`" in report
    assert project.snapshot() == before


def write_spec(project, name, parameters, formula, platforms="[cpu, cambricon]"):
    spec = f"name: '{name}'\nschema: {name}({parameters}) -> Tensor\nformula: {formula}\nplatforms: {platforms}\n"
    project.write(f"specs/{name}.yaml", spec + "dtypes: [float32]\n")


def test_edge_underscores_and_the_words_of_generated_code_name_operators(project, opgen):
    names = ["copy", "copy_", "x", "_x", "_local_scalar_dense", "torch", "triton", "sys", "ops", "opgen_runtime"]
    names += ["bind", "forward", "range", "max", "platform", "Path", "RECIPE", "null", "overloads"]
    for name in names:
        write_spec(project, check_operator_name(name), "Tensor x", "x * sigmoid(x)")
    opgen("generate")
    project.simulate(
        "cambricon",
        """
        import importlib, sys, torch

        for name in sys.argv[1:]:
            package, counter = importlib.import_module(f"ops.{name}"), {}
            with package.register_a1(counter=counter):
                for function in (getattr(package, name), getattr(torch.ops.opgen, name)):
                    x = torch.randn(3, 5)
                    torch.testing.assert_close(function(x.to("mlu")).cpu(), x * x.sigmoid())
            assert counter == {"n": 2}, name
        """,
        *names,
    )


def identifiers(folder):
    """Every name that the code round an operator's arguments binds or reads."""
    paths = [path for pattern in ("*/*.py", "*/kernel/*.py") for path in folder.glob(pattern)]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.arg for node in nodes if isinstance(node, ast.arg)}


@pytest.mark.extended
def test_every_identifier_of_generated_code_can_name_an_argument(project, opgen):
    opgen("new-op", "f0", "--formula", "x * sigmoid(y) / sum(tanh(x))", *PLATFORMS)
    opgen("add-platform", "embedding", "--platform", "cuda")
    words = sorted(identifiers(project.root / "generated/ops") | {*TORCH_WORDS.split(), *keyword.softkwlist})
    assert len(words) > 100
    for word in words:
        check_argument_name(word)
    # Names derived from `x` and `y` clash only beside them, so each operator has those two.
    others = [word for word in words if word not in ("x", "y", "sigmoid", "sum", "tanh", *TAKEN_BY_WRAPPERS)]
    groups = [others[start : start + GROUP] for start in range(0, len(others), GROUP)]
    # One of the wrappers' words makes a whole operator positional, which would hide a clash of another.
    groups += [["sigmoid", "sum", "tanh"], sorted(TAKEN_BY_WRAPPERS)]
    names = []
    for group in groups:
        weighted = " + ".join(f"{number} * {word}" for number, word in enumerate(group, 2))
        for kind, star in [("Tensor", ""), ("float", "*, ")]:
            names.append(name := f"f{len(names)}")
            parameters = star + ", ".join(f"{kind} {word}" for word in group)
            formula = f"x * sigmoid(y) / sum(tanh(x)) + y * ({weighted})"
            write_spec(project, name, f"Tensor x, Tensor y, {parameters}", formula)
    opgen("generate")
    project.run_tests("cambricon", "argument_names")
