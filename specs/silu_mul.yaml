name: silu_mul
summary: SiLU of x, times y.
schema: silu_mul(Tensor x, Tensor y) -> Tensor
formula: x * sigmoid(x) * y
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
