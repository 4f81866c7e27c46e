name: empty
summary: Uninitialised memory with the given sizes.
schema: aten::empty.memory_format(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor
recipe: reference
unregistrable: It is the allocation that all others end in, so every tensor on the device would be made in Python, and it and empty_strided would call each other.
dtypes: [float16, bfloat16, float32, float64, int32, int64, bool]
platforms:
  cpu:
  cuda:
  cambricon:
  p800-kunlunxin:
  ascend910b:
  ascend910_93:
  ascend950:
tolerance: {rule: metadata}
cases:
  arguments: {size: "leading, last", dtype: dtype, device: device}
  shapes: [[], [0], [7], [6, 10], [2, 0, 3], [3, 1, 5]]
  groups:
    - {name: formats, shapes: [[2, 3, 4, 5]], arguments: {memory_format: [contiguous_format, channels_last]}}
    - {name: formats, shapes: [[2, 3, 4, 5, 6]], arguments: {memory_format: channels_last_3d}}
bench:
  shapes: [[1024, 1024]]
  dtypes: [float16]
