name: cross_entropy
summary: The mean cross entropy of the tokens whose target is not ignored, in float32.
schema: cross_entropy(Tensor logits, Tensor target, int ignore_index=-100) -> Tensor
tensors:
  logits: float[tokens, classes]
  target: int64[tokens]
formula: |
  kept = target != ignore_index
  x = logits.float()
  picked = x.gather(-1, where(kept, target, 0)[:, None])[:, 0]
  where(kept, x.logsumexp(-1) - picked, 0.0).sum() / kept.sum()
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  sizes: {tokens: [8, 256], classes: 128256}
