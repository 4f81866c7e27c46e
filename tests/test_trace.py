"""`opgen trace`."""

import json
import os
import re

import pytest
import yaml
from conftest import REPOSITORY

TRAIN = REPOSITORY / "tests" / "simulated" / "train.py"
FAMILIES = ["llama", "qwen3", "qwen3_moe", "gemma3_text", "deepseek_v3"]
# `make models` takes every family on both platforms.
STEPS = [(family, platform) for platform in ("cambricon", "ascend910b") for family in FAMILIES]
STEPS = STEPS if os.environ.get("EVERY_FAMILY") else STEPS[:1]

SCRIPT = """
import os, sys
import torch

device = os.environ["OPGEN_DEVICE"]
x = torch.ones(300, 100).to(device).requires_grad_()
torch.ones(5).cos()
x.view(-1).tanh().sum().backward()
x.detach()[:2].double().tanh()
with torch.inference_mode():
    torch.nn.functional.linear(x[:3], x[:4])
print("arguments:", *sys.argv[1:])
"""


def traced(project, *arguments, status=0):
    report = json.loads(project.opgen("trace", "--json", *arguments, status=status).stdout)
    assert report.keys() == {"format", "operators"} and report["format"] == 1
    assert all(list(item) == ["name", "calls", "served", "computes", "reason"] for item in report["operators"])
    return {item["name"].removeprefix("aten::"): item for item in report["operators"]}


def counts(operators):
    return {name: (item["calls"], item["served"]) for name, item in operators.items() if item["computes"]}


def test_a_trace_lists_the_chips_calls_and_adds_only_the_specs_that_are_missing(project):
    project.write("script.py", SCRIPT)
    own = project.write("specs/aten_sum.yaml", "name: aten_sum\nformula: x + 1\nplatforms: [cpu]\n").read_bytes()
    before = project.snapshot()
    operators = traced(project, "cambricon", "script.py")
    assert project.snapshot() == before
    expected = {"tanh_backward": 1, "tanh": 2, "sum": 1, "_to_copy": 1, "mm": 1, "ones_like": 1}
    assert counts(operators) == {name: (calls, 0) for name, calls in expected.items()}
    assert list(operators)[:3] == ["tanh", "tanh_backward", "sum"]  # whose gradient is one expanded number
    assert not operators["view"]["computes"] and "--add writes aten_tanh" in operators["tanh"]["reason"]

    operators = traced(project, "--add", "cambricon", "script.py")
    assert (counts(operators)["tanh"], counts(operators)["tanh_backward"]) == ((2, 1), (1, 1))
    assert "float64" in operators["tanh"]["reason"] and operators["tanh_backward"]["reason"] == ""
    assert project.read("specs/aten_sum.yaml").encode() == own and "aten_sum" in operators["sum"]["reason"]
    spec = yaml.safe_load(project.read("specs/aten_tanh.yaml"))
    assert list(spec["platforms"]) == ["cambricon"]
    assert (spec["cases"]["shapes"], spec["bench"]["shapes"]) == ([[30000]], [[30000]])


def test_a_second_platform_is_one_command_away(project, opgen):
    project.write("pyproject.toml", '[tool.opgen]\noutput = "."\n')
    project.write("ops/__init__.py", "")
    project.write("script.py", "import os, torch\ntorch.ones(3).to(os.environ['OPGEN_DEVICE']).tanh().neg()\n")
    for name in ("tanh", "neg", "cos"):
        opgen("new-op", f"aten_{name}", "--aten", name, "--platform", "cpu")
    printed = project.opgen("trace", "--add", "cambricon", "script.py").stdout
    assert "Run: opgen add-platform aten_neg aten_tanh --platform cambricon\n" in printed
    assert "ops.whole_model.patch(model)" in printed


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("os.kill(os.getpid(), 9)", 137)])
def test_a_script_that_fails_keeps_its_exit_code_and_gets_its_report(project, ending, status):
    project.write("script.py", f"{SCRIPT}\n{ending}\n")
    assert counts(traced(project, "cambricon", "script.py", status=status))["tanh"] == (2, 0)


def test_on_a_chip_it_times_overrides_whole_and_adds_up_processes(project):
    project.write(
        "script.py",
        """
        import os, sys
        import torch

        print("arguments:", *sys.argv[1:], flush=True)
        child = os.fork()
        torch.ones(64, 32).softmax(-1)
        os.wait() if child else os.execv(sys.executable, [sys.executable, "-c", "import torch; torch.ones(2).cos()"])
        """,
    )
    formula = "e = exp(self - amax(self)); e / sum(e)"
    project.opgen("new-op", "row_softmax", "--aten", "softmax.int", "--formula", formula, "--platform", "cpu")
    printed = project.opgen("trace", "cpu", "script.py", "--json", "-x").stdout
    assert "arguments: --json -x" in printed and "on the chip" in printed and "_softmax" not in printed
    ours, native = re.search(r"softmax.int +32 KiB +2 +2 +64×32 +float32 +([\d.]+) +([\d.]+)", printed).groups()
    assert float(ours) > 0 and float(native) > 0 and re.search(r"\ncos +16 B +1 ", printed)


def test_a_missing_script_is_bad_usage(opgen):
    assert "there is no script train.py" in opgen("trace", "cpu", "train.py", status=2)
    assert "--add goes before the platform" in opgen("trace", "cpu", "--add", "train.py", status=2)


@pytest.mark.parametrize(("family", "platform"), STEPS)
def test_after_adding_a_training_step_is_served_and_gives_native_results(project, family, platform):
    operators = counts(traced(project, "--add", platform, TRAIN, family))
    others = [pair for name, pair in operators.items() if name not in ("mm", "bmm", "addmm", "_grouped_mm")]
    calls, served = map(sum, zip(*others, strict=True))
    hits = int(project.opgen("simulate", platform, TRAIN, family, "--check").stdout.split()[0])
    print(f"{family} on {platform}: {served} of {calls} calls, and {hits} hits")
    assert served >= 0.85 * calls and hits >= served
    bench = {path.stem: yaml.safe_load(path.read_bytes()).get("bench") for path in project.root.glob("specs/*.yaml")}
    assert bench["cross_entropy"]["shapes"] == [[12, 64]]
    assert bench["linear_cross_entropy"] == {"shapes": [[12, 32]], "sizes": {"classes": 64}}
    for name, shape in {"add_rms_norm": [2, 6, 32], "swiglu": [12, 32]}.items():
        assert name not in bench or bench[name]["shapes"] == [shape]
