// The part of the Ascend C kernel API that opgen emits, on the model.
#pragma once

#include <cstring>
#include <type_traits>

#include "model/machine.h"

#define __global__
#define __aicore__
#define __gm__
#define GM_ADDR uint8_t*
#define KERNEL_TYPE_AIV_ONLY false
#define KERNEL_TYPE_MIX_AIV_1_0 true
#define KERNEL_TASK_TYPE_DEFAULT(type) model::DeclareTaskType(type)
#define REGISTER_TILING_DEFAULT(Struct) static_assert(__is_pod(Struct), "tiling data must be a plain struct")
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
    Struct name;                                           \
    model::ReadGlobal(&name, {address, 0}, sizeof(Struct), {})

namespace model {

template <Dtype dtype, typename Bits>
struct ShortFloat {
    ShortFloat() = default;
    ShortFloat(float value) : bits(Narrow(dtype, value)) {}
    explicit operator float() const { return Widen(dtype, bits); }
    Bits bits;
};

template <typename T>
constexpr Dtype kDtype = std::is_same_v<T, float>      ? Dtype::kFloat
                       : std::is_same_v<T, int8_t>   ? Dtype::kInt8
                       : std::is_same_v<T, uint8_t>  ? Dtype::kUint8
                       : std::is_same_v<T, int16_t>  ? Dtype::kInt16
                       : std::is_same_v<T, uint16_t> ? Dtype::kWord
                       : std::is_same_v<T, int32_t>  ? Dtype::kInt32
                       : std::is_same_v<T, int64_t>  ? Dtype::kInt64
                                                     : Dtype::kOther;
template <Dtype dtype, typename Bits>
constexpr Dtype kDtype<ShortFloat<dtype, Bits>> = dtype;

} // namespace model

using half = model::ShortFloat<model::Dtype::kHalf, uint16_t>;
using bfloat16_t = model::ShortFloat<model::Dtype::kBfloat16, uint16_t>;
using fp8_e4m3fn_t = model::ShortFloat<model::Dtype::kE4m3, uint8_t>;
using fp8_e5m2_t = model::ShortFloat<model::Dtype::kE5m2, uint8_t>;
constexpr model::Pipe PIPE_V = model::kVector, PIPE_MTE2 = model::kCopyIn, PIPE_MTE3 = model::kCopyOut, PIPE_ALL = model::kPipes;

namespace AscendC {

using TPosition = model::Position;
using RoundMode = model::Rounding;
using TEventID = int8_t;

template <typename T>
struct LocalTensor {
    LocalTensor operator[](model::Offset index) const
    {
        return {model::Slice(view, index.value * static_cast<int64_t>(sizeof(T)), index.site)};
    }
    template <typename U>
    LocalTensor<U> ReinterpretCast() const { return {view}; }
    T GetValue(uint32_t index, model::Site site = {}) const
    {
        T value;
        model::ReadLocal(&value, (*this)[{index, site}].view, sizeof(T), site);
        return value;
    }
    void SetValue(uint32_t index, T value, model::Site site = {}) const { model::WriteLocal((*this)[index].view, &value, sizeof(T), site); }
    model::View view;
};

template <typename T>
struct GlobalTensor {
    void SetGlobalBuffer(T* data) { address = {reinterpret_cast<uint8_t*>(data), 0}; }
    GlobalTensor operator[](uint64_t index) const
    {
        return {{address.origin, address.offset + static_cast<int64_t>(index * sizeof(T))}};
    }
    T GetValue(uint64_t index, model::Site site = {}) const
    {
        T value;
        model::ReadGlobal(&value, (*this)[index].address, sizeof(T), site);
        return value;
    }
    void SetValue(uint64_t index, T value, model::Site site = {}) { model::WriteGlobal((*this)[index].address, &value, sizeof(T), site); }
    model::Address address;
};

// A queue orders the pipe that fills a buffer before the one that drains it, and that one before the next fill.
template <TPosition from, TPosition to, int32_t depth>
struct TQueBind {
    static constexpr model::Pipe kWriter = from == TPosition::VECIN ? model::kCopyIn : model::kVector;
    static constexpr model::Pipe kReader = to == TPosition::VECOUT ? model::kCopyOut : model::kVector;

    template <typename T>
    LocalTensor<T> AllocTensor(model::Site site = {}) { return {model::Allocate(queue, site)}; }
    template <typename T>
    void EnQue(const LocalTensor<T>& tensor, model::Site site = {}) { model::Enqueue(queue, tensor.view, kWriter, site); }
    template <typename T>
    LocalTensor<T> DeQue(model::Site site = {}) { return {model::Dequeue(queue, kReader, site)}; }
    template <typename T>
    void FreeTensor(LocalTensor<T>& tensor, model::Site site = {}) { model::Free(queue, tensor.view, kReader, kWriter, site); }
    int queue = -1;
};

template <TPosition position, int32_t depth>
struct TQue : TQueBind<position, position, depth> {};

template <TPosition position>
struct TBuf {
    template <typename T>
    LocalTensor<T> Get() { return {view}; }
    model::View view;
};

// The pipe that signals, and the one that waits.
enum class HardEvent {
    V_S = model::kVector * model::kPipes + model::kScalar,
    MTE2_V = model::kCopyIn * model::kPipes + model::kVector,
    S_V = model::kScalar * model::kPipes + model::kVector,
    S_MTE3 = model::kScalar * model::kPipes + model::kCopyOut,
    MTE3_S = model::kCopyOut * model::kPipes + model::kScalar,
    MTE3_V = model::kCopyOut * model::kPipes + model::kVector,
    V_MTE2 = model::kVector * model::kPipes + model::kCopyIn,
    V_MTE3 = model::kVector * model::kPipes + model::kCopyOut,
};

struct TPipe {
    template <TPosition from, TPosition to, int32_t depth>
    void InitBuffer(TQueBind<from, to, depth>& queue, uint8_t buffers, uint32_t bytes, model::Site site = {})
    {
        queue.queue = model::NewQueue(from, depth, buffers, bytes, site);
    }
    template <TPosition position>
    void InitBuffer(TBuf<position>& buffer, uint32_t bytes, model::Site site = {}) { buffer.view = model::NewBuffer(bytes, site); }
    void Reset() { model::ResetPipe(); }
    TEventID FetchEventID(HardEvent) { return 0; }
};

inline TPipe* GetTPipePtr()
{
    static TPipe pipe;
    return &pipe;
}

template <HardEvent event>
void SetFlag(int32_t id, model::Site site = {})
{
    model::SetFlag(model::Pipe(int(event) / model::kPipes), model::Pipe(int(event) % model::kPipes), id, site);
}

template <HardEvent event>
void WaitFlag(int32_t id, model::Site site = {})
{
    model::WaitFlag(model::Pipe(int(event) / model::kPipes), model::Pipe(int(event) % model::kPipes), id, site);
}

template <model::Pipe pipe>
void PipeBarrier() { model::Barrier(pipe); }

inline int64_t GetBlockIdx() { return model::CoreIndex(); }
inline void SyncAll(model::Site site = {}) { model::SyncCores(site); }
inline uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace + model::kSystemWorkspace; }

enum class CacheLine { ENTIRE_DATA_CACHE };

template <typename T, CacheLine>
void DataCacheCleanAndInvalid(const GlobalTensor<T>&) { model::CleanCache(); }

inline void Trap(model::Site site = {}) { model::Trap(site); }

template <typename T>
void SetAtomicAdd()
{
    static_assert(model::kDtype<T> == model::Dtype::kFloat, "the model adds atomically in float only");
    model::SetAtomicAdd(true);
}
inline void DisableDmaAtomic() { model::SetAtomicAdd(false); }

struct DataCopyExtParams {
    uint16_t blockCount;
    uint32_t blockLen, srcStride, dstStride, rsv;
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad;
    uint8_t leftPadding, rightPadding;
    T paddingValue;
};

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
    const DataCopyPadExtParams<T>& padding, model::Site site = {})
{
    const model::Burst burst{params.blockCount, params.blockLen, params.srcStride, params.dstStride, sizeof(T), padding.leftPadding};
    model::CopyIn(dst.view, src.address, burst, site);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params, model::Site site = {})
{
    const model::Burst burst{params.blockCount, params.blockLen, params.dstStride, params.srcStride, sizeof(T)};
    model::CopyOut(dst.address, src.view, burst, model::kDtype<T>, site);
}

} // namespace AscendC

#include "model/vector_api.h"
