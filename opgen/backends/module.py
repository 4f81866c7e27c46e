"""What a formula's kernel module has in any language that Python launches: its `forward` and its `backward`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from opgen.backends.host import python_tuple
from opgen.frontend.formula import Formula
from opgen.frontend.gradient import is_given
from opgen.frontend.variant import Variant
from opgen.ir.node import Key
from opgen.ir.program import Program
from opgen.naming import Scope, words

# What generated Python calls its own variables, imports and builtins. An argument with such a name is renamed.
MODULE_WORDS = words("""
    Block Built Definition FOLDER Launcher Matrix Path
    FORMULA Kernels WarpKernels OPERATOR Product Program RECIPE TARGET _ abs backward call common composed compute
    bool copies count differentiate dtypes float forward frame implementation int kernels math max min needs numbers
    plan pow precautions run into usage saved size slabs split target tensors tl torch triton values wide
""")
_RUNTIME = {
    "launch": ("blocks", "combiners", "functions", "layout", "maths", "parts", "ranking", "threads"),
    "launch.program": ("Block", "Kernels", "Matrix", "Product", "Program", "WarpKernels"),
    "programs": ("composed", "dtypes"),
}


@dataclass(frozen=True)
class Direction:
    """The forward or the backward of one variant."""

    formula: Formula
    variant: Variant
    arguments: Mapping[str, str]  # how Python spells each that the module's functions take
    is_backward: bool

    @property
    def word(self) -> str:
        return "backward" if self.is_backward else "forward"

    @property
    def name(self) -> str:
        number = self.formula.variants.index(self.variant) + 1
        return f"{self.word}_{number}" if len(self.formula.variants) > 1 else self.word

    @property
    def program(self) -> Program:
        return self.variant.backward if self.is_backward else self.variant.forward

    @cached_property
    def scope(self) -> Scope:
        return Scope([*MODULE_WORDS, *self.arguments.values()])

    @cached_property
    def incoming(self) -> dict[Key, str]:
        return {(name, "incoming"): self.scope.claim(name) for name in self.variant.incoming_names if self.is_backward}

    @property
    def inputs(self) -> list[str]:
        return [*self.incoming.values(), *(self.arguments[name] for name in self.formula.tensors)]

    @cached_property
    def slots(self) -> dict[Key, str]:
        """The name of each input and output, by its buffer's name and role, in the order of the runtime's frame."""
        inputs = self.incoming | {(name, "argument"): self.arguments[name] for name in self.formula.tensors}
        if self.is_backward:
            return inputs | {(name, "gradient"): self.scope.claim(f"grad_{name}") for name in self.formula.tensors}
        return inputs | {(name, "result"): self.scope.claim(name) for name in self.variant.result_names}

    @property
    def names(self) -> dict[str, str]:
        """Of all that the host's arithmetic may read."""
        given = {is_given(place).detail: f"{name} is not None" for place, name in enumerate(self.incoming.values())}
        return {**self.arguments, **given}

    @property
    def tensors(self) -> str:
        """Without those that a number stands for."""
        choices = self.variant.choices
        return python_tuple(
            "None" if choices.get(f"{name}#") else self.arguments[name] for name in self.formula.tensors
        )

    @property
    def deciding(self) -> list[str]:
        """The tuple of the other arguments that a call's shapes depend on, if there are any."""
        names = [*(self.arguments[name] for name in self.formula.deciding), *["usage"] * self.formula.is_override]
        return [python_tuple(names)] * bool(names)

    @property
    def check(self) -> str:
        tensors = python_tuple(self.arguments[name] for name in self.formula.tensors)
        return f"FORMULA.call({', '.join(['target', tensors, *self.deciding])})"

    @property
    def narrowing(self) -> list[str]:
        """The lines that drop the gradients which no incoming one reaches."""
        wanted = f"needs = FORMULA.wanted(needs, {python_tuple(self.incoming.values())})"
        return [wanted] * bool(self.is_backward and self.formula.reach)

    @property
    def opening(self) -> list[str]:
        """The lines that check a call, whichever variant it is."""
        return [f"call = {self.check}", *self.narrowing]


@dataclass(frozen=True)
class Module:
    summary: str  # its docstring, after the operator's name
    bodies: Mapping[bool, Sequence[str]]  # of the forward and, under True, of the backward
    definitions: Sequence[Sequence[str]] = ()  # the lines of each that comes before those
    packages: Sequence[str] = ()  # the installed ones that it imports, beside torch
    saves: bool = False  # whether both functions take a dict, in which the forward leaves values for the backward

    @property
    def imports(self) -> list[list[str]]:
        """The standard library's, the installed packages' and the runtime's."""
        lines = [line.partition("#")[0] for lines in (*self.definitions, *self.bodies.values()) for line in lines]
        used = set(re.findall(r"(?<![\w.])(\w+)[.(]", "\n".join(lines)))
        found = {package: [name for name in names if name in used] for package, names in _RUNTIME.items()}
        runtime = [
            f"from opgen_runtime.{package} import {', '.join(names)}" for package, names in found.items() if names
        ]
        return [["import math"] * ("math" in used), [*["import torch"] * ("torch" in used), *self.packages], runtime]
