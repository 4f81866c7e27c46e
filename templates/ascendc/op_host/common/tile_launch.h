// The plan, between CANN's tiling context and the launch.
#pragma once

#include <string>

#include "log/log.h"
#include "platform/platform_infos_def.h"
#include "register/op_impl_registry.h"
#include "tile_plan.h"
#include "tiling/platform/platform_ascendc.h"

namespace opgen {

// `GetSocVersion` cannot tell an Ascend910_93 from an Ascend910B.
inline bool RunsOn(gert::TilingContext* context, const std::string& soc)
{
    std::string found;
    return context->GetPlatformInfo()->GetPlatformResWithLock("version", "Short_SoC_version", found) && found == soc;
}

inline ge::graphStatus Refuse(gert::TilingContext* context, const char* reason)
{
    OP_LOGE(context->GetNodeName(), "%s", reason);
    return ge::GRAPH_FAILED;
}

template <typename TilingData>
ge::graphStatus PlanLaunch(
    gert::TilingContext* context, TilingData tiling, const Work& work, const Footprint& footprint, const Settings& settings)
{
    const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    Chip chip{0, platform.GetCoreNumAiv()};
    platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, chip.ubSize);
    if (!PlanTiles(tiling, work, footprint, settings, chip)) {
        return Refuse(context, "the platform has no vector core, or too little UB for the smallest tile");
    }
    TilingData* data = context->GetTilingData<TilingData>();
    size_t* workspaces = context->GetWorkspaceSizes(1);
    if (data == nullptr || workspaces == nullptr) {
        return Refuse(context, "the context has no room for the tiling data");
    }
    *data = tiling;
    workspaces[0] = 0;
    context->SetTilingKey(0);
    return context->SetBlockDim(tiling.rowGroups * tiling.columnGroups);
}

} // namespace opgen
