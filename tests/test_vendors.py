"""The vendors' software stacks: their names for chips, and the states in which a kernel would go wrong."""

import yaml

from opgen.sim.environment import real_environment
from opgen.workspace.workspace import Workspace

BOTH = ["ascend910b", "ascend910_93"]


def platforms_of(project, name):
    return list(yaml.safe_load(project.read(f"specs/{name}.yaml"))["platforms"])


def test_ascend910_is_both_chips_on_the_command_line(project, opgen):
    opgen("new-op", "twice", "--formula", "x * 2", "-p", "Ascend910")
    opgen("new-op", "half", "--formula", "x / 2", "-p", "cpu")
    opgen("new-op", "other", "--like", "half", "-p", "ascend910")
    opgen("add-platform", "half", "-p", "ascend910")

    assert platforms_of(project, "twice") == BOTH
    assert platforms_of(project, "half") == platforms_of(project, "other") == ["cpu", *BOTH]
    assert opgen("explain", "twice", "-p", "ascend910", "--no-cost").count("twice on Huawei") == 2


def test_ascend910_is_the_910b_in_a_spec_and_in_the_settings(project, opgen, monkeypatch):
    project.write("pyproject.toml", '[tool.opgen]\nplatforms = ["ascend910"]\n')
    project.write("specs/twice.yaml", "name: twice\nformula: x * 2\nplatforms:\n  ascend910: {kernel: torch}\n")
    opgen("generate")
    opgen("new-op", "half", "--formula", "x / 2")
    assert platforms_of(project, "half") == ["ascend910b"]

    asked = []

    class Verification:
        def __init__(self, workspace, packages, options):
            asked.append(list(options.platforms))
            raise SystemExit(0)

    monkeypatch.setattr("opgen.verify.run.Verification", Verification)
    opgen("verify", "twice", "-p", "ascend910")
    opgen("add-platform", "twice", "-p", "ascend910")
    opgen("verify", "twice", "-p", "ascend910")
    assert platforms_of(project, "twice") == ["ascend910", "ascend910_93"]
    assert asked == [["ascend910b"], BOTH]


def test_chips_that_call_themselves_cuda(repository):
    repository.run_tests("cpu", "cuda_stacks")


TWICE = """
    import torch
    import triton
    import triton.language as tl


    @triton.jit
    def twice_kernel(source, destination, BLOCK: tl.constexpr):
        offsets = tl.arange(0, BLOCK)
        tl.store(destination + offsets, 2 * tl.load(source + offsets))


    def forward(target, x):
        out = x.new_empty(x.shape)
        twice_kernel[(1,)](x.contiguous(), out, BLOCK=x.numel())
        return out
"""


def test_the_states_of_torch_npu(project, opgen):
    project.write("specs/twice/ascend910_93.py", TWICE)
    for name, formula, kernel in [
        ("twice", "2 * x", "custom"),
        ("square", "x * x", "triton"),
        ("compiled_square", "x * x", "ascendc"),
    ]:
        spec = f"name: {name}\nformula: {formula}\ndtypes: [float32]\nplatforms: {{910_93: {{kernel: {kernel}}}}}"
        project.write(f"specs/{name}.yaml", spec)
    opgen("add-platform", "embedding", "empty_like", "contiguous", "type_as", "-p", "ascend910")
    opgen("add-platform", "clone", "copy_", "-p", "ascend910", "--kernel", "triton")
    opgen("add-platform", "clone", "-p", "cuda")
    opgen("generate")
    project.run_tests("ascend910_93", "ascend_stack")


def test_a_copy_on_ascend_is_triton_only_where_the_spec_asks(project, repository):
    spec = yaml.safe_load(repository.read("specs/clone.yaml"))
    spec["platforms"] = {"mlu": None, "910b": None, "910_93": {"kernel": "triton"}, "950": {"tiling": {"block": 512}}}
    project.write("specs/clone.yaml", yaml.safe_dump(spec, sort_keys=False))

    ports = Workspace.find(project.root).load()["clone"].ports

    assert [port.kind for port in ports] == ["triton", "torch", "triton", "triton"]


def test_a_profile_that_is_silent_on_its_module_is_as_safe_as_ours(project, repository):
    stored = yaml.safe_load(repository.read("specs/platforms/ascend910b.yaml"))
    del stored["family"]
    stored |= {"module": {"name": "torch_npu", "source": "Ours."}, "environment": {"TASK_QUEUE_ENABLE": "0"}}
    project.write("specs/platforms/ascend910b.yaml", yaml.safe_dump(stored))

    workspace = Workspace.find(project.root)

    shipped = workspace.profiles["ascend950"].module
    assert workspace.profiles["ascend910b"].module == shipped.model_copy(update={"source": "Ours."})
    assert workspace.platforms(["ascend910"]) == BOTH


def test_verify_runs_in_the_state_that_the_shell_has(repository, monkeypatch):
    profile = Workspace.find(repository.root).profiles["ascend910b"]
    monkeypatch.delenv("TASK_QUEUE_ENABLE", raising=False)
    assert "TASK_QUEUE_ENABLE" not in real_environment(profile, repository.root)
    monkeypatch.setenv("TASK_QUEUE_ENABLE", "1")
    stored = profile.model_copy(update={"environment": {"TASK_QUEUE_ENABLE": "0"}})
    assert real_environment(stored, repository.root)["TASK_QUEUE_ENABLE"] == "1"


def test_every_shipped_operator_lists_the_three_socs(repository):
    lacking = {
        (path.stem, soc)
        for path in (repository.root / "specs").glob("*.yaml")
        for soc in {*BOTH, "ascend950"} - {*platforms_of(repository, path.stem)}
    }
    assert lacking == {("embedding", "ascend950")}  # the port that the demo makes
