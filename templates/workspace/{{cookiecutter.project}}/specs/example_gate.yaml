# A first operator. Change it, or delete this file, and run `opgen generate`.
name: example_gate
summary: x, gated by the sigmoid of y.
schema: example_gate(Tensor x, Tensor y) -> Tensor
formula: x * sigmoid(y)
dtypes: [float16, bfloat16, float32]
platforms:  # `opgen list` shows the others, and `opgen add-platform` adds one
  cpu:
