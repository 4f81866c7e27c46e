// Stands in for the header of ops-nn, when the operator is built outside that tree.
#pragma once

#include "register/op_impl_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace Ops::NN::OpTiling {

inline bool IsRegbaseSocVersion(const gert::TilingContext* context)
{
    return platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCurNpuArch() == NpuArch::DAV_3510;
}

} // namespace Ops::NN::OpTiling
