name: gemma_qk_norm_rotary
summary: Gemma's RMS norm of each head of q and k, and then `rotary`, as in transformers' Gemma 3.
schema: >-
  gemma_qk_norm_rotary(Tensor q, Tensor k, Tensor cos, Tensor sin, Tensor q_weight, Tensor k_weight, float eps=1e-6)
  -> (Tensor, Tensor)
tensors:
  q: float[..., heads, 2*half]
  k: float[..., key_heads, 2*half]
  cos: float[..., 2*half]
  sin: float[..., 2*half]
  q_weight: float[2*half]
  k_weight: float[2*half]
formula: |
  cos_a, cos_b = cos.detach().unsqueeze(-2).chunk(2, -1)
  sin_a, sin_b = sin.detach().unsqueeze(-2).chunk(2, -1)

  def norm_and_rotate(x, weight):
      a, b = x.chunk(2, -1)
      inverse_rms = rsqrt(mean(a * a + b * b) / 2 + eps)
      weight_a, weight_b = (1 + weight).chunk(2, -1)
      a, b = a * inverse_rms * weight_a, b * inverse_rms * weight_b
      return cat([a * cos_a - b * sin_a, b * cos_b + a * sin_b], -1)

  norm_and_rotate(q, q_weight), norm_and_rotate(k, k_weight)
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
