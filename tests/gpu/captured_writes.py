"""A write never waits for the device or copies from the host, so CUDA graphs capture it."""

import pytest
import torch
from standin import assert_equal
from torch._dynamo.utils import counters
from written_arguments import CALLS, EACH_CALL, Torchs, assert_alike, floats, left_by, ours, torchs, trained


@EACH_CALL
def test_a_call_and_its_backward_never_wait_for_the_device(call):
    arguments = CALLS[call][0]()
    leaf = arguments[0].clone().requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours(call)(*arguments)
        values = left_by(ours(call), [leaf.clone(), *arguments[1:]])
        sum(item.sum() for item in values if item.requires_grad).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert leaf.grad is not None


@EACH_CALL
def test_a_graph_writes_what_its_inputs_hold_at_each_replay(call):
    static, graph = CALLS[call][0](), torch.cuda.CUDAGraph()
    ours(call)(*static)
    with torch.cuda.graph(graph):
        observed = left_by(ours(call), static)
    expected = [item.flip(0) for item in CALLS[call][0]()]
    for item, fresh in zip(static, expected, strict=True):
        item.copy_(fresh)
    for _ in range(2):
        graph.replay()
        assert_alike(observed, left_by(torchs(call), expected))


@pytest.mark.parametrize("call", ["store", "add_norm_"])
def test_a_graph_holds_the_backward_too(call):
    def step():
        values = left_by(ours(call), [item.clone() for item in static])
        loss = sum((item * item).sum() * (place + 1) for place, item in enumerate(values) if item.requires_grad)
        return torch.autograd.grad(loss, [item for item in static if item.requires_grad])

    static, graph = [item.requires_grad_(item.is_floating_point()) for item in CALLS[call][0]()], torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        gradients = step()
    graph.replay()
    assert_alike(gradients, trained(torchs(call), call)[-len(gradients) :])


def test_a_graph_takes_a_tensor_on_the_host_as_a_number():
    (x,), factor, graph = floats((3, 8)), torch.tensor(2.0), torch.cuda.CUDAGraph()
    expected = 4 * x
    ours("scale_")(x, factor)
    with torch.cuda.graph(graph):
        ours("scale_")(x, factor)
    graph.replay()
    assert_equal(x, expected)


def test_inductors_graphs_write_a_static_cache():
    key, value, *caches = floats((3, 2, 4), (3, 2, 4), (64, 2, 4), (64, 2, 4))
    expected, store = [cache.clone() for cache in caches], ours("store")
    for cache in caches:
        torch._dynamo.mark_static_address(cache)
    function = torch.compile(lambda *arguments: store(*arguments), mode="reduce-overhead", fullgraph=True)
    for step in range(5):
        slots = torch.arange(3, device="cuda") + 3 * step - 1
        function(key + step, value, *caches, slots)
        Torchs.store(key + step, value, *expected, slots)
    assert not counters["inductor"]["cudagraph_skips"]
    for cache, wanted in zip(caches, expected, strict=True):
        assert_equal(cache, wanted)
