"""torch_npu on a 910_93, as FlagOS-OP's machine has it. Mocks play the states that the stand-in lacks."""

import importlib
from types import SimpleNamespace

import pytest
import torch
import torch_npu
import triton

from opgen_runtime.profiles import present_profiles
from ops.clone.kernel import platform as facade

FRACTAL_NZ = 29
VALUES = torch.arange(32.0).reshape(4, 8) / 8


def package(name):
    return importlib.import_module(f"ops.{name}")


@pytest.mark.parametrize("platform", ["ascend910", "ascend", "ascend910-c2-vllm", None])
def test_their_name_is_the_910_that_is_present(platform):
    counter = {}
    with package("embedding").register_a1("PrivateUse1", counter, platform=platform):
        rows = torch.embedding(VALUES.to("npu"), torch.tensor([3, 1]).to("npu"))
    assert torch.equal(rows.cpu(), VALUES[[3, 1]]) and counter == {"n": 1}
    assert facade.BACKENDS.choose(platform).name == "ascend910_93"


@pytest.mark.parametrize(
    ("chip", "platform"),
    [("Ascend910_9382", "ascend910_93"), ("Ascend910B4-1", "ascend910b"), ("Ascend910B2C", "ascend910b")],
)
def test_each_910_is_known_by_its_own_name(monkeypatch, chip, platform):
    monkeypatch.setattr(torch.npu, "get_device_name", lambda index: chip)
    assert facade.BACKENDS.choose("ascend910").name == platform


@pytest.mark.parametrize(
    ("chip", "message"),
    [("Ascend910B", "Ascend910B, is none of them"), ("Ascend950PR_9599", "the `npu` device is ascend950")],
)
def test_another_generation_is_no_910(monkeypatch, chip, message):
    monkeypatch.setattr(torch.npu, "get_device_name", lambda index: chip)
    assert not any("910" in profile.name for profile in present_profiles())
    with pytest.raises(RuntimeError, match=message):
        package("clone").register_a1(platform="ascend910")


def test_a_borrowed_torch_cuda_is_no_nvidia_chip(monkeypatch):
    for name in ("is_available", "get_device_name", "device_count"):  # as `transfer_to_npu` does
        monkeypatch.setattr(torch.cuda, name, getattr(torch.npu, name))
    assert [profile.name for profile in present_profiles()] == ["ascend910_93", "cpu"]
    with pytest.raises(RuntimeError, match=r"stand for `torch\.npu`"):
        package("clone").register_a1(platform="cuda")


@pytest.fixture
def queue(monkeypatch):
    """Work that torch_npu has taken and not begun. Asking a stream for its raw handle does it."""
    waiting = []

    def drained(stream):
        while waiting:
            waiting.pop(0)()
        return 0

    monkeypatch.setattr(type(torch.npu.current_stream()), "npu_stream", property(drained))
    return waiting


def unfinished(queue, values):
    tensor = torch.full(values.shape, torch.nan).to("npu")
    queue.append(lambda: tensor.data.copy_(values))
    return tensor


def test_a_generated_kernel_reads_finished_inputs_and_gradients(queue):
    x = unfinished(queue, VALUES).requires_grad_()
    result = package("square").square(x)
    result.backward(unfinished(queue, VALUES + 1))
    assert torch.equal(result.cpu(), VALUES**2)
    assert torch.equal(x.grad.cpu(), 2 * VALUES * (VALUES + 1))


def test_a_custom_kernel_waits_for_what_its_own_host_code_has_queued(queue, monkeypatch):
    x = VALUES.to("npu")
    monkeypatch.setattr(torch.Tensor, "contiguous", lambda tensor: unfinished(queue, VALUES))
    assert torch.equal(package("twice").twice(x).cpu(), 2 * VALUES)


def test_every_way_to_launch_waits_and_only_inside_our_kernels(queue, monkeypatch):
    backend, seen = importlib.import_module("ops.twice.kernel.ascend910_93"), []

    def observe(*arguments):
        seen.append(len(queue))
        raise InterruptedError

    # The real `run` and the real compiled kernel's launcher, up to where they ask for the device.
    driver = SimpleNamespace(active=SimpleNamespace(get_current_device=observe))
    monkeypatch.setattr("triton.runtime.jit.driver", driver)
    monkeypatch.setattr("triton.compiler.compiler.driver", driver)
    compiled = SimpleNamespace(_init_handles=lambda: None)
    jitted = triton.JITFunction(backend.implementation.twice_kernel.fn)

    def launch_both(target, x):
        for launch in (jitted[(1,)], triton.compiler.CompiledKernel.__getitem__(compiled, (1, 1, 1))):
            queue[:] = [lambda: None]
            with pytest.raises(InterruptedError):
                launch()
        return x

    monkeypatch.setattr(backend.implementation, "forward", launch_both)
    backend.forward(VALUES.to("npu"))
    launch_both(None, None)
    assert seen == [0, 0, 1, 1]


@pytest.fixture
def tiled(monkeypatch):
    """Makes tensors whose memory is in another order than their strides say, which only native operators know."""
    private = {}

    def make(values):
        tensor = values.flip(-1).to("npu")
        private[tensor.data_ptr()] = tensor
        return tensor

    def copy(destination, source):
        return native_copy(destination, source.flip(-1) if source.data_ptr() in private else source)

    native_copy = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "copy_", copy)
    monkeypatch.setattr(torch_npu, "get_npu_format", lambda tensor: FRACTAL_NZ if tensor.data_ptr() in private else 2)
    return make


@pytest.mark.parametrize(("name", "factor"), [("square", VALUES), ("twice", 2), ("compiled_square", VALUES)])
def test_a_new_operator_reads_a_private_format_through_a_plain_copy(tiled, name, factor):
    assert torch.equal(getattr(package(name), name)(tiled(VALUES)).cpu(), factor * VALUES)


def test_so_does_a_backward(tiled):
    plain = VALUES.to("npu").requires_grad_()
    package("square").square(plain).backward(plain.detach())  # a like call that needs no copy
    x = tiled(VALUES).requires_grad_()
    (gradient,) = torch.autograd.grad(package("square").square(x), x, tiled(VALUES + 1))
    assert torch.equal(gradient.cpu(), 2 * VALUES * (VALUES + 1))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("clone", lambda x, plain: torch.clone(x)),
        ("empty_like", lambda x, plain: torch.empty_like(x)),
        ("copy_", lambda x, plain: torch.ops.aten.copy_(x, plain)),
        ("copy_", lambda x, plain: torch.ops.aten.copy_(plain, x)),
    ],
)
def test_an_override_leaves_a_private_format_to_the_native_kernel(tiled, name, call):
    private, plain, other, counter = tiled(VALUES), VALUES.to("npu"), VALUES.to("npu"), {}
    with package(name).register_a1(counter=counter):
        call(private, plain)
        assert counter == {"fallback": 1}
        call(other, plain)
        assert counter == {"fallback": 1, "n": 1}


@pytest.mark.parametrize(
    ("name", "call"),
    [("contiguous", lambda x: torch.ops.aten.contiguous(x.t())), ("type_as", lambda x: x.type_as(x.half()))],
)
def test_by_default_a_copy_launches_no_triton_inside_the_vendors_operators(monkeypatch, name, call):
    monkeypatch.delattr("triton.runtime.interpreter.GridExecutor.__call__")
    counter = {}
    with package(name).register_a1(counter=counter), torch.inference_mode():
        result = call(VALUES.to("npu"))
    assert torch.equal(result.cpu(), call(VALUES)) and counter["n"]
