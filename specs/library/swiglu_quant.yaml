name: swiglu_quant
summary: SwiGLU of the two halves of each row as symmetric int8, and its float32 scale.
tensors:
  x: float[..., 2*width]
formula: |
  gate, up = x.float().chunk(2, -1)
  y = F.silu(gate) * up
  scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
  (y / scale).round().clamp(-127, 127).to(torch.int8), scale
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 4096], [4096, 4096]]
