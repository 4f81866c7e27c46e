"""The model refuses each kernel that breaks a rule of the chip, and names its line."""

import ctypes
from pathlib import Path

import pytest
import torch

from opgen.sim.ascend.model import ChipModel, ModelFault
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
    "slice_at_the_end": "may not start at or past the end",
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
    "maximum_into_an_odd_place": "not aligned to 8 bytes",
    "blocks_into_an_unaligned_place": "ReduceDataBlock: .*not aligned to 32",
    "too_many_lanes": "mask is from 1 to 64",
    "destination_without_stride": "block stride cannot be 0",
    "repeat_reads_an_earlier_one": f"Add: {UNORDERED} vector",
    "divides_integers": "Div: .*dtype",
    "numbers_in_bfloat16": "CreateVecIndex: .*dtype",
    "casts_float_to_int8": "rounding mode",
    "casts_to_int32_without_rounding": "rounding mode",
    "gathers_half_an_element": "no multiple",
    "gathers_past_its_buffer": "Gather: .*past the end",
    "gathers_in_place": "Gather: .*overlap",
    "pads_too_much": "leftPadding",
    "scalar_write_without_flag": f"Abs: {UNORDERED} scalar",
    "scalar_write_overtakes": "SetValue: .*after the vector",
    "uses_a_buffer_after_reset": "has no buffer",
    "waits_in_a_vector_task": "task type",
    "waits_outside_a_batch": "schedule mode",
    "waits_alone": "would hang",
    "reads_a_stale_cache": "not cleaned",
    "shares_a_cache_line": "cache line",
}
OLDER_CHIPS_ONLY = {
    "ub_of_the_950": "more than the 196608 of UB",
    "select_without_scratch": "last 8 KiB",
    "adds_bfloat16": "Add: .*dtype",
    "casts_to_float8": "rounding mode",
    "gathers_bytes": "Gather: .*dtype",
}
THE_950_ONLY = {
    "count_of_zero": "count of 0",
    "counts_on_a_masked_block": "trapped",
    "casts_int32_without_rounding": "rounding mode",
    "gathers_halves_from_afar": "too large for this dtype",
}
SOUND = [
    "sound",
    "flags_order_pipes",
    "fills_ub_exactly",
    "sum_into_an_odd_place",
    "maximum_passes_nan_on",
    "cores_meet",
]


@pytest.fixture(scope="module")
def run():
    profiles = Workspace.find(SOURCE.parent).profiles
    library = folder_library(SOURCE.parent, f'#include "{SOURCE.name}"')
    models = {soc: ChipModel(**ascendc_settings(profiles[soc])) for soc in SOCS}
    return lambda soc, kernel: models[soc].run(models[soc].open(library)[kernel])


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("kernel", SOUND)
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


@pytest.mark.parametrize("kernel", THE_950_ONLY)
def test_the_older_chips_allow_what_the_950_does_not(run, kernel):
    for soc in SOCS[:2]:
        run(soc, kernel)
    with pytest.raises(ModelFault, match=THE_950_ONLY[kernel]):
        run("ascend950", kernel)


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


@pytest.mark.parametrize(("code", "dtype"), [(3, torch.float8_e4m3fn), (4, torch.float8_e5m2)])
def test_float8_rounds_as_torch_does(code, dtype):
    library = ctypes.CDLL(str(model_library()))
    widen, narrow = library._ZN5model5WidenENS_5DtypeEt, library._ZN5model6NarrowENS_5DtypeEf
    widen.restype, narrow.restype = ctypes.c_float, ctypes.c_uint16
    exact = torch.arange(256).to(torch.uint8).view(dtype).float()
    torch.testing.assert_close(
        torch.tensor([widen(code, bits) for bits in range(256)]), exact, rtol=0, atol=0, equal_nan=True
    )

    ties = exact[:-1] / 2 + exact[1:] / 2
    values = torch.cat([ties, ties.nextafter(exact[1:]), ties.nextafter(exact[:-1])])
    narrowed = torch.tensor([narrow(code, ctypes.c_float(value)) for value in values.tolist()]).to(torch.uint8)
    torch.testing.assert_close(narrowed.view(dtype).float(), values.to(dtype).float(), rtol=0, atol=0, equal_nan=True)
