name: type_as
summary: A tensor in the dtype of another; the tensor itself if it already has it.
schema: aten::type_as(Tensor self, Tensor other) -> Tensor
recipe: strided_copy
roles: {source: self, like: other}
dtypes: [float16, bfloat16, float32, float64, int8, uint8, int16, int32, int64, bool]
platforms:
  cpu:
  cuda:
  cambricon:
  p800-kunlunxin:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[64, 1024], [1024, 4096]]
  dtypes: [float16]
  arguments:
    other: {dtype: float32}
