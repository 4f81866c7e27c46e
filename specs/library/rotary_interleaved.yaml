name: rotary_interleaved
summary: Rotary position embedding that reads neighbours and writes halves, as in transformers' DeepSeek-V3.
schema: rotary_interleaved(Tensor q, Tensor k, Tensor cos, Tensor sin) -> (Tensor, Tensor)
tensors:
  q: float[..., heads, 2*half]
  k: float[..., key_heads, 2*half]
  cos: float[..., 2*half]
  sin: float[..., 2*half]
formula: |
  c, s = cos.detach()[..., None, :half], sin.detach()[..., None, :half]

  def rotate(x):
      a, b = x[..., ::2], x[..., 1::2]
      return cat([a * c - b * s, b * c + a * s], -1)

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
