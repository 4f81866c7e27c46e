// The part of CANN's host API that opgen emits: shapes, contexts, the platform and the two registries.
#pragma once

#include <cstdio>
#include <initializer_list>
#include <string>
#include <vector>

#include "machine.h"

namespace ge {

using graphStatus = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF;
enum Format { FORMAT_ND };
// In the order of `DTYPES` in sources.py.
enum DataType { DT_FLOAT, DT_FLOAT16, DT_BF16, DT_INT8, DT_UINT8, DT_INT16, DT_INT32, DT_INT64, DT_BOOL, DT_FLOAT8_E4M3FN, DT_FLOAT8_E5M2 };

inline int GetSizeByDataType(DataType dtype)
{
    constexpr int sizes[] = {4, 2, 2, 1, 1, 2, 4, 8, 1, 1, 1};
    return sizes[dtype];
}

} // namespace ge

namespace fe {

struct PlatFormInfos {
    bool GetPlatformResWithLock(const std::string& label, const std::string& key, std::string& value)
    {
        value = chip.shortName;
        return label == "version" && key == "Short_SoC_version";
    }
    model::Chip chip;
};

} // namespace fe

namespace gert {

struct Shape {
    Shape() = default;
    Shape(std::initializer_list<int64_t> sizes) : sizes(sizes) {}
    size_t GetDimNum() const { return sizes.size(); }
    int64_t GetDim(size_t axis) const { return sizes.at(axis); }
    void SetDimNum(size_t rank) { sizes.resize(rank); }
    void AppendDim(int64_t size) { sizes.push_back(size); }
    int64_t GetShapeSize() const
    {
        int64_t product = 1;
        for (const int64_t size : sizes) {
            product *= size;
        }
        return product;
    }
    std::vector<int64_t> sizes;
};

struct StorageShape {
    StorageShape() = default;
    StorageShape(const std::initializer_list<int64_t>&, const std::initializer_list<int64_t>& storage) : shape(storage) {}
    const Shape& GetStorageShape() const { return shape; }
    Shape shape;
};

} // namespace gert

namespace model {

struct Tensor {
    ge::DataType GetDataType() const { return dtype; }
    gert::StorageShape storage;
    ge::DataType dtype;
    ge::Format format;
};

struct Attribute {
    bool isInteger;
    int64_t integer;
    float real;
};

struct IntegerList {
    const int64_t* GetData() const { return values.data(); }
    size_t GetSize() const { return values.size(); }
    std::vector<int64_t> values;
};

// Numbers, and then one list.
struct Attributes {
    size_t GetAttrNum() const { return values.size() + 1; }
    const IntegerList* GetListInt(size_t index) const { return index == values.size() ? &list : nullptr; }
    const float* GetFloat(size_t index) const { return Has(index, false) ? &values[index].real : nullptr; }
    const int64_t* GetInt(size_t index) const { return Has(index, true) ? &values[index].integer : nullptr; }
    bool Has(size_t index, bool isInteger) const { return index < values.size() && values[index].isInteger == isInteger; }
    std::vector<Attribute> values;
    IntegerList list;
};

struct Node {
    const char* GetNodeName() const { return "the operator"; }
    const Attributes* GetAttrs() const { return &attributes; }
    std::vector<Tensor> inputs, outputs;
    Attributes attributes;
};

} // namespace model

namespace gert {

using RuntimeAttrs = model::Attributes;

struct InferShapeContext : model::Node {
    const Shape* GetInputShape(size_t index) const { return index < inputs.size() ? &inputs[index].storage.shape : nullptr; }
    Shape* GetOutputShape(size_t index) { return index < outputs.size() ? &outputs[index].storage.shape : nullptr; }
};

struct InferDataTypeContext : model::Node {
    ge::DataType GetInputDataType(size_t index) const { return inputs.at(index).dtype; }
    ge::graphStatus SetOutputDataType(size_t index, ge::DataType dtype)
    {
        outputs.at(index).dtype = dtype;
        return ge::GRAPH_SUCCESS;
    }
};

struct TilingParseContext {};

struct TilingContext : model::Node {
    const StorageShape* GetInputShape(size_t index) const { return index < inputs.size() ? &inputs[index].storage : nullptr; }
    const StorageShape* GetOutputShape(size_t index) const { return index < outputs.size() ? &outputs[index].storage : nullptr; }
    const model::Tensor* GetInputDesc(size_t index) const { return index < inputs.size() ? &inputs[index] : nullptr; }
    const model::Tensor* GetOutputDesc(size_t index) const { return index < outputs.size() ? &outputs[index] : nullptr; }
    void SetScheduleMode(uint32_t mode) { scheduleMode = mode; }
    fe::PlatFormInfos* GetPlatformInfo() const { return &platform; }
    size_t* GetWorkspaceSizes(size_t count) { return count == 1 ? &workspace : nullptr; }
    void SetTilingKey(uint64_t key) { tilingKey = key; }
    ge::graphStatus SetBlockDim(uint32_t count)
    {
        cores = count;
        return ge::GRAPH_SUCCESS;
    }
    template <typename T>
    T* GetTilingData()
    {
        data.resize(sizeof(T));
        return reinterpret_cast<T*>(data.data());
    }
    mutable fe::PlatFormInfos platform;
    std::vector<uint8_t> data;
    size_t workspace = 0;
    uint64_t tilingKey = 0;
    uint32_t cores = 0;
    uint32_t scheduleMode = 0;
};

} // namespace gert

namespace platform_ascendc {

enum class CoreMemType { UB };

struct PlatformAscendC {
    explicit PlatformAscendC(fe::PlatFormInfos* platform) : chip(platform->chip) {}
    uint32_t GetCoreNumAiv() const { return chip.cores; }
    uint32_t GetLibApiWorkSpaceSize() const { return model::kSystemWorkspace; }
    void GetCoreMemSize(CoreMemType, uint64_t& size) const { size = chip.queriedUbSize; }
    model::Chip chip;
};

} // namespace platform_ascendc

namespace Ops::NN::OpTiling {
inline bool IsRegbaseSocVersion(const gert::TilingContext* context) { return context->platform.chip.regbase; }
}

namespace model {

// What a folder's host files register. Each folder is a library of its own, so it has its own.
struct Operator {
    Operator& InferShape(ge::graphStatus (*function)(gert::InferShapeContext*)) { return inferShape = function, *this; }
    Operator& InferDataType(ge::graphStatus (*function)(gert::InferDataTypeContext*)) { return inferDtype = function, *this; }
    Operator& Tiling(ge::graphStatus (*function)(gert::TilingContext*)) { return tiling = function, *this; }
    template <typename CompileInfo>
    Operator& TilingParse(ge::graphStatus (*)(gert::TilingParseContext*)) { return *this; }

    ge::graphStatus (*inferShape)(gert::InferShapeContext*);
    ge::graphStatus (*inferDtype)(gert::InferDataTypeContext*);
    ge::graphStatus (*tiling)(gert::TilingContext*);
    bool (*takes)(const char* soc, const Node& node);
    size_t (*scalars)();  // how many attributes come before the list
};

inline Operator registered;

__attribute__((visibility("default"), format(printf, 1, 2))) void Log(const char* format, ...);

} // namespace model

#define OP_LOGE(name, ...) model::Log(__VA_ARGS__)
#define IMPL_OP_INFERSHAPE(Type) static model::Operator& inference##Type = model::registered
#define IMPL_OP_OPTILING(Type) static model::Operator& tiling##Type = model::registered
