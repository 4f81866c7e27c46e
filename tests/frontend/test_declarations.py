"""`tensors` and `--tensor`: what a declaration says, however it is typed, and how a call finds its sizes."""

import random
import re

import pytest

from opgen.errors import TextError
from opgen.frontend.declarations import parse_declaration, solve
from opgen.ir.index import Symbol, index

TOKENS, HALF = index(Symbol("tokens")), index(Symbol("half"))
SPEC = "name: f\n{}\nformula: x * y\nplatforms: [cpu]\n"
BLOCK = "tensors:\n  x: float[tokens, 2*half]\n  y: int[2*half]"


@pytest.mark.parametrize(
    "text",
    [
        "bfloat16[..., tokens, 2*half]",
        " BF16 [ ... ,tokens,half * 2, ] ",
        "torch.bfloat16[... tokens 2*half]",
        "bfloat16[...,\xa0tokens, half+half]",
        'BFloat16[Tensor, "... tokens 2*half"]',
        "BFloat16[torch.Tensor, '... tokens 2*half']",
    ],
)
def test_each_spelling_declares_the_same(text):
    found = parse_declaration(text)
    assert (found.dtype, found.has_leading, found.sizes) == ("bfloat16", True, (TOKENS, 2 * HALF))
    assert found.text == "bfloat16[..., tokens, 2*half]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("^float", "a dtype and then the sizes"),
        ("^float(a, b)", "a dtype and then the sizes"),
        ("^flaot[a]", "did you mean `float`"),
        ("float[a^，b]", "type `,`"),
        ("float[^…, b]", "type `...`"),
        ("float[a,^, b]", "a size is missing"),
        ("float[a, ^...]", "comes first"),
        ("float[^*batch b]", "`...` stands for"),
        ("float[^_, _]", "a name"),
        ("float[a, ^0]", "from 1"),
        ("float[a, ^99999999999]", "from 1"),
        *((f"float[a, ^{size}]", "is no size") for size in ("-1", "1.5", "True", "2b", "b//2", "b c", "?")),
        ("float[a, ^" + "b+" * 40 + "b]", "limit"),
        ("float[^" + "a, " * 9 + "]", "limit"),
    ],
)
def test_a_fault_is_named_at_its_character(text, message):
    with pytest.raises(TextError, match=re.escape(message)) as error:
        parse_declaration(text.replace("^", ""))
    assert error.value.offset == text.index("^")


@pytest.mark.parametrize("seed", range(10))
def test_solving_gives_back_the_sizes_that_a_call_has(seed):
    chooser = random.Random(seed)
    sizes = {name: chooser.randint(1, 9) for name in "abck"}
    dimensions = chooser.sample(["2*a + 1", "a*b + k", "3*c*b + a", "a*a", "4"], 5)
    declared = {name: parse_declaration(f"float[{text},]") for name, text in zip("vwxyz", dimensions, strict=True)}

    found = {"k": sizes["k"]}
    for name, (tensor, place, rest, factor) in solve(declared, ["k"]).items():
        found[name] = (declared[tensor].sizes[place].evaluate(sizes) - rest.evaluate(found)) // factor.evaluate(found)
    assert found == sizes


def generated(project):
    return {name: content for name, content in project.snapshot().items() if name.startswith("generated/")}


def test_the_option_and_every_style_of_yaml_yield_one_package(project, opgen):
    opgen(
        "new-op",
        "f",
        "--formula",
        "x * y",
        "--tensor",
        "x:float[tokens,2*half]",
        "--tensor",
        " y : int[2*half]",
        "-p",
        "cpu",
    )
    expected = generated(project)
    for text in (
        BLOCK,
        BLOCK.replace("\n", "  # a comment\r\n"),
        "tensors: {x: 'float[tokens, 2*half]', y: \"int[2*half]\"}",
        'tensors:\n  x: Float[Tensor, "tokens 2*half"]\n  y: Int[2*half]',
    ):
        project.write("specs/f.yaml", SPEC.format(text))
        opgen("generate")
        assert generated(project) == expected, text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tensors: {x: float[a, b]}", r"2:19: .*inside `{}`, put a value with `\[` in quotes"),
        ("tensors:\n  x: [a, b]", "3:3: write a dtype and then the sizes"),
        ("tensors:\n  x:", "3:5: write a dtype and then the sizes"),
        ("tensors:\n  - x: float[a]", "2:1: `tensors` takes keys and values"),
        ("tensors:\n  x: 'float[a, 2b]'", "3:16: `2b` is no size"),
        ("tensors:\n  x: float[a*b]", "shows the size `a`"),
        ("tensors:\n  x: float[a]\n  y: float[x]", "2:1: `x` names a size"),
        ("tensors:\n  z: float[a]", "`z` does not reach"),
        ("schema: f(Tensor x, float y) -> Tensor\ntensors:\n  x: float[y]", "3:1: `y` names a size"),
        ("schema: f(Tensor x, float y) -> Tensor\ntensors:\n  y: float[]", "4:3: unknown tensor argument `y`"),
    ],
)
def test_a_bad_key_gets_one_message_and_writes_nothing(project, opgen, text, message):
    project.write("specs/f.yaml", SPEC.format(text))
    (report,) = opgen("generate", status=2).splitlines()
    assert re.search(message, report)
    assert list(project.snapshot()) == ["specs/f.yaml"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["x=float[a]"], "takes a name, a dtype and the sizes"),
        (["x: flot[a]"], "--tensor x: unknown dtype"),
        (["x: float[a], y: float[a]"], "--tensor x: write a dtype"),
        (["x, y: float[a]"], "cannot name an argument"),
        (["x: float[a]", "x: float[b]"], "twice"),
        (["x: float[x]"], "--tensor: `x` names a size"),
    ],
)
def test_a_bad_option_is_named_and_writes_nothing(project, opgen, options, message):
    assert message in opgen("new-op", "f", "--formula", "x * y", *(f"--tensor={text}" for text in options), status=2)
    assert not project.snapshot()
