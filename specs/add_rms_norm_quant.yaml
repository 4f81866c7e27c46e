name: add_rms_norm_quant
summary: The RMS norm of x plus a residual as int8, the scale of each row, and that sum.
formula: |
  h = x + residual
  y = h.float() * rsqrt(mean(h.float() ** 2) + 1e-6) * weight
  scale = amax(abs(y)).clamp(min=1e-10) / 127
  (y / scale).round().clamp(-127, 127).to(int8), scale, h
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 7168], [1024, 7168]]
  arguments:
    weight: {shape: [last]}
