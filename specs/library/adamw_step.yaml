name: adamw_step
summary: One step of AdamW, in place, with float32 moments for a parameter of any precision. Steps count from 1.
schema: >-
  adamw_step(Tensor(a!) parameter, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, int step, float lr=1e-3,
  float beta1=0.9, float beta2=0.999, float eps=1e-8, float weight_decay=1e-2) -> ()
tensors:
  parameter: float[...]
  grad: float[...]
  exp_avg: float32[...]
  exp_avg_sq: float32[...]
formula: |
  g = grad.float()
  exp_avg.copy_(beta1 * exp_avg + (1 - beta1) * g)
  exp_avg_sq.copy_(beta2 * exp_avg_sq + (1 - beta2) * g * g)
  step_size = lr / (1 - beta1 ** step)
  denominator = exp_avg_sq.sqrt() / math.sqrt(1 - beta2 ** step) + eps
  parameter.copy_(parameter.float() * (1 - lr * weight_decay) - step_size * exp_avg / denominator)
platforms:
  cpu:
  cuda:
  p800-kunlunxin:
  cambricon:
  ascend910b:
  ascend910_93:
  ascend950:
cases:
  arguments:
    exp_avg_sq: {range: [0, 3]}
bench:
  shapes: [[4096], [4096, 4096]]
