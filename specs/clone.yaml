name: clone
summary: A copy of a tensor in new memory.
schema: aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor
recipe: strided_copy
roles: {source: self, memory_format: memory_format}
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
  dtypes: [float16, float32]
