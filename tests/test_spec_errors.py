"""A spec means what was typed, and each fault in one is reported at its place, with nothing written."""

import pytest

from opgen.spec.document import parse_document

HEAD = "name: f\nformula: x * y\n"
CPU = "platforms: [cpu]\n"

# `^` marks where the error must point.
FAULTS = [
    (HEAD + CPU + "^sumary: text", "did you mean `summary`"),
    (HEAD + CPU + "dtypes: [fp16]\n^dtypes: [fp32]", "given twice; the first is on line 4"),
    (HEAD + CPU + "dtypes: [fp16, ^flaot32]", "did you mean `float32`"),
    (HEAD + CPU + "^dtypes: []", "at least one"),
    (HEAD + CPU + "^dtypes: [int32]", "as in `x: int32[...]`"),
    (HEAD + CPU + "format: ^2", "format"),
    (HEAD + "platforms:\n  ^ascend95O:", "did you mean `ascend950`"),
    (HEAD + "platforms:\n  ^ascend310p:", "unknown platform `ascend310p`"),
    (HEAD + "platforms: [cpu, ^cuba]", "did you mean `cuda`"),
    (HEAD + "^platforms:\n  mlu:\n  cambricon:", "the same platform"),
    (HEAD + "^platforms: {}", "list at least one"),
    (HEAD + "platforms:\n  cuda: {kernel: ^tritn}", "did you mean `triton`"),
    (HEAD + "platforms:\n  cpu: {kernel: ^triton}", "choose from torch"),
    (HEAD + "platforms:\n  cuda: {kernel: ^delegate}", "needs the operators to call"),
    (HEAD + "platforms:\n  mlu:\n    dispatch_key: ^CUDA", "AutogradPrivateUse1"),
    (HEAD + "platforms:\n  mlu:\n    dtypes: ^float64", "not among the operator's dtypes"),
    (HEAD + "platforms:\n  mlu:\n    tiling: {^blok: 64}", "did you mean `block`"),
    (HEAD + "platforms:\n  mlu:\n    tiling: {block: ^big}", "whole number"),
    (HEAD + "platforms:\n  mlu:\n    tiling: {block: ^0}", "greater than 0"),
    (HEAD + "platforms:\n  mlu:\n    tiling: {block: ^1000}", "power of two"),
    (HEAD + "platforms:\n  mlu:\n    tiling: {block: ^1048576}", "does not fit"),
    (HEAD + "platforms:\n  mlu:\n    tiling: {programs: ^65536}", "65535"),
    (HEAD + "platforms:\n  mlu:\n    ub: {size: ^lots}", "no size"),
    (HEAD + "platforms:\n  mlu:\n    ub: {size: ^1MiB}", "512 KiB"),
    (HEAD + "platforms:\n^\tcpu:", "not tabs"),
    (HEAD + CPU + "cases:\n  shapes: [[2, ^-1]]", "greater than or equal to 0"),
    (HEAD + CPU + "cases:\n  arguments:\n    ^yy: {range: [0, 1]}", "did you mean `y`"),
    (HEAD + CPU + "schema: f(Tensor x, ^Tensr y) -> Tensor", "did you mean `Tensor`"),
    (HEAD + CPU + "schema: 'f(Tensor x, Tensor ^lambda) -> Tensor'", "keyword"),
    (HEAD + CPU + "schema: >\n  f(Tensor x,\n    float ^y=yes) -> Tensor", "no default for `float y`"),
    (HEAD + CPU + "schema: ^g(Tensor x, Tensor y) -> Tensor", "operator's name"),
    (HEAD + CPU + "recipe: ^gather", "not both"),
    ("name: f\n" + CPU + "recipe: ^gathr", "did you mean `gather`"),
    ("name: f\n" + CPU + "formula: x * ^sigmod(x)", "did you mean `sigmoid`"),
    ("name: f\n" + CPU + "formula: |\n  t = x * x\n  t + ^tan_h(t)", "did you mean `tanh`"),
    ("name: ^g\nformula: 2 * x\n" + CPU, "call the file g.yaml"),
    ("^formula: 2 * x\n" + CPU, "`name` is missing"),
    ("^name: f\n" + CPU, "needs a `formula`"),
    ("^- name: f", "keys and values"),
    ("^", "keys and values"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_reported_at_its_place(project, opgen, text, message):
    lines = text.partition("^")[0].split("\n")
    project.write("specs/f.yaml", text.replace("^", ""))
    before = project.snapshot()
    (report,) = opgen("generate", status=2).splitlines()
    assert report.startswith(f"specs/f.yaml:{len(lines)}:{len(lines[-1]) + 1}: ")
    assert message in report
    assert project.snapshot() == before


def test_all_faults_are_reported_at_once(project):
    project.write(
        "specs/f.yaml", "name: f\nformula: sigmod(x)\ndtypes: [fp61]\nplatforms:\n  cuba:\n  cpu: {kernl: torch}"
    )
    project.write("specs/g.yaml", "name: g\nformula: 2 * x\nsummary: a\nsummary: b\nplatforms: [tpu]")
    result = project.opgen("generate", status=2)
    places = [":".join(line.split(":")[:2]).removeprefix("specs/") for line in result.stderr.splitlines()]
    assert places == ["f.yaml:2", "f.yaml:3", "f.yaml:5", "f.yaml:6", "g.yaml:4", "g.yaml:5"]
    assert result.stdout == ""


@pytest.mark.parametrize("typed", ["910_93", "1e-6", "no", "on", "3.10", "010", "2026-01-01", "1:30"])
def test_a_scalar_is_the_text_that_was_typed(tmp_path, typed):
    assert parse_document(tmp_path / "f.yaml", f"{typed}: {typed}").data == {typed: typed}


def test_words_and_numbers_that_yaml_would_change_reach_the_package(project, opgen):
    project.write(
        "specs/no.yaml",
        """
        name: no
        summary: 3.10
        formula: on * 1e-6
        platforms:
          cambricon: {tiling: {block: 0064}, notes: 910_93}
        """,
    )
    opgen("generate")
    assert '"""3.10"""' in project.read("generated/ops/no/__init__.py")
    assert "910\\_93" in project.read("generated/ops/no/PLATFORM.md")
    assert "64 elements" in opgen("explain", "no", "--platform", "cambricon")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("new-op f --formula 2*x --platform ascend95O", "did you mean `ascend950`"),
        ("new-op f --formula 2*x --dtype flaot16", "did you mean `float16`"),
        ("new-op f --formula 2*sigmod(x)", "--formula:1:3: "),
        ("new-op f", "--formula"),
        ("new-op", "needs a name"),
        ("new-op f --like silu_mull", "did you mean `silu_mul`"),
        ("add-platform embeding --platform cpu", "did you mean `embedding`"),
        ("add-platform embedding --platform ascend310p", "ascend310p"),
        ("add-platform embedding --platform ascend950 --kernel tritn", "did you mean `triton`"),
        ("generate", "opgen new-op"),
        ("verify", "opgen new-op"),
        ("explain silu_mul --platform cuba", "did you mean `cuda`"),
        ("simulate cuba script.py", "did you mean `cuda`"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(project, opgen, command, message):
    assert message in opgen(*command.split(), status=2)
    assert list(project.root.iterdir()) == []
