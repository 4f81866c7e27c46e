name: qk_norm_rope
summary: The RMS norm of each head of q and k, and then their rotary position embedding, as in Qwen3.
schema: >-
  qk_norm_rope(Tensor q, Tensor k, Tensor q_weight, Tensor k_weight, Tensor table, Tensor at, float eps=1e-6)
  -> (Tensor, Tensor)
tensors:
  q: float[tokens, heads, 2*half]
  k: float[tokens, key_heads, 2*half]
  q_weight: float[2*half]
  k_weight: float[2*half]
  table: float[positions, 2*half]
  at: int[tokens]
formula: |
  cos, sin = table[at].unsqueeze(1).chunk(2, -1)

  def norm_and_rotate(x, weight):
      h = x.float()
      a, b = (h * rsqrt(h.pow(2).mean(-1, keepdim=True) + eps) * weight).chunk(2, -1)
      return cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

  norm_and_rotate(q, q_weight), norm_and_rotate(k, k_weight)
no_gradient: table
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  sizes: {tokens: [8, 4096], heads: 32, key_heads: 8, half: 64, positions: 8192}
