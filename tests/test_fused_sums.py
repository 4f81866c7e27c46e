"""Differences that a fused multiply-add would spoil. The checks are in simulated/fused_sums.py."""

import json

FORMULAS = {
    "gap": "e = exp(x); sqrt(amax(e) - e) * y",
    "leg": "sqrt(x * x - y * y)",
    "scaled": "s = x * 1e12; e = exp(s - amax(s)); e / sum(e) * y",
    "residue": "x * x + y",
    "centred": "(x - mean(x)) * y",
    "rest": "(sum(x) - x) * y",
    "normed": "F.layer_norm(x, x.shape[-1:]) * y",
}


def write_specs(project):
    for name, formula in FORMULAS.items():
        project.write(f"specs/{name}.yaml", json.dumps({"name": name, "formula": formula, "platforms": ["cuda"]}))


def test_exact_differences_stay_exact(project, opgen):
    write_specs(project)
    opgen("generate")
    project.run_tests("cuda", "fused_sums")
