name: scaled_mm
summary: A linear layer of int8 values, with a scale for each token and for each output. It has the dtype of the scales.
schema: scaled_mm(Tensor x, Tensor weight, Tensor x_scale, Tensor weight_scale, Tensor? bias=None) -> Tensor
tensors:
  x: int8[tokens, inputs]
  weight: int8[outputs, inputs]
  x_scale: float[tokens]
  weight_scale: float[outputs]
  bias: float[outputs]
formula: |
  y = F.linear(x.float(), weight.float()) * x_scale[:, None] * weight_scale
  (y if bias is None else y + bias).to(weight_scale.dtype)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
