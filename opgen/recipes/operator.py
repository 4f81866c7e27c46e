"""A spec resolved against its recipe: all that is true of an operator on every platform."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, pairwise
from string import ascii_lowercase

from opgen.errors import SpecError, unknown
from opgen.frontend.formula import Formula
from opgen.naming import TAKEN_BY_WRAPPERS
from opgen.recipes.cases import Case, bench_cases, checked_cases
from opgen.recipes.concatenation import ConcatenationRecipe
from opgen.recipes.covered_formula import CoveredFormulaRecipe
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.gather import GatherRecipe
from opgen.recipes.random_mask import RandomMaskRecipe
from opgen.recipes.recipe import Recipe
from opgen.recipes.reference import ReferenceRecipe
from opgen.recipes.strided_copy import StridedCopyRecipe
from opgen.spec.model import Spec
from opgen.spec.schema import Argument, Schema, Type

_RECIPE_CLASSES: list[type[Recipe]] = [
    FormulaRecipe,
    GatherRecipe,
    StridedCopyRecipe,
    ConcatenationRecipe,
    RandomMaskRecipe,
    ReferenceRecipe,
]
RECIPES = {recipe.name: recipe for recipe in _RECIPE_CLASSES}


@dataclass(frozen=True, eq=False)
class Operator:
    spec: Spec
    schema: Schema  # with its namespace
    recipe: Recipe
    cases: list[Case]
    bench: list[Case]
    namespace: str = "opgen"  # the workspace's, which an override's schema does not tell

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def summary(self) -> str:
        return " ".join(self.spec.summary.split()) or f"The {self.name} operator."

    @property
    def overloads(self) -> tuple[str, ...]:
        """The qualified names of all that it serves, its schema's first."""
        return tuple(dict.fromkeys((self.schema.qualified_name, *self.spec.overloads)))

    @property
    def rule(self) -> str:
        return self.spec.tolerance.rule or self.recipe.rule


def resolve(spec: Spec, namespace: str, files: Mapping[str, str]) -> Operator:
    name = (spec.recipe or "formula").strip().lower()
    if spec.recipe is None and spec.formula is None:
        raise SpecError(f"a spec needs a `formula`, or a `recipe` out of {', '.join(RECIPES)}")
    if name not in RECIPES:
        raise SpecError(unknown("recipe", name, RECIPES), "recipe")
    if spec.formula is not None and name != "formula":
        raise SpecError("a spec has a `formula` or a `recipe`, not both", "recipe")
    if spec.tensors and name != "formula":
        raise SpecError("`tensors` declares those of a `formula`; give the shapes here under `cases`", "tensors")
    schema = _schema(spec, namespace)
    is_covered = name == "formula" and schema.is_override
    for key in ("when", "numbers", "backward", *["overloads"] * (name != "concatenation" or not schema.is_override)):
        if key in spec.model_fields_set and getattr(spec, key) and not is_covered:
            raise SpecError(f"`{key}` is for a formula that overrides an aten operator; remove it here", key)
    recipe = (CoveredFormulaRecipe if is_covered else RECIPES[name])(spec, schema, files)
    _check_promises(spec, schema, recipe)
    return Operator(spec, schema, recipe, checked_cases(recipe), bench_cases(recipe), namespace)


def _check_promises(spec: Spec, schema: Schema, recipe: Recipe) -> None:
    for key in ("differences", "unregistrable"):
        if getattr(spec, key) and not schema.is_override:
            raise SpecError(f"`{key}` is about an aten operator, and this one is new; remove it", key)
    tensors = [argument.name for argument in schema.tensors]
    for index, name in enumerate(spec.no_gradient):
        if schema.is_override:
            raise SpecError("an override has the native operator's gradients; remove `no_gradient`", "no_gradient")
        if name not in tensors:
            raise SpecError(unknown("tensor argument", name, tensors), "no_gradient", index)
    rule = spec.tolerance.rule or recipe.rule
    if (rule == "statistical") != (recipe.rule == "statistical"):
        raise SpecError("the `statistical` rule is for the random_mask recipe, and its only one", "tolerance", "rule")
    if rule == "alias" and not (schema.tensors and all(result.type.alias for result in schema.results)):
        raise SpecError("the `alias` rule is for a result that the schema marks, as `Tensor(a)`", "tolerance", "rule")
    if rule == "metadata" and recipe.name != "reference":
        raise SpecError(f"the `metadata` rule would leave a {recipe.name}'s values unchecked", "tolerance", "rule")


def implied_schema(name: str, formula: Formula) -> Schema:
    """The schema of a formula whose free names are all tensors."""
    marks = {tensor: f"{letter}!" for tensor, letter in zip(formula.written, _alias_names(), strict=False)}
    arguments = tuple(Argument(tensor, Type("Tensor", marks.get(tensor, ""))) for tensor in formula.tensors)
    return Schema(name, arguments, (Argument("", Type("Tensor")),) * formula.result_count)


def _alias_names() -> Iterator[str]:
    return (letter * length for length in count(1) for letter in ascii_lowercase)


def _schema(spec: Spec, namespace: str) -> Schema:
    schema = spec.signature
    if schema is None:
        if spec.formula is None:
            raise SpecError("`schema` is missing; only a formula implies one", "recipe")
        schema = implied_schema(spec.name, spec.formula)
    if schema.is_override:
        return schema
    if schema.namespace not in ("", namespace):
        raise SpecError(f"drop `{schema.namespace}::`: new operators go in the namespace `{namespace}`", "schema")
    if schema.name != spec.name or schema.overload:
        raise SpecError(f"the schema must start with the operator's name, `{spec.name}(`, or with `aten::`", "schema")
    if not schema.tensors or any(item.keyword_only for item in schema.tensors):
        raise SpecError("a new operator needs a `Tensor` argument, and its tensors come before any `*`", "schema")
    written = [item for item in schema.arguments if item.type.is_written]
    if any(item.type.alias for item in (*schema.arguments, *schema.results) if item not in written):
        advice = "mark only the arguments that it changes, as `Tensor(a!)`, and end in `-> ()` if it gives nothing else"
        raise SpecError(f"a new operator's results are new tensors, never its arguments; {advice}", "schema")
    if not (schema.results or written) or any(item.type != Type("Tensor") for item in schema.results):
        raise SpecError("a new operator returns one `Tensor` or several, unless it changes an argument", "schema")
    if any(item.type.base == "Tensor" and item.type.is_list for item in schema.arguments):
        raise SpecError("a new operator takes single tensors, not lists of them", "schema")
    return replace(schema, namespace=namespace, arguments=_passable(schema.arguments))


def _passable(arguments: tuple[Argument, ...]) -> tuple[Argument, ...]:
    """Torch's wrappers have parameters of their own that a keyword would replace, so then all go by position."""
    clashing = [item.name for item in arguments if item.keyword_only and item.name in TAKEN_BY_WRAPPERS]
    if not clashing:
        return arguments
    if any(first.default and not second.default for first, second in pairwise(arguments)):
        raise SpecError(f"torch cannot pass `{clashing[0]}` by keyword; put the arguments with defaults last", "schema")
    return tuple(replace(item, keyword_only=False) for item in arguments)
