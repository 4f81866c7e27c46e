name: group_quant
summary: Each group of neighbours in a row as float8, and its float32 scale, as in DeepSeek-V3.
schema: group_quant(Tensor x, int group_size=128) -> (Tensor, Tensor)
tensors:
  x: float[..., groups*group_size]
formula: |
  largest = torch.finfo(torch.float8_e4m3fn).max
  h = x.float().unflatten(-1, (groups, group_size))
  scale = h.abs().amax(-1, keepdim=True).clamp(min=1e-10) / largest
  (h / scale).clamp(-largest, largest).flatten(-2).to(torch.float8_e4m3fn), scale.squeeze(-1)
platforms:
  cpu:
  cuda:
bench:
  shapes: [[8, 7168], [4096, 7168]]
