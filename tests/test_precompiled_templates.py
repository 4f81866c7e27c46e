"""Compiled templates save time, and never change what is generated."""

import shutil

import pytest
from jinja2 import Environment

from opgen.render import renderer

PLATFORMS = [f"--platform={name}" for name in ("cpu", "cambricon", "ascend950")]


@pytest.fixture
def compiled(tmp_path_factory, monkeypatch):
    """The names of the templates that have been compiled since a build, in a copy of opgen's templates."""
    build, names, compile_source = tmp_path_factory.mktemp("build"), [], Environment.compile
    monkeypatch.setattr(renderer, "TEMPLATES", shutil.copytree(renderer.TEMPLATES, build / "templates"))
    monkeypatch.setattr(renderer, "COMPILED_TEMPLATES", build / "compiled")
    renderer.Renderer(compile_into=build / "compiled").compile_all()

    def record(environment, source, name=None, *others):
        names.append(name)
        return compile_source(environment, source, name, *others)

    monkeypatch.setattr(Environment, "compile", record)
    return names


def test_nothing_is_compiled_again_and_the_bytes_are_the_same(opgen, compiled):
    opgen("new-op", "gate", "--formula", "x * sigmoid(y)", *PLATFORMS)
    assert compiled == []
    shutil.rmtree(renderer.COMPILED_TEMPLATES)
    opgen("generate", "--check")
    assert compiled
    assert not renderer.COMPILED_TEMPLATES.exists()


def test_a_changed_template_is_compiled_afresh_and_not_stored(project, opgen, compiled):
    with (renderer.TEMPLATES / "package/example.py.jinja").open("a") as template:
        template.write("# changed\n")
    opgen("new-op", "gate", "--formula", "x * sigmoid(y)", "--platform=cpu")
    opgen("generate", "--check")
    assert project.read("generated/ops/gate/example.py").endswith("# changed\n")
    assert compiled == ["package/example.py.jinja"] * 2
