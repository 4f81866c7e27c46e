"""Long rows that programs share, on a chip with warps. The checks are in simulated/shared_rows.py."""

import json
import re

FORMULAS = {
    "running": "x.cumsum(-1)",
    "running_down": "x.cumsum(0)",
    "running_twice": "x.cumsum(-1).cumsum(-1) / 64",
    "running_share": "x.cumsum(-1) / (x * x).sum(-1, keepdim=True)",
    "nucleus": "x.softmax(-1).cumsum(-1)",
    "highest_running": "x.cumsum(-1).amax(-1)",
    "best": "x.topk(3)",
    "least": "x.topk(5, largest=False)",
    "best_down": "x.topk(3, 0)",
    "likeliest": "x.log_softmax(-1).topk(4)",
    "both_ends": "x.topk(2).values.sum(-1) - x.topk(5, largest=False).values.sum(-1)",
    "above_third": "where(x >= x.topk(3).values.amin(-1, keepdim=True), x, 0.0)",
    "product": "(1 + x / 4096).prod(-1)",
    "two_rows": "x.softmax(-1), y - y.amax(-1, keepdim=True)",
    "two_norms": "(x * x).sum(-1) / y.abs().sum(-1)",
    "picked_total": "x.gather(-1, ids).sum(-1)",
    "column_peaks": "x.softmax(-1).amax(0)",
    "is_column_peak": "p = x.softmax(-1)\np == p.amax(0)",
    "is_peak": "p = x / x.abs().sum(-1, keepdim=True)\np >= p.amax()",
    "is_kept": "p = x.softmax(-1)\np >= p.sort(descending=True).values.flip(-1)[:, -3, None]",
    "is_last": "p = x.softmax(-1)\nc = p.cumsum(-1)\nc >= c[:, -1:]",
    "group_peak": "x.unflatten(-1, (2, -1)).softmax(-1).flatten(-2).amax(-1)",
    "clipped_": "x *= (x * x).sum(-1, keepdim=True).rsqrt()",
    "running_": "x.copy_(x.cumsum(-1))",
    "counted_": "y[:, 0] += x.sum(-1)",
    "tallied_": "total = x.abs().sum(-1)\ny[:, 0] += total\nx / total[:, None]",
    "centred_": "x -= x.mean(-1, keepdim=True)\nx /= x.std(-1, keepdim=True)",
}
TENSORS = {"x": "float[rows, width]", "y": "float[rows, other]", "ids": "int64[rows, picks]"}


def write_specs(project):
    for name, formula in FORMULAS.items():
        tensors = {key: text for key, text in TENSORS.items() if re.search(rf"\b{key}\b", formula)}
        spec = {"name": name, "formula": formula, "tensors": tensors, "platforms": ["cuda"]}
        project.write(f"specs/{name}.yaml", json.dumps(spec))
    spec = {"name": "exact", "formula": "x.cumsum(-1), x.topk(3)[1]", "tensors": {"x": "int[rows, width]"}}
    project.write("specs/exact.yaml", json.dumps(spec | {"platforms": ["cuda"]}))


def test_shared_rows_agree_with_torch(project, opgen):
    write_specs(project)
    opgen("generate")
    project.run_tests("cuda", "shared_rows")
