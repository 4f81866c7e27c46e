name: ascend910b
title: Huawei Ascend 910B (Atlas A2)
vendor: ascend
aliases: [ascend910, 910b]
family: ascend910
device: npu
dispatch_keys: [AutogradPrivateUse1, PrivateUse1]
module:
  name: torch_npu
  source: Install CANN, then the torch-npu release that matches your torch.
  queues_operators: true  # unless TASK_QUEUE_ENABLE was 0 when it started, which it does not tell
  formats: {query: get_npu_format, plain: [0, 1, 2, 30]}  # NCHW, NHWC, ND and NCDHW
  calls: [aten::clone, aten::contiguous, aten::copy_, aten::_to_copy, aten::type_as]
device_name: {pattern: '910B\d', example: Ascend910B1}  # with no digit it is a chip of the first generation
kernels: [ascendc, triton, torch, delegate]
dtypes: [float16, bfloat16, float32, int8, uint8, int16, int32, int64, bool]
memory: {name: UB, size: 192KiB, reserve: 8KiB}
grid_limit: 65535
tiling: {block: 8192, buffers: 2, programs: 48, alignment: 32}
ascendc:
  soc: ascend910b
  short_name: Ascend910B
  unit_test_soc: ascend910B1
  product: Atlas A2 training and inference series
  withheld: 256
  memory_rate: 16
missing: [byte_casts, channels_last, device_assert, known_offsets, one_row_gathers, sparse_gradients, scale_grad_by_freq]
sources:
  memory: CANN's platform configuration files. Ascend C keeps the last 8 KiB as its own scratch.
  grid_limit: triton-ascend 3.2 refuses a grid whose axes multiply to more.
  tiling: One program for each vector core of the largest model, from CANN's platform configuration files. The alignment is measured with ascendnpu-ir 1.2.
  ascendc: The CMake of CANN ops-nn, and the platform queries in asc-devkit. The memory rate is half the `ddr_rate` of an AI core, which has two vector cores, in the platform configuration files.
  module: The source of torch_npu 2.10, and FlagOS-OP's known issues for Ascend.
