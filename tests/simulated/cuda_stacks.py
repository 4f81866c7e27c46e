"""Chips whose device is `cuda`, played by mocks: no kernel runs, but a registration is a real one."""

import sys
from types import ModuleType

import pytest
import torch

from opgen_runtime.profiles import present_profiles, profile_named
from ops.embedding import register_a1


@pytest.mark.parametrize(("module", "platform"), [("torch_xmlir", "p800-kunlunxin"), (None, "cuda")])
def test_a_bare_registration_takes_the_chip(monkeypatch, module, platform):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GPU")
    if module:
        monkeypatch.setitem(sys.modules, module, ModuleType(module))
    assert present_profiles()[0].name == platform
    had_kernel = torch._C._dispatch_has_kernel_for_dispatch_key("aten::embedding", "CUDA")
    with register_a1():
        assert torch._C._dispatch_has_kernel_for_dispatch_key("aten::embedding", "CUDA") and not had_kernel


def test_a_bare_registration_never_takes_the_cpu():
    with pytest.raises(RuntimeError, match='platform="cpu"'):
        register_a1()


@pytest.mark.parametrize(
    ("name", "platform"),
    [("p800-kunlunxin-gems5", "p800-kunlunxin"), ("thead-ppu-c2", "thead-ppu"), ("ascend910-c2-vllm", "ascend910b")],
)
def test_a_software_stack_is_named_by_a_suffix(name, platform):
    assert profile_named(name).name == platform


@pytest.mark.parametrize("name", ["ascend910_95", "mlu-370", "acme-x1", "-c2", " "])
def test_another_chip_is_no_suffix(name):
    with pytest.raises(RuntimeError, match="unknown platform"):
        profile_named(name)
