name: repetition_penalty
summary: Makes each token that a sequence already holds less likely, in place, by that sequence's penalty.
schema: repetition_penalty(Tensor(a!) logits, Tensor prompt_mask, Tensor output_mask, Tensor penalties) -> ()
tensors:
  logits: float[sequences, vocabulary]
  prompt_mask: bool[sequences, vocabulary]
  output_mask: bool[sequences, vocabulary]
  penalties: float[sequences]
formula: |
  penalty = where(prompt_mask | output_mask, penalties[:, None], 1.0)
  logits.copy_(where(logits > 0, logits / penalty, logits * penalty))
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
bench:
  sizes: {sequences: [1, 64], vocabulary: 151936}
