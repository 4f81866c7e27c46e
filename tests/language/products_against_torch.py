"""Products and attention against torch executing the same text, in a process that `test_language.py` starts.

PRODUCT_SEEDS, as in `1000:2000`, picks the random ones.
"""

import math
import os
import sys
import weakref
from dataclasses import replace
from itertools import compress

import pytest
from kernels import Compiled  # first, since it sets torch and the runtime up

# isort: split
import torch
from comparison import can_save
from oracle import execute
from product_forms import HEADS, MATRICES, SIZES, TABLE, Form, arguments_of, draw_form

from opgen_runtime.launch import launcher, plan
from opgen_runtime.launch.products import estimates, steps
from opgen_runtime.target import Unfused, Unsupported

DIALECTS = ("warps", "plain", "unmasked")
SEEDS = range(*map(int, os.environ.get("PRODUCT_SEEDS", "0:24").split(":")))


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch):
    monkeypatch.setattr(plan, "_SLAB_ELEMENTS", 1)
    monkeypatch.setattr(plan, "_NARROWEST_SLAB", 256)


def compiled(form):
    return Compiled(form.text, form.tensors if form.is_declared else None, form.parameters)


def outputs_of(results, arguments, written):
    return [
        *(results if isinstance(results, tuple) else [] if results is None else [results]),
        *map(arguments.get, written),
    ]


def on(device, arguments):
    return {name: item.to(device, copy=True) if torch.is_tensor(item) else item for name, item in arguments.items()}


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    largest = (
        float(expected.detach().nan_to_num().abs().max()) if expected.is_floating_point() and expected.numel() else 0
    )
    bound = tolerance * max(largest, 0.1) * expected.is_floating_point()
    torch.testing.assert_close(actual.cpu().to(expected.dtype), expected.detach(), rtol=0, atol=bound, equal_nan=True)


def check(form, dialects, dtype=torch.float32, tolerance=5e-5):
    program, arguments = compiled(form), arguments_of(form, dtype)
    wide = {name: item.float() for name, item in arguments.items() if getattr(item, "dtype", None) == dtype}
    leaves = {name: item.clone().requires_grad_() for name, item in wide.items()}
    given = arguments | {name: item.clone() for name, item in leaves.items()}
    expected = outputs_of(execute(form.text, given, SIZES | form.sizes), given, program.written)
    incoming = [torch.randn_like(item).to(dtype) if item.requires_grad else None for item in expected]
    pairs = [(item, grad.float()) for item, grad in zip(expected, incoming, strict=True) if grad is not None]
    loss = sum((item * grad).sum() for item, grad in pairs)
    gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True) if pairs else ()
    for dialect in dialects:
        kernel, device = program.kernel(dialect), "cpu" if dialect == "torch" else "mlu"
        for saved in ([], [{}]) if can_save(kernel) else ([],):
            own = on(device, arguments)
            found = outputs_of(kernel.forward(*own.values(), *saved), own, program.written)
            for actual, wanted in zip(found, expected, strict=True):
                assert_near(actual, wanted, tolerance)
            if gradients:
                needs = [name in leaves for name in form.tensors]
                grads = [grad if grad is None else grad.to(device) for grad in incoming]
                found = kernel.backward(needs, *grads, *on(device, arguments).values(), *saved)
                for actual, wanted in zip(compress(found, needs), gradients, strict=True):
                    assert_near(torch.zeros_like(wanted) if actual is None else actual, wanted, tolerance)


@pytest.mark.parametrize(("place", "name"), list(enumerate(TABLE)), ids=list(TABLE))
def test_table(place, name):
    in_turn = DIALECTS if os.environ.get("EVERY_DIALECT") else ["warps", *DIALECTS[1 + place % 4 :][:1]]
    check(TABLE[name], ["torch", *in_turn])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    check(draw_form(seed), ["torch", ("warps", "plain", "warps")[seed % 3]], tolerance=2e-4)


@pytest.mark.parametrize("name", ["gated", "a capped window", "a loss", "int8 weights", "packed heads"])
def test_bfloat16_through_descriptors(monkeypatch, name):
    made, describe = [], steps._descriptor
    monkeypatch.setattr(steps, "is_recent", lambda *_: True)
    monkeypatch.setattr(steps, "_LONG_LAUNCH", 0)
    monkeypatch.setattr(steps, "_descriptor", lambda *given: made.append(given) or describe(*given))
    form = TABLE[name]
    sizes = form.sizes | {"depth": 48, "columns": form.sizes.get("columns", 24)}
    check(Form(form.text, form.tensors, form.is_declared, sizes, form.numbers), ["warps"], torch.bfloat16, 2e-2)
    assert made


@pytest.mark.parametrize("text", ["x[:, 1:] @ w[:, 1:].T", "a, b = (x @ w).chunk(2, -1)\nsilu(a) * b"])
def test_no_descriptor_loads_from_an_unaligned_column(monkeypatch, text):
    monkeypatch.setattr(steps, "is_recent", lambda *_: True)
    monkeypatch.setattr(steps, "_LONG_LAUNCH", 0)
    tensors = MATRICES | ({"w": "float[depth, 2*half]"} if "chunk" in text else {})
    sizes = {"depth": 40, "half": 20}
    check(Form(text, tensors, sizes=sizes), ["warps"], torch.float16, 4e-3)


def run(form, dialect="warps", **changed):
    return compiled(form).kernel(dialect).forward(*on("mlu", arguments_of(form) | changed).values()).cpu()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_addmm_ignores_its_bias_when_beta_is_zero(dialect):
    tensors = {"b": "float[1, 2]", "x": "float[1, 2]", "w": "float[2, 2]"}
    form = Form("addmm(b, x, w, beta=beta)", tensors, is_declared=False, numbers={"beta": 0})
    given = {"b": [[math.nan, math.inf]], "x": [[1.0, 2]], "w": [[1.0, 2], [3, 4]]}
    assert run(form, dialect, **{name: torch.tensor(rows) for name, rows in given.items()}).tolist() == [[7, 10]]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_tiles_that_are_wholly_masked_are_not_read(dialect):
    form = TABLE["a capped window"]
    form = Form(form.text, form.tensors, sizes={"batch": 1, "queries": 3, "keys": 400}, numbers={"window": 9})
    spoilt = arguments_of(form)["v"]
    spoilt[:, :, :256] = math.nan
    assert torch.equal(run(form, dialect, v=spoilt), run(form, dialect))


def test_a_row_masked_with_the_least_float_is_averaged():
    form = TABLE["a bias"]
    result = run(form, b=torch.full((35, 35), torch.finfo(torch.float32).min))
    torch.testing.assert_close(result, arguments_of(form)["v"].mean(2, keepdim=True).expand_as(result))


@pytest.mark.parametrize(
    "name", ["attention", "ALiBi", "dropped weights", "with its logsumexp", "a capped loss", "a smoothed loss"]
)
@pytest.mark.parametrize("dialect", ["warps", "plain"])
def test_scores_and_logits_are_never_in_memory(monkeypatch, name, dialect):
    form, plans, settle = TABLE[name], [], plan.Plan.settle
    form = Form(form.text, form.tensors, sizes={"batch": 1, "heads": 1, "tokens": 2048, "rows": 2048, "columns": 2048})
    monkeypatch.setattr(plan.Plan, "settle", lambda own, *given: plans.append(own) or settle(own, *given))
    monkeypatch.setattr(launcher.Launch, "start", lambda *_: None)
    kernel, arguments, saved = compiled(form).kernel(dialect), on("mlu", arguments_of(form)).values(), {}
    monkeypatch.setattr(torch.Tensor, "item", lambda _: 0)  # no kernel has run to check the indices
    results = kernel.forward(*arguments, saved)
    needs = [text.startswith("float") and key != "slopes" for key, text in form.tensors.items()]
    kernel.backward(needs, *(results if isinstance(results, tuple) else [results]), *arguments, saved)
    sizes = [math.prod(slot.sizes) for own in plans for slot in own.temporaries if slot.is_wanted]
    assert len(plans) == 2 and max(sizes) <= 2048 * 256


@pytest.fixture
def launches(monkeypatch):
    seen, start = [], launcher.Launch.start
    monkeypatch.setattr(launcher.Launch, "start", lambda own, *given: seen.append(own) or start(own, *given))
    return seen


def test_a_sweep_over_many_classes_takes_the_widest_tile(monkeypatch):
    form, seen = replace(TABLE["a loss"], sizes={"rows": 2048, "depth": 256, "columns": 8192}), []
    monkeypatch.setattr(launcher.Launch, "start", lambda own, *_: seen.append(own.options))
    monkeypatch.setattr(torch.Tensor, "item", lambda _: 0)  # no kernel has run to check the indices
    compiled(form).kernel("warps").forward(*on("mlu", arguments_of(form, torch.bfloat16)).values())
    assert (seen[0]["ROWS"], seen[0]["COLUMNS"]) == (128, 256)


def test_one_query_is_shared_among_programs(launches):
    run(TABLE["decoding"])
    assert launches[0].grid[0] > SIZES["key_heads"]


def test_products_that_share_a_factor_take_one_launch_with_what_follows(launches):
    run(TABLE["gated"])
    compiled(TABLE["gated"]).kernel("warps").forward(*on("mlu", arguments_of(TABLE["gated"])).values(), {})
    assert len(launches) == 2


@pytest.mark.parametrize("ending", [".transpose(1, 2).flatten(2)", ".flatten(1)", ".mT.flatten(1, 2)"])
def test_attention_merges_its_heads_as_it_stores_them(launches, ending):
    form = Form(f"F.scaled_dot_product_attention(q, k, v, is_causal=True){ending}", HEADS, sizes={"heads": 2})
    compiled(form).kernel("warps").forward(*on("mlu", arguments_of(form)).values())
    assert len(launches) == 1
    check(form, ["warps", "plain"])


@pytest.mark.parametrize(
    "text",
    [
        "((q @ k.T).softmax(-1)[..., None] * v).sum(1)",
        "((q @ k.T)[..., None] * z).logsumexp(1)",
        "(q @ k.T * z[:, None, None]).softmax(-1) @ v",
        "((q @ k.T).softmax(-1) @ v).flatten()[1:]",
    ],
)
def test_a_sweep_may_walk_an_axis_as_long_as_the_one_that_scores_are_summed_along(text):
    tensors = {name: "float[width]" if name == "z" else "float[rows, width]" for name in "qkvz" if name in text}
    check(Form(text, tensors, sizes={"width": 5}), ["warps", "plain"])


@pytest.mark.parametrize(
    "text",
    [
        "s = x / 3\nwhere(s == s.amax(-1, keepdim=True), x @ x.T @ x, 0.0) + s.amax(0)",
        "s = F.layer_norm(x, (depth,), eps=0.1)\nF.scaled_dot_product_attention(s, s, s) + s.amax(0)",
        "s = x.softmax(-1)\nwhere(s == s.amax(0), x @ x.T @ x, 0.0)",
        "(x @ x.T @ x) * (arange(depth).float() * 41 / 41).floor()",
    ],
)
def test_a_quotient_in_a_products_kernel_equals_itself_in_another(text):
    check(Form(text, {"x": MATRICES["x"]}, sizes={"depth": 17}), ["warps", "plain"])


_ROUTED = "e = f.softmax(-1)\nwhere(e >= e.topk(2).values[:, -1:], x @ w.T, -math.inf).softmax(-1) @ w"


@pytest.mark.parametrize(
    "text",
    [
        _ROUTED,
        "p = (x @ w.T).softmax(-1)\np @ w, p.amax(0)",
        "z = x @ w.T\nF.cross_entropy(z, at), (z > z.gather(-1, at[:, None])).sum(-1)",
        "z = x @ w.T\nF.cross_entropy(z, at), (z - z.gather(-1, at[:, None]) > 0).sum(-1)",
        "z = x @ w.T\nz.logsumexp(-1), ((z - z[:, :1]) / 2 > 0).float().sum(-1)",
        "z = x @ w.T\nz.logsumexp(-1), (z >= z[:, :1]).sum(-1)",
        "z = x @ w.T\nz.logsumexp(-1), where(z > 0, arange(columns) * 300001, 0).sum(-1)",
    ],
)
def test_what_is_compared_or_counted_beside_a_sweep_is_exact(text):
    others = {"f": "float[rows, columns]"} if text == _ROUTED else {"at": "int64[rows]"} if "at)" in text else {}
    check(Form(text, MATRICES | others, sizes={"rows": 33, "depth": 70, "columns": 40}), ["warps", "plain"])


@pytest.mark.parametrize("dialect", ["warps", "plain"])
def test_a_sweep_adds_rounded_logits_up_in_float32(dialect):
    text = "z = (x @ w.T).type_as(x).float()\nz.logsumexp(-1) - z.sum(-1) / columns"
    form = Form(text, MATRICES, sizes={"depth": 16, "columns": 256})
    x, w = torch.full((19, 16), 16.0).half(), torch.full((256, 16), 16.0).half()  # 16 logits add up to infinity
    torch.testing.assert_close(run(form, dialect, x=x, w=w), torch.full((19,), math.log(256)), rtol=0, atol=1e-2)


@pytest.mark.parametrize(("keys", "width"), [("columns", "k"), ("parts", "num_warps"), ("COLUMNS", "k")])
def test_names_that_kernels_and_plans_have_too(keys, width):
    tensors = {"bool": f"float[3, {width}]", "K": f"float[{keys}, {width}]", "V": f"float[{keys}, v]"}
    text = "F.scaled_dot_product_attention(bool, K, V), V.softmax(0)"
    check(Form(text, tensors, sizes={keys: 600, width: 16, "v": 24}), ["warps", "plain"])


@pytest.mark.parametrize(
    "text",
    [
        "((x @ w.T).softmax(-1) * 127).to(int8).float() @ w",
        "((x * 9).to(int8) * 13).to(float8_e4m3fn).float() @ w.T",
    ],
)
def test_a_factor_is_rounded_as_the_formula_says(text):
    form = Form(text, MATRICES, sizes={"rows": 3, "columns": 7, "depth": 5})
    assert_near(run(form), execute(text, arguments_of(form), SIZES | form.sizes), 1e-5)


def gradients_of(form, dialect, **changed):
    """Ours and torch's, of the sum of the result."""
    arguments = arguments_of(form) | changed
    leaves = {name: item.clone().requires_grad_() for name, item in arguments.items() if name in MATRICES}
    result = execute(form.text, arguments | leaves, SIZES | form.sizes)
    expected = torch.autograd.grad(result.sum(), list(leaves.values()), materialize_grads=True)
    needs, ones = [name in leaves for name in form.tensors], torch.ones_like(result).to("mlu")
    found = compiled(form).kernel(dialect).backward(needs, ones, *on("mlu", arguments).values())
    return [(actual, wanted) for actual, wanted in zip(found, expected, strict=False) if actual is not None]


@pytest.mark.parametrize("step", ["p.long()", "(p == 1)"])
def test_a_weight_of_one_is_one_in_the_backward_too(step):
    text = f"p = (x @ w.T * 1000).softmax(-1)\n{step}.float() @ w"
    for actual, wanted in gradients_of(Form(text, MATRICES, sizes={"rows": 70, "depth": 33, "columns": 9}), "plain"):
        assert_near(actual, wanted, 1e-5)


@pytest.mark.parametrize(
    "picked",
    [
        "z.softmax(-1).gather(-1, at[:, None])",
        "(z / 0.7).log_softmax(-1)[1:].gather(-1, at[1:, None]).exp()",
        "exp(z[:-1].gather(-1, at[:-1, None]) - z[:-1].logsumexp(-1, True))[0] * z.softmax(-1).gather(-1, at[:, None])",
    ],
)
def test_a_gathered_probability_is_at_most_one(picked):
    text, sizes = f"z = x @ w.T * 30\n(1 - {picked}) ** 1.5", {"rows": 33, "depth": 70, "columns": 2}
    form, at = Form(text, MATRICES | {"at": "int64[rows]"}, sizes=sizes), torch.arange(33) % 2
    assert_near(run(form, at=at), execute(text, arguments_of(form) | {"at": at}, SIZES), 1e-3)
    for actual, wanted in gradients_of(form, "warps", at=at):
        assert_near(actual, wanted, 1e-3)


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("(z / 1e-39).softmax(-1) @ w", "plain"),
        ("(z / c).logsumexp(-1)", "warps"),
        ("tanh(z / 2 / c).softmax(-1) @ w", "warps"),
    ],
)
def test_scores_may_be_divided_by_what_has_no_finite_inverse(text, dialect):
    form = Form(f"z = (x * c) @ w.T\n{text}", MATRICES | {"c": "float[]"})
    c = torch.tensor(1e-39)
    assert_near(run(form, dialect, c=c), execute(form.text, arguments_of(form) | {"c": c}, SIZES), 1e-3)


@pytest.mark.parametrize(
    "text", ["x @ w.to(float8_e4m3fn).float().T", "(x @ w.T).softmax(-1).to(float8_e5m2).float() @ w"]
)
def test_the_gradient_of_a_float8_value_is_float8(text):
    check(Form(text, MATRICES, sizes={"rows": 3, "columns": 7, "depth": 5}), ["torch", "warps"])


def test_a_quotient_of_whole_logits_is_whole():
    form = Form("(x @ w.T * 41 / 41).floor().logsumexp(-1)", MATRICES)
    whole = {name: (item * 4).round() for name, item in arguments_of(form).items()}
    for dialect in ("warps", "plain"):
        assert_near(run(form, dialect, **whole), execute(form.text, whole, SIZES), 1e-6)


def test_a_soft_cap_leaves_float16_its_range():
    form = Form("(5000 * tanh(x @ w.T / 5000)).softmax(-1) @ w", MATRICES, sizes={"depth": 16})
    arguments, grad = arguments_of(form, torch.float16), torch.full((19, 16), 200.0)
    wide = {name: item.float().requires_grad_() for name, item in arguments.items()}
    expected = torch.autograd.grad(execute(form.text, wide, SIZES), list(wide.values()), grad)
    found = compiled(form).kernel("plain").backward([True] * 2, grad.half().to("mlu"), *on("mlu", arguments).values())
    for actual, wanted in zip(found, expected, strict=True):
        assert_near(actual, wanted, 1e-2)


def test_a_forward_saves_attention_from_its_own_temporaries():
    text = (
        "s = (k + k.sum(0)).flip(1)\nF.scaled_dot_product_attention(s.softmax(1), q, q)"
        " + F.scaled_dot_product_attention(q, s, s * s.amax(-1, keepdim=True))"
    )
    sizes = {"heads": 2, "tokens": 5, "width": 3}
    check(Form(text, dict.fromkeys("kq", "float[heads, tokens, width]"), sizes=sizes), ["plain"])


def test_a_product_is_computed_once_and_saved_as_the_formula_rounds_it(launches):
    form, saved = replace(TABLE["a whole MLP"], sizes={"rows": 4}), {}
    compiled(form).kernel("warps").forward(*on("mlu", arguments_of(form, torch.float16)).values(), saved)
    assert len(launches) == 2
    assert sorted(item.itemsize for item in saved.values()) == [2, 4]
    check(form, ["warps", "plain"], torch.float16, 4e-3)


def test_a_temporary_is_freed_after_its_last_launch(monkeypatch):
    form, held, most = (
        Form("tanh(tanh(tanh(tanh(x @ w) @ w) @ w) @ w) @ w", dict.fromkeys("xw", "float[rows, rows]")),
        [],
        [],
    )

    def start(own, grid, operands, *_):
        held.extend(weakref.ref(item) for item in operands if torch.is_tensor(item))
        most.append(len({id(item()) for item in held if item() is not None}))

    monkeypatch.setattr(launcher.Launch, "start", start)
    run(form)
    assert len(most) == 5 and max(most) == 4  # the two arguments, and what a launch reads and writes


def test_float32_follows_the_setting_for_tf32(launches):
    form = TABLE["bias and gelu"]
    kernel, arguments = compiled(form).kernel("warps"), on("mlu", arguments_of(form)).values()
    for setting in ("highest", "high", "highest"):
        torch.set_float32_matmul_precision(setting)
        kernel.forward(*arguments)
    assert [launch.options["PRECISION"] for launch in launches] == ["ieee", "tf32", "ieee"]


def test_a_plain_product_may_be_the_vendors(launches):
    tensors = {"x": "float[batch, rows, depth]", "w": "float[columns, depth]"}
    check(Form("x @ w.T", tensors, sizes={"rows": 40, "columns": 50}), ["warps"])
    assert not launches
    check(Form("x @ w.T", tensors, sizes={"rows": 4}), ["warps"])
    assert launches


@pytest.mark.parametrize("name", ["gated", "broadcast batches", "int32 sums", "a residual"])
def test_a_long_sum_of_few_tiles_is_shared_among_programs(monkeypatch, launches, name):
    monkeypatch.setattr(estimates, "_OVERLAPPED_LAUNCH_TIME", 0)
    check(replace(TABLE[name], sizes={"batch": 2, "rows": 3, "depth": 1100}), ["warps"])
    assert launches[0].grid[1] > 1 and launches[1].options["PASS"] == 2


@pytest.mark.parametrize("name", ["gated", "halves", "batches of a pair", "a whole MLP"])
def test_the_vendor_may_make_the_sums_that_a_formula_goes_on_from(monkeypatch, launches, name):
    monkeypatch.setattr(steps, "suits_vendor", lambda *_: True)
    sizes = {"rows": 40, "depth": 36, "half": 34, "columns": 35}
    check(replace(TABLE[name], sizes=sizes), ["warps"], torch.float16, 4e-3)
    assert any(launch.options.get("PASS") == 2 for launch in launches)


def test_the_vendor_multiplies_the_slabs_of_a_loss_but_never_makes_its_logits(monkeypatch, launches):
    monkeypatch.setattr(steps, "suits_vendor", lambda *_: True)
    check(replace(TABLE["a loss"], sizes={"rows": 40, "depth": 36, "columns": 300}), ["warps"], torch.float16, 4e-3)
    # Each backward has two slabs, and one product of ours for each.
    assert sum("STAYS" in launch.options for launch in launches) == 2 * 2


def test_the_vendor_gets_no_factor_that_the_formula_rounds(monkeypatch):
    monkeypatch.setattr(steps, "suits_vendor", lambda *_: True)
    form = Form("x.half() @ w.half().T", TABLE["a router"].tensors, sizes={"rows": 40, "columns": 40, "depth": 1})
    x, w = torch.full((40, 1), 1 + 2**-12), torch.full((40, 1), 1 + 2**-11)
    assert run(form, x=x, w=w).unique().tolist() == [1]


@pytest.mark.parametrize("factor", ["cat([x[:, 3:], x[:, :3]], 1)", "F.pad(x[:, 2:], (1, 1))", "x"])
def test_the_vendor_gets_no_slice_that_reaches_past_its_tensor(monkeypatch, factor):
    monkeypatch.setattr(steps, "suits_vendor", lambda *_: True)
    sizes = {"rows": 36, "depth": 35, "columns": 38}
    check(Form(f"p = {factor} @ w[2:].T\ntanh(p[1:]), p[0]", MATRICES, sizes=sizes), ["warps"])


@pytest.mark.parametrize(
    "text",
    [
        "F.pad(x, (0, 0, 2, 1)) @ w.T",
        "tanh(cat([x[:1], x]) @ w.T)",
        "tanh(x.repeat(2, 1) @ F.pad(w, (0, 0, 0, 2)).T)",
        "F.pad(cat([x, x[:1], x, x[:1]]), (0, 0, 1, 1)) @ F.pad(cat([w, w[:1], w]), (0, 0, 1, 1)).T",
    ],
)
def test_a_piece_of_a_factor_need_be_no_matrix(text):
    check(Form(text, MATRICES), ["torch", "warps", "plain"])


def test_a_slope_has_its_gradient_in_bfloat16():
    """Negative slopes put the weights on far keys, so the gradient is a small sum of large terms."""
    form = TABLE["ALiBi"]
    form = Form(form.text, form.tensors, sizes={"batch": 1, "heads": 2, "tokens": 150})
    arguments = arguments_of(form, torch.bfloat16) | {"slopes": torch.tensor([-0.5, -0.25]).bfloat16()}
    wide = {name: item.float().requires_grad_() for name, item in arguments.items()}
    grad = arguments["q"].flip(-1)
    (expected,) = torch.autograd.grad(execute(form.text, wide, SIZES | form.sizes), wide["slopes"], grad.float())
    found = compiled(form).kernel("warps").backward([True] * 4, grad.to("mlu"), *on("mlu", arguments).values())
    assert_near(found[-1], expected, 1e-2)


def test_a_window_of_any_length_is_safe():
    form = TABLE["a capped window"]
    check(Form(form.text, form.tensors, sizes={"batch": 1}, numbers={"window": sys.maxsize}), ["warps"])


@pytest.mark.parametrize(
    "scores",
    [
        "s.mean(1, True)",
        "s.masked_fill(j > i + 2**40, -math.inf)",
        "s.masked_fill(j + 2147483640 < i + 2147483600, -20)",
    ],
)
def test_scores_summed_over_heads_or_masked_far_away(scores):
    text = f"i = arange(tokens)[:, None]\nj = arange(tokens)\ns = q @ k.mT\n{scores}.softmax(-1) @ v"
    check(Form(text, TABLE["attention"].tensors, sizes={"batch": 1, "heads": 2}), ["warps", "plain"])


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x * c + r[:, None]", {"x": "5, 0", "c": "", "r": "5"}),
        ("x * c + r", {"x": "5, 0", "c": "1", "r": "5, 1"}),
        ("(x * c).sum(-1) * r", {"x": "5, 0", "c": "1", "r": "5"}),
        ("x @ w.T * c + r[:, None]", {"x": "5, 7", "w": "0, 7", "c": "", "r": "5"}),
        ("(x @ w.T).mean(-1)", {"x": "5, 7", "w": "0, 7"}),
        ("tanh(x @ w + c)", {"x": "5, 7", "w": "0, 7, 6", "c": "3, 1, 1, 6"}),
    ],
)
def test_a_gradient_that_is_summed_over_nothing_is_zero(text, shapes):
    tensors = {name: f"float[{shape.replace('0', 'nothing')}]" for name, shape in shapes.items()}
    check(Form(text, tensors, is_declared="[:, None]" in text, sizes={"nothing": 0}), DIALECTS)


@pytest.mark.parametrize("vector", ["a", "b"])
def test_an_undeclared_vector_is_left_to_the_reference(vector):
    with pytest.raises(Unfused, match="rank of at least 2"):
        run(TABLE["broadcast batches"], **{vector: torch.ones(SIZES["depth"])})


def test_calls_that_torch_refuses_or_no_tile_holds():
    with pytest.raises((Unsupported, Unfused), match=r"w_columns|dimension"):
        run(TABLE["bias and gelu"], w=torch.ones(21, 36))
    with pytest.raises(Unsupported, match="`w` must be a matrix"):
        run(TABLE["bias and gelu"], w=torch.ones(2, 21, 37))
    with pytest.raises(Unfused, match="width <= 256"):
        run(Form(TABLE["attention"].text, TABLE["attention"].tensors, sizes={"width": 257}))
