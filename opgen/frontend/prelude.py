"""Torch's functions that are written in the language itself, with torch's values and gradients at their kinks.

Names that start with `_` are for this text alone.
"""

PRELUDE = """
def _squared(input): return input * input
def square(input): return _squared(input * 1)
def exp2(input): return exp(input * 0.6931471805599453)
def log2(input): return log(input) * 1.4426950408889634
def log10(input): return log(input) * 0.4342944819032518
def tan(input): return sin(input) / cos(input)
def sinh(input): return (expm1(input) - expm1(-1.0 * input)) / 2
def cosh(input): return (exp(input) + exp(-1.0 * input)) / 2
def logit(input): return log(input / (1.0 - input * 1.0))
def frac(input): return input - trunc(input)
def isnan(input): return input != input
def isinf(input): return abs(input) == float("inf")
def isfinite(input): return abs(input) < float("inf")
def _scaled(other, alpha, input): return (other if _is(alpha, 1) else _widened(other, input, alpha)) * alpha
def add(input, other, *, alpha=1): return input + _scaled(other, alpha, input)
def sub(input, other, *, alpha=1): return input - _scaled(other, alpha, input)
def lerp(input, end, weight):
    return where(abs(weight) < 0.5, input + weight * (end - input), end + (weight - 1) * (end - input))
def addcmul(input, tensor1, tensor2, *, value=1):
    return input + value * _widened(tensor1, tensor2, input, value) * tensor2
def addcdiv(input, tensor1, tensor2, *, value=1): return input + value * tensor1 / tensor2
def masked_fill(input, mask, value): return _typed_as(where(mask, _filling(value, input), input), input)
def fill(input, value):
    return full_like(input, value) if _is_number(value) else full_like(input, 0) + value.to(input.dtype)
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
def t(input): return input.T
def select(input, dim, index): return input.narrow(dim, index, 1).squeeze(dim)
def outer(input, vec2): return input[:, None] * vec2
def _diagonals(input): return arange(input.size(-1)) - arange(input.size(-2))[:, None]
def tril(input, diagonal=0): return input.masked_fill(_diagonals(input) > diagonal, 0)
def triu(input, diagonal=0): return input.masked_fill(_diagonals(input) < diagonal, 0)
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
    quotient = (input - fmod(input, other)) // other
    return _by_kind(trunc(input / other), quotient)

def fmod(input, other):
    divisor = where((input < 0) != (other < 0), -other, other)
    return where((input >= 0) & (divisor < 0), input, input % divisor)

def signbit(input): return input < 0 if _is_number(input) else (input < 0) | (1 / input < 0)

def copysign(input, other):
    side = where(signbit(other), -1.0, 1.0)
    return _with_slopes(_typed_as(abs(input * 1.0) * side, input / other), input, sign(input * 1.0) * side, other, 0)

def hypot(input, other):
    larger = maximum(abs(input), abs(other))
    scale = where(larger == 0, 1, larger)
    length = where(isinf(input) | isinf(other), math.inf, scale * sqrt(square(input / scale) + square(other / scale)))
    return _with_slopes(length, input, input / length, other, other / length)

def logaddexp(input, other):
    larger = maximum(input, other)
    total = where(isinf(larger), larger, larger + log1p(exp(-abs(input - other))))
    return _with_slopes(total, input, sigmoid(input - other), other, sigmoid(other - input))

def _angle(height, width):
    low, high = minimum(height, width), maximum(height, width)
    slope = where(low == high, high > 0, low / high)
    is_far = slope > 0.41421356
    near = where(is_far, (slope - 1) / (slope + 1), slope)
    power = near * near
    series = ((0.0805374449538 * power - 0.138776856032) * power + 0.199777106478) * power - 0.333329491539
    turn = near + near * power * series + is_far * (math.pi / 4)
    return where(height > width, math.pi / 2 - turn, turn)

def atan2(input, other):
    turn = _angle(abs(input * 1.0), abs(other * 1.0))
    angle = _typed_as(copysign(where(signbit(other), math.pi - turn, turn), input), input / other)
    radius = square(input * 1.0) + square(other * 1.0)
    return _with_slopes(angle, input, other / radius, other, -1.0 * input / radius)

def atan(input):
    value = input * 1.0
    return _with_slopes(copysign(_angle(abs(value), 1), value), input, 1 / (1 + value * value))

def asin(input):
    side = sqrt((1.0 - input * 1.0) * (1.0 + input))
    return _with_slopes(copysign(_angle(abs(input * 1.0), side), input), input, 1 / side)

def acos(input):
    side = sqrt((1.0 - input * 1.0) * (1.0 + input))
    turn = _angle(side, abs(input * 1.0))
    return _with_slopes(where(input < 0, math.pi - turn, turn), input, -1 / side)

def asinh(input):
    size = abs(input * 1.0)
    root = sqrt(1 + size * size)
    area = where(size > 32768, log(size) + math.log(2), log1p(size + size * size / (1 + root)))
    return _with_slopes(copysign(area, input), input, 1 / root)

def acosh(input):
    value = input * 1.0
    root = sqrt((value - 1) * (value + 1))
    area = where(value > 32768, log(value) + math.log(2), log1p(value - 1 + root))
    return _with_slopes(where(value < 1, math.nan, area), input, 1 / root)

def atanh(input): return (log1p(input) - log1p(-1.0 * input)) / 2

def erfc(input):
    size = abs(input * 1.0)
    t = 1 / (1 + 0.5 * size)
    high = (((0.17087277 * t - 0.82215223) * t + 1.48851587) * t - 1.13520398) * t + 0.27886807
    series = ((((high * t - 0.18628806) * t + 0.09678418) * t + 0.37409196) * t + 1.00002368) * t - 1.26551223
    tail = where(size < 0.5, 1 - erf(size), t * exp(series - size * size))
    return _with_slopes(where(input < 0, 2 - tail, tail), input, -2 / math.sqrt(math.pi) * exp(-(size * size)))

def nan_to_num(input, nan=0.0, posinf=None, neginf=None):
    if _is_whole(input):
        return input.clone()
    largest = finfo(input.dtype).max if posinf is None else posinf
    least = finfo(input.dtype).min if neginf is None else neginf
    return where(isnan(input), nan, where(isinf(input), where(input > 0, largest, least), input))

def softmax(input, dim, dtype=None):
    scores = _floating(input if dtype is None else input.to(dtype))
    largest = _statistic(_largest(scores, dim), "largest")
    exponential = exp(scores - largest)
    total = _statistic(exponential.sum(dim, True), "total")
    return _as_softmax(exponential / total, scores, dim)

def log_softmax(input, dim, dtype=None):
    scores = _floating(input if dtype is None else input.to(dtype))
    largest = _statistic(_largest(scores, dim), "largest")
    shifted = scores - largest
    total = _statistic(exp(shifted).sum(dim, True), "total")
    return shifted - log(total)

def _logsumexp(input, dim):
    scores = _floating(input)
    largest = _statistic(_largest(scores, dim), "largest")
    total = _statistic(exp(scores - largest).sum(dim, True), "total")
    return largest, largest + log(total)

def logsumexp(input, dim, keepdim=False):
    largest, log_total = _logsumexp(input, dim)
    return where(isinf(largest), largest, log_total).sum(dim, keepdim)

def mm(input, mat2): return input @ mat2
def bmm(input, mat2): return input @ mat2
def linear(input, weight, bias=None): return input @ weight.T if bias is None else input @ weight.T + _as_bias(bias)
def baddbmm(input, batch1, batch2, *, beta=1, alpha=1): return addmm(input, batch1, batch2, beta=beta, alpha=alpha)
def addmm(input, mat1, mat2, *, beta=1, alpha=1):
    return where(beta == 0, 0, _as_bias(input)) * beta + mat1 @ mat2 * alpha

def _for_each_head(shared, query): return shared.repeat_interleave(query.size(-3) // shared.size(-3), -3)

def scaled_dot_product_attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
    if not _is(dropout_p, 0):
        return _refuse("a formula draws no random numbers; write the softmax out, and multiply it by a mask")
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    scale = max(query.size(-1), 1) ** -0.5 if scale is None else scale
    scores = query @ key.mT * scale
    if is_causal:
        scores = scores.masked_fill(_diagonals(scores) > 0, -math.inf)
    return _attended(scores if attn_mask is None else _masked(scores, attn_mask), value, True)

def _centred_and_squared(input, dim):
    first = _sample(_floating(input), dim)
    shifted = _floating(input) - first
    mean = shifted.mean(dim, dim is not None)
    # The distances add up to nothing, so the sum of their squares has no slope along the mean.
    centred = shifted - mean.detach()
    return shifted - mean, centred * centred

def var(input, dim=None, unbiased=None, keepdim=False, *, correction=None):
    lost = correction if correction is not None else 1 if unbiased is None else int(unbiased)
    _, squares = _centred_and_squared(input, dim)
    return squares.sum(dim, keepdim) / max(_count(input, dim) - lost, 0)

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

def cross_entropy(input, target, weight=None, *, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    kept = target != ignore_index
    classes = where(kept, target, 0)
    picked = input.gather(1, classes.unsqueeze(1)).squeeze(1)
    if _is_of_products(input):  # whose sums, made again in another order, would not cancel those in the total
        picked = where(arange(input.size(1)).int() == classes.int().unsqueeze(1), input, 0).sum(1)
    log_total = _logsumexp(input, 1)[1].squeeze(1)  # NaN beside an infinite logit, as in `log_softmax`
    losses = log_total - picked
    shares = kept if weight is None else where(kept, weight[classes], 0)
    losses = losses if weight is None else losses * shares
    if not _is(label_smoothing, 0):
        smoothed = (1 - label_smoothing) * losses + label_smoothing * _mean_loss(input, log_total, weight)
        losses = where(label_smoothing > 0, smoothed, losses)
    losses = where(kept, losses, 0)
    if reduction == "none":
        return losses
    if reduction != "sum" and reduction != "mean":
        return _refuse('`reduction` is "none", "sum" or "mean"')
    return losses.sum() if reduction == "sum" else losses.sum() / shares.sum()

def _mean_loss(input, log_total, weight):
    if weight is None:
        return log_total - input.mean(1)
    return ((log_total.unsqueeze(1) - input) * weight.view((-1,) + (1,) * (input.ndim - 2))).mean(1)

def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    centred, squares = _centred_and_squared(input, _last(normalized_shape))
    inverse_deviation = rsqrt(squares.mean(_last(normalized_shape), True) + eps)
    normalised = centred * inverse_deviation
    scaled = normalised if weight is None else normalised * weight
    return _typed_as(scaled if bias is None else scaled + bias, centred)

def rms_norm(input, normalized_shape, weight=None, eps=None):
    wide = _floating(input)
    inverse_rms = rsqrt((wide * wide).mean(_last(normalized_shape), True) + (2.0**-23 if eps is None else eps))
    normalised = wide * inverse_rms
    return _typed_as(normalised if weight is None else normalised * weight, wide)
"""
