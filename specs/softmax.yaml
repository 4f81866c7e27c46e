name: softmax
summary: Softmax over the last dimension.
schema: softmax(Tensor x) -> Tensor
formula: e = exp(x - amax(x)); e / sum(e)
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
