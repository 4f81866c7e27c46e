"""Whether a mutant changes behaviour: random calls, on which it is compared with the kernel that it was made from.

This shares no code with verify's cases or its judge. From the spec's cases it takes only the arguments' ranks and
dtypes, and which sizes are equal. It also shrinks tiles, so that small calls take the paths of very large ones.
"""

import math
import random
from dataclasses import dataclass, replace

import torch
import yaml

from opgen_runtime.dispatch import run_inside
from opgen_runtime.target import Unsupported

SIZES = (1, 2, 3, 4, 6, 8, 9, 15, 16, 17, 24, 31, 32, 40, 63, 64, 65, 100, 128, 200, 300, 512, 777)
LONG_SIZES = (1000, 2048, 3000, 4100, 6000, 9000, 20000)
MOST_ELEMENTS = 60_000
MOST_TILES = 24


@dataclass(frozen=True)
class Call:
    """All that is random in it comes from `seed`."""

    seed: int
    template: dict

    def run(self, backend, device, written):
        """The results, the arguments afterwards and the gradients, or None if the kernel declines."""
        dice, own = random.Random(self.seed), backend.TARGET
        torch.manual_seed(self.seed)
        block = dice.choice([None, None, 16, 64, 256])
        arguments = _arguments(dice, self.template, device, written, block)
        programs = dice.choice([1, 2, 5, 7] if block else [2, 5, None])
        tilings = {key: _shrunk(getattr(own, key), block, programs) for key in ("tiling", "backward_tiling")}
        backend.TARGET = replace(own, **tilings)
        try:
            results = run_inside(backend.forward, arguments)
            results = list(results) if isinstance(results, tuple | list) else [results]
            tensors = [item for item in arguments if torch.is_tensor(item)]
            gradients = []
            if backend.backward and not written:
                needs = tuple(item.is_floating_point() and dice.random() < 0.8 for item in tensors)
                grads = [_viewed(dice, torch.randn(item.shape).to(item.dtype), device, True) for item in results]
                found = run_inside(backend.backward, (needs, *grads, *arguments)) if any(needs) else needs
                gradients = [item for item, needed in zip(found, needs, strict=True) if needed]
        except Unsupported:
            return None
        finally:
            backend.TARGET = own
        return [item.cpu().clone() if torch.is_tensor(item) else item for item in (*results, *tensors, *gradients)]


def calls_of(folder, dtypes, seed):
    """Without end. Many are invalid, which the unchanged kernel shows by refusing them."""
    cases = yaml.load((folder / "goldendata/inputs_spec.yaml").read_bytes(), yaml.CSafeLoader)["cases"]
    names = {str(dtype).removeprefix("torch.") for dtype in dtypes}
    templates = [case["arguments"] for case in cases if case["dtype"] in names]
    dice = random.Random(seed)
    while True:
        yield Call(dice.getrandbits(48), dice.choice(templates))


def _shrunk(tiling, block, programs):
    if tiling and block:
        sizes = {
            "block": block,
            "capacity": tiling.capacity and 2 * block,
            "longest_sweep": tiling.longest_sweep and block,
        }
        tiling = replace(tiling, **sizes)
    return replace(tiling, programs=programs) if tiling and programs else tiling


def _arguments(dice, template, device, written, block):
    shapes = [item["shape"] for item in template.values() if isinstance(item, dict) and "shape" in item]
    old = sorted({size for shape in shapes for size in shape if size > 1})
    while True:
        new = {size: dice.choice(SIZES if block or dice.random() < 0.7 else LONG_SIZES) for size in old}
        new = {size: value + value % 2 * (size % 2 == 0 and dice.random() < 0.5) for size, value in new.items()}
        largest = max(math.prod(new.get(size, size) for size in shape) for shape in shapes)
        if largest <= (block * MOST_TILES if block else MOST_ELEMENTS):
            break
    items = enumerate(template.values())
    return [_argument(dice, item, new, device, position not in written) for position, item in items]


def _argument(dice, item, sizes, device, may_repeat):
    if isinstance(item, float):
        return item if dice.random() < 0.5 else dice.uniform(0.01, 0.9)
    if not isinstance(item, dict):
        return item
    if "shape" not in item:
        return getattr(torch, item["constant"]) if "constant" in item else device
    shape = [1 if may_repeat and dice.random() < 0.06 else sizes.get(size, size) for size in item["shape"]]
    dtype, (low, high) = getattr(torch, item["dtype"]), item["range"]
    if item.get("distinct"):  # of two writes to one place, either may win
        places = torch.randperm(int(sizes.get(high, high) - low))[: math.prod(shape)] + int(low)
        return _viewed(dice, places.view(shape).to(dtype), device, may_repeat=False)
    if not dtype.is_floating_point:
        return _viewed(dice, torch.randint(int(low), int(sizes.get(high, high)), shape).to(dtype), device, may_repeat)
    values = torch.randn(shape) * dice.choice([1, 1, 1, 0.01, 10, 300]) + dice.choice([0, 0, 0, 5, -40])
    values = values.round() if dice.random() < 0.2 else values
    return _viewed(dice, values.to(dtype), device, may_repeat)


def _viewed(dice, values, device, may_repeat):
    """Half of the time, a slice with steps of a larger tensor whose dimensions lie in any order."""
    if dice.random() < 0.5 or not values.dim():
        return values.to(device)
    order = dice.sample(range(values.dim()), values.dim()) if dice.random() < 0.5 else list(range(values.dim()))
    cuts = [(dice.choice([0, 0, 1, 4]), dice.choice([1, 1, 1, 2])) for _ in values.shape]
    whole = [start + size * step for size, (start, step) in zip(values.shape, cuts, strict=True)]
    larger = torch.ones([whole[axis] for axis in order], dtype=values.dtype, device=device)
    view = larger.permute([order.index(axis) for axis in range(values.dim())])
    view = view[tuple(slice(start, None, step) for start, step in cuts)].copy_(values)
    if may_repeat and values.numel() and dice.random() < 0.2:
        return view.narrow(dice.randrange(values.dim()), 0, 1).expand(values.shape)
    return view


def difference(ours, theirs, is_random):
    """In words, or "" if it is no more than another order of the same sums makes."""
    if ours is None:
        return ""  # the call goes to the native operator or the reference
    if is_random and ours[1].shape == theirs[1].shape:  # other draws are as good, if they are as likely
        if abs(int(ours[1].sum()) - int(theirs[1].sum())) > 4 * math.sqrt(ours[1].numel()):
            return "the share of the mask"
        ours, theirs = ([outputs[0] * (ours[1] == theirs[1]), *outputs[2:]] for outputs in (ours, theirs))
    for index, (new, old) in enumerate(zip(ours, theirs, strict=True)):
        if not torch.is_tensor(old) or not torch.is_tensor(new):
            if new is not old:
                return f"the kind of output {index}"
        elif (new.shape, new.dtype) != (old.shape, old.dtype):
            return f"the form of output {index}"
        elif old.numel():
            share = 2 * torch.finfo(old.dtype).eps + 2e-4 if old.is_floating_point() else 0
            floor = share * float(old.double().nan_to_num(0, 0, 0).abs().mean()) + 1e-5 * bool(share)
            if not torch.isclose(new.double(), old.double(), share, floor, equal_nan=True).all():
                return f"the values of output {index}, of shape {tuple(old.shape)} in {old.dtype}"
    return ""
