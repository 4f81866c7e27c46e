"""Products under `torch.autocast`."""

FORMULAS = {
    "layer": "gelu(linear(x, w, b))",
    "onto_residual": "y + x @ w.T",
    "added_twice": "addmm(y, x, w.T) + y",
    "added_once": "addmm(y, x, w.T)",
    "computed_factor": "(x * gain) @ w.T",
    "scaled_queries": "(q * 0.25 @ k.mT).softmax(-1) @ v",
    "rounded_factor": "(x * gain).to(w.dtype) @ w.T",
    "attend": "(q @ k.mT / 4).softmax(-1) @ v",
    "accumulated": "y += (x * gain) @ w.T",
    "only_float32": "x @ w.T\ndtypes: [float32]",
}


def write_specs(project, platform="cuda"):
    for name, formula in FORMULAS.items():
        project.write(f"specs/{name}.yaml", f"name: {name}\nformula: {formula}\nplatforms: [{platform}]\n")


def test_products_follow_autocast(project):
    write_specs(project, "cambricon")
    project.opgen("generate")
    project.run_tests("cambricon", "autocast")
