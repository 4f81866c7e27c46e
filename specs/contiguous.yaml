name: contiguous
summary: The tensor itself if it has the memory format, and otherwise a copy that has.
schema: aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)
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
  shapes: [[64, 1024], [2048, 2048]]
  dtypes: [float16, float32]
  arguments:
    self: {layout: transposed}
