"""The user's own kernel, in `specs/<op>/<platform>.py`. opgen starts that file once, and then only copies it."""

import ast
from collections.abc import Mapping
from dataclasses import replace

from opgen.lowering.kernel import Kernel, Lowering, Platform, Source
from opgen.lowering.tiling import plan_tile
from opgen.naming import platform_module
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_PYTHON_KERNELS = ("triton", "torch", "delegate")
_ASSUMED_LIVE_VALUES = 4


def lower(operator: Operator, platform: Platform, generated: Mapping[str, Lowering]) -> Kernel:
    """`generated` holds the kernels that opgen could write for this platform, best first."""
    name = f"{platform_module(platform.name)}.py"
    module = f"custom_{platform_module(platform.name)}"
    path, place = f"kernel/{module}.py", f"{operator.name}/{name}"
    text = operator.recipe.files.get(name)
    if text is None:
        start = _starting_kernel(operator, platform, generated)
        source = replace(start.sources[0], path=path, starts=name)
        has_backward = start.has_backward
    else:
        defined = _top_level_names(text, place, platform)
        if "forward" not in defined:
            arguments = ", ".join(argument.name for argument in operator.schema.arguments)
            raise platform.error(f"`{place}` must define `forward(target, {arguments})`", "kernel")
        source, has_backward = Source(path, text=text), "backward" in defined
    otherwise = (
        Phrase("the native gradient") if operator.schema.is_override else Phrase("autograd through the reference")
    )
    bindings: dict[str, str] = {
        Phrase("Forward"): Phrase("`{place}`, beside the spec", place=place),
        Phrase("Backward"): Phrase("the same file") if has_backward else otherwise,
    }
    tilings = _tilings(operator, platform, generated)
    return Kernel(module, (source,), has_backward, rounds_once=False, bindings=bindings, tilings=tilings)


def _starting_kernel(operator: Operator, platform: Platform, generated: Mapping[str, Lowering]) -> Kernel:
    """The kernel that the platform has had until now, or else the one that it would get."""
    kinds = [kind for kind in (platform.previous_kernel, *generated) if kind in generated and kind in _PYTHON_KERNELS]
    if not kinds:
        raise platform.error(f"there is no kernel to start from; write `{platform_module(platform.name)}.py`", "kernel")
    return generated[kinds[0]](operator, platform)


def _tilings(
    operator: Operator, platform: Platform, generated: Mapping[str, Lowering]
) -> Mapping[str, Mapping[str, int]]:
    """`target.tiling` is the generated Triton kernel's, which the user's may have grown out of."""
    if "triton" in generated and "float64" not in platform.dtypes:
        return generated["triton"](operator, platform).tilings
    if platform.profile.tiling is None or platform.profile.memory is None:
        return {}
    settings = plan_tile(platform, _ASSUMED_LIVE_VALUES).settings()
    return {"tiling": settings, "backward_tiling": settings}


def _top_level_names(text: str, place: str, platform: Platform) -> set[str]:
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise platform.error(f"`{place}` does not parse: {error}", "kernel") from None
    names = set()
    for statement in statements:
        match statement:
            case ast.FunctionDef(name=name):
                names.add(name)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if not isinstance(value, ast.Constant):
                names.add(name)
            case ast.ImportFrom(names=aliases):
                names.update(alias.asname or alias.name for alias in aliases)
    return names
