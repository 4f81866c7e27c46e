"""A spec means the same however it was saved or spelt, its text stays text, and its size has limits."""

import ast
import json
import re
import time

import pytest
import yaml
from conftest import Project
from markdown_it import MarkdownIt

CLEAN = """\
name: gate
summary: 门控：x 乘以 sigmoid(y)。
formula: x * sigmoid(y)
dtypes: [float16, bfloat16]
platforms:
  cambricon: {tiling: {block: 512}}
  ascend950: {kernel: triton, tiling: {block: 512}, ub: {size: 184KiB}}
"""
VARIANTS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no final newline": CLEAN.rstrip(),
    "JSON": json.dumps(yaml.safe_load(CLEAN), ensure_ascii=False),
    "block style": yaml.safe_dump(yaml.safe_load(CLEAN), sort_keys=False),
    "anchors": CLEAN.replace("con: {", "con: &small {").replace("tiling: {block: 512}, ub", "<<: *small, ub"),
    "dtypes": CLEAN.replace("[float16, bfloat16]", "FP16, torch.bfloat16"),
    "platforms": CLEAN.replace("cambricon", "MLU590").replace("ascend950", "Ascend950").replace("triton", "Triton"),
    "sizes": CLEAN.replace("184KiB", "184KB"),
    "block scalars": CLEAN.replace("formula: ", "formula: |\n  ").replace("summary: ", "summary: >\n  "),
}
HOSTILE = 'It\'s "a" """ \'\'\' */ /* {{ x }} {% y %} ${z} @w@ a|b <b> `c` [d](e) # \\'


def generated(project):
    return {name: content for name, content in project.snapshot().items() if name.startswith("generated/")}


@pytest.fixture(scope="module")
def clean(shared_project):
    shared_project.write("specs/gate.yaml", CLEAN)
    shared_project.opgen("add-platform", "gate", "-p", "cpu")
    return generated(shared_project)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_yields_what_the_clean_spec_does(project, opgen, clean, name):
    project.write("specs/gate.yml", "").write_bytes(VARIANTS[name].encode())

    opgen("add-platform", "gate", "-p", "cpu")

    assert generated(project) == clean


def test_neither_locale_nor_folder_changes_the_output(tmp_path, clean):
    project = Project(tmp_path / "my operators (2)")
    project.write("specs/gate.yaml", CLEAN)

    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    project.opgen("generate", "--dry-run", environment=ascii_only)
    project.opgen("add-platform", "gate", "-p", "cpu", environment=ascii_only)

    assert generated(project) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: ", "name：", r":1:5: .*fullwidth colon"),
        ("name: ", "```yaml\nname: ", r":1:1: .*Markdown's fence"),
        ("formula: ", "formula:\xa0", r":3:9: .*no-break space"),
        ("  cambricon", "\u3000cambricon", r":6:1: .*ideographic space"),
        ("  cambricon", "\tcambricon", r":6:1: .*not tabs"),
        ("门控：", "Gate: ", r":2:14: .*put the value in quotes"),
        ("门控：", "*Gate* ", r":2:\d+: .*put the value in quotes"),
        ("float16, ", "float16，", r":4:10: .*full-width.*`float16,bfloat16`"),
        ("184KiB", "1,024", r":7:\d+: .*unknown key `024`"),
        ("ascend950", "mlu", r"`cambricon` and `mlu` are the same platform"),
    ],
)
def test_what_is_ambiguous_gets_its_cause(project, opgen, old, new, message):
    project.write("specs/gate.yaml", CLEAN.replace(old, new, 1))

    assert re.search(message, opgen("generate", status=2))


def test_errors_of_different_stages_come_at_once_and_none_follows_from_another(project, opgen):
    project.write(
        "specs/gate.yaml",
        """
        name: gate
        sumary: A gate.
        formula: x * sigmoid(y)
        dtypes: [flaot64, float32]
        platforms:
          cpu: {dtypes: [float64]}
          cambricom:
          cuda: {dispatch_key: CPU, tiling: {block: 100}}
          p800: {kernel: ascendc}
        """,
    )
    project.write("specs/other.yaml", "name: other\nformula: sigmod(x)\nplatforms:\n  mlu: {dispatch_key: CUDA}\n")

    places = re.findall(r"^specs/(\w+)\.yaml:(\d+):", opgen("generate", status=2), re.MULTILINE)

    assert places == [*(("gate", line) for line in "247889"), ("other", "2"), ("other", "4")]


def test_text_stays_text_in_every_kind_of_file(project, opgen):
    text = f"START {HOSTILE}\n- END\0\\"
    platforms = {name: {"notes": text} for name in ("cpu", "cuda", "ascend910b", "ascend950")}
    spec = {"name": "gate", "summary": text, "formula": f"x * y  # {HOSTILE} ```", "platforms": platforms}
    project.write("specs/gate.yaml", json.dumps(spec))

    opgen("generate")

    whole = f"START {HOSTILE} - END \\"
    files = {name: content.decode() for name, content in generated(project).items() if "/ops/" in name}
    assert ast.get_docstring(ast.parse(files["generated/ops/gate/__init__.py"])) == whole
    for name, content in files.items():
        if name.endswith(".py"):
            compile(content, name, "exec")
        elif name.endswith((".json", ".yaml")):
            (json.loads if name.endswith(".json") else yaml.safe_load)(content)
        elif name.endswith(".md"):
            tokens = MarkdownIt().enable("table").parse(content)
            pieces = [piece for token in tokens for piece in token.children or () if "START" in piece.content]
            assert [piece.content for piece in pieces] == [whole] * content.count("START"), name
        else:  # C++ and CMake may hold it only in a one-line comment that no backslash continues
            lines = [line.strip() for line in content.splitlines() if "START" in line or "@w@" in line]
            assert all(line.startswith(("//", "#")) and not line.endswith("\\") for line in lines), name


def alias_bomb(merge):
    levels = [f"k{n}: &a{n} " + merge.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    return "\n".join(["k0: &a0 {a: b}", *levels])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (CLEAN + "#" * 300_000, "256 KiB"),
        (alias_bomb("[{}]"), "50000 values"),
        (alias_bomb("{{<<: [{}]}}"), "50000 values"),
        ("a: " + "[" * 500, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        (CLEAN.replace("x * sigmoid(y)", "exp(" * 150 + "x" + ")" * 150), "100"),
        (CLEAN.replace("x * sigmoid(y)", "(" * 1500 + "x" + ")" * 1500), "100"),
        (CLEAN.replace("x * sigmoid(y)", "x + " * 5000 + "x"), "4000"),
        (CLEAN + "cases: {shapes: [4], seeds: 1000000000}", "5000"),
    ],
    ids=["size", "aliases", "merges", "depth", "cycle", "calls", "brackets", "length", "cases"],
)
@pytest.mark.usefixtures("frozen_heap")
def test_input_past_a_limit_is_refused_within_a_second(project, opgen, text, limit):
    project.write("specs/gate.yaml", text)
    start = time.process_time()

    printed = opgen("generate", status=2)

    assert time.process_time() - start < 1
    assert re.match(rf"specs/gate.yaml:\d+:\d+: .*{limit}", printed)
    assert not (project.root / "generated").exists()
