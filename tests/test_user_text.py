"""What a user writes stays text in every generated file, and the bytes are the same on every machine."""

import ast
import json
import os

import pytest
import yaml
from conftest import Project

TEXTS = [
    "It's \"\"\"quoted\"\"\" and '''more''', and ends with one \"",
    "C:\\new\\users\\N{x} ends with \\",
    "*/ int x; /* {{ 7 * 7 }} {% raw %} ${#A[@]} {name} %s",
    "a | b <script>alert(1)</script> [link](x) `tick` ``` --> # coding: latin-1",
    "门控激活函数：逐元素相乘 🙂",
]


def spec_with(text):
    quoted = json.dumps(text, ensure_ascii=False)
    return f"name: f\nsummary: {quoted}\nformula: 2 * x\nplatforms:\n  cpu: {{notes: {quoted}}}\n  ascend910b:\n"


@pytest.mark.parametrize("text", TEXTS)
def test_a_summary_and_a_note_stay_text(project, opgen, text):
    from markdown_it import MarkdownIt  # it comes with rich

    (project.root / "specs").mkdir()
    (project.root / "specs/f.yaml").write_bytes(spec_with(text).encode())
    opgen("generate")
    for name, content in project.snapshot().items():
        if name.startswith("generated/ops/") and name.endswith(".py"):
            ast.parse(content)
        elif name.endswith(".yaml"):
            yaml.safe_load(content)
    assert ast.get_docstring(ast.parse(project.read("generated/ops/f/__init__.py"))) == text
    for page in ("README.md", "PLATFORM.md"):
        blocks = MarkdownIt().enable("table").parse(project.read(f"generated/ops/f/{page}"))
        assert any(text in token.content for block in blocks for token in block.children or () if token.type == "text")


def test_line_breaks_and_control_characters_cannot_start_code(project, opgen):
    text = "one\nraise SystemExit\r\x00\x0c\u2028\u202etwo"
    project.write("specs/f.yaml", f"name: f\nsummary: {json.dumps(text)}\nformula: 2 * x\nplatforms: [cpu]\n")
    opgen("generate")
    docstring = ast.get_docstring(ast.parse(project.read("generated/ops/f/__init__.py")))
    assert docstring.split() == ["one", "raise", "SystemExit", "two"]
    assert not [name for name, content in project.snapshot().items() if b"\x00" in content or b"\r" in content]


def test_generating_runs_nothing_from_a_spec(project, opgen):
    run = "__import__('pathlib').Path('ran').touch()"
    opgen("new-op", "f", "--formula", f"x * {run}", status=2)
    project.write("specs/g/reference.py", f"{run}\n\n\ndef g_reference(x):\n    return x\n")
    opgen("new-op", "g", "--schema", "g(Tensor x) -> Tensor")
    project.write(
        "specs/f.yaml", "name: f\nformula: x + x\nplatforms: [cpu]\nsummary: !!python/object/apply:os.mkdir [ran]"
    )
    opgen("generate", status=2)
    assert not (project.root / "ran").exists()


def test_bytes_depend_on_neither_the_locale_nor_how_the_spec_was_saved(project, opgen, tmp_path_factory):
    spec = spec_with(TEXTS[-1])
    project.write("specs/f.yaml", spec)
    opgen("generate")
    windows = Project(tmp_path_factory.mktemp("工作区"))
    windows.write("specs/f.yaml", "\ufeff" + spec.replace("\n", "\r\n"))
    windows.opgen("generate", environment={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    ours, theirs = (
        {name: data for name, data in item.snapshot().items() if name != "specs/f.yaml"} for item in (project, windows)
    )
    assert ours == theirs
    for name, content in ours.items():
        assert b"\r" not in content and not content.startswith("\ufeff".encode()), name
        assert os.access(project.root / name, os.X_OK) == content.startswith(b"#!"), name


def test_a_spec_that_is_not_utf8_is_refused_at_its_line(project, opgen):
    project.write("specs/f.yaml", "").write_bytes(spec_with("门控").encode("gbk"))
    assert opgen("generate", status=2).startswith("specs/f.yaml:2:")
