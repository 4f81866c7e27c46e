"""The catalogue's ready-made operators, and formulas of every other form, on the cases that are derived for them."""

import pytest
import yaml
from conftest import REPOSITORY

from opgen.cli.completion import any_operator

LIBRARY = sorted(path.stem for path in (REPOSITORY / "specs/library").glob("*.yaml"))
SHIPPED = ["rope_cached", "cross_entropy", "add_rms_norm_quant", "kv_cache_write", "moe_gate"]

# Each has a formula, and perhaps the arguments of its schema and its declarations.
FORMS = {
    "next_row": ("table[at + 1]", None, {"table": "float[rows, width]", "at": "int[...]"}),
    "paged_write": (
        "cache[slots // page, slots % page] = x",
        None,
        {"x": "float[tokens, width]", "cache": "float[pages, page, width]", "slots": "int[tokens]"},
    ),
    "two_levels": ("rows[pages[at]]", None, {"rows": "float[r, width]", "pages": "int[p]", "at": "int[tokens]"}),
    "by_length": (
        "where(arange(width) < lengths[:, None], x, 0.0).sum(-1)",
        None,
        {"x": "float[rows, width]", "lengths": "int[rows]"},
    ),
    "swapped": ("x.transpose(-1, -2) * 2", None, None),
    "shortened": ("x[..., 2:] - x[..., :-2]", None, None),
    "in_groups": (
        "x.view(rows, groups, -1).softmax(-1).view(rows, -1)",
        "Tensor x, int groups=4",
        {"x": "float[rows, groups*size]"},
    ),
    "flagged": (
        "y = x if bias is None else x + bias\nif negated:\n    y = -y\ny",
        "Tensor x, Tensor? bias=None, bool negated=False",
        None,
    ),
    "from_bytes": (
        "(a.float() + b.float() + c.float()) * scale",
        None,
        {"a": "int8[n, m]", "b": "float8_e4m3fn[n, m]", "c": "float8_e5m2[n, m]", "scale": "float[m]"},
    ),
    "nibbles": ("stack([packed & 15, packed >> 4], -1) * scale", None, {"packed": "uint8[n]", "scale": "float[]"}),
    "rounded_quant": (
        "y = (x * rsqrt(mean(x * x) + 1e-6)).to(x.dtype).float()\n"
        "scale = amax(abs(y)).clamp(min=1e-10) / 127\n"
        "(y / scale).round().to(int8), scale",
        None,
        None,
    ),
    "hot": ("one_hot(ids, n) * x", None, {"ids": "int[t]", "x": "float[t, n]"}),
    "spread": ("x.scatter(-1, ids, y)", None, {"x": "float[t, n]", "ids": "int[t, k]", "y": "float[t, k]"}),
    "normed": ("F.layer_norm(x, x.shape[-1:], weight, bias).lerp(x, 0.75)", None, None),
    "whole": ("x.round().to(int8)", None, None),
    "fake_half": ("x.bfloat16().float() * y.float()", None, None),
    "limited": ("x.clamp(min=finfo(x.dtype).eps)", None, None),
    "read_back": ("x += y\nx.float() * 3", None, None),
    "likeliest": ("(x * y).argmax(-1), x.argsort(-1)", None, {"x": "float[n, m]", "y": "float[n, m]"}),
}


def spec(name, platforms, **keys):
    formula, arguments, tensors = FORMS[name]
    schema = {"schema": f"{name}({arguments}) -> Tensor"} if arguments else {}
    return yaml.safe_dump(
        {"name": name, **schema, "tensors": tensors, "formula": formula, "platforms": platforms, **keys},
        sort_keys=False,
    )


def cases_of(project, name, key="cases"):
    (path,) = project.root.glob(f"generated/*/{name}/goldendata/inputs_spec.yaml")
    return [case["arguments"] for case in yaml.load(path.read_bytes(), yaml.CSafeLoader)[key]]


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["group_quant", "per_token_quant", "qk_norm_rope", "rope"], id="some"),
        pytest.param(LIBRARY, id="all", marks=pytest.mark.extended),
    ],
)
def test_every_form_passes_its_derived_cases_and_wrong_results_do_not(project, names):
    """Only on the stand-in for CUDA does Triton have float8. `make library` runs every check on every platform."""
    for name in FORMS:
        project.write(f"specs/{name}.yaml", spec(name, ["cpu", "cuda"]))
    project.opgen("add-platform", *names, *SHIPPED, "-p", "cpu", "-p", "cuda")
    assert not any("cases" in yaml.safe_load(project.read(f"specs/{name}.yaml")) for name in SHIPPED)
    project.opgen("generate")
    project.run_tests("cuda", "library")


def test_the_library_is_in_the_catalogue_and_not_in_this_repository(project, opgen, monkeypatch):
    opgen("add-platform", "qk_norm_rope", "--platform", "cambricon")
    opgen("new-op", "my_quant", "--like", "per_token_quant", "--platform", "cpu")
    assert list(yaml.safe_load(project.read("specs/qk_norm_rope.yaml"))["platforms"]) == ["cambricon"]
    assert "int8" in project.read("specs/my_quant.yaml")
    listed = project.opgen("list").stdout
    monkeypatch.chdir(project.root)
    assert len(LIBRARY) >= 14 and all(name in listed and name in any_operator() for name in LIBRARY)
    assert not any(path.name in LIBRARY for path in REPOSITORY.glob("generated/*/*"))


@pytest.mark.parametrize("formula", ["x.to(float8_e5m2)", "x.to(float8_e5m2).to(x.dtype)"])
def test_a_platform_that_lacks_a_dtype_of_the_formula_is_refused(project, opgen, formula):
    opgen("new-op", "narrow", "--formula", formula, "--platform", "cpu")
    before = project.snapshot()
    result = project.opgen("add-platform", "narrow", "--platform", "cambricon", status=2)
    assert result.stderr.startswith("narrow: the formula needs float8_e5m2, which cambricon lacks")
    assert project.snapshot() == before


def test_a_spec_sets_sizes_by_name_or_by_shape_and_the_rest_follow(project, opgen):
    keys = {"cases": {"sizes": {"tokens": 90, "page": 16}}, "bench": {"shapes": [300, 64], "sizes": {"pages": 40}}}
    project.write("specs/paged_write.yaml", spec("paged_write", ["cpu"], **keys))
    opgen("generate")
    own, (timed, *_) = cases_of(project, "paged_write")[-1], cases_of(project, "paged_write", "bench")
    pages, page, _ = own["cache"]["shape"]
    assert page == 16 and own["slots"]["shape"] == [90] and own["slots"]["distinct"]
    assert own["slots"]["range"] == [0, pages * page]
    assert (timed["x"]["shape"], timed["cache"]["shape"]) == ([300, 64], [40, 16, 64])


def test_indices_include_the_values_that_the_formula_looks_for_except_when_timed(project, opgen):
    opgen("add-platform", "cross_entropy", "kv_cache_write", "-p", "cpu")
    assert all(case["ignore_index"] in case["target"]["include"] for case in cases_of(project, "cross_entropy"))
    slots = [case["slots"] for case in cases_of(project, "kv_cache_write")]
    assert all(item["distinct"] and item["include"] == [-1] for item in slots)
    assert {item["dtype"] for item in slots} == {"int32", "int64"}
    assert not any("include" in case["slots"] for case in cases_of(project, "kv_cache_write", "bench"))


def test_the_rows_of_a_scatter_may_share_their_places(project, opgen):
    project.write("specs/spread.yaml", spec("spread", ["cpu"], bench={"sizes": {"t": 4096, "n": 64, "k": 8}}))
    opgen("generate")
    assert cases_of(project, "spread", "bench")[0]["ids"]["range"] == [0, 64]


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ({"sizes": {"row": 3}}, "unknown size `row`; did you mean `rows`?"),
        ({"shapes": [2, 3, 8]}, "a shape is that of `x`, [rows, groups * size]"),
        ({"shapes": [2, 9]}, "`x.shape` needs groups * size == 9"),
    ],
)
def test_sizes_that_the_formula_cannot_take_are_refused(project, cases, message):
    project.write("specs/in_groups.yaml", spec("in_groups", ["cpu"], cases=cases))
    assert message in project.opgen("generate", status=2).stderr


@pytest.mark.extended
def test_the_manuals_attention_passes_verify(project):
    page = (REPOSITORY / "docs/products.md").read_text("utf-8")
    project.write("specs/capped_window.yaml", page.partition('capped_window.yaml"\n')[2].partition("```")[0])
    project.opgen("generate")
    assert "0 failed" in project.opgen("verify", "--platform", "cambricon").stdout
