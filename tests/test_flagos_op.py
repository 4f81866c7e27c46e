"""Generated packages inside a repository that is laid out as FlagOS-OP is, used as its own code uses them."""

import json
import re

import pytest
import yaml

from opgen.verify.links import links_that_flagos_refuses

THEIR_FILES = {
    "pyproject.toml": '[tool.opgen]\noutput = "."\n',
    "ops/__init__.py": "# theirs\n",
    "ops/README.md": "# Their operators\n",
    "ops/test_packaging.py": "# their test\n",
    "ops/gelu/register.py": "# their operator\n",
    "ops/catalog.yaml": """
        platform_families:
          ascend: {current_profiles: [ascend910]}
          cambricon: {current_profiles: [cambricon, mlu590]}
          kunlunxin: {current_profiles: [p800-kunlunxin]}
          enflame: {current_profiles: []}
        operator_groups:
          attention: {kind: core}
        operators:
          - {name: gelu, directory: gelu}
    """,
    "common/perf_registry.py": 'PROVIDERS = [\n    ("ops.gelu", ROOT / "ops/gelu/example.py"),\n]\n',
}
LOAD_BY_PATH = """
import importlib.util, json, os, torch

def load(path):
    spec = importlib.util.spec_from_file_location("theirs", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
"""


@pytest.fixture(scope="module")
def flagos(shared_project):
    for name, text in THEIR_FILES.items():
        shared_project.write(name, text)
    shared_project.before = shared_project.snapshot()
    listed = [f"--platform={name}" for name in ("cpu", "cuda", "p800", "cambricon", "ascend910")]
    shared_project.printed = shared_project.opgen("add-platform", "embedding", *listed).stdout
    return shared_project


def test_their_files_are_left_alone(flagos):
    after = flagos.snapshot()
    assert {name: after[name] for name in flagos.before} == flagos.before
    assert "ops/embedding/register.py" in after


def test_the_entries_to_add_are_printed_until_they_are_added(flagos):
    entry, provider = re.search(r"(?s)catalog.yaml.*?\n(.*)\nAdd to PROVIDERS.*?\n(.*?\n)", flagos.printed).groups()
    assert provider.strip() == '("ops.embedding", ROOT / "ops/embedding/example.py"),'
    catalog = flagos.read("ops/catalog.yaml").rstrip(" ") + entry + "\n"
    added = yaml.safe_load(catalog)["operators"][-1]
    assert (added["name"], added["directory"], added["group"]) == ("embedding", "embedding", "attention")
    assert {family: item["profiles"] for family, item in added["platforms"].items()} == {
        "ascend": ["ascend910"],
        "cambricon": ["cambricon"],
        "kunlunxin": ["p800-kunlunxin"],
    }
    assert entry in flagos.opgen("generate").stdout
    flagos.write("ops/catalog.yaml", catalog)
    flagos.edit("common/perf_registry.py", "]\n", provider + "]\n")
    assert "Add to" not in flagos.opgen("generate").stdout


def test_their_names_and_their_profile_object(flagos):
    script = """
from types import SimpleNamespace
from ops.embedding import register
from ops.embedding.kernel import platform as facade

weight, indices = torch.randn(9, 4), torch.tensor([3, 1, 3])
on_chip = weight.to("npu"), indices.to("npu")
assert register.CALL_COUNT == {"embedding": 0} and register._LIB is None
counter = {}
library = register.register("PrivateUse1", counter, platform="ascend")
assert register._LIB is library
torch.embedding(*on_chip)
assert register.CALL_COUNT == {"embedding": 1} and counter == {"n": 1}
register.CALL_COUNT["embedding"] = 0
torch.embedding(*on_chip)
assert load("ops/embedding/register.py").CALL_COUNT == {"embedding": 1} and counter == {"n": 2}
library.close()

for function in (register.embedding_aten, facade.embedding, facade.get_backend("npu").embedding):
    assert torch.equal(function(*on_chip).cpu(), weight[indices])
assert [name for name, (_, probe) in register._DEVICE_PROBE.items() if probe()] == ["cpu", "ascend910b"]
assert facade.dispatch_key_for("npu:0") == facade.DISPATCH_KEYS["npu"] == "AutogradPrivateUse1"
assert facade.get_backend("npu").PLATFORM == "ascend910b"
assert facade.get_backend("npu")._DEVICE_PROBE[0] == "npu"
waits = []
torch.npu.synchronize = waits.append
facade.synchronize("npu:0")
assert waits == ["npu:0"]

theirs = SimpleNamespace(name="ascend910-cann9", vendor="ascend", torch_device="npu:0", dispatch_key="PrivateUse1")
report = load("ops/embedding/test/framework_level.py").run(theirs)
assert report["ok"] and report["platform"] == "ascend910b"

def place(platform):
    profile, device = facade.BACKENDS.test_place(platform)
    return profile.name, device

second_card = SimpleNamespace(name="p800-kunlunxin-gems5", vendor="kunlunxin", torch_device="cuda:1")
assert place(second_card) == ("p800-kunlunxin", "cuda:1")
os.environ["EMBEDDING_TEST_DEVICE"] = "cuda:2"
assert place(second_card) == ("p800-kunlunxin", "cuda:2")
assert place("cpu") == ("cpu", "cpu")
os.environ["EMBEDDING_TEST_DEVICE"] = "cpu"
assert place(None) == ("cpu", "cpu")
"""
    flagos.simulate("ascend910b", LOAD_BY_PATH + script)


def test_each_process_counts_its_own_hits_even_if_it_is_killed(flagos):
    script = """
import gc, signal

def call(times):
    for _ in range(times):
        torch.embedding(torch.ones(3, 2), torch.tensor([1]))

load("ops/embedding/register.py").register_a1("CPU", platform="cpu")
gc.collect()
call(2)
if (child := os.fork()) == 0:
    call(120)
    os.kill(os.getpid(), signal.SIGKILL)
os.waitpid(child, 0)
load("ops/embedding/register.py").register_a1("CPU", platform="cpu")
call(3)
print(json.dumps({f"embedding.{os.getpid()}": {"embedding": 5}, f"embedding.{child}": {"embedding": 120}}))
"""
    folder = flagos.root / "counts"
    variables = {"A1_EMBEDDING_COUNT_FILE": str(folder / "embedding")}
    expected = json.loads(flagos.simulate("cpu", LOAD_BY_PATH + script, environment=variables).stdout)
    assert {path.name: json.loads(path.read_text()) for path in folder.iterdir()} == expected


def test_the_injector_that_counts_in_the_hit_file_itself_and_passes_impl(flagos):
    script = """
import inspect, pytest

path = f"{os.environ['A1_EMBEDDING_COUNT_FILE']}.{os.getpid()}"

class Rewriting(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        with open(path, "w") as file:
            json.dump({"aten::embedding": self["n"]}, file)

register_a1 = load("ops/embedding/register.py").register_a1
assert list(inspect.signature(register_a1).parameters) == ["dispatch_key", "counter", "platform"]
for hits, (counter, impl) in enumerate([(None, "cpu"), (Rewriting(n=0), "torch"), (Rewriting(n=0), "reference")], 1):
    register_a1("CPU", counter=counter, impl=impl)
    torch.embedding(torch.ones(3, 2), torch.tensor([1]))
    assert json.load(open(path)) == {"embedding": hits}
for impl in ("triton", "p800"):
    with pytest.raises(RuntimeError, match="is `torch`.*--kernel"):
        register_a1("CPU", impl=impl)
"""
    variables = {"A1_EMBEDDING_COUNT_FILE": str(flagos.root / "rewritten")}
    flagos.simulate("cpu", LOAD_BY_PATH + script, environment=variables)


@pytest.mark.parametrize("platform", ["ascend910_93", "ascend910"])
def test_either_910_is_their_ascend910_in_the_catalog(project, opgen, platform):
    project.write("pyproject.toml", THEIR_FILES["pyproject.toml"])
    port = {"profiles": ["ascend910"], "evidence": [{"profile": "ascend910", "level": "C0"}]}
    families = {"ascend": {"current_profiles": ["ascend910", "ascend910-c2-vllm"]}}
    catalog = {"platform_families": families, "operators": [{"name": "gelu", "platforms": {"ascend": port}}]}
    project.write("ops/catalog.yaml", yaml.safe_dump(catalog))

    printed = opgen("new-op", "twice", "--formula", "x * 2", "-p", platform)

    (entry,) = yaml.safe_load(re.search(r"(?s)catalog.yaml.*?\n(.*)\nAdd to PROVIDERS", printed)[1])
    assert entry["platforms"] == {"ascend": {**port, "implementation": "ascendc"}}


@pytest.mark.parametrize("language", ["en", "zh"])
def test_what_users_write_passes_their_link_rule(project, opgen, language):
    project.write("pyproject.toml", f'[tool.opgen]\nlanguage = "{language}"\n')
    spec = {"name": "twice", "summary": "table[i](x)", "formula": "x * 2", "platforms": {"910b": {"notes": "[a](b)"}}}
    project.write("specs/twice.yaml", yaml.safe_dump(spec))
    opgen("generate")
    assert links_that_flagos_refuses(project.root) == []


def test_the_shipped_documents_pass_their_link_rule(repository):
    assert links_that_flagos_refuses(repository.root / "generated") == []


def test_a_short_name_is_used_for_the_wrapper_and_the_hit_file_but_is_not_copied(project):
    project.opgen("add-platform", "_local_scalar_dense", "-p", "cpu")
    script = """
register = load("generated/ops/_local_scalar_dense/register.py")
assert register.lsd_aten(torch.tensor(3.0)) == 3.0
register.register_a1("CPU", platform="cpu")
assert float(torch.tensor(2.0)) == 2.0
"""
    project.simulate("cpu", LOAD_BY_PATH + script, environment={"A1_LSD_COUNT_FILE": "hits"})
    assert [json.loads(path.read_text()) for path in project.root.glob("hits.*")] == [{"_local_scalar_dense": 1}]
    project.opgen("new-op", "silu", "--formula", "x * sigmoid(x)")
    project.edit("specs/silu.yaml", "name: silu\n", "name: silu\nshort_name: swish\n")
    project.opgen("new-op", "other", "--like", "silu")
    assert "swish" not in project.read("specs/other.yaml")
