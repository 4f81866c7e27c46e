name: rms_norm
summary: Each row over its root mean square, times a weight.
schema: rms_norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor
formula: x * rsqrt(mean(x * x) + eps) * weight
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
bench:
  shapes: [[8, 1024], [1024, 4096]]
