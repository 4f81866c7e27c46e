"""A bad formula gets an error at its column, and is never evaluated."""

import time

import pytest
from opgen.formula.parse import parse_formula

from opgen.errors import InputError, TextError
from opgen.workspace.workspace import SpecSource, Workspace

ARGUMENTS = {"x": "tensor", "y": "tensor", "eps": "float"}


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        ("x * sigmod(y)", "sigmod", "did you mean `sigmoid`"),
        ("x * y + esp", "esp", "did you mean `eps`"),
        ("x + exp(x, y)", "exp(", "the call is `exp(input)`"),
        ("y + where(x > 0, x)", "where", "wrong arguments"),
        ("y * sum(x, -1)", "sum", "the call is `sum(input)`"),
        ("y + x.exp()", "x.exp", "no attributes"),
        ("y * torch.exp(x)", "torch", "no attributes"),
        ("y + x[0]", "x[0]", "no indexing"),
        ("y + x // 2", "x //", "operators are"),
        ("y + (x if y else 1)", "x if", "where("),
        ("where(x > -1 & x < 1, x, y)", "-1 & x", "write `(a > b) & (c < d)`"),
        ("where((x > 0) | y < 1, x, y)", "(x > 0) | y", "bind tighter"),
        ("y * (x > 0 & (y < 1))", "0 & (y", "bind tighter"),
        ("y + __import__('os')", "__import__", "unknown function"),
        ("y + (lambda: x)()", "lambda", "cannot contain"),
        ("x * y + 1 / 0", "1 / 0", "has no value"),
        ("x * y + 9 ** 9 ** 9", "9 ** 9 **", "has no value"),
        ("h = x * y; h > 0", "h > 0", "a result is a number"),
        ("h = x * y; 2 * eps", "2 * eps", "must depend on a tensor"),
        ("h = x; exp(h)", "exp(h)", "`y` does not reach the result"),
        ("x * y; x", "x * y", "only assignments"),
        ("a, b = chunk(x * y, 2); a", "chunk", "a tensor argument"),
        ("a, b = chunk(x, 3); a * y", "chunk", "as many pieces as names"),
        ("a, b = chunk(x, 2); a * y + x ", "x ", "two widths"),
        ("y + gelu(x, approximate='erf')", "gelu", '"none" or "tanh"'),
        ("y + exp('x')", "exp", "cannot be 'x'"),
        ("é = x\nh = é * y\né + nope", "nope", "unknown name"),
    ],
)
def test_error_points_at_the_culprit(text, culprit, message):
    with pytest.raises(TextError) as caught:
        parse_formula(text, ARGUMENTS)
    assert message in str(caught.value)
    assert text[caught.value.offset :].startswith(culprit)


def test_joined_conditions_in_parentheses_may_be_compared():
    assert parse_formula("where(( (x > 0) & (y > 0) ) == 0, x, y)").tensors == ("x", "y")


@pytest.mark.parametrize("text", ["(" * 1500 + "x" + ")" * 1500, "-" * 3000 + "x", "x" + "+x" * 1900, "x" * 10**6])
def test_absurd_formulas_are_refused_at_once(text):
    start = time.process_time()
    with pytest.raises(TextError, match="limit"):
        parse_formula(text)
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("formula", "place"),
    [
        ("x * sigmod(x)", ":3:14:"),
        ('"x * sigmod(x)"', ":3:15:"),
        ("|\n  h = x * x\n  h + sigmod(h)", ":5:7:"),
        ("x *\n  2 * sigmod(x)", ":4:7:"),
    ],
)
def test_error_has_its_place_in_the_spec(tmp_path, formula, place):
    text = f"name: f\nschema: f(Tensor x) -> Tensor\nformula: {formula}\nplatforms: {{cpu: }}\n"
    with pytest.raises(InputError, match=rf"f\.yaml{place} unknown function"):
        Workspace.find(tmp_path).package(SpecSource(tmp_path / "f.yaml", text, {}))


def test_unused_scalar_is_an_error(project):
    schema = "f(Tensor x, float eps=1e-6) -> Tensor"
    result = project.opgen("new-op", "f", "--schema", schema, "--formula", "x * 2", status=2)
    assert "`eps` does not reach the result" in result.stderr
    assert project.snapshot() == {}


@pytest.mark.parametrize(
    ("options", "start"),
    [
        (
            ["--schema", "f(Tensor x) -> Tensor", "--formula", " h = x\nh * sigmod(x)"],
            "--formula:2:5: unknown function",
        ),
        (["--schema", "f(Tensor x) -> Tensor", "--formula", "x - inf"], "--formula:1:5: unknown name `inf`; write"),
        (["--schema", " f(Tensr x) -> Tensor", "--formula", "x"], "--schema:1:4: unknown type"),
        (["--formula", "x", "--dtype", "int32"], "--dtype: a formula computes in floating point"),
    ],
)
def test_error_points_at_the_option_while_there_is_no_spec(opgen, options, start):
    assert opgen("new-op", "f", *options, status=2).startswith(start)


def test_repeated_squaring_does_not_stall_generation(opgen):
    start = time.process_time()
    opgen("new-op", "f", "--formula", "h = x\n" + "h = h * h\n" * 28 + "sum(h)", "-p", "cuda")
    assert time.process_time() - start < 5
