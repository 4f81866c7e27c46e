name: result_type
summary: The dtype of arithmetic on two tensors.
schema: aten::result_type.Tensor(Tensor tensor, Tensor other) -> ScalarType
recipe: reference
unregistrable: It reads only dtypes and ranks, and torch's own operators work out promotion without the dispatcher, so an override would change none of them.
dtypes: [float16, bfloat16, float32, float64, uint8, int8, int32, int64, bool]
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
  arguments:
    other: [{dtype: float16}, {dtype: bfloat16}, {dtype: float32}, {dtype: uint8}, {dtype: int64}, {dtype: bool}]
  shapes: [[3], []]
  groups:
    - name: mixed_ranks
      shapes: [[3]]
      arguments:
        other: [{shape: [], dtype: float32}, {shape: [], dtype: int64}, {shape: [], dtype: bool}]
    - {name: mixed_ranks, shapes: [[3]], arguments: {tensor: {shape: []}}}
bench:
  shapes: [[3]]
  dtypes: [float16]
  arguments: {other: {dtype: float32}}
