"""Offsets that do not fit in 32 bits. The largest test holds about 26 GiB of the GPU's memory."""

import pytest
import torch
from on_cuda import NEEDS_CUDA, REFERENCES, assert_close, check, normal, ours, widened

pytestmark = NEEDS_CUDA
TAIL = 16  # rows, all of them past 2³¹ elements


@pytest.fixture(autouse=True)
def room():
    torch.cuda.empty_cache()
    if torch.cuda.get_device_properties(0).total_memory < 32 << 30:
        pytest.skip("needs 32 GiB of GPU memory")
    yield
    torch.cuda.empty_cache()


def huge(columns):
    return normal(2**31 // columns + 1 + TAIL, columns)


@pytest.mark.parametrize(("name", "columns"), [("silu_mul", 256), ("rms_norm", 256), ("softmax", 50257)])
def test_the_last_rows_and_their_gradients(name, columns):
    x = huge(columns).requires_grad_()
    others = [] if name == "softmax" else [normal(columns).requires_grad_()]
    out = ours(name)(x, *others)
    grad = torch.zeros_like(out)
    grad[-TAIL:].normal_()
    gradients = torch.autograd.grad(out, [x, *others], grad)

    wide = [item.detach().requires_grad_() for item in widened([x[-TAIL:], *others])]
    exact = REFERENCES[name](*wide)
    assert_close(out[-TAIL:].detach(), exact.detach())
    wanted = torch.autograd.grad(exact, wide, grad[-TAIL:].double())
    for found, expected in zip([gradients[0][-TAIL:], *gradients[1:]], wanted, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(("stride", "index"), [(131072, 16384), (102400, 20972)])
def test_an_int32_index_times_a_long_row(stride, index):
    table = normal(index + 1, stride).requires_grad_()
    out = ours("embedding")(table, torch.tensor([index, 1], dtype=torch.int32, device="cuda"))
    assert torch.equal(out, table[[index, 1]])
    grad = normal(2, stride)
    (gradient,) = torch.autograd.grad(out, table, grad)
    assert torch.equal(gradient[[index, 1]], grad)
    assert gradient.ne(0).any(1).sum() == 2


def test_a_gather_whose_result_is_huge():
    table, ids = normal(8, 4096), torch.randint(8, (2**19 + TAIL,), device="cuda")
    assert torch.equal(ours("embedding")(table, ids)[-TAIL:], table[ids[-TAIL:]])


@pytest.mark.parametrize("name", ["softmax", "swiglu", "contiguous"])
def test_a_tiny_view_with_a_huge_stride(name):
    view = normal(2**31 + 8).as_strided((3, 8), (2**30, 1))
    check(name, [view])


def test_huge_copies():
    x = huge(4096)
    assert torch.equal(ours("type_as")(x, normal(1, dtype=torch.float32))[-TAIL:], x[-TAIL:].float())
    assert torch.equal(ours("contiguous")(x.t())[-TAIL:], x.t()[-TAIL:])


def test_a_huge_mask_does_not_repeat():
    x = huge(4096)
    out, mask = ours("dropout")(x, 0.5, True)
    assert torch.equal(out[-TAIL:], x[-TAIL:] * mask[-TAIL:] * 2)
    first, wrapped = mask.view(-1)[: 2**16], mask.view(-1)[2**31 :][: 2**16]
    assert abs((first == wrapped).float().mean() - 0.5) < 0.01
