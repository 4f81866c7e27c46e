"""The base of every model, and the step from a document to a model or to located errors."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from opgen.errors import InputError, Problem, TextError, in_line_order, unknown
from opgen.spec.document import Document

_EXPECTED = {
    "string_type": "text",
    "tuple_type": "a list, such as `[a, b]`",
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
}


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """`cpu:` and `notes:` with nothing after them mean the default."""
        if not isinstance(data, dict):
            return {} if data is None else data
        known = keys(cls)
        return {key: value for key, value in data.items() if value is not None or key not in known}


ModelType = TypeVar("ModelType", bound=Model)


def validate(model: type[ModelType], document: Document, context: Mapping[str, object] | None = None) -> ModelType:
    problems = list(document.bad_keys)
    try:
        result = model.model_validate(document.data, context=context)
    except ValidationError as error:
        problems += [_problem(model, document, details) for details in error.errors()]
    if problems:
        raise InputError(*in_line_order(problems))
    return result


def describe(model: type[BaseModel], details: ErrorDetails) -> str:
    """One validation error in plain words."""
    kind, path = details["type"], details["loc"]
    name = next((step for step in reversed(path) if isinstance(step, str)), "the file")
    if kind == "value_error":
        return str(details["ctx"]["error"])
    if kind == "extra_forbidden":
        return unknown("key", name, keys(model_at(model, path[:-1])))
    if kind == "missing":
        return f"`{name}` is missing" if isinstance(path[-1], str) else f"`{name}` has too few values"
    if kind in _EXPECTED:
        typed = f", not `{details['input']}`" if isinstance(details["input"], str) else ""
        return f"`{name}` takes {_EXPECTED[kind]}{typed}"
    return f"`{name}`: {details['msg'][0].lower()}{details['msg'][1:]}"


def _problem(model: type[Model], document: Document, details: ErrorDetails) -> Problem:
    cause = details.get("ctx", {}).get("error")
    offset = cause.offset if isinstance(cause, TextError) else None
    at_key = details["type"] == "extra_forbidden" or "[key]" in details["loc"]
    return document.problem(describe(model, details), details["loc"], offset, at_key)


def keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def model_at(model: type[BaseModel], path: tuple[str | int, ...]) -> type[BaseModel]:
    for step in path:
        if step in model.model_fields:
            pending: list[Any] = [model.model_fields[str(step)].annotation]
            for annotation in pending:
                if isinstance(annotation, type) and BaseModel in getattr(annotation, "__mro__", ()):
                    model = annotation
                    break
                pending.extend(get_args(annotation))
    return model
