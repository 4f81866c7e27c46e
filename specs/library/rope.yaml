name: rope
summary: Rotary position embedding of q and k, in halves or in neighbours, over as much of each head as the table covers.
schema: rope(Tensor q, Tensor k, Tensor table, Tensor at, bool interleaved=False) -> (Tensor, Tensor)
tensors:
  q: float[tokens, heads, 2*half + rest]
  k: float[tokens, key_heads, 2*half + rest]
  table: float[positions, 2*half]
  at: int[tokens]
formula: |
  cos, sin = table[at].unsqueeze(1).chunk(2, -1)

  def rotate(x):
      turned, kept = x.split([2 * half, rest], -1)
      if interleaved:
          a, b = turned[..., ::2], turned[..., 1::2]
          turned = stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)
      else:
          a, b = turned.chunk(2, -1)
          turned = cat([a * cos - b * sin, b * cos + a * sin], -1)
      return cat([turned, kept], -1).to(x.dtype)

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
  sizes: {tokens: [8, 4096], heads: 32, key_heads: 8, half: 64, rest: 0, positions: 8192}
