"""Edits to a spec touch nothing but what they set, however the file is laid out."""

from pathlib import Path

import pytest

from opgen.errors import InputError
from opgen.spec.document import parse_document
from opgen.spec.edit import renamed, with_platform

TRITON, BLOCK = {"kernel": "triton"}, {"tiling": {"block": 512}}
# The text before, the settings for `mlu`, and the text after.
EDITS = {
    "block": ("platforms:\n  cpu:\n\n# cases\nx: 1\n", None, "platforms:\n  cpu:\n  mlu:\n\n# cases\nx: 1\n"),
    "wide indent": (
        "platforms:\n    cpu:  # 主机\n",
        TRITON,
        "platforms:\n    cpu:  # 主机\n    mlu: {kernel: triton}\n",
    ),
    "no final newline": ("platforms:\n  cpu:", None, "platforms:\n  cpu:\n  mlu:"),
    "comment of the entry above": (
        "platforms:\n  cpu:\n    # kernel: torch\nx: 1\n",
        None,
        "platforms:\n  cpu:\n    # kernel: torch\n  mlu:\nx: 1\n",
    ),
    "block scalar": (
        "platforms:\n  cpu:\n    notes: |\n      a\n\n      # b\n\nx: 1\n",
        None,
        "platforms:\n  cpu:\n    notes: |\n      a\n\n      # b\n  mlu:\n\nx: 1\n",
    ),
    "block scalar at the very end": (
        "platforms:\n  cpu:\n    notes: >\n      a",
        None,
        "platforms:\n  cpu:\n    notes: >\n      a\n  mlu:",
    ),
    "alias last": ("platforms:\n  a: &x {k: v}\n  b: *x\n", None, "platforms:\n  a: &x {k: v}\n  b: *x\n  mlu:\n"),
    "document markers": ("---\nplatforms:\n  cpu: ~\n...\n", None, "---\nplatforms:\n  cpu: ~\n  mlu:\n...\n"),
    "flow": ("platforms: {cpu: {}}  # all\n", TRITON, "platforms: {cpu: {}, mlu: {kernel: triton}}  # all\n"),
    "flow with empty values": ("platforms: {cpu: , cuda: }\n", None, "platforms: {cpu: , cuda: , mlu: {} }\n"),
    "flow without values": ("platforms: {cpu, cuda}\n", None, "platforms: {cpu, cuda, mlu: {}}\n"),
    "flow over lines": (
        "platforms: {\n  cpu: {},  # host\n}\n",
        None,
        "platforms: {\n  cpu: {},  # host\n  mlu: {},\n}\n",
    ),
    "JSON": ('{\n "platforms": {\n  "cpu": null\n }\n}', None, '{\n "platforms": {\n  "cpu": null,\n  mlu: {}\n }\n}'),
    "flow list": ("summary: 激活😀\nplatforms: [cpu]\n", None, "summary: 激活😀\nplatforms: [cpu, mlu]\n"),
    "flow list given settings": ("platforms: [cpu]\n", TRITON, "platforms: {cpu, mlu: {kernel: triton}}\n"),
    "block list": ("platforms:\n- cpu  # host\nx: 1\n", None, "platforms:\n- cpu  # host\n- mlu\nx: 1\n"),
    "block list given settings": (
        "platforms:\n- 'cpu'  # host\n- a-b\n",
        TRITON,
        "platforms:\n  'cpu':  # host\n  a-b:\n  mlu: {kernel: triton}\n",
    ),
    "listed": ("platforms:\n  mlu:  # ours\n", None, "platforms:\n  mlu:  # ours\n"),
    "set in an empty entry": ("platforms:\n  mlu:  # ours\n", TRITON, "platforms:\n  mlu: {kernel: triton}  # ours\n"),
    "set in a list": ("platforms: [mlu, cpu]\n", TRITON, "platforms: {mlu: {kernel: triton}, cpu}\n"),
    "replace": ("platforms:\n  mlu: {kernel:  'torch'}\n", TRITON, "platforms:\n  mlu: {kernel:  triton}\n"),
    "nested": (
        "platforms:\n  mlu:\n    tiling:\n      buffers: 2\n  cpu:\n",
        BLOCK,
        "platforms:\n  mlu:\n    tiling:\n      buffers: 2\n      block: 512\n  cpu:\n",
    ),
    "set through an alias": (
        "platforms:\n  a: &x {tiling: {buffers: 2}}\n  mlu: *x\n",
        BLOCK,
        "platforms:\n  a: &x {tiling: {buffers: 2}}\n  mlu: {<<: *x, tiling: {buffers: 2, block: 512}}\n",
    ),
    "set over a merge": (
        "platforms:\n  a: &x {kernel: torch}\n  mlu:\n    <<: *x\n",
        TRITON,
        "platforms:\n  a: &x {kernel: torch}\n  mlu:\n    <<: *x\n    kernel: triton\n",
    ),
}


def document(text):
    return parse_document(Path("spec.yaml"), text)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_keeps_the_layout(name, mark, newline):
    before, settings, after = EDITS[name]
    before, after = (mark + text.replace("\n", newline) for text in (before, after))

    assert with_platform(document(before), "mlu", settings) == after
    assert with_platform(document(after), "mlu", settings) == after


def test_an_edit_that_would_change_another_platform_is_refused():
    with pytest.raises(InputError, match=r"spec.yaml:1:1: .*anchor"):
        with_platform(document("platforms:\n  mlu: &x {kernel: torch}\n  cuda: *x\n"), "mlu", TRITON)


def test_renaming_leaves_other_uses_of_the_word():
    text = "# gate\nname: gate  # gate\nschema: 'gate(Tensor gate) -> Tensor'\n"

    assert renamed(document(text), "door") == "# gate\nname: door  # gate\nschema: 'door(Tensor gate) -> Tensor'\n"


def test_add_platform_takes_a_spec_that_lists_none(project, opgen):
    project.write("specs/twice.yaml", "name: twice\nformula: |\n  x * 2\n")
    opgen("add-platform", "twice", "--platform", "cambricon")
    assert (project.root / "generated/ops/twice/kernel/cambricon.py").exists()
    assert project.read("specs/twice.yaml").startswith("name: twice\nformula: |\n  x * 2\n")
