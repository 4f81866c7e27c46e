"""The `register_a1` contract, for an override of an aten operator and for a new operator."""

import gc
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import pytest
import torch
from standin import BACKEND_KEY, DEVICE, MODES, PLATFORM, assert_close, draw, exact, only_on, tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import ops.embedding
import ops.silu_mul

TORCHS_OWN = ("torch.jit.script", "The .grad attribute", "nested tensors", "Profiler clears")
pytestmark = pytest.mark.filterwarnings("error", *(f"ignore:.*{text}" for text in TORCHS_OWN))

INDICES = [[2, 0, 2], [1, 3, 2]]
KEYS = [BACKEND_KEY, f"Autograd{BACKEND_KEY}"]


@dataclass
class Subject:
    """An operator as a function of one tensor of shape (4, 5)."""

    name: str
    package: ModuleType
    dispatched: Callable
    direct: Callable
    reference: Callable  # reaches none of our kernels

    def register(self, *arguments, **options):
        return self.package.register_a1(*arguments, **options)

    def table(self):
        return torch._C._dispatch_dump_table(self.name)


def indices_beside(x):
    return torch.tensor(INDICES, device=x.device)


EMBEDDING = Subject(
    "aten::embedding",
    ops.embedding,
    lambda x: torch.nn.functional.embedding(indices_beside(x), x),
    lambda x: ops.embedding.embedding(x, indices_beside(x)),
    lambda x: x[indices_beside(x)],
)
SILU_MUL = Subject(
    "opgen::silu_mul",
    ops.silu_mul,
    lambda x: torch.ops.opgen.silu_mul(x, x.cos()),
    lambda x: ops.silu_mul.silu_mul(x, y=x.cos()),
    lambda x: torch.nn.functional.silu(x) * x.cos(),
)


@pytest.fixture(params=[EMBEDDING, SILU_MUL], ids=lambda subject: subject.name)
def subject(request):
    before = request.param.table()
    yield request.param
    assert request.param.table() == before, "a registration is left over"


@pytest.fixture
def counter(subject):
    """The counter of a registration that lasts for the test."""
    counter = {}
    with subject.register(BACKEND_KEY, counter):
        yield counter


@pytest.fixture(params=["dispatched", "direct"])
def function(request, subject, counter):
    return getattr(subject, request.param)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("key", KEYS)
def test_either_key_is_hit_once_in_every_mode_in_silence(subject, key, mode, capfd):
    x, counter = draw(4, 5, requires_grad=True), {}
    with subject.register(key, counter) as library, mode():
        out = subject.dispatched(x)
    assert isinstance(library, torch.library.Library)
    assert counter == {"n": 1}
    assert out.requires_grad == (mode is torch.enable_grad)
    assert_close(out, subject.reference(exact(x)))
    assert capfd.readouterr() == ("", "")


def test_backward_is_right_and_not_counted(subject, counter):
    x = draw(4, 5, requires_grad=True)
    wide = exact(x)
    (subject.dispatched(x).square().sum() + x.sum()).backward()
    (subject.reference(wide).square().sum() + wide.sum()).backward()
    assert_close(x.grad, wide.grad)
    assert counter == {"n": 1}


def second_derivative(function, x):
    x = x.detach().requires_grad_()
    (first,) = torch.autograd.grad(function(x).pow(3).sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), x)[0]


def forward_derivative(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.sin()))).tangent


def backward_through_vmap(function, x):
    batch = torch.stack([x, 2 * x]).requires_grad_()
    return torch.autograd.grad(torch.vmap(function)(batch).square().sum(), batch)[0]


def checkpointed(function, x):
    x = x.detach().requires_grad_()
    out = torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False, preserve_rng_state=False)
    return torch.autograd.grad(out.square().sum(), x)[0]


def per_sample_gradients(function, x):
    return torch.vmap(torch.func.grad(lambda item: function(item).square().sum()))(torch.stack([x, 2 * x]))


def on_the_backward(transform):
    """The forward is an ordinary call, and only its backward is transformed."""

    def run(function, x):
        out = function(leaf := x.detach().requires_grad_())
        return transform(lambda grad: torch.autograd.grad(out, leaf, grad, retain_graph=True)[0], out.detach().sin())

    return run


TRANSFORMS = {
    "double backward": second_derivative,
    "forward AD": forward_derivative,
    "vmap": lambda function, x: torch.vmap(function, in_dims=2)(torch.stack([x, 2 * x, -x], 2)),
    "backward through vmap": backward_through_vmap,
    "vmap of a backward": on_the_backward(lambda backward, grad: torch.vmap(backward)(torch.stack([grad, -grad]))),
    "compiled backward": on_the_backward(lambda backward, grad: torch.compile(backward, backend="eager")(grad)),
    "per-sample gradients": per_sample_gradients,
    "jvp": lambda function, x: torch.func.jvp(function, (x,), (x.sin(),))[1],
    "jacrev": lambda function, x: torch.func.jacrev(function)(x),
    "jacfwd": lambda function, x: torch.func.jacfwd(function)(x),
    "vectorised jacobian": lambda function, x: torch.autograd.functional.jacobian(function, x, vectorize=True),
    "functionalize": lambda function, x: torch.func.functionalize(function)(x),
    "checkpoint": checkpointed,
    "lazily negated view": lambda function, x: function(x._neg_view()),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_agree_with_torch(subject, function, transform):
    x = draw(4, 5)
    expected = TRANSFORMS[transform](subject.reference, exact(x))
    assert_close(TRANSFORMS[transform](function, x), expected, rtol=1e-4, atol=1e-4)


def test_vmap_reaches_the_kernel_of_a_new_operator():
    counter = {}
    with SILU_MUL.register(BACKEND_KEY, counter):
        torch.vmap(SILU_MUL.dispatched)(draw(3, 4, 5))
    assert counter == {"n": 1}


def test_gradients_survive_a_dispatch_mode_which_sees_the_operator(subject, counter):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(operator.name())
            return operator(*arguments, **(options or {}))

    x = draw(4, 5, requires_grad=True)
    wide = exact(x)
    with Recorder():
        subject.dispatched(x).sum().backward()
    subject.reference(wide).sum().backward()
    assert subject.name in seen
    assert counter == {"n": 1}
    assert_close(x.grad, wide.grad)


def test_a_call_like_the_last_one_is_still_seen_by_what_has_come_since():
    x, y, silu_mul = draw(4, 5), draw(4, 5, seed=1), ops.silu_mul.silu_mul
    expected = silu_mul(x, y)
    assert "opgen.silu_mul" in make_fx(lambda x, y: silu_mul(x, y))(x, y).code
    with torch.profiler.profile() as profile:
        silu_mul(x, y)
    assert "opgen::silu_mul" in [event.name for event in profile.events()]
    with SILU_MUL.register(BACKEND_KEY, counter := {}):
        silu_mul(x, y)
    assert_close(silu_mul(x, y._neg_view()), -expected)
    assert_close(silu_mul(x, x), silu_mul(x, x.clone()))
    assert_close(silu_mul(x[:1], y), silu_mul(x[:1].repeat(4, 1), y))
    assert counter == {"n": 1} and silu_mul(x, y.clone().requires_grad_()).requires_grad
    with pytest.raises((NotImplementedError, RuntimeError)):
        silu_mul(torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), y)
    with torch.autocast(DEVICE, torch.bfloat16), torch.library._scoped_library("opgen", "FRAGMENT") as library:
        assert silu_mul(x, y).dtype == torch.float32
        library.impl("silu_mul", lambda x, y: x.bfloat16(), f"Autocast{BACKEND_KEY}")
        assert silu_mul(x, y).dtype == torch.bfloat16


def test_backwards_of_one_shape_keep_their_own_numbers_layouts_and_needs():
    from ops.rms_norm import rms_norm

    def gradients(function, x, weight, eps, grad, count):
        leaves = [item.detach().requires_grad_(place < count) for place, item in enumerate((x, weight))]
        return torch.autograd.grad(function(*leaves, eps), leaves[:count], grad)

    def reference(x, weight, eps):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)

    x, weight, grad = draw(4, 4), draw(4, seed=1), draw(4, 4, seed=2)
    usual = {"x": x, "weight": weight, "eps": 0.5, "grad": grad, "count": 2}
    changes = [{}, {"x": 2 * x}, {"eps": 3.0}, {"x": x.t()}, {"grad": grad.t()}, {"grad": grad._neg_view()}]
    for change in (*changes, {"count": 1}):
        for found, wanted in zip(*(gradients(f, **usual | change) for f in (rms_norm, reference)), strict=True):
            assert_close(found, wanted.cpu(), rtol=1e-4, atol=1e-4)


def test_result_is_no_view_and_can_be_changed_in_place(subject, function):
    x = draw(4, 5, requires_grad=True)
    wide = exact(x)
    out = function(x)
    assert (out._is_view(), out._version, x._version) == (False, 0, 0)
    out.mul_(3).sum().backward()
    (3 * subject.reference(wide)).sum().backward()
    assert_close(x.grad, wide.grad)


def test_changing_a_saved_input_is_an_error_as_in_torch():
    x, y = draw(4, 5, requires_grad=True), draw(4, 5)
    out = ops.silu_mul.silu_mul(x, y)
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_fake_and_meta_tensors_give_metadata_and_run_no_kernel(subject, function, counter):
    real = subject.reference(torch.zeros(4, 5, dtype=torch.float16))
    on_meta = torch.empty(4, 5, dtype=torch.float16, device="meta", requires_grad=True)
    with FakeTensorMode():
        fake = torch.empty(4, 5, dtype=torch.float16, device=DEVICE, requires_grad=True)
        results = [(fake, out := function(fake), *torch.autograd.grad(out.sum(), fake))]
    results.append((on_meta, out := function(on_meta), *torch.autograd.grad(out.sum(), on_meta)))
    for x, out, gradient in results:
        assert (out.shape, out.stride(), out.dtype, out.device) == (real.shape, real.stride(), real.dtype, x.device)
        assert gradient.shape == x.shape
    assert "n" not in counter


def test_it_stays_registered_when_the_result_is_dropped(subject):
    counter = {}
    subject.register(BACKEND_KEY, counter)
    gc.collect()
    subject.dispatched(draw(4, 5))
    subject.register(BACKEND_KEY).close()
    assert counter == {"n": 1}


def test_a_second_call_replaces_the_first(subject):
    x, old, new = draw(4, 5), {"n": 10}, {"n": 20}
    first = subject.register(KEYS[0], old)
    with subject.register(KEYS[1], new):
        subject.dispatched(x)
        first.close()  # it is closed already, and must not take the second with it
        subject.dispatched(x)
    assert_close(subject.dispatched(x), subject.reference(x))
    assert (old, new) == ({"n": 10}, {"n": 22})


def test_close_is_idempotent_and_leaves_a_pending_backward_working(subject):
    x = draw(4, 5, requires_grad=True)
    wide = exact(x)
    library = subject.register(BACKEND_KEY)
    out = subject.dispatched(x)
    library.close()
    library.close()
    out.sum().backward()
    subject.reference(wide).sum().backward()
    assert_close(x.grad, wide.grad)


def test_other_threads_are_served(subject, counter):
    thread = threading.Thread(target=subject.dispatched, args=(draw(4, 5),))
    thread.start()
    thread.join()
    assert counter == {"n": 1}


@pytest.mark.parametrize("mode", MODES)
def test_an_override_passes_other_dtypes_to_the_native_kernel_once(mode):
    x, counter = draw(4, 5, dtype=torch.float64, requires_grad=True), {}
    with EMBEDDING.register(BACKEND_KEY, counter), mode():
        out = EMBEDDING.dispatched(x)
    assert counter == {"fallback": 1}
    assert out.requires_grad == (mode is torch.enable_grad)
    assert_close(out, EMBEDDING.reference(x))


@pytest.mark.parametrize("key", KEYS)
def test_the_vendors_own_kernel_is_replaced_in_silence_and_is_the_fallback(key, capfd):
    calls, counter = [], {}

    def vendors(weight, indices, *options):
        calls.append(weight.dtype)
        return weight[indices]

    with torch.library._scoped_library("aten", "IMPL") as vendor:
        vendor.impl("embedding", vendors, key)
        with EMBEDDING.register(BACKEND_KEY, counter):
            for dtype in (torch.float32, torch.float64):
                x = draw(4, 5, dtype=dtype, requires_grad=True)
                EMBEDDING.dispatched(x).sum().backward()
                assert x.grad[:, 0].tolist() == [1, 1, 3, 1]
        EMBEDDING.dispatched(draw(4, 5, dtype=torch.float16))
    assert calls == [torch.float64, torch.float16]
    assert counter == {"n": 1, "fallback": 1}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("mode", MODES)
def test_a_new_operator_names_the_dtypes_that_it_has(mode):
    with mode(), pytest.raises(RuntimeError, match=r"float64 is not supported.*float16, bfloat16, float32"):
        SILU_MUL.direct(draw(4, 5, dtype=torch.float64))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"platform": "ascend95O"}, "did you mean 'ascend950'"),
        ({"dispatch_key": "AutogradPrivateUse9"}, "unknown dispatch key"),
        ({"dispatch_key": None}, "unknown dispatch key"),
        ({"dispatch_key": "CUDA", "platform": "cambricon"}, "no dispatch key 'CUDA'"),
        ({"dispatch_key": "PrivateUse1", "platform": "cpu"}, "no dispatch key 'PrivateUse1'"),
        ({"platform": "ascend910b"}, "torch_npu.*opgen simulate ascend910b"),
        ({"platform": "cuda"}, "cuda is not present"),
    ],
)
def test_a_bad_call_is_an_error_that_changes_nothing(subject, counter, options, message):
    with pytest.raises(RuntimeError, match=message):
        subject.register(**options)
    subject.dispatched(draw(4, 5))
    assert counter == {"n": 1}


def test_a_platform_that_the_spec_lacks_names_add_platform():
    with pytest.raises(RuntimeError, match="opgen add-platform embedding --platform ascend950"):
        EMBEDDING.register(platform="ascend950")


def test_the_argument_wins_over_the_variable_and_both_over_the_default_key(subject, monkeypatch):
    variable = f"{subject.name.partition('::')[2].upper()}_PROFILE"
    on_host, on_device = {}, {}
    monkeypatch.setenv(variable, "cpu")
    with subject.register(counter=on_host):
        subject.dispatched(torch.zeros(4, 5))
    with subject.register(counter=on_device, platform=PLATFORM):
        subject.dispatched(draw(4, 5))
    assert on_host == on_device == {"n": 1}
    monkeypatch.setenv(variable, "tpu")
    with pytest.raises(RuntimeError, match="unknown platform 'tpu'"):
        subject.register()


@only_on("cpu")
def test_with_no_chip_the_default_key_shows_the_right_call(subject):
    with pytest.raises(RuntimeError) as error:
        subject.register()
    assert 'register_a1("CPU", platform="cpu")' in str(error.value)


@only_on("cambricon")
@pytest.mark.parametrize("options", [{}, {"dispatch_key": "Autograd"}, {"platform": "mlu"}, {"platform": "MLU590"}])
def test_each_way_to_name_the_chip_leaves_the_host_alone(subject, options):
    counter = {}
    with subject.register(counter=counter, **options):
        subject.dispatched(draw(4, 5))
        subject.dispatched(torch.zeros(4, 5))
    assert counter == {"n": 1}


@only_on("cambricon")
def test_two_backends_are_registered_side_by_side(subject, counter):
    on_host = {}
    with subject.register("CPU", on_host):
        subject.dispatched(torch.zeros(4, 5))
    subject.dispatched(draw(4, 5))
    assert on_host == counter == {"n": 1}


@only_on("cambricon")
def test_a_device_that_the_spec_lacks_names_add_platform():
    from ops.host_only import host_only, register_a1

    for call in (lambda: host_only(tensor([1.0])), register_a1):
        with pytest.raises(RuntimeError, match="opgen add-platform host_only --platform cambricon"):
            call()


@only_on("cpu")
@pytest.mark.parametrize(("modules", "platform"), [([], "cuda"), (["torch_xmlir"], "p800-kunlunxin")])
def test_p800_is_told_from_nvidia_by_its_module(subject, monkeypatch, modules, platform):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device=None: "GPU")
    for name in modules:
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    facade = __import__(f"{subject.package.__name__}.kernel.platform", fromlist=["get_backend"])
    assert platform == facade.get_backend("cuda").PLATFORM
    with pytest.raises(RuntimeError, match="is not present"):
        subject.register("CUDA", platform="cuda" if modules else "p800")


@only_on("cpu")
@pytest.mark.parametrize(
    ("name", "platform"),
    [("Ascend910B4", "ascend910b"), ("Ascend910_9391", "ascend910_93"), ("Ascend950PR", "ascend950")],
)
def test_ascend_chips_are_told_apart_by_name(monkeypatch, name, platform):
    from opgen_runtime.profiles import known_profiles

    monkeypatch.setitem(sys.modules, "torch_npu", ModuleType("torch_npu"))
    monkeypatch.setattr(torch, "npu", SimpleNamespace(get_device_name=lambda index: name), raising=False)
    device = SimpleNamespace(type="npu", index=0)  # torch knows no such type here
    assert [profile.name for profile in known_profiles().values() if profile.recognises(device)] == [platform]
