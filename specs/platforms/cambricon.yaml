name: cambricon
title: Cambricon MLU590
vendor: cambricon
aliases: [mlu, mlu590, cambricon-mlu590]
device: mlu
dispatch_keys: [AutogradPrivateUse1, PrivateUse1]
module: {name: torch_mlu, source: "It comes with Cambricon's PyTorch image, not from PyPI."}
device_name: {example: MLU590-M9}
kernels: [triton, torch, delegate]
dtypes: [float16, bfloat16, float32, int8, uint8, int16, int32, int64, bool]
memory: {name: NRAM, size: 512KiB, reserve: 16KiB}
grid_limit: 65535
tiling: {block: 8192, buffers: 2, programs: 4096}
missing: [device_assert, sparse_gradients, strided_widening]
sources:
  memory: The compiler's overflow message, quoted by FlagGems and FlagOS-OP. The reserve is unverified headroom.
  grid_limit: The launch error in FlagOS-OP's embedding port. It may count programs times warps, so launches stay far below.
  tiling: FlagGems' pointwise tile for Cambricon.
