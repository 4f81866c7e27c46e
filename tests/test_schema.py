"""The schema parser, held against torchgen and against torch's own parser."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from torchgen.model import FunctionSchema

from opgen.errors import TextError
from opgen.spec.schema import parse_schema


@pytest.fixture(scope="module")
def aten_schemas():
    path = Path(find_spec("torchgen").origin).parent / "packaged/ATen/native/native_functions.yaml"
    schemas = re.findall(r"^- func: (.*)$", path.read_text("utf-8"), re.MULTILINE)
    assert len(schemas) > 2000
    return schemas


def test_every_aten_schema_means_what_torchgen_says(aten_schemas):
    for text in aten_schemas:
        ours, theirs = parse_schema(text), FunctionSchema.parse(text)
        positional = len(theirs.arguments.flat_positional)
        assert str(ours) == text
        assert (ours.name, ours.overload) == (str(theirs.name.name), theirs.name.overload_name)
        assert [
            (item.name, item.type.base + item.type.suffix, item.default, item.type.is_written, item.keyword_only)
            for item in ours.arguments
        ] == [
            (item.name, str(item.type), item.default, item.is_write, index >= positional)
            for index, item in enumerate(theirs.arguments.flat_all)
        ], text
        assert [(item.name or None, item.type.base + item.type.suffix) for item in ours.results] == [
            (item.name, str(item.type)) for item in theirs.returns
        ], text


def test_every_aten_default_has_the_value_that_torch_gives_it(aten_schemas):
    import torch

    for text in aten_schemas:
        for ours, theirs in zip(parse_schema(text).arguments, torch._C.parse_schema(text).arguments, strict=True):
            if ours.default is None:
                continue
            value, expected = eval(ours.python_default, {"torch": torch}), theirs.default_value
            if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
                continue  # torch reports these as the numbers of their enumerations
            if isinstance(expected, list):  # `int[2] stride=1` stands for [1, 1]
                value = list(value) if isinstance(value, tuple) else [value] * len(expected)
            assert value == expected, text


@pytest.mark.parametrize("value", ["info", "a, b)", "it's", "x_format", "inf"])
def test_a_text_default_stays_as_typed(value):
    (argument,) = parse_schema(f'f(str mode="{value}") -> Tensor').arguments
    assert eval(argument.python_default) == value


def test_spacing_is_free():
    text = " f ( Tensor x,Tensor? y = None ,* , float a =1e-6 )->( Tensor,Tensor b ) "
    assert str(parse_schema(text)) == "f(Tensor x, Tensor? y=None, *, float a=1e-6) -> (Tensor, Tensor b)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("^f Tensor x", "a name and `\\(`"),
        ("f(^Tensr x) -> Tensor", "did you mean `Tensor`"),
        ("f(^tensor x) -> Tensor", "did you mean `Tensor`"),
        ("f(Tensor^) -> Tensor", "the argument's name"),
        ("f(Tensor x ^Tensor y) -> Tensor", "`,` or `\\)`"),
        ("f(Tensor x, ^Tensor x) -> Tensor", "two arguments called `x`"),
        ("f(Tensor x)^", "`->`"),
        ("f(Tensor x) -> Tensor^, Tensor", "parentheses"),
    ],
)
def test_an_error_points_at_its_character(text, message):
    with pytest.raises(TextError, match=message) as error:
        parse_schema(text.replace("^", ""))
    assert error.value.offset == text.index("^")


SCALARS = [
    *(f"float a={value}" for value in ["1", "1.", ".5", "+1.5", "-1e-6", "1E3", "1e999", "1_0", "1j", "0x10", "inf"]),
    *(f"int a={value}" for value in ["-3", "007", "1.5", "True", "99999999999999999999"]),
    *(f"Scalar a={value}" for value in ["2", "0.5", "True", "'x'", "None", "other_format"]),
    *(f"str a={value}" for value in ["1", "'x'", '"x"', "None"]),
    *(f"int[] a={value}" for value in ["[]", "[1,2]", "1", "[1.5]", "['x']", "None"]),
    *("int[2] a=1", "int[]? a=None", "float[] a=[0.5]", "bool a=1", "bool[2] a=[True,False]", "Tensor? a=1"),
    *("ScalarType a=float", "ScalarType a=half", "ScalarType? a=None", "Device a=1", "MemoryFormat a=no_format"),
    *("MemoryFormat a=contiguous_format", "Layout a=strided", "int?? a", "DimVector a", "ConstQuantizerPtr a"),
]


def test_torch_takes_every_schema_that_a_spec_may_have(project):
    """Otherwise a package would be generated that cannot be imported."""
    import torch

    from opgen.errors import InputError
    from opgen.spec.base import validate
    from opgen.spec.document import parse_document
    from opgen.spec.model import Spec
    from opgen.workspace.workspace import Workspace

    context, accepted, faults = {"profiles": Workspace.find(project.root).profiles}, [], []
    for scalar in SCALARS:
        text = f"name: f\nschema: |\n  f(Tensor x, {scalar}) -> Tensor\nplatforms: [cpu]\n"
        try:
            schema = validate(Spec, parse_document(project.root / "f.yaml", text), context).signature
        except InputError:
            continue
        accepted.append(scalar)
        try:
            torch._C.parse_schema(str(schema))
            eval(schema.arguments[1].python_default or "None", {"torch": torch})
        except Exception as error:
            faults.append(f"{scalar}: {str(error).strip()[:80]}")
    assert not faults
    assert {"float a=1.", "float a=-1e-6", "int a=-3", "str a='x'", "int[2] a=1", "int[]? a=None"} <= set(accepted)
