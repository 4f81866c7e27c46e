name: layer_norm
summary: Each row brought to mean 0 and variance 1, times a weight, plus a bias.
schema: layer_norm(Tensor x, Tensor weight, Tensor bias, float eps=1e-5) -> Tensor
formula: F.layer_norm(x, x.shape[-1:], eps=eps) * weight + bias
dtypes: [float16, bfloat16, float32]
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
cases:
  arguments:
    weight: {shape: [last]}
    bias: {shape: [last]}
bench:
  shapes: [[8, 1024], [1024, 4096]]
