name: fused_add_rms_norm_
summary: Adds x to the residual, and replaces x with the RMS norm of that sum, both in place.
schema: fused_add_rms_norm_(Tensor(a!) x, Tensor(b!) residual, Tensor weight, float eps=1e-6) -> ()
tensors:
  x: float[..., width]
  residual: float[..., width]
  weight: float[width]
formula: |
  h = x.float() + residual.float()
  normed = h * rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
  residual.copy_(h)
  x.copy_(normed.to(x.dtype) * weight)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 4096], [4096, 4096]]
