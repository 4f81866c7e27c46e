# The aten operators that `opgen new-op --aten` has a spec for: a formula, or the spec's own keys. The schema and the
# other overloads come from the installed torch, as does the formula where there is none here (`~`, or no `formula`).
# Of several entries for one operator, its bare name means the first.

# Functions of one tensor
abs: abs(self)
acos: acos(self)
acosh: acosh(self)
angle: where(isnan(self), self * 1.0, (self < 0) * math.pi)
asin: asin(self)
asinh: asinh(self)
atan: atan(self)
atanh: atanh(self)
bitwise_not: self ^ full_like(self, -1)
ceil: ceil(self)
cos: cos(self)
cosh: cosh(self)
deg2rad: self * (math.pi / 180)
erf: erf(self)
erfc: erfc(self)
exp: exp(self)
exp2: exp2(self)
expm1: expm1(self)
floor: floor(self)
frac: frac(self)
isinf: isinf(self)
isnan: isnan(self)
isneginf: self == -math.inf
isposinf: self == math.inf
log: log(self)
log10: log10(self)
log1p: log1p(self)
log2: log2(self)
logical_not: logical_not(self)
logit: |
  if eps is not None:
      self = where(self < eps, eps, where(self > 1 - eps, 1 - eps, self))
  logit(self)
nan_to_num: nan_to_num(self, 0.0 if nan is None else nan, posinf, neginf)
neg: -self
rad2deg: self * (180 / math.pi)
reciprocal: reciprocal(self)
round: round(self)
rsqrt: rsqrt(self)
sgn: sign(self)
sigmoid: sigmoid(self)
sign: sign(self)
signbit: signbit(self)
sin: sin(self)
sinc: where(self == 0, 1, sin(math.pi * self) / (math.pi * self))
sinh: sinh(self)
special_entr: where(self < 0, -math.inf, where(self == 0, 0, -(self * log(self))))
sqrt: sqrt(self)
tan: tan(self)
tanh: tanh(self)
trunc: trunc(self)

# Arithmetic
add.Tensor: {formula: self + alpha * other, numbers: [other, alpha]}
addcdiv: self + value * tensor1 / tensor2
addcmul: {formula: self + value * tensor1 * tensor2, numbers: [value]}
atan2: atan2(self, other)
clamp:
  formula: clamp(self, min, max)
  numbers: [min, max]
clamp.Tensor: clamp(self, min, max)
clamp_max.Tensor: {formula: "clamp_max(self, max)", numbers: [max]}
clamp_min.Tensor: {formula: "clamp_min(self, min)", numbers: [min]}
copysign.Tensor: copysign(self, other)
div.Tensor: {formula: self / other, numbers: [other]}
div.Tensor_mode:
  formula: div(self, other, rounding_mode=rounding_mode)
  when: {rounding_mode: [floor, trunc, None]}
  numbers: [other]
floor_divide: {formula: self // other, numbers: [other]}
fmax: where(isnan(other) | (self >= other), self, other)
fmin: where(isnan(other) | (self <= other), self, other)
fmod.Tensor: {formula: "fmod(self, other)", numbers: [other]}
heaviside: where(self == 0, values, (self > 0).to(values.dtype))
hypot: hypot(self, other)
lerp.Tensor: {formula: "lerp(self, end, weight)", numbers: [weight]}
logaddexp: logaddexp(self, other)
logaddexp2: |
  larger = maximum(self, other)
  where(isinf(larger), larger, larger + log1p(exp2(-abs(self - other))) / math.log(2))
maximum: maximum(self, other)
minimum: minimum(self, other)
mul.Tensor: {formula: self * other, numbers: [other]}
pow.Tensor_Tensor: {formula: self ** exponent, numbers: [exponent]}
remainder.Tensor: {formula: self % other, numbers: [other]}
rsub.Tensor: {formula: other - alpha * self, numbers: [other, alpha]}
special_xlog1py: where((self == 0) & ~isnan(other), 0, self * log1p(other))
sub.Tensor: {formula: self - alpha * other, numbers: [other, alpha]}
xlogy.Tensor: where((self == 0) & ~isnan(other), 0, self * log(other))

# Conditions and bits
eq.Tensor: {formula: self == other, numbers: [other]}
ge.Tensor: {formula: self >= other, numbers: [other]}
gt.Tensor: {formula: self > other, numbers: [other]}
le.Tensor: {formula: self <= other, numbers: [other]}
lt.Tensor: {formula: self < other, numbers: [other]}
ne.Tensor: {formula: self != other, numbers: [other]}
logical_and: logical_and(self, other)
logical_or: logical_or(self, other)
logical_xor: logical_xor(self, other)
bitwise_and.Tensor: self & other
bitwise_left_shift.Tensor: self << other
bitwise_or.Tensor: self | other
bitwise_right_shift.Tensor: self >> other
bitwise_xor.Tensor: self ^ other
masked_fill.Tensor:
  tensors: {mask: "bool[...]"}
  formula: self.masked_fill(mask, value)
  numbers: [value]
  cases: {arguments: {value: {shape: []}}}
where.self:
  tensors: {condition: "bool[...]"}
  formula: where(condition, self, other)

# Filling and converting
_to_copy: self.to(dtype=dtype).clone()
fill_.Scalar: {formula: self.fill_(value), numbers: [value]}
full_like: {formula: "full_like(self, fill_value, dtype=dtype)", numbers: [fill_value]}
ones_like: ones_like(self, dtype=dtype)
zero_: self.zero_()
zeros_like: zeros_like(self, dtype=dtype)

# Activations
_prelu_kernel: where(self > 0, self, weight * self)
celu: where(self > 0, self, alpha * expm1(self / alpha))
elu: scale * where(self > 0, self, alpha * expm1(self * input_scale))
gelu:
  formula: gelu(self, approximate=approximate)
  when: {approximate: [none, tanh]}
glu: glu(self, dim)
hardshrink: where(abs(self) <= lambd, 0, self)
hardsigmoid: hardsigmoid(self)
hardswish: hardswish(self)
hardtanh: {formula: "clamp(self, min_val, max_val)", numbers: [min_val, max_val]}
leaky_relu: leaky_relu(self, negative_slope)
mish: mish(self)
relu: relu(self)
silu: silu(self)
softplus: softplus(self, beta, threshold)
softshrink: where(self > lambd, self - lambd, where(self < -lambd, self + lambd, self * 0))
threshold: {formula: "where(self <= threshold, value, self)", numbers: [threshold, value]}

# Their gradients
elu_backward:
  formula: |
    if is_result:
        slope = input_scale * (self_or_result + alpha * scale)
    else:
        slope = input_scale * alpha * scale * exp(self_or_result * input_scale)
    grad_output * where(self_or_result <= 0, slope, scale)
gelu_backward:
  formula: |
    if approximate == "tanh":
        gate = sigmoid(math.sqrt(8 / math.pi) * (self + 0.044715 * self**3))
        slope = gate + gate * (1 - gate) * self * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * self**2)
    else:
        slope = 0.5 * (1 + erf(self * math.sqrt(0.5))) + self * exp(-0.5 * self**2) * math.sqrt(0.5 / math.pi)
    grad_output * slope
  when: {approximate: [none, tanh]}
glu_backward: |
  value, gate = self.chunk(2, dim)
  opening = sigmoid(gate)
  cat([grad_output * opening, grad_output * value * opening * (1 - opening)], dim)
hardshrink_backward: where(abs(self) <= lambd, 0, grad_out)
hardsigmoid_backward: ~
hardswish_backward: ~
hardtanh_backward: ~
leaky_relu_backward:
  when: {self_is_result: [any]}
  cases: {arguments: {self_is_result: false}}
logit_backward: |
  inside = grad_output / (self * (1 - self))
  where((self < 0) | (self > 1), math.nan, inside) if eps is None else where((self < eps) | (self > 1 - eps), 0, inside)
mish_backward: ~
native_dropout_backward:
  tensors: {mask: "bool[...]"}
  formula: grad_output * mask * scale
sigmoid_backward: ~
silu_backward: ~
softplus_backward: grad_output * where(self * beta > threshold, 1, sigmoid(self * beta))
softshrink_backward: where(abs(self) <= lambd, 0, grad_output)
tanh_backward: ~
threshold_backward: ~

# Reductions
all.dim: self.all(dim, keepdim)
amax: self.amax(dim, keepdim)
amin: self.amin(dim, keepdim)
aminmax: self.amin(dim, keepdim), self.amax(dim, keepdim)
any.dim: self.any(dim, keepdim)
argmax: self.argmax(dim, keepdim)
argmin: self.argmin(dim, keepdim)
count_nonzero.dim_IntList: (self != 0).sum(dim)
dot:
  tensors: {self: "float[width]", tensor: "float[width]"}
  formula: (self * tensor).sum()
linalg_vector_norm:
  formula: norm(self, ord, dim, keepdim)
  when: {ord: [2, 1, inf]}
logsumexp: self.logsumexp(dim, keepdim)
max.dim: self.max(dim, keepdim)
max: self.max()
mean.dim: self.mean(dim, keepdim, dtype=dtype)
min.dim: self.min(dim, keepdim)
min: self.min()
nansum: where(isnan(self), 0, self).sum(dim, keepdim, dtype=dtype)
prod.dim_int: self.prod(dim, keepdim, dtype=dtype)
sum.dim_IntList: self.sum(dim, keepdim, dtype=dtype)
var.correction: self.var(dim, correction=correction, keepdim=keepdim)
var_mean.correction: self.var(dim, correction=correction, keepdim=keepdim), self.mean(dim, keepdim)

# Along a dimension
_log_softmax: self.log_softmax(dim)
_log_softmax_backward_data: (grad_output - exp(output) * grad_output.sum(dim, True)).to(input_dtype)
_safe_softmax: where(self.amax(dim, True) == -math.inf, 0, self.softmax(dim))
_softmax: self.softmax(dim)
_softmax_backward_data: (output * (grad_output - (grad_output * output).sum(dim, True))).to(input_dtype)
cumsum:
  formula: self.cumsum(dim, dtype=dtype)
  tolerance: {relative: {float32: 0.0002}}  # of a long running sum in float32, where the CPU's is in double
flip: self.flip(dims)
native_layer_norm: |
  average = mean(input)
  inverse_deviation = rsqrt(mean((input - average) ** 2) + eps)
  out = (input - average) * inverse_deviation
  if weight is not None:
      out = out * weight
  if bias is not None:
      out = out + bias
  out, average, inverse_deviation
sort.stable:
  formula: self.sort(dim=dim, descending=descending)
  when: {descending: [False, True], stable: [any]}
  cases: {arguments: {stable: true}}
topk:
  formula: self.topk(k, dim, largest)
  when: {largest: [True, False], sorted: [any]}

# Losses
huber_loss:
  formula: |
    error = abs(self - target)
    losses = where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta))
    losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()
  when: {reduction: [1, 0, 2]}
huber_loss_backward:
  formula: |
    error = self - target
    slope = where(abs(error) < delta, error, delta * sign(error))
    grad_output * slope / (self.numel() if reduction == 1 else 1)
  when: {reduction: [0, 1, 2]}
mse_loss:
  formula: |
    losses = (self - target) ** 2
    losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()
  when: {reduction: [1, 0, 2]}
mse_loss_backward:
  formula: grad_output * 2 * (self - target) / (self.numel() if reduction == 1 else 1)
  when: {reduction: [0, 1, 2]}
nll_loss_backward:
  tensors:
    self: float[tokens, classes]
    target: int64[tokens]
    weight: float[classes]
    total_weight: float[]
  formula: |
    share = grad_output.reshape(tokens if reduction == 0 else 1, 1) / (total_weight if reduction == 1 else 1)
    is_picked = (arange(classes) == target[:, None]) & (target != ignore_index)[:, None]
    slopes = -share * (1 if weight is None else weight)
    where(is_picked, slopes, 0).to(self.dtype)
  when: {reduction: [1, 0, 2]}
  cases: {arguments: {grad_output: {shape: []}, target: {range: [0, classes]}, total_weight: {range: [1, 4]}}}
nll_loss_forward:
  tensors:
    self: float[tokens, classes]
    target: int64[tokens]
    weight: float[classes]
  formula: |
    kept = target != ignore_index
    at = where(kept, target, 0)
    shares = kept.to(self.dtype) if weight is None else where(kept, weight.index_select(0, at), 0)
    losses = where(kept, -self.gather(1, at[:, None])[:, 0] * shares, 0)
    total = shares.sum()
    if reduction == 0:
        losses, zeros_like(total)
    else:
        losses.sum() / (total if reduction == 1 else 1), total
  when: {reduction: [1, 0, 2]}
  cases: {arguments: {ignore_index: -100}}
smooth_l1_loss:
  formula: |
    error = abs(self - target)
    losses = where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta)
    losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()
  when: {reduction: [1, 0, 2]}

# Places
cat:
  recipe: concatenation
  roles: {sources: tensors, dim: dim}
embedding_dense_backward:
  tensors: {grad_output: "float[..., width]", indices: "int[...]"}
  formula: |
    rows = where((indices == padding_idx).unsqueeze(-1), 0, grad_output).reshape(-1, width)
    grad_output.new_zeros(num_weights, width).index_add_(0, indices.reshape(-1), rows)
gather: self.gather(dim, index)
index_add_:
  tensors: {index: "int[count]"}
  formula: self.index_add_(dim, index, source, alpha=alpha)
  numbers: [alpha]
index_copy_:
  tensors: {index: "int64[count]"}
  formula: self.index_copy_(dim, index, source)
index_select:
  tensors: {index: "int[count]"}
  formula: self.index_select(dim, index)
scatter_.src: {formula: "self.scatter_(dim, index, src)", numbers: [src]}
scatter_add_: self.scatter_add_(dim, index, src)
slice_backward:
  formula: |
    out = grad_output.new_zeros(*grad_output.shape[:dim], input_sizes[dim])
    out[..., start:end:step] = grad_output
    out
  when: {step: [1, 2]}
stack:
  recipe: concatenation
  roles: {sources: tensors, new_dim: dim}
take:
  tensors: {index: "int64[...]"}
  formula: self.reshape(-1)[index]
tril: self.tril(diagonal)
triu: self.triu(diagonal)
