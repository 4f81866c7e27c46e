name: embedding
summary: Rows of a table, picked by index.
schema: aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False) -> Tensor
recipe: gather
roles:
  table: weight
  indices: indices
  padding_index: padding_idx
  scale_by_frequency: scale_grad_by_freq
  sparse: sparse
delegate:
  forward: aten::index_select
  backward: aten::embedding_backward
differences:
  - Gradients of repeated indices are summed in float32 and rounded once, so they may be more exact than the native ones.
  - On a chip whose profile lacks sparse gradients, sparse=True works forward and raises NotImplementedError backward.
dtypes: [float16, bfloat16, float32]
platforms:
  cpu:
  cuda:
  p800-kunlunxin: {kernel: delegate}
  cambricon: {kernel: delegate}
  ascend910b: {kernel: delegate}
  ascend910_93: {kernel: delegate}
cases:
  shapes: [[16], [4, 7], [2, 3, 5]]
  sizes: {rows: [32, 128], width: [16, 64]}
  seeds: 3
bench:
  shapes: [[1024], [16384]]
  sizes: {rows: 32000, width: 128}
