name: linear
summary: Torch's own linear layer.
schema: aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor
tensors:
  input: float[..., inputs]
  weight: float[outputs, inputs]
  bias: float[outputs]
formula: input @ weight.T if bias is None else input @ weight.T + bias
platforms:
  cpu: {kernel: delegate}
  cuda: {kernel: delegate}
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
