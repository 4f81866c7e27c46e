"""`ops.patch`, against the same model as transformers runs it."""

import copy
import inspect
import io
import threading
from types import MethodType

import pytest
import torch
import transformers
from families import FAMILIES, TOKENS, assert_same, build, step
from standin import DEVICE
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import ops

# The calls of one forward, which has two layers.
FUSED = {
    "llama": {"rms_norm": 3, "add_rms_norm": 2, "rotary": 2, "silu_mul": 2},
    "qwen3": {"rms_norm": 3, "add_rms_norm": 2, "qk_norm_rotary": 2, "silu_mul": 2},
    "qwen3_moe": {"rms_norm": 3, "add_rms_norm": 2, "qk_norm_rotary": 2, "swiglu": 2},
    "gemma3_text": {"gemma_rms_norm": 9, "gemma_qk_norm_rotary": 2, "gelu_mul": 2},
    "deepseek_v3": {"rms_norm": 7, "add_rms_norm": 2, "rotary_interleaved": 2, "silu_mul": 2, "swiglu": 1},
}
LOSS = {"linear_cross_entropy": 1}


def served(function, *arguments, **options):
    with ops.register_all(exclude=["own_tanh", "other_tanh", "clone"]) as registrations:
        result = function(*arguments, **options)
    return result, registrations.counter.get("served", {})


def greedy(model):
    tokens, padding = torch.tensor(TOKENS).to(DEVICE), torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]]).to(DEVICE)
    return model.generate(tokens, attention_mask=padding, max_new_tokens=3, do_sample=False).tolist()


def reloaded(model):
    stream = io.BytesIO()
    torch.save(model, stream)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_fused_gives_native_results_and_is_restored(family):
    model, other = build(family, DEVICE), build(family, DEVICE)
    native, text, parameters = step(model), greedy(model), dict(model.named_parameters())
    random_state = torch.get_rng_state()
    with ops.patch(model) as patch:
        assert torch.equal(torch.get_rng_state(), random_state)
        observed, calls = served(step, model)
        assert_same(observed, native)
        assert calls == FUSED[family] | LOSS
        assert greedy(model) == text
        assert (patch.left, patch.fallbacks) == ({}, {})
        assert patch.replaced["model.norm"] in ("rms_norm", "gemma_rms_norm")
        assert all(item is parameters[name] for name, item in model.named_parameters())
        assert list(model.state_dict()) == list(other.state_dict())
        assert served(step, other)[1] == {}
    assert served(step, model)[1] == {}


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "deepseek_v3"])
def test_copies_have_weights_of_their_own_and_stay_fused(family, tmp_path):
    model = build(family, DEVICE)
    native = step(model)
    ops.patch(model)
    copies = [copy.deepcopy(model), reloaded(model)]
    model.save_pretrained(tmp_path)
    nn.utils.vector_to_parameters(torch.zeros(100_000, device=DEVICE), model.parameters())
    for twin in copies:
        observed, calls = served(step, twin)
        assert_same(observed, native)
        assert calls == FUSED[family] | LOSS
    assert_same(step(transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)), native)


def test_a_loaded_model_stays_fused_when_it_changes_mode_and_a_hub_kernel_gives_way(tmp_path):
    build("llama", DEVICE).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    norm = model.model.norm  # as `kernels.kernelize` leaves one
    vars(norm).update(forward=(from_hub := MethodType(type(norm).forward, norm)), _kernel_repo="a repository")
    with ops.patch(model):
        for mode in (True, False):
            model.cpu().train(mode).to(DEVICE)  # transformers refuses to choose kernels for an `mlu`
            assert served(step, model)[1] == FUSED["llama"] | LOSS
        assert served(step, reloaded(model).cpu().train().to(DEVICE))[1]["rotary"] == 2
    assert norm.forward is from_hub


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing_runs_each_layer_twice(use_reentrant):
    model = build("qwen3", DEVICE).train()
    native = step(model)
    ops.patch(model)
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    observed, calls = served(step, model)
    assert_same(observed, native)
    assert calls["qk_norm_rotary"] == 4


@pytest.mark.parametrize("family", ["llama", "qwen3", "deepseek_v3"])
def test_torch_compile_takes_a_patched_model_whole(family):
    model = build(family, DEVICE, num_hidden_layers=1)
    native = step(model)
    ops.patch(model)
    model.compile(backend="aot_eager", fullgraph=True)
    observed, calls = served(step, model)
    assert_same(observed, native)
    assert calls["rms_norm"] >= 3 and calls["silu_mul"] == calls["cross_entropy"] == 1


@pytest.mark.parametrize(("exclude", "loss"), [([], "linear_cross_entropy"), ("linear_cross_entropy", "cross_entropy")])
def test_the_loss_of_accumulated_batches_and_of_one_without_targets(exclude, loss):
    model = build("llama", DEVICE, num_hidden_layers=1)
    labels = torch.tensor(TOKENS).to(DEVICE).masked_fill(torch.arange(6, device=DEVICE) < 3, -100)
    cases = [
        {"labels": labels, "num_items_in_batch": torch.tensor(20)},
        {"labels": torch.full_like(labels, -100), "num_items_in_batch": 20},
        {"shift_labels": labels.masked_fill(labels < 0, 7), "ignore_index": 7},
    ]
    native = [step(model, **case) for case in cases]
    assert ops.patch(model, exclude).left == {}
    observed, calls = served(lambda: [step(model, **case) for case in cases])
    assert_same(observed, native)
    assert calls[loss] == 3


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda context, x: 2 * x)


USES = {
    "a second loss": lambda logits: logits.float().logsumexp(-1).square().mean(),
    "an autograd function": lambda logits: Doubled.apply(logits).square().mean(),
    "a write": lambda logits: (logits.mul_(0.5), torch.cat([logits, logits]).square().mean())[1],
}


@pytest.mark.parametrize("use", USES)
def test_logits_that_the_loss_did_without_are_there_for_whoever_asks(use):
    def train(model):
        tokens = torch.tensor(TOKENS).to(DEVICE)
        used, late = (model(tokens, labels=tokens) for _ in range(2))
        (used.loss + USES[use](used.logits)).backward()
        torch.optim.SGD(model.parameters(), 1).step()
        return [item.detach().cpu() for item in (late.logits, *model.parameters())]

    model = build("llama", DEVICE, num_hidden_layers=1, tie_word_embeddings=True)
    native, signature = train(copy.deepcopy(model)), inspect.signature(model.forward)
    ops.patch(model)
    observed, calls = served(train, model)
    assert_same(observed, native)
    assert calls["linear_cross_entropy"] == 2 and inspect.signature(model.forward) == signature


def test_the_head_makes_no_logits_unless_the_model_changes_them():
    tokens = torch.tensor(TOKENS).to(DEVICE)
    ops.patch(model := build("llama", DEVICE, num_hidden_layers=1))
    output = model(tokens, labels=tokens)
    output.loss.backward()
    assert (wide := output.logits.float()).shape == (2, 6, 64) and wide.value is output.logits.value is None
    assert type(model(tokens).logits) is type(torch.no_grad()(model)(tokens, labels=tokens).logits) is torch.Tensor
    native = step(capped := build("gemma3_text", DEVICE, num_hidden_layers=1, final_logit_softcapping=2.0))
    ops.patch(capped)
    observed, calls = served(step, capped)
    assert_same(observed, native)
    assert calls["cross_entropy"] == 1 and "linear_cross_entropy" not in calls


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
def test_half_precision_and_autocast_are_as_close_to_float32_as_native(family):
    def distances(model, is_autocast):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_autocast):
            results = step(model)
        return results["logits"].dtype, sum((results[name] - exact[name]).norm() / exact[name].norm() for name in exact)

    exact = step(build(family, DEVICE))
    for model, is_autocast in ((build(family, DEVICE).bfloat16(), False), (build(family, DEVICE), True)):
        dtype, distance = distances(model, is_autocast)
        patch = ops.patch(model)
        ours = distances(model, is_autocast)
        assert ours[0] == dtype and ours[1] < 1.5 * distance and patch.fallbacks == {}


def test_a_model_is_patched_before_it_moves_and_runs_where_there_is_no_kernel():
    model = build("qwen3", "cpu")
    native = step(model)
    patch = ops.patch(model)
    assert_same(step(model), native)
    assert patch.fallbacks == FUSED["qwen3"] | {"rms_norm": 9, "cross_entropy": 1} | LOSS
    observed, calls = served(step, model.to(DEVICE))
    assert_same(observed, native)
    assert calls["qk_norm_rotary"] == 2


def test_weights_are_not_read_and_no_grad_mode_matters():
    with torch.device("meta"), torch.inference_mode():
        patch = ops.patch(build("qwen3", "meta"))
    assert len(patch.replaced) == 17 and patch.left == {}


def test_a_hook_on_a_norm_inside_attention_sees_it_run():
    model, seen = build("qwen3", DEVICE), []
    model.model.layers[0].self_attn.k_norm.register_forward_hook(lambda *call: seen.append(call[-1].detach().cpu()))
    native = step(model)
    ops.patch(model)
    assert_same(step(model), native)
    assert_same(seen[1], seen[0])


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
def test_the_residual_joins_the_next_norm(device):
    model, tokens = build("llama", device), torch.tensor(TOKENS).to(device)
    run = torch.no_grad()(lambda: model(tokens, output_hidden_states=True).hidden_states)
    native, patch = run(), ops.patch(model)
    observed, calls = served(run)
    assert_same(observed, native)
    assert (calls if device == DEVICE else patch.fallbacks)["add_rms_norm"] == 2
    model.model.layers[0].post_attention_layernorm.register_forward_hook(lambda *call: 0 * call[-1])
    assert not torch.allclose(run()[1], native[1], atol=1e-2)


def test_a_decoder_layer_that_joins_otherwise_is_left():
    class Parallel(transformers.models.llama.modeling_llama.LlamaDecoderLayer):
        def forward(self, x, **named):
            attended, _ = self.self_attn(hidden_states=self.input_layernorm(x), **named)
            return x + attended + self.mlp(self.post_attention_layernorm(x))

    assert "add_rms_norm: its result differs" in ops.patch(Parallel(build("llama", "cpu").config, 0)).left[""]


@pytest.mark.parametrize("how", ["a hook", "a global hook", "a forward", "the class", "a plain weight"])
def test_whatever_changes_a_linear_layer_after_the_patch_takes_effect(how, monkeypatch, request):
    models, halved = [build("qwen3", DEVICE, num_hidden_layers=1) for _ in range(2)], lambda *call: call[-1] / 2
    ops.patch(models[0])
    if how == "a global hook":
        hook = nn.modules.module.register_module_forward_hook(
            lambda *call: halved(*call) if type(call[0]) is nn.Linear else None
        )
        request.addfinalizer(hook.remove)
    if how == "the class":
        monkeypatch.setattr(nn.Linear, "forward", lambda layer, x: x @ layer.weight.t() / 2)
    for layer in (item for model in models for item in model.modules() if type(item) is nn.Linear):
        if how == "a hook":
            layer.register_forward_hook(halved)
        if how == "a forward":
            layer.forward = lambda x, layer=layer: x @ layer.weight.t() / 2
        if how == "a plain weight":
            layer.weight = layer._parameters.pop("weight").detach() / 2
    assert_same(*map(step, models))


@pytest.mark.parametrize("frozen", [(), ("k_proj", "embed", "input_layernorm")])
def test_a_partly_frozen_model_has_native_gradients_of_two_orders(frozen):
    def gradients(model):
        trained = [item.requires_grad_(not any(part in name for part in frozen)) for name, item in named]
        trained = [item for item in trained if item.requires_grad]
        first = torch.autograd.grad(model(tokens).logits.square().mean(), trained, create_graph=True)
        return first, torch.autograd.grad(sum(item.square().sum() for item in first), trained)

    model, tokens = build("qwen3", DEVICE, num_hidden_layers=1), torch.tensor(TOKENS).to(DEVICE)
    model.set_attn_implementation("eager")
    named = list(model.named_parameters())
    native = gradients(model)
    ops.patch(model)
    assert_same(gradients(model), native)


def test_the_fused_residual_keeps_no_more_for_the_backward_than_its_norm_alone():
    def kept(exclude):
        with ops.patch(model, exclude):
            output, calls = served(model, torch.tensor(TOKENS).to(DEVICE))
        nodes, storages = [output.logits.grad_fn], {}
        for node in nodes:
            nodes += {earlier for earlier, _ in node.next_functions if earlier and earlier not in nodes}
            saved = [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
            for tensor in filter(torch.is_tensor, [*saved, *getattr(node, "saved_tensors", ())]):
                storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return sum(storages.values()), calls.get("add_rms_norm")

    model = build("qwen3", DEVICE)
    assert kept([]) == (kept(["add_rms_norm"])[0], 2)


@pytest.mark.parametrize("how", ["another layer", "a forward"])
def test_whatever_changes_a_fused_norm_after_the_patch_takes_effect(how):
    models = [build("qwen3", DEVICE, num_hidden_layers=1) for _ in range(2)]
    ops.patch(models[0])
    for layer in (model.model.layers[0] for model in models):
        for holder, name in ((layer, "post_attention_layernorm"), (layer.self_attn, "k_norm")):
            norm = getattr(holder, name)
            if how == "a forward":
                norm.forward = lambda x, norm=norm: x.tanh() * norm.weight
            else:
                setattr(holder, name, nn.LayerNorm(len(norm.weight)).to(DEVICE))
    assert_same(*map(step, models))


def test_a_model_that_is_checkpointed_first_is_patched_whole_and_its_forward_can_be_counted():
    model = build("qwen3", DEVICE, num_hidden_layers=1).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    native, tokens = step(model), torch.tensor(TOKENS).to(DEVICE)
    assert ops.patch(model).left == {}
    assert_same(step(model), native)
    with FlopCounterMode(display=False) as counter:
        logits = model(tokens).logits
    logits.sum().backward()
    assert counter.get_total_flops() > 0


def test_a_second_patch_leaves_the_first_alone():
    model = build("deepseek_v3", DEVICE)
    first = ops.patch(model)
    with ops.patch(model) as second:
        assert second.replaced == {} and second.left.keys() == first.replaced.keys()
        assert "replaced already" in str(second)
    assert served(step, model)[1]["rms_norm"] == 7


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(16)), 1e-6


class OutsideRMSNorm(Norm):
    def forward(self, x):
        return x / (x.pow(2).mean(-1, keepdim=True).sqrt() + self.eps) * self.weight


class DetachedRMSNorm(Norm):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps).detach() * self.weight


class WideRMSNorm(Norm):
    def forward(self, x):
        return x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + self.eps) * self.weight


class Mlp(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = nn.Linear(16, 24), nn.Linear(16, 24), nn.Linear(24, 16)
        self.activation = activation

    def forward(self, x):
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (OutsideRMSNorm(), "rms_norm: its result differs"),
        (DetachedRMSNorm(), "rms_norm: its gradient differs"),
        (WideRMSNorm(), "rms_norm: its result has another dtype"),
        (Mlp(nn.GELU()), "gelu_mul: its result differs"),
        (Mlp(lambda gate: nn.functional.silu(gate.clamp(max=10))), "silu_mul: its result differs"),
        (Mlp(nn.Sequential(nn.SiLU(), nn.Dropout(0.1))).eval(), "silu_mul: its result differs"),
    ],
)
def test_a_layer_that_differs_is_left_and_reported(layer, reason):
    patch = ops.patch(nn.Sequential(layer.to(DEVICE), Mlp(nn.SiLU()).to(DEVICE)))
    assert patch.replaced == {"1": "silu_mul"}
    assert reason in patch.left["0"] and reason in str(patch)


def test_layers_of_one_class_that_differ_are_told_apart():
    model = build("smollm3", DEVICE, no_rope_layers=[1, 0])
    native = step(model)
    patch = ops.patch(model)
    assert patch.replaced["model.layers.0.self_attn"] == "rotary"
    assert "would not call it" in patch.left["model.layers.1.self_attn"]
    assert_same(step(model), native)


class SoftCap(nn.Module):
    cap = 5.0

    def forward(self, x):
        return self.cap * torch.tanh(x / self.cap)


def test_an_operator_of_the_workspace_claims_a_class_or_a_place():
    model = nn.Sequential(Mlp(nn.ReLU()), SoftCap()).to(DEVICE)
    x = torch.randn(3, 16).to(DEVICE) * 9
    native = model(x)
    assert ops.patch(model).replaced == {"0": "relu_mul", "1": "soft_cap"}
    observed, calls = served(model, x)
    assert_same(observed, native)
    assert calls == {"relu_mul": 1, "soft_cap": 1}


def test_threads_share_a_patched_model():
    model, tokens, results = build("qwen3", DEVICE), torch.tensor(TOKENS).to(DEVICE), []
    native = model(tokens).logits
    ops.patch(model)
    threads = [threading.Thread(target=lambda: results.append(model(tokens).logits)) for _ in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert_same(results, [native] * 2)
