name: detach
summary: The same memory and version counter, outside autograd.
schema: aten::detach(Tensor(a) self) -> Tensor(a)
recipe: reference
differences:
  - While it is registered, torch.Tensor._make_subclass is wrapped so that its own detach is the native one. Otherwise nn.Parameter would fail, as a direct call of torch._C.TensorBase._make_subclass still does.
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
