name: cuda
title: NVIDIA GPU
vendor: nvidia
aliases: [nvidia]
device: cuda
dispatch_keys: [CUDA, AutogradCUDA]
device_name: {example: NVIDIA H100}
kernels: [triton, torch, delegate]
dtypes: [float16, bfloat16, float32, float64, float8_e4m3fn, float8_e5m2, int8, uint8, int16, int32, int64, bool]
memory: {name: registers, size: 256KiB}
grid_limit: 2147483647
tiling:
  block: 2048
  buffers: 1
  programs: 2147483647
  elements_per_warp: 512
  resident_warps: 16
  prefetch: 128KiB
  stages: 3
  warp: 32
  thread_values: 288  # in 255 registers, since 16-bit inputs stay packed
  widest_load: 16
  cache_line: 128
  cached_row: 512KiB
  shared_memory: 227KiB
  matrix_cores: 132
  descriptors: true
  vendor_products: true
  fast_launch: true
sources:
  dtypes: Triton compiles float8_e4m3fn for compute capability 8.9 and later.
  memory: CUDA programming guide, 65536 registers of 32 bits for a thread block.
  grid_limit: CUDA programming guide, the limit of the first grid axis.
  tiling: The fastest of a sweep over tiles, warps and stages on an H200 and an H100, with Triton 3.6.
