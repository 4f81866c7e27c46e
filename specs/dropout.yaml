name: dropout
summary: Zeroes each element with probability p and scales up the rest. F.dropout reaches it on accelerators.
schema: aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)
recipe: random_mask
roles: {source: input, probability: p, training: train}
differences:
  - The random bits are not the native kernel's, and the generator advances by another amount. The same generator state still gives the same mask.
dtypes: [float16, bfloat16, float32]
platforms:
  cpu:
  cuda:
  cambricon:
  p800-kunlunxin:
  ascend910b:
  ascend910_93:
  ascend950:
cases:
  shapes: [[256], [7, 129], [4, 16, 33], [2, 3, 8, 16]]
  seeds: 6
  groups:
    - {name: rates, shapes: [[1000], [33, 65]], seeds: 4, arguments: {p: [0.1, 0.5, 0.9]}}
bench:
  shapes: [[64, 1024], [1024, 4096]]
  dtypes: [float16, float32]
