name: empty_like
summary: Uninitialised memory with the shape of a tensor, and by default its dtype and order of dimensions.
schema: aten::empty_like(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor
recipe: reference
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
  groups:
    - name: layouts
      shapes: [[7], [6, 10], [3, 1, 5], [2, 3, 4, 5]]
      arguments:
        self: [{}, {layout: transposed}, {layout: sliced}, {layout: expanded}]
    - name: formats
      shapes: [[2, 3, 4, 5]]
      arguments:
        self: [{}, {layout: channels_last}]
        memory_format: [contiguous_format, preserve_format, channels_last]
    - {name: edges, shapes: [[], [0], [2, 0, 3]], arguments: {dtype: [None, float32]}}
bench:
  shapes: [[1024, 1024]]
  dtypes: [float16]
