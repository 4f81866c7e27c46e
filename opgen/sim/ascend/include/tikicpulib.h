// How a unit test runs a kernel on the CPU.
#pragma once

#include "kernel_operator.h"

enum class KernelMode { AIV_MODE };

namespace AscendC {

inline void SetKernelMode(KernelMode) {}

inline void* GmAlloc(size_t bytes)
{
    void* data = new uint8_t[bytes];
    model::DeclareTensor(data, bytes, true);
    return data;
}

inline void GmFree(void* data)
{
    model::ForgetTensor(data);
    delete[] static_cast<uint8_t*>(data);
}

} // namespace AscendC

#define ICPU_SET_TILING_KEY(key)
#define ICPU_RUN_KF(kernel, cores, ...) model::RunCores(cores, true, [&] { kernel(__VA_ARGS__); })
