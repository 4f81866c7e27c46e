name: linear_cross_entropy
summary: The mean loss of a language model's head, without ever holding all its logits.
schema: linear_cross_entropy(Tensor hidden, Tensor weight, Tensor target, int ignore_index=-100) -> Tensor
tensors:
  hidden: float[tokens, width]
  weight: float[classes, width]
  target: int64[tokens]
formula: F.cross_entropy(F.linear(hidden, weight).float(), target, ignore_index=ignore_index)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
