"""A new chip is one file, and a port says what it did."""

import re

import pytest

from opgen.workspace.workspace import Workspace

RUNS = ("kernel_level", "op_level", "framework_level", "golden")


def test_a_copied_profile_verifies_on_a_device_that_opgen_has_never_seen(project, opgen):
    opgen("new-op", "gate", "--formula", "x * sigmoid(y)", "--dtype", "fp32", "-p", "cambricon")
    opgen("new-platform", "acme-x1", "--like", "mlu", "--device", "apu", "--module", "torch_apu")
    opgen("generate", "--check")

    assert re.search(r"unverified: .*memory, grid_limit, tiling", opgen("add-platform", "gate", "-p", "acme-x1"))

    checks = project.verify("-p", "acme-x1")
    assert {(checks["gate", "acme-x1", run]["status"], checks["gate", "acme-x1", run]["evidence"]) for run in RUNS} == {
        ("pass", "simulated")
    }
    project.simulate(
        "acme-x1",
        """
        import torch
        from ops.gate import gate
        x = torch.linspace(-3, 3, 7)
        torch.testing.assert_close(gate(x.to("apu"), x.to("apu")).cpu(), torch.nn.functional.silu(x))
        """,
    )


def test_a_copy_has_the_originals_figures_but_not_its_identity(project, opgen):
    originals = [profile for profile in Workspace.find(project.root).profiles.values() if profile.device != "cpu"]
    for original in originals:
        opgen("new-platform", f"new-{original.name}", "--like", original.name)

    profiles = Workspace.find(project.root).profiles
    for original in originals:
        copy = profiles[f"new-{original.name}"]
        own = dict.fromkeys(["name", "title", "vendor", "aliases", "family", "tag", "device_name", "sources"], True)
        own["tiling"] = {"fast_launch"}
        assert copy.model_dump(exclude=own) == original.model_dump(exclude=own)
        assert {"memory", "tiling", "grid_limit"} <= set(copy.unverified)
        assert not re.search(copy.device_name.pattern, original.device_name.example)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mlu", "--like", "cuda"), "already means cambricon"),
        (("../x", "--like", "cuda"), "cannot name a platform"),
        (("acme", "--like", "cambricom"), "did you mean `cambricon`"),
        (("acme", "--like", "cpu"), "--device"),
        (("acme", "--like", "cuda", "--device", "A B"), "`device`"),
    ],
)
def test_a_bad_new_platform_writes_nothing(project, opgen, arguments, message):
    assert message in opgen("new-platform", *arguments, status=2)
    assert not project.snapshot()


def test_an_edited_profile_is_never_replaced(project, opgen):
    opgen("new-platform", "acme", "--like", "cuda")
    opgen("new-platform", "acme", "--like", "cuda")
    project.edit("specs/platforms/acme.yaml", "title: acme", "title: Acme X1")

    opgen("new-platform", "acme", "--like", "cuda", status=2)

    assert "Acme X1" in project.read("specs/platforms/acme.yaml")


@pytest.mark.extended
def test_every_operator_is_ported_to_the_ppu_and_the_summary_is_true(project, opgen):
    opgen("new-op", "gate", "--formula", "tanh(x) * y", "--dtype", "fp32")
    opgen("new-op", "twice", "--formula", "2 * x")
    before = project.snapshot()

    printed = opgen("add-platform", "--all", "--platform", "ppu")

    after = project.snapshot()
    for name, summary in zip(("gate", "twice"), printed.split("specs/")[1:], strict=True):
        folder = f"generated/ops/{name}/"
        own = [path for path in after if path.startswith(folder) and "manifest" not in path]
        changed = [path.removeprefix(folder) for path in own if path in before and before[path] != after[path]]
        same = sum(before.get(path) == after[path] for path in own)
        assert "New: kernel/thead_ppu.py" in summary
        assert re.search(r"Changed: (.*)", summary)[1].startswith(", ".join(sorted(changed)[:8]))
        assert f"Identical: {same} files, with the kernels of cpu, cuda" in summary
    assert "Left to do on the chip" in printed
    checks = project.verify("gate", "-p", "thead-ppu")
    assert {checks["gate", "thead-ppu", run]["status"] for run in RUNS} == {"pass"}


def test_a_kernel_is_switched_in_place(project, opgen):
    project.write("specs/gate.yaml", "name: gate\nformula: x * y\nplatforms:\n  MLU:  # ours\n  cpu:\n")

    opgen("add-platform", "gate", "-p", "cambricon", "--kernel", "torch")

    assert project.read("specs/gate.yaml").endswith("  MLU: {kernel: torch}  # ours\n  cpu:\n")


def test_a_copy_takes_no_author_and_no_record(project, opgen):
    project.write(
        "specs/gate.yaml",
        "name: gate\nformula: x * y\nplatforms:\n  cpu: {author: ada-2026-03-14-cpu <ada@example.com>}\n",
    )
    opgen("new-op", "door", "--like", "gate")
    opgen("add-platform", "silu_mul", "-p", "thead-ppu")

    assert "ada" not in project.read("specs/door.yaml")
    assert [name for name in project.snapshot() if name.startswith("specs/") and name.endswith(".json")] == []


def test_every_platform_that_is_named_is_added(project, opgen):
    opgen("new-op", "gate", "--formula", "x * sigmoid(y)", "-p", "cpu")

    printed = opgen("add-platform", "gate", "-p", "mlu", "-p", "thead-ppu", "-p", "cambricon")

    ports = Workspace.find(project.root).load()["gate"].ports
    assert [port.name for port in ports] == ["cpu", "cambricon", "thead-ppu"]
    assert re.findall(r"now lists ([\w-]+)", printed) == ["cambricon", "thead-ppu"]
    opgen("generate", "--check")


def test_a_vendor_with_several_chips_is_not_guessed_at(opgen):
    printed = opgen("new-op", "gate", "--formula", "x * 2", "-p", "Ascend", status=2)

    assert "choose from ascend910_93, ascend910b, ascend950" in printed
