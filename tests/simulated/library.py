"""Every operator of the workspace on its derived cases, and what the comparison makes of results that are not right."""

import copy
import importlib
import math
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

FOLDERS = {path.parent.name: path.parent for path in sorted(Path().glob("generated/*/*/goldendata"))}
(RUNTIME,) = (path.parent.name for path in Path().glob("generated/*/checks"))
Subject = importlib.import_module(f"{RUNTIME}.checks.subject").Subject
kernel_level = importlib.import_module(f"{RUNTIME}.checks.kernel_level")
check_case = kernel_level.check_case

FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)


@pytest.mark.parametrize("name", FOLDERS)
def test_the_reference_takes_every_derived_case_and_the_kernels_agree(name):
    on_cpu, on_cuda = (Subject.at(FOLDERS[name], platform) for platform in ("cpu", "cuda"))
    groups = {}
    for case in on_cpu.cases:
        if case.dtype == torch.bfloat16 or not any(case.id.startswith(group) for group in ("dense", "draws")):
            groups.setdefault((case.id.partition("-")[0], case.dtype), []).append(case)
    verdicts = [check_case(on_cpu, case) for cases in groups.values() for case in cases]
    assert sum(verdict.is_served for verdict in verdicts) > 0.8 * len(verdicts)
    # Interpreting is slow, so Triton gets the first case of some groups.
    for group in ("dense", "int32", "variant"):
        for case in next((cases for (own, _), cases in groups.items() if own == group), [])[:1]:
            assert check_case(on_cuda, case).is_served


def test_the_shares_that_warm_a_chip_cover_every_case():
    subject = Subject.at(FOLDERS["hot"], "cpu")
    shares = [kernel_level.run_share(subject, share, 3)["cases"] for share in range(3)]
    assert min(shares) > 0 and sum(shares) == kernel_level.run_share(subject, 0, 1)["cases"]


def judge(name, compute, *arguments):
    subject, copies = Subject.at(FOLDERS[name], "cpu"), copy.deepcopy(arguments)
    subject.check_results(name, compute(*copies), subject.oracle.values(arguments), arguments=copies)


def rows(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def to_int8(x, rounded=torch.round, dtype=torch.float32, inverts=False):
    scale = (x.abs().amax(-1, keepdim=True).to(dtype) / 127).float()
    return rounded(x * (1 / scale) if inverts else x / scale).to(torch.int8), scale


def to_float8(x, through=torch.float32, inverts=False):
    scale = x.float().abs().amax(-1, keepdim=True) / 448
    return (x * (1 / scale) if inverts else x / scale).to(through).to(FLOAT8[0]), scale


def one_step_down(results):
    codes = results[0].view(torch.int8).clone()
    codes.view(-1)[(results[0].float() == 64).view(-1).nonzero()[0]] -= 1
    return codes.view(results[0].dtype), results[1]


def normed(x, dtype):
    return (x.float() * x.float().square().mean(-1, keepdim=True).add(1e-6).rsqrt()).to(dtype).float()


def gate(logits, k, change=lambda experts: experts):
    weights, experts = logits.float().softmax(-1).sort(descending=True, stable=True)
    return weights[:, :k] / weights[:, :k].sum(-1, keepdim=True), change(experts[:, :k].int())


X, SINGLES = rows(300, 128), rows(300, 128, dtype=torch.float32)
TIES = torch.tensor([[0.5, 1.5, 2.5, -1.5, 126.5, 127]])
CLOSE = torch.tensor([[0, 1, 1 + 2**-23, -2, -1, 0.5]])
EQUAL = torch.tensor([[3.0, 1, 1, 2]])

RIGHT = {
    "an inverted int8 scale": ("per_token_quant", lambda x: to_int8(x, inverts=True), X),
    "ties to even": ("per_token_quant", to_int8, TIES),
    "an inverted float8 scale": ("group_quant", lambda x, size: to_float8(x, inverts=True), X, 128),
    "int8 after a cast": ("rounded_quant", lambda x: to_int8(normed(x, x.dtype)), X),
    "all but equal experts, swapped": ("moe_gate", lambda *given: gate(*given, lambda at: at[:, [1, 0, 2]]), CLOSE, 3),
    "the limit of the argument's dtype": ("limited", lambda x: x.clamp(min=2**-7), X),
}
WRONG = {
    "truncation": ("per_token_quant", lambda x: to_int8(x, torch.trunc), X),
    "ties upwards": ("whole", lambda x: (x + 0.5).floor().to(torch.int8), TIES),
    "one int8 step": ("per_token_quant", lambda x: one_step_down(to_int8(x)), SINGLES),
    "a scale rounded to 16 bits": ("per_token_quant", lambda x: (to_int8(x)[0], to_int8(x, dtype=x.dtype)[1]), X),
    "float8 through float16": ("group_quant", lambda x, size: to_float8(x, torch.float16), SINGLES, 128),
    "one float8 step": ("group_quant", lambda x, size: one_step_down(to_float8(x)), SINGLES, 128),
    "int8 without its cast": ("rounded_quant", lambda x: to_int8(normed(x, torch.float32)), X),
    "a cast left out": ("fake_half", torch.mul, SINGLES, SINGLES),
    "a write that is not rounded": ("read_back", lambda x, y: ((x.float() + y) * 3, x.add_(y))[0], X, X.flip(0)),
    "experts, swapped": ("moe_gate", lambda *given: gate(*given, lambda at: at[:, [0, 2, 1]]), CLOSE, 3),
    "an expert twice": ("moe_gate", lambda *given: gate(*given, lambda at: at[:, [0, 0, 2]]), CLOSE, 3),
    "a far expert at a tie": ("moe_gate", lambda *given: gate(*given, lambda at: at.masked_fill(at == 1, 3)), CLOSE, 3),
    "the higher index first": ("likeliest", lambda x, y: (x.argmax(-1), torch.tensor([[2, 1, 3, 0]])), EQUAL, EQUAL),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_result_passes(case):
    judge(*RIGHT[case])


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_result_fails(case):
    with pytest.raises(AssertionError, match="elements are wrong"):
        judge(*WRONG[case])


def test_a_size_that_would_be_negative_is_refused():
    rope = Subject.at(FOLDERS["rope"], "cpu").direct
    with pytest.raises(Exception, match=r"must be float\[tokens, heads, 2\*half \+ rest\]"):
        rope(rows(2, 1, 6), rows(2, 1, 6), rows(3, 8), torch.tensor([0, 1]), False)


@triton.jit
def cast(source, destination, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(destination + offsets, tl.load(source + offsets).to(destination.dtype.element_ty))


@pytest.mark.parametrize("narrow", FLOAT8)
@pytest.mark.parametrize("wide", [torch.float32, torch.float16, torch.bfloat16])
def test_the_interpreter_converts_float8_as_torch_does_but_saturates(narrow, wide):
    device = Subject.at(FOLDERS["group_quant"], "cuda").device
    codes = torch.arange(256, dtype=torch.uint8).view(narrow)
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    beside = [halves.nextafter(torch.tensor(way * math.inf)) for way in (1, -1)]
    for source, dtype in ((codes, wide), (torch.cat([halves, *beside, halves * 1000]).to(wide), narrow)):
        out = torch.empty(source.shape, dtype=dtype, device=device)
        cast[(1,)](source.to(device), out, source.numel())
        largest = torch.finfo(narrow).max if dtype == narrow else math.inf
        expected = source.float().clamp(-largest, largest).to(dtype)
        torch.testing.assert_close(out.cpu().float(), expected.float(), rtol=0, atol=0, equal_nan=True)


def test_rows_that_only_just_fit_a_tall_tile_keep_the_kernel_that_was_planned():
    subject, generator = Subject.at(FOLDERS["qk_norm_rope"], "cuda"), torch.Generator().manual_seed(0)
    q, k, *rest = (torch.randn(shape, generator=generator) for shape in [(2, 1, 516), (516, 25, 2), 516, 516, (3, 516)])

    def gradients(function, device):
        inputs = [item.to(device).requires_grad_() for item in (q, k.permute(2, 1, 0), *rest[:2])]
        outputs = function(*inputs, rest[2].to(device), torch.tensor([1, 2]).to(device), 1e-6)
        return torch.autograd.grad([item.square().sum() for item in outputs], inputs)

    ours, expected = gradients(subject.operator.dispatch, subject.device), gradients(subject.operator.reference, "cpu")
    torch.testing.assert_close(ours, expected, check_device=False, rtol=1e-4, atol=1e-4)
