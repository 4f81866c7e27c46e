"""Operators that a torch function defines, and kernels that delegate to other operators."""

REFERENCE = """
def reference(x, bias=None, *, steps=1, mode="info"):
    assert mode == "info"
    total = (x if bias is None else x + bias).cumsum(-1)
    return total.roll(steps, -1), x.t() if x.dim() == 2 else x
"""
SPECS = {
    "running": """
        schema: 'running(Tensor x, Tensor? bias=None, *, int steps=1, str mode="info") -> (Tensor, Tensor)'
        recipe: reference
        platforms: [cambricon]
    """,
    "product": """
        formula: x * y
        delegate: {forward: "aten::mul"}
        platforms: {cambricon: {kernel: delegate}}
    """,
    "swish": """
        formula: silu(x)
        platforms:
          cambricon: {kernel: delegate, delegate: {forward: "vendor::swish", backward: "vendor::swish_backward"}}
    """,
    "absent": """
        formula: 2 * x
        platforms: {cambricon: {kernel: delegate, delegate: {forward: "vendor::absent"}}}
    """,
    "flipped": """
        schema: aten::flip(Tensor self, int[] dims) -> Tensor
        recipe: reference
        cases: {shapes: [[3, 5]], arguments: {dims: {value: [0]}}}
        platforms: [cambricon]
    """,
}


def write_specs(project, *names):
    project.write("specs/running/reference.py", REFERENCE)
    project.write("specs/flipped/reference.py", "def flipped(self, dims):\n    return self.flip(dims)\n")
    for name in names:
        project.write(f"specs/{name}.yaml", f"        name: {name}\n        dtypes: [float32]{SPECS[name]}")


def test_they_behave_as_torch_does(project, opgen):
    write_specs(project, *SPECS)
    opgen("generate")
    project.run_tests("cambricon", "references")


def test_they_verify_and_a_simulated_delegate_says_what_did_not_run(project, opgen):
    write_specs(project, "running", "product", "flipped")
    opgen("generate")
    checks = project.verify()
    for operator in ("running", "product", "flipped"):
        for name in ("kernel_level", "op_level", "framework_level", "golden"):
            check = checks[operator, "cambricon", name]
            assert (check["status"], check["evidence"]) == ("pass", "simulated")
            assert ("vendor's operator did not run" in check["detail"]) == (operator == "product")


def test_a_missing_or_broken_reference_is_a_located_error(project, opgen):
    write_specs(project, "running")
    for text, message in [("def other(x): pass\n", "defines no function"), ("def reference(:\n", "does not parse")]:
        project.write("specs/running/reference.py", text)
        report = opgen("generate", status=2)
        place = "specs/running/reference.py:1:" if "parse" in message else "specs/running.yaml:4:9: "
        assert report.startswith(place) and message in report
    (project.root / "specs/running/reference.py").unlink()
    assert "write a torch function called `running_reference`" in opgen("generate", status=2)
