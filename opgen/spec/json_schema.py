"""The JSON Schema of a spec, for editors. It allows the short forms that the models' validators accept.

Pydantic's own schemas differ between its releases, and this one is a generated file, so it is read off the annotations.
"""

import json
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator

from opgen.naming import DTYPE_ALIASES, DTYPES
from opgen.spec.base import Model
from opgen.spec.model import Spec
from opgen.spec.profile import Profiles
from opgen.spec.values import dtype_name, one_of

SCHEMA_FILE = "spec.schema.json"

Schema = dict[str, Any]

_SCALAR = {"type": ["string", "number", "boolean"]}  # each is read as the text that was typed
_TYPES = {int: "integer", float: "number", bool: "boolean"}


def spec_schema(profiles: Profiles) -> str:
    describer = _Describer()
    schema = describer.model(Spec)
    names = [*sorted(profiles), *sorted(alias for profile in profiles.values() for alias in profile.aliases)]
    platforms = schema["properties"]["platforms"]
    entry = platforms["additionalProperties"]
    platforms |= {
        "type": ["object", "array"],
        "properties": {name: {**entry, "description": profiles.named(name).title} for name in names},
        "items": {**_SCALAR, "examples": names},
    }
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "opgen operator spec"}
    return json.dumps({**head, **schema, "type": "object", "$defs": describer.definitions}, indent=2) + "\n"


def _words(words: Sequence[str], prefix: str = "") -> Schema:
    """An editor offers the words, and accepts them in any case. JSON Schema's patterns have no flag for that."""
    forms = ("".join(f"[{item}{item.swapcase()}]" if item.isalpha() else item for item in word) for word in words)
    return {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": f"^{prefix}({'|'.join(forms)})$"}]}


class _Describer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def model(self, model: type[Model]) -> Schema:
        properties, required = {}, []
        for name, field in model.model_fields.items():
            key, value = field.alias or name, self._value(field.annotation, field.metadata)
            if field.is_required():
                required.append(key)
            else:  # a key with nothing after it means the default
                value = {"anyOf": [*value.get("anyOf", [value]), {"type": "null"}]}
            properties[key] = {"description": field.description or "", **value}
        return {
            "type": ["object", "null"],
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def _value(self, annotation: Any, marks: Sequence[Any] = ()) -> Schema:
        """`marks` are the validators that `Annotated` attaches."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._value(arguments[0], [*arguments[1:], *marks])
        if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
            return self._value(arguments[0], marks)
        for mark in marks:
            function: Any = getattr(mark, "func", None)
            if isinstance(mark, PlainValidator):
                return _SCALAR
            if function is dtype_name:
                return _words([*DTYPES, *DTYPE_ALIASES], prefix=r"(torch\.)?")
            if getattr(function, "func", None) is one_of:
                return _words(function.args[1])
        plain = self._plain(annotation)
        # A validator that runs first expands a short form: one value for a list, or a size with its unit.
        for mark in marks:
            if isinstance(mark, BeforeValidator):
                forms = [{}] if mark.json_schema_input_type is Any else [plain.get("items", plain), {"type": "string"}]
                return {"anyOf": [plain, *(form for form in forms if form is not plain)]}
        return plain

    def _plain(self, annotation: Any) -> Schema:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is tuple:
            return {"type": "array", "items": self._value(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self._value(arguments[1])}
        if origin is None and isinstance(annotation, type) and issubclass(annotation, Model):
            self.definitions[annotation.__name__] = self.model(annotation)
            return {"$ref": f"#/$defs/{annotation.__name__}"}
        if annotation in _TYPES:
            return {"type": _TYPES[annotation]}
        return _SCALAR if annotation is str else {}
