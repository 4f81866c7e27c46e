name: per_token_quant
summary: Each row as symmetric int8, and its float32 scale.
tensors:
  x: float[..., width]
formula: |
  h = x.float()
  scale = h.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
  (h / scale).round().clamp(-127, 127).to(torch.int8), scale
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 7168], [4096, 7168]]
