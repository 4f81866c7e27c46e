// What the examples need round their two calls: a stream, and tensors on the device.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "acl/acl.h"
#include "aclnn/acl_meta.h"

#define CHECK(call)                                                                                      \
    if (const int status = (call); status != 0) {                                                        \
        const char* reason = aclGetRecentErrMsg();                                                       \
        std::fprintf(stderr, "%s failed with %d. %s\n", #call, status, reason != nullptr ? reason : ""); \
        std::exit(1);                                                                                    \
    }

struct DeviceMemory {
    explicit DeviceMemory(size_t bytes) { CHECK(aclrtMalloc(&data, bytes + 1, ACL_MEM_MALLOC_HUGE_FIRST)); }  // never empty
    DeviceMemory(const DeviceMemory&) = delete;
    ~DeviceMemory() { aclrtFree(data); }

    void* data = nullptr;
};

class DeviceTensor {
public:
    DeviceTensor(aclDataType dtype, const std::vector<int64_t>& shape, const std::vector<float>& values)
        : dtype_(dtype), width_(aclDataTypeSize(dtype)), host_((values.size() + 1) * width_), memory_(host_.size())
    {
        for (size_t index = 0; index < values.size(); ++index) {
            Encode(values[index], &host_[index * width_]);
        }
        std::vector<int64_t> strides(shape.size(), 1);
        for (size_t axis = shape.size(); axis > 1; --axis) {
            strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
        }
        CHECK(aclrtMemcpy(memory_.data, host_.size(), host_.data(), host_.size(), ACL_MEMCPY_HOST_TO_DEVICE));
        tensor = aclCreateTensor(
            shape.data(), shape.size(), dtype, strides.data(), 0, ACL_FORMAT_ND, shape.data(), shape.size(), memory_.data);
    }
    ~DeviceTensor() { aclDestroyTensor(tensor); }

    bool Holds(const char* name, const std::vector<float>& expected, float tolerance)
    {
        CHECK(aclrtMemcpy(host_.data(), host_.size(), memory_.data, host_.size(), ACL_MEMCPY_DEVICE_TO_HOST));
        bool isRight = true;
        for (size_t index = 0; index < expected.size(); ++index) {
            const float found = Decode(&host_[index * width_]), wanted = expected[index];
            std::printf("%s[%zu] = %g, expected %g\n", name, index, found, wanted);
            isRight &= !std::isfinite(wanted) || std::fabs(found - wanted) <= tolerance * (1 + std::fabs(wanted));
        }
        return isRight;
    }

    aclTensor* tensor = nullptr;

private:
    // The hosts are little-endian: a bfloat16 is the last two bytes of a float, and a short integer the first of a long.
    bool IsFloat() const { return dtype_ == ACL_FLOAT || dtype_ == ACL_BF16; }
    bool IsFloat8() const { return dtype_ == ACL_FLOAT8_E4M3FN || dtype_ == ACL_FLOAT8_E5M2; }

    // Of a finite value.
    float FromFloat8(int bits) const
    {
        const int places = dtype_ == ACL_FLOAT8_E5M2 ? 2 : 3, bias = dtype_ == ACL_FLOAT8_E5M2 ? 15 : 7;
        const int exponent = (bits & 0x7F) >> places, fraction = bits & ((1 << places) - 1);
        const float size = std::ldexp(exponent > 0 ? fraction + (1 << places) : fraction, std::max(exponent, 1) - bias - places);
        return (bits & 0x80) != 0 ? -size : size;
    }

    void Encode(float value, char* stored) const
    {
        if (IsFloat()) {
            std::memcpy(stored, reinterpret_cast<char*>(&value) + sizeof(value) - width_, width_);
        } else if (IsFloat8()) {
            int bits = 0;
            while (bits < 0x7E && FromFloat8(bits) + FromFloat8(bits + 1) < 2 * std::fabs(value)) {
                ++bits;
            }
            *stored = static_cast<char>(value < 0 ? bits | 0x80 : bits);
        } else {
            const int64_t bits = dtype_ == ACL_FLOAT16 ? aclFloatToFloat16(value) : static_cast<int64_t>(value);
            std::memcpy(stored, &bits, width_);
        }
    }

    float Decode(const char* stored) const
    {
        if (IsFloat()) {
            float value = 0;
            std::memcpy(reinterpret_cast<char*>(&value) + sizeof(value) - width_, stored, width_);
            return value;
        }
        if (IsFloat8()) {
            return FromFloat8(static_cast<uint8_t>(*stored));
        }
        int64_t bits = dtype_ != ACL_UINT8 && (stored[width_ - 1] & 0x80) != 0 ? -1 : 0;
        std::memcpy(&bits, stored, width_);
        return dtype_ == ACL_FLOAT16 ? aclFloat16ToFloat(static_cast<aclFloat16>(bits)) : static_cast<float>(bits);
    }

    aclDataType dtype_;
    size_t width_;
    std::vector<char> host_;
    DeviceMemory memory_;
};

inline bool OnDevice(bool (*run)(aclrtStream))
{
    aclrtStream stream = nullptr;
    CHECK(aclInit(nullptr));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&stream));
    const bool isRight = run(stream);
    aclrtDestroyStream(stream);
    aclrtResetDevice(0);
    aclFinalize();
    return isRight;
}
