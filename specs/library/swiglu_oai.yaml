name: swiglu_oai
summary: The clamped SwiGLU of gpt-oss, whose gates and values alternate along the last dimension.
schema: swiglu_oai(Tensor x, float alpha=1.702, float limit=7.0) -> Tensor
tensors:
  x: float[..., 2*width]
formula: |
  gate = x[..., ::2].clamp(max=limit)
  up = x[..., 1::2].clamp(-limit, limit)
  gate * sigmoid(alpha * gate) * (up + 1)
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
    x: {range: [-9, 9]}
bench:
  shapes: [[8, 5760], [4096, 5760]]
