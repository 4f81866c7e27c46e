name: gemma_rms_norm
summary: Gemma's RMS norm, which scales by one plus the weight before it rounds.
schema: gemma_rms_norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor
tensors:
  x: float[..., width]
  weight: float[width]
formula: |
  h = x.float()
  normed = h * rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
  (normed * (1 + weight.float())).type_as(x)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 3584], [4096, 3584]]
