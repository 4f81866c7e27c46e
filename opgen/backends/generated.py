"""The kernels that opgen prints from an operator's formula as Python: in Triton, and as torch's operators."""

from collections.abc import Sequence
from functools import lru_cache

from opgen.backends.composed import write_bodies
from opgen.backends.kernel import Kernel, Platform, Source
from opgen.backends.module import Module
from opgen.backends.signature import formula_names
from opgen.backends.tiling import FLOAT32_BYTES, describe, plan_tile
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.draft import Facts
from opgen.backends.triton.module import write_module
from opgen.frontend.formula import Formula
from opgen.ir.node import Labels
from opgen.ir.program import Product
from opgen.naming import kernel_module
from opgen.recipes.operator import Operator
from opgen.schedule.loops import Tiled
from opgen.translation import Phrase


def formula_of(operator: Operator) -> Formula:
    assert operator.recipe.formula
    return operator.recipe.formula


def module_source(operator: Operator, name: str, module: Module) -> Source:
    context = {
        "module": module,
        "parameters": ", ".join([*formula_names(operator).values(), *["saved=None"] * module.saves]),
    }
    return Source(f"kernel/{name}.py", "platform/kernel.py.jinja", context)


@lru_cache(maxsize=8)
def _in_triton(
    operator: Operator, dialect: Dialect
) -> tuple[Module, list[Facts], dict[str, tuple[Tiled | Product, Labels]]]:
    return write_module(
        operator.name, formula_of(operator), formula_names(operator), dialect, operator.recipe.has_backward
    )


def lower_triton(operator: Operator, platform: Platform) -> Kernel:
    if "float64" in platform.dtypes and operator.spec.formula:
        raise platform.error("a Triton formula computes in float32; narrow `dtypes` here, or use `kernel: torch`")
    missing = platform.profile.missing
    has_descriptors = formula_of(operator).multiplies and platform.tiling_defaults.descriptors
    dialect = Dialect(platform.profile.has_warps, "masked_sum" in missing, "known_offsets" in missing, has_descriptors)
    module, facts, tiled = _in_triton(operator, dialect)
    variants = {
        "two_stage": dialect.avoids_masked_sums,
        "threads": dialect.has_warps,
        "hidden_offsets": dialect.hides_offsets,
        "descriptors": dialect.has_descriptors,
    }
    is_plain = not any(variants.values()) or module == _in_triton(operator, Dialect())[0]
    name = kernel_module("triton", *(word for word, holds in variants.items() if holds and not is_plain))
    # The tile of offsets and its mask count as one more live value, but a warp's lane keeps only one for each vector.
    is_wide = bool({"float64", "int64"} & set(platform.dtypes))
    widths = [FLOAT32_BYTES * (2 if is_wide or item.is_wide else 1) for item in facts]
    plans = [
        plan_tile(platform, item.live_values + (not dialect.has_warps), width, may_shrink=place > 0)
        for place, (item, width) in enumerate(zip(facts, widths, strict=True))
    ]
    tilings = {
        keyword: plan.settings(bool(item.passes) or dialect.has_warps)
        | ({"longest_sweep": plan.longest_sweep} if dialect.has_warps else {})
        for keyword, plan, item in zip(("tiling", "backward_tiling"), plans, facts, strict=False)
    }
    gaps = {
        "masked_sum": any(item.passes for item in facts),
        "known_offsets": not is_plain,
        "byte_casts": bool({"int8", "uint8"} & {*platform.dtypes, *formula_of(operator).named_dtypes}),
        "device_assert": facts[0].checks,
        "one_row_gathers": facts[0].checks,
    }
    return Kernel(
        name,
        (module_source(operator, name, module),),
        has_backward=operator.recipe.has_backward,
        rounds_once=True,
        bindings=describe(*plans)
        | _launches(facts[0], [item for item, _ in tiled.values()], dialect, plans[0].longest_sweep),
        features=("bfloat16_casts", *(gap for gap, holds in gaps.items() if holds), *operator.recipe.gaps),
        tilings=tilings,
        saves=module.saves,
        tiled=tiled,
    )


def _launches(forward: Facts, kernels: Sequence[Tiled | Product], dialect: Dialect, columns: int) -> dict[str, str]:
    found = dict[str, str]()
    if products := [kernel for kernel in kernels if isinstance(kernel, Product)]:
        found[Phrase("Products")] = (
            Phrase("in tiles of their own, which each call fits to the shared memory")
            if dialect.has_warps
            else Phrase("in tiles of at most that size")
        )
        if any(product.layout.is_sweep for product in products):
            found[Phrase("Scores or logits")] = Phrase("reduced tile by tile as they are computed")
    elif forward.passes:
        passes = Phrase("{count} passes", count=forward.passes) if forward.passes > 1 else Phrase("one pass")
        found[Phrase("Rows")] = (
            Phrase("always in {passes}", passes=passes)
            if dialect.avoids_masked_sums
            else Phrase("up to {columns} columns in one sweep, longer ones in {passes}", columns=columns, passes=passes)
        )
    if forward.launches > 1:
        found[Phrase("Forward launches")] = str(forward.launches)
    return found


def lower_torch(operator: Operator, platform: Platform) -> Kernel:
    formula, recipe, name = formula_of(operator), operator.recipe, kernel_module("torch")
    bodies = write_bodies(formula, formula_names(operator), "float64" in operator.spec.dtypes, recipe.has_backward)
    bindings: dict[str, str] = {Phrase("Forward"): Phrase("torch operators in float32")}
    if recipe.has_backward:
        bindings[Phrase("Backward")] = Phrase("the derived gradient, as torch operators")
    source = module_source(operator, name, Module("composed from torch operators.", bodies))
    return Kernel(name, (source,), recipe.has_backward, rounds_once=True, bindings=bindings, features=recipe.gaps)
