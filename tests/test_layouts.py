"""Any rank, any broadcast and any direction, on a chip with warps. The checks are in simulated/layouts.py."""

import json

FORMULAS = {
    "gate": "x * sigmoid(y) + z",
    "gated_total": "tanh(x * sigmoid(y) + z).logsumexp(-1)",
    "joined": "x + y",
    "apart": "x * w + y * w",
    "norm": "x * rsqrt(mean(x * x) + 0.5) * w",
    "soft": "x.softmax(-1)",
    "soft_down": "(x * w).softmax(-2)",
    "total": "x.sum(-1)",
    "total_down": "x.sum(-2)",
    "total_of_all": "x.sum()",
    "area_total": "(x * y).sum((-2, -1))",
    "mean_of_all": "x.mean()",
    "spread": "x.var(-1)",
    "spread_of_two": "F.layer_norm(x, x.shape[-2:])",
    "best": "x.argmax(-1), x.argmin(-1)",
    "extremes": "x.amax(-1), x.amin(-1)",
    "rests": "x % y, fmod(x, y), x // y",
    "cut": "trunc(x / y), floor(x / y), (x / y).long()",
    "waves": "tanh(x), erf(x), sigmoid(x), sin(x), cos(x)",
}
DECLARED = {
    "channel_bias": ("x * w[:, None, None]", {"x": "float[n, c, h, v]", "w": "float[c]"}),
    "halves": (
        "cat([(x * w).chunk(2, -1)[1], -(x * w).chunk(2, -1)[0]], -1)",
        {"x": "float[..., 2*h]", "w": "float[2*h]"},
    ),
    "group_norm": (
        "F.layer_norm(x.view(n, g, -1), (m * h * v,)).view(x.shape) * w[:, None, None] + 0 * unit.sum()",
        {"x": "float[n, g*m, h, v]", "w": "float[g*m]", "unit": "float[g]"},
    ),
}


def write_specs(project):
    for name, (formula, tensors) in ({name: (text, {}) for name, text in FORMULAS.items()} | DECLARED).items():
        spec = {"name": name, "formula": formula, "platforms": ["cuda"]} | ({"tensors": tensors} if tensors else {})
        project.write(f"specs/{name}.yaml", json.dumps(spec))


def test_layouts_agree_with_torch(project, opgen):
    write_specs(project)
    opgen("generate")
    project.run_tests("cuda", "layouts")
