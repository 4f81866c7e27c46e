name: rope_cached
summary: Rotary position embedding of each head, with cosines and sines from a table.
tensors:
  x: float[tokens, heads, 2*half]
  table: float[positions, 2*half]
  at: int[tokens]
formula: |
  cos, sin = table[at].unsqueeze(1).chunk(2, -1)
  a, b = x.chunk(2, -1)
  cat([a * cos - b * sin, b * cos + a * sin], -1)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  sizes: {tokens: [8, 4096], heads: 32, half: 64, positions: 8192}
