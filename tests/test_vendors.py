"""The vendors' software stacks: their names for chips, and the states in which a kernel would go wrong."""

import yaml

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
    assert opgen("explain", "twice", "-p", "ascend910").count("twice on Huawei") == 2


def test_ascend910_is_the_910b_in_a_spec_and_in_the_settings(project, opgen, monkeypatch):
    project.write("pyproject.toml", '[tool.opgen]\nplatforms = ["ascend910"]\n')
    project.write("specs/twice.yaml", "name: twice\nformula: x * 2\nplatforms:\n  ascend910: {kernel: torch}\n")
    opgen("generate")
    opgen("new-op", "half", "--formula", "x / 2")
    assert platforms_of(project, "half") == ["ascend910b"]

    asked = []

    class Verification:
        def __init__(self, workspace, everything, packages, options):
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
