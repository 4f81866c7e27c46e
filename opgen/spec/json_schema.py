"""The JSON Schema of a spec, for editors. It allows the short forms that the models' validators accept."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from opgen.spec.model import Spec
from opgen.spec.profile import Profiles
from opgen.spec.values import DTYPE_ALIASES, DTYPES, dtype_name, one_of

SCHEMA_FILE = "spec.schema.json"

_SCALAR = ["string", "number", "boolean"]  # each is read as the text that was typed


def spec_schema(profiles: Profiles) -> str:
    schema = Spec.model_json_schema(schema_generator=_Generator)
    names = [*sorted(profiles), *sorted(alias for profile in profiles.values() for alias in profile.aliases)]
    entry = {"$ref": "#/$defs/PlatformEntry"}
    entries = {name: {**entry, "description": profiles.named(name).title} for name in names}
    schema["properties"]["platforms"] = {
        "description": Spec.model_fields["platforms"].description,
        "anyOf": [
            {"type": "object", "properties": entries, "additionalProperties": entry, "minProperties": 1},
            {"type": "array", "items": {"type": _SCALAR, "examples": names}, "minItems": 1},
        ],
    }
    head = {"$schema": _Generator.schema_dialect, "title": "opgen operator spec"}
    return json.dumps({**head, **schema, "type": "object"}, indent=2) + "\n"


def _words(words: list[str], prefix: str = "") -> JsonSchemaValue:
    """An editor offers the words, and accepts them in any case. JSON Schema's patterns have no flag for that."""
    forms = ("".join(f"[{item}{item.swapcase()}]" if item.isalpha() else item for item in word) for word in words)
    return {"anyOf": [{"enum": words}, {"type": "string", "pattern": f"^{prefix}({'|'.join(forms)})$"}]}


class _Generator(GenerateJsonSchema):
    """Each method is pydantic's hook for one kind of value."""

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().model_schema(schema)
        result.pop("title", None)
        return {**result, "type": ["object", "null"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A key with nothing after it means the default."""
        inner = self.generate_inner(schema["schema"])
        return {"anyOf": [*inner.get("anyOf", [inner]), {"type": "null"}]}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "object", "additionalProperties": self.generate_inner(schema["values_schema"])}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().str_schema(schema), "type": _SCALAR}

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": _SCALAR}

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        function = schema["function"]["function"]
        if function is dtype_name:
            return _words([*DTYPES, *DTYPE_ALIASES], prefix=r"(torch\.)?")
        if getattr(function, "func", None) is one_of:
            return _words(list(function.args[1]))
        return super().function_after_schema(schema)

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """A validator that runs first expands a short form: a size with its unit, or one value for a list."""
        inner = self.generate_inner(schema["schema"])
        if "json_schema_input_schema" in schema:
            return super().function_before_schema(schema)
        if inner.get("type") == "integer":
            return {"type": ["integer", "string"]}
        return {"anyOf": [inner, inner["items"], {"type": "string"}]} if inner.get("type") == "array" else inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
