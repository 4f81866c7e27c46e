"""Torch's functions that are written in the language itself, with torch's values and gradients at their kinks.

Names that start with `_` are for this text alone.
"""

PRELUDE = """
def square(input): return input * input
def exp2(input): return exp(input * 0.6931471805599453)
def log2(input): return log(input) * 1.4426950408889634
def log10(input): return log(input) * 0.4342944819032518
def tan(input): return sin(input) / cos(input)
def sinh(input): return (expm1(input) - expm1(-input)) / 2
def cosh(input): return (exp(input) + exp(-input)) / 2
def logit(input): return log(input / (1 - input))
def frac(input): return input - trunc(input)
def isnan(input): return input != input
def isinf(input): return abs(input) == float("inf")
def isfinite(input): return abs(input) < float("inf")
def add(input, other, *, alpha=1): return input + other * alpha
def sub(input, other, *, alpha=1): return input - other * alpha
def lerp(input, end, weight):
    return where(abs(weight) < 0.5, input + weight * (end - input), end + (weight - 1) * (end - input))
def addcmul(input, tensor1, tensor2, *, value=1): return input + value * tensor1 * tensor2
def addcdiv(input, tensor1, tensor2, *, value=1): return input + value * tensor1 / tensor2
def masked_fill(input, mask, value): return _typed_as(where(mask, value, input), input)
def fill(input, value): return full_like(input, 0) + value
def zero(input): return zeros_like(input)
def zeros_like(input, dtype=None): return full_like(input, 0, dtype)
def ones_like(input, dtype=None): return full_like(input, 1, dtype)
def empty_like(input, dtype=None): return full_like(input, 0, dtype)
def new_full(input, size, fill_value, dtype=None): return full(size, fill_value, dtype or input.dtype)
def new_zeros(input, *size, dtype=None): return zeros(*size, dtype=dtype or input.dtype)
def new_ones(input, *size, dtype=None): return ones(*size, dtype=dtype or input.dtype)
def type_as(input, other): return input.to(other.dtype)
def view_as(input, other): return input.view(other.shape)
def reshape_as(input, other): return input.reshape(other.shape)
def expand_as(input, other): return input.expand(other.shape)
def t(input): return input.transpose(0, -1)
def select(input, dim, index): return input.narrow(dim, index, 1).squeeze(dim)
def outer(input, vec2): return input[:, None] * vec2
def _diagonals(input): return arange(input.size(-1)) - arange(input.size(-2))[:, None]
def tril(input, diagonal=0): return input.masked_fill(_diagonals(input) > diagonal, 0)
def triu(input, diagonal=0): return input.masked_fill(_diagonals(input) < diagonal, 0)
def take_along_dim(input, indices, dim): return input.gather(dim, indices)
def argsort(input, dim=-1, descending=False, stable=True): return input.sort(dim, descending).indices
def one_hot(tensor, num_classes): return (_checked(tensor, num_classes).unsqueeze(-1) == arange(num_classes)).long()
def scatter(input, dim, index, src=None, value=None): return input.clone().scatter_(dim, index, src, value)
def scatter_add(input, dim, index, src): return input.clone().scatter_add_(dim, index, src)
def index_copy(input, dim, index, source): return input.clone().index_copy_(dim, index, source)
def index_add(input, dim, index, source, *, alpha=1): return input.clone().index_add_(dim, index, source, alpha=alpha)

def leaky_relu(input, negative_slope=0.01): return where(input > 0, input, input * negative_slope)
def elu(input, alpha=1.0): return where(input > 0, input, alpha * expm1(clamp(input, max=0)))
def hardtanh(input, min_val=-1.0, max_val=1.0):
    return where(input <= min_val, min_val, where(input >= max_val, max_val, input))
def relu6(input): return hardtanh(input, 0, 6)
def hardsigmoid(input): return (hardtanh(input, -3, 3) + 3) / 6
def hardswish(input): return input * hardsigmoid(input)
def logsigmoid(input): return -softplus(-input)
def mish(input): return input * tanh(softplus(input))
def softsign(input): return input / (1 + abs(input))

def glu(input, dim=-1):
    value, gate = input.chunk(2, dim)
    return value * sigmoid(gate)

def softplus(input, beta=1, threshold=20):
    if _is(beta, 1) and _is(threshold, 20):
        return _softplus(input)
    return where(input * beta > threshold, input, log1p(exp(clamp(input * beta, max=threshold))) / beta)

def embedding(input, weight, padding_idx=None, *, scale_grad_by_freq=False):
    if padding_idx is not None:
        padding_idx = where(padding_idx < 0, padding_idx + weight.size(0), padding_idx)
    return _embedding(input, weight, padding_idx, scale_grad_by_freq)

def div(input, other, *, rounding_mode=None):
    if rounding_mode is None:
        return input / other
    if rounding_mode == "floor":
        return input // other
    if rounding_mode != "trunc":
        return _refuse('`rounding_mode` is None, "floor" or "trunc"')
    size = where(isinf(input) & isfinite(other), abs(input).detach(), abs(input) // abs(other))
    return where((input < 0) != (1 / other < 0), -size, size)

def nan_to_num(input, nan=0.0, posinf=None, neginf=None):
    if _is_whole(input):
        return input.clone()
    largest = finfo(input.dtype).max if posinf is None else posinf
    least = finfo(input.dtype).min if neginf is None else neginf
    return where(isnan(input), nan, where(isinf(input), where(input > 0, largest, least), input))

def softmax(input, dim, dtype=None):
    scores = _floating(input if dtype is None else input.to(dtype))
    largest = _largest(scores, dim)
    exponential = exp(scores - largest)
    total = exponential.sum(dim, True)
    return exponential / total

def log_softmax(input, dim, dtype=None):
    scores = _floating(input if dtype is None else input.to(dtype))
    largest = _largest(scores, dim)
    shifted = scores - largest
    total = exp(shifted).sum(dim, True)
    return shifted - log(total)

def logsumexp(input, dim, keepdim=False):
    scores = _floating(input)
    largest = _largest(scores, dim)
    total = exp(scores - largest).sum(dim, True)
    return where(isinf(largest), largest, largest + log(total)).sum(dim, keepdim)

def _centred(input, dim):
    first = _sample(_floating(input), dim)
    shifted = _floating(input) - first
    mean = shifted.mean(dim, dim is not None)
    return shifted - mean

def var(input, dim=None, unbiased=None, keepdim=False, *, correction=None):
    lost = correction if correction is not None else 1 if unbiased is None else int(unbiased)
    centred = _centred(input, dim)
    return (centred * centred).sum(dim, keepdim) / max(_count(input, dim) - lost, 0)

def std(input, dim=None, unbiased=None, keepdim=False, *, correction=None):
    return _root(var(input, dim, unbiased, keepdim, correction=correction))

def _root(input): return where(input == 0, 0, sqrt(where(input == 0, 1, input)))

def norm(input, p=2, dim=None, keepdim=False):
    if _is(p, 2) or _is(p, "fro"):
        return _root(square(_floating(input)).sum(dim, keepdim))
    if not (_is(p, 1) or _is(p, float("inf"))):
        return _refuse("`p` is 1, 2 or infinity; for another, write `(abs(x) ** p).sum(dim) ** (1 / p)`")
    return abs(_floating(input)).sum(dim, keepdim) if _is(p, 1) else abs(_floating(input)).amax(dim, keepdim)

def normalize(input, p=2, dim=1, eps=1e-12): return input / norm(input, p, dim, True).clamp(min=eps)

def cross_entropy(input, target, *, ignore_index=-100, reduction="mean"):
    kept = target != ignore_index
    picked = input.gather(1, where(kept, target, 0).unsqueeze(1)).squeeze(1)
    losses = where(kept, input.logsumexp(1) - picked, 0)
    if reduction == "none":
        return losses
    if reduction != "sum" and reduction != "mean":
        return _refuse('`reduction` is "none", "sum" or "mean"')
    return losses.sum() if reduction == "sum" else losses.sum() / kept.sum()

def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    centred = _centred(input, _last(normalized_shape))
    inverse_deviation = rsqrt((centred * centred).mean(_last(normalized_shape), True) + eps)
    normalised = centred * inverse_deviation
    scaled = normalised if weight is None else normalised * weight
    return _typed_as(scaled if bias is None else scaled + bias, centred)

def rms_norm(input, normalized_shape, weight=None, eps=None):
    wide = _floating(input)
    inverse_rms = rsqrt((wide * wide).mean(_last(normalized_shape), True) + (2.0**-23 if eps is None else eps))
    normalised = wide * inverse_rms
    return _typed_as(normalised if weight is None else normalised * weight, wide)
"""
