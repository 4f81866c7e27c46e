"""Groups of cases, multiplied out into the single cases that tests, golden data and benchmarks run."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from opgen.errors import KeyPath, SpecError, unknown
from opgen.naming import FLOAT8_DTYPES, FLOATING_DTYPES
from opgen.recipes.recipe import CaseSketch, Names, Recipe, Wishes
from opgen.spec.cases import ArgumentCase, CaseGroup, TensorCase
from opgen.spec.schema import Argument
from opgen.spec.values import dtype_name, one_of

MOST_CASES = 5000

Case = dict[str, Any]
_Settings = dict[str, Any]
_FLOATS = (*FLOATING_DTYPES, *FLOAT8_DTYPES)
_USUAL_ITEMS = 3
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")


def checked_cases(recipe: Recipe) -> list[Case]:
    own = recipe.spec.cases
    groups: list[tuple[CaseGroup, KeyPath]] = [(group, ("cases",)) for group in recipe.case_groups()]
    groups += [(own, ("cases",))] if own.shapes or own.sizes else []
    groups += [(group, ("cases", "groups", index)) for index, group in enumerate(own.groups)]
    return _Expander(recipe).cases(groups)


def bench_cases(recipe: Recipe) -> list[Case]:
    groups = [(group, ("bench", index)) for index, group in enumerate(recipe.spec.bench or recipe.bench_groups())]
    return _Expander(recipe).cases(groups)


class _Expander:
    """An argument's settings come in layers: the recipe's defaults, then `cases.arguments`, then the group's own."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.spec = recipe.spec
        self.defaults = CaseGroup.model_validate({"arguments": recipe.argument_defaults()}).arguments
        self.pieces = {name: _pieces(options[0]) for name, options in self.defaults.items()}
        self._check_names(self.spec.cases, ("cases",))
        # A name that a group leaves open takes its first size from the spec, or else from the recipe's own groups.
        sized = [*reversed(recipe.case_groups()), self.spec.cases]
        firm = (group for group in sized if not isinstance(group, Wishes))
        self.sizes = {name: size for group in firm for name, sizes in group.sizes.items() for size in sizes[:1]}

    def cases(self, groups: Sequence[tuple[CaseGroup, KeyPath]]) -> list[Case]:
        cases: dict[str, Case] = {}
        for group, path in groups:
            self._check_names(group, path)
            try:
                cases |= {case["id"]: case for case in self._expand(group, MOST_CASES - len(cases))}
            except ValueError as error:
                raise SpecError(str(error), *path) from None
        return list(cases.values())

    def _check_names(self, group: CaseGroup, path: KeyPath) -> None:
        names = [argument.name for argument in self.recipe.schema.arguments]
        for name in group.arguments:
            if name not in names:
                raise SpecError(unknown("argument", name, names), *path, "arguments", name)

    def _options(self, name: str, group: CaseGroup) -> list[_Settings]:
        options: list[_Settings] = [{}]
        own = {} if group is self.spec.cases else group.arguments  # laid over itself, its first option would leak
        for layer in (self.defaults, self.spec.cases.arguments, own):
            if name in layer:
                options = [_overlaid(options[0], _settings(option)) for option in layer[name]]
        return options

    def _expand(self, group: CaseGroup, room: int) -> Iterator[Case]:
        arguments = self.recipe.schema.arguments
        sizes, is_wish = group.sizes, isinstance(group, Wishes)
        dtypes = [dtype for dtype in self.spec.dtypes if dtype in (group.dtypes or self.spec.dtypes)]
        options = [self._options(argument.name, group) for argument in arguments]
        axes: list[Sequence[Any]] = [dtypes, group.shapes or [None], range(group.seeds), *sizes.values(), *options]
        if math.prod(map(len, axes)) > room:
            raise ValueError(f"the cases multiply out to more than the limit of {MOST_CASES}")
        for dtype, shape, seed, *rest in product(*axes):
            chosen = list(zip(arguments, rest[len(sizes) :], strict=True))
            texts = {item.name: settings["value"] for item, settings in chosen if "value" in settings}
            sketch = CaseSketch(group.name, is_wish, shape, dict(zip(sizes, rest, strict=False)), self.sizes, texts)
            if (names := self.recipe.names(sketch)) is None:
                continue
            filler = _Filler(dtype, names, self.pieces)
            values = {item.name: filler.fill(item, settings) for item, settings in chosen}
            # The digest keeps an id, and so its random inputs, the same when other cases come and go.
            digest = hashlib.sha256(json.dumps([values, seed]).encode()).hexdigest()[:6]
            shapes = [item["shape"] for item in values.values() if isinstance(item, dict) and "shape" in item]
            own = [*names["leading"], *names["last"]]
            label = "x".join(map(str, own if own or shape is not None or not shapes else shapes[0])) or "scalar"
            yield {"id": f"{group.name}-{dtype}-{label}-{digest}", "dtype": dtype, "draw": seed, "arguments": values}


def _settings(option: TensorCase) -> _Settings:
    return {key: getattr(option, key) for key in option.model_fields_set}


def _overlaid(lower: _Settings, upper: _Settings) -> _Settings:
    """A shape makes a tensor of an optional argument that a lower layer leaves as None."""
    return {key: value for key, value in lower.items() if key != "value" or "shape" not in upper} | upper


def _check_distinct(name: str, count: int, pool: range, included: Sequence[float], layout: object) -> None:
    if layout == "expanded":
        raise ValueError(f"an `expanded` tensor repeats its values, so `{name}` cannot be `distinct` too")
    if count > (room := len(pool) - sum(int(value) in pool for value in set(included) if math.isfinite(value))):
        raise ValueError(f"`{name}` needs {count} distinct values, and its range has {room} to draw from")


def _pieces(default: ArgumentCase) -> int:
    """A recipe gives a tensor that it cuts up a shape that ends in a multiple, such as `2*last`."""
    factor = re.fullmatch(r"(\d+)\*last", default.shape[-1] if default.shape else "")
    return int(factor[1]) if factor else 1


class _Filler:
    """Turns the text of a spec into the values of one case."""

    def __init__(self, dtype: str, names: Names, pieces: Mapping[str, int]) -> None:
        self.dtype = dtype
        self.pieces = pieces
        self.names = names

    def fill(self, argument: Argument, settings: _Settings) -> object:
        if argument.type.base == "Tensor" and "value" not in settings:
            if argument.type.is_optional and not settings:
                return None
            return self._tensors(argument, settings) if argument.type.is_list else self._tensor(argument, settings)
        if "value" not in settings:
            if argument.python_default is None and not argument.type.is_optional:
                raise ValueError(f"`cases.arguments` must give a value for `{argument.name}`, which has no default")
            settings = {"value": (argument.python_default or "None").removeprefix("torch.")}
        elif len(settings) > 1 and argument.type.base != "Tensor":
            raise ValueError(f"`{argument.name}` is no tensor, so it takes a value and nothing else")
        try:
            return self._value(argument, settings["value"])
        except (ValueError, TypeError):
            raise ValueError(f"`{settings['value']}` is no value for `{argument.type} {argument.name}`") from None

    def _tensors(self, argument: Argument, settings: _Settings) -> list[dict[str, object]]:
        """The keys beside `items` hold for each of them."""
        shared = {key: item for key, item in settings.items() if key != "items"}
        items = [{}] * _USUAL_ITEMS if settings.get("items") is None else map(_settings, settings["items"])
        return [self._tensor(argument, shared | item) for item in items]

    def _tensor(self, argument: Argument, settings: _Settings) -> dict[str, object]:
        if "items" in settings:
            raise ValueError(f"`items` are the tensors of a list, and `{argument.name}` is one tensor")
        dtype = settings.get("dtype", self.dtype)
        usual = ("-3", "3") if dtype in _FLOATS else ("0", "2" if dtype == "bool" else "100")
        low, high = (self._number(bound) for bound in settings.get("range", usual))
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"the range of `{argument.name}` must run from a lower number to a higher one")
        shape = [size for text in settings.get("shape", ("leading", "last")) for size in self._sizes(text)]
        if any(size < 0 for size in shape):
            raise ValueError(f"the shape of `{argument.name}` has a negative size")
        if (pieces := self.pieces.get(argument.name, 1)) > 1 and (not shape or shape[-1] % pieces):
            cause = f"`{argument.name}` is cut into {pieces} equal pieces, which the shape {shape} does not allow"
            raise ValueError(f"{cause}; end its shape in `{pieces}*last`")
        extras = {key: settings[key] for key in ("layout", "special", "distinct") if settings.get(key)}
        texts = (str(item) for text in settings.get("include") or () for item in self.names.get(text, [text]))
        if included := [self._included(argument, text, dtype) for text in texts]:
            extras["include"] = included
        if extras.get("distinct"):
            count = math.prod(self.names.get(f"{argument.name}.rivals", shape))
            _check_distinct(argument.name, count, range(int(low), int(high)), included, extras.get("layout"))
        return {"shape": shape, "dtype": dtype, "range": [low, high], **extras}

    def _included(self, argument: Argument, text: str, dtype: str) -> float:
        number = self._number(re.sub(r"\.(inf|nan)", r"\1", text.lower()) if "." in text else text)
        if dtype not in _FLOATS and not isinstance(number, int):
            raise ValueError(f"`{argument.name}` is {dtype}, so it cannot include `{text}`")
        return number

    def _sizes(self, text: str) -> list[int]:
        """A number, a name, or a multiple of a name such as `2*last`."""
        if re.fullmatch(r"-?\d+", text):
            return [int(text)]
        factor, _, name = (part.strip() for part in text.rpartition("*"))
        if name not in self.names or not (factor or "1").isdecimal():
            raise ValueError(unknown("size", text, [name for name in self.names if "." not in name]))
        return [int(factor or 1) * size for size in self.names[name]]

    def _number(self, text: str) -> float:
        try:
            return int(text) if re.fullmatch(r"-?\d+", text) else float(text)
        except ValueError:
            return math.prod(self._sizes(text))

    def _value(self, argument: Argument, value: Any) -> object:
        if value == "None" and argument.type.is_optional:
            return None
        if not argument.type.is_list:
            return self._item(argument.type.base, value)
        items = value if isinstance(value, list) else re.findall(r"[^\s,()\[\]]+", value)
        if argument.type.base in ("int", "SymInt"):
            return [size for item in items for size in self._sizes(item)]
        return [self._item(argument.type.base, item) for item in items]

    def _item(self, kind: str, text: str) -> object:
        match kind:
            case "int" | "SymInt":
                (size,) = self._sizes(text)
                return size
            case "float":
                return float(self._number(text))
            case "Scalar":
                return self._number(text)
            case "bool":
                return one_of("truth value", ("True", "False"), str(text)) == "True"
            case "str":
                return str(text).strip("'\"")
            case "ScalarType":
                return {"constant": self.dtype if text == "dtype" else dtype_name(str(text))}
            case "Device":
                return {"device": one_of("device", ("device",), str(text))}
            case "MemoryFormat":
                return {"constant": one_of("memory format", _MEMORY_FORMATS, str(text))}
        raise ValueError(kind)
