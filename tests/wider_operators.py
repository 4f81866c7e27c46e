"""A workspace of operators that write, leave outputs unused, or take optional and deciding arguments."""

import yaml

CACHE = {"key": "float[tokens, heads, width]", "keys": "float[capacity, heads, width]", "slots": "int[tokens]"}
ROWS = {"shapes": [[3, 8], [2, 2, 5]]}
SPECS = {
    "store": {
        "schema": "(Tensor key, Tensor value, Tensor(a!) keys, Tensor(b!) values, Tensor slots) -> ()",
        "tensors": CACHE | {"value": CACHE["key"], "values": CACHE["keys"]},
        "formula": "used = slots >= 0\nkeys[slots[used]] = key[used]\nvalues[slots[used]] = value[used]",
    },
    "add_norm_": {
        "schema": "(Tensor(a!) x, Tensor(b!) residual, Tensor weight, float eps=1e-6) -> ()",
        "formula": "residual += x\nx.copy_(residual * rsqrt(mean(residual * residual) + eps) * weight)",
    },
    "descend": {
        "schema": "(Tensor(a!) weight, Tensor grad, Tensor(b!)? momentum=None, float rate=0.5) -> ()",
        "formula": "step = grad\nif momentum is not None:\n  momentum.copy_(0.5 * momentum + grad)\n  step = momentum\n"
        "weight -= rate * step",
    },
    "scale_": {"schema": "(Tensor(a!) x, Tensor factor) -> ()", "formula": "x *= factor"},
    "activate": {
        "schema": "(Tensor(a!) x, Tensor(b!) calls) -> Tensor",
        "tensors": {"calls": "int64[1]"},
        "formula": "total = sum(x * x)\nx.copy_(silu(x))\ncalls += 1\ntotal",
    },
    "own_scale": {"schema": "(Tensor(a!) x, Tensor factor) -> Tensor", "formula": "x *= factor\nx + 1"},
    "track": {
        "schema": "(Tensor(a!) x, Tensor(b!) average) -> Tensor",
        "recipe": "reference",
        "no_gradient": ["average"],
        "cases": ROWS,
    },
    "centre": {
        "formula": "average.copy_(0.75 * average + 0.25 * mean(x))\nx - mean(x)",
        "tensors": {"x": "float[rows, columns]", "average": "float[rows, 1]"},
        "no_gradient": ["average"],
    },
    "roots": {"formula": "x * 2, sqrt(x) * y, x.argmax(-1), y > 0, round(x)"},
    "own_pair": {"formula": "x * 2, x * y"},
    "affine": {
        "schema": "(Tensor x, Tensor? bias=None, bool negates=False) -> Tensor",
        "formula": "y = x * x\nif bias is not None:\n  y = y + bias\nif negates:\n  y = -y\ny",
    },
    "best": {"schema": "(Tensor x, SymInt k=2) -> (Tensor, Tensor)", "formula": "x.softmax(-1).topk(k)"},
    "rotate": {
        "tensors": {"x": "float[tokens, heads, 2*half]", "table": "float[positions, 2*half]", "at": "int[tokens]"},
        "formula": "cos, sin = table[at].unsqueeze(1).chunk(2, -1)\na, b = x.chunk(2, -1)\n"
        "cat([a * cos - b * sin, b * cos + a * sin], -1)",
    },
}
KERNELS = {
    "own_scale": """
        def forward(target, x, factor):
            x.mul_(factor / 2).mul_(2)
            return x + 1

        def backward(target, needs, grad_result, grad_x, x, factor):
            grad = grad_result + grad_x
            return grad * factor, (grad * x).sum_to_size(factor.shape)
    """,
    "own_pair": """
        def forward(target, x, y):
            return x * 2, x * y

        def backward(target, needs, first, second, x, y):
            return 2 * first + second * y, second * x
    """,
}
TRACK = """
    def reference(x, average):
        average.lerp_(x.detach(), 0.25)
        x.copy_(x.sin())
        return x * 3
"""


def generate(project, *platforms):
    for name, fields in SPECS.items():
        spec = {"name": name, "dtypes": ["float32", "bfloat16"], **fields}
        spec["platforms"] = {platform: {"kernel": "custom"} if name in KERNELS else {} for platform in platforms}
        if "schema" in spec:
            spec["schema"] = name + spec["schema"]
        project.write(f"specs/{name}.yaml", yaml.safe_dump(spec, sort_keys=False))
    for name, kernel in KERNELS.items():
        for platform in platforms:
            project.write(f"specs/{name}/{platform}.py", kernel)
    project.write("specs/track/reference.py", TRACK)
    project.opgen("generate")
    return project
