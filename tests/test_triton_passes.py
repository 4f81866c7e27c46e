"""Rows that are longer than a tile, and gradients that are summed in stages. The checks are in simulated/passes.py."""

import pytest

FORMULAS = {
    "soft": "e = exp(x - amax(x)); e / sum(e)",
    "log_soft": "z = x - amax(x); z - log(sum(exp(z)))",
    "log_total": "m = amax(x); m + log(sum(exp(x - m)))",
    "shifted": "exp(x - amax(x))",
    "shifted_total": "sum(exp(x - amax(x)))",
    "weighted": "e = exp(x - amax(x)); sum(e * y) / sum(e)",
    "crossed": "m = amax(x); sum(exp(y - m))",
    "offset": "sum(exp(x - amax(x) + y))",
    "scaled": "h = x + y; h * rsqrt(mean(h * h) + 0.5) * w",
    "centred": "c = x - mean(x); c * rsqrt(mean(c * c) + 0.5) * w",
    "gated": "where(sum(x) > 0, x * w, x * x)",
    "relative": "sum(x / amax(x)) * y",
}


@pytest.mark.parametrize("platform", ["cuda", "cambricon", "p800"])
def test_passes_agree_with_torch(project, opgen, platform):
    entry = f"platforms:\n  {platform}: {{kernel: triton, tiling: {{block: 32}}}}\n"
    for name, formula in FORMULAS.items():
        project.write(f"specs/{name}.yaml", f"name: {name}\nformula: {formula}\n{entry}")
    gather = "schema: lookup(Tensor table, Tensor ids) -> Tensor\nrecipe: gather\nroles: {table: table, indices: ids}"
    project.write("specs/lookup.yaml", f"name: lookup\n{gather}\n{entry}")
    project.write("specs/biased.yaml", f"name: biased\nformula: x * w\n{entry}")
    opgen("generate")
    project.run_tests(platform, "passes")
