name: swiglu
summary: SiLU of the first half of the last dimension, times the second half.
schema: swiglu(Tensor x) -> Tensor
formula: a, b = chunk(x, 2); silu(a) * b
dtypes: [float16, bfloat16, float32]
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 1024], [1024, 4096]]
