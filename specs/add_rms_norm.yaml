name: add_rms_norm
summary: The RMS norm of x plus a residual, and that sum.
schema: add_rms_norm(Tensor x, Tensor residual, Tensor weight, float eps=1e-6) -> (Tensor, Tensor)
formula: h = x + residual; h * rsqrt(mean(h * h) + eps) * weight, h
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
