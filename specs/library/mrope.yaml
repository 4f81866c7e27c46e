name: mrope
summary: Qwen2-VL's rotary embedding of q and k, whose frequencies are shared out among a token's time, height and width.
schema: >-
  mrope(Tensor q, Tensor k, Tensor table, Tensor at, int time=16, int height=24, int width=24) -> (Tensor, Tensor)
tensors:
  q: float[tokens, heads, 2*half]
  k: float[tokens, key_heads, 2*half]
  table: float[positions, 2*half]
  at: int[3, tokens]
formula: |
  def sections(angles):
      t, h, w = angles.split([time, height, width], -1)
      return cat([t[0], h[1], w[2]], -1).unsqueeze(1)

  cos, sin = table[at].chunk(2, -1)
  cos, sin = sections(cos), sections(sin)

  def rotate(x):
      a, b = x.chunk(2, -1)
      return cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

  rotate(q), rotate(k)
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
  sizes: {tokens: [8, 4096], heads: 28, key_heads: 4, half: 64, positions: 8192}
