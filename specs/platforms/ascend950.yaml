name: ascend950
title: Huawei Ascend 950 (Atlas A5)
vendor: ascend
aliases: ["950"]
device: npu
dispatch_keys: [AutogradPrivateUse1, PrivateUse1]
module:
  name: torch_npu
  source: Install CANN, then the torch-npu release that matches your torch.
  queues_operators: true  # unless TASK_QUEUE_ENABLE was 0 when it started, which it does not tell
  formats: {query: get_npu_format, plain: [0, 1, 2, 30]}  # NCHW, NHWC, ND and NCDHW
  calls: [aten::clone, aten::contiguous, aten::copy_, aten::_to_copy, aten::type_as]
device_name: {pattern: "950|910_95", example: Ascend950PR_9599}
kernels: [ascendc, triton, torch, delegate]
dtypes: [float16, bfloat16, float32, float8_e4m3fn, float8_e5m2, int8, uint8, int16, int32, int64, bool]
memory: {name: UB, size: 248KiB, reserve: 8KiB}
grid_limit: 65535
tiling: {block: 8192, buffers: 2, programs: 72}
ascendc:
  soc: ascend950
  short_name: Ascend950
  unit_test_soc: ascend950pr_9599
  product: Ascend 950PR and 950DT (Atlas A5)
  regbase: true
  memory_rate: 16
missing: [channels_last, device_assert, float8_casts, known_offsets, one_row_gathers, sparse_gradients, scale_grad_by_freq]
sources:
  memory: CANN's platform configuration files. The ops-nn port of silu_mul leaves 8 KiB for the framework's stack.
  dtypes: The cast tables of asc-devkit for this SoC. triton-ascend 3.2 refuses casts to float8.
  grid_limit: triton-ascend 3.2 refuses a grid whose axes multiply to more.
  tiling: One program for each vector core of the largest model, from CANN's platform configuration files.
  ascendc: The CMake of CANN ops-nn, and the platform queries in asc-devkit. The memory rate is the `ddr_rate` of a vector core in the platform configuration files.
  module: The source of torch_npu 2.10, and FlagOS-OP's known issues for Ascend.
