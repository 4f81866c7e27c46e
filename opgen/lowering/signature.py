"""An operator's arguments as generated Python spells them."""

from dataclasses import dataclass

from opgen.naming import Scope, words
from opgen.recipes.operator import Operator
from opgen.spec.schema import Schema

# What the Python templates call their own variables, imports and builtins. An argument with such a name is renamed.
TEMPLATE_WORDS = words("""
    COLUMNS FOLDS INDEX KERNELS LONGEST OPERATOR RECIPE ROWS RUN SHORTEST STAGES TARGET THREADS VECTOR _ as_tuple
    backward batch batches call column column_tile column_turn column_turns columns dense_gradient first_column
    first_row float forward gather implementation inside kept_pointer lane line mask needs offset program range
    result_dtype row rows start target threads tile tl torch triton turn turns vectors widen
""")


@dataclass(frozen=True)
class Signature:
    """Code inside the package passes every argument by position, under a name that clashes with nothing."""

    schema: Schema
    names: dict[str, str]  # each argument's name inside the package
    gradients: list[str]  # one for each result
    scope: Scope

    @property
    def arguments(self) -> str:
        return ", ".join(self.names.values())

    @property
    def public(self) -> str:
        """Parameters with the schema's own names, defaults and `*`."""
        return self._parameters({name: name for name in self.names})

    @property
    def reference_parameters(self) -> str:
        """Keywords must keep their names. One that clashes is taken by position instead."""
        return self._parameters(self.names) if self.keeps_keywords else self.arguments

    @property
    def keeps_keywords(self) -> bool:
        return all(self.names[item.name] == item.name for item in self.schema.arguments if item.keyword_only)

    @property
    def forwarded(self) -> str:
        """The `public` parameters as the arguments of a call."""
        return self._call({name: name for name in self.names})

    @property
    def passed(self) -> str:
        """The package's own names as the arguments of a call."""
        return self._call(self.names)

    def _parameters(self, names: dict[str, str]) -> str:
        arguments = self.schema.arguments
        parts = [names[item.name] + (f"={item.python_default}" if item.default else "") for item in arguments]
        if keywords := [index for index, item in enumerate(arguments) if item.keyword_only]:
            parts.insert(keywords[0], "*")
        return ", ".join(parts)

    def _call(self, names: dict[str, str]) -> str:
        return ", ".join(
            (f"{item.name}=" if item.keyword_only else "") + names[item.name] for item in self.schema.arguments
        )


def signature_of(operator: Operator) -> Signature:
    """A fresh scope each time, so that the names in one file do not depend on any other."""
    scope, schema = Scope(TEMPLATE_WORDS), operator.schema
    names = {argument.name: scope.claim(argument.name) for argument in schema.arguments}
    count = len(schema.results)
    gradients = [scope.claim("grad" if count == 1 else f"grad_{index}") for index in range(count)]
    return Signature(schema, names, gradients, scope)


def role_values(operator: Operator, names: dict[str, str]) -> dict[str, str]:
    """The Python source for each of the recipe's roles."""
    played = operator.spec.roles
    return {
        role: names[played[role]] if role in played else str(item.absent)
        for role, item in operator.recipe.roles.items()
    }
