"""Torch executing a formula's own text, and random calls to try it on. Nothing here imports opgen."""

import ast
import math
import re
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch.overrides import TorchFunctionMode

FLOATS = (torch.float32, torch.float32, torch.float32, torch.float16, torch.bfloat16)
_LEADING = [(), (1,), (3,), (5,), (2, 3), (3, 1, 2), (2, 2, 2, 2)]
_SIZES = [1, 2, 3, 3, 4, 5, 5, 6, 7, 8, 11, 17]
_LARGEST_TENSOR = 400
_SCALAR_TYPES = {float: "float", int: "int", bool: "bool"}


def _short(function):
    return lambda input, *rest, **named: function(input, *rest, **named) if rest or named else function(input, -1, True)


NAMES = {
    **vars(torch.nn.functional),
    **{name: item for name, item in vars(torch).items() if name not in ("rms_norm", "layer_norm", "embedding")},
    **{item.__name__: item for item in (float, int, bool, max, min, abs)},
    **{name: _short(getattr(torch, name)) for name in ("sum", "mean", "amax", "amin")},
    "chunk": lambda input, chunks, dim=-1: input.chunk(chunks, dim),
    "torch": torch,
    "nn": torch.nn,
    "F": torch.nn.functional,
    "math": math,
}
NAMES = {name: item for name, item in NAMES.items() if not name.startswith("_")}


class LowerIndexFirst(TorchFunctionMode):
    """Torch leaves the order of equal values open."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        def sort(input, dim=-1, descending=False, stable=True):
            return input.sort(dim=dim, descending=descending, stable=True)

        def topk(input, k, dim=-1, largest=True, sorted=True):
            torch.topk(input, k, dim)  # for its errors
            indices = sort(input, dim, largest).indices.narrow(dim, 0, k)
            return torch.return_types.topk((input.gather(dim, indices), indices))

        stable = {"sort": sort, "topk": topk, "argsort": lambda *given, **named: sort(*given, **named).indices}
        return stable.get(getattr(function, "__name__", ""), function)(*arguments, **options or {})


@lru_cache(maxsize=4)
def _as_function(text):
    def returning(body):
        match body[-1]:
            case ast.If() as choice:
                returning(choice.body)
                returning(choice.orelse or [None])
            case ast.Expr(value=value):
                body[-1] = ast.Return(value)

    body = ast.parse(text).body
    returning(body)
    return "\n".join("    " + line for line in ast.unparse(ast.Module(body, [])).splitlines())


def execute(text, arguments, sizes):
    scope = NAMES | sizes
    exec(f"def formula({', '.join(arguments)}):\n{_as_function(text)}", scope)
    with LowerIndexFirst() if "topk" in text or "sort" in text else nullcontext():
        results = scope["formula"](**arguments)
    # A last line that writes to an argument gives no result.
    writes = torch.is_tensor(results) and re.search(r"\w_\(", text.splitlines()[-1])
    tensors = filter(torch.is_tensor, arguments.values())
    return None if writes and any(torch._C._is_alias_of(results, item) for item in tensors) else results


@dataclass
class Call:
    arguments: dict
    sizes: dict

    def __str__(self):
        def shown(item):
            return f"{str(item.dtype)[6:]}{list(item.shape)}" if torch.is_tensor(item) else item

        return ", ".join(f"{name}={shown(item)}" for name, item in self.arguments.items())


@dataclass
class Program:
    """A tensor is described by its declaration, and then by any of these.

    | `< n`       | whole numbers below this size, or from its negative with `wraps`, or from -1 with `padded` |
    | `distinct`  | no two are equal along the last dimension                                                  |
    | `positive`  | no value is 0 or less                                                                      |
    | `optional`  | it may be None                                                                             |
    """

    text: str
    tensors: dict
    scalars: dict = field(default_factory=dict)  # the values to try of each
    undeclared: tuple = ()
    in_torch: str = ""  # the same in plain torch, where the language is more lenient
    sizes: dict = field(default_factory=dict)  # the values to try, of those that need their own

    @property
    def declarations(self):
        return {name: text[: text.index("]") + 1] for name, text in self.tensors.items() if name not in self.undeclared}

    @property
    def parameters(self):
        tensors = [f"Tensor{'?' * ('optional' in text)} {name}" for name, text in self.tensors.items()]
        return ", ".join([*tensors, *(f"{_SCALAR_TYPES[type(item[0])]} {name}" for name, item in self.scalars.items())])

    def __str__(self):
        listed = (f"{name}: {text}{' (undeclared)' * (name in self.undeclared)}" for name, text in self.tensors.items())
        return "\n".join(["; ".join(listed), self.text])

    def draw(self, generator, is_odd=False):
        """An odd call may have empty tensors, mixed dtypes, NaN, or undeclared tensors that broadcast."""
        scalars = {name: generator.choice(values) for name, values in self.scalars.items()}
        shapes = {name: re.search(r"\[(.*)\]", text)[1] for name, text in self.tensors.items()}
        bounds = re.findall(r"< (\S+)", " ".join(self.tensors.values()))
        symbols = dict.fromkeys(re.findall(r"[a-z_]\w*", " ".join([*shapes.values(), *bounds])))
        oddity = generator.choice(["empty", "dtypes", "special", *["stretched"] * 2 * bool(self.undeclared)]) * is_odd
        for attempt in range(100):
            choices = _SIZES[: max(len(_SIZES) - attempt, 2)] + [0] * 3 * (oddity == "empty")
            sizes = {name: generator.choice(self.sizes.get(name, choices)) for name in symbols} | scalars
            leading = generator.choice(_LEADING + [(0,), (2, 0)] * (oddity == "empty"))
            found = {
                name: eval(f"[{text.replace('...', '*_')}]", {"_": leading, **sizes}) for name, text in shapes.items()
            }
            if max(map(math.prod, found.values())) <= _LARGEST_TENSOR and self._has_room(found, sizes):
                break
        dtype, tensors = generator.choice(FLOATS), {}
        for name, shape in found.items():
            if oddity == "stretched" and name in self.undeclared and generator.random() < 0.6:
                shape = [generator.choice([1, size, size]) for size in shape][generator.choice([0, 0, 1, 2]) :]
            own = generator.choice(FLOATS) if oddity == "dtypes" else dtype
            tensors[name] = make(self.tensors[name], shape, own, sizes, generator)
            # On the CPU, the `gelu` of infinity depends on where it lies in a vector.
            if (
                oddity == "special"
                and "gelu" not in self.text
                and tensors[name].is_floating_point()
                and tensors[name].numel()
            ):
                for value in generator.sample([math.nan, math.inf, -math.inf, -0.0], 2):
                    tensors[name].view(-1)[generator.randrange(tensors[name].numel())] = value
            if "optional" in self.tensors[name] and generator.random() < 0.5:
                tensors[name] = None
        return Call(tensors | scalars, sizes)

    def _has_room(self, shapes, sizes):
        return all(
            (_bound(text, sizes) >= (shapes[name][-1] if "distinct" in text else min(math.prod(shapes[name]), 1)))
            for name, text in self.tensors.items()
            if "<" in text
        )


def _bound(description, sizes):
    return eval(re.search(r"< (\S+)", description)[1], dict(sizes))


def seed_from(generator):
    """`torch.manual_seed` would also format the stack, once for each kind of GPU that is not there."""
    torch.default_generator.manual_seed(generator.getrandbits(32))


def make(description, shape, floating, sizes, generator):
    """Floating values are small multiples of a quarter, so that sums and products are exact, and ties are common."""
    seed_from(generator)
    kind = description.partition("[")[0]
    dtype = {"float": floating, "int": generator.choice([torch.int32, torch.int64])}.get(kind) or getattr(torch, kind)
    if "<" in description:
        bound = max(_bound(description, sizes), 1)
        if "distinct" in description and shape and shape[-1] <= bound:
            values = torch.rand(*shape[:-1], bound).argsort()[..., : shape[-1]].contiguous()
        else:
            values = torch.randint(bound, shape)
        if "wraps" in description or "padded" in description:
            values = torch.where(torch.rand(shape) < 0.3, values - bound if "wraps" in description else -1, values)
        return values.to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.6
    values = torch.randint(1 if "positive" in description else -9, 10, shape)
    return (values / 4 if dtype.is_floating_point else values).to(dtype)
