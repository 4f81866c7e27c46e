"""The reference recipe: the user's torch function in `specs/<op>/reference.py` defines the operator."""

import ast
from collections.abc import Mapping, Sequence

from opgen.errors import SpecError
from opgen.naming import reference_function
from opgen.recipes.recipe import Recipe
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.python_files import error_at, parse_python
from opgen.spec.schema import Schema

REFERENCE_FILE = "reference.py"
_HOOKS = ("supports", "while_registered")


def _is_beside(statement: ast.ImportFrom, files: Mapping[str, str]) -> bool:
    return f"{statement.module or statement.names[0].name}.py" in files


class ReferenceRecipe(Recipe):
    name = "reference"

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        place = f"{spec.name}/{REFERENCE_FILE}"
        accepted = (reference_function(spec.name), "reference", spec.name)
        if REFERENCE_FILE not in files:
            raise SpecError(f"write a torch function called `{accepted[0]}` in `{place}`, beside this spec", "recipe")
        statements = parse_python(REFERENCE_FILE, files[REFERENCE_FILE]).body
        for statement in statements:
            if isinstance(statement, ast.ImportFrom) and statement.level and _is_beside(statement, files):
                message = "the reference is also loaded by its path, so it cannot import from a file beside it"
                raise error_at(REFERENCE_FILE, statement, f"{message}; define that here, and let kernels import it")
        defined = {statement.name for statement in statements if isinstance(statement, ast.FunctionDef)}
        if not defined & set(accepted):
            raise SpecError(f"`{place}` defines no function called `{accepted[0]}`", "recipe")
        self.function = next(name for name in accepted if name in defined)
        self.hooks = tuple(name for name in _HOOKS if name in defined and schema.is_override)

    def case_groups(self) -> Sequence[CaseGroup]:
        # Only the author knows which shapes the function takes, so the guesses yield to theirs.
        if self.spec.cases.shapes or self.spec.cases.sizes or self.spec.cases.groups:
            return []
        return [CaseGroup(name="dense", shapes=((1, 8), (3, 33), (2, 5, 128)), seeds=3)]
