name: geglu
summary: The tanh GELU of the first half of the last dimension, times the second half, as in Gemma.
formula: |
  gate, up = x.chunk(2, -1)
  F.gelu(gate, approximate="tanh") * up
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 14336], [1024, 14336]]
