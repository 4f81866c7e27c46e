name: gated_mlp
summary: The MLP of Llama and Qwen. The gate's and the other product share one pass over x.
tensors:
  x: float[..., hidden]
  gate: float[inner, hidden]
  up: float[inner, hidden]
  down: float[hidden, inner]
formula: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
