name: dequant_swiglu
summary: SwiGLU of the int32 product of an int8 matmul, scaled for each column and each token.
schema: dequant_swiglu(Tensor x, Tensor weight_scale, Tensor activation_scale, Tensor? bias=None) -> Tensor
tensors:
  x: int32[tokens, 2*width]
  weight_scale: float[2*width]
  activation_scale: float32[tokens]
  bias: float[2*width]
formula: |
  h = x.float() * weight_scale * activation_scale[:, None]
  if bias is not None:
      h = h + bias
  gate, up = h.chunk(2, -1)
  (F.silu(gate) * up).to(weight_scale.dtype)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
cases:
  arguments:
    x: {range: [-30000, 30000]}
    weight_scale: {range: [0.001, 0.01]}
    activation_scale: {range: [0.005, 0.05]}
bench:
  sizes: {tokens: [8, 4096], width: 2048}
