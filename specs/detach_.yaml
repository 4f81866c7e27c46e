name: detach_
summary: Takes a tensor out of autograd, in place.
schema: aten::detach_(Tensor(a!) self) -> Tensor(a!)
recipe: reference
unregistrable: Autograd does all of its work and never calls a backend's kernel, and a kernel in autograd's place cannot detach.
dtypes: [float16, bfloat16, float32, float64, int32, int64, bool]
platforms:
  cpu:
  cuda:
  cambricon:
  p800-kunlunxin:
  ascend910b:
  ascend910_93:
  ascend950:
tolerance: {rule: alias}
cases:
  groups:
    - name: layouts
      shapes: [[6, 10], [2, 3, 4]]
      arguments:
        self: [{}, {layout: transposed}, {layout: sliced}, {layout: expanded}]
    - {name: edges, shapes: [[], [2, 0]]}
bench:
  shapes: [[1024, 1024]]
  dtypes: [float16]
