"""Seeded random programs over the whole language.

Each statement is tried in torch on two samples, whose sizes all differ, and stays only if both take it. What jumps or
has a kink, such as a comparison or a maximum, is applied only to values that float32 holds exactly.
"""

import random
import re
from dataclasses import dataclass

import torch
from oracle import NAMES, Program, make

_SAMPLES = [{"a": 3, "b": 5, "c": 7, "_": (2,)}, {"a": 7, "b": 4, "c": 5, "_": (1, 2)}]
_SIZES = [
    "a",
    "b",
    "c",
    "1",
    "2",
    "3",
    "4",
    "2*a",
    "2*b",
    "2*c",
    "a*b",
    "b*c",
    "a*c",
    "a+b",
    "b+c",
    "a+c",
    "a+1",
    "b+1",
]
_SIZE_OF = {tuple(eval(size, dict(sample)) for sample in _SAMPLES): size for size in _SIZES}
_MOST_ELEMENTS, _LARGEST_VALUE = 700, 300

# Each form has its weight, its letters and its text. The letters say what `{x}` must be, and what becomes of it:
# f floating, i an integer, b a truth value, n any number; e exact; ~ the result is inexact; = it is a statement.
# `{y}` and `{z}` are like `{x}` and broadcast with it, and `{p}` is a condition that does. `{d}` and `{e}` are two of
# its dimensions, `{n}` is the size of the first, and `{at}` starts a subscript of it. `a|b` in brackets is a choice.
POINTWISE = """
8 n  {x} <+|-|*> {y}
3 n  {x} <+|-|*> <2|-3|0.5|-1.25|scale|count>
1 n  <1 - |-|2 * |count - >{x}
2 f~ {x} / ({y} * {y} + <1|0.5|scale>)
1 fe~ <sin|cos>({x})
3 f~ <erf|tanh|sigmoid|silu|F.gelu|F.softplus|torch.tanh>({x})
2 f~ <exp|expm1|exp2|cosh>(tanh({x}))
2 n~ <log|log1p|sqrt|rsqrt|reciprocal|log2>({x} * {x} + scale)
1 f~ ({x} * {x} + 0.5) ** <-1|0.5|1.5|scale|tanh({y})>
1 n  <{x} ** 2|{x}.pow(3)|{x}.square()|{x} / 2|{x} / 4.0|{x}.clone()|{x}.detach() + {y}>
1 f  <lerp({x}, {y}, 0.25)|addcmul({x}, {y}, {z}, value=2)|{x}.add({y}, alpha=2)>
2 ne <abs|relu|sign|floor|ceil|round|trunc>({x})
2 ne <maximum|minimum>({x}, {y})
2 ne {x}.clamp(<-1, 1|min=0|max=count|min={y}|{y}, {z}>)
1 ne {x} <//|%> <2|-3|0.75|count|(abs({y}) + 1)>
3 ne {x} <<|<=|>|>=|==|!=> <0|1|0.25|{y}|{y}|count>
3 n  where({p}, <{x}, {y}|{x}, 0|-1, {x}>)
1 f  <{x}.masked_fill({p}, <0|-2.5>)|{x} * {p}|{p}.float() + {x}>
2 b  <{x} & {y}|{x} ^ {y}|~{x}|logical_or({x}, {y})|{x}.float()|{x}.int()>
2 i  <{x} & {y}|{x} ^ 5|{x} ¦ {y}|{x} «« ({y} & 3)|{x} »» <1|count>>
2 ne {x}.<int()|long()|to(int8)|to(torch.int16)|bool()|float()>
1 f~ {x}.<half().float()|to(bfloat16).float()|to({y}.dtype)|type_as({y})|float()>
"""
SHAPES = """
5 a  {x}[{at}<1:|:-1|::2|1::2|:2|-2:|1:-1|::3|:count|:{n} // 2|{n} // 2:|:1|-1:>{rest}]
2 a  {x}[{at}<0|-1|1|None|None>{rest}]
2 a  {x}.chunk(2, {even})[<0|1>]
1 a  {x}.split([1, {n} - 1], {d})[<0|1|1>]
3 a  cat([<{x}, {y}|{y}, {x}, {z}|{x}, {x}[{at}1:{rest}]|{x}[{at}1::2{rest}], {x}[{at}::2{rest}]>], {d})
2 a  stack([<{x}, {y}|{x}, {y}, {x}>], <{d}|-1>)
3 a  {x}.transpose({d}, {e})
1 a  {x}.permute({order})
2 a  {x}.<flatten(-2)|flatten()|flatten({d})|flatten({d}, {e})|reshape(-1, {n})|reshape({n}, -1)>
2 a  {x}.unflatten({d}, <(2, -1)|(-1, 2)|(-1, 1)|(a, -1)|(-1, b)>)
1 a  {x}.<unsqueeze({d})|unsqueeze({d}).squeeze({d})|contiguous()|reshape({y}.shape)|expand_as({x} + {y})>
1 a  {x}.unsqueeze(-1).expand(*{x}.shape, <2|{n}>)
2 a  {x}.<flip({d})|repeat_interleave(2, {d})|narrow({d}, 1, 2)|tril()>
1 n  F.pad({x}, <(1, 0)|(1, 2)|(0, 1, 1, 0)>)
2 n  {x} <+|*> <arange({x}.shape[-1])|arange({x}.size(-2))[:, None]|{n}|ones_like({x})>
1 n~ {x} / <{n}|math.sqrt({n})|{x}.numel()>
"""
INDEXING = """
4 a  {x}[{at}{picks}{rest}]
1 a  {x}[{at}{picks}.flip(-1) // 2{rest}]
2 a  {x}.index_select({d}, {list})
3 a  {x}.gather({d}, {along})
1 ne {y}.gather({d}, {x}.<argsort({d})|argmax({d}, True)|topk(2, {d}).indices>)
1 a  {x}[{at}arange({n}) * 2 % {n}{rest}]
1 f  F.embedding({picks}, {x}<|, padding_idx=0>)
1 n  {x}.<index_add({d}, {list}, {x}.index_select({d}, {list}))|scatter_add({d}, {along}, {x}.gather({d}, {along}))>
1 n  {x}.scatter({d}, {apart}, <2|{y}.gather({d}, {apart}.flip({d}))>)
"""
REDUCTIONS = """
6 n  {x}.sum(<{d}|{d}|({d}, {e})>, keepdim=<True|True|False>)
3 f~ {x}.mean(<{d}|{d}|({d}, {e})>, keepdim=<True|True|False>)
3 ne {x}.<amax|amin>(<{d}|{d}|({d}, {e})>, keepdim=<True|True|False>)
2 f~ {x} <-|*> <sum|mean>({y})
1 fe {x} - <amax|amin>({y})
1 n  {x}.sum()
1 ne {x}.<max()|amin()|argmax()>
1 f~ (tanh({x}) / 4 + 1).prod({d})
1 be {x}.<any({d})|all({d}, True)|any()|sum({d}).long()|cumsum({d}).long()>
3 f~ {x}.<softmax({d})|log_softmax({d})|logsumexp({d})|logsumexp({d}, True)>
1 f~ {x}.var({d}, <unbiased=False|correction=0, keepdim=True>)
1 f~ <{x} * rsqrt(mean({x} * {x}) + scale)|F.layer_norm({x}, {x}.shape[-1:], eps=0.5)>
3 ne {x}.<argmax({d})|argmin({d}, True)|max({d}).values|min({d}, True)[0]>
3 ne {x}.topk(<1|2|count>, <-1|{d}>, <True|False>)[<0|0|1>]
2 ne {x}.sort(<-1|{d}>, <True|False>)[<0|0|1>]
3 n  {x}.cumsum(<-1|{d}>)
"""
STORES = """
3 n= {x} <+|-|*>= <{y}|2>
2 n= {x}.<copy_({y})|add_({y}, alpha=2)|fill_(1)|masked_fill_({p}, 2)|copy_({x}.flip({d}))>
3 n= {x}[{at}<0|-1|1:|::2|:2>{rest}] <= 1|*= 2|+= {y}.sum({d}, True).amax() * 0 + 1>
1 n= {x}[{at}1:{rest}] <=|+=> {y}[{at}:-1{rest}] * 2
2 n= {x}[{at}{distinct}{rest}] <=|+=> <3|{y}.index_select({d}, {distinct}.flip(0)) * 2>
1 n= {x}[{p}] <= 0|*= 2|= {y}[{p}]>
2 n= {x}.index_add_({d}, {list}, {y}.index_select({d}, {list}.flip(0)))
1 n= {x}.scatter_({d}, {apart}, {y}.gather({d}, {apart}.flip({d})))
1 n= {x}.scatter_add_({d}, {along}, {y}.gather({d}, {along}))
"""
STRUCTURE = """
1 n  mixed({x}, <{y}|{y}, by=scale>)
1 n  {x} * 2 if <flag|not flag> else {x} - {y}
1 f  {x} if extra is None else {x} * extra
"""
_MIXED = "def mixed(left, right, by=2):\n    total = left + right\n    return total * by"
_SCALARS = {"scale": [0.75, 2.0], "count": [2, 1, 3], "flag": [True, False]}
_FAMILIES = [
    [re.fullmatch(r"(\d) (\S+) +(.*)", line).groups() for line in text.strip().splitlines()]
    for text in (POINTWISE, SHAPES, INDEXING, REDUCTIONS, STORES, STRUCTURE)
]
_WEIGHTS = [30, 24, 10, 24, 9, 3]
# A choice ends at the `>` that is no comparison.
_CHOICE = re.compile(r"<(<\|<=\|>\|>=\|==\|!=|[^<>]*\|[^<>]*)>")


class _Unfit(Exception):
    """The form does not suit the values at hand."""


@dataclass(eq=False)
class _Value:
    name: str
    samples: list
    is_exact: bool = True

    @property
    def kind(self):
        return "f" if self.samples[0].is_floating_point() else "b" if self.samples[0].dtype == torch.bool else "i"

    @property
    def is_open(self):
        return self.samples[0].dim() != self.samples[1].dim()

    @property
    def rank(self):
        return max(self.samples[0].dim() - self.is_open, 0)

    def size(self, place):
        if (pair := tuple(sample.shape[place] for sample in self.samples)) not in _SIZE_OF:
            raise _Unfit
        return _SIZE_OF[pair]

    @property
    def sizes(self):
        return ["..."] * self.is_open + [self.size(place) for place in range(-self.rank, 0)]


class _Statement(dict):
    """The fields of a form, each chosen when the text first asks for it."""

    def __init__(self, writer, letters):
        self.writer, self.random, self.letters, self.operands = writer, writer.random, letters, []
        self.x = self._operand(lambda value: True, prefers_last=True)
        places = self.random.sample(range(-self.x.rank, 0), self.x.rank)
        self.places = (
            [-1, *(place for place in places if place != -1)] if places and self.random.random() < 0.3 else places
        )
        self["x"] = self.x.name

    def _operand(self, suits, prefers_last=False):
        kinds = {"n": "fi", "a": "fib"}.get(self.letters[0], self.letters[0])
        found = [
            value
            for value in self.writer.values
            if value.kind in kinds and (value.is_exact or "e" not in self.letters) and suits(value)
        ]
        if not found:
            raise _Unfit
        self.operands.append(found[-1] if prefers_last and self.random.random() < 0.65 else self.random.choice(found))
        return self.operands[-1]

    def _meets(self, value):
        pairs = list(zip(self.x.samples, value.samples, strict=True))
        return all(1 in pair or len({*pair}) == 1 for a, b in pairs for pair in zip(a.shape[::-1], b.shape[::-1]))  # noqa: B905

    def _stretched(self):
        sizes = [size if size == "..." or self.random.random() < 0.85 else "1" for size in self.x.sizes]
        return sizes[self.random.choice([0, 0, 0, 1, max(len(sizes) - 1, 0)]) :]

    def _place(self, number=0):
        if len(self.places) <= number:
            raise _Unfit
        return self.places[number]

    def __missing__(self, field):
        self[field] = self._field(field)
        return self[field]

    def _field(self, field):
        x, choice, argument = self.x, self.random.choice, self.writer.argument
        if field in "yz" and self.random.random() < 0.35:
            return argument({"f": "float", "i": "int", "b": "bool"}[x.kind], self._stretched(), is_operand=True)
        if field in "yz":
            return self._operand(self._meets).name
        if field == "p":
            found = [value.name for value in self.writer.values if value.kind == "b" and self._meets(value)]
            own = [f"({x.name} > 0)"] * x.is_exact
            return choice([*found, *own, None]) or argument("bool", choice([x.sizes, self._stretched()]))
        if field in "de":
            place = self._place("de".index(field))
            return place if x.is_open or self.writer.is_loose or self.random.random() < 0.5 else place + x.rank
        if field == "order":
            return ", ".join(map(str, self.random.sample(range(x.rank), x.rank)))
        place = self._place()
        if field in ("at", "rest"):
            is_from_end = x.is_open or self.writer.is_loose or place == -1
            parts = ("..., ", ", :" * (-1 - place)) if is_from_end else (":, " * (place + x.rank), "")
            return parts[field == "rest"]
        if field == "n":
            return choice([f"{x.name}.shape[{place}]", f"{x.name}.size({place})"])
        if field == "even":  # an undeclared dimension is cut into equal pieces
            if (self.writer.is_loose or x.is_open) and not x.size(place).startswith("2*"):
                raise _Unfit
            return self["d"]
        size, count = x.size(place), choice(["a", "b", "c", "2", "1"])
        if field in ("along", "apart"):
            sizes = x.sizes
            sizes[place] = count if field == "along" else choice([size, "1", "1" if size == "1" else "2"])
            if field == "apart" and place != -1:
                raise _Unfit
            return argument("int64", sizes, f" < {size}" + " distinct" * (field == "apart"))
        if field == "picks":
            return argument("int", choice([[count], [count], ["2", count]]), f" < {size}" + choice(["", " wraps"]))
        is_distinct = field == "distinct"
        return argument(
            "int64", [choice([size, "1"]) if is_distinct else count], f" < {size}" + " distinct" * is_distinct
        )


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_loose = self.random.random() < 0.35  # whether its tensors are undeclared
        self.tensors, self.undeclared, self.values, self.lines, self.read = {}, [], [], [], set()
        known = {name: values[0] for name, values in _SCALARS.items()} | {"extra": torch.tensor(2.0)}
        self.scopes = [NAMES | sample | known for sample in _SAMPLES]
        for scope in self.scopes:
            exec(_MIXED, scope)
        is_open = self.is_loose or self.random.random() < 0.2
        rank = self.random.choice([1, 1, 2] if is_open else [1, 2, 2, 2, 3, 3])
        sizes = self.random.choices(["a", "b", "c", "2*a", "2*b", "4", "a*b"], [4, 4, 4, 2, 1, 1, 1], k=rank)
        kind = self.random.choice([*["float"] * 12, "int", "int", "int8", "uint8"])
        self.argument(kind, ["..."] * is_open + sizes, is_operand=True)

    def argument(self, kind, sizes, note="", is_operand=False):
        name = f"t{len(self.tensors)}"
        self.tensors[name] = text = f"{kind}[{', '.join(sizes)}]{note}"
        for scope in self.scopes:
            scope[name] = make(
                text, eval(f"[{', '.join(sizes).replace('...', '*_')}]", scope), torch.float32, scope, self.random
            )
        if self.is_loose and kind != "bool" and (not note or "..." in sizes):
            self.undeclared.append(name)
        if is_operand and (sizes[:1] == ["..."] or not self.is_loose):
            self.values.append(_Value(name, [scope[name] for scope in self.scopes]))
        return name

    def step(self):
        (family,) = self.random.choices(_FAMILIES, _WEIGHTS)
        ((_, letters, form),) = self.random.choices(family, [int(weight) for weight, _, _ in family])
        while match := _CHOICE.search(form):
            chosen = self.random.choice(match[1].split("|")).translate({60: "«", 62: "»"})
            form = form[: match.start()] + chosen + form[match.end() :]
        before = dict(self.tensors), list(self.undeclared), list(self.values)
        try:
            fields = _Statement(self, letters)
            text = form.translate({171: "<", 187: ">", 166: "|"}).format_map(fields)
            is_exact = "~" not in letters and all(value.is_exact for value in fields.operands)
            (self._write if "=" in letters else self._assign)(text, fields.x, is_exact)
            self.read.update(re.findall(r"\w+", text))
        except (_Unfit, RuntimeError, IndexError, TypeError, ValueError):
            self.tensors, self.undeclared, self.values = before

    def _assign(self, text, operand, is_exact):
        samples = [eval(text, scope) for scope in self.scopes]
        for sample in samples:
            if (
                not 0 < sample.numel() <= _MOST_ELEMENTS
                or sample.dim() > 5
                or sample.float().abs().max() > _LARGEST_VALUE
            ):
                raise _Unfit
            is_exact = is_exact and not (sample * 64.0).frac().any()
        if samples[0].dtype != samples[1].dtype or samples[1].dim() - samples[0].dim() not in (0, 1):
            raise _Unfit
        value = _Value(f"v{len(self.lines)}", samples, is_exact)
        for scope, sample in zip(self.scopes, samples, strict=True):
            scope[value.name] = sample
        self.values.append(value)
        self.lines.append(f"{value.name} = {text}")

    def _write(self, text, target, is_exact):
        def shares(value):
            return value.samples[0].untyped_storage().data_ptr() == target.samples[0].untyped_storage().data_ptr()

        for scope in self.scopes:
            exec(text, scope)
        is_rounded = target.kind == "f" and any(value.name in self.tensors for value in filter(shares, self.values))
        if target.kind != "f" and not is_exact:
            raise _Unfit
        for value in filter(shares, self.values):
            value.is_exact &= is_exact and not is_rounded
        self.lines.append(text)
        self.values.append(self.values.pop(self.values.index(target)))

    def program(self):
        names = [value.name for value in self.values]
        results = [name for name in names[:-1] if name not in self.read and name not in self.tensors][-2:] + names[-1:]
        text = "\n".join([*[_MIXED] * ("mixed" in self.read), *self.lines, ", ".join(results)])
        words = set(re.findall(r"\w+", text))
        tensors = {name: item for name, item in self.tensors.items() if name in words}
        tensors |= {"extra": "float[] optional"} if "extra" in words else {}
        declared = [item.partition("]")[0] for name, item in tensors.items() if name not in self.undeclared]
        sizes = {size for item in declared for size in re.findall(r"\b[abc]\b", item)} | words & {*"abc"}
        if sizes - {size for item in declared for size in re.findall(r"(?:\[|, )(?:2\*)?([abc])(?:,|$)", item)}:
            tensors["sizes"] = f"bool[{', '.join(sorted(sizes))}]"  # which shows them
            text = f"unused = sizes\n{text}"
        scalars = {name: values for name, values in _SCALARS.items() if name in words}
        return Program(text, tensors, scalars, tuple(name for name in self.undeclared if name in tensors))


def draw_program(seed):
    writer = _Writer(seed)
    length = writer.random.choice([1, 2, 3, 3, 4, 4, 5, 6, 8])
    while len(writer.lines) < length:
        writer.step()
    return writer.program()
