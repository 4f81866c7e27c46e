// Kernels that each break one rule of the chip, and one that breaks none.
#include "tikicpulib.h"

using namespace AscendC;

namespace {

constexpr uint32_t kCount = 64, kBytes = kCount * sizeof(float);
constexpr DataCopyExtParams kWhole{1, kBytes, 0, 0, 0};
constexpr DataCopyPadExtParams<float> kNoPadding{false, 0, 0, 0};
constexpr ReduceOrder kValue = ReduceOrder::ORDER_ONLY_VALUE;

struct Bench {
    Bench()
    {
        model::StartCore(0);
        model::DeclareTensor(source, kBytes, false);
        model::DeclareTensor(result, kBytes, true);
        input.SetGlobalBuffer(source);
        output.SetGlobalBuffer(result);
        pipe.InitBuffer(in, 2, kBytes);
        pipe.InitBuffer(out, 2, kBytes);
        pipe.InitBuffer(first, 2 * kBytes);
        pipe.InitBuffer(second, 2 * kBytes);
        a = first.Get<float>();
        b = second.Get<float>();
    }
    ~Bench()
    {
        model::ForgetTensor(source);
        model::ForgetTensor(result);
    }
    void FillUb(uint32_t spare) { pipe.InitBuffer(rest, model::CurrentChip().ubSize - 8 * kBytes - spare); }

    // Each offset is the same.
    LocalTensor<uint32_t> Offsets(int32_t bytes)
    {
        Duplicate(second.Get<int32_t>(), bytes, kCount);
        PipeBarrier<PIPE_V>();
        return second.Get<uint32_t>();
    }
    template <typename Function>
    void OnTwoCores(bool isMixed, bool isBatch, Function function)
    {
        model::RunCores(2, isBatch, [&] {
            KERNEL_TASK_TYPE_DEFAULT(isMixed);
            function();
        });
    }
    void CleanCache() { DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(output); }

    alignas(64) float source[kCount] = {1, 2, 3}, result[kCount] = {};
    GlobalTensor<float> input, output;
    TPipe pipe;
    TQue<TPosition::VECIN, 1> in, more;
    TQue<TPosition::VECOUT, 1> out;
    TBuf<TPosition::VECCALC> first, second, rest;
    LocalTensor<float> a, b;
};

template <HardEvent event>
void Synchronize()
{
    SetFlag<event>(0);
    WaitFlag<event>(0);
}

} // namespace

#define KERNEL(name, ...)                                             \
    extern "C" __attribute__((visibility("default"))) void name()     \
    {                                                                 \
        struct Kernel : Bench {                                       \
            void Run() { __VA_ARGS__; }                               \
        };                                                            \
        Kernel().Run();                                               \
        model::FinishCore();                                          \
    }

KERNEL(sound,
    for (int turn = 0; turn < 5; ++turn) {
        auto x = in.AllocTensor<float>();
        DataCopyPad(x, input, kWhole, kNoPadding);
        in.EnQue(x);
        x = in.DeQue<float>();
        auto y = out.AllocTensor<float>();
        Adds(a, x, 1.0f, kCount);
        PipeBarrier<PIPE_V>();
        Mul(y, a, x, kCount);
        in.FreeTensor(x);
        out.EnQue(y);
        y = out.DeQue<float>();
        DataCopyPad(output, y, kWhole);
        out.FreeTensor(y);
    }
    if (result[2] != 12) Trap())
KERNEL(flags_order_pipes,
    DataCopyPad(a, input, kWhole, kNoPadding); Synchronize<HardEvent::MTE2_V>();
    Abs(b, a, kCount); Synchronize<HardEvent::V_MTE3>();
    DataCopyPad(output, b, kWhole))
KERNEL(fills_ub_exactly, FillUb(0))
KERNEL(one_block_over_ub, FillUb(0); pipe.InitBuffer(first, 32))
KERNEL(ub_of_the_950, pipe.InitBuffer(rest, 200 << 10))
KERNEL(too_many_buffers, for (int count = 0; count < 64; ++count) pipe.InitBuffer(rest, 32))
KERNEL(too_many_events, pipe.InitBuffer(more, 7, kBytes))
KERNEL(select_without_scratch, FillUb(4096); Select(a, b.ReinterpretCast<uint8_t>(), a, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, kCount))
KERNEL(unaligned_operand, Abs(a, b[1], kCount))
KERNEL(unaligned_copy, DataCopyPad(a[3], input, kWhole, kNoPadding))
KERNEL(count_past_buffer, Abs(a, b, 2 * kCount + 1))
KERNEL(slice_at_the_end, b[2 * kCount])
KERNEL(partial_overlap, Abs(a[8], a, kCount))
KERNEL(read_past_tensor, DataCopyPad(a, input[1], kWhole, kNoPadding))
KERNEL(read_before_tensor, input.GetValue(-1))
KERNEL(write_past_tensor, DataCopyPad(output[1], a, kWhole))
KERNEL(write_to_input, DataCopyPad(input, a, kWhole))
KERNEL(too_many_blocks, DataCopyPad(a, input, {4096, 4, 0, 0, 0}, kNoPadding))
KERNEL(block_too_long, DataCopyPad(a, input, {1, 1 << 21, 0, 0, 0}, kNoPadding))
KERNEL(block_of_half_an_element, DataCopyPad(a, input, {1, 6, 0, 0, 0}, kNoPadding))
KERNEL(sums_the_filler,
    auto x = in.AllocTensor<float>();
    DataCopyPad(x, input, {1, 12, 0, 0, 0}, kNoPadding);
    in.EnQue(x);
    x = in.DeQue<float>();
    ReduceRepeat<ReduceType::SUM>(b, x, 8, 1, 1, 1, 8, kValue);
    in.FreeTensor(x);
    Synchronize<HardEvent::V_S>();
    if (b.GetValue(0) != 6) Trap())
KERNEL(never_frees, in.AllocTensor<float>())
KERNEL(allocates_too_many, for (int count = 0; count < 3; ++count) in.AllocTensor<float>())
KERNEL(dequeues_nothing, in.DeQue<float>())
KERNEL(queues_too_deep, in.EnQue(in.AllocTensor<float>()); in.EnQue(in.AllocTensor<float>()))
KERNEL(frees_into_another_queue, auto x = in.AllocTensor<float>(); out.FreeTensor(x))
KERNEL(uses_after_free, auto x = in.AllocTensor<float>(); in.FreeTensor(x); Abs(a, x, kCount))
KERNEL(adds_bfloat16, Add(first.Get<bfloat16_t>(), second.Get<bfloat16_t>(), second.Get<bfloat16_t>(), kCount))
KERNEL(exp_of_bfloat16, Exp(first.Get<bfloat16_t>(), second.Get<bfloat16_t>(), kCount))
KERNEL(narrows_without_rounding, Cast(first.Get<bfloat16_t>(), b, RoundMode::CAST_NONE, kCount))
KERNEL(widens_with_rounding, Cast(a, second.Get<half>(), RoundMode::CAST_RINT, kCount))
KERNEL(compares_part_of_a_repeat, Compare(first.Get<uint8_t>(), b, b, CMPMODE::EQ, 40))
KERNEL(too_many_repeats, ReduceRepeat<ReduceType::SUM>(a, b, 8, 256, 0, 1, 0, kValue))
KERNEL(computes_before_the_copy, auto x = in.AllocTensor<float>(); DataCopyPad(x, input, kWhole, kNoPadding); Abs(a, x, kCount))
KERNEL(copies_before_computing, Abs(a, b, kCount); DataCopyPad(output, a, kWhole))
KERNEL(no_barrier, Abs(a, b, kCount); Exp(b, a, kCount))
KERNEL(scalar_read_without_flag, Abs(a, b, kCount); PipeBarrier<PIPE_V>(); a.GetValue(0))
KERNEL(overwrites_what_is_being_read, Abs(a, b, kCount); DataCopyPad(b, input, kWhole, kNoPadding))
KERNEL(waits_for_nothing, WaitFlag<HardEvent::V_S>(0))
KERNEL(maximum_into_an_odd_place, ReduceRepeat<ReduceType::MAX>(a[1], b, 64, 1, 1, 1, 8, kValue))
KERNEL(sum_into_an_odd_place, ReduceRepeat<ReduceType::SUM>(a[1], b, 64, 1, 1, 1, 8, kValue))
KERNEL(blocks_into_an_unaligned_place, ReduceDataBlock<ReduceType::SUM>(a[4], b, 64, 1, 1, 1, 8))
KERNEL(counts_on_a_masked_block,
    Duplicate(a, 5.0f, 8); Duplicate(b, 1.0f, kCount); PipeBarrier<PIPE_V>();
    ReduceDataBlock<ReduceType::SUM>(a, b, 8, 1, 1, 1, 8); Synchronize<HardEvent::V_S>();
    if (a.GetValue(0) != 8 || a.GetValue(1) != 5) Trap())
KERNEL(maximum_passes_nan_on,
    Duplicate(b, __builtin_nanf(""), 8); PipeBarrier<PIPE_V>(); Maxs(a, b, 1.0f, 8); Synchronize<HardEvent::V_S>();
    if (a.GetValue(0) == a.GetValue(0)) Trap())
KERNEL(too_many_lanes, Add(a, b, b, uint64_t{65}, 1, BinaryRepeatParams(1, 1, 1, 8, 8, 8)))
KERNEL(destination_without_stride, Add(a, b, b, uint64_t{64}, 1, BinaryRepeatParams(0, 1, 1, 8, 8, 8)))
KERNEL(repeat_reads_an_earlier_one, Add(a[64], a, b, uint64_t{64}, 2, BinaryRepeatParams(1, 1, 1, 0, 8, 0)))
KERNEL(count_of_zero, Abs(a, b, 0))
KERNEL(divides_integers, Div(first.Get<int32_t>(), second.Get<int32_t>(), second.Get<int32_t>(), kCount))
KERNEL(numbers_in_bfloat16, CreateVecIndex(first.Get<bfloat16_t>(), bfloat16_t(0.0f), kCount))
KERNEL(casts_float_to_int8, Cast(first.Get<int8_t>(), b, RoundMode::CAST_RINT, kCount))
KERNEL(casts_to_int32_without_rounding, Cast(first.Get<int32_t>(), b, RoundMode::CAST_NONE, kCount))
KERNEL(casts_int32_without_rounding, Cast(a, second.Get<int32_t>(), RoundMode::CAST_NONE, kCount))
KERNEL(casts_to_float8, Cast(first.Get<fp8_e4m3fn_t>(), b, RoundMode::CAST_RINT, kCount))
KERNEL(gathers_bytes, Gather(first.Get<uint8_t>(), second.Get<uint8_t>(), Offsets(0), 0, kCount))
KERNEL(gathers_half_an_element, Gather(a, a[kCount], Offsets(2), 0, kCount))
KERNEL(gathers_past_its_buffer, Gather(a, a[kCount], Offsets(kBytes), 0, kCount))
KERNEL(gathers_in_place, Gather(a, a, Offsets(4), 0, kCount))
KERNEL(gathers_halves_from_afar, pipe.InitBuffer(rest, 140 << 10); Gather(first.Get<half>(), rest.Get<half>(), Offsets(1 << 17), 0, kCount))
KERNEL(pads_too_much, DataCopyPad(a, input, {1, 4, 0, 0, 0}, DataCopyPadExtParams<float>{false, 9, 0, 0}))
KERNEL(scalar_write_without_flag, a.SetValue(0, 1.0f); Abs(b, a, kCount))
KERNEL(scalar_write_overtakes, Abs(b, a, kCount); a.SetValue(0, 1.0f))
KERNEL(uses_a_buffer_after_reset, pipe.Reset(); Abs(a, b, kCount))
KERNEL(cores_meet,
    OnTwoCores(true, true, [&] {
        output.SetValue(16 * GetBlockIdx(), 7.0f); CleanCache(); SyncAll(); CleanCache();
        if (output.GetValue(16 - 16 * GetBlockIdx()) != 7) Trap();
    }))
KERNEL(waits_in_a_vector_task, OnTwoCores(false, true, [] { SyncAll(); }))
KERNEL(waits_outside_a_batch, OnTwoCores(true, false, [] { SyncAll(); }))
KERNEL(waits_alone, OnTwoCores(true, true, [] { if (GetBlockIdx() == 1) SyncAll(); }))
KERNEL(reads_a_stale_cache, OnTwoCores(true, true, [&] { SyncAll(); output.GetValue(0); }))
KERNEL(shares_a_cache_line, OnTwoCores(false, false, [&] { output.SetValue(GetBlockIdx(), 1.0f); }))
