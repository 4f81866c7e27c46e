"""Custom kernels as people write them. Each is right as it stands, and `WRONG` makes plausible mistakes in them."""

HEAD = """
import torch
import triton
import triton.language as tl

from opgen_runtime import Unsupported
"""

NORM = """
@triton.jit
def norm(x, weight, out, rows, width, eps, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        column = tl.arange(0, BLOCK)
        mask = column < width
        value = tl.load(x + row * width + column, mask=mask, other=0.0).to(tl.float32)
        centred = value
        square = tl.sum(centred * centred, 0) / width
        scale = tl.load(weight + row * width + column, mask=mask).to(tl.float32)
        tl.store(out + row * width + column, centred / tl.sqrt(square + eps) * scale, mask=mask)


def forward(target, x, weight, eps):
    if x.shape != torch.broadcast_shapes(x.shape, weight.shape):
        raise Unsupported("the weight is larger than x")
    x, weight = x.contiguous(), weight.expand(x.shape).contiguous()
    out = torch.empty(x.shape, dtype=torch.result_type(x, weight), device=x.device)
    if out.numel():
        width = x.shape[-1] if x.dim() else 1
        rows = x.numel() // width
        norm[(min(rows, target.tiling.programs),)](x, weight, out, rows, width, eps, triton.next_power_of_2(width))
    return out
"""
CENTRING = "centred = tl.where(mask, value - tl.sum(value, 0) / width, 0.0)"
ROW_LOOP = "for row in range(tl.program_id(0), rows, tl.num_programs(0)):"
ONE_ROW = "for row in range(tl.program_id(0), tl.program_id(0) + 1):"

GATE = """
@triton.jit
def gate(x, y, grad, out, count, BACKWARD: tl.constexpr, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        value = tl.load(x + at, mask=at < count).to(tl.float32)
        factor = tl.load(y + at, mask=at < count).to(tl.float32)
        if BACKWARD:
            slope = tl.where((value > 0) & (value <= 7), factor, 0.0)
            tl.store(out + at, slope * tl.load(grad + at, mask=at < count).to(tl.float32), mask=at < count)
        else:
            held = tl.where(value < 0, 0.0, tl.where(value > 7, 7.0, value))
            tl.store(out + at, held * factor, mask=at < count)


def run(x, y, grad, dtype):
    left, right = (tensor.contiguous() for tensor in torch.broadcast_tensors(x, y))
    out = torch.empty(left.shape, dtype=dtype, device=x.device)
    if count := out.numel():
        grid = (min(triton.cdiv(count, 1024), 4096),)
        gate[grid](left, right, left if grad is None else grad.contiguous(), out, count, grad is not None, 1024)
    return out


def forward(target, x, y):
    return run(x, y, None, torch.result_type(x, y))


def backward(target, needs, grad, x, y):
    grad_y = grad.float() * x.float().relu().clamp(max=7)
    return run(x, y, grad, torch.float32).sum_to_size(x.shape).to(x.dtype), grad_y.sum_to_size(y.shape).to(y.dtype)
"""
TILE_LOOP = "range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK)"
ONE_TILE = "range(tl.program_id(0) * BLOCK, tl.program_id(0) * BLOCK + 1)"

ROPE = """
@triton.jit
def rope(x, cos, sin, out, heads, half, token_stride, head_stride, step, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, head, column = tl.program_id(0), tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :]
    mask = (head < heads) & (column < half)
    at = x + token * token_stride + head * head_stride + column * step
    a, b = tl.load(at, mask=mask).to(tl.float32), tl.load(at + half * step, mask=mask).to(tl.float32)
    c = tl.load(cos + token * half + column, mask=column < half).to(tl.float32)
    s = tl.load(sin + token * half + column, mask=column < half).to(tl.float32)
    tl.store(out + (token * heads + head) * 2 * half + column, a * c - b * s, mask=mask)
    tl.store(out + (token * heads + head) * 2 * half + half + column, b * c + a * s, mask=mask)


def forward(target, x, cos, sin):
    (tokens, heads, _), half = x.shape, cos.shape[1]
    if x.shape != (len(cos), heads, 2 * half):
        raise Unsupported("x does not fit the angles")
    out = x.new_empty(x.shape)
    sizes = triton.next_power_of_2(heads), triton.next_power_of_2(half)
    rope[(tokens,)](x, cos.contiguous(), sin.contiguous(), out, heads, half, *x.stride(), *sizes)
    return out
"""
ROPE_REFERENCE = """
import torch


def reference(x, cos, sin):
    a, b = x.float().chunk(2, -1)
    cos, sin = cos.float()[:, None], sin.float()[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
"""

LOSS = """
@triton.jit
def loss(logits, labels, out, classes, ignored, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(logits + row * classes + column, mask=column < classes, other=-float("inf")).to(tl.float32)
    label = tl.load(labels + row)
    largest = tl.max(x, 0)
    total = largest + tl.log(tl.sum(tl.exp(x - largest), 0))
    picked = tl.sum(tl.where(column == label, x, 0.0), 0)
    tl.store(out + row, tl.where(label == ignored, 0.0, total - picked))


def forward(target, logits, labels, ignore_index):
    (rows, classes), out = logits.shape, logits.new_empty(len(logits), dtype=torch.float32)
    loss[(rows,)](logits.contiguous(), labels.contiguous(), out, classes, ignore_index, triton.next_power_of_2(classes))
    return out


def backward(target, needs, grad, logits, labels, ignore_index):
    x = logits.float()
    shares = (x - x.logsumexp(-1, keepdim=True)).exp()
    is_label = torch.arange(x.shape[1], device=x.device) == labels[:, None]
    gradient = (shares - is_label.float()) * grad[:, None]
    return torch.where(labels[:, None] == ignore_index, 0, gradient).to(logits.dtype), None
"""
LOSS_REFERENCE = """
import torch


def reference(logits, labels, ignore_index=-100):
    return torch.nn.functional.cross_entropy(logits.float(), labels, ignore_index=ignore_index, reduction="none")
"""

# These two take other steps than their references, and so come down on the other side of some ties.
QUANTISER = """
def forward(target, x):
    largest = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10)
    scaled = x.float() * (127 / largest)
    return scaled.round().to(torch.int8), largest * (1 / 127)
"""
QUANTISER_REFERENCE = """
import torch


def reference(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    return (x.float() / scale).round().to(torch.int8), scale
"""
ROUTER = """
def forward(target, logits, k):
    x = logits.float()
    shares = (x - x.logsumexp(-1, keepdim=True)).exp()
    experts = x.sort(dim=-1, descending=True, stable=True).indices[..., :k]
    return shares.gather(-1, experts), experts
"""
ROUTER_REFERENCE = """
def reference(logits, k=2):
    return tuple(logits.float().softmax(-1).topk(k))
"""

# It ranks the logits, and takes the softmax of the winners alone.
SHORT_ROUTER = """
def forward(target, logits, k):
    top, experts = (part[..., :k] for part in logits.float().sort(dim=-1, descending=True, stable=True))
    return top.softmax(-1), experts
"""

CACHE = """
def forward(target, key, cache, slots):
    used = slots >= 0
    cache[slots[used].long()] = key[used].to(cache.dtype)
"""
CAPPED_SUM = """
@triton.jit
def add(total, step, count, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        value = tl.load(total + at, mask=at < count) + tl.load(step + at, mask=at < count)
        tl.store(total + at, tl.where(value > 7, 7.0, value), mask=at < count)


def forward(target, state, step):
    total = state.contiguous()
    if count := total.numel():
        add[(min(triton.cdiv(count, 1024), 4096),)](total, step.expand(state.shape).contiguous(), count, 1024)
    state.copy_(total)


def backward(target, needs, grad, state, step):
    grad = grad * (state + step <= 7)
    return grad, grad.sum_to_size(step.shape)
"""

HALVER = """
def forward(target, x):
    return (x.float() * 0.5).clamp(-100, 100).round().to(torch.int8)
"""
HALVER_REFERENCE = """
import torch


def reference(x):
    return (x.float() * 0.5).clamp(-100, 100).round().to(torch.int8)
"""
HALF_UP = (".round()", ".add(0.5).floor()")

# Triton has no tanh of its own.
GELU = """
def forward(target, x, scale):
    wide = x.float()
    inner = 0.7978845608028654 * wide * (1 + 0.044715 * wide * wide)
    return (0.5 * wide * (1 + (2 * torch.sigmoid(2 * inner) - 1)) * scale).to(x.dtype)
"""
# As a model computes it: each step is rounded to the dtype.
EAGER_NORM = """
def forward(target, x, residual):
    h = x + residual
    wide = h.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(h.dtype) * 3
"""

NUCLEUS = """
def forward(target, x):
    weights = x.softmax(-1).cpu().numpy()  # torch would add them in float64
    return torch.from_numpy(weights.cumsum(-1, "float32")).view(x.shape).to(x.device, x.dtype)
"""

_NORM_SPEC = """schema: {name}(Tensor x, Tensor weight, float eps=1e-6) -> Tensor
cases: {{arguments: {{weight: {{shape: [last]}}}}}}
"""
_ROPE_SPEC = """schema: {name}(Tensor x, Tensor cos, Tensor sin) -> Tensor
recipe: reference
cases:
  sizes: {{tokens: 5, heads: 4, half: 16}}
  arguments: {{x: {{shape: [tokens, heads, 2*half]}}, cos: {{shape: [tokens, half]}}, sin: {{shape: [tokens, half]}}}}
"""
_LOSS_SPEC = """schema: {name}(Tensor logits, Tensor labels, int ignore_index=-100) -> Tensor
recipe: reference
cases:
  sizes: {{tokens: 6, classes: 50}}
  arguments: {{logits: {{shape: [tokens, classes]}}, labels: {{shape: [tokens], dtype: int64, range: [0, classes]}}}}
"""
_SHORT_ROUTER_SPEC = """schema: {name}(Tensor logits, int k=2) -> (Tensor, Tensor)
formula: weights, experts = logits.float().softmax(-1).topk(k); weights / sum(weights), experts
"""
_CACHE_SPEC = """tensors: {{key: 'float[tokens, width]', cache: 'float[capacity, width]', slots: 'int[tokens]'}}
schema: {name}(Tensor key, Tensor(a!) cache, Tensor slots) -> ()
formula: used = slots >= 0; cache[slots[used]] = key[used]
"""
_HALVER_SPEC = "schema: {name}(Tensor x) -> Tensor\nrecipe: reference\n"

# The rest of the spec, the dtypes, the kernel, and the reference if the spec has no formula.
RIGHT = {
    "rms": (_NORM_SPEC + "formula: x * rsqrt(mean(x * x) + eps) * weight", "float16", NORM, None),
    "centred": (
        _NORM_SPEC + "formula: c = x - mean(x); c * rsqrt(mean(c * c) + eps) * weight",
        "float16",
        NORM.replace("centred = value", CENTRING),
        None,
    ),
    "gate": ("formula: clamp(relu(x), max=7) * y", "float32", GATE, None),
    "rope": (_ROPE_SPEC, "bfloat16", ROPE, ROPE_REFERENCE),
    "loss": (_LOSS_SPEC, "float32", LOSS, LOSS_REFERENCE),
    "quantiser": (
        "schema: {name}(Tensor x) -> (Tensor, Tensor)\nrecipe: reference",
        "bfloat16, float32",
        QUANTISER,
        QUANTISER_REFERENCE,
    ),
    "router": (
        "schema: {name}(Tensor logits, int k=2) -> (Tensor, Tensor)\nrecipe: reference",
        "bfloat16, float32",
        ROUTER,
        ROUTER_REFERENCE,
    ),
    "short_router": (_SHORT_ROUTER_SPEC, "float16", SHORT_ROUTER, None),
    "cache": (_CACHE_SPEC, "float32", CACHE, None),
    "capped_sum": ("formula: state.copy_(clamp(state + step, max=7))", "float32", CAPPED_SUM, None),
    "halver": (_HALVER_SPEC, "float32", HALVER, HALVER_REFERENCE),
    "tolerant_halver": (
        _HALVER_SPEC + "tolerance: {{absolute: {{int8: 1}}}}",
        "float32",
        HALVER.replace(*HALF_UP),
        HALVER_REFERENCE,
    ),
    "gelu": (
        "schema: {name}(Tensor x, float scale=1.0) -> Tensor\n"
        "formula: 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x ** 3))) * scale",
        "float16, float32",
        GELU,
        None,
    ),
    "eager_norm": (
        "formula: h = x + residual; h * rsqrt(mean(h * h) + 1e-6) * 3",
        "float16, bfloat16",
        EAGER_NORM,
        None,
    ),
    "nucleus": ("formula: x.softmax(-1).cumsum(-1)", "float32", NUCLEUS, None),
}

# The right kernel that it is made from, the edits, and the words of the failure.
WRONG = {
    "caps_at_the_plan": ("rms", [(ROW_LOOP, ONE_ROW)], "is nan"),
    "caps_rows_at_4096": ("rms", [(ROW_LOOP, ONE_ROW), ("target.tiling.programs", "4096")], "capped-.* is nan"),
    "caps_tiles_at_1024": ("gate", [(TILE_LOOP, ONE_TILE), ("4096", "1024")], "capped-.* is nan"),
    "zeros_past_16384": ("rope", [("    return out", "    out.view(-1)[16384:] = 0\n    return out")], "is 0 and"),
    "backward_ignores_the_clamp": ("gate", [(" & (value <= 7)", "")], "gradient of tensor 0"),
    "backward_is_off_at_the_clamp": ("gate", [("value <= 7", "value < 7")], "gradient of tensor 0"),
    "backward_is_one_at_the_kink": ("gate", [("value > 0", "value >= 0")], "gradient of tensor 0"),
    "squares_in_float16": (
        "rms",
        [("centred * centred,", "(centred * centred).to(tl.float16).to(tl.float32),")],
        "elements are wrong",
    ),
    "drops_eps": ("rms", [("square + eps", "square + tl.where(eps > 1e-3, eps, 0.0)")], "elements are wrong"),
    "variance_in_one_pass": (
        "centred",
        [("centred * centred, 0) / width", "value * value, 0) / width - (mean := tl.sum(value, 0) / width) * mean")],
        "elements are wrong",
    ),
    "reads_batch_zero": (
        "gate",
        [
            (
                "    left, right =",
                "    y = y[:1].expand_as(y) if y.dim() == 3 and y.shape[1] == 1 < y.shape[2] else y\n    left, right =",
            )
        ],
        "broadcast-",
    ),
    "sums_what_it_masked": ("rms", [(", other=0.0", "")], "elements are wrong"),
    "ignores_strides": ("rope", [("*x.stride()", "heads * 2 * half, 2 * half, 1")], "views-"),
    "ignores_the_offset": ("rope", [("(x, cos.", "(x.as_strided(x.shape, x.stride(), 0), cos.")], "views-"),
    "reads_out_of_bounds": ("rope", [("column, mask=column < half)", "column)")], "reads out of bounds.*`cos`"),
    "takes_one_tile_of_a_head": ("rope", [("next_power_of_2(half)", "next_power_of_2(min(half, 128))")], "width-"),
    "skips_ignore_index": ("loss", [("label == ignored", "label == 1 << 20")], "markers_labels-"),
    "forgets_the_maximum": ("loss", [("tl.max(x, 0)", "0.0")], "elements are wrong"),
    "takes_the_scale_as_positive": ("gelu", [("* scale", "* abs(scale)")], "scalar_scale-"),
    "quantiser_truncates": ("quantiser", [("scaled.round()", "scaled")], "result 0"),
    "rounds_ties_up": ("halver", [HALF_UP], "elements are wrong"),
    "is_off_by_two": ("tolerant_halver", [(".floor()", ".floor().add(2)")], "within 1"),
    "routes_to_the_runner_up": ("router", [("[..., :k]", "[..., :k].flip(-1)")], "elements are wrong"),
    "keeps_a_running_sum_in_half": ("nucleus", [('"float32"', '"float16"')], "elements are wrong"),
    "pads_with_minus_one_alone": ("cache", [("slots >= 0", "slots != -1")], "markers_slots-"),
    "narrows_its_slots": ("cache", [("cache[slots", "cache[slots.short().long()")], "table-"),
    "writes_a_copy_of_a_view": ("cache", [("cache[", "cache.contiguous()[")], "`cache` that it writes"),
    "writer_caps_its_grid": ("capped_sum", [(TILE_LOOP, ONE_TILE), ("4096", "1024")], "capped-"),
    "writer_backward_ignores_the_clamp": ("capped_sum", [("(state + step <= 7)", "1")], "gradient of tensor 0"),
}

_RELU = "relu(Tensor self) -> Tensor"
_SOFTPLUS = "softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor"
# The schema, the formula, and the words of the failure if there is one.
OVERRIDES = {
    "relu_as_clamp": (_RELU, "clamp(self, min=0)", "native operator, backward.* should be 0"),
    "relu_as_where": (_RELU, "where(self <= 0, 0.0, self)", ""),
    "naive_softplus": (_SOFTPLUS, "log1p(exp(self))", "native operator.* is inf"),
    "stable_softplus": (_SOFTPLUS, "where(self > 20, self, log1p(exp(clamp(self, max=20))))", ""),
}
