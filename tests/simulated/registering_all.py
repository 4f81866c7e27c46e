"""`ops.register_all`."""

import gc

import pytest
import torch
from standin import assert_close, draw

import ops
from ops.clone import register_a1
from ops.own_tanh import OPERATOR as TANH

OTHERS = ["other_tanh"]


def tables():
    return [torch._C._dispatch_dump_table(name) for name in ("aten::clone", "aten::tanh")]


def test_the_counter_has_totals_and_reasons_and_close_restores_native():
    x, before, counter = draw(4, 8), tables(), {}
    wide = x.double()
    registrations = ops.register_all(counter=counter, exclude=OTHERS)
    gc.collect()
    assert_close(x.clone().tanh(), x.cpu().tanh())
    wide.tanh()
    registrations.close()
    x.tanh()
    assert (counter["n"], counter["fallback"], counter["served"]) == (2, 1, {"clone": 1, "own_tanh": 1})
    ((reason, count),) = counter["reasons"]["own_tanh"].items()
    assert "float64" in reason and count == 1 and reason in str(registrations)
    assert "opgen add-platform host_only" in registrations.skipped["host_only"]
    assert tables() == before


def test_include_and_exclude():
    with ops.register_all(include=["clone", "own_tanh"], exclude="clone") as registrations:
        draw(3).clone().tanh()
    assert registrations.counter["served"] == {"own_tanh": 1}
    with ops.register_all(include=["aten::clone", "tanh"], exclude=["other_tanh"]) as registrations:
        assert registrations.registered.keys() == {"clone", "own_tanh"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"include": ["clone", "own_tan"]}, ValueError, "did you mean 'own_tanh'"),
        ({"exclude": ["nothing"]}, ValueError, "no operator 'nothing'"),
        ({"include": ["clone", "host_only"]}, RuntimeError, "host_only cannot be registered"),
        ({}, RuntimeError, "other_tanh and own_tanh both override aten::tanh"),
        ({"platform": "ascend950", "exclude": OTHERS}, RuntimeError, "ascend950 is not present"),
    ],
)
def test_a_refusal_registers_nothing(options, error, message):
    before = tables()
    with pytest.raises(error, match=message):
        ops.register_all(**options)
    assert tables() == before


def test_a_failure_half_way_brings_earlier_registrations_back(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("the vendor's torch refuses")

    monkeypatch.setattr(TANH, "attach", fail)
    before, counter, x = tables(), {}, draw(3)
    with register_a1(counter=counter):
        with pytest.raises(RuntimeError, match="refuses"):
            ops.register_all(exclude=OTHERS)
        x.clone()
    assert counter == {"n": 1} and tables() == before
