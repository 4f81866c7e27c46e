name: moe_gate
summary: The k likeliest experts of each token, and their weights, which add up to one.
schema: moe_gate(Tensor logits, int k=8) -> (Tensor, Tensor)
formula: |
  weights, experts = logits.float().softmax(-1).topk(k)
  weights / sum(weights), experts.int()
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  shapes: [[8, 128], [16384, 128]]
