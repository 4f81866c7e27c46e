"""Scans, rankings, writes in place and several lanes, on rows that programs share.

`test_shared_rows.py` has the specs. As `layouts.py`, these also run on a real GPU.
"""

import math

import pytest
import torch
from layouts import LONG, operator
from standin import DEVICE, assert_close, assert_equal, draw, exact

from opgen_runtime.launch.launcher import Launch

REFERENCES = {
    "running": lambda x: x.cumsum(-1),
    "running_twice": lambda x: x.cumsum(-1).cumsum(-1) / 64,
    "running_share": lambda x: x.cumsum(-1) / x.square().sum(-1, keepdim=True),
    "nucleus": lambda x: x.softmax(-1).cumsum(-1),
    "highest_running": lambda x: x.cumsum(-1).amax(-1),
    "best": lambda x: x.topk(3),
    "least": lambda x: x.topk(5, largest=False),
    "likeliest": lambda x: x.log_softmax(-1).topk(4),
    "both_ends": lambda x: x.topk(2)[0].sum(-1) - x.topk(5, largest=False)[0].sum(-1),
    "above_third": lambda x: x * (x >= x.topk(3)[0][:, -1:]),
    "product": lambda x: (1 + x / 4096).prod(-1),
}
WRITES = {
    "clipped_": lambda x: x / x.norm(dim=-1, keepdim=True),
    "running_": lambda x: x.cumsum(-1),
}


@pytest.fixture
def parts(monkeypatch):
    """For each launch that is planned in passes, the programs that share a row."""
    found, start = [], Launch.__init__

    def noting(launch, *arguments):
        start(launch, *arguments)
        found.extend(launch.grid[1:2] if "PASS" in launch.options else ())

    monkeypatch.setattr(Launch, "__init__", noting)
    return found


def assert_near(actual, wanted, share=1e-4):
    assert_close(actual, wanted, rtol=share, atol=share * float(wanted.detach().abs().max()))


def compare(name, reference, *inputs):
    inputs = [item.requires_grad_(item.is_floating_point()) for item in inputs]
    wide = [exact(item) if item.requires_grad else item.cpu() for item in inputs]
    sides = []
    for function, arguments in ((operator(name), inputs), (reference, wide)):
        results = function(*arguments)
        results = list(results) if isinstance(results, tuple) else [results]
        outputs = [item for item in results if item.requires_grad]
        incoming = [draw(*item.shape, seed=9).cpu().to(item) for item in outputs]
        sides.append([*results, *torch.autograd.grad(outputs, [a for a in arguments if a.requires_grad], incoming)])
    for actual, wanted in zip(*sides, strict=True):
        # A chip's float32 product of so many factors has fewer digits.
        assert_near(actual, wanted, 1e-3 if name == "product" else 1e-4 * wanted.is_floating_point())


@pytest.mark.parametrize("name", REFERENCES)
def test_one_long_lane(name, parts):
    compare(name, REFERENCES[name], draw(2, LONG + 1))
    assert parts[0] > 1


@pytest.mark.parametrize("name", REFERENCES)
def test_a_row_that_is_too_short_to_share_gives_the_same(name):
    compare(name, REFERENCES[name], draw(2, LONG // 20 if DEVICE == "cuda" else 100))


def test_lanes_that_step_through_memory(parts):
    compare("running_down", lambda x: x.cumsum(0), draw(LONG // 2, 6))
    assert parts[0] > 1
    compare("best_down", lambda x: x.topk(3, 0), draw(LONG // 2, 6))


@pytest.mark.parametrize("widths", [(LONG, LONG // 3), (5, LONG + 1), (LONG + 2, 1)])
def test_lanes_of_different_lengths(widths, parts):
    x, y = draw(2, widths[0]), draw(2, widths[1], seed=1)
    compare("two_norms", lambda x, y: x.square().sum(-1) / y.abs().sum(-1), x, y)
    assert parts[0] > 1
    compare("two_rows", lambda x, y: (x.softmax(-1), y - y.amax(-1, keepdim=True)), x, y)


def test_a_lane_of_gathered_values(parts):
    ids = torch.randint(50, (2, LONG), generator=torch.Generator().manual_seed(0)).to(DEVICE)
    compare("picked_total", lambda x, ids: x.gather(-1, ids).sum(-1), draw(2, 50), ids)
    assert parts[0] > 1


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_are_exact_and_the_first_of_equal_values_wins(dtype):
    limits = torch.iinfo(dtype)
    x = torch.randint(-3, 4, (3, LONG), generator=torch.Generator().manual_seed(0), dtype=dtype)
    x[1], x[2, -1] = limits.min, limits.max
    running, places = operator("exact")(x.to(DEVICE))
    assert_equal(running, x.cumsum(-1))
    assert_equal(places, x.sort(descending=True, stable=True).indices[:, :3])


def test_nan_and_infinity_in_any_part():
    x = draw(4, LONG).cpu()
    x[0, [3, LONG - 2]], x[1], x[2, :-2], x[3, LONG // 2] = math.nan, -math.inf, -math.inf, math.inf
    assert_equal(operator("best")(x.to(DEVICE))[1], x.sort(descending=True, stable=True).indices[:, :3])
    assert_equal(operator("least")(x.to(DEVICE))[1], x.sort(stable=True).indices[:, :5])
    assert_close(operator("nucleus")(x.to(DEVICE)), x.double().softmax(-1).cumsum(-1), rtol=1e-4, atol=1e-5)
    assert_close(operator("running")(x.to(DEVICE)), x.double().cumsum(-1), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("name", ["running", "nucleus", "two_norms"])
def test_the_bits_of_a_row_do_not_depend_on_its_batch(name):
    inputs = [draw(100 if DEVICE == "cuda" else 3, LONG, seed=seed) for seed in range(1 + (name == "two_norms"))]
    assert torch.equal(operator(name)(*(item[-1:].clone() for item in inputs)), operator(name)(*inputs)[-1:])


@pytest.mark.parametrize("width", [LONG, LONG // 3 + 1, LONG // 7])
def test_a_value_equals_itself_in_every_launch(width):
    """Launches add a row up in different orders, so each would have a sum of its own."""
    x = draw(4, width)
    assert operator("is_column_peak")(x).any(0).all()
    assert operator("is_peak")(x).sum() == 1
    assert (operator("is_kept")(x).sum(-1) == 3).all()
    assert operator("is_last")(x)[:, -1].all()
    compare("column_peaks", lambda x: x.softmax(-1).amax(0), x)
    compare(
        "group_peak",
        lambda x: x.unflatten(-1, (2, -1)).softmax(-1).flatten(-2).amax(-1),
        draw(4, 2 * width),
    )


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("width", [LONG + 1, LONG // 7], ids=["shared", "whole"])
def test_a_write_in_place(name, width, parts):
    x = draw(1, width)
    expected = WRITES[name](exact(x))
    operator(name)(x)
    assert_near(x, expected)
    if width > LONG or DEVICE != "cuda":  # a real chip's idle cores may share the threads of a whole row
        assert (min(parts) > 1) == (width > LONG)


def test_a_value_of_the_row_is_written_once(parts):
    x, y = draw(2, LONG), draw(2, 3, seed=1)
    expected = exact(y)[:, 0] + exact(x).sum(-1)
    operator("counted_")(y=y, x=x)
    assert_near(y[:, 0], expected)
    assert parts[0] > 1


def test_a_value_of_the_row_is_written_once_beside_the_row():
    x, y = draw(2, LONG), draw(2, 3, seed=1)
    total, before = exact(x).abs().sum(-1), exact(y)[:, 0]
    assert_near(operator("tallied_")(x=x, y=y), exact(x) / total[:, None])
    assert_near(y[:, 0], before + total)


def test_no_program_reads_a_first_element_that_another_has_written():
    x = draw(2, LONG) + 100
    expected = (exact(x) - exact(x).mean(-1, keepdim=True)) / exact(x).std(-1, keepdim=True)
    operator("centred_")(x)
    assert_near(x, expected)
