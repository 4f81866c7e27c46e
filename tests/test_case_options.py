"""Every option that a spec lists for an argument becomes a case, or is refused when the spec is read."""

import pytest
import yaml


def test_an_option_takes_nothing_from_the_one_before_it(project, opgen):
    spec = """
    name: f
    schema: f(Tensor x, Tensor? bias) -> Tensor
    recipe: reference
    dtypes: [fp32]
    platforms: [cpu]
    cases:
      shapes: [[4, 6]]
      arguments:
        x: [{layout: transposed}, {range: [1, 2]}]
        bias: [None, {shape: [last]}]
      groups:
        - {name: wide, shapes: [[2, 9]], arguments: {bias: {shape: [last]}}}
    """
    project.write("specs/f.yaml", spec)
    project.write("specs/f/reference.py", "def f_reference(x, bias):\n    return x * 2 if bias is None else x + bias\n")
    opgen("generate")

    cases = [
        case["arguments"]
        for case in yaml.safe_load(project.read("generated/ops/f/goldendata/inputs_spec.yaml"))["cases"]
    ]
    found = [(case["x"].get("layout"), case["bias"] and case["bias"]["shape"]) for case in cases]
    assert found[:4] == [("transposed", None), ("transposed", [6]), (None, None), (None, [6])]
    assert found[4:] == [("transposed", [9]), (None, [9])]


SCATTER = """
name: f
schema: f(Tensor x, Tensor slots) -> Tensor
recipe: reference
dtypes: [fp32]
platforms: [cpu]
cases:
  sizes: {tokens: [2, 40]}
  arguments:
    x: {shape: [tokens], include: [-.inf, 0.5]}
    slots: {shape: [tokens], dtype: int64, range: [0, 41], distinct: true, include: [-1, 7]}
"""
JOIN = """
name: join
schema: aten::cat(Tensor[] tensors, int dim=0) -> Tensor
recipe: reference
dtypes: [fp32]
platforms: [cpu]
cases:
  shapes: [[4, 6]]
  arguments:
    tensors: {range: [1, 2], items: [{}, {shape: [9, last], layout: transposed}]}
"""


def test_cases_give_lists_distinct_indices_and_values_that_must_occur(project, opgen):
    project.write("specs/f.yaml", SCATTER)
    project.write("specs/f/reference.py", "def reference(x, slots):\n    return x\n")
    project.write("specs/join.yaml", JOIN)
    project.write(
        "specs/join/reference.py",
        "import torch\n\n\ndef reference(tensors, dim=0):\n    return torch.cat(tensors, dim)\n",
    )
    opgen("generate")
    script = """
        import math, pathlib, torch
        from opgen_runtime.checks.cases import InputsSpec

        def cases(name):
            return InputsSpec.read(pathlib.Path(f"generated/ops/{name}/goldendata/inputs_spec.yaml")).cases

        assert len(cases("f")) == 2
        for case in cases("f"):
            x, slots = (tensor.tolist() for tensor in case.values())
            assert {-math.inf, 0.5} <= set(x) and {-1, 7} <= set(slots)
            assert len(set(slots)) == len(slots) and max(slots) < 41
        (case,) = cases("join")
        first, second = case.placed(case.values(), torch.device("cpu"))[0]
        assert (first.shape, second.shape, second.stride()) == ((4, 6), (9, 6), (1, 9))
        assert 1 <= first.min() and second.max() < 2
    """
    project.simulate("cpu", script)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0, 41]", "[0, 40]", "`slots` needs 40 distinct values, and its range has 39"),
        ("[-1, 7]", "[0.5]", "`slots` is int64, so it cannot include `0.5`"),
        ("distinct: true", "distinct: true, layout: expanded", "cannot be `distinct` too"),
        ("include: [-.inf, 0.5]", "items: [{}]", "`x` is one tensor"),
    ],
)
def test_cases_that_cannot_be_drawn_are_refused(project, opgen, old, new, message):
    project.write("specs/f.yaml", SCATTER.replace(old, new))
    project.write("specs/f/reference.py", "def reference(x, slots):\n    return x\n")
    assert message in " ".join(opgen("generate", status=2).split())


def test_a_shape_that_the_formula_cannot_cut_up_is_refused(project, opgen):
    spec = "name: f\nformula: a, b = chunk(x, 2); a * b\nplatforms: [cpu]\ncases: {arguments: {x: {shape: [last]}}}\n"
    project.write("specs/f.yaml", spec)
    assert "end its shape in `2*last`" in " ".join(opgen("generate", status=2).split())
    project.edit("specs/f.yaml", "[last]", "[2*last]")
    opgen("generate")
