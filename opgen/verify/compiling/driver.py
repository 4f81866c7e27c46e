"""Compiles launches in the Python that has the compiler: `python driver.py TOOLCHAIN TARGET`.

Each line of standard input is a launch in JSON, and is answered by one line. This file imports nothing of opgen.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]

_SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}  # for one block, from the CUDA programming guide
_LONGEST_ERROR = 700


class Rejected(Exception):
    pass


def _load(launch: Message, folder: str) -> tuple[Any, dict[Any, Any]]:
    """The kernel, and its constants. Triton reads a kernel's source from its file."""
    for name, text in launch["sources"].items():
        Path(folder, f"{name}.py").write_text(text, "utf-8")
        sys.modules.pop(name, None)
    sys.path[0] = folder
    module = importlib.import_module(next(iter(launch["sources"])))
    constants = {name: eval(text, vars(module)) for name, text in (launch["constants"] | launch["folded"]).items()}
    return getattr(module, launch["kernel"]), constants


def _upstream_source(launch: Message, folder: str) -> Any:
    from triton.compiler import ASTSource

    kernel, constants = _load(launch, folder)
    signature = {name: launch["types"].get(name, "constexpr") for name in kernel.arg_names}
    hints: dict[Any, Any] = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in launch["aligned"]}

    def type_of(item: Any, path: tuple[int, ...]) -> Any:
        if isinstance(item, tuple):
            return tuple(type_of(part, (*path, place)) for place, part in enumerate(item))
        if type(item) is not int or item == 1:
            constants[path] = item
            return "constexpr"
        hints.update({} if item % 16 else {path: [["tt.divisibility", 16]]})
        return "i32" if item < 2**31 else "i64"

    for name, text in launch["tuples"].items():
        signature[name] = type_of(eval(text, kernel.fn.__globals__), (kernel.arg_names.index(name),))
    return ASTSource(kernel, signature, constants, hints)


def language(launch: Message, target: str, folder: str) -> Message:
    """Only the front end, which vendors' builds of Triton share. It refuses much that the interpreter runs."""
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend

    chip = GPUTarget("cuda", 90, 32)
    backend, context = make_backend(chip), ir.context()
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    _upstream_source(launch, folder).make_ir(chip, options, functions, backend.get_module_map(), context)
    return {}


def nvidia(launch: Message, target: str, folder: str) -> Message:
    import triton
    from triton.backends.compiler import GPUTarget

    capability = int(target.removeprefix("sm_"))
    compiled = triton.compile(_upstream_source(launch, folder), GPUTarget("cuda", capability, 32), launch["options"])
    needed, limit = compiled.metadata.shared, _SHARED_MEMORY.get(capability)
    if limit and needed > limit:
        raise Rejected(f"shared memory overflow: it needs {needed} bytes, and {limit} are available")
    return {}


def ascend(launch: Message, target: str, folder: str) -> Message:
    """Up to the planning of memory. The last stage, `hivmc`, comes only with CANN, so every run ends by missing it."""
    import ascendnpuir

    # These are triton-ascend's defaults on each of its two architectures.
    is_a5 = bool(re.search("950|910_95", target))
    source, tools = Path(folder, "kernel.mlir"), Path(ascendnpuir.__file__).with_name("bin")
    defaults = {"compile_on_910_95": is_a5, "enable_select_analysis": is_a5, "multibuffer": not is_a5}
    options = defaults | launch["options"] | {"debug": False}
    source.write_text(_linalg(launch, target, folder, options), "utf-8")
    command: list[str | Path] = [
        *(tools / "bishengir-compile", source, f"--target={target}", "-o", source.with_suffix("")),
        *(f"--enable-{stage}-compile=true" for stage in ("hfusion", "hivm", "triton-kernel")),
        f"--enable-auto-multi-buffer={options['multibuffer']}",
        f"--enable-auto-bind-sub-block={not is_a5}",
        *(["--enable-print-memory-allocated-size"] if is_a5 else []),
    ]
    variables = os.environ | {"PATH": os.pathsep.join([str(tools), os.defpath])}
    result = subprocess.run(command, capture_output=True, cwd=folder, env=variables, check=False)
    said = (result.stdout + result.stderr).decode(errors="replace")
    overflows = re.findall(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available", said)
    shortages = [
        f"{name.upper()} overflow: it needs {int(needed) // 8} bytes ({needed} bits), "
        f"and {int(limit) // 8} bytes ({limit} bits) are available"
        for name, needed, limit in overflows
    ]
    if result.returncode and ("Cannot find hivmc-a5" if is_a5 else "External hivmc run fails") not in said:
        raise Rejected(shortages[-1] if shortages else _errors(said) or f"it stopped with code {result.returncode}")
    used = [int(bits) // 8 for bits in re.findall(r"UB size = (\d+) bits", said)]
    return {"memory": max(used, default=0), "remark": "it fits only with optimisations off" * ("retrying" in said)}


def _linalg(launch: Message, target: str, folder: str, settings: Message) -> str:
    from triton._C.libtriton import ir
    from triton.backends.ascend import compiler
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel, constants = _load(launch, folder)
    chip = GPUTarget("npu", target, 0)
    backend, context = compiler.AscendBackend(chip), ir.context()
    options = backend.parse_options(settings)
    ir.load_dialects(context)
    hints = compiler.AscendAttrsDescriptor.from_hints({kernel.arg_names.index(name): 16 for name in launch["aligned"]})
    source = ASTSource(kernel, launch["types"], constants, hints)
    metadata = {"target": chip, **vars(options)}
    module = source.make_ir(options, backend.get_codegen_implementation(), backend.get_module_map(), context)
    try:
        linalg = compiler.ttir_to_linalg(
            compiler.make_ttir(module, metadata, options), metadata, options, named_ops=True
        )
    except subprocess.CalledProcessError as error:
        said = _errors(error.stderr.decode(errors="replace"))
        raise Rejected(f"triton-adapter-opt stopped with code {error.returncode}: {said}") from None
    return str(compiler._parse_linalg_metadata(linalg, metadata)[0])


def _errors(said: str) -> str:
    lines = [line for line in said.splitlines() if re.search("error|assert|unsupported", line, re.IGNORECASE)]
    return "\n".join(dict.fromkeys(lines or said.splitlines()))[:_LONGEST_ERROR]


def _cause(error: BaseException) -> str:
    """Triton wraps an error once for each function that it passes through, and the innermost shows the line."""
    while hasattr(error.__cause__, "src") and error.__cause__:
        error = error.__cause__
    if isinstance(error, Rejected):
        return str(error)
    # The source that leads up to the line is left out, and the line, its caret and the message stay.
    lines = str(error).splitlines()
    caret = next((index for index, line in enumerate(lines) if line.strip() == "^"), 1)
    return f"{type(error).__name__}:\n" + "\n".join(lines[caret - 1 :])[:_LONGEST_ERROR]


TOOLCHAINS: dict[str, Callable[[Message, str, str], Message]] = {
    "language": language,
    "nvidia": nvidia,
    "ascend": ascend,
}


def main() -> None:
    toolchain, target = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a compiler prints is no answer
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITON_CACHE_DIR"] = folder
            try:
                answer = TOOLCHAINS[toolchain](json.loads(line), target, folder)
            except (ImportError, OSError) as error:
                answer = {"error": _cause(error), "lasting": False}
            except Exception as error:
                answer = {"error": _cause(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
