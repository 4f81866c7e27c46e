"""A bad formula gets an error at its column, and is never evaluated."""

import random
import re
import time

import pytest

from opgen.errors import InputError, TextError
from opgen.frontend import library
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.formula import Parameter
from opgen.frontend.prelude import PRELUDE
from opgen.frontend.reading import parse_formula
from opgen.workspace.workspace import SpecSource, Workspace

KINDS = {"eps": "float", "k": "int", "flag": "bool"}
DECLARED = {"m": "float[rows, width]", "ids": "int[rows]", "keep": "bool[rows]"}


def parse(text):
    """With the arguments that it names. `x` and `y` are undeclared."""
    names = [name for name in ("x", "y", *DECLARED, *KINDS) if re.search(rf"\b{name}\b", text)]
    declared = {name: parse_declaration(DECLARED[name]) for name in names if name in DECLARED}
    return parse_formula(text, {name: Parameter(KINDS.get(name, "tensor")) for name in names}, declared)


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        ("x * sigmod(y)", "sigmod", "did you mean `sigmoid`"),
        ("x * eps + esp", "esp", "did you mean `eps`"),
        ("x + exp(x, y)", "exp(", "the call is `exp(input)`"),
        ("y + where(x > 0, x)", "where", "wrong arguments"),
        ("y + (x if y else 1)", "y else", "where("),
        ("if k > 1:\n    x = x * 2\nx", "k > 1", "where("),
        ("where(x > -1 & x < 1, x, y)", "-1 & x", "write `(a > b) & (c < d)`"),
        ("where((x > 0) | y < 1, x, y)", "(x > 0) | y", "bind tighter"),
        ("y * (x > 0 & (y < 1))", "0 & (y", "bind tighter"),
        ("y + __import__('os')", "__import__", "unknown function"),
        ("y + x.__class__", "x.__class__", "unknown attribute"),
        ("y + (lambda: x)()", "(lambda", "only a function's name"),
        ("y + m[ids.byte()]", "m[ids", "for a mask"),
        ("y + m.flatten(1, 0)", "m.flatten", "cannot come after"),
        ("x * y + 1 / 0", "1 / 0", "has no value"),
        ("x * y + 9 ** 9 ** 9", "9 ** 9 **", "has no value"),
        ("h = x * y; 2 * eps", "2 * eps", "must depend on a tensor"),
        ("x * y; x", "x * y", "only assignments"),
        ("a, b = chunk(x, 3); a * y", "a, b", "as many pieces as names"),
        ("y + gelu(x, approximate='erf')", "gelu", '"none" or "tanh"'),
        ("y + exp('x')", "exp", "not 'x'"),
        ("é = x\nh = é * y\né + nope", "nope", "unknown name"),
        ("y + x[0]", "x[0]", "start the index with `...`"),
        ("y + x.sum(1)", "x.sum", "count from the end"),
        ("y + m.sum(2)", "m.sum", "no dimension 2 among 2"),
        ("y + m[0, 0, 0]", "m[0", "3 indices for 2 dimensions"),
        ("y + x[..., ::-1]", "x[", "`flip` reverses"),
        ("y + m[m]", "m[m]", "`.long()` makes one"),
        ("h = m[keep]; h", "h", "use `where(mask, ...)`"),
        ("y + m.nonzero()", "m.nonzero", "use `where(mask, ...)`"),
        ("y + x @ 2", "x @ 2", "takes a tensor"),
        ("y + einsum(x, y)", "einsum", "`@` and `transpose`"),
        ("y + (x > 0) @ y", "(x > 0) @", "cast this"),
        ("y + x.sum().item()", "x.sum()", "keep it a tensor"),
        ("y + x.double()", "x.double", "`.float()`"),
        ("y + x.to('cuda')", "x.to", "takes a dtype"),
        ("y + x.squeeze()", "x.squeeze", "name the one to drop"),
        ("y + m.split(2, -1)[0]", "m.split", "list their sizes"),
        ("for turn in range(2):\n    x = x * 2\nx", "for", "write the steps out"),
        ("assert k > 0\nx * k", "assert", "declare its tensors"),
        ("h = x.float()\nh += 1\nh", "h += 1", "`.clone()`"),
        ("h = x.reshape(-1)\nx += 1\nh * 2", "h * 2", "`.clone()`"),
        ("h = m[k]\nh += 1\nh", "h += 1", "`.clone()`"),
        ("m.t_()", "m.t_", "unknown method"),
        ("ids += 0.5", "ids", "integer tensor"),
        ("def again(a): return again(a)\nagain(x)", "a)\n", "limit"),
        ("def f(a):\n    y = y * a\n    return y\nf(x)", "y * a", "use another name"),
        ("x * max(1, 2, 3)", "max", "max(max(a, b), c)"),
        ("x * finfo(int8).max", "finfo", "`iinfo`"),
        ("x * 1" + "0" * 400, "x *", "too large"),
        ("h = x\rh * nope", "nope", "unknown name"),
        ("*a, *b = x, y\nx", "*a", "only one name"),
        ("h = m[keep]\nh += 1\nh", "h", "use `where(mask, ...)`"),
        ("F.pad(x * y, (1, 2)) - y", "F.pad", "has the size 1 there, declare it"),
        ("y + x.norm(3, -1)", "x.norm", "(abs(x) ** p).sum(dim)"),
    ],
)
def test_error_points_at_the_culprit(text, culprit, message):
    with pytest.raises(TextError) as caught:
        parse(text)
    assert message in str(caught.value)
    assert text[caught.value.offset :].startswith(culprit)


def test_tensor_that_the_formula_leaves_out():
    with pytest.raises(TextError, match="`y` does not reach the result"):
        parse_formula("h = x; exp(h)", dict.fromkeys("xy", Parameter("tensor")))


ATOMS = """
    x x x y m m m ids ids keep eps k flag 0 1 -1 -1 2 -2 0.5 1e400 10**30 True None ... 'a' () (1,) (0,-1) [x,y] [m,m]
    x.shape m.shape x.shape[-1] m.shape[0] x.dtype int8 torch.bool torch F width x>0 m[keep] x.sum() m.topk(2) *m.shape
    m[:,:0] ids[keep] finfo(x.dtype) arange(3) x.device
"""
FORMS = """
    {f}({a}) | {f}({a},{a}) | {f}({a},{a},{a}) | torch.{f}({a},{a}) | math.{f}({a}) | {t}.{f}() | {t}.{f}({a})
    | {t}.{f}({a}) | {t}.{f}({a},{a}) | {t}.{f}({a},{a},{a}) | {t}.{f}({a},{k}={a}) | {f}({a},{k}={a}) | {t}.{f}_({a})
    | ({a}){o}({a}) | ({a}){o}({a}) | -({a}) | ~({a}) | ({a})[{a}] | {t}[{a},{a}] | {t}[{a}:{a}] | {t}[...,{a}::{a}]
    | ({a})if({a})else({a}) | ({a}).{p} | ({a}).{f}({a})
"""
STATEMENTS = [
    "{e}",
    "{e}",
    "x*({e})",
    "{t}[{a}]={a}",
    "{t}{o}={a}",
    "a,*b={e}\na",
    "h={e}\nh[{a}]={a}\nh",
    "h={e}\nh+=x\nh",
]


def nonsense(generator):
    """Any function, with anything for its arguments."""
    words = {
        "f": sorted({*library.FUNCTIONS, *library.METHODS, *library.BUILT_IN, *re.findall(r"def ([a-z]\w*)", PRELUDE)}),
        "t": ["x", "m", "m", "ids", "keep"],
        "k": ["dim", "dtype", "keepdim", "alpha", "min", "value", "input"],
        "o": ["+", "-", "*", "/", "**", "//", "%", "&", "^", "<<", ">>", "<", "==", " is ", " in ", " and "],
        "p": ["shape", "T", "mT", "ndim", "values", "max", "dtype"],
        "e": [form.strip() for form in FORMS.split("|")],
        "a": [*ATOMS.split(), *["{e}"] * 5],
    }
    text = generator.choice(STATEMENTS)
    while "{" in text:
        text = re.sub(r"{(\w)}", lambda field: generator.choice(words[field[1]]), text)
    return text


def test_no_text_gives_a_traceback():
    taken = 0
    for seed in range(3000):
        text = nonsense(random.Random(seed))
        try:
            taken += all(variant.backward for variant in parse(text).variants)
        except TextError as error:
            assert 0 <= error.offset <= len(text), text
        except Exception as error:
            raise AssertionError(text) from error
    assert taken > 100


def test_joined_conditions_in_parentheses_may_be_compared():
    assert parse_formula("where(( (x > 0) & (y > 0) ) == 0, x, y)").tensors == ("x", "y")


@pytest.mark.parametrize("text", ["(" * 1500 + "x" + ")" * 1500, "-" * 3000 + "x", "x" + "+x" * 1900, "x" * 10**6])
@pytest.mark.usefixtures("frozen_heap")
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
        (["--formula", "x - inf"], "--formula:1:5: unknown name `inf`; write `math.inf`"),
        (["--schema", " f(Tensr x) -> Tensor", "--formula", "x"], "--schema:1:4: unknown type"),
        (["--formula", "x", "--dtype", "int32"], "--dtype: a formula's `dtypes` are what `float` stands for"),
    ],
)
def test_error_points_at_the_option_while_there_is_no_spec(opgen, options, start):
    assert opgen("new-op", "f", *options, status=2).startswith(start)


def test_a_line_from_a_module_is_told_to_pass_its_parameter_in():
    with pytest.raises(TextError, match="write `weight`, and pass it in"):
        parse_formula("self.weight * x")
