"""The model refuses each kernel that breaks a rule of the chip, and names its line."""

import ctypes
from pathlib import Path

import pytest
import torch

from opgen.sim.ascend.model import Model, ModelFault
from opgen.sim.ascend.sources import folder_library, model_library
from opgen.sim.environment import ascendc_settings
from opgen.workspace.workspace import Workspace

SOURCE = Path(__file__).with_name("broken_kernels.cpp")
SOCS = ("ascend910b", "ascend910_93", "ascend950")
UNORDERED = "no queue, flag or barrier orders this read after the"
FAULTS = {
    "one_block_over_ub": "more than the .* of UB",
    "too_many_buffers": "at most 64 buffers",
    "too_many_events": "8 events",
    "unaligned_operand": "Abs: .*not aligned to 32",
    "unaligned_copy": "DataCopyPad: .*not aligned to 32",
    "count_past_buffer": "past the end of its buffer",
    "partial_overlap": "overlap in part",
    "read_past_tensor": "outside its tensor",
    "read_before_tensor": "outside its tensor",
    "write_past_tensor": "outside its tensor",
    "write_to_input": "writes to an input",
    "too_many_blocks": "blockCount",
    "block_too_long": "blockLen is 2097151",
    "block_of_half_an_element": "no multiple",
    "sums_the_filler": "trapped",
    "never_frees": "without FreeTensor",
    "allocates_too_many": "no free buffer",
    "dequeues_nothing": "queue is empty",
    "queues_too_deep": "queue is full",
    "frees_into_another_queue": "not one that this queue has handed out",
    "uses_after_free": "after its EnQue or FreeTensor",
    "exp_of_bfloat16": "Exp: .*dtype",
    "narrows_without_rounding": "rounding mode",
    "widens_with_rounding": "rounding mode",
    "compares_part_of_a_repeat": "whole repeats",
    "too_many_repeats": "repeatTime",
    "computes_before_the_copy": f"{UNORDERED} MTE2",
    "copies_before_computing": f"DataCopyPad: {UNORDERED} vector",
    "no_barrier": f"Exp: {UNORDERED} vector",
    "scalar_read_without_flag": f"GetValue: {UNORDERED} vector",
    "overwrites_what_is_being_read": "orders this write after the vector",
    "waits_for_nothing": "nothing has set the flag",
}
OLDER_CHIPS_ONLY = {
    "ub_of_the_950": "more than the 196608 of UB",
    "select_without_scratch": "last 8 KiB",
    "adds_bfloat16": "Add: .*dtype",
}


@pytest.fixture(scope="module")
def run():
    profiles = Workspace.find(SOURCE.parent).profiles
    library = folder_library(SOURCE.parent, f'#include "{SOURCE.name}"')
    models = {soc: Model(**ascendc_settings(profiles[soc])) for soc in SOCS}
    return lambda soc, kernel: models[soc].run(models[soc].open(library)[kernel])


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("kernel", ["sound", "flags_order_pipes", "fills_ub_exactly"])
def test_a_sound_kernel_runs(run, soc, kernel):
    assert run(soc, kernel) is None


@pytest.mark.parametrize("kernel", FAULTS)
def test_a_broken_rule_is_a_fault_on_every_soc(run, kernel):
    for soc in SOCS:
        with pytest.raises(ModelFault, match=rf"broken_kernels\.cpp:\d+: .*{FAULTS[kernel]}"):
            run(soc, kernel)


@pytest.mark.parametrize("kernel", OLDER_CHIPS_ONLY)
def test_the_950_allows_what_the_older_chips_do_not(run, kernel):
    run("ascend950", kernel)
    for soc in SOCS[:2]:
        with pytest.raises(ModelFault, match=OLDER_CHIPS_ONLY[kernel]):
            run(soc, kernel)


def test_a_fault_names_the_kernels_own_line(run):
    lines = SOURCE.read_text().splitlines()
    number = next(number for number, line in enumerate(lines, 1) if line.startswith("KERNEL(no_barrier"))
    with pytest.raises(ModelFault, match=f"cpp:{number}: "):
        run("ascend950", "no_barrier")


@pytest.mark.parametrize(("code", "dtype"), [(1, torch.float16), (2, torch.bfloat16)])
def test_conversions_round_as_torch_does(code, dtype):
    library = ctypes.CDLL(str(model_library()))
    widen, narrow = library._ZN5model5WidenENS_5DtypeEt, library._ZN5model6NarrowENS_5DtypeEf
    widen.restype, narrow.restype = ctypes.c_float, ctypes.c_uint16
    exact = torch.arange(1 << 16).to(torch.int16).view(dtype).float()
    widened = torch.tensor([widen(code, bits) for bits in range(1 << 16)])
    torch.testing.assert_close(widened, exact, rtol=0, atol=0, equal_nan=True)

    ties = exact[:-1] / 2 + exact[1:] / 2
    values = torch.cat(
        [ties, ties.nextafter(exact[1:]), ties.nextafter(exact[:-1]), torch.tensor([65519.0, 65520, 1e30])]
    )
    narrowed = torch.tensor([narrow(code, ctypes.c_float(value)) for value in values.tolist()]).to(torch.int16)
    torch.testing.assert_close(narrowed.view(dtype), values.to(dtype), rtol=0, atol=0, equal_nan=True)
