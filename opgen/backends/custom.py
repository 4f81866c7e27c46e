"""The user's own kernel in `specs/<op>/`, which opgen starts once from a generated one, and then only copies.

It is `<platform>.py` with the modules that it imports, or the bodies of a compiled kernel at the paths that they have
in the package.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace

from opgen.backends.custom_modules import Definitions, Modules, packaged_name
from opgen.backends.kernel import Kernel, Lowering, Platform, Source, borrowed_backward
from opgen.backends.runtime_names import check_runtime_names
from opgen.backends.signature import signature_of
from opgen.backends.tiling import plan_tile
from opgen.errors import FileError
from opgen.naming import platform_module
from opgen.recipes.operator import Operator
from opgen.spec.python_files import error_at
from opgen.translation import Phrase

_ASSUMED_LIVE_VALUES = 4


def lower(operator: Operator, platform: Platform, generated: Mapping[str, Lowering]) -> Kernel:
    """`generated` holds the kernels that opgen could write for this platform, best first."""
    files, name = operator.recipe.files, f"{platform_module(platform.name)}.py"
    if name in files:
        return _in_python(operator, platform, generated, None)
    if not generated:
        raise platform.error(f"there is no kernel to start from; write `{operator.name}/{name}`", "kernel")
    kind = platform.previous_kernel if platform.previous_kernel in generated else next(iter(generated))
    start = generated[kind](operator, platform)
    if any(source.is_body for source in start.sources):
        return _with_own_bodies(start, files)
    return _in_python(operator, platform, generated, start)


def _with_own_bodies(kernel: Kernel, files: Mapping[str, str]) -> Kernel:
    def own(source: Source) -> Source:
        if source.path in files:
            return Source(source.path, text=files[source.path], is_body=True, copied_from=source.path)
        return replace(source, starts=source.path)

    sources = tuple(own(source) if source.is_body else source for source in kernel.sources)
    return replace(kernel, sources=sources, rounds_once=False)


def _in_python(
    operator: Operator, platform: Platform, generated: Mapping[str, Lowering], start: Kernel | None
) -> Kernel:
    name = f"{platform_module(platform.name)}.py"
    module, place = packaged_name(platform_module(platform.name)), f"{operator.name}/{name}"
    sources: tuple[Source, ...]
    if start:
        sources = (replace(start.sources[0], path=f"kernel/{module}.py", starts=name),)
        has_backward = start.has_backward
    else:
        modules = Modules(operator.recipe.files)
        sources, defined = modules.sources(name), modules.definitions(name)
        for source in sources:
            check_runtime_names(modules.files, source.copied_from, name)
        _check_functions(operator, name, defined)
        has_backward = "backward" in defined
    bindings: dict[str, str] = {
        Phrase("Forward"): Phrase("`{place}`, beside the spec", place=place),
        Phrase("Backward"): Phrase("the same file") if has_backward else borrowed_backward(operator),
    }
    tilings = _tilings(operator, platform, generated)
    return Kernel(module, sources, has_backward, rounds_once=False, bindings=bindings, tilings=tilings)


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


def _check_functions(operator: Operator, file: str, defined: Definitions) -> None:
    arguments = [argument.name for argument in operator.schema.arguments]
    calls = {
        "forward": ["target", *arguments],
        "backward": ["target", "needs", *signature_of(operator).gradients, *arguments],
    }
    for function, passed in calls.items():
        message = f"a custom kernel must define `{function}({', '.join(passed)})`"
        if function == "forward" and function not in defined:
            raise FileError(message, file)
        if function in defined and not _takes(defined[function][1], len(passed)):
            raise error_at(*defined[function], message)


def _takes(definition: ast.stmt, count: int) -> bool:
    """Whether it may be called with so many arguments by position. Only a plain `def` shows that it may not."""
    if not isinstance(definition, ast.FunctionDef) or definition.decorator_list:
        return True
    parameters = definition.args
    most = len(parameters.posonlyargs) + len(parameters.args)
    has_room = count <= most or parameters.vararg is not None
    return has_room and count >= most - len(parameters.defaults) and None not in parameters.kw_defaults
