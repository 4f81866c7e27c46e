name: gelu_mul
summary: The tanh GELU of x, times y, as in Gemma's MLP.
formula: F.gelu(x, approximate="tanh") * y
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 6912], [4096, 6912]]
