"""A formula means what torch means by the same text. `make fuzz` tries thousands more programs."""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from programs import draw_program

from opgen.backends.composed import write_bodies
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.module import write_module
from opgen.errors import InputError
from opgen.frontend import source
from opgen.frontend.reading import parse_formula
from opgen.workspace.workspace import SpecSource, Workspace


@pytest.mark.parametrize(
    "names",
    [("known_values.py", "against_torch.py"), ("identities.py",), ("products_against_torch.py",)],
    ids=["rows", "identities", "products"],
)
def test_kernels_agree_with_torch(names):
    """In a process of their own, since the stand-in device takes it over."""
    files = [Path(__file__).with_name(name) for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider", *files]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.extended
def test_ascend_c_agrees_with_torch(project):
    """For the first few programs of some length that it serves. ASCEND_COUNT takes more of them."""
    workspace, count, written = Workspace.find(project.root), int(os.environ.get("ASCEND_COUNT", 4)), 0
    for seed in itertools.count():
        program, name = draw_program(seed), f"drawn_{seed}"
        results = ", ".join("Tensor" for _ in program.text.splitlines()[-1].split(","))
        spec = {"name": name, "schema": f"{name}({program.parameters}) -> ({results})", "formula": program.text}
        text = json.dumps(spec | {"tensors": program.declarations, "platforms": {"ascend950": {"kernel": "ascendc"}}})
        is_floating = all(program.tensors[name].startswith("float") for name in program.undeclared)
        if program.text.count("\n") >= 3 and is_floating:
            with suppress(InputError):
                workspace.package(SpecSource(project.root / f"{name}.yaml", text, {}))
                project.write(f"specs/{name}.yaml", text)
                if (written := written + 1) == count:
                    break
    project.opgen("generate")

    script = Path(__file__).with_name("in_packages.py")
    counts = json.loads(project.opgen("simulate", "ascend950", script, "ascend950").stdout)

    assert counts["ascendc forwards"] > 3 * count and counts["ascendc backwards"] > count


def generate(step, count):
    """The seconds that both kinds of kernel take, and their lines."""
    start, formula = time.process_time(), parse_formula("h = x * y\n" + f"{step}\n" * count + "sum(h)")
    names = {name: name for name in formula.parameters}
    blocks = [*write_module("f", formula, names, Dialect(), True)[0].definitions]
    blocks += write_bodies(formula, names, False, True).values()
    return time.process_time() - start, sum(map(len, blocks))


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("h = h ** y", 200),
        ("h = h * h", 400),
        ("h = h - mean(h)", 400),
        ("h = h.softmax(-1)", 52),
        ("h = h.cumsum(-1)", 100),
        ("h = h.flip(-1) + h", 200),
        ("h = h[..., 1:]", 60),
        ("h = h[..., 1:] + h[..., :-1]", 32),
        ("h = cat(h.chunk(2, -1)[::-1], -1) * y", 100),
        ("h = h.unflatten(-1, (2, -1)).mT.flatten(-2)", 40),
        ("h = h.unflatten(-1, (2, -1)).flip(-1).mT.flatten(-2) + h", 40),
        ("h = h.gather(-1, i)", 100),
        ("h = h + relu(h @ w.T) @ w", 40),
        ("x += h", 200),
        ("h[..., 0] += 1", 100),
    ],
)
def test_generation_is_linear_in_the_length(monkeypatch, step, count):
    monkeypatch.setattr(source, "LONGEST_FORMULA", 10**5)
    (short_time, short_lines), (long_time, long_lines) = generate(step, count // 4), generate(step, count)
    assert long_lines < 7 * short_lines  # the square would be 16 times
    assert long_time < 10 * short_time + 0.3
