"""Every message has its Chinese, and a Chinese workspace differs from an English one only in prose."""

import ast
import re

import pytest
import yaml
from conftest import REPOSITORY, Project
from markdown_it import MarkdownIt

from opgen.render.prose import passages
from opgen.resources import TEMPLATES
from opgen.translation import Phrase, translated, translations

CHINESE = translations("zh")
OWN_ENDINGS = (".yaml", ".json", ".py")
FIXED = re.compile(r"\{\w+\}|`[^`]*`|\]\([^)]*\)|\*\*|\|")  # values, code, link targets and markup


def messages():
    for path in sorted([*TEMPLATES.rglob("*.md.jinja"), *TEMPLATES.glob("workspace/**/*.md")]):
        source = path.read_text("utf-8")
        yield from (passage.phrase.message for passage in passages(source))
        yield from re.findall(r'Phrase\("(.*?)"', source)
    for path in sorted((REPOSITORY / "opgen").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Phrase" and path.name != "prose.py":
                yield ast.literal_eval(node.args[0])


def test_no_message_lacks_its_chinese_and_no_chinese_is_unused():
    used = dict.fromkeys(messages())
    worded = [message for message in used if re.search("[A-Za-z]{2}", FIXED.sub("", message))]

    missing = {message: "" for message in worded if not CHINESE.get(message)}
    assert not missing, f"add to templates/zh.yaml:\n{yaml.safe_dump(missing, width=1000, allow_unicode=True)}"
    assert [message for message in CHINESE if message not in used] == []


def test_the_chinese_keeps_each_value_link_and_piece_of_code():
    assert [key for key, text in CHINESE.items() if sorted(FIXED.findall(key)) != sorted(FIXED.findall(text))] == []


def test_a_users_words_are_never_translated():
    phrase = Phrase("{label}: {text}", label=Phrase("Operators"), text="Operators {label}")

    assert phrase == "Operators: Operators {label}"
    assert translated(phrase, "zh") == "算子：Operators {label}"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The catalogue, generated in each language."""
    found = []
    for language in ("en", "zh"):
        project = Project(tmp_path_factory.mktemp(language))
        project.write("pyproject.toml", f'[tool.opgen]\nlanguage = "{language}"')
        (project.root / "specs").symlink_to(REPOSITORY / "specs")
        project.opgen("generate")
        files = project.snapshot()
        found.append({name: files[name].decode() for name in files if re.match("generated/(?!.*manifest)", name)})
    return found


def structure(text):
    blocks = MarkdownIt().enable("table").parse(text)
    links = [[str(piece.attrs) for piece in block.children or () if piece.attrs] for block in blocks]
    return [(block.type, block.tag, sorted(inside)) for block, inside in zip(blocks, links, strict=True)]


@pytest.mark.extended
def test_only_the_prose_differs(outputs):
    english, chinese = outputs

    assert english.keys() == chinese.keys()
    for name, text in english.items():
        if name.endswith(".md"):
            assert structure(chinese[name]) == structure(text), name
            assert re.search("[\u4e00-\u9fff]", chinese[name]), name
        else:
            assert chinese[name] == text, name


def test_no_english_sentence_of_opgens_is_left(outputs):
    """What the specs, profiles and records say is their owner's to translate."""
    owned = [path.read_text("utf-8") for path in (REPOSITORY / "specs").rglob("*") if path.suffix in OWN_ENDINGS]
    known = " ".join(" ".join([*owned, *CHINESE.values()]).split())
    left = set()
    for text in (text for name, text in outputs[1].items() if name.endswith(".md")):
        blocks = MarkdownIt().enable("table").parse(text)
        prose = "\n".join(piece.content for block in blocks for piece in block.children or () if piece.type == "text")
        left |= {words for words in re.findall(r"\b[A-Za-z]{2,}(?: [a-z]+\b)+", prose) if words not in known}

    assert left == set()


def test_a_chinese_workspace_verifies_with_a_chinese_checklist(project, opgen):
    opgen("init", "--language", "zh")

    checklist = opgen("verify", "--markdown")

    items = re.findall(r"- \[ \] (.+)", project.read(".github/pull_request_template.md"))
    assert re.findall(r"- \[.\] \*\*(.+?)\*\*", checklist) == items
    assert items[0] == "核心文件"
