"""An operator's arguments as generated Python spells them."""

from dataclasses import dataclass

from opgen.backends.host import python_tuple
from opgen.backends.module import MODULE_WORDS
from opgen.naming import Scope, words
from opgen.recipes.operator import Operator
from opgen.spec.schema import Schema

# With the words of the templates round a module.
TEMPLATE_WORDS = MODULE_WORDS | words("as_tuple gather infer without_gradient")


@dataclass(frozen=True)
class Signature:
    """Code inside the package passes every argument by position, under a name that clashes with nothing."""

    schema: Schema
    names: dict[str, str]  # each argument's name inside the package
    gradients: list[str]  # one for each result, and then for each argument that a new operator writes
    scope: Scope

    @property
    def arguments(self) -> str:
        return ", ".join(self.names.values())

    @property
    def as_tuple(self) -> str:
        return python_tuple(self.names.values())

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
    count = len(schema.results) + sum(item.type.is_written and not schema.is_override for item in schema.arguments)
    gradients = [scope.claim("grad" if count == 1 else f"grad_{index}") for index in range(count)]
    return Signature(schema, names, gradients, scope)


def formula_names(operator: Operator) -> dict[str, str]:
    """The parameters of the functions that run its formula: the operator's own, or those that its recipe passes."""
    formula = operator.recipe.formula
    return (
        signature_of(operator).names
        if operator.spec.formula or not formula
        else {name: name for name in formula.parameters}
    )


def role_values(operator: Operator) -> dict[str, str]:
    """The Python source for each of the recipe's roles."""
    played, names = operator.spec.roles, signature_of(operator).names
    return {
        role: names[played[role]] if role in played else str(item.absent)
        for role, item in operator.recipe.roles.items()
    }
