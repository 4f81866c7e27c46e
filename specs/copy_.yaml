name: copy_
short_name: copy
summary: Overwrites a tensor with another, which is broadcast and cast to fit.
schema: aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)
recipe: strided_copy
roles: {destination: self, source: src, non_blocking: non_blocking}
differences:
  - On the CPU, calling a subclass of Tensor on a NumPy array of another dtype raises RuntimeError, since Python has by then seen the new tensor as a plain one. torch.as_tensor(array).as_subclass(cls) works.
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
