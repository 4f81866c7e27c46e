name: empty_strided
summary: Uninitialised memory with the given sizes and strides.
schema: aten::empty_strided(SymInt[] size, SymInt[] stride, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor
recipe: reference
differences:
  - On the CPU, calling a subclass of Tensor on a NumPy array of another dtype raises RuntimeError, since Python has by then seen the new tensor as a plain one. torch.as_tensor(array).as_subclass(cls) works.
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
  arguments: {dtype: dtype, device: device}
  groups:
    - {name: matrix, shapes: [[4, 6]], arguments: {size: "4, 6", stride: ["6, 1", "1, 4", "16, 2"]}}
    - {name: overlapping, shapes: [[4, 6]], arguments: {size: "4, 6", stride: ["0, 1", "1, 1"]}}
    - {name: no_elements, shapes: [[2, 0, 3]], arguments: {size: "2, 0, 3", stride: "7, 5, 2"}}
    - {name: scalar, arguments: {size: "()", stride: "()"}}
bench:
  shapes: [[1024, 1024]]
  dtypes: [float16]
  arguments: {size: "1024, 1024", stride: "1, 1024"}
