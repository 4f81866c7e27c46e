name: gated_rms_norm
summary: The RMS norm of x, times the SiLU of a gate, as in the linear attention of Qwen3-Next.
schema: gated_rms_norm(Tensor x, Tensor gate, Tensor weight, float eps=1e-6) -> Tensor
tensors:
  x: float[..., width]
  gate: float[..., width]
  weight: float[width]
formula: |
  h = x.float()
  normed = h * rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
  (weight * normed.to(x.dtype) * F.silu(gate.float())).to(x.dtype)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[256, 128], [65536, 128]]
