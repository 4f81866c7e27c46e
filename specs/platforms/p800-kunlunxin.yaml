name: p800-kunlunxin
title: Kunlunxin P800
vendor: kunlunxin
aliases: [p800, kunlunxin]
tag: p800
device: cuda
dispatch_keys: [AutogradCUDA, CUDA]
module: {name: torch_xmlir, source: "It comes with Kunlunxin's PyTorch image, not from PyPI."}
device_name: {example: P800}
synchronize: read_back
kernels: [triton, torch, delegate]
dtypes: [float16, bfloat16, float32, int8, uint8, int16, int32, int64, bool]
memory: {name: local memory, size: 256KiB}
grid_limit: 65535
tiling: {block: 4096, buffers: 1, programs: 4096}
missing: [bfloat16_casts, device_assert, masked_sum, scale_grad_by_freq, sparse_gradients]
refuses:
  - {operator: "aten::embedding_dense_backward", argument: scale_grad_by_freq}
sources:
  memory: Unverified. No public figure was found, so this is a cautious assumption.
  grid_limit: Unverified. The limit of the other vendors' chips is assumed.
  synchronize: FlagOS-OP's known issues. Work whose output is never read may be dropped.
  missing: FlagOS-OP's known issues and its embedding port, on Triton 3.0.
