"""Five families of transformers in tiny configurations, and what a step of one yields."""

import torch
import transformers

COMMON = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
ROUTING = {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
FAMILIES = {
    "llama": {},
    "qwen3": {"head_dim": 8},
    "qwen3_moe": {"head_dim": 8, "num_experts": 4, **EXPERTS},
    "gemma3_text": {"head_dim": 8, "sliding_window": 4, "query_pre_attn_scalar": 8},
    "deepseek_v3": {"num_key_value_heads": 4, **EXPERTS, **LATENT, **ROUTING},
}
TOKENS = [[5, 17, 3, 42, 8, 9], [1, 1, 30, 2, 7, 11]]


def build(family, device, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES.get(family, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:  # a norm's weight of all ones would hide one that is left out
                parameter += 0.3 * torch.randn_like(parameter)
    return model.to(device)


def step(model, **options):
    """The loss, the logits and the gradients, on the host."""
    tokens = torch.tensor(TOKENS).to(model.device)
    model.zero_grad()
    output = model(tokens, **{"labels": tokens, **options})
    output.loss.backward()
    gradients = {name: item.grad.cpu() for name, item in model.named_parameters() if item.grad is not None}
    return {"loss": output.loss.detach().cpu(), "logits": output.logits.detach().cpu(), **gradients}


def assert_same(observed, native):
    torch.testing.assert_close(observed, native, rtol=2e-4, atol=5e-5)
