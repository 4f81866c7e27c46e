// An operator's definition. The model runs only the SoCs and the combinations of dtypes that it lists.
#pragma once

#include "model/host.h"

namespace ops {

enum Option { REQUIRED, OPTIONAL };

struct OpParamDef {
    OpParamDef& ParamType(Option) { return *this; }
    OpParamDef& DataType(std::initializer_list<ge::DataType> list) { return dtypes = list, *this; }
    OpParamDef& Format(std::initializer_list<ge::Format> list) { return formats = list.size(), *this; }
    OpParamDef& UnknownShapeFormat(std::initializer_list<ge::Format>) { return *this; }
    OpParamDef& AutoContiguous() { return *this; }
    std::vector<ge::DataType> dtypes;
    size_t formats = 0;
};

struct OpAttrDef {
    OpAttrDef& AttrType(Option) { return *this; }
    OpAttrDef& Float(float = 0) { return ++scalars, *this; }
    OpAttrDef& Int(int64_t = 0) { return ++scalars, *this; }
    OpAttrDef& ListInt(std::vector<int64_t>) { return *this; }
    size_t scalars = 0;
};

struct Parameters {
    OpParamDef& Input(const char*) { return tensors.emplace_back(); }
    OpParamDef& Output(const char*) { return tensors.emplace_back(); }

    // The lists of dtypes are read by position.
    bool Lists(const model::Node& node) const
    {
        for (size_t choice = 0; tensors.size() == node.inputs.size() + node.outputs.size() && choice < tensors[0].formats; ++choice) {
            size_t index = 0;
            for (const auto* side : {&node.inputs, &node.outputs}) {
                for (size_t place = 0; place < side->size() && tensors[index].dtypes.at(choice) == (*side)[place].dtype; ++place) {
                    ++index;
                }
            }
            if (index == tensors.size()) {
                return true;
            }
        }
        return false;
    }
    std::vector<OpParamDef> tensors;
};

struct OpAICoreConfig : Parameters {
    OpAICoreConfig& DynamicCompileStaticFlag(bool) { return *this; }
    OpAICoreConfig& DynamicRankSupportFlag(bool) { return *this; }
    OpAICoreConfig& DynamicShapeSupportFlag(bool) { return *this; }
    OpAICoreConfig& ExtendCfgInfo(const char*, const char*) { return *this; }
};

struct OpDef : Parameters {
    explicit OpDef(const char*) {}
    OpAttrDef& Attr(const char*) { return attribute; }
    OpDef& AICore() { return *this; }
    void AddConfig(const char* soc, OpAICoreConfig& config)
    {
        if (soc == wanted) {
            chosen = config.tensors.empty() ? tensors : config.tensors;
        }
    }

    template <typename Definition>
    static bool Takes(const char* soc, const model::Node& node)
    {
        wanted = soc;
        const Definition definition("");
        return definition.attribute.scalars == node.attributes.values.size() && Parameters{definition.chosen}.Lists(node);
    }

    static inline std::string wanted;
    std::vector<OpParamDef> chosen;
    OpAttrDef attribute;
};

} // namespace ops

#define OP_ADD(Type) \
    static const bool added##Type = (model::registered.takes = ops::OpDef::Takes<Type>, model::registered.scalars = [] { return Type("").attribute.scalars; }, true)
