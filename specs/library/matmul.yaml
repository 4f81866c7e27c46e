name: matmul
summary: Torch's own product of matrices, or of batches of them.
schema: aten::matmul(Tensor self, Tensor other) -> Tensor
formula: self @ other
platforms:
  cpu: {kernel: delegate}
  cuda: {kernel: delegate}
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
