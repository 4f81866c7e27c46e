"""The cases of a formula that is more than rows: it declares, indexes, ranks, reshapes or writes its tensors."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import cycle

from opgen.errors import SpecError, unknown
from opgen.frontend.formula import Formula
from opgen.frontend.trace import Requirement
from opgen.frontend.variant import Variant
from opgen.ir.index import ONE, index, symbols_of
from opgen.ir.program import Scatter
from opgen.recipes.formula_cases import LONG_ROW, FormulaCases
from opgen.recipes.indices import Indices
from opgen.recipes.product_cases import tiled_sizes
from opgen.recipes.recipe import CaseSketch, Names, Wishes
from opgen.recipes.sizing import LEADING, Sizes, Sizing
from opgen.recipes.strictness import norm_weights, takes_one_dtype
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema

# No two are equal or small multiples, so that one size cannot pass for another, and derived cases can tell them apart.
_ODD = (5, 3, 7, 11, 13, 17, 19, 23)
_EVEN = (4, 2, 8)
_WIDE_ROW = 5000
_MOST_WORK, _MOST_BENCH_WORK = 140_000, 1 << 22  # elements


class ShapedCases(FormulaCases):
    """Its groups only wish for sizes. Each case's are worked out from those, its arguments and the requirements."""

    def __init__(self, spec: Spec, schema: Schema, formula: Formula) -> None:
        super().__init__(spec, schema, formula)
        self._sizing, self._indices = cache(partial(Sizing, weights=norm_weights(formula.text))), cache(Indices)
        self.sizing = self._sizing(self.variant)
        sizings = [self.sizing, *map(self._sizing, formula.variants)]
        self.sizes = list(dict.fromkeys(name for sizing in sizings for name in sizing.names))
        self.parameters = [name for name in self.sizes if name in formula.scalars]
        self.free = [name for name in self.sizes if name not in self.parameters]
        last = symbols_of(self.sizing.dimensions[self.sizing.main][-1:])
        self.width = next((name for name in last if name in self.free), None)
        uses = [self._indices(sizing, name) for sizing in sizings for name in sizing.variant.tensors]
        self.bounded = {use.name: use for use in reversed(uses) if use.is_bounded and use.name in self.integers}
        self._named: dict[str, Names | None] = {}
        self._check_sizes()

    def _check_sizes(self) -> None:
        """A name that is no size of the formula's may still serve in the spec's own shapes and ranges."""
        cases = self.spec.cases
        groups: list[tuple[CaseGroup, tuple[str | int, ...]]] = [(cases, ("cases",))]
        groups += [(group, ("cases", "groups", place)) for place, group in enumerate(cases.groups)]
        groups += [(group, ("bench", place)) for place, group in enumerate(self.spec.bench)]
        written = repr([group.arguments for group, _ in groups])
        for group, path in groups:
            for name in group.sizes:
                if name not in self.sizes and not re.search(rf"['*\s]{re.escape(name)}'", written):
                    raise SpecError(unknown("size", name, self.sizes), *path, "sizes", name)

    def _tensor_defaults(self, name: str) -> dict[str, object]:
        settings: dict[str, object] = {"shape": [f"{name}.shape"]}
        if use := self.bounded.get(name):
            settings |= {"range": [f"{name}.low", f"{name}.high"], "include": [f"{name}.markers"]}
            settings |= {"distinct": True} if use.is_distinct else {}
        return settings

    def argument_defaults(self) -> Mapping[str, object]:
        return {**super().argument_defaults(), **{name: name for name in self.parameters}}

    def names(self, sketch: CaseSketch) -> Names | None:
        if (key := repr(sketch)) not in self._named:  # each dtype and layout asks again
            try:
                self._named[key] = self._names(sketch)
            except ValueError:
                if not sketch.is_wish:
                    raise
                self._named[key] = None
        return self._named[key]

    def _names(self, sketch: CaseSketch) -> Names:
        sizing = self._sizing(self._variant_of(sketch.values))
        leading, sizes = self._solved(sizing, sketch)
        names = {name: [size] for name, size in sizes.items()}
        for name, dimensions in sizing.dimensions.items():
            names[f"{name}.shape"] = [
                *(leading if sizing.leads(name) else ()),
                *(at.evaluate(sizes) for at in dimensions),
            ]
        numbers = {name: _number(text, sizes) for name, text in sketch.values.items()}
        scalars = {name: number for name, number in numbers.items() if number is not None}
        is_tested = sketch.is_wish and sketch.group != "bench"
        for name in sizing.variant.tensors.keys() & self.bounded:
            use = self._indices(sizing, name)
            low, high = use.bounds(sizes, scalars) if use.is_bounded else (0, 2)
            if low == high and 0 not in names[f"{name}.shape"]:
                raise ValueError(f"no value in `{name}` is a valid index, with these sizes")
            markers = [value for value in use.markers(sizes, scalars) if not low <= value < high]
            if not (markers or use.is_distinct) and use.use and use.is_valid(-1, sizes, scalars):
                markers = [-1]  # which counts from the end
            names |= {f"{name}.low": [low], f"{name}.high": [high], f"{name}.markers": markers * is_tested}
            names |= {f"{name}.rivals": [use.rivals.evaluate(sizes)]} if use.is_distinct else {}
        shape = names[f"{sizing.main}.shape"]
        return names | {"leading": shape[:-1], "last": shape[-1:]}

    def _variant_of(self, values: Mapping[str, object]) -> Variant:
        def holds(name: str, choice: bool) -> bool:
            text = str(values.get(name.rstrip("?"))).capitalize()
            return choice == (values.get(name[:-1], "") != "None" if name.endswith("?") else text == "True")

        variants = (item for item in self.formula.variants if all(holds(*pair) for pair in item.choices.items()))
        return next(variants, self.variant)

    def _solved(self, sizing: Sizing, sketch: CaseSketch) -> tuple[Sequence[int], Sizes]:
        given = {name: _number(sketch.values.get(name), {}) for name in self.parameters}
        fixed = {name: int(number) for name, number in given.items() if number is not None}
        defaults = {name: int(self.usual_scalars[name]) for name in self.parameters if name in self.defaulted}
        wishes = self._wishes(_ODD, 33) | {name: int(self.usual_scalars[name]) for name in self.parameters}
        wishes |= {**sketch.usual, **sketch.sizes}
        fixed = fixed if sketch.is_wish else defaults | dict(sketch.sizes) | fixed
        leading, more = self._leading(sizing, sketch)
        more += self._room_for_indices(sizing, () if sketch.is_wish else fixed)
        wishes |= fixed | {LEADING: math.prod(leading)}
        sizes = sizing.solved(wishes, fixed, more)
        most = _MOST_BENCH_WORK if sketch.group == "bench" else _MOST_WORK
        while sketch.is_wish and sizing.work(sizes) > most:
            largest = max((name for name in sizing.names if name in self.free), key=wishes.__getitem__, default=None)
            if largest is None or wishes[largest] < 3:
                break
            wishes[largest] = wishes[largest] // 2 | wishes[largest] % 2
            sizes = sizing.solved(wishes, fixed, more)
        return leading, sizes

    def _room_for_indices(self, sizing: Sizing, fixed: Collection[str]) -> Iterator[Requirement]:
        """A size that the spec gives stands, since the formula may reach more places than it shows."""
        for name in (name for name in sizing.variant.tensors if name in sizing.trace.index_uses):
            indices, size = self._indices(sizing, name), sizing.plain(sizing.trace.index_uses[name].size)
            if not set(symbols_of([size])).issubset(fixed):
                needed = [ONE, indices.rivals] if indices.is_distinct else [ONE]
                yield from (Requirement(count, size, False, name, "require") for count in needed)

    def _leading(self, sizing: Sizing, sketch: CaseSketch) -> tuple[Sequence[int], list[Requirement]]:
        """And what the case's shape asks of the sizes."""
        if sketch.is_wish or sketch.shape is None:
            usual = sketch.shape if sketch.shape is not None else _ODD[:1]
            return usual if sizing.has_leading and not self._forbids_leading(sizing) else (), []
        dimensions, shape = sizing.dimensions[sizing.main], sketch.shape
        cut = len(shape) - len(dimensions)
        if cut < 0 or (cut and not sizing.has_leading):
            wanted = ", ".join([LEADING] * sizing.has_leading + list(map(str, dimensions)))
            raise ValueError(f"a shape is that of `{sizing.main}`, [{wanted}], and {list(shape)} has another rank")
        subject = f"{sizing.main}.shape"
        pairs = zip(dimensions, shape[cut:], strict=True)
        return shape[:cut], [Requirement(size, index(own), True, subject, "require") for size, own in pairs]

    def _forbids_leading(self, sizing: Sizing) -> bool:
        """An undeclared tensor that is written into a declared one has no more dimensions than that."""
        return not all(map(sizing.leads, sizing.variant.written)) and not any(
            map(sizing.leads, sizing.trace.index_uses)
        )

    def _wishes(self, others: Sequence[int], width: int) -> Sizes:
        sizes = dict(zip((name for name in self.free if name != self.width), cycle(others)))
        return sizes | ({self.width: width} if self.width else {})

    def _group(self, name: str, leading: Sequence[int], sizes: Sizes, **keys: object) -> Wishes:
        each = {name: [size] for name, size in sizes.items()}
        return Wishes.model_validate({"name": name, "shapes": [list(leading)], "sizes": each, **keys})

    def groups(self) -> Sequence[CaseGroup]:
        odd, small = self._wishes(_ODD, 37), self._wishes(_ODD, 9)
        tensors = list(self.variant.tensors)

        def each(**settings: object) -> dict[str, object]:
            return dict.fromkeys(tensors, settings)

        groups = [
            *(self._group("dense", *sized) for sized in self._dense()),
            *(self._group("empty", *sized, dtypes=self.spec.dtypes[:1]) for sized in self._empty(small)),
            self._group("draws", [5], self._wishes(_ODD, 24), seeds=3),
            self._group("special", [12], self._wishes((12, *_ODD[1:]), 17), arguments=each(special=True)),
            self._group("padded", [3, 5], small, arguments=each(layout="padded")),
            self._group("transposed", [7], self._wishes(_ODD, 18), arguments=each(layout="transposed")),
            self._group("strided", [2, 3, 4], small, arguments=each(layout="sliced") | self._expanded(tensors)),
        ]
        if narrow := {name: {"dtype": "int32"} for name in self.integers if name not in self.fixed_dtypes}:
            groups.append(self._group("int32", [3], odd, arguments=narrow))
        if promoted := self._promoted(tensors):
            groups.append(self._group("promoted", [3], odd, dtypes=self.spec.dtypes[:1], arguments=promoted))
        if unusual := self.unusual_scalars:
            groups.append(self._group("scalars", [3], odd, arguments=unusual))
        for values in (_ODD[1:], _EVEN) if self.parameters else ():
            groups.append(self._group("sizes", [3], small | dict(zip(self.parameters, cycle(values)))))
        products = list(tiled_sizes(self.variant, self.free))
        groups += [self._group("tiles", [2], sizes) for sizes in products]
        for arguments in self.other_variants():
            sized = [*self._dense()[:4], *(([2], sizes) for sizes in products[:3])]
            groups += [self._group("variant", *item, arguments=arguments) for item in sized]
        return groups

    def _dense(self) -> list[tuple[Sequence[int], Sizes]]:
        is_reduced = any(node.bound for node in self.variant.forward.nodes)
        first = next((name for name in self.free if name != self.width), None)
        tall = {first: 67} if first and not self.sizing.has_leading else {}
        return [
            ([3, 2], self._wishes(_ODD, 37)),
            ([1], dict.fromkeys(self.sizes, 1)),
            ([2, 5], self._wishes(_EVEN, 128)),
            ([2], self._wishes((2, 1, 1, 1, 1, 1, 1, 1), LONG_ROW if is_reduced else _WIDE_ROW)),
            ([], self._wishes(_ODD[1:], 7)),
            ([67], self._wishes(_ODD, 100) | tall),
        ]

    def _empty(self, usual: Sizes) -> Iterator[tuple[Sequence[int], Sizes]]:
        """Where the formula needs elements, the wish is not granted."""
        if self.sizing.has_leading:
            yield [0], usual
        yield from (([2], usual | {name: 0}) for name in self.free)

    def _expanded(self, tensors: Sequence[str]) -> dict[str, object]:
        kept = {*self.formula.written, *(name for name, use in self.bounded.items() if use.is_distinct)}
        return {name: {"layout": "expanded"} for name in [name for name in tensors[1:] if name not in kept][-1:]}

    def _promoted(self, tensors: Sequence[str]) -> dict[str, object]:
        """Torch takes one dtype alone where it scatters."""
        floats = [name for name in tensors if name not in (*self.integers, *self.fixed_dtypes)]
        program = self.variant.forward
        scatters = any(isinstance(effect, Scatter) for effect in program.effects) or any(
            at.operands for store in program.stores for at in store.place.operands
        )
        is_possible = (
            floats[1:]
            and "float32" in self.spec.dtypes[1:]
            and not (scatters or self.formula.multiplies or takes_one_dtype(self.formula.text))
        )
        return {floats[-1]: {"dtype": "float32"}} if is_possible else {}

    def bench_groups(self) -> Sequence[CaseGroup]:
        sizing = self.sizing
        first = [] if sizing.has_leading else [name for name in self.free if name != self.width][:1]
        tables = symbols_of(sizing.plain(item.use.size) for item in self.bounded.values() if item.use)
        wishes = (
            self._wishes([8], 1024) | dict.fromkeys(first, 512) | {name: 1024 for name in tables if name in self.free}
        )
        leading = [512] if sizing.dimensions[sizing.main] else [512, 1024]
        return [self._group("bench", leading, wishes)]


def _number(text: object, sizes: Sizes) -> float | None:
    """None for what is no number."""
    try:
        number = float({"True": 1, "False": 0, **sizes}.get(str(text), str(text)))
    except ValueError:
        return None
    return int(number) if number.is_integer() else number
