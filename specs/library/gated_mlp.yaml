name: gated_mlp
summary: The MLP of Llama and Qwen. The gate's and the other product share one pass over x.
tensors:
  x: float[..., hidden]
  gate: float[inner, hidden]
  up: float[inner, hidden]
  down: float[hidden, inner]
formula: |
  # The casts halve what the forward saves.
  gated, value = F.linear(x, gate).type_as(x), F.linear(x, up).type_as(x)
  F.linear(F.silu(gated) * value, down)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
