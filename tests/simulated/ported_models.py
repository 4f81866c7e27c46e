"""Tiny GPT-2 and Llama with every registrable override active at once."""

import copy
import gc
import io
import multiprocessing
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
import torch
import transformers
from catalogue import OVERRIDES, registered
from standin import DEVICE, PLATFORM

import ops

TOKENS = [[5, 17, 3, 42, 8, 9], [1, 1, 30, 2, 7, 11]]
PADDING = [[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1]]
SPECIAL = {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0, "initializer_range": 0.3}
USED = ("clone", "contiguous", "copy_", "embedding", "empty_like", "empty_strided", "detach", "item", "sdpa")


def build(kind):
    torch.manual_seed(0)
    if kind == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, **SPECIAL))
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes, **SPECIAL))
    return model.to(DEVICE).eval()


def behaviour(model):
    tokens, padding = torch.tensor(TOKENS).to(DEVICE), torch.tensor(PADDING).to(DEVICE)
    model.zero_grad()
    output = model(tokens, attention_mask=padding, labels=tokens)
    output.loss.backward()
    with torch.inference_mode():
        greedy = model.generate(tokens, attention_mask=padding, max_new_tokens=4, do_sample=False)
    gradients = {name: parameter.grad.cpu() for name, parameter in model.named_parameters()}
    return {"logits": output.logits.detach().cpu(), "tokens": greedy.cpu(), **gradients}


def assert_native(observed, native):
    torch.testing.assert_close(observed, native, rtol=1e-4, atol=2e-5)


def reloaded(model):
    stream = io.BytesIO()
    torch.save(model, stream)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_logits_gradients_and_tokens_are_native_also_after_copying_and_saving(kind, tmp_path):
    native = behaviour(build(kind))
    with registered(*OVERRIDES) as counters:
        model = build(kind)
        assert_native(behaviour(model), native)
        assert_native(behaviour(reloaded(copy.deepcopy(model))), native)
        model.save_pretrained(tmp_path)
        assert_native(behaviour(type(model).from_pretrained(tmp_path).to(DEVICE)), native)
    assert [name for name in USED if not counters[name].get("n")] == []


def test_training_with_dropout_repeats_from_a_seed_and_learns():
    def losses():
        model, tokens = build("gpt2").train(), torch.tensor(TOKENS).to(DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
        for _ in range(3):
            optimizer.zero_grad()
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            yield loss.item()

    with registered(*OVERRIDES) as counters:
        first, second = list(losses()), list(losses())
    assert first == pytest.approx(second, rel=1e-4) and first[-1] < first[0]
    assert counters["dropout"]["n"] > 0


def injected_worker(folder, results):
    """As FlagOS-OP's vLLM injector does: load by path, register, and drop what comes back."""
    counters = {name: {} for name in OVERRIDES}
    for name in OVERRIDES:
        spec = spec_from_file_location(f"injected_{name}", folder / name / "register.py")
        spec.loader.exec_module(module := module_from_spec(spec))
        module.register_a1(counter=counters[name], platform=PLATFORM)
    del spec, module
    gc.collect()
    torch.save(([behaviour(build(kind)) for kind in ("gpt2", "llama")], counters), results)


def test_a_spawned_worker_that_loads_by_path_and_drops_the_result(tmp_path):
    arguments = (Path(ops.__file__).parent, tmp_path / "results.pt")
    worker = multiprocessing.get_context("spawn").Process(target=injected_worker, args=arguments)
    worker.start()
    native = [behaviour(build(kind)) for kind in ("gpt2", "llama")]
    worker.join()
    assert worker.exitcode == 0
    observed, counters = torch.load(tmp_path / "results.pt")
    assert_native(observed, native)
    assert [name for name in USED if not counters[name].get("n")] == []


@pytest.mark.skipif(DEVICE != "cuda", reason="FlagGems needs a GPU")
def test_beside_flag_gems_serving_another_operator():
    flag_gems = pytest.importorskip("flag_gems")
    native = [behaviour(build(kind)) for kind in ("gpt2", "llama")]
    with flag_gems.use_gems(include=["silu", "tanh"]), registered(*OVERRIDES) as counters:
        assert {"silu", "tanh"} <= set(flag_gems.all_registered_keys())
        assert_native([behaviour(reloaded(copy.deepcopy(build(kind)))) for kind in ("gpt2", "llama")], native)
    assert [name for name in USED if not counters[name].get("n")] == []
