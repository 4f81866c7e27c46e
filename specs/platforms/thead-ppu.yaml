name: thead-ppu
title: T-Head PPU
vendor: thead
aliases: [thead, ppu, thead-ppu-zw810e]
device: cuda
dispatch_keys: [AutogradCUDA, CUDA]
device_name: {pattern: PPU, example: PPU-ZW810E}
kernels: [triton, torch, delegate]
dtypes: [float16, bfloat16, float32, int8, uint8, int16, int32, int64, bool]
memory: {name: registers, size: 256KiB}
grid_limit: 65535
tiling: {block: 2048, buffers: 1, programs: 65535, elements_per_warp: 512}
missing: [device_assert, sparse_gradients]
sources:
  device_name: FlagOS-OP's probe, which looks for PPU in the device's name. It has no module of its own.
  dispatch_keys: FlagOS-OP's operators for this chip, on torch 2.10 and Triton 3.6.
  memory: Unverified. No public figure was found, so NVIDIA's is assumed.
  grid_limit: Unverified. The limit of the other vendors' chips is assumed.
  tiling: Unverified. Tiles that suit NVIDIA's chips are assumed.
  missing: Unverified. Both are worked round until a run on the chip shows that they need not be.
