"""Every form of the language, and lines from real models.

An entry starts with its tensors, as `oracle.Program` describes them, and its numbers and sizes with the values to try.
It runs with its tensors declared, and undeclared too unless the line ends in `!`. A line `== ...` is the same in plain
torch, where the language is more lenient.
"""

# ruff: noqa: E501

import re
from dataclasses import replace

from oracle import Program

TYPES = """
x: float[..., n]
x.to(int8), x.to(torch.int16), x.int(), x.long(), x.bool(), abs(x).to(uint8), x.half(), x.bfloat16(), x.float()

x: float[..., n]; y: float[..., n]
(x.float() * 3).to(x.dtype), (x * 2).type_as(y), x.to(y), x.to(dtype=torch.float32), x.type(torch.half)

x: float[..., n]
(x * 37).to(float8_e4m3fn), (x * 37).to(torch.float8_e5m2), x.to(float8_e4m3fn).float() * 2

x: float8_e4m3fn[m, n]; scale: float32[m, 1] !
x.float() * scale, x.to(bfloat16), x[:, ::2], x.t()

a: int[..., n]; b: int[..., n] positive
a // b, a % b, -a // b, a % -b, a // 3, a % 3, 7 // b, a / b, a * b - 3, a ** 2, b ** b, div(a, -b, rounding_mode="trunc")

a: int[..., n]; b: int[..., n] positive
a & b, a | b, a ^ b, a << b, a >> b, 1 << b, a & 3, (a >> 1) & 0xF, ~a

a: int8[..., n]; b: uint8[..., n] !
a + b, a * 100, b - 5, a * a * a, b * 200, a < b, maximum(a, b), b // 3, b >> 1, abs(a), -b, a + 0.5

a: int16[..., n]; c: int64[] !
a * c, a * 5000, a.sum(-1), (a * 5000).float(), a.clamp(-3, 4), a.clamp(min=0.5), a > 1000000, sign(a)

x: float[..., n]; y: float[..., n] positive
x // y, x % y, x // -y, x % -0.75, x // 0.5, torch.div(x, y, rounding_mode="floor"), x.div(y, rounding_mode="trunc")

p: bool[..., n]; q: bool[..., n]
p & q, p | q, p ^ q, ~p, p + q, p * q, p == q, p.sum(-1), p.any(-1), p.all(-1), p.float(), where(p, q, ~q), p * 2, p / 2

p: bool[..., n]; q: bool[..., n]; x: float[..., n]
p * q, x * p, p + 1, p.amax(-1), p.cumsum(-1), cat([p, q], -1), where(p, q, p), maximum(p, q), p & q, p > q, exp(p)

i: int8[..., n]; j: uint8[..., n]; k: int64[..., n] !
(i * 30).amax(-1), j.argmax(-1), (i * 30 + j).sum(-1), where(i > j, i, j), cat([i, j], -1), (i * 30).sort()[0], k ** (j % 3)

x: float[..., n]
round(x), floor(x), ceil(x), trunc(x), sign(x), frac(x), x.round(), square(x), x.neg(), abs(x), relu(x)

x: float[..., n]
exp(x), expm1(x), exp2(x), sin(x), cos(x), tanh(x), erf(x), sigmoid(x), silu(x), gelu(x), F.gelu(x, approximate="tanh")

x: float[..., n] positive
log(x), log1p(x), log2(x), log10(x), sqrt(x), rsqrt(x), reciprocal(x), x ** 1.5, 2 ** x, x ** x, tan(x / 2), x.pow(-2)

x: float[..., n]
softplus(x), leaky_relu(x, 0.2), elu(x), hardtanh(x), relu6(x * 4), hardsigmoid(x * 2), logsigmoid(x), mish(x)

x: float[..., n]
F.hardswish(x * 2), F.softplus(x, beta=2, threshold=3), F.glu(cat([x, x + 1], -1))

x: float[..., n]
sinh(x), cosh(x), F.softsign(x), logit(sigmoid(x))

x: float[..., n]; y: float[..., n] positive
torch.max(x, y), x.min(y), x.ge(y), torch.eq(x, y), x.true_divide(y), x.remainder(y), 0 < x < y
== torch.max(x, y), x.min(y), x >= y, x == y, x / y, x % y, (x > 0) & (x < y)

x: float[..., n]
isnan(x), isinf(x), isfinite(x), nan_to_num(x), x.nan_to_num(1.0, 2.0, 3.0), logical_not(x), logical_xor(x, x > 1)

x: float[..., n]; y: float[..., n]; z: float[..., n] positive
lerp(x, y, 0.25), addcmul(x, y, z, value=2), x.addcdiv(y, z, value=0.5), add(x, y, alpha=2), x.sub(y, alpha=3)

x: float[..., n]; y: float[..., n]; z: float[n]
clamp(x, y, z), x.clamp(max=y), x.clamp_min(0), x.clip(-1, 1), minimum(x, y), x.where(y > 0, z), x.detach() * y

x: float[..., n]; mask: bool[..., n]
x.masked_fill(mask, 0), x.masked_fill(~mask, float("-inf")), x * mask, x.masked_fill(mask, torch.finfo(x.dtype).min)

x: float[..., n]; a = 0.5, -2.0; k = 3, 1
x * a / k, x * (1 - a ** k), x / math.sqrt(k), x + k // 2 + k % 2, x * max(a, 0), x.clamp(max=k), x ** k, x * 2 ** -k

x: float[..., n]; i: int[..., n]
x * i, i * -0.5, x + i / 2, where(i > 0, x, i), exp(i / 4), x * (i * 2) + 2.0, (1 - i) * -100.0 + x

x: float[..., n]; a = 0.6, -2.0
x - (a > 0), clamp(a, -1.1, x), x * exp(input=a), x + pow(x > 0, x > 1), x * clamp(0.5, max=x > 0)
== p, q = (x > 0).to(x.dtype), (x > 1).to(x.dtype)
== x - int(a > 0), x.clamp(max=max(a, -1.1)), x * math.exp(a), x + p ** q, x * p / 2

x: float[..., n]
where(x > 0, 1.0, 0.5) * x, x - (x > 1), (x > 0) * 0.5, ((x > 0) + (x > 1)) * x, maximum(0, x), where(x, x, 2)
== p = (x > 0).to(x.dtype); q = (x > 1).to(x.dtype)
== (p + 1) / 2 * x, x - q, p * 0.5, (p + q) * x, maximum(x, zeros_like(x)), where(x != 0, x, 2)
"""

SHAPES = """
x: float[..., n]
x[..., 1:], x[..., :-1], x[..., ::2], x[..., 1::3], x[..., -2:], x[..., 2:5], x[..., 0], x[..., -1], x[..., None]

x: float[m, n] !
x[1:], x[:, None], x[None], x[0], x[-1, ::2], x[::2, 1:-1], x[: m // 2], x[m // 2 :, : n - 1], x[5:2], x[0, 0]

x: float[m, n]; k = 0, 1, 2, 9 !
x[:, :k], x[k:], x[:, -k:], x[:-k]

x: float[m, n]; k = 0, 1, -1 !
x[k], x[:, k]

x: float[..., n]
x[..., 1:] - x[..., :-1]

x: float[..., 2*h]
a, b = chunk(x, 2)
silu(a) * b

x: float[..., 3*h]
q, k, v = x.chunk(3, dim=-1)
q * k, v

x: float[m, n]; n = 2, 3, 5, 6, 7 !
first, second = x.chunk(2, 1)
cat([second, first], 1), first.sum(1)

x: float[..., t, 2*d]; angles: float[t, d]
x * cat([angles, angles], -1).cos() + angles.repeat_interleave(2, -1) * angles.std()

x: float[m, 2*h + 3] !
a, b, c = x.split([h, h, 3], -1)
d, e = torch.split(c, 2, dim=1)
a + b, d * e

x: float[..., n]; n = 3, 4, 5, 7
a, b = x.split([2, x.shape[-1] - 2], dim=-1)
a.sum(-1, keepdim=True) * b

x: float[..., n]; y: float[..., k]
cat([x, y], -1), torch.cat((y, x * 2, y), dim=-1), cat([x, x], -1).sum(-1)

x: float[m, n]; y: float[k, n] !
cat([x, y]), cat([x, y]).softmax(0), torch.concat([y, x], 0)[1:]

x: float[..., n]; y: float[..., n]
stack([x, y], -1), stack((x, y, x * y), dim=-2), stack([x, y], -1).flatten(-2)

x: float[m, n]; y: float[m, n] !
stack([x, y]), stack([x, y], 1).amax(1), stack([x, y]).unbind(0)[1]

x: float[m, a*b]; y: float[a, b] !
x.view(m, a, b) * y, x.reshape(-1), x.reshape(m * a, b).sum(0), (x * 2).unflatten(1, (a, b)), x.view(a * b, m)

x: float[a, b, c] !
x.flatten(), x.flatten(1), x.flatten(0, 1), x.transpose(0, 2), x.permute(1, 2, 0), x.mT, x.permute(2, 0, 1).reshape(c, -1)

x: float[..., m, n]
x.transpose(-1, -2), x.flatten(-2), x.unsqueeze(-2), x.unsqueeze(-1).squeeze(-1), x.mT.contiguous() * 2

x: float[..., 4*g]
x.unflatten(-1, (-1, 4)).amax(-1), x.view(*x.shape[:-1], 2, -1).sum(-2), x.reshape(-1, 4), x.flatten()

x: float[n, n] !
x + x.t(), x * x.T.sum(0), x.sum(1)[:, None] - x.sum(1), x.tril(), torch.triu(x, 1)

x: float[m, 1, n]; y: float[k] !
x.expand(m, k, n), x.expand(2, -1, 3, -1), x.squeeze(1), y[:, None].expand_as(x * y[:, None]), x.squeeze(dim=1).sum(0)

x: float[m]; y: float[n] !
x[:, None] * y, (x[:, None] - y[None, :]).abs().amin(1), torch.outer(x, y)

x: float[..., n]
x * arange(x.shape[-1]), x / x.size(-1), x * x.shape[-1] ** -0.5, x.sum() / x.numel(), x + torch.arange(1, x.size(-1) + 1)

x: float[m, n] !
x.masked_fill(arange(n) > arange(m)[:, None], -9), x[:, arange(0, n, 2)], arange(m, dtype=x.dtype)[:, None] + x

x: float[..., n]
flip(x, [-1]), F.pad(x, (1, 2)), pad(x, (0, 1), value=3.0), x.repeat_interleave(2, -1), x.narrow(-1, 0, 1)

x: float[m, n] !
x.repeat(1, 2), x.repeat(2, 1, 1), x.flip(0, 1), x.select(1, -1), x.repeat_interleave(3, dim=0)

x: float[m, n] !
zeros_like(x), ones(m, 2) * x[:, :1], full_like(x, 2.5), x.new_zeros(n) + 1, torch.full((m,), 3), x.new_ones((2, m))

x: float[]; y: float[n] !
x * 2, x + y, x.sum(), x[..., None], x.reshape(1, 1)
"""

INDEXING = """
table: float[v, n]; ids: int[..., t] < v wraps !
table[ids], table[ids, 0], table[ids].sum(-2) * 2

table: float[v, n]; ids: int64[t] < v !
F.embedding(ids, table), table.index_select(0, ids), table.t().index_select(1, ids), table[ids.flip(0)][:, ::2]

table: float[v, n]; ids: int64[b, t] < v; v = 1, 3, 40 !
F.embedding(ids, table, padding_idx=0), F.embedding(ids, table, -1), one_hot(ids, v)

x: float[..., n]; at: int64[..., k] < n
x.gather(-1, at), gather(exp(x), -1, at) * 2, take_along_dim(x, at, -1)

x: float[m, n]; at: int64[k] < n; each: int64[m, k] < n !
take_along_dim(x, at[None], -1), take_along_dim(x[0][None], each, -1), x.take_along_dim(each - n, 1)

x: float[m, n]; at: int32[m] < n; y: float[n] !
F.cross_entropy(x, at), x.clamp(0, y), clip(x, y, 1), x.argmax(keepdim=True), x * len(x)
== F.cross_entropy(x, at.long()), x.clamp(min=0).clamp(max=y), x.clamp(min=y).clamp(max=1), x.argmax(keepdim=True), x * len(x)

x: uint8[m, n]; b: bool[n] !
sinh(x // 32), cosh(x // 32), x.any(), x.all(1), square(b), cosh(b)

x: float[m, n]; at: int64[k, n] < m !
x.gather(0, at), x.softmax(0).gather(0, at)

x: float[m + 1, n]; at: int64[m, k] < n !
x.gather(1, at)

x: float[m, n]; at: int[m] < n !
x[arange(m), at], x[:, at], x.log_softmax(-1)[torch.arange(x.shape[0]), at]

x: float[a, b, c]; i: int[k] < a; j: int[k] < c wraps !
x[i, :, j], x[i, 0, j], x[i[:, None], :, j], x[:, 0, j], x[0, :, j], x[..., j]

x: float[m, n]; first: int[k] < j; second: int[j] < m !
x[second[first]], x[second][first], x[(second + 1) % m]

x: float[..., n]; at: int[k] < n !
x[..., at], x.index_select(-1, at), x.cumsum(-1)[..., at]

x: float[m, n]; at: int64[] < m !
x[at], x[at] * x

x: float[m, n]; keep: bool[m] !
x[keep].sum(), x[keep].mean(), (x[keep] * 2).sum()
"""

STORES = """
x: float[..., n]; y: float[..., n]
x += y

x: float[..., n]; y: float[n]
x.mul_(2).add_(y, alpha=0.5)
x.clamp_(-1, 1)
x * y

x: float[..., n]; y: float[..., n]
old = x.clone()
x.copy_(y)
y.copy_(old)

x: float[..., n]
x -= x.mean(-1, keepdim=True)

x: float[m, n] !
x -= x.mean(0)

x: float[..., n]
x.copy_(x.flip(-1))

x: float[n, n] !
x.copy_(x.t().clone())

x: float[..., 2*h]; c: float[..., h]
a, b = x.chunk(2, -1)
first, second = a * c - b, b * c + a
a.copy_(first)
b.copy_(second)

x: float[m, n]; y: float[n] !
x[0] = y
x[:, ::2] *= 2
x[1:, -1] = 0
x.sum(0)

x: float[..., n]
y = x.clone()
y[..., 0] = 1
y[..., 1:] += x[..., :-1]
y

x: float[..., n]
y = x.float() * 2
y += 1
y.relu_()
y

x: float[..., n]
x[x < 0] = 0

x: float[m, n]; y: float[m, n]
before = x * y
x += 1
x[y < 0] = 2
x[x > 1.5] = 0.25
before + x.sum(-1, keepdim=True)

x: float[..., n]
x[x.sum(-1) < 0] = 0

x: float[..., n]; w: float[n]
scale = w.float() * 2
scale += 1
scale[..., 0] = 3
x * scale

x: float[..., 2*n]
pieces = x.chunk(2, -1)
x += 1
cat(pieces[::-1], -1)

x: float[m, n]; y: float[m, n]; keep: bool[m] !
x[keep] = y[keep] * 2

x: float[..., n]; mask: bool[..., n]
x.masked_fill_(mask, 2)
x[~mask] *= 3

x: float[..., n]; count: int[...]
x.zero_()
count += 1

cache: float[c, n]; slots: int[t] < c distinct wraps; k: float[t, n] !
cache[slots] = k

cache: float[c, n]; slots: int64[t] < c distinct; k: float[t, n] !
old = cache[slots]
cache.index_copy_(0, slots, k)
old, cache.sum(0)

cache: float[c, n]; slots: int[t] < c distinct; k: float[t, n] !
cache[slots] += k

cache: float[b, c, n]; at: int[b] < c; k: float[b, n] !
cache[arange(b), at] = k

out: float[v, n]; ids: int[t] < v; x: float[t, n] !
out.index_add_(0, ids, x, alpha=2)

out: float[n, v]; ids: int[t] < v; x: float[n, t] !
out.index_add(1, ids, x), zeros_like(out).index_add_(1, ids, x) * out

x: float[..., n]; at: int64[..., k] < n distinct; y: float[..., k] !
x.scatter_(-1, at, y)

x: float[..., n]; at: int64[..., k] < n distinct; y: float[..., k]
x.scatter(-1, at, y), x.scatter(-1, at, 1.5), zeros_like(x).scatter_(-1, at, y) + x

x: float[m, n]; at: int64[k, n] < m; y: float[k, n] !
x.scatter_add_(0, at, y)

counts: int64[v]; ids: int64[t] < v !
counts.scatter_add_(0, ids, ones_like(ids))

x: float[m, n]; y: float[n] !
h = x * x
h[arange(m) // 1, 0] = 1
z = x * 2
z[:, arange(0, n, 2)] = y[::2]
z * x.sum(0), h

x: float[m, n]; at: int[1] < n; only: int64[1] < 1 !
column = x[:, at]
column[:, only] += 2
column * cat([x, column], -1)

x: float[m, n]; at: int64[k] < n !
y = x.clone()
y[..., at] = 2.0
y
"""

REDUCTIONS = """
x: float[..., n]
sum(x), mean(x), amax(x), amin(x), x / sum(abs(x) + 1)

x: float[a, b, c] !
x.sum(), x.sum(0), x.sum(1, keepdim=True), x.sum((0, 2)), x.mean(dim=[1, 2]), x.mean(), torch.sum(x, dim=-1)

x: float[a, b, c] !
x.amax(0), x.amin((1, 2)), x.amax(), x.max(), x.min(), x.amax(1, True)

x: float[m, n]; m = 1, 2, 3; n = 1, 2, 5 !
x.prod(0), x.prod(-1, keepdim=True), x.prod()

x: float[m, n] !
(x > 1).any(), (x > -2).all(0), x.any(1), (x > 0).sum(-1), (x != 0).all(dim=-1, keepdim=True)

x: float[m, n]; m = 2, 3, 6; n = 2, 5, 11 !
x.var(-1), x.var(0, unbiased=False), x.var(), x.std(dim=1, keepdim=True, correction=0)

x: float[a, b, c] !
x.logsumexp(-1), x.logsumexp((0, 1), True), x.softmax(0), softmax(x, 1), x.log_softmax(-1), F.log_softmax(x, dim=1)

x: float[..., n]
F.softmax(x, dim=-1, dtype=torch.float32), x.logsumexp(-1), x.sum(-1, dtype=torch.float32), x.sum(), x.amax(-1)

x: float[a, b, c] !
x.argmax(-1), x.argmin(0), x.argmax(), x.argmax(1, keepdim=True), argmin(x, dim=2)

x: float[..., m, n]
values, indices = x.max(-1)
values, indices, x.min(dim=-2, keepdim=True).values, torch.max(x, -2)[1]

i: int[m, n] !
i.sum(0), i.amax(1), i.argmin(-1), i.float().mean(-1), i.cumsum(-1), i.max(), i.sort().values, i.topk(1).indices

x: float[..., n]; n = 3, 5, 8, 19
values, indices = x.topk(3)
values, indices, x.topk(2, largest=False).values.sum(-1), torch.topk(x, k=1, dim=-1)[0]

x: float[m, n]; k = 0, 1, 2, 3; m = 3, 4; n = 3, 9 !
x.topk(k).values, x.topk(k, 0).indices

x: float[..., n]; k = 2, 3; n = 5, 8, 19
x.topk(k).values.var(-1)

x: float[..., n]
x.cumsum(-1), cumsum(x, dim=-1) - x, x.flip(-1).cumsum(-1).flip(-1), x.cumsum(-1).cumsum(-1), x.cumsum(-1)[..., -1]

x: float[m, n] !
x.cumsum(0), (x > 0).cumsum(1), x.cumsum(0).sum(1)

x: float[..., n]
values, indices = x.sort(-1, descending=True)
values, indices, x.argsort(), torch.sort(x, stable=True, dim=-1).values.cumsum(-1)

x: float[m, n] !
x.sort(0).values, x.argsort(dim=0, descending=True)

x: float[..., n]; w: float[n]; b: float[n] !
F.layer_norm(x, x.shape[-1:], w, b), F.rms_norm(x, (x.size(-1),), w, 1e-6)

x: float[m, n]; w: float[n]; n = 2, 6, 7, 20 !
groups = x.unflatten(-1, (2, -1))
(groups * rsqrt((groups * groups).mean(-1, keepdim=True) + 0.5)).flatten(-2) * w

x: float[..., n]; w: float[n]; n = 2, 6, 20 !
x.unflatten(-1, (-1, 2)).softmax(-1).flatten(-2) * w

x: float[m, n]; w: float[d]; n = 6, 12; d = 1, 2, 3, 6 !
(x.view(m, -1, d).softmax(-1) * w).view(m, -1)

x: float[m, c, h, v]; w: float[c]; c = 2, 3, 4; h = 2, 4 !
groups = x.reshape(m, 2, -1)
centred = groups - groups.mean(-1, keepdim=True)
(centred * rsqrt(centred.square().mean(-1, keepdim=True) + 0.5)).view(m, c, h, v) * w[:, None, None]

x: float[m, n]; w: float[n]; m = 2, 6; n = 4, 10 !
blocks = x.unflatten(0, (-1, 2)).unflatten(-1, (-1, 2))
scale = blocks.square().sum((1, 3), keepdim=True) + 1
(blocks / scale).flatten(2).flatten(0, 1) * w, scale

x: float[m, n]; n = 6, 12, 18 !
normal = F.layer_norm(x.unflatten(-1, (-1, 6)), (6,)).flatten(-2)
normal.abs().amax(-1), normal.cumsum(-1), normal[:, 1:], F.pad(normal, (2, 1))

x: float[m, c, h, v]; c = 2, 3, 4; h = 2, 4 !
groups = x.reshape(m, 2, -1) * 3
F.layer_norm(x.reshape(m, 2, -1), (c * h * v // 2,)).view(m, c, h, v), sqrt(amax(groups) - groups + 1e-9).view(m, c, h, v)

x: float[m, n]; n = 6, 12 !
x.copy_(x.unflatten(-1, (2, -1)).softmax(-1).flatten(-2).cumsum(-1))

x: float[m, n]; n = 8, 16 !
q, k = x.chunk(2, -1)
whole, half = x.unflatten(-1, (-1, 4)), q.unflatten(-1, (-1, 4))
cat([(half * rsqrt(mean(half * half) + 0.1)).flatten(-2), k], -1) + (whole * rsqrt(mean(whole * whole) + 0.1)).flatten(-2)

x: float[m, n]; y: float[m, d]; n = 0, 4, 6; d = 2, 8 !
cat([x.unflatten(-1, (2, -1)).softmax(-1).flatten(-2), y.unflatten(-1, (2, -1)).softmax(-1).flatten(-2)], -1).softmax(-1)

x: float[m, 40]; count = 4, 8 !
groups = x.unflatten(-1, (count, -1))
(groups * rsqrt(mean(groups * groups) + 0.1)).flatten(-2).softmax(-1)

table: float[v, n]; ids: int64[t] < v; n = 4, 12 !
groups = table.unflatten(-1, (-1, 4))
(groups * rsqrt(mean(groups * groups) + 0.1)).flatten(-2)[ids]

x: float[m, n]; s: float[m, k]; n = 8; k = 4 !
(s[:, :, None] * x[:, None, :6]).flatten(1).softmax(-1)

x: float[m, n]; n = 2, 5, 8 !
v = cat([x, x * 2], 0)
v.topk(2).values[:, -1] * v.sum(-1)

x: float[m, n] !
F.pad(x, (0, -n % 4)).view(m, -(-n // 4), 4).sum(-1)

x: float[m, n] !
zeros_like(x).scatter(1, arange(n).expand(m, n), x)

x: float[m, n]; n = 2, 5, 8 !
F.pad(x, (0, 0, 1, -1)) - x, F.pad(x, (-1, 2), value=3.0), F.pad(x, (0, -1)).sum(-1)

x: float[m, n] !
x.softmax(-1).reshape(n, m), (x / (x * x + 1).sum(0)).reshape(n, m).cumsum(-1)

x: float[..., n] positive
F.normalize(x, dim=-1), x.norm(dim=-1), x.norm(p=1, dim=-1, keepdim=True), x.norm(float("inf"), -1)

x: float[m, n] !
x - x.mean(0) - x.mean(1, keepdim=True) + x.mean(), (x / (x.abs().amax() + 1)).sum(0)

x: float[a, b, c, d, e] !
F.gelu(x[..., None] * x[..., None, :]).sum((1, 3))

x: float[m, 16] !
def butterfly(h, width):
    a, b = h.view(m, -1, 2, width).unbind(2)
    return stack([a + b, a - b], 2).view(m, 16)
butterfly(butterfly(butterfly(butterfly(butterfly(butterfly(x, 1), 2), 4), 8), 2), 1)

x: float[..., n]
def smoothed(h): return tanh(h[..., 1:] + h[..., :-1]) * sigmoid(h[..., 1:])
def thrice(h): return smoothed(smoothed(smoothed(h)))
thrice(thrice(cat([x, x, x], -1)))

x: float[..., n]; y: float[n]
def step(h): return (h * y).softmax(-1) + mean(h)
def twice(h): return step(step(h))
twice(twice(twice(x)))

x: float[..., n]
e = exp(x - amax(x))
e / sum(e).detach()

x: float[m, n] !
x.log_softmax(-1), x.amax(-1).sort().values, x.amax(-1).cumsum(0).flip(0)

x: float[m, n]; at: int64[k] < m distinct !
largest = x.amax(-1)
largest[at] = 0
x.softmax(-1), largest

x: float[m, k]; y: float[k, n] !
(x[..., None] * y).sum(-2)

x: float[..., n]; w: float[n]; s: float[..., 1]
x * sum(w), sum(s) + x, mean(x * s) * w
"""

STRUCTURE = """
x: float[..., n]; w: float[n] optional; b: float[n] optional
y = x * 2
if w is not None:
    y = y * w
y if b is None else y + b

x: float[..., n]; fast = True, False; both = True, False
if fast and not both:
    y = sigmoid(x)
elif both:
    y = tanh(x).sum(-1)
else:
    y = x
return y * 2

x: float[..., n]; y: float[..., n]
def scaled(a, by=2, *, shift=0.0):
    '''A comment.'''
    return a * by + shift
def pair(a):
    return scaled(a), scaled(y, by=a, shift=1)
first, second = pair(x)
first * second, scaled(x > 0, y)

x: float[..., n]; total: float[..., n] optional
if total is not None:
    total += x
    x = total
x * 2

x: float[b, t, n] !
*leading, width = x.shape
y: torch.Tensor = x.view(-1, width)
(y - mean(y)).view(*leading, width)

out: float[rows, columns]; grad: float[columns]; place: int[turns] < rows; dtype: float[start, tile]; number = 2.0 !
column = out[place] * grad * number
row = dtype.sum() + columns * start / tile
index = column.softmax(-1) + row
index, arange(turns)

x: float[..., n]
torch = x * 2; values = exp(torch); size = values + 1; column = size * x; mask = column > 1
where(mask, column, size)
== y = exp(x * 2) + 1
== where(y * x > 1, y * x, y)
"""

MODELS = """
hidden_states: float[..., n]; weight: float[n]; eps = 1e-6
input_dtype = hidden_states.dtype
hidden_states = hidden_states.to(torch.float32)
variance = hidden_states.pow(2).mean(-1, keepdim=True)
hidden_states = hidden_states * torch.rsqrt(variance + eps)
return weight * hidden_states.to(input_dtype)

x: float[..., n]; weight: float[n]; eps = 1e-6
def _norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)
output = _norm(x.float())
output = output * (1.0 + weight.float())
return output.type_as(x)

x: float[t, n]; residual: float[t, n] optional; weight: float[n]
orig_dtype = x.dtype
x = x.to(torch.float32)
if residual is not None:
    x = x + residual.to(torch.float32)
x = x * torch.rsqrt(x.pow(2).mean(dim=-1, keepdim=True) + 1e-6)
x.to(orig_dtype) * weight

q: float[b, h, t, 2*d]; k: float[b, g, t, 2*d]; cos: float[b, t, 2*d]; sin: float[b, t, 2*d] !
def rotate_half(x):
    x1 = x[..., : x.shape[-1] // 2]
    x2 = x[..., x.shape[-1] // 2 :]
    return torch.cat((-x2, x1), dim=-1)
cos = cos.unsqueeze(1)
sin = sin.unsqueeze(1)
q_embed = (q * cos) + (rotate_half(q) * sin)
k_embed = (k * cos) + (rotate_half(k) * sin)
return q_embed, k_embed

x: float[..., t, 2*d]; cos: float[t, 2*d]; sin: float[t, 2*d]
x * cos + torch.cat((-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]), dim=-1) * sin

x: float[t, h, 2*d]; cos: float[t, d]; sin: float[t, d]
cos = cos.unsqueeze(-2).to(x.dtype)
sin = sin.unsqueeze(-2).to(x.dtype)
x1 = x[..., ::2]
x2 = x[..., 1::2]
o1 = x1 * cos - x2 * sin
o2 = x2 * cos + x1 * sin
torch.stack((o1, o2), dim=-1).flatten(-2)

q: float[t, h, 2*r + p]; cos: float[t, 1, 2*r]; sin: float[t, 1, 2*r]
rotary_dim = cos.shape[-1]
q_rot, q_pass = q[..., :rotary_dim], q[..., rotary_dim:]
x1, x2 = q_rot.chunk(2, dim=-1)
torch.cat([q_rot * cos + torch.cat((-x2, x1), dim=-1) * sin, q_pass], dim=-1)

x: float[tokens, heads, 2*half]; table: float[positions, 2*half]; at: int[tokens] < positions !
cos, sin = table[at].unsqueeze(1).chunk(2, -1)
a, b = x.chunk(2, -1)
cat([a * cos - b * sin, b * cos + a * sin], -1)

positions: int64[t] < 9; x: float[t, 2*d] !
inv_freq = 1.0 / (10000 ** (torch.arange(0, 2 * d, 2, dtype=torch.int64).to(device=x.device, dtype=torch.float) / (2 * d)))
freqs = positions[:, None].float() * inv_freq[None, :]
emb = torch.cat((freqs, freqs), dim=-1)
emb.cos().to(dtype=x.dtype) * x

hidden_states: float[b, h, t, d]; n_rep = 1, 2, 3 !
batch, num_key_value_heads, slen, head_dim = hidden_states.shape
hidden_states = hidden_states[:, :, None, :, :].expand(batch, num_key_value_heads, n_rep, slen, head_dim)
return hidden_states.reshape(batch, num_key_value_heads * n_rep, slen, head_dim)

x: float[..., 2*n]
d = x.shape[-1] // 2
F.silu(x[..., :d]) * x[..., d:]

gate_up: float[..., 2*n]; limit = 1.0; alpha = 1.702
gate, up = gate_up[..., ::2], gate_up[..., 1::2]
gate = gate.clamp(min=None, max=limit)
up = up.clamp(min=-limit, max=limit)
(up + 1) * (gate * torch.sigmoid(gate * alpha))

x: float[..., n]
0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))

router_logits: float[t, e]; top_k = 2, 3; norm_topk_prob = True, False; e = 4, 8, 19 !
routing_weights = F.softmax(router_logits, dim=1, dtype=torch.float)
routing_weights, selected_experts = torch.topk(routing_weights, top_k, dim=-1)
if norm_topk_prob:
    routing_weights = routing_weights / routing_weights.sum(dim=-1, keepdim=True)
routing_weights.to(router_logits.dtype), selected_experts

logits: float[..., e]; k = 2, 3; e = 4, 8, 19
weights, experts = logits.float().softmax(-1).topk(k)
weights /= weights.sum(dim=-1, keepdim=True)
weights, experts.int()

scores: float[t, 4*e]; bias: float[4*e]; e = 2, 3, 5 !
choice = scores + bias.unsqueeze(0)
group_scores = choice.view(-1, 4, e).topk(2, dim=-1)[0].sum(dim=-1)
group_idx = torch.topk(group_scores, k=2, dim=-1, sorted=False)[1]
group_mask = torch.zeros_like(group_scores)
group_mask.scatter_(1, group_idx, 1)
score_mask = group_mask.unsqueeze(-1).expand(-1, 4, e).reshape(-1, 4 * e)
ids = torch.topk(choice.masked_fill(~score_mask.bool(), float("-inf")), k=3, dim=-1, sorted=False)[1]
scores.gather(1, ids), ids.to(torch.int32)

y: float[t*k, n]; order: int[t, k] < t*k; weights: float[t, k] !
(y[order] * weights.unsqueeze(-1)).sum(dim=1)

x: float[..., 4*g]
x_ = x.reshape(x.numel() // 4, 4)
amax = x_.abs().max(dim=-1, keepdim=True)[0].clamp(min=1e-10).to(torch.float32)
x_s = amax / torch.finfo(torch.float8_e4m3fn).max
x_q = (x_ / x_s).clamp(min=-448, max=448).to(torch.float8_e4m3fn)
x_q.reshape(x.shape), x_s.reshape(x.shape[:-1] + (x.shape[-1] // 4,))

x: float[t, g*size]; size = 2, 4 !
groups = x.float().view(t, -1, size)
scale = exp2(ceil(log2(groups.abs().amax(-1, keepdim=True).clamp(min=0.1) * 1.01))) / 64
(groups / scale).round().clamp(-127, 127).to(int8).view(t, -1), scale.squeeze(-1)

packed: int32[m, n]; scales: float[m, 1] !
nibbles = (packed.unsqueeze(-1) >> arange(0, 32, 4)) & 0xF
(nibbles.flatten(1) - 8) * scales

key: float[t, h, w]; value: float[t, h, w]; keys: float[c, h, w]; values: float[c, h, w]; slots: int[t] < c distinct padded !
used = slots >= 0
keys[slots[used]] = key[used]
values[slots[used]] = value[used]

key: float[t, h, w]; cache: float[blocks, size, h, w]; slots: int64[t] < blocks*size distinct !
cache[slots // size, slots % size] = key

key: float[t, h, w]; cache: float[blocks, size, h, w]; slots: int64[t] < blocks*size distinct !
cache.view(-1, h, w)[slots] = key
== cache[slots // size, slots % size] = key

key: float[t, w]; cache: int8[c, w]; slots: int64[t] < c distinct; scale: float32[] positive !
cache[slots] = (key.float() * scale).round().to(torch.int8)

logits: float[s, v]; tokens: int64[s, k] < v+1; repetition: float[s] positive; frequency: float[s] !
bin_counts = torch.zeros((s, v + 1), dtype=torch.long, device=tokens.device)
bin_counts.scatter_add_(1, tokens, torch.ones_like(tokens))
bin_counts = bin_counts[:, :v]
penalties = torch.where(bin_counts > 0, repetition.unsqueeze(dim=1).repeat(1, v), 1.0)
logits *= torch.where(logits > 0, 1.0 / penalties, penalties)
logits -= frequency.unsqueeze(dim=1) * bin_counts

scores: float[b, v]; input_ids: int64[b, t] < v distinct; penalty = 1.5 !
score = torch.gather(scores, 1, input_ids)
score = torch.where(score < 0, score * penalty, score / penalty)
scores.scatter(1, input_ids, score)

logits: float[b, v]; p = 0.637 !
logits_sort, logits_idx = logits.sort(dim=-1, descending=False)
top_p_mask = logits_sort.float().softmax(dim=-1).cumsum(dim=-1) <= 1 - p
top_p_mask[:, -1] = False
logits_sort = logits_sort.masked_fill(top_p_mask, -float("inf"))
torch.empty_like(logits_sort).scatter_(dim=-1, index=logits_idx, src=logits_sort)

logits: float[tokens, classes]; target: int64[tokens] < classes padded; ignore_index = -1 !
kept = target != ignore_index
x = logits.float()
picked = x.gather(-1, where(kept, target, 0)[:, None])[:, 0]
where(kept, x.logsumexp(-1) - picked, 0.0).sum() / kept.sum()

logits: float[tokens, classes]; target: int64[tokens] < classes padded !
F.cross_entropy(logits.float(), target, ignore_index=-1), F.cross_entropy(logits, target.clamp(min=0), reduction="none")

logits: float[tokens, classes]; target: int64[tokens] < classes padded; w: float[classes] positive; share = 0.0, 0.2 !
smoothed = F.cross_entropy(logits.float(), target, ignore_index=-1, label_smoothing=share)
smoothed, F.cross_entropy(logits.float(), target, w.float(), ignore_index=-1, label_smoothing=0.1)

param: float[..., n]; grad: float[..., n]; exp_avg: float[..., n]; exp_avg_sq: float[..., n] positive; step = 1, 7; lr = 0.1
beta1, beta2 = 0.9, 0.999
param.mul_(1 - lr * 0.01)
exp_avg.lerp_(grad, 1 - beta1)
exp_avg_sq.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
denom = (exp_avg_sq.sqrt() / math.sqrt(1 - beta2 ** step)).add_(1e-8)
param.addcdiv_(exp_avg, denom, value=-lr / (1 - beta1 ** step))

scores: float[b, h, q, k]; mask: float[b, 1, q, k + 1] optional; cap = 2.0 !
scores = torch.tanh(scores / cap) * cap
if mask is not None:
    scores = scores + mask[:, :, :, : scores.shape[-1]]
nn.functional.softmax(scores, dim=-1, dtype=torch.float32).to(scores.dtype)
== scores = torch.tanh(scores / cap) * cap
== scores = scores if mask is None else scores + mask[..., :-1]
== scores.softmax(-1, torch.float32).to(scores.dtype)

hidden: float[b, t, n]; mask: int64[b, t] < 2 !
expanded = mask.unsqueeze(-1).expand(hidden.size()).float()
torch.sum(hidden * expanded, 1) / torch.clamp(expanded.sum(1), min=1e-9)

x: float[b, 2*c, n]; weight: float[2*c] !
groups = x.view(b, 2, -1)
normal = (groups - groups.mean(-1, keepdim=True)) * rsqrt(groups.var(-1, unbiased=False, keepdim=True) + 0.1)
normal.view_as(x) * weight[:, None]
"""


def _entries(block):
    head, *lines = block.splitlines()
    text = "\n".join(line for line in lines if not line.startswith("== "))
    program = Program(text, {}, in_torch="\n".join(line[3:] for line in lines if line.startswith("== ")))
    for item in head.rstrip(" !").split("; "):
        name, mark, rest = re.fullmatch(r"(\w+) ?([:=]) (.*)", item).groups()
        if mark == ":":
            program.tensors[name] = rest
        else:
            is_size = re.search(rf"\[[^]]*\b{name}\b", head) and name != "size"
            (program.sizes if is_size else program.scalars)[name] = eval(f"[{rest}]")
    return [program] if head.endswith("!") else [program, replace(program, undeclared=tuple(program.tensors))]


_KINDS = {
    **{"types": TYPES, "shapes": SHAPES, "indexing": INDEXING, "stores": STORES},
    **{"reductions": REDUCTIONS, "structure": STRUCTURE, "models": MODELS},
}
TABLE = {
    f"{kind}-{number}{'-undeclared' * bool(program.undeclared)}": program
    for kind, text in _KINDS.items()
    for number, block in enumerate(text.strip().split("\n\n"), 1)
    for program in _entries(block)
}
