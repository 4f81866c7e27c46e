name: _local_scalar_dense
short_name: lsd
summary: Reads one element back to the host. item, bool, int and float all end here.
schema: aten::_local_scalar_dense(Tensor self) -> Scalar
recipe: reference
dtypes: [float16, bfloat16, float32, float64, int8, uint8, int16, int32, int64, bool]
platforms:
  cpu:
  cuda:
  cambricon:
  p800-kunlunxin:
  ascend910b:
  ascend910_93:
  ascend950:
tolerance: {rule: bitwise}
cases:
  shapes: [[], [1], [1, 1, 1]]
  seeds: 2
  groups:
    - {name: offset, shapes: [[1]], arguments: {self: {layout: sliced}}}
    - {name: special, shapes: [[1]], dtypes: [float16, bfloat16, float32], arguments: {self: {special: true}}}
    - {name: wide, dtypes: [int64], arguments: {self: {range: [-4e18, 4e18]}}}
bench:
  shapes: [[1]]
  dtypes: [float32]
