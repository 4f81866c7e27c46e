"""An operator's spec."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator

from opgen.errors import TextError, unknown
from opgen.frontend.declarations import Declaration, parse_declaration
from opgen.frontend.formula import Formula
from opgen.frontend.reading import ReadingOptions, parse_formula
from opgen.naming import check_argument_name, check_operator_name
from opgen.spec.author import Author, parse_author
from opgen.spec.base import Model
from opgen.spec.cases import CaseGroup, Cases, Tolerance
from opgen.spec.parameters import literal, parameter_of, usual_parameters
from opgen.spec.profile import Profiles
from opgen.spec.schema import Argument, Schema, parse_schema
from opgen.spec.values import Bytes, Count, Dtypes, KernelKind, as_list, byte_count, choice


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"`{key}` takes text; put it in quotes")
    return value


def _schema(value: Any) -> Schema:
    text = _text(value, "schema")
    schema = parse_schema(text)
    after_default = False
    for argument in schema.arguments:
        try:
            _check_argument(argument, after_default and not argument.keyword_only)
        except ValueError as error:
            place = re.search(rf"(?<=[\s\])?]){re.escape(argument.name)}\b", text)
            raise TextError(str(error), place.start() if place else 0) from None
        after_default = argument.python_default is not None
    return schema


def _check_argument(argument: Argument, needs_default: bool) -> None:
    check_argument_name(argument.name)
    if argument.python_default is None and needs_default:
        raise ValueError(f"`{argument.name}` needs a default, since an argument before it has one")


def _tensor_name(text: str, info: ValidationInfo) -> str:
    schema = info.data.get("signature")
    if schema and text not in (names := [argument.name for argument in schema.tensors]):
        raise ValueError(unknown("tensor argument", text, names))
    return check_argument_name(text)


def _declaration(value: Any) -> Declaration:
    return parse_declaration(value if isinstance(value, str) else "")


def _formula(value: Any, info: ValidationInfo) -> Formula | None:
    text, schema = _text(value, "formula"), info.data.get("signature")
    if "tensors" not in info.data or "when" not in info.data:  # its own error is the one to read
        return None
    declared = info.data["tensors"]
    if schema and schema.is_override:
        parameters = usual_parameters(schema, declared, info.data["when"])
        return parse_formula(text, parameters, declared, ReadingOptions(is_override=True))
    return parse_formula(text, schema and {item.name: parameter_of(item) for item in schema.arguments}, declared)


def _values(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) for item in items):
        raise ValueError("write one value or a list of them, as in `[none, tanh]`; a value that is a list needs quotes")
    return tuple(items)


def _checked_conditions(when: dict[str, tuple[str, ...]], info: ValidationInfo) -> dict[str, tuple[str, ...]]:
    schema = info.data.get("signature")
    for name, texts in when.items():
        if schema and schema.is_override and (argument := schema.argument(name)):
            for text in texts:
                literal(argument, text)
    return when


def _overload(text: str) -> str:
    return _operator(text if "::" in text else f"aten::{text}").removesuffix(".default")


def _platform(text: str, info: ValidationInfo) -> str:
    profiles: Profiles = (info.context or {})["profiles"]
    return profiles.named(text).name


def _operator(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", text, re.ASCII):
        raise ValueError(f"{text!r} is no operator; write it as `aten::index_select` or `aten::softmax.int`")
    return text


def _category(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", text):
        raise ValueError(f"{text!r} is no category; write one folder's name, such as `activation`, `norm` or `index`")
    return text


def _memory_size(value: Any) -> int | None:
    return None if str(value).strip().lower() == "query" else byte_count(value)


class Delegate(Model):
    """The vendor's operators that a `delegate` kernel calls."""

    forward: Annotated[str, AfterValidator(_operator)] = Field(description="Such as `aten::index_select`.")
    backward: Annotated[str, AfterValidator(_operator)] | None = Field(None, description="Its gradient operator.")


class Tiling(Model):
    block: Count | None = Field(None, description="Elements in a tile.")
    buffers: Count | None = Field(None, description="Copies of each value that pipelining keeps.")
    programs: Count | None = Field(None, description="The most programs in one launch.")
    elements_per_warp: Count | None = Field(None, description="Sets `num_warps`, where the profile does.")


class OnChipMemory(Model):
    size: Annotated[int | None, PlainValidator(_memory_size)] = Field(None, description="A size, or `query`.")
    reserve: Bytes | None = Field(None, description="By default the profile's, or nothing when `size` is a figure.")


class PlatformEntry(Model):
    """Every setting defaults from the platform's profile."""

    kernel: KernelKind | None = Field(
        None, description="By default the first that the profile prefers and the recipe has."
    )
    dispatch_key: str | None = Field(None, description="The profile's key that tests and documents use.")
    dtypes: Dtypes | None = Field(None, description="A subset of the operator's dtypes.")
    tiling: Tiling = Field(default_factory=Tiling, description="The size and number of tiles.")
    ub: OnChipMemory = Field(default_factory=OnChipMemory, description="The on-chip memory that tiles may use.")
    delegate: Delegate | None = Field(None, description="In place of the spec's `delegate`.")
    notes: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field((), description="Shown in PLATFORM.md.")
    author: Annotated[Author, PlainValidator(parse_author, json_schema_input_type=str)] | None = Field(
        None, description="Who made the port, as `<handle>-YYYY-MM-DD-<slug> <e-mail>`."
    )


class Spec(Model):
    format: Annotated[int, Field(ge=1, le=1)] = Field(1, description="The version of this file's format.")
    name: Annotated[str, AfterValidator(check_operator_name)] = Field(description="The same as the file's name.")
    short_name: Annotated[str, AfterValidator(check_operator_name)] | None = Field(
        None, description="What FlagOS-OP has for the name in `<name>_aten` and `A1_<NAME>_COUNT_FILE`, if it differs."
    )
    summary: str = Field("", description="One sentence, for documents and docstrings.")
    signature: Annotated[Schema, PlainValidator(_schema)] | None = Field(
        None, alias="schema", description="A PyTorch schema. A name that starts with `aten::` overrides that operator."
    )
    tensors: dict[
        Annotated[str, AfterValidator(_tensor_name)], Annotated[Declaration, PlainValidator(_declaration)]
    ] = Field({}, description="The dtype and sizes of each tensor that the formula needs them of: `int[tokens]`.")
    when: Annotated[
        dict[str, Annotated[tuple[str, ...], PlainValidator(_values)]], AfterValidator(_checked_conditions)
    ] = Field({}, description="For a formula that overrides an aten operator: the values of arguments that it serves.")
    formula: Annotated[Formula, PlainValidator(_formula)] | None = Field(
        None, description="Torch code: statements, and then the results unless it only writes to its arguments."
    )
    overloads: Annotated[tuple[Annotated[str, AfterValidator(_overload)], ...], BeforeValidator(as_list)] = Field(
        (), description="The aten operator's other overloads that the same kernel serves, such as `add_.Tensor`."
    )
    numbers: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="The arguments of an override that its kernels also take as Python numbers, whole or not."
    )
    backward: Annotated[str, choice("backward", ("fused", "native"))] = Field(
        "fused", description="Whether an override's formula gets a backward kernel, or keeps torch's own autograd."
    )
    recipe: str | None = Field(None, description="For an operator that is no formula.")
    roles: dict[str, str] = Field({}, description="Which argument plays each of the recipe's roles.")
    delegate: Delegate | None = Field(None, description="The operators that a `delegate` kernel calls.")
    no_gradient: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="The tensor arguments of a new operator that are constants to autograd."
    )
    replaces: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="The layers that `patch` may put it in: names of classes, or places such as `gated_mlp`."
    )
    differences: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="The ways in which an override differs from the native operator. Its README lists them."
    )
    unregistrable: str = Field("", description="Why `register_a1` refuses this aten operator, if it does.")
    dtypes: Dtypes = Field(("float16", "bfloat16", "float32"), description="The dtypes to generate and test for.")
    platforms: dict[Annotated[str, AfterValidator(_platform)], PlatformEntry] = Field(
        description="Each platform's name, with any settings that differ from its profile."
    )
    category: Annotated[str, AfterValidator(_category)] | None = Field(
        None, description="The folder under `experimental/` in CANN ops-nn that an Ascend C kernel belongs in."
    )
    cases: Cases = Field(default_factory=Cases, description="Your own test cases, beside the recipe's.")
    tolerance: Tolerance = Field(default_factory=Tolerance, description="How close to the reference a result must be.")
    bench: Annotated[tuple[CaseGroup, ...], BeforeValidator(as_list)] = Field((), description="The cases to time.")

    @field_validator("tensors")
    @classmethod
    def _check_size_names(cls, declared: dict[str, Declaration], info: ValidationInfo) -> dict[str, Declaration]:
        arguments = schema.arguments if (schema := info.data.get("signature")) else ()
        taken = {*declared, *(argument.name for argument in arguments if parameter_of(argument).kind != "int")}
        if clash := next((name for item in declared.values() for name in item.symbols if name in taken), None):
            raise ValueError(f"`{clash}` names a size, and also an argument that is no `int`; rename the size")
        return declared

    @field_validator("platforms", mode="before")
    @classmethod
    def _check_platform_names(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = dict.fromkeys(value)
        if not isinstance(value, dict):
            return value
        if not value:
            raise ValueError("`platforms` is empty; list at least one, such as `cpu:`")
        spellings: dict[str, str] = {}
        for text in value:
            try:
                name = _platform(text, info)
            except ValueError:
                continue  # reported at the key itself
            if spellings.setdefault(name, text) != text:
                raise ValueError(f"`{spellings[name]}` and `{text}` are the same platform; keep one")
        return value
