name: rotary
summary: Rotary position embedding of q and k in halves, from each token's cosines and sines, as in transformers.
schema: rotary(Tensor q, Tensor k, Tensor cos, Tensor sin) -> (Tensor, Tensor)
tensors:
  q: float[..., heads, 2*half]
  k: float[..., key_heads, 2*half]
  cos: float[..., 2*half]
  sin: float[..., 2*half]
formula: |
  cos_a, cos_b = cos.detach().unsqueeze(-2).chunk(2, -1)
  sin_a, sin_b = sin.detach().unsqueeze(-2).chunk(2, -1)

  def rotate(x):
      a, b = x.chunk(2, -1)
      return cat([a * cos_a - b * sin_a, b * cos_b + a * sin_b], -1)

  rotate(q), rotate(k)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  sizes: {heads: 16, key_heads: 8, half: 64}
