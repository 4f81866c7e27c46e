"""What transformers and torch's own libraries ask of a device. The host's results are the reference."""

import copy
import time

import pytest
import torch
import transformers
from ranks import on_ranks
from standin import DEVICE, assert_close, assert_equal, draw
from torch.distributed.fsdp import fully_shard

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
COMMON = {**SIZES, "num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": None}
MODELS = {
    "llama": {},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "mamba": {},  # which has a convolution
}


def test_two_ranks_train_with_fsdp_and_with_ddp():
    def train(rank):
        torch.manual_seed(0)
        host, batches = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 3)), torch.randn(2, 5, 4)
        sharded = fully_shard(copy.deepcopy(host).to(DEVICE))
        replicated = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(host).to(DEVICE))
        for model in (sharded, replicated):
            model(batches[rank].to(DEVICE)).square().sum().backward()
        (host(batches).square().sum() / 2).backward()
        assert_close(sharded[0].weight.grad.full_tensor(), host[0].weight.grad)
        assert_close(replicated.module[0].weight.grad, host[0].weight.grad)

    on_ranks(2, train)


def behaviour(model):
    tokens = torch.tensor([[5, 17, 3, 42, 8, 9], [1, 1, 30, 2, 7, 11]]).to(model.device)
    output = model(tokens, labels=tokens)
    output.loss.backward()
    greedy = model.generate(tokens, max_new_tokens=3, do_sample=False)
    return [output.logits.cpu(), greedy.cpu(), *(parameter.grad.cpu() for parameter in model.parameters())]


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_trains_and_generates(kind):
    transformers.set_seed(0)
    host = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **COMMON, **MODELS[kind])
    )
    torch.testing.assert_close(behaviour(copy.deepcopy(host).to(DEVICE)), behaviour(host))


def test_a_vendors_own_operator_can_be_imported_and_says_that_it_needs_the_chip():
    import torch_npu

    with pytest.raises(NotImplementedError, match="npu_fusion_attention needs the chip"):
        torch_npu.npu_fusion_attention(draw(1))
    assert not hasattr(torch_npu, "__version__")


@pytest.mark.parametrize("write", [torch.Tensor.copy_, torch.Tensor.add_, lambda out, x: torch.exp(x, out=out)])
def test_a_write_that_overlaps_its_source_is_refused(write):
    x = draw(3, 3)
    with pytest.raises(RuntimeError, match="single memory location"):
        write(x[1:], x[:-1])
    assert_equal(x, draw(3, 3))
    expected = x.cpu()
    assert_equal(write(x, x), write(expected, expected))


def test_streams_and_events():
    module = torch.get_device_module(DEVICE)
    start, end = module.Event(enable_timing=True), module.Event(enable_timing=True)
    with module.stream(side := module.Stream()):
        start.record()
        draw(1).record_stream(side)
        time.sleep(0.01)
        end.record()
    module.current_stream().wait_stream(side)
    end.synchronize()
    assert start.elapsed_time(end) >= 10


def test_a_loader_may_pin_memory_and_a_generator_repeats_from_its_seed():
    (batch,) = torch.utils.data.DataLoader([torch.ones(2)], pin_memory=True)
    assert_equal(batch.to(DEVICE, non_blocking=True), torch.ones(1, 2))
    assert_equal(*(torch.rand(3, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(1)) for _ in range(2)))
