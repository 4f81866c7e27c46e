"""Every option that a spec lists for an argument becomes a case."""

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
